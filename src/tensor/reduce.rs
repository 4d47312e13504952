//! Reductions.

use super::Tensor;
use crate::{
    error::{Result, during, ensure},
    op::{
        Op,
        reduce::{Axes, Reduction},
    },
};

/// Reductions take any set of [`Axes`], and fail if one does not exist or is named twice.
///
/// Floats are computed as `f32` and keep their type. A quantized tensor gives the `f32` result for the reals
/// that it stands for. Plain integers give `f32` too, except where a method says otherwise. The order of
/// summation is fixed, so results repeat bit for bit on one device. A NaN makes its result NaN.
///
/// ```
/// # use tensor8::{Device, Tensor};
/// # let device = Device::new()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 5.0, 3.0, -2.0, 0.0, 2.0], [2, 3])?;
/// assert_eq!(x.mean(1)?.to_vec::<f32>()?, [3.0, 0.0]);
/// assert_eq!(x.max(0)?.to_vec::<f32>()?, [1.0, 5.0, 3.0]);
/// assert_eq!(x.argmin(..)?.to_vec::<i32>()?, [3]);
/// assert_eq!(x.variance(1, 1.0)?.to_vec::<f32>()?, [4.0, 4.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
impl Tensor {
    /// The sum, or 0 of nothing. Plain integers give a wrapping `i32`. Q8 values with one scale are summed
    /// exactly and then scaled, so the result has the same bits on every device.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.sum(1)?.to_vec::<i32>()?, [6, 15]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("sum", Reduction::Sum, 0.0, &axes.into())
    }

    /// The mean, or NaN of nothing. Of integers, and of Q8 values with one scale, it is
    /// `f32(SUM (x - zx)) * (sx / count)`, with the same bits on every device.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.mean(0)?.to_vec::<f32>()?, [2.5, 3.5, 4.5]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("mean", Reduction::Mean, 0.0, &axes.into())
    }

    /// The product, or 1 of nothing. Plain integers give a wrapping `i32`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.product(0)?.to_vec::<i32>()?, [4, 10, 18]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn product(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("product", Reduction::Product, 0.0, &axes.into())
    }

    /// The smallest value. Plain integers keep their type. Of nothing it is infinity, or the type's largest.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.min(1)?.to_vec::<i32>()?, [1, 4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("min", Reduction::Min, 0.0, &axes.into())
    }

    /// The largest value. Plain integers keep their type. Of nothing it is -infinity, or the type's smallest.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.max(..)?.to_vec::<i32>()?, [6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("max", Reduction::Max, 0.0, &axes.into())
    }

    /// The `i32` index of the first NaN, or else of the first smallest value. Over several axes the index is
    /// row-major among them. Fails if they are empty.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3, 7, 1, 7], [4])?;
    /// assert_eq!(x.argmin(0)?.to_vec::<i32>()?, [2]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn argmin(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("argmin", Reduction::ArgMin, 0.0, &axes.into())
    }

    /// As [`argmin`](Self::argmin), for the largest value.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3, 7, 1, 7], [4])?;
    /// assert_eq!(x.argmax(0)?.to_vec::<i32>()?, [1]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn argmax(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("argmax", Reduction::ArgMax, 0.0, &axes.into())
    }

    /// `SUM (x - mean)^2 / (count - correction)`, computed without cancellation. The correction is 0 for a
    /// population and 1 for a sample. Fails if it is not finite.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.variance(0, 1.0)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [24.5], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn variance(&self, axes: impl Into<Axes>, correction: f32) -> Result<Self> {
        self.reduce("variance", Reduction::Variance, correction, &axes.into())
    }

    /// The square root of the [`variance`](Self::variance).
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.std_dev(0, 0.0)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [3.5], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn std_dev(&self, axes: impl Into<Axes>, correction: f32) -> Result<Self> {
        self.reduce("std_dev", Reduction::StdDev, correction, &axes.into())
    }

    /// The [`sum`](Self::sum) of the magnitudes.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.l1_norm(0)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [7.0], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn l1_norm(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("l1_norm", Reduction::L1Norm, 0.0, &axes.into())
    }

    /// The square root of the sum of the squares.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.l2_norm(0)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [5.0], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn l2_norm(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("l2_norm", Reduction::L2Norm, 0.0, &axes.into())
    }

    /// `log(SUM exp(x))` without overflow, or -infinity of nothing.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.log_sum_exp(0)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [3.0009], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn log_sum_exp(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reduce("log_sum_exp", Reduction::LogSumExp, 0.0, &axes.into())
    }

    fn reduce(
        &self,
        operation: &'static str,
        reduction: Reduction,
        correction: f32,
        axes: &Axes,
    ) -> Result<Self> {
        during(operation, || {
            let x = &self.array;
            ensure!(correction.is_finite(), "correction {correction} is not finite");
            let (reduced, shape) = axes.resolve(&x.shape)?;
            let empty = x.shape.iter().zip(&reduced).any(|(&size, &reduced)| reduced && size == 0);
            ensure!(
                !(empty && reduction.finds_index()),
                "the reduced axes of shape {:?} hold no element",
                x.shape
            );
            Self::apply(Op::Reduce { reduction, correction, reduced, shape }, &[Some(self)])
        })
    }
}
