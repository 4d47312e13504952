//! The description of a quantization.

use std::{fmt, sync::Arc};

use super::Tensor;
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
    kernel::{array::Array, encoding::Encoding},
    op::{
        Op,
        quant::{Granularity, check_byte, check_values, fit_range},
    },
};

/// How integers encode reals: `q` stands for `(q - zero_point) * scale`.
///
/// One scale and zero point serve a whole tensor, or there is one for each position or block along an axis. They are
/// constants, or tensors that never leave the GPU. The operation that uses a `Quant` checks it: constant
/// scales must be positive and finite, and zero points must fit the type.
#[derive(Clone)]
pub struct Quant {
    dtype: DType,
    axis: Option<isize>,
    block: Option<usize>,
    values: Values,
}

#[derive(Clone)]
enum Values {
    Constants {
        scales: Arc<[f32]>,
        zero_points: Arc<[i32]>,
        /// Whether a scale may be zero or negative.
        any_sign: bool,
    },
    Tensors {
        scales: Tensor,
        zero_points: Tensor,
    },
    /// Those of this tensor.
    Of(Tensor),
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
        Self { dtype: zero_point.dtype(), axis: None, block: None, values }
    }

    /// As [`from_tensors`](Self::from_tensors), with a scale for each position along `axis`, and as many zero
    /// points or one.
    pub fn from_tensors_per_axis(axis: isize, scales: &Tensor, zero_points: &Tensor) -> Self {
        Self { axis: Some(axis), ..Self::from_tensors(scales, zero_points) }
    }

    /// Makes the scales of an axis serve blocks, as in ONNX: `size` neighbours along the axis share one, and each
    /// position on the other axes has its own. They are listed row-major, in the tensor's shape with that axis
    /// divided by `size` and rounded up. Layers multiply blocked weights as `f32`. A matrix product decodes them in its
    /// kernel if the blocks run along the summed axis and are a multiple of 16. Otherwise the layer keeps an `f32` copy.
    #[must_use]
    pub fn blocks(self, size: usize) -> Self {
        Self { block: Some(size), ..self }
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
            block: None,
            values: Values::Constants {
                scales: scales.into(),
                zero_points: zero_points.into(),
                any_sign: false,
            },
        }
    }

    /// Allows constant scales of zero or less, as ONNX does. The caller keeps such tensors away from the operations
    /// that compare their integers: max pooling, and reductions other than sums.
    #[cfg(feature = "onnx")]
    pub(crate) fn of_any_sign(mut self) -> Self {
        if let Values::Constants { any_sign, .. } = &mut self.values {
            *any_sign = true;
        }
        self
    }

    pub(super) fn of(x: &Tensor) -> Option<Self> {
        let encoding = x.array.encoding.as_ref()?;
        // Keep only the parameters, so that the values of `x` can be freed. In a trace the parameters are
        // computed, so they are taken from `x` when they are used.
        let qparams = Array::qparams(x.dtype(), encoding)
            .ok()
            .filter(|_| !encoding.table.is_placeholder() && x.recomputed.is_none());
        let values = Values::Of(qparams.map_or_else(|| x.clone(), |qparams| Tensor::new(&x.device, qparams)));
        Some(Self {
            dtype: x.dtype(),
            axis: encoding.granularity.axis.map(|axis| axis as isize),
            block: encoding.granularity.block,
            values,
        })
    }

    /// The type of the integers.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The axis that the scales run along, if there is more than one for the tensor.
    pub fn axis(&self) -> Option<isize> {
        self.axis
    }

    /// The size of the [`blocks`](Self::blocks), if there are any.
    pub fn block_size(&self) -> Option<usize> {
        self.block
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
            Values::Constants { scales, zero_points, .. } => Ok((scales.to_vec(), zero_points.to_vec())),
            Values::Of(x) | Values::Tensors { scales: x, .. } => {
                encoding_of(&self.qparams(x)?).read(&x.device.gpu, self.dtype)
            }
        }
    }

    /// The parameters for a tensor of the shape and on the device of `x`, and which elements each scale serves.
    pub(super) fn for_tensor(&self, x: &Tensor) -> Result<(Tensor, Granularity)> {
        let qparams = self.qparams(x)?;
        let granularity =
            Granularity::new(&x.array.shape, self.axis, self.block, encoding_of(&qparams).entries)?;
        Ok((qparams, granularity))
    }

    /// The parameters for the result of an operation on `x`: bytes, with one scale.
    pub(super) fn for_output(&self, x: &Tensor) -> Result<Tensor> {
        let qparams = check_byte(self.dtype).and_then(|()| self.qparams(x))?;
        let entries = encoding_of(&qparams).entries;
        ensure!(entries == 1, "the output takes one scale, not {entries}");
        Ok(qparams)
    }

    /// The checked values on the device of `x`, not yet tied to an axis.
    fn qparams(&self, x: &Tensor) -> Result<Tensor> {
        match &self.values {
            Values::Constants { scales, zero_points, any_sign } => {
                check_values(self.dtype, scales, zero_points, *any_sign)?;
                let encoding = Encoding::constant(&x.device.gpu, self.dtype, scales, zero_points)?;
                Ok(Tensor::new(&x.device, Array::qparams(self.dtype, &encoding)?))
            }
            Values::Of(other) => Tensor::apply(Op::QParamsOf, &[Some(x.operand("the quantization", other)?)]),
            Values::Tensors { scales, zero_points } => {
                let operands = [x.operand("the scale", scales)?, x.operand("the zero point", zero_points)?];
                ensure!(scales.dtype().is_float(), "scales are f32 or f16, not {}", scales.dtype());
                check_values(self.dtype, &[], &[], false)?;
                let counts = operands.map(|tensor| tensor.array.shape.elements());
                ensure!(
                    counts[1] == counts[0] || counts[1] == 1,
                    "{} scales do not pair with {} zero points",
                    counts[0],
                    counts[1]
                );
                Tensor::apply(Op::Pair, &operands.map(Some))
            }
        }
    }
}

fn encoding_of(qparams: &Tensor) -> &Encoding {
    qparams.array.encoding.as_ref().expect("quantization parameters have an encoding")
}

impl fmt::Debug for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Quant");
        fields.field("dtype", &self.dtype).field("axis", &self.axis).field("block", &self.block);
        match &self.values {
            Values::Constants { scales, zero_points, .. } => {
                fields.field("scales", scales).field("zero_points", zero_points).finish()
            }
            Values::Tensors { .. } | Values::Of(_) => fields.finish_non_exhaustive(),
        }
    }
}
