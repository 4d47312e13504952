//! Gather, slice and concat for tensors with many scales, which move the scales along with the integers.

use std::ops::RangeBounds;

use super::{Tensor, quant::Quant};
use crate::{
    error::{Result, bail, during, ensure},
    op::{quant::Granularity, view::View},
};

/// A quantized tensor taken apart. The scales and the zero points have its axes, with size 1 where they do not vary.
struct Parts {
    integers: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    axis: usize,
    block: Option<usize>,
}

impl Parts {
    /// A tensor with one scale gets that scale for each position along `fallback`.
    fn of(x: &Tensor, fallback: usize) -> Result<Self> {
        let Some(encoding) = &x.array.encoding else { bail!(InvalidArgument, "{x:?} has no quantization") };
        let Granularity { axis, block } = encoding.granularity;
        let axis = axis.unwrap_or(fallback);
        let size = |(own, &size): (usize, &usize)| match (own == axis, block) {
            (true, _) => size.div_ceil(block.unwrap_or(1)),
            (false, Some(_)) => size,
            (false, None) => 1,
        };
        let shape = Vec::from_iter(x.shape().iter().enumerate().map(size));
        let shaped = |list: Tensor| {
            if encoding.granularity.axis.is_some() { list.reshape(&shape) } else { list.broadcast_to(&shape) }
        };
        let (scales, zero_points) = x.quant_tensors()?;
        Ok(Self {
            integers: x.without_quant()?,
            scales: shaped(scales)?,
            zero_points: shaped(zero_points)?,
            axis,
            block,
        })
    }

    /// Applies `rearrange` to the integers, and to the scales if they vary along `axis`.
    fn map(self, axis: usize, rearrange: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let along = |list: Tensor| {
            if axis == self.axis || self.block.is_some() { rearrange(&list) } else { Ok(list) }
        };
        Ok(Self {
            integers: rearrange(&self.integers)?,
            scales: along(self.scales)?,
            zero_points: along(self.zero_points)?,
            ..self
        })
    }

    fn join(&self) -> Result<Tensor> {
        let quant = Quant::from_tensors_per_axis(self.axis as isize, &self.scales, &self.zero_points);
        self.integers.with_quant(self.block.into_iter().fold(quant, Quant::blocks))
    }
}

/// [`gather`](Tensor::gather), [`slice`](Tensor::slice) and [`concat`](Tensor::concat) give `f32` where they cannot keep
/// a tensor's scales as they are. These give the integers, each with the scale that it had.
///
/// ```
/// # use tensor8::{Device, Tensor};
/// # let device = Device::new()?;
/// let table = Tensor::from_slice(&device, &[127.0f32, 1.0, 254.0, 2.0], [2, 2])?.quantize_per_channel()?;
/// let row = table.gather_quantized(0, &Tensor::from_slice(&device, &[1], [1])?)?;
/// assert_eq!((row.to_vec::<i8>()?, row.quant().unwrap().scales()?), (vec![127, 1], vec![2.0]));
/// # Ok::<(), tensor8::Error>(())
/// ```
impl Tensor {
    /// [`gather`](Self::gather) with a vector of indices.
    ///
    /// # Errors
    /// As that, and if the tensor is not quantized, if the indices are no vector, or if blocks run along the axis.
    pub fn gather_quantized(&self, axis: isize, indices: &Self) -> Result<Self> {
        during("gather_quantized", || {
            let along = self.array.shape.axis(axis)?;
            let parts = Parts::of(self, along)?;
            ensure!(
                indices.shape().len() == 1,
                "the indices have shape {:?}, and must be a vector",
                indices.shape()
            );
            ensure!(
                parts.block.is_none() || parts.axis != along,
                "a gather along axis {along} would break up its blocks"
            );
            if self.array.quant_axis().is_none() {
                return self.gather(axis, indices);
            }
            parts.map(along, |x| x.gather(axis, indices))?.join()
        })
    }

    /// [`slice`](Self::slice). Along an axis of blocks, the range must start on a block.
    ///
    /// # Errors
    /// As that, and if the tensor is not quantized, or if the range starts within a block.
    pub fn slice_quantized(&self, axis: isize, range: impl RangeBounds<isize>) -> Result<Self> {
        during("slice_quantized", || {
            let along = self.array.shape.axis(axis)?;
            let (view, parts) = (View::slice(&self.array.shape, along, &range, 1)?, Parts::of(self, along)?);
            let (start, end) = (view.start[along], view.start[along] + view.shape[along]);
            let block = parts.block.filter(|_| parts.axis == along).unwrap_or(1);
            ensure!(
                start.is_multiple_of(block),
                "position {start} of axis {along} is within a block of {block}"
            );
            if self.array.quant_axis().is_none() {
                return self.slice(axis, range);
            }
            let integers = parts.integers.slice(axis, start as isize..end as isize)?;
            let blocks = (start / block) as isize..end.div_ceil(block) as isize;
            Parts { integers, ..parts.map(along, |x| x.slice(axis, blocks.clone()))? }.join()
        })
    }

    /// [`concat`](Self::concat) of parts that each have one scale, scales along this axis, or blocks of one size.
    ///
    /// # Errors
    /// As that, and if a part's scales are none of those, or if a part but the last ends within a block.
    pub fn concat_quantized<'a>(parts: impl IntoIterator<Item = &'a Self>, axis: isize) -> Result<Self> {
        during("concat_quantized", || {
            let take_apart = |x: &Self| Parts::of(x, x.array.shape.axis(axis)?);
            let parts = parts.into_iter().map(take_apart).collect::<Result<Vec<_>>>()?;
            let integers = Self::concat(parts.iter().map(|part| &part.integers), axis)?;
            let (along, first) = (integers.array.shape.axis(axis)?, &parts[0]);
            for (index, part) in parts.iter().enumerate() {
                ensure!(
                    (part.axis, part.block) == (first.axis, first.block)
                        && (part.axis == along || part.block.is_some()),
                    "part {index} has scales along axis {} in blocks of {}, which a join along axis {along} cannot keep",
                    part.axis,
                    part.block.unwrap_or(1)
                );
                let (size, block) =
                    (part.integers.shape()[along], part.block.filter(|_| part.axis == along).unwrap_or(1));
                ensure!(
                    index + 1 == parts.len() || size.is_multiple_of(block),
                    "part {index} has {size} positions, and ends within a block of {block}"
                );
            }
            let scales = Self::concat(parts.iter().map(|part| &part.scales), axis)?;
            let zero_points = Self::concat(parts.iter().map(|part| &part.zero_points), axis)?;
            Parts { integers, scales, zero_points, ..*first }.join()
        })
    }
}
