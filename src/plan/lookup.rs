//! Replaces an activation function after a Q8 layer by a table that the layer looks its result up in.
//!
//! A byte has 256 values, so any elementwise function from one byte to another is a table, however many operations
//! spell it out. The table is made by running those same operations once on all 256 values, so it gives their bytes.

use std::collections::HashMap;

use super::graph::{Graph, Id, Insertions, Node, Scales, Source, Value};
use crate::{
    op::{Op, formula::Map, layer::Layer},
    shape::Shape,
};

/// The elementwise nodes that depend on one layer and on nothing else that varies.
struct Region {
    /// In the graph's order, starting with the layer.
    nodes: Vec<Id>,
    /// The uses of those nodes by nodes that are not among them.
    outside_uses: usize,
    /// How many of the nodes a table can replace: the last of those is Q8, and no other is used elsewhere.
    replaceable: usize,
}

pub(super) fn fuse_lookups(mut graph: Graph) -> Graph {
    let mut inserted = Insertions::new(&graph);
    for Region { nodes, replaceable, .. } in
        regions(&graph).into_iter().filter(|region| region.replaceable > 1)
    {
        let (layer, last) = (nodes[0], nodes[replaceable - 1]);
        // With the rank of the result, the table's constants broadcast as they did.
        let rank = graph.nodes[layer].value.shape.len();
        let shape =
            Shape::new([vec![1; rank.max(1) - 1], vec![256]].concat()).expect("the rank is a tensor's");
        let (mut fused, mut copies) = (graph.nodes[layer].clone(), HashMap::new());
        for &id in &nodes[..replaceable] {
            let copy = on_all_bytes(&graph.nodes[id], &shape, &copies);
            copies.insert(id, inserted.before(last, copy));
        }
        for &id in &nodes[1..replaceable] {
            fused.methods.extend(&graph.nodes[id].methods);
        }
        fused.operands[Layer::LOOKUP] = Some(copies[&last]);
        graph.nodes[last] = Node { value: graph.nodes[last].value.clone(), ..fused };
    }
    inserted.apply(graph)
}

/// A node of a region, for a layer's result that holds every byte once. `copies` has the nodes before it.
fn on_all_bytes(node: &Node, shape: &Shape, copies: &HashMap<Id, Id>) -> Node {
    let mut copy = Node { value: Value { shape: shape.clone(), ..node.value.clone() }, ..node.clone() };
    copy.operands.iter_mut().flatten().for_each(|operand| *operand = *copies.get(operand).unwrap_or(operand));
    match (node.op(), node.value.scales) {
        (Some(Op::Conv(_) | Op::MatMul(_)), Scales::Constant(scale, zero_point)) => {
            let op =
                Op::AllBytes { shape: shape.clone(), dtype: node.value.dtype, quant: (scale, zero_point) };
            (copy.source, copy.operands) = (Source::Op(op), Vec::new());
        }
        (Some(Op::Map(map)), _) => {
            copy.source = Source::Op(Op::Map(Map { shape: shape.clone(), ..map.clone() }))
        }
        _ => {}
    }
    copy
}

fn regions(graph: &Graph) -> Vec<Region> {
    let (uses, mut regions, mut region_of) =
        (graph.uses(), Vec::<Region>::new(), HashMap::<Id, usize>::new());
    let is_q8 = |value: &Value| value.dtype.is_byte() && matches!(value.scales, Scales::Constant(..));
    for (id, node) in graph.nodes.iter().enumerate() {
        if node.op().and_then(Op::layer).is_some() && is_q8(&node.value) {
            region_of.insert(id, regions.len());
            regions.push(Region { nodes: vec![id], outside_uses: uses[id], replaceable: 1 });
        }
        // Quantization parameters are constants of no elements.
        let varying = Vec::from_iter(node.ids().filter(|&operand| {
            let operand = &graph.nodes[operand];
            !matches!(operand.source, Source::Constant(_)) || operand.value.shape.elements() > 1
        }));
        let Some(&index) = varying.first().and_then(|first| region_of.get(first)) else { continue };
        let is_inside = |operand: &Id| {
            region_of.get(operand) == Some(&index) && graph.nodes[*operand].value.shape == node.value.shape
        };
        if is_elementwise(node) && varying.iter().all(is_inside) && node.value.shape.elements() > 0 {
            let region = &mut regions[index];
            region.nodes.push(id);
            region.outside_uses = region.outside_uses + uses[id] - varying.len();
            if is_q8(&node.value) && region.outside_uses == uses[id] {
                region.replaceable = region.nodes.len();
            }
            region_of.insert(id, index);
        }
    }
    regions
}

/// Whether the node maps each element alike, whatever its position.
fn is_elementwise(node: &Node) -> bool {
    let maps = matches!(
        node.op(),
        Some(Op::Map(_) | Op::Cast(_) | Op::Quantize(_) | Op::Declare(_) | Op::AddQ8(_) | Op::ClampQ8(_))
    );
    maps && node.value.scales != Scales::Other
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        op::formula::Function,
        plan::{builder::GraphBuilder, dead::drop_dead},
    };

    /// SiLU as QDQ spells it, and then a residual. Returns the graph, and its sigmoid and its last node.
    fn silu() -> (GraphBuilder, [Id; 2]) {
        let mut builder = GraphBuilder::default();
        let x = builder.q8_input(&[1, 8, 4, 4]);
        let conv = builder.conv(x, true);
        let sigmoid = builder.map("sigmoid", Function::Sigmoid, &[conv]);
        let product = builder.map("mul", Function::Mul, &[conv, sigmoid]);
        let activated = builder.quantize(product);
        let sum = builder.add_q8(activated, x);
        (builder, [sigmoid, sum])
    }

    fn convolutions(graph: Graph) -> Vec<String> {
        let graph = drop_dead(fuse_lookups(graph));
        let all = graph.nodes.iter().filter(|node| matches!(node.op(), Some(Op::Conv(_))));
        all.map(|node| node.methods.join("+")).collect()
    }

    #[test]
    fn a_function_of_one_byte_joins_the_convolution_unless_a_part_of_it_is_used_elsewhere() {
        let (builder, [_, sum]) = silu();
        assert_eq!(convolutions(builder.finish(&[sum])), ["conv+sigmoid+mul+quantize"]);
        let (builder, outputs) = silu();
        assert_eq!(convolutions(builder.finish(&outputs)), ["conv"]);
    }
}
