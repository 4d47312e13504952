//! Takes pieces out of arrays, and puts results together.

use std::ops::Range;

use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Stream},
    kernel::{
        array::{Array, Layout},
        copy::{Side, copy},
        encoding::Encoding,
        relayout::relayout,
    },
    op::{Op, normalize::Rows, quant::Granularity},
    shape::Shape,
};

pub(super) struct Splitter<'a> {
    pub stream: &'a Stream,
    /// Runs an operation, and splits it further if it is still too large.
    pub runner: fn(&Stream, &Op, &[Option<&Array>]) -> Result<Array>,
    /// The elements in the largest operand.
    pub elements: usize,
    /// The operation's work, divided by the budget of one submission.
    pub overwork: f64,
}

/// The shape and type of a result, and the axis along which it is split.
pub(super) struct Split<'a> {
    pub shape: &'a Shape,
    pub dtype: DType,
    pub axis: usize,
    /// Pieces start at multiples of this.
    pub granule: usize,
}

impl<'a> Split<'a> {
    pub fn along(shape: &'a Shape, dtype: DType, axis: usize) -> Self {
        Self { shape, dtype, axis, granule: 1 }
    }

    /// Splits along the outermost axis that is longer than 1, so that each piece is contiguous in memory.
    pub fn outermost(shape: &'a Shape, dtype: DType) -> Option<Self> {
        shape.iter().position(|&size| size > 1).map(|axis| Self::along(shape, dtype, axis))
    }

    pub fn divides(&self) -> bool {
        self.shape[self.axis] > self.granule
    }
}

impl Splitter<'_> {
    pub fn run<const N: usize>(&self, op: &Op, operands: [&Array; N]) -> Result<Array> {
        self.run_on(op, &operands.map(Some))
    }

    /// As [`run`](Self::run), for an operation with optional operands.
    pub fn run_on(&self, op: &Op, operands: &[Option<&Array>]) -> Result<Array> {
        (self.runner)(self.stream, op, operands)
    }

    pub fn reshape(&self, x: &Array, sizes: &[usize]) -> Result<Array> {
        self.run(&Op::Reshape(Shape::new(sizes)?), [x])
    }

    /// Dequantizes `x` if it has more than one scale.
    pub fn with_one_scale(&self, x: &Array) -> Result<Array> {
        if x.quant_axis().is_some() { self.run(&Op::Cast(DType::F32), [x]) } else { Ok(x.clone()) }
    }

    /// How many of the `positions` along the split axis go into one piece. There are at least two pieces, and each is
    /// meant to fit a binding as `f32` with padding.
    pub fn step(&self, positions: usize, results: usize) -> usize {
        let excess = 4.5 * self.elements.max(results) as f64 / self.stream.caps.binding_bytes as f64;
        ((positions as f64 / excess.max(self.overwork)) as usize).clamp(1, positions.div_ceil(2))
    }

    /// Concatenates what `piece` gives for each range of the split axis. The result has the encoding of its pieces.
    pub fn assemble(
        &self,
        split: &Split<'_>,
        mut piece: impl FnMut(Range<usize>) -> Result<Array>,
    ) -> Result<Array> {
        let length = split.shape[split.axis];
        let step = self.step(length.div_ceil(split.granule), split.shape.elements()) * split.granule;
        let pieces = (0..length).step_by(step).map(|start| piece(start..length.min(start + step)));
        self.join(split.shape, split.dtype, split.axis, pieces)
    }

    pub fn join(
        &self,
        shape: &Shape,
        dtype: DType,
        axis: usize,
        pieces: impl Iterator<Item = Result<Array>>,
    ) -> Result<Array> {
        let mut y = Array::allocate_large(self.stream, shape.clone(), dtype)?;
        let (Rows { outer, length, inner }, mut start) = (y.rows_along(axis), 0);
        for piece in pieces {
            let piece = relayout(self.stream, &piece?, Layout::Dense)?;
            let run = piece.shape[axis] * inner;
            let from = Side { buffer: &piece.buffer, start: 0, stride: run };
            let to = Side { buffer: &y.buffer, start, stride: length * inner };
            copy(self.stream, [from, to], [outer, run], dtype.size_in_bytes())?;
            (y.encoding, y.kernel, start) = (piece.encoding, piece.kernel, start + run);
        }
        Ok(y)
    }

    /// Copies out a range of one axis, with its scales. If those serve blocks, the range starts on a block.
    pub fn take(&self, x: &Array, axis: usize, range: &Range<usize>) -> Result<Array> {
        self.take_with(x, axis, range, |x| {
            extract(self.stream, &x.buffer, x.dtype, x.rows_along(axis), range)
        })
    }

    /// As [`take`](Self::take), for weights. The piece is cached with the weights, so it is copied and packed only
    /// once.
    pub fn take_weights(&self, x: &Array, axis: usize, range: &Range<usize>) -> Result<Array> {
        self.take_with(x, axis, range, |x| {
            let rows = x.rows_along(axis);
            let key = [rows.length, rows.inner, range.start, range.end].map(|size| size as u64);
            let make = |stream: &Stream| extract(stream, &x.buffer, x.dtype, rows, range);
            self.stream.derived("piece", &[&x.buffer], key.into(), make)
        })
    }

    fn take_with(
        &self,
        x: &Array,
        axis: usize,
        range: &Range<usize>,
        values: impl FnOnce(&Array) -> Result<Buffer>,
    ) -> Result<Array> {
        let buffer = values(&relayout(self.stream, x, Layout::Dense)?)?;
        let encoding = x.encoding.as_ref().map(|encoding| self.take_scales(encoding, &x.shape, axis, range));
        Ok(Array::dense(buffer, x.shape.with(axis, range.len())?, x.dtype).encoded(encoding.transpose()?))
    }

    /// The part of an encoding for `shape` that serves a range of one axis.
    pub fn take_scales(
        &self,
        encoding: &Encoding,
        shape: &Shape,
        axis: usize,
        range: &Range<usize>,
    ) -> Result<Encoding> {
        let (rows, range) = match encoding.granularity {
            Granularity { axis: Some(along), block: Some(block) } => {
                let blocks = shape.with(along, shape[along].div_ceil(block))?;
                let block = if along == axis { block } else { 1 };
                (Rows::along(&blocks, axis..axis + 1), range.start / block..range.end.div_ceil(block))
            }
            Granularity { axis: along, .. } if along == Some(axis) => {
                (Rows { outer: 1, length: shape[axis], inner: 1 }, range.clone())
            }
            _ => return Ok(encoding.clone()),
        };
        // An entry is two words.
        let words = Rows { inner: 2 * rows.inner, ..rows };
        Ok(Encoding {
            table: extract(self.stream, &encoding.table, DType::I32, words, &range)?,
            entries: rows.outer * range.len() * rows.inner,
            constants: None,
            ..encoding.clone()
        })
    }
}

fn extract(
    stream: &Stream,
    source: &Buffer,
    dtype: DType,
    rows: Rows,
    range: &Range<usize>,
) -> Result<Buffer> {
    let run = range.len() * rows.inner;
    let piece = stream.allocate_large((rows.outer * run) as u64 * dtype.size_in_bytes() as u64)?;
    let from = Side { buffer: source, start: range.start * rows.inner, stride: rows.length * rows.inner };
    let to = Side { buffer: &piece, start: 0, stride: run };
    copy(stream, [from, to], [rows.outer, run], dtype.size_in_bytes())?;
    Ok(piece)
}
