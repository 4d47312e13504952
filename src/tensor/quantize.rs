//! The methods that quantize and dequantize.

use super::{Tensor, arrange::Padding, quant::Quant};
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
    op::{
        Op,
        quant::{Granularity, check_byte},
    },
};

impl Tensor {
    /// Encodes the values: `clamp(round_half_even(x / scale) + zero_point)`, with IEEE's `f32` quotient, so
    /// the bytes are the same on every device. NaN gives the zero point. A quantized tensor is encoded anew.
    ///
    /// ```
    /// # use tensor8::{Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[-0.75f32, 0.25, 1.0, 99.0], [4])?;
    /// let q = x.quantize(Quant::i8(0.5, 1))?;
    /// assert_eq!(q.to_vec::<i8>()?, [-1, 1, 3, 127]);
    /// assert_eq!(q.dequantize()?.to_vec::<f32>()?, [-1.0, 0.0, 1.0, 63.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `quant` is not valid, or its scales do not match its axis.
    pub fn quantize(&self, quant: Quant) -> Result<Self> {
        during("quantize", || {
            let (qparams, granularity) = quant.for_tensor(self)?;
            Self::apply(Op::Quantize(granularity), &[Some(self), Some(&qparams)])
        })
    }

    /// Quantizes weights to `i8` with zero point 0, scaling each position on axis 0 so that its largest
    /// magnitude becomes 127. This is the form that convolutions run fastest.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, -4.0, 0.5, 2.0], [2, 2])?;
    /// assert_eq!(x.quantize_per_channel()?.to_vec::<i8>()?, [32, -127, 32, 127]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is a scalar.
    pub fn quantize_per_channel(&self) -> Result<Self> {
        during("quantize_per_channel", || self.quantize_per_axis(0))
    }

    /// As [`quantize_per_channel`](Self::quantize_per_channel), along any axis. The output channels of a
    /// transposed convolution's weights are on axis 1.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, -4.0, 0.25, 1.0], [2, 2])?;
    /// assert_eq!(x.quantize_per_axis(1)?.to_vec::<i8>()?, [127, -127, 32, 32]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis does not exist.
    pub fn quantize_per_axis(&self, axis: isize) -> Result<Self> {
        during("quantize_per_axis", || {
            let (axis, x) = (self.array.shape.axis(axis)?, self.to_float()?);
            let qparams = x.fit(DType::I8, |other| other != axis, true)?;
            Self::apply(
                Op::Quantize(Granularity { axis: Some(axis), block: None }),
                &[Some(&x), Some(&qparams)],
            )
        })
    }

