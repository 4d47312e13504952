//! Running sums and scatters. Each is a logarithmic number of gathers and elementwise steps over whole tensors.

use super::Tensor;
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
};

/// An associative function of an earlier value and a later one.
pub(crate) type Combine = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl Tensor {
    /// The running sum along an axis. Plain integers and `bool` give `i32`, and all else `f32`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4], [2, 2])?;
    /// assert_eq!(x.cumsum(-1)?.to_vec::<i32>()?, [1, 3, 3, 7]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis does not exist.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        during("cumsum", || {
            let dtype =
                if self.dtype().is_float() || self.quant().is_some() { DType::F32 } else { DType::I32 };
            self.cast(dtype)?.scan(self.array.shape.axis(axis)?, None, |a, b| a.add(b))
        })
    }

    /// The reverse of [`gather`](Self::gather): a copy of this tensor, with `updates` at the positions along an axis
    /// that `indices` list. `updates` has the shape that the gather would give.
    ///
    /// A negative index counts from the end. One beyond either end writes nothing, and of equal ones the last wins. A
    /// quantized tensor gives `f32`.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Tensor};
    /// # let device = Device::new()?;
    /// let (indices, updates) = (Tensor::from_slice(&device, &[-1, 0], [2])?, Tensor::from_slice(&device, &[7, 8], [2])?);
    /// assert_eq!(Tensor::zeros(&device, DType::I32, [3])?.scatter(0, &indices, &updates)?.to_vec::<i32>()?, [8, 0, 7]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the indices are not plain `i32`, or if the updates have another shape or type.
    pub fn scatter(&self, axis: isize, indices: &Self, updates: &Self) -> Result<Self> {
        during("scatter", || {
            let real = |x: &Self| if x.quant().is_some() { x.dequantize() } else { Ok(x.clone()) };
            let (x, updates) = (real(self)?, real(self.operand("the updates", updates)?)?);
            let (axis, indices) = (x.array.shape.axis(axis)?, x.operand("the indices", indices)?);
            ensure!(
                indices.dtype() == DType::I32 && indices.quant().is_none(),
                "the indices must be plain i32, not {indices:?}"
            );
            let wanted = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
            ensure!(
                updates.shape() == wanted && updates.dtype() == x.dtype(),
                "the updates are {updates:?}, and must be {} {wanted:?}",
                x.dtype()
            );
            let count = indices.array.shape.elements();
            let positions =
                indices.less(0)?.select(&indices.add(x.shape()[axis] as i32)?, indices)?.reshape([count])?;
            x.scatter_along(axis, &positions, &updates.reshape(&*x.array.shape.with(axis, count)?)?, None)
        })
    }

    /// Writes each slice of `updates` along an axis to its entry of `positions`. Of several updates to one position the
    /// last wins, unless `combine` merges them with what is there. The positions are sorted, and each slice of the
    /// result searches for its own, so there is no race.
    pub(crate) fn scatter_along(
        &self,
        axis: usize,
        positions: &Self,
        updates: &Self,
        combine: Option<Combine>,
    ) -> Result<Self> {
        if updates.shape().contains(&0) || self.shape().contains(&0) {
            return Ok(self.clone());
        }
        let (count, along) = (self.shape()[axis], axis as isize);
        let (sorted, order) = positions.first_in_order(positions.shape()[0], 0, false)?;
        let last = sorted.count_up_to(count)?.sub(1)?;
        let is_hit = sorted.gather(0, &last)?.equal(&Self::arange(&self.device, count)?)?;
        let written = match combine {
            Some(combine) => combine(
                self,
                &updates.gather(along, &order)?.scan(axis, Some(&sorted), combine)?.gather(along, &last)?,
            ),
            None => updates.gather(along, &order.gather(0, &last)?),
        }?;
        is_hit.reshape(self.column(axis))?.select(&written, self)
    }

    /// Hillis and Steele's inclusive scan along an axis. `segments` holds a sorted key for each position of the axis,
    /// and the scan restarts wherever that key changes.
    pub(crate) fn scan(&self, axis: usize, segments: Option<&Self>, combine: Combine) -> Result<Self> {
        let (positions, mut y) = (Self::arange(&self.device, self.shape()[axis])?, self.clone());
        for level in 0..self.shape()[axis].next_power_of_two().ilog2() {
            let earlier = positions.sub(1 << level)?;
            let mut joins = earlier.greater_or_equal(0)?;
            if let Some(keys) = segments {
                joins = joins.and(&keys.gather(0, &earlier)?.equal(keys)?)?;
            }
            y = joins
                .reshape(self.column(axis))?
                .select(&combine(&y.gather(axis as isize, &earlier)?, &y)?, &y)?;
        }
        Ok(y)
    }

    /// For each of `0..targets`, how many values of this ascending `i32` vector are at most that.
    pub(crate) fn count_up_to(&self, targets: usize) -> Result<Self> {
        let (length, targets) = (self.shape()[0], Self::arange(&self.device, targets)?);
        let mut count = targets.mul(0)?;
        for level in (0..(length + 1).next_power_of_two().ilog2()).rev() {
            let last = count.add((1 << level) - 1)?;
            let fits = last.less(length as i32)?.and(&self.gather(0, &last)?.less_or_equal(&targets)?)?;
            count = fits.select(&last.add(1)?, &count)?;
        }
        Ok(count)
    }

    /// The shape in which a vector broadcasts along an axis of this tensor.
    fn column(&self, axis: usize) -> Vec<usize> {
        [vec![self.shape()[axis]], vec![1; self.shape().len() - 1 - axis]].concat()
    }
}
