//! Max and average pooling.

use super::{Tensor, quant::Quant, slide::slide_options};
use crate::{
    error::{Result, during, ensure},
    op::{
        Op,
        pool::{Pooling, window},
        window::{Mode, PerAxis, Slide},
    },
};

/// The options of pooling over `N` spatial axes. The defaults are PyTorch's.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pool<const N: usize> {
    kernel: [usize; N],
    slides: [Slide; N],
    mode: Mode,
    average: Pooling,
    output: Option<Quant>,
}

/// The options of pooling over a length.
pub type Pool1d = Pool<1>;
/// The options of pooling over height and width.
pub type Pool2d = Pool<2>;
/// The options of pooling over depth, height and width.
pub type Pool3d = Pool<3>;

impl<const N: usize> Pool<N> {
    /// Windows of this size that follow each other without overlap.
    pub fn new(kernel: impl PerAxis<N>) -> Self {
        let kernel = kernel.per_axis();
        let slides = kernel.map(|stride| Slide { stride, ..Slide::UNIT });
        Self { kernel, slides, mode: Mode::Floor, average: Pooling::AverageWithPadding, output: None }
    }

    slide_options!();

    /// Whether a last window may overhang the end of the padded input.
    pub fn ceil_mode(mut self, ceil: bool) -> Self {
        self.mode = if ceil { Mode::Ceil } else { Mode::Floor };
        self
    }

    /// Whether an average counts the padding as zeros, which it does by default, or leaves it out.
    pub fn count_padding(mut self, count: bool) -> Self {
        self.average = if count { Pooling::AverageWithPadding } else { Pooling::Average };
        self
    }

    /// Quantizes the result to `i8` or `u8`, with one scale and zero point.
    pub fn output(mut self, quant: Quant) -> Self {
        self.output = Some(quant);
        self
    }
}

impl Tensor {
    /// The largest value in each window of `[batch, channels, height, width]`. Padding never wins, and NaN
    /// always does. The result keeps the input's type and quantization, unless the options give another.
    /// An input with scales along an axis is pooled as `f32`.
    ///
    /// ```
    /// # use tensor8::{Device, Pool2d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 5, -2, -4, 3, 2, -7, -3], [1, 1, 2, 4])?;
    /// assert_eq!(x.max_pool2d(&Pool2d::new(2))?.to_vec::<i8>()?, [5, -2]);
    /// assert_eq!(x.avg_pool2d(&Pool2d::new(2))?.to_vec::<i8>()?, [3, -4]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the input is `i32` or has the wrong rank, if a size in the options is zero, or if a window is larger
    /// than the padded input, no larger than the padding, or has over 32,768 taps.
    pub fn max_pool2d(&self, pool: &Pool2d) -> Result<Self> {
        self.pool("max_pool2d", pool, Pooling::Max)
    }

    /// As [`max_pool2d`](Self::max_pool2d), for `[batch, channels, length]`.
    ///
    /// ```
    /// # use tensor8::{Device, Pool1d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 8.0, 4.0], [1, 1, 4])?;
    /// assert_eq!(x.max_pool1d(&Pool1d::new(2))?.to_vec::<f32>()?, [3.0, 8.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn max_pool1d(&self, pool: &Pool1d) -> Result<Self> {
        self.pool("max_pool1d", pool, Pooling::Max)
    }

    /// As [`max_pool2d`](Self::max_pool2d), for `[batch, channels, depth, height, width]`.
    ///
    /// ```
    /// # use tensor8::{Device, Pool3d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 8.0, 4.0], [1, 1, 4, 1, 1])?;
    /// assert_eq!(x.max_pool3d(&Pool3d::new([2, 1, 1]))?.to_vec::<f32>()?, [3.0, 8.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn max_pool3d(&self, pool: &Pool3d) -> Result<Self> {
        self.pool("max_pool3d", pool, Pooling::Max)
    }

    /// The mean of each window, with the shapes, types and errors of [`max_pool2d`](Self::max_pool2d).
    /// From Q8 to Q8 it is exactly `clamp(round_half_even(f32(SUM (x - zx)) * (sx / sy / count)) + zy)`.
    ///
    /// ```
    /// # use tensor8::{Device, Pool2d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 8.0, 4.0], [1, 1, 1, 4])?;
    /// assert_eq!(x.avg_pool2d(&Pool2d::new([1, 2]))?.to_vec::<f32>()?, [2.0, 6.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn avg_pool2d(&self, pool: &Pool2d) -> Result<Self> {
        self.pool("avg_pool2d", pool, pool.average)
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), for `[batch, channels, length]`.
    ///
    /// ```
    /// # use tensor8::{Device, Pool1d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 8.0, 4.0], [1, 1, 4])?;
    /// assert_eq!(x.avg_pool1d(&Pool1d::new(2))?.to_vec::<f32>()?, [2.0, 6.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn avg_pool1d(&self, pool: &Pool1d) -> Result<Self> {
        self.pool("avg_pool1d", pool, pool.average)
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), for `[batch, channels, depth, height, width]`.
    ///
    /// ```
    /// # use tensor8::{Device, Pool3d, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 8.0, 4.0], [1, 1, 4, 1, 1])?;
    /// assert_eq!(x.avg_pool3d(&Pool3d::new([2, 1, 1]))?.to_vec::<f32>()?, [2.0, 6.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn avg_pool3d(&self, pool: &Pool3d) -> Result<Self> {
        self.pool("avg_pool3d", pool, pool.average)
    }

    fn pool<const N: usize>(
        &self,
        operation: &'static str,
        options: &Pool<N>,
        pooling: Pooling,
    ) -> Result<Self> {
        during(operation, || {
            ensure!(
                self.dtype().is_float() || self.dtype().is_byte(),
                "input must be f32, f16, i8 or u8, not {}",
                self.dtype()
            );
            let op = Op::Pool {
                window: window(&self.array.shape, &options.kernel, &options.slides, options.mode)?,
                pooling,
            };
            let qparams = options.output.as_ref().map(|quant| quant.for_output(self)).transpose()?;
            if self.is_q8() {
                return Self::apply(op, &[Some(self), qparams.as_ref()]);
            }
            Self::apply(op, &[Some(&self.to_float()?)])?.quantized_by(qparams)
        })
    }
}
