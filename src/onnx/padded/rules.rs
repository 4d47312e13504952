//! Chooses the rule by which a node runs on padded operands.

use super::{
    arithmetic, mixing, moving,
    operand::{Fill, Operand},
    step::{Results, Step},
};
use crate::{error::Result, onnx::axis_use::AxisUse};

/// The node's results, and what their padding holds.
pub(super) fn apply(step: &Step<'_>) -> Result<Results> {
    let Step { node, operands, .. } = step;
    let is_fixed = operands.iter().flatten().all(|x| !x.is_padded() && !x.has_growing_numbers());
    if is_fixed || node.axis_use == Some(AxisUse::Shape) || arithmetic::is_linear(step) {
        return Ok((step.run(&step.raw())?, Fill::Copies));
    }
    let Some(axis_use) = node.axis_use else { return step.refuse("the operator has no rule") };
    check_host_inputs(step, axis_use)?;
    let plain = |fill: Fill| Ok((step.run(&step.prepared()?)?, fill));
    let plain_if =
        |holds: bool| if holds { plain(Fill::Copies) } else { step.refuse("it mixes a padded axis") };
    match axis_use {
        AxisUse::Pointwise if mixing::keeps_zeros(step) => Ok((step.run(&step.raw())?, Fill::Zeros)),
        AxisUse::Pointwise | AxisUse::Shape => plain(Fill::Copies),
        AxisUse::Causal => plain(Fill::Any),
        AxisUse::Weighted(free) => plain_if(
            operands
                .iter()
                .enumerate()
                .all(|(at, x)| at == free || !x.as_ref().is_some_and(Operand::is_padded)),
        ),
        AxisUse::Rows(first) => plain_if(step.input(0)?.slopes_from(first)?.iter().all(|&slope| slope == 0)),
        AxisUse::Split(axis) => plain_if(step.input(0)?.slopes_from(axis)?[0] == 0),
        AxisUse::Sum | AxisUse::Mean | AxisUse::Reduce
            if step.input(0)?.padded_axes().count() == step.result.padded_axes().count() =>
        {
            plain(Fill::Copies)
        }
        AxisUse::Reduce => plain_if(false),
        AxisUse::Sum => mixing::sum(step, false),
        AxisUse::Mean => mixing::sum(step, true),
        AxisUse::Softmax { axis, flattens } => mixing::softmax(step, axis, flattens),
        AxisUse::MatMul => mixing::matmul(step),
        // A padded query may see other keys through a window than the last real one does.
        AxisUse::Attention { keys, mask, window } => {
            Ok((mixing::attention(step, keys, mask)?, if window { Fill::Any } else { Fill::Copies }))
        }
        AxisUse::GroupQueryAttention => mixing::group_query_attention(step),
        AxisUse::EmbedLayerNormalization => mixing::embeddings(step),
        AxisUse::Reshape => moving::reshape(step),
        AxisUse::Slice => moving::slice(step),
        AxisUse::Concat(axis) => moving::concat(step, axis),
        AxisUse::Range => moving::range(step),
        AxisUse::Gather(axis) => moving::gather(step, &step.input(0)?.slopes_from(axis)?[..1], Fill::Copies),
        AxisUse::GatherElements(axis) => {
            moving::gather(step, &step.input(0)?.slopes_from(axis)?[..1], Fill::Any)
        }
        AxisUse::GatherNd(batch_axes) => {
            let depth = step.input(1)?.value.shape().last().copied().unwrap_or(0);
            let indexed = step.input(0)?.slopes_from(batch_axes)?;
            match step.input(1)?.slopes_from(-1)? {
                [0] => moving::gather(step, &indexed[..depth], Fill::Copies),
                _ => plain_if(false),
            }
        }
    }
}

/// Only sizes and positions may depend on the length. They must keep their signs, since zero and negative ones have meanings
/// of their own.
fn check_host_inputs(step: &Step<'_>, axis_use: AxisUse) -> Result<()> {
    let operator = step.node.operator;
    let takes_sizes = matches!(operator.name, "Expand" | "ConstantOfShape")
        || matches!(
            axis_use,
            AxisUse::Reshape | AxisUse::Slice | AxisUse::Range | AxisUse::GroupQueryAttention
        );
    for x in operator.host_inputs.iter().filter_map(|&position| step.optional(position)) {
        let keeps_sign = |[shortest, longest]: [i64; 2]| shortest.signum() == longest.signum();
        let may_grow = takes_sizes && x.at_ends(step.length)?.into_iter().all(keeps_sign);
        if x.is_padded() || (x.has_growing_numbers() && !may_grow) {
            return step.refuse("an operand that the host reads depends on the length");
        }
    }
    Ok(())
}