    /// As [`quantize_per_channel`](Self::quantize_per_channel), with a scale for every `size` neighbours along
    /// `axis`, and for each position on the other axes. The last block may be shorter. See [`Quant::blocks`].
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1.0f32, -4.0, 0.5], [3])?;
    /// assert_eq!(x.quantize_blocks(0, 2)?.to_vec::<i8>()?, [32, -127, 127]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axis does not exist, or `size` is 0.
    pub fn quantize_blocks(&self, axis: isize, size: usize) -> Result<Self> {
        during("quantize_blocks", || {
            ensure!(size > 0, "the block size is 0, and must be at least 1");
            let (axis, x, shape) = (self.array.shape.axis(axis)?, self.to_float()?, &self.array.shape);
            let (size, outer) = (size.min(shape[axis].max(1)), shape[..axis].iter().product());
            let blocks = shape[axis].div_ceil(size);
            let lines = x.reshape([outer, shape[axis], shape.inner(axis)])?;
            let whole =
                lines.pad([(0, 0), (0, blocks * size - shape[axis]), (0, 0)], Padding::Constant(0.0))?;
            let qparams = whole.reshape([outer, blocks, size, shape.inner(axis)])?.fit(
                DType::I8,
                |other| other == 2,
                true,
            )?;
            Self::apply(
                Op::Quantize(Granularity { axis: Some(axis), block: Some(size) }),
                &[Some(&x), Some(&qparams)],
            )
        })
    }

    /// Quantizes with [`Quant::from_range`] of the tensor's own minimum and maximum, without waiting for them.
    ///
    /// ```
    /// # use tensor8::{DType, Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[-1.0f32, 0.0, 4.0], [3])?;
    /// assert_eq!(x.quantize_dynamic(DType::U8)?.to_vec::<u8>()?, [0, 51, 255]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `dtype` is not `i8` or `u8`.
    pub fn quantize_dynamic(&self, dtype: DType) -> Result<Self> {
        during("quantize_dynamic", || {
            let x = check_byte(dtype).and_then(|()| self.to_float())?;
            Self::apply(Op::QuantizeDynamic(dtype), &[Some(&x)])
        })
    }

    /// The `f32` values that the tensor stands for: `(q - zero_point) * scale`, or without a quantization
    /// the values themselves.
    ///
    /// ```
    /// # use tensor8::{Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 5], [2])?.with_quant(Quant::i8(0.5, 1))?;
    /// assert_eq!(x.dequantize()?.to_vec::<f32>()?, [0.0, 2.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn dequantize(&self) -> Result<Self> {
        during("dequantize", || self.cast(DType::F32))
    }

    /// Declares that these integers are already quantized by `quant`. The integers do not change.
    ///
    /// ```
    /// # use tensor8::{Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 5], [2])?.with_quant(Quant::i8(0.5, 1))?;
    /// assert_eq!(x.sum(0)?.to_vec::<f32>()?, [2.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the types differ, if `quant` is not valid, or if its scales do not match its axis.
    pub fn with_quant(&self, quant: Quant) -> Result<Self> {
        during("with_quant", || {
            ensure!(
                self.dtype() == quant.dtype(),
                "the tensor holds {}, but the quantization is for {}",
                self.dtype(),
                quant.dtype()
            );
            let (qparams, granularity) = quant.for_tensor(self)?;
            Self::apply(Op::Declare(granularity), &[Some(self), Some(&qparams)])
        })
    }

    /// The same integers, standing for themselves.
    ///
    /// ```
    /// # use tensor8::{Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 5], [2])?.with_quant(Quant::i8(0.5, 1))?;
    /// assert_eq!(x.without_quant()?.sum(0)?.to_vec::<i32>()?, [6]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn without_quant(&self) -> Result<Self> {
        during("without_quant", || Self::apply(Op::Declare(Granularity::default()), &[Some(self), None]))
    }

    /// The tensor's quantization, if it has one.
    pub fn quant(&self) -> Option<Quant> {
        Quant::of(self)
    }

    /// The `f32` scales and the zero points, as two lists that stay on the GPU. Unlike [`Quant::scales`], this
    /// does not wait for them, and works in a trace.
    ///
    /// ```
    /// # use tensor8::{Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[1i8, 5], [2])?.with_quant(Quant::i8(0.5, 1))?;
    /// let (scales, zero_points) = x.quant_tensors()?;
    /// assert_eq!((scales.to_vec::<f32>()?, zero_points.to_vec::<i8>()?), (vec![0.5], vec![1]));
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the tensor is not quantized.
    pub fn quant_tensors(&self) -> Result<(Self, Self)> {
        during("quant_tensors", || {
            ensure!(self.array.encoding.is_some(), "{self:?} has no quantization");
            let lists = Self::apply_all(Op::Unpair, &[Some(self)])?;
            Ok((lists[0].clone(), lists[1].clone()))
        })
    }

    /// The last step of an operation whose options may ask for Q8.
    pub(super) fn quantized_by(self, qparams: Option<Self>) -> Result<Self> {
        match qparams {
            Some(qparams) => {
                Self::apply(Op::Quantize(Granularity::default()), &[Some(&self), Some(&qparams)])
            }
            None => Ok(self),
        }
    }

    /// Quantization parameters that cover these floats over the `reduced` axes. Weights use `symmetric` ones.
    fn fit(&self, dtype: DType, reduced: impl Fn(usize) -> bool, symmetric: bool) -> Result<Self> {
        Self::apply(
            Op::Fit { dtype, reduced: (0..self.shape().len()).map(reduced).collect(), symmetric },
            &[Some(self)],
        )
    }
}
