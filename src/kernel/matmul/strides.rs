//! Where the elements of a product's sides lie, in the few axes that the kernels take.

use crate::{
    error::Result,
    gpu::{Buffer, Stream},
    kernel::{
        array::{Array, Layout},
        map::{Strided, evaluate},
    },
    op::{
        formula::{Argument, Formula},
        view::View,
    },
    shape::Shape,
};

/// The axes of a batch that the kernels can walk.
const MOST_BATCH_AXES: usize = 3;

/// One side in memory. Strides count elements, and wrap where they are negative.
#[derive(Clone)]
pub(super) struct Side {
    pub buffer: Buffer,
    pub start: u32,
    /// For each axis of its view: the batch's, its rows or columns, and the terms of a sum.
    pub strides: Vec<u32>,
}

impl Side {
    pub fn new(x: &Array, view: &View) -> Self {
        let Strided { start, strides, .. } = Strided::new(x, view);
        // What an axis of size 1 walks along makes no difference.
        let own = strides
            .into_iter()
            .zip(view.shape.iter())
            .map(|(stride, &size)| if size == 1 { 0 } else { stride });
        Self { buffer: x.buffer.clone(), start, strides: own.collect() }
    }

    /// A copy whose sums are contiguous, and start on chunks unless they are very short. It is cached with the original.
    pub fn packed(stream: &Stream, x: &Array, view: &View) -> Result<Self> {
        // In a channels-last array with the terms as its channels, they come last and are padded.
        let last = view.shape.len() as isize - 1;
        let order = Vec::from_iter([0, last].into_iter().chain(1..last));
        let distinct = view.distinct_but(view.shape.len() - 1)?;
        let image = distinct.then(&View::permute(&distinct.shape, &order)?);
        let source = Strided::new(x, &image);
        let key =
            image.shape.iter().map(|&size| size as u64).chain(source.strides.iter().copied().map(u64::from));
        let key = key.chain([source.start.into(), x.dtype.size_in_bytes() as u64]).collect();
        let buffer = stream.derived("side", &[&x.buffer], key, |stream| {
            let y = Array::allocate(stream, image.shape.clone(), x.dtype, Layout::ChannelsLast)?;
            let copy = Formula::default().finish(Argument::Operand(0), x.dtype);
            Ok(evaluate(stream, &copy, &[source], y.into())?.y.buffer)
        })?;
        let copy = Array { layout: Layout::ChannelsLast, ..Array::dense(buffer, image.shape, x.dtype) };
        let back = View::permute(&copy.shape, &Vec::from_iter([0].into_iter().chain(2..=last).chain([1])))?;
        Ok(Self::new(&copy, &back.then(&View::broadcast(&back.shape, &view.shape)?)))
    }

    /// The distance between the terms of a sum.
    pub fn step(&self) -> u32 {
        self.strides[self.strides.len() - 1]
    }

    /// The distance between its rows, or between its columns.
    pub fn own_stride(&self) -> u32 {
        self.strides[self.strides.len() - 2]
    }

    /// Whether each chunk of this many terms takes one load.
    pub fn is_in_chunks(&self, terms: usize, depth: usize) -> bool {
        let mut starts = self.strides[..self.strides.len() - 1].iter().chain([&self.start]);
        (self.step() == 1 || depth == 1) && starts.all(|start| start.is_multiple_of(terms as u32))
    }
}

/// An axis that the result's rows run over, with its stride on either side.
#[derive(Clone, Copy)]
pub(super) struct RowAxis {
    pub size: usize,
    pub strides: [u32; 2],
}

/// The left side's rows, and then the axes of the batch from the innermost. Neighbours merge where they are contiguous on
/// both sides. `left` is the shape of the left view. `None` if too many remain.
pub(super) fn row_axes(left: &Shape, sides: &[Side; 2]) -> Option<Vec<RowAxis>> {
    let own = left.len() - 2;
    let mut axes = vec![RowAxis { size: left[own], strides: [sides[0].own_stride(), 0] }];
    for index in (0..own).rev().filter(|&index| left[index] > 1) {
        let axis = RowAxis { size: left[index], strides: sides.each_ref().map(|side| side.strides[index]) };
        let inner = axes.last_mut()?;
        if inner.size == 1 && axis.strides[1] == 0 {
            *inner = axis;
        } else if inner.strides.map(|stride| stride.wrapping_mul(inner.size as u32)) == axis.strides {
            inner.size *= axis.size;
        } else {
            axes.push(axis);
        }
    }
    (axes.len() <= 1 + MOST_BATCH_AXES).then_some(axes)
}
