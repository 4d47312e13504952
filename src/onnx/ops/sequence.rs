//! Operators of sequence models that carry a state from call to call, or route tokens to experts.

use super::{
    Call, Kernel, Operator,
    call::{axis, counting},
    operator::{op, single},
};
use crate::{
    Conv1d, DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("TensorScatter", tensor_scatter),
    op("CausalConvWithState", causal_conv).outputs(2),
    op("GroupedMatMul", grouped_matmul),
];

fn tensor_scatter(attributes: &mut Attributes) -> Result<Kernel> {
    let (along, wraps) = (
        attributes.int("axis").unwrap_or(-2),
        attributes.choice("mode", &[("linear", false), ("circular", true)])?,
    );
    single(move |call| {
        let (past, update) = (call.input(0)?, call.input(1)?);
        let (along, rank) = (axis(along, past.shape().len())?, past.shape().len());
        let fits = along > 0
            && update.shape().len() == rank
            && (0..rank).all(|own| own == along || update.shape()[own] == past.shape()[own]);
        ensure!(
            fits && update.shape()[along] <= past.shape()[along],
            "update {:?} does not fit cache {:?} along axis {along}",
            update.shape(),
            past.shape()
        );
        let (batch, capacity, count) =
            (past.shape()[0], past.shape()[along] as i32, update.shape()[along] as i32);
        if update.elements() == 0 {
            return Ok(past.clone());
        }
        let starts = match call.optional(2) {
            Some(starts) => starts.reshape(&[batch, 1])?.tensor()?,
            None => Tensor::zeros(call.device, DType::I32, [batch, 1])?,
        };
        let is_outside =
            starts.less(0)?.or(&starts.greater(if wraps { i32::MAX } else { capacity - count })?)?;
        call.checks
            .forbid(&is_outside, &format!("{count} positions from a write index do not fit {capacity}"))?;
        // Which new position each one of the cache gets, if that is under their count.
        let sources = counting(call.device, capacity as usize, 0)?
            .sub(&starts.rem(capacity)?)?
            .add(capacity)?
            .rem(capacity)?;
        let sequence = |index: isize| {
            let own = sources.slice(0, index..=index)?.reshape([capacity as usize])?;
            let is_new =
                own.less(count)?.reshape([vec![capacity as usize], vec![1; rank - 1 - along]].concat())?;
            is_new.select(
                &update.plain()?.slice(0, index..=index)?.gather(along as isize, &own)?,
                &past.plain()?.slice(0, index..=index)?,
            )
        };
        past.like(Tensor::concat(&(0..batch as isize).map(sequence).collect::<Result<Vec<_>>>()?, 0)?)
    })
}

fn causal_conv(attributes: &mut Attributes) -> Result<Kernel> {
    let is_silu = attributes.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let dilation = attributes.size("dilation")?.unwrap_or(1);
    Ok(Box::new(move |call: &Call<'_>| {
        let (x, weights) = (call.input(0)?, call.input(1)?);
        let (&[batch, channels, length], &[_, _, taps]) = (x.shape(), weights.shape()) else {
            bail!(
                InvalidArgument,
                "input {:?} and weights {:?} must have three axes",
                x.shape(),
                weights.shape()
            );
        };
        let held = [batch, channels, taps.saturating_sub(1).saturating_mul(dilation)];
        let past =
            call.optional(3).map_or_else(|| Tensor::zeros(call.device, x.ty.dtype(), held), Value::plain)?;
        ensure!(past.shape() == held, "the past state has shape {:?}, and must be {held:?}", past.shape());
        let all = Tensor::concat([&past, &x.plain()?], 2)?;
        let bias = call.optional(2).map(Value::plain).transpose()?;
        let conv = bias
            .iter()
            .fold(Conv1d::new().groups(channels).dilation(dilation).output_dtype(DType::F32), Conv1d::bias);
        let y = if x.elements() == 0 { x.plain() } else { all.conv1d(&weights.plain()?, &conv) }?;
        Ok(vec![x.like(if is_silu { y.silu()? } else { y })?, x.like(all.slice(2, length as isize..)?)?])
    }))
}

/// Copies out the matrix of each selection, so its memory grows with the tokens.
fn grouped_matmul(attributes: &mut Attributes) -> Result<Kernel> {
    let is_transposed = attributes.flag("transB", false);
    single(move |call| {
        let (x, weights, groups) = (call.input(0)?, call.input(1)?, call.input(2)?);
        let (&[rows, depth], &[count, _, _], &[_, selections]) = (x.shape(), weights.shape(), groups.shape())
        else {
            bail!(
                InvalidArgument,
                "shapes {:?}, {:?} and {:?} must have 2, 3 and 2 axes",
                x.shape(),
                weights.shape(),
                groups.shape()
            );
        };
        let listed = groups.tensor()?;
        if groups.elements() > 0 {
            let is_outside = listed.less(0)?.or(&listed.greater_or_equal(count as i32)?)?;
            call.checks.forbid(&is_outside, &format!("an index is not one of the {count} groups"))?;
        }
        let picked = weights.tensor()?.gather(0, &listed)?.dequantize()?;
        let picked = if is_transposed { picked.transpose(2, 3)? } else { picked };
        let y = x.tensor()?.dequantize()?.reshape([rows, 1, 1, depth])?.matmul(&picked)?.reshape([
            rows,
            selections,
            picked.shape()[3],
        ])?;
        x.like(call.optional(3).map_or(Ok(y.clone()), |bias| y.add(&bias.tensor()?.gather(0, &listed)?))?)
    })
}
