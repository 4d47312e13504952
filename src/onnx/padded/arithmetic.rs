//! Arithmetic on sizes. It stays on the host, at the capacity, as long as it is linear in the length.

use super::{operand::Operand, step::Step};
use crate::onnx::port::ElementType;

/// Whether the host computes the node, and its results at the bucket's ends fix those in between.
pub(super) fn is_linear(step: &Step<'_>) -> bool {
    let operands = Vec::from_iter(step.operands.iter().flatten());
    let is_listed = |x: &Operand| x.value.known().is_some() && !x.is_padded();
    if !is_listed(&step.result) || !operands.iter().all(|x| is_listed(x)) {
        return false;
    }
    let grows = |x: &&&Operand| x.has_growing_numbers();
    match step.node.operator.name {
        "Add" | "Sub" | "Neg" | "Concat" | "Identity" => true,
        "Mul" => operands.iter().filter(grows).count() == 1,
        "Cast" => matches!(step.result.value.ty, ElementType::I32 | ElementType::I64),
        "Gather" | "Slice" | "Split" | "Reshape" | "Squeeze" | "Unsqueeze" | "Expand" | "Transpose" => {
            operands.iter().skip(1).filter(grows).count() == 0
        }
        // A condition is a `bool`, which never grows.
        "Where" => true,
        "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "Min" | "Max" => {
            matches!(operands[..], [a, b] if keep_their_order(step, a, b))
        }
        _ => false,
    }
}

/// Whether each pair of numbers compares alike at both ends of the bucket, and so throughout.
fn keep_their_order(step: &Step<'_>, a: &Operand, b: &Operand) -> bool {
    let count = step.result.value.elements();
    let [Ok(a), Ok(b)] = [a, b].map(|side| side.at_ends(step.length)) else { return false };
    let mut pairs = a.iter().cycle().zip(b.iter().cycle()).take(count);
    [a.len(), b.len()].iter().all(|length| [1, count].contains(length))
        && pairs.all(|(a, b)| a[0].cmp(&b[0]) == a[1].cmp(&b[1]))
}
