//! Joins the two small layers of a squeeze-and-excitation block to the product that they feed.

use super::graph::{Graph, Id, Node, Scales, Source};
use crate::{
    dtype::DType,
    op::{
        Op,
        conv::ConvOp,
        excite::Excite,
        formula::{Argument, Function, Map},
        layer::{Layer, PostOp},
    },
};

pub(super) fn fuse_excitations(mut graph: Graph) -> Graph {
    let uses = graph.uses();
    for id in 0..graph.nodes.len() {
        let Some((op, ids)) = (0..2).find_map(|gates| excitation(&graph, &uses, id, gates)) else { continue };
        let [first, mut second] = [ids[0], ids[1]].map(|id| graph.nodes[id].clone());
        second.operands[Layer::INPUT] = None;
        let node = &mut graph.nodes[id];
        node.source = Source::Op(Op::Excite(Box::new(op)));
        node.operands = [&first.operands[..], &second.operands, &[Some(ids[2])]].concat();
        [second, first].iter().for_each(|layer| node.absorb(layer));
    }
    graph
}

/// If node `id` scales an image by its operand number `gates`: the operation, and the nodes of both layers and of the image.
fn excitation(graph: &Graph, uses: &[usize], id: Id, gates: usize) -> Option<(Excite, [Id; 3])> {
    let node = &graph.nodes[id];
    let (Op::Map(product), &[Some(a), Some(b)]) = (node.op()?, &node.operands[..]) else { return None };
    let (second, image) = ([a, b][gates], [b, a][gates]);
    let first = graph.nodes[second].ids().next()?;
    let layers = [first, second].map(|id| small_layer(&graph.nodes[id]).filter(|_| uses[id] == 1));
    let [Some(first_layer), Some(second_layer)] = layers else { return None };

    let (shape, gate_shape) = (&node.value.shape, &second_layer.shape.output);
    let fits = graph.nodes[image].value.shape == *shape
        && shape.len() == gate_shape.len()
        && shape[..2] == gate_shape[..2]
        && [id, image].iter().all(|&id| is_q8(&graph.nodes[id]))
        && is_quantized_product(graph, node, product);
    let op = Excite { layers: [first_layer.clone(), second_layer.clone()], product: product.clone(), gates };
    fits.then_some((op, [first, second, image]))
}

fn is_q8(node: &Node) -> bool {
    node.value.dtype.is_byte() && matches!(node.value.scales, Scales::Constant(..))
}

/// A dense, pointwise layer from Q8 to Q8 on one pixel for each image.
fn small_layer(node: &Node) -> Option<&ConvOp> {
    let Op::Conv(conv) = node.op()? else { return None };
    let ConvOp { shape, layer } = &**conv;
    let is_plain = layer.dtype.is_byte() && layer.post_op == PostOp::None && is_q8(node);
    let is_small = shape.window.is_pointwise() && shape.window.output_pixels() == 1 && shape.groups == 1;
    (is_plain && is_small).then_some(conv)
}

/// Whether a formula dequantizes its two operands by their own scales, multiplies them, and quantizes that to the node's.
fn is_quantized_product(graph: &Graph, node: &Node, product: &Map) -> bool {
    let rescales = |step: usize, function: Function, value: Argument, encoded: &Node| {
        let (Some(step), Scales::Constant(scale, zero)) =
            (product.formula.steps.get(step), encoded.value.scales)
        else {
            return false;
        };
        step.function == function
            && step.arguments == [value, Argument::float(scale), Argument::integer(zero)]
    };
    let reads_both = node.ids().enumerate().all(|(operand, id)| {
        (0..2).any(|step| rescales(step, Function::Dequantize, Argument::Operand(operand), &graph.nodes[id]))
    });
    let [_, _, multiply, _] = &product.formula.steps[..] else { return false };
    let factors = [Argument::Step(0), Argument::Step(1)];
    reads_both
        && product.formula.steps[..3].iter().all(|step| step.result == DType::F32)
        && multiply.function == Function::Mul
        && factors.iter().all(|factor| multiply.arguments.contains(factor))
        && rescales(3, Function::Quantize, Argument::Step(2), node)
}
