//! Quantization: the type that describes it, and the methods that apply it.

use std::{fmt, sync::Arc};

use super::{Tensor, device::Device};
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
    gpu::Gpu,
    kernel::{
        array::Array,
        convert::{cast, quantize, to_float},
        encoding::Encoding,
        quant::{fit, from_arrays},
    },
    op::quant::{check_byte, check_values, fit_range, resolve_axis},
};

/// How integers encode reals: `q` stands for `(q - zero_point) * scale`.
///
/// One scale and zero point serve a whole tensor, or there is one for each position along an axis. They are
/// constants, or tensors that never leave the GPU. The operation that uses a `Quant` checks it: constant
/// scales must be positive and finite, and zero points must fit the type.
#[derive(Clone)]
pub struct Quant {
    dtype: DType,
    axis: Option<isize>,
    values: Values,
}

#[derive(Clone)]
enum Values {
    Constants {
        scales: Arc<[f32]>,
        zero_points: Arc<[i32]>,
    },
    Tensors {
        scales: Tensor,
        zero_points: Tensor,
    },
    /// Taken from a quantized tensor.
    Table {
        device: Device,
        encoding: Encoding,
    },
}

impl Quant {
    /// Signed bytes with one scale and zero point.
    pub fn i8(scale: f32, zero_point: i8) -> Self {
        Self::constants(DType::I8, None, &[scale], &[zero_point.into()])
    }

    /// Unsigned bytes with one scale and zero point.
    pub fn u8(scale: f32, zero_point: u8) -> Self {
        Self::constants(DType::U8, None, &[scale], &[zero_point.into()])
    }

    /// 32-bit integers with one scale and zero point, as a bias has.
    pub fn i32(scale: f32, zero_point: i32) -> Self {
        Self::constants(DType::I32, None, &[scale], &[zero_point])
    }

    /// One scale and zero point for each position along `axis`, which counts from the end when negative.
    pub fn per_axis(dtype: DType, axis: isize, scales: &[f32], zero_points: &[i32]) -> Self {
        Self::constants(dtype, Some(axis), scales, zero_points)
    }

    /// A scale and a zero point that are tensors of one element. The zero point's type is the quantized type.
    ///
    /// Their values cannot be checked without waiting for the GPU. A scale of zero or NaN gives results that
    /// mean nothing, and does no other harm.
    pub fn from_tensors(scale: &Tensor, zero_point: &Tensor) -> Self {
        let values = Values::Tensors { scales: scale.clone(), zero_points: zero_point.clone() };
        Self { dtype: zero_point.dtype(), axis: None, values }
    }

    /// As [`from_tensors`](Self::from_tensors), with a scale for each position along `axis`, and as many zero
    /// points or one.
    pub fn from_tensors_per_axis(axis: isize, scales: &Tensor, zero_points: &Tensor) -> Self {
        Self { axis: Some(axis), ..Self::from_tensors(scales, zero_points) }
    }

    /// The `i8` or `u8` encoding that spreads `min..=max` over all 256 values, as ONNX's
    /// `DynamicQuantizeLinear` does. The range is first widened to hold zero.
    ///
    /// # Errors
    /// If the range is not finite and in order, or the type is not a byte.
    pub fn from_range(dtype: DType, min: f32, max: f32) -> Result<Self> {
        let (scale, zero_point) = during("Quant::from_range", || fit_range(dtype, min, max))?;
        Ok(Self::constants(dtype, None, &[scale], &[zero_point]))
    }

    pub(crate) fn constants(dtype: DType, axis: Option<isize>, scales: &[f32], zero_points: &[i32]) -> Self {
        Self {
            dtype,
            axis,
            values: Values::Constants { scales: scales.into(), zero_points: zero_points.into() },
        }
    }

    /// The type of the integers.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The axis that the scales run along, if there is more than one for the tensor.
    pub fn axis(&self) -> Option<isize> {
        self.axis
    }

    /// The scales. Waits for the GPU unless they were given as constants.
    pub fn scales(&self) -> Result<Vec<f32>> {
        during("Quant::scales", || Ok(self.read()?.0))
    }

    /// The zero points. Waits for the GPU unless they were given as constants.
    pub fn zero_points(&self) -> Result<Vec<i32>> {
        during("Quant::zero_points", || Ok(self.read()?.1))
    }

    pub(crate) fn read(&self) -> Result<(Vec<f32>, Vec<i32>)> {
        match &self.values {
            Values::Constants { scales, zero_points } => Ok((scales.to_vec(), zero_points.to_vec())),
            Values::Table { device, encoding } => encoding.read(&device.gpu, self.dtype),
            Values::Tensors { scales, .. } => self.table(scales)?.read(&scales.device.gpu, self.dtype),
        }
    }

    /// The encoding for a tensor of the shape and on the device of `x`.
    fn encoding(&self, x: &Tensor) -> Result<Encoding> {
        let encoding = self.table(x)?;
        Ok(Encoding { axis: resolve_axis(&x.array.shape, self.axis, encoding.entries)?, ..encoding })
    }

