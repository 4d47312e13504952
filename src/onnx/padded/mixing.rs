//! Rules for the operators that sum along a padded axis. Each masks the padding first.

use super::{
    length::Linear,
    operand::{Fill, Operand},
    step::{Results, Step},
};
use crate::{
    DType,
    error::Result,
    onnx::{ops::axis, port::ElementType, value::Value},
};

/// A mask would dequantize the operand, and so change how the node rounds.
fn check_unquantized(step: &Step<'_>, x: &Operand) -> Result<()> {
    if x.value.tensor()?.quant().is_some() { step.refuse("it sums quantized padding") } else { Ok(()) }
}

/// A reduction over the one padded axis, or over all of them.
pub(super) fn sum(step: &Step<'_>, is_mean: bool) -> Result<Results> {
    let (x, length) = (step.input(0)?, step.length);
    check_unquantized(step, x)?;
    if step.result.is_padded() || (is_mean && x.value.ty != ElementType::F32) {
        return step.refuse("it reduces only some padded axes, or is a mean of another type than f32");
    }
    let mut results = step.run_with(0, x.with_zeros(length, x.padded_axes())?)?;
    if !is_mean {
        return Ok((results, Fill::Copies));
    }
    let mut mean = results.remove(0).1.tensor()?;
    for size in x.padded_axes().map(|axis| x.size(axis)) {
        mean = mean.mul(size.at_capacity as f32)?.div(&length.actual(size)?.cast(DType::F32)?)?;
    }
    step.give(x.value.like(mean)?)
}

pub(super) fn softmax(step: &Step<'_>, stated: i64, flattens: bool) -> Result<Results> {
    let (x, length) = (step.input(0)?, step.length);
    let first = axis(stated, x.rank())?;
    let masked = Vec::from_iter(x.padded_axes().filter(|&axis| axis == first || (flattens && axis > first)));
    if masked.is_empty() {
        return Ok((step.run(&step.prepared()?)?, Fill::Copies));
    }
    check_unquantized(step, x)?;
    // The planner takes a sum for attention's mask, and so still finds the attention.
    let mut scores = x.with_copies(length)?.tensor()?;
    for &axis in &masked {
        let bias = length.is_real(x.size(axis), x.rank() - 1 - axis)?.select(0.0, f32::NEG_INFINITY)?;
        scores = scores.add(&bias.cast(scores.dtype())?)?;
    }
    let gives_zeros =
        step.node.operator.name == "Softmax" && step.node.requantize.is_none() && masked == [x.rank() - 1];
    Ok((step.run_with(0, x.value.like(scores)?)?, if gives_zeros { Fill::Zeros } else { Fill::Any }))
}

/// Whether a pointwise node is one of those that exporters put behind a softmax, and that leave its zeros as they are.
pub(super) fn keeps_zeros(step: &Step<'_>) -> bool {
    let has_zeros = |x: &Operand| x.fill == Fill::Zeros && x.value.shape() == step.result.value.shape();
    let is_zero = |x: &Operand| x.value.is_single() && x.value.known() == Some(&[0.0]);
    let operands = Vec::from_iter(step.operands.iter().flatten());
    step.node.requantize.is_none()
        && match (step.node.operator.name, &operands[..]) {
            ("Identity" | "IsNaN", [x]) => has_zeros(x),
            ("Cast", [x]) => has_zeros(x) && x.value.ty.is_float() && step.result.value.ty.is_float(),
            ("Where", [is_nan, zero, x]) => has_zeros(is_nan) && is_zero(zero) && has_zeros(x),
            _ => false,
        }
}

pub(super) fn matmul(step: &Step<'_>) -> Result<Results> {
    let (a, b) = (step.input(0)?, step.input(1)?);
    if a.slopes_from(-1)? == [0] {
        return Ok((step.run(&step.prepared()?)?, Fill::Copies));
    }
    check_unquantized(step, a)?;
    let (length, is_float) = (step.length, b.value.tensor()?.dtype().is_float());
    let left = match a.fill {
        Fill::Zeros => a.value.clone(),
        _ => a.with_zeros(length, [a.rank() - 1].into_iter())?,
    };
    // Zero times an infinity that the padding repeats is NaN. Behind a softmax that is accepted, since masking attention's
    // values would copy them in every layer.
    let right = match is_float && a.fill != Fill::Zeros {
        true => b.with_zeros(length, [b.rank().saturating_sub(2)].into_iter())?,
        false => b.with_copies(length)?,
    };
    Ok((step.run(&[Some(left), Some(right)])?, Fill::Copies))
}

/// Hides the padded keys behind the operator's own mask.
pub(super) fn attention(step: &Step<'_>, keys: usize, mask: usize) -> Result<Vec<(String, Value)>> {
    let (k, given) = (step.input(keys)?, step.optional(mask));
    let size = k.size(axis(-2, k.rank())?);
    let mut features = (0..3).filter_map(|position| step.optional(position)).map(|x| x.growth.axes.last());
    let covers_keys = |mask: &Operand| mask.rank() > 0 && mask.size(mask.rank() - 1) == size;
    if features.any(|slope| slope > Some(&0)) || !given.is_none_or(covers_keys) {
        return step.refuse("its features are padded, or its mask does not cover the keys");
    }
    let is_real = step.length.is_real(size, 0)?;
    let joint = match given.map(|mask| mask.with_copies(step.length)).transpose()? {
        None => Value::new(ElementType::F32, is_real.select(0.0, f32::NEG_INFINITY)?),
        Some(mask) if mask.ty == ElementType::Bool => mask.like(is_real.and(&mask.tensor()?)?),
        Some(mask) => Value::new(ElementType::F32, is_real.select(&mask.widened()?, f32::NEG_INFINITY)?),
    };
    step.run_with(mask, joint?)
}

/// The operator reads the length of its past from `seqlens_k`, and so masks the padding itself.
pub(super) fn group_query_attention(step: &Step<'_>) -> Result<Results> {
    let is_past = |position: usize, x: &Operand| matches!(position, 3 | 4) && x.padded_axes().eq([2]);
    let mut operands = step.operands.iter().enumerate();
    let is_step = operands.all(|(at, x)| x.as_ref().is_none_or(|x| !x.is_padded() || is_past(at, x)));
    let (total, queries) = (step.input(6)?.integers()?[0], step.input(0)?);
    let Linear { at_capacity: tokens, .. } = queries.size(axis(-2, queries.rank())?);
    // A total of only the new tokens marks a prompt, whose sequences all start at 0.
    if !is_step || total.slope < 0 || total.at(step.length.span) <= tokens {
        return step.refuse("more than its past is padded");
    }
    let last_keys = step.input(5)?.as_data(step.length)?.tensor()?.cast(DType::I32)?;
    let is_beyond = last_keys.greater_or_equal(&step.length.actual(total)?)?;
    let message = "seqlens_k does not fit total_sequence_length";
    step.checks.at(&step.node.place(), || step.checks.forbid(&is_beyond, message))?;
    Ok((step.run(&step.prepared()?)?, Fill::Any))
}

/// The operator adds an embedding of each position, and sums the mask.
pub(super) fn embeddings(step: &Step<'_>) -> Result<Results> {
    if (2..7).filter_map(|position| step.optional(position)).any(Operand::is_padded) {
        return step.refuse("its tables are padded");
    }
    let results = match step.optional(7) {
        Some(mask) => step.run_with(7, mask.with_zeros(step.length, mask.padded_axes())?),
        None => step.run(&step.prepared()?),
    };
    Ok((results?, Fill::Any))
}
