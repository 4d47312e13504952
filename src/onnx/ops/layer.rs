//! Decides how far a convolution or a matrix product between QDQ nodes can stay in integers. The file asks for float
//! arithmetic, so the integer kernels serve only where they give the same answer.

use super::call::Output;
use crate::{DType, Quant, Tensor, error::Result, onnx::value::Value};

/// How far rounding a float bias to the unit of the sums may move a result, in steps of the output.
const BIAS_TOLERANCE: f64 = 1.0 / 128.0;

/// The value, quantized only if it is bytes whose scales run along no axis, or along `axis`.
pub(super) fn operand(value: &Value, axis: Option<isize>) -> Result<Tensor> {
    let x = value.tensor()?;
    let suits = |quant: Quant| {
        quant.dtype() != DType::I32
            && quant.block_size().is_none()
            && quant.axis().is_none_or(|own| Some(own) == axis)
    };
    if x.quant().is_none_or(suits) { Ok(x) } else { value.plain() }
}

/// Whether a sum of `depth` products of these quantized operands could pass the range of `i32`.
pub(super) fn may_overflow(x: &Tensor, weights: &Tensor, depth: usize) -> bool {
    let reach = |quant: Quant| {
        let (min, max) = quant.dtype().integer_range().unwrap_or_default();
        let zero_points = quant.zero_points().unwrap_or(vec![min]);
        zero_points
            .into_iter()
            .map(|zero| zero.abs_diff(min).max(zero.abs_diff(max)) as f64)
            .fold(0.0, f64::max)
    };
    let exceeds = |product: f64| depth as f64 * product > f64::from(i32::MAX);
    exceeds(255.0 * 255.0)
        && x.quant().zip(weights.quant()).is_some_and(|(a, b)| exceeds(reach(a) * reach(b)))
}

/// The input of a layer that sums `depth` products. It is dequantized if integer sums could overflow.
pub(super) fn input(x: Tensor, weights: &Tensor, depth: usize) -> Result<Tensor> {
    if may_overflow(&x, weights, depth) { x.dequantize() } else { Ok(x) }
}

fn scales(x: &Tensor) -> Option<Vec<f32>> {
    x.quant()?.scales().ok().filter(|scales| !scales.is_empty())
}

/// A layer's bias: the integers themselves where their unit is that of the layer's sums, else floats.
pub(super) fn bias(bias: &Value, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let tensor = bias.tensor()?;
    let in_unit = || {
        let (own, input, filters) = (scales(&tensor)?, scales(x)?, scales(weights)?);
        let matches = |channel: usize| {
            let (own, unit) = (own[channel % own.len()], input[0] * filters[channel % filters.len()]);
            own == unit || (own / unit - 1.0).abs() < 1e-5
        };
        Some(
            tensor.dtype() == DType::I32
                && (0..own.len().max(filters.len())).all(matches)
                && tensor.quant()?.zero_points().ok()?.iter().all(|&zero| zero == 0),
        )
    };
    if in_unit() == Some(true) { tensor.without_quant() } else { bias.plain() }
}

/// The `output` that the layer's kernel can write itself. From integer sums it would round a float bias to their unit,
/// and saturate it. Where that could change the result, the layer gives floats, which are then quantized.
pub(super) fn output<'a>(
    output: Option<&'a Output>,
    x: &Tensor,
    weights: &Tensor,
    bias: Option<(&Tensor, &Value)>,
) -> Result<Option<&'a Output>> {
    let sums_integers = x.dtype().is_byte() && weights.dtype().is_byte();
    let Some((_, bias)) = bias.filter(|(bias, _)| sums_integers && bias.dtype().is_float()) else {
        return Ok(output);
    };
    let step = output.and_then(|output| output.quant.scales().ok()?.first().copied());
    let (Some(step), Some(input), Some(filters)) = (step, scales(x), scales(weights)) else {
        return Ok(None);
    };
    let values = match bias.numbers() {
        Ok(values) => values,
        // A browser cannot wait for the values, and must not round differently for that.
        Err(error) if error.kind() == crate::ErrorKind::Unsupported => return Err(error),
        Err(_) => return Ok(None),
    };
    let survives = |(channel, &value): (usize, &f64)| {
        let unit = f64::from(input[0] * filters[channel % filters.len()]);
        let whole = (value / unit).round();
        value == 0.0
            || (whole.abs() < 2f64.powi(30)
                && (whole * unit - value).abs() <= BIAS_TOLERANCE * f64::from(step).abs())
    };
    Ok(output.filter(|_| values.iter().enumerate().all(survives)))
}

/// The operands of a `QLinear` layer, whose `i32` bias counts in the unit of the sums. If those could overflow, the
/// input and the bias become floats. `scales` are the input's and the weights'.
pub(super) fn quantized_operands(
    x: Tensor,
    weights: &Tensor,
    bias: Option<&Value>,
    scales: [&Value; 2],
    depth: usize,
) -> Result<(Tensor, Option<Tensor>)> {
    let bias = bias.map(Value::tensor).transpose()?;
    if !may_overflow(&x, weights, depth) {
        return Ok((x, bias));
    }
    let unit = scales[0].reshape(&[])?.widened()?.mul(&scales[1].widened()?)?;
    Ok((x.dequantize()?, bias.map(|bias| bias.mul(&unit)).transpose()?))
}
