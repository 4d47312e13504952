//! Joins chains of elementwise nodes into one formula each.

use std::collections::HashSet;

use super::{
    addition,
    graph::{Graph, Id},
};
use crate::op::formula::{Argument, MAX_OPERANDS, MAX_STEPS, Map};

/// A node's work as a formula and its operands.
type AsMap = fn(&Graph, Id) -> Option<(Map, Vec<Id>)>;

pub(super) fn fuse_chains(graph: Graph) -> Graph {
    join(graph, Graph::as_map)
}

/// Lets Q8 additions join the chains too. This comes later, since it would hide the product of a squeeze-and-excitation block.
pub(super) fn fuse_additions(graph: Graph) -> Graph {
    join(graph, |graph, id| graph.as_map(id).or_else(|| addition::as_map(graph, id)))
}

fn join(mut graph: Graph, as_map: AsMap) -> Graph {
    let mut uses = graph.uses();
    for id in 0..graph.nodes.len() {
        // Taking in one operand may leave this node the only user of another.
        while let Some((producer, map, operands)) = graph.nodes[id]
            .ids()
            .collect::<Vec<_>>()
            .into_iter()
            .find_map(|operand| inlined(&graph, as_map, &uses, [id, operand]))
        {
            let earlier = graph.nodes[producer].clone();
            graph.nodes[id].ids().chain(earlier.ids()).for_each(|operand| uses[operand] -= 1);
            graph.set_map(id, map, &operands);
            graph.nodes[id].ids().for_each(|operand| uses[operand] += 1);
            graph.nodes[id].absorb(&earlier);
        }
    }
    graph
}

/// The formula of node `id` with that of `producer` written into it, if that pays and fits.
fn inlined(
    graph: &Graph,
    as_map: AsMap,
    uses: &[usize],
    [id, producer]: [Id; 2],
) -> Option<(Id, Map, Vec<Id>)> {
    if uses[producer] != graph.nodes[id].ids().filter(|&operand| operand == producer).count() {
        return None;
    }
    let ((inner, inner_operands), (mut outer, outer_operands)) =
        (as_map(graph, producer)?, as_map(graph, id)?);
    let operands = [inner_operands.as_slice(), &outer_operands].concat();
    let fits = inner.formula.steps.len() + outer.formula.steps.len() <= MAX_STEPS
        && operands.iter().filter(|&&operand| operand != producer).collect::<HashSet<_>>().len()
            <= MAX_OPERANDS
        && (inner.formula.table.is_none() || outer.formula.table.is_none());
    // A smaller producer would be computed again for each place that it is broadcast to.
    if !(outer_operands.contains(&producer) && fits && inner.shape.elements() == outer.shape.elements()) {
        return None;
    }

    let shift = inner.formula.steps.len();
    for argument in outer.formula.arguments_mut() {
        *argument = match *argument {
            Argument::Operand(index) if outer_operands[index] == producer => Argument::Step(shift - 1),
            Argument::Operand(index) => Argument::Operand(inner_operands.len() + index),
            Argument::Step(index) => Argument::Step(shift + index),
            constant @ Argument::Constant(_) => constant,
        };
    }
    outer.formula.steps.splice(..0, inner.formula.steps);
    outer.formula.table = outer.formula.table.or(inner.formula.table);
    outer.channels_last |= inner.channels_last && inner.shape == outer.shape;
    Some((producer, outer, operands))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        dtype::DType::F32,
        op::formula::Function::{Add, Exp, Mul, Sigmoid},
        plan::{builder::GraphBuilder, dead::drop_dead},
    };

    fn fused(builder: GraphBuilder, outputs: &[Id]) -> Vec<String> {
        GraphBuilder::describe(&drop_dead(fuse_chains(builder.finish(outputs))))
    }

    #[test]
    fn a_diamond_from_bytes_to_bytes_is_one_node() {
        let mut builder = GraphBuilder::default();
        let bytes = builder.q8_input(&[8]);
        let x = builder.dequantize(bytes);
        let gate = builder.map("sigmoid", Sigmoid, &[x]);
        let product = builder.map("mul", Mul, &[x, gate]);
        let y = builder.quantize(product);
        assert_eq!(fused(builder, &[y]), ["dequantize+sigmoid+mul+quantize(0)"]);
    }

    #[test]
    fn shared_and_broadcast_results_stay_apart() {
        let mut builder = GraphBuilder::default();
        let (x, row) = (builder.input(F32, &[3, 8]), builder.input(F32, &[8]));
        let (shared, small) = (builder.map("exp", Exp, &[x]), builder.map("exp", Exp, &[row]));
        let y = builder.map("add", Add, &[shared, small]);
        assert_eq!(fused(builder, &[y, shared]), ["exp(0)", "exp(1)", "add(2, 3)"]);
    }

    #[test]
    fn chains_end_at_the_kernels_limits() {
        let mut builder = GraphBuilder::default();
        let inputs: Vec<Id> = (0..5).map(|_| builder.input(F32, &[8])).collect();
        let sum = inputs[1..].iter().fold(inputs[0], |sum, &x| builder.map("add", Add, &[sum, x]));
        assert_eq!(fused(builder, &[sum]), ["add+add+add(0, 1, 2, 3)", "add(5, 4)"]);

        let mut builder = GraphBuilder::default();
        let x = builder.input(F32, &[8]);
        let y = (0..=MAX_STEPS).fold(x, |x, _| builder.map("exp", Exp, &[x]));
        assert_eq!(
            fused(builder, &[y]),
            [format!("{}(0)", ["exp"; MAX_STEPS].join("+")), "exp(1)".to_owned()]
        );
    }
}