    /// The type and encoding for the result of an operation on `x`: bytes, with one scale.
    pub(super) fn for_output(&self, x: &Tensor) -> Result<(DType, Encoding)> {
        check_byte(self.dtype)?;
        let encoding = self.table(x)?;
        ensure!(encoding.entries == 1, "the output takes one scale, not {}", encoding.entries);
        Ok((self.dtype, encoding))
    }

    /// The checked values on the device of `x`, not yet tied to an axis.
    fn table(&self, x: &Tensor) -> Result<Encoding> {
        let gpu = &x.device.gpu;
        match &self.values {
            Values::Constants { scales, zero_points } => {
                check_values(self.dtype, scales, zero_points)?;
                Encoding::constant(gpu, self.dtype, scales, zero_points)
            }
            Values::Table { device, encoding } => {
                x.check_device("the quantization", device)?;
                Ok(Encoding { axis: None, ..encoding.clone() })
            }
            Values::Tensors { scales, zero_points } => {
                let (scales, zero_points) =
                    (x.operand("the scale", scales)?, x.operand("the zero point", zero_points)?);
                ensure!(scales.dtype.is_float(), "scales are f32 or f16, not {}", scales.dtype);
                check_values(self.dtype, &[], &[])?;
                let counts = [scales, zero_points].map(|array| array.shape.elements());
                ensure!(
                    counts[1] == counts[0] || counts[1] == 1,
                    "{} scales do not pair with {} zero points",
                    counts[0],
                    counts[1]
                );
                from_arrays(gpu, scales, zero_points)
            }
        }
    }
}

impl fmt::Debug for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Quant");
        fields.field("dtype", &self.dtype).field("axis", &self.axis);
        match &self.values {
            Values::Constants { scales, zero_points } => {
                fields.field("scales", scales).field("zero_points", zero_points).finish()
            }
            Values::Tensors { .. } | Values::Table { .. } => fields.finish_non_exhaustive(),
        }
    }
}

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
        self.apply("quantize", |gpu, x| quantize(gpu, x, quant.dtype, quant.encoding(self)?))
    }

    /// Quantizes weights to `i8` with zero point 0, scaling each position on axis 0 so that its largest
    /// magnitude becomes 127. This is the form that convolutions run fastest.
    ///
    /// # Errors
    /// If the tensor is a scalar.
    pub fn quantize_per_channel(&self) -> Result<Self> {
        self.apply("quantize_per_channel", |gpu, x| {
            quantize_to_fit(gpu, x, DType::I8, Some(x.shape.axis(0)?))
        })
    }

    /// As [`quantize_per_channel`](Self::quantize_per_channel), along any axis. The output channels of a
    /// transposed convolution's weights are on axis 1.
    ///
    /// # Errors
    /// If the axis does not exist.
    pub fn quantize_per_axis(&self, axis: isize) -> Result<Self> {
        self.apply("quantize_per_axis", |gpu, x| {
            quantize_to_fit(gpu, x, DType::I8, Some(x.shape.axis(axis)?))
        })
    }

    /// Quantizes with [`Quant::from_range`] of the tensor's own minimum and maximum, without waiting for them.
    ///
    /// # Errors
    /// If `dtype` is not `i8` or `u8`.
    pub fn quantize_dynamic(&self, dtype: DType) -> Result<Self> {
        self.apply("quantize_dynamic", |gpu, x| {
            check_byte(dtype).and_then(|()| quantize_to_fit(gpu, x, dtype, None))
        })
    }

    /// The `f32` values that the tensor stands for: `(q - zero_point) * scale`, or without a quantization
    /// the values themselves.
    pub fn dequantize(&self) -> Result<Self> {
        self.apply("dequantize", |gpu, x| cast(gpu, x, DType::F32))
    }

    /// Declares that these integers are already quantized by `quant`. The integers do not change.
    ///
    /// # Errors
    /// If the types differ, if `quant` is not valid, or if its scales do not match its axis.
    pub fn with_quant(&self, quant: Quant) -> Result<Self> {
        self.apply("with_quant", |_, x| {
            ensure!(
                x.dtype == quant.dtype,
                "the tensor holds {}, but the quantization is for {}",
                x.dtype,
                quant.dtype
            );
            Ok(x.clone().encoded(Some(quant.encoding(self)?)))
        })
    }

    /// The same integers, standing for themselves.
    #[must_use]
    pub fn without_quant(&self) -> Self {
        Self { device: self.device.clone(), array: Arc::new(Array::clone(&self.array).encoded(None)) }
    }

    /// The tensor's quantization, if it has one.
    pub fn quant(&self) -> Option<Quant> {
        let encoding = self.array.encoding.clone()?;
        let axis = encoding.axis.map(|axis| axis as isize);
        Some(Quant {
            dtype: self.dtype(),
            axis,
            values: Values::Table { device: self.device.clone(), encoding },
        })
    }
}

/// Scales along an axis are symmetric, as weights want. One for the whole tensor is not, as activations want.
fn quantize_to_fit(gpu: &Gpu, x: &Array, dtype: DType, axis: Option<usize>) -> Result<Array> {
    let x = to_float(gpu, x)?;
    quantize(gpu, &x, dtype, fit(gpu, &x, axis, axis.is_some())?)
}
