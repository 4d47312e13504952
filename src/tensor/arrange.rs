//! Operations that move elements without changing them.

use std::ops::RangeBounds;

use super::Tensor;
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::{Op, view::View},
    shape::{Shape, check_listed},
};

/// What [`Tensor::pad`] puts beyond the edges of `1 2 3`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// This real value, cast or quantized as the tensor is.
    Constant(f64),
    /// `1 1 | 1 2 3 | 3 3`
    Edge,
    /// `3 2 | 1 2 3 | 2 1`
    Reflect,
    /// `2 3 | 1 2 3 | 1 2`
    Wrap,
}

/// These keep the type and the quantization. Scales that run along an axis are kept by a permutation, a slice
/// or a broadcast that leaves the axis whole; otherwise the result is the `f32` that the tensor stands for.
/// A negative axis counts from the end, and one that does not exist is an error.
///
/// ```
/// # use tensor8::{Device, Padding, Tensor};
/// # let device = Device::new()?;
/// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
/// assert_eq!(x.transpose(0, 1)?.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
/// assert_eq!(x.slice(1, -2..)?.to_vec::<i32>()?, [2, 3, 5, 6]);
/// assert_eq!(x.pad([(0, 0), (1, 0)], Padding::Reflect)?.to_vec::<i32>()?, [2, 1, 2, 3, 5, 4, 5, 6]);
/// assert_eq!(Tensor::concat([&x, &x], 0)?.shape(), [4, 3]);
/// # Ok::<(), tensor8::Error>(())
/// ```
impl Tensor {
    /// The same values, in row-major order, under another shape.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.reshape([3, 2])?.sum(1)?.to_vec::<i32>()?, [3, 7, 11]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the number of elements differs, or if scales run along an axis that the new shape splits or joins.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        during("reshape", || Self::apply(Op::Reshape(Shape::new(shape.as_ref())?), &[Some(self)]))
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor. Fails unless each is named once.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.permute([1, 0])?.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn permute(&self, order: impl AsRef<[isize]>) -> Result<Self> {
        during("permute", || self.view(View::permute(&self.array.shape, order.as_ref())?))
    }

