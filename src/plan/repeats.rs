//! Eliminates common subexpressions, such as the positions and the mask that each layer of a decoder computes for itself.
//!
//! This runs after fusion. Before it, a result that gained a second user could no longer be fused into either.

use std::collections::HashMap;

use super::graph::{Graph, Id};
use crate::op::Op;

/// Of the nodes with the same operands. Without a bound, the thousands of slices of one tensor would take quadratic time.
const MOST_COMPARED: usize = 32;

pub(super) fn merge_repeats(mut graph: Graph) -> Graph {
    let mut replacement: Vec<Id> = (0..graph.nodes.len()).collect();
    let mut by_operands = HashMap::<Vec<Option<Id>>, Vec<Id>>::new();
    for id in 0..graph.nodes.len() {
        graph.nodes[id].operands.iter_mut().flatten().for_each(|operand| *operand = replacement[*operand]);
        let node = &graph.nodes[id];
        // None of these takes a state, so equal operands give equal results.
        if let Some(
            Op::Map(_) | Op::Cast(_) | Op::Reshape(_) | Op::View(_) | Op::Concat { .. } | Op::Gather { .. },
        ) = node.op()
        {
            let earlier = by_operands.entry(node.operands.clone()).or_default();
            let is_same = |other: &Id| {
                let other = &graph.nodes[*other];
                (&other.source, &other.value) == (&node.source, &node.value)
            };
            match earlier.iter().rev().take(MOST_COMPARED).copied().find(is_same) {
                Some(same) => replacement[id] = same,
                None => earlier.push(id),
            }
        }
    }
    graph.outputs.iter_mut().for_each(|output| *output = replacement[*output]);
    graph
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        dtype::DType::F32,
        op::formula::Function::{Exp, Sin, Sub},
        plan::{builder::GraphBuilder, dead::drop_dead},
    };

    #[test]
    fn equal_work_on_equal_operands_is_done_once() {
        let mut builder = GraphBuilder::default();
        let x = builder.input(F32, &[4]);
        let [first, second] = [(); 2].map(|()| {
            let exp = builder.map("exp", Exp, &[x]);
            builder.map("sub", Sub, &[exp, x])
        });
        let (other_function, other_order) = (builder.map("sin", Sin, &[x]), builder.map("sub", Sub, &[x, 1]));
        let graph = drop_dead(merge_repeats(builder.finish(&[first, second, other_function, other_order])));
        assert_eq!(GraphBuilder::describe(&graph), ["exp(0)", "sub(1, 0)", "sin(0)", "sub(0, 1)"]);
        assert_eq!(graph.outputs, [2, 2, 3, 4]);
    }
}
