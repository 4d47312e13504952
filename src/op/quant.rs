//! Scales and zero points that are known on the host.

use crate::{
    dtype::DType,
    error::{Result, bail, ensure},
    shape::Shape,
};

/// The bins of a calibration's histogram.
#[cfg(feature = "onnx")]
pub(crate) const HISTOGRAM_BINS: usize = 2048;

/// Checks that `dtype` can encode reals with these scales and zero points. Scales must be positive unless `any_sign`.
pub(crate) fn check_values(dtype: DType, scales: &[f32], zero_points: &[i32], any_sign: bool) -> Result<()> {
    let Some((min, max)) = dtype.integer_range() else {
        bail!(InvalidArgument, "quantized values are i8, u8 or i32, not {dtype}");
    };
    ensure!(
        scales.len() == zero_points.len(),
        "{} scales do not pair with {} zero points",
        scales.len(),
        zero_points.len()
    );
    for (index, (scale, zero_point)) in scales.iter().zip(zero_points).enumerate() {
        let place = || if scales.len() > 1 { format!(" at index {index}") } else { String::new() };
        let wanted = if any_sign { "finite" } else { "positive and finite" };
        ensure!(scale.is_finite() && (any_sign || *scale > 0.0), "scale {scale}{} is not {wanted}", place());
        ensure!((min..=max).contains(zero_point), "zero point {zero_point}{} does not fit {dtype}", place());
    }
    Ok(())
}

/// Which elements of a tensor each scale serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Granularity {
    /// The axis that the scales run along. `None` when one serves the whole tensor.
    pub axis: Option<usize>,
    /// For block quantization: this many adjacent positions along the axis share a scale, and every position on the
    /// other axes has its own.
    pub block: Option<usize>,
}

impl Granularity {
    /// Checks that `count` scales cover a tensor.
    pub fn new(shape: &Shape, axis: Option<isize>, block: Option<usize>, count: usize) -> Result<Self> {
        let Some(axis) = axis else {
            ensure!(block.is_none(), "blocks of scales need an axis to run along");
            ensure!(count == 1, "{count} scales need an axis to run along");
            return Ok(Self::default());
        };
        let axis = shape.axis(axis)?;
        let Some(size) = block else {
            ensure!(
                count == shape[axis],
                "{count} scales for the {} positions on axis {axis} of {shape:?}",
                shape[axis]
            );
            return Ok(Self { axis: Some(axis), block });
        };
        ensure!(size > 0, "the block size is 0, and must be at least 1");
        let blocks = shape.with(axis, shape[axis].div_ceil(size))?;
        ensure!(
            count == blocks.elements(),
            "{count} scales for the {blocks:?} blocks of {size} on axis {axis} of {shape:?}"
        );
        Ok(Self { axis: Some(axis), block: Some(size.min(shape[axis].max(1))) })
    }
}

/// The scale and zero point that spread `min..=max`, widened to hold zero, over a byte type.
/// `wgsl/reduce/span.wgsl` gives the same bits on the device.
pub(crate) fn fit_range(dtype: DType, min: f32, max: f32) -> Result<(f32, i32)> {
    check_byte(dtype)?;
    ensure!(min <= max && (max - min).is_finite(), "{min} to {max} is not a finite range");
    let (min, max) = (min.min(0.0), max.max(0.0));
    let step = (max - min) / 255.0;
    let scale = if step.is_normal() { step } else { 1.0 };
    let zero_point = (-min / scale).round_ties_even().min(255.0) as i32;
    Ok((scale, zero_point - 128 + dtype.storage_offset()))
}

/// One byte, as `quantize_i8` in `wgsl/exact.wgsl` gives it.
pub(crate) fn quantize_value(real: f32, dtype: DType, (scale, zero_point): (f32, i32)) -> i32 {
    let offset = dtype.storage_offset();
    ((real / scale).round_ties_even() as i32).saturating_add(zero_point).clamp(offset - 128, offset + 127)
}

pub(crate) fn check_byte(dtype: DType) -> Result<()> {
    ensure!(dtype.is_byte(), "the quantized type must be i8 or u8, not {dtype}");
    Ok(())
}