    /// Swaps two axes.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.transpose(-1, -2)?.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        during("transpose", || {
            let mut order: Vec<isize> = (0..self.shape().len() as isize).collect();
            order.swap(self.array.shape.axis(first)?, self.array.shape.axis(second)?);
            self.permute(order)
        })
    }

    /// A range of positions along an axis. Negative ones count from the end. Fails if it leaves the axis.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.slice(1, ..2)?.to_vec::<i32>()?, [1, 2, 4, 5]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn slice(&self, axis: isize, range: impl RangeBounds<isize>) -> Result<Self> {
        during("slice", || self.slice_step(axis, range, 1))
    }

    /// Every `step`-th position of a [`slice`](Self::slice). A negative step starts from the range's last.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.slice_step(1, .., -2)?.to_vec::<i32>()?, [3, 1, 6, 4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn slice_step(&self, axis: isize, range: impl RangeBounds<isize>, step: isize) -> Result<Self> {
        during("slice_step", || {
            self.view(View::slice(&self.array.shape, self.array.shape.axis(axis)?, &range, step)?)
        })
    }

    /// Repeats axes of size 1, and adds leading ones, to reach `shape`. Fails if that cannot.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2], [2])?;
    /// assert_eq!(x.broadcast_to([2, 2])?.to_vec::<i32>()?, [1, 2, 1, 2]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        during("broadcast_to", || {
            self.view(View::broadcast(&self.array.shape, &Shape::new(shape.as_ref())?)?)
        })
    }

    /// Joins tensors along an axis. Parts whose quantizations differ are joined as `f32`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2], [2])?;
    /// assert_eq!(Tensor::concat([&x, &x.neg()?], 0)?.to_vec::<i32>()?, [1, 2, -1, -2]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are none, or if their types or their other axes differ.
    pub fn concat<'a>(parts: impl IntoIterator<Item = &'a Self>, axis: isize) -> Result<Self> {
        during("concat", || {
            let mut parts: Vec<Self> = parts.into_iter().cloned().collect();
            let Some(first) = parts.first().cloned() else {
                bail!(InvalidArgument, "there is no tensor to join")
            };
            let encoded_alike = |part: &Self| match (&part.array.encoding, &first.array.encoding) {
                (Some(own), Some(other)) => {
                    own.equals(other) && own.granularity.axis.is_none() && part.dtype() == first.dtype()
                }
                (own, other) => own.is_none() && other.is_none(),
            };
            if !parts.iter().all(encoded_alike) {
                parts = parts.iter().map(Self::dequantize).collect::<Result<_>>()?;
            }

            let (axis, mut size) = (first.array.shape.axis(axis)?, 0usize);
            for (index, part) in parts.iter().enumerate() {
                first.operand("another part", part)?;
                let fits = part.shape().len() == first.shape().len()
                    && part.array.shape.with(axis, 0)? == first.array.shape.with(axis, 0)?;
                ensure!(
                    fits && part.dtype() == parts[0].dtype(),
                    "part {index} is {part:?}, which cannot join {first:?} along axis {axis}"
                );
                size = size.saturating_add(part.shape()[axis]);
            }
            let shape = first.array.shape.with(axis, size)?;
            let filled: Vec<_> =
                parts.iter().filter(|part| part.array.shape.elements() > 0).map(Some).collect();
            if filled.is_empty() {
                parts[0].reshape(&*shape)
            } else {
                Self::apply(Op::Concat { axis, shape }, &filled)
            }
        })
    }

    /// Replaces an axis with the positions along it that `indices` list, in their shape: NumPy's `take`, and
    /// an embedding's lookup. A negative index counts from the end. One beyond either end reads that end, since
    /// checking it would mean waiting for the GPU.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// let indices = Tensor::from_slice(&device, &[-1, 0], [2])?;
    /// assert_eq!(x.gather(1, &indices)?.to_vec::<i32>()?, [3, 1, 6, 4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the indices are not plain `i32`, or if the axis is empty and they are not.
    pub fn gather(&self, axis: isize, indices: &Self) -> Result<Self> {
        during("gather", || {
            let (axis, indices) = (self.array.shape.axis(axis)?, self.operand("the indices", indices)?);
            ensure!(
                indices.dtype() == DType::I32 && indices.array.encoding.is_none(),
                "the indices must be plain i32, not {indices:?}"
            );
            let shape =
                Shape::new([&self.shape()[..axis], indices.shape(), &self.shape()[axis + 1..]].concat())?;
            ensure!(
                self.shape()[axis] > 0 || shape.elements() == 0,
                "axis {axis} of shape {:?} has no position to pick",
                self.shape()
            );
            // Decode only what is picked from a table with many scales, unless that would break up its blocks.
            let granularity =
                self.array.encoding.as_ref().map(|encoding| encoding.granularity).unwrap_or_default();
            let moves_scales = granularity.axis.is_some_and(|own| own != axis || granularity.block.is_none());
            if moves_scales && (1..self.array.shape.elements()).contains(&shape.elements()) {
                let listed = indices.reshape([indices.array.shape.elements()])?;
                return self.gather_quantized(axis as isize, &listed)?.dequantize()?.reshape(&*shape);
            }
            Self::apply(Op::Gather { axis, shape }, &[Some(&self.with_one_scale()?), Some(indices)])
        })
    }

    /// Adds positions before and after each axis.
    ///
    /// ```
    /// # use tensor8::{Device, Padding, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2], [2])?;
    /// assert_eq!(x.pad([(1, 2)], Padding::Constant(9.0))?.to_vec::<i32>()?, [9, 1, 2, 9, 9]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `amounts` is not as long as the shape, or if an empty axis is to be continued.
    pub fn pad(&self, amounts: impl AsRef<[(usize, usize)]>, padding: Padding) -> Result<Self> {
        during("pad", || {
            let amounts = amounts.as_ref();
            ensure!(
                amounts.len() == self.shape().len(),
                "{} pairs of amounts for the {} axes of shape {:?}",
                amounts.len(),
                self.shape().len(),
                self.shape()
            );
            let padded = self
                .shape()
                .iter()
                .zip(amounts)
                .map(|(size, (before, after))| size.saturating_add(*before).saturating_add(*after));
            Shape::new(padded.collect::<Vec<_>>())?;
            let mut axes = amounts.iter().enumerate().filter(|&(_, &amount)| amount != (0, 0));
            axes.try_fold(self.with_one_scale()?, |x, (axis, &(before, after))| {
                x.pad_axis(axis, before, after, padding)
            })
        })
    }

    fn pad_axis(&self, axis: usize, before: usize, after: usize, padding: Padding) -> Result<Self> {
        let size = self.shape()[axis] as i64;
        let source: fn(i64, i64) -> i64 = match padding {
            Padding::Constant(value) => {
                let value = self.scalar_like(value)?;
                let margin = |count: usize| value.broadcast_to(&*self.array.shape.with(axis, count)?);
                return Self::concat([&margin(before)?, self, &margin(after)?], axis as isize);
            }
            Padding::Edge => |at, size| at.clamp(0, size - 1),
            Padding::Reflect => {
                |at, size| size - 1 - (at.rem_euclid((2 * size - 2).max(1)) - (size - 1)).abs()
            }
            Padding::Wrap => i64::rem_euclid,
        };
        ensure!(size > 0, "axis {axis} of shape {:?} is empty, and has no edge to continue", self.shape());
        check_listed(before + size as usize + after)?;
        let indices: Vec<i32> =
            (-(before as i64)..size + after as i64).map(|at| source(at, size) as i32).collect();
        self.gather(axis as isize, &Self::from_slice(&self.device, &indices, [indices.len()])?)
    }

    /// A real value with this tensor's type and quantization.
    pub(super) fn scalar_like(&self, value: f64) -> Result<Self> {
        let float = || Self::from_slice(&self.device, &[value as f32], []);
        match self.quant() {
            Some(quant) => float()?.quantize(quant),
            None if self.dtype() == DType::I32 => Self::from_slice(&self.device, &[value as i32], []),
            None => float()?.cast(self.dtype()),
        }
    }

    fn view(&self, view: View) -> Result<Self> {
        let granularity =
            self.array.encoding.as_ref().map(|encoding| encoding.granularity).unwrap_or_default();
        let keeps_scales = granularity.block.is_none()
            && granularity.axis.is_none_or(|axis| view.survivor(&self.array.shape, axis).is_some());
        Self::apply(Op::View(view), &[Some(&if keeps_scales { self.clone() } else { self.dequantize()? })])
    }
}
