//! Moves what follows a convolution or a matrix product into its kernel: a bias, an activation, a residual
//! addition, a quantization. Each is taken only where the kernel rounds as the separate operation would.

use super::graph::{Graph, Id, Node, Source};
use crate::{
    dtype::DType,
    op::{
        Op,
        activation::Clamp,
        formula::{Argument, Function, Step},
        layer::{Layer, PostOp},
    },
};

pub(super) fn fuse_epilogues(mut graph: Graph) -> Graph {
    let uses = graph.uses();
    for id in 0..graph.nodes.len() {
        let mut producers = graph.nodes[id].ids().filter(|&operand| uses[operand] == 1);
        let fused =
            producers.find_map(|producer| Some((producer, fused(&graph, &graph.nodes[id], producer)?)));
        drop(producers);
        if let Some((producer, (op, operands))) = fused {
            graph.fuse([id, producer], op, operands);
        }
    }
    graph
}

/// The layer `producer`, changed to do the work of `node` too.
fn fused(graph: &Graph, node: &Node, producer: Id) -> Option<(Op, Vec<Option<Id>>)> {
    let earlier = &graph.nodes[producer];
    let op = earlier.op()?;
    let (mut layer, mut operands) = (*op.layer()?, earlier.operands.clone());
    let other = node.ids().find(|&operand| operand != producer);
    let is_f32 = |id: Id| graph.nodes[id].value.dtype == DType::F32;

    match (node.op()?, layer.post_op) {
        _ if node.value.shape != earlier.value.shape => return None,
        (&Op::ClampQ8(clamp), PostOp::None | PostOp::Add(_)) => bound(&mut layer, clamp)?,
        (&Op::AddQ8(clamp), PostOp::None) if node.operands[2] != Some(producer) => {
            let addend = &graph.nodes[other?].value.shape;
            if addend.elements() != node.value.shape.elements() && !runs_along_channels(op, addend) {
                return None;
            }
            (layer.post_op, operands[Layer::RESIDUAL], operands[Layer::LAST]) =
                (PostOp::Add(clamp), other, node.operands[2]);
        }
        (Op::Quantize(granularity), PostOp::None)
            if is_f32(producer) && granularity.axis.is_none() && node.value.dtype.is_byte() =>
        {
            (layer.post_op, operands[Layer::LAST]) = (PostOp::Quantize, other);
        }
        (Op::Map(map), _) if is_f32(producer) => {
            let (adds, clamp) = sum_and_bounds(&map.formula.steps)?;
            match other.filter(|&other| adds && is_f32(other) && layer.post_op == PostOp::None) {
                None if !adds => {}
                Some(bias) if takes_bias(op, &operands, &graph.nodes[bias], node) => {
                    operands[Layer::BIAS] = other
                }
                // Broadcasting to as many elements only adds axes of size 1.
                Some(residual)
                    if graph.nodes[residual].value.shape.elements() == node.value.shape.elements() =>
                {
                    (layer.post_op, operands[Layer::RESIDUAL]) = (PostOp::Add(Clamp::NONE), other);
                }
                _ => return None,
            }
            bound(&mut layer, clamp)?;
        }
        _ => return None,
    }
    let mut op = op.clone();
    *op.layer_mut()? = layer;
    Some((op, operands))
}

/// Whether the steps add two tensors, and their bounds, if they do nothing else in `f32`.
fn sum_and_bounds(steps: &[Step]) -> Option<(bool, Clamp)> {
    let is_sum = |step: &Step| {
        step.function == Function::Add && step.arguments == [Argument::Operand(0), Argument::Operand(1)]
    };
    let bounds = |step: &Step, of: Argument| match (step.function, &step.arguments[..]) {
        (Function::Clamp, &[x, Argument::Constant(low), Argument::Constant(high)]) if x == of => {
            Clamp { low: f32::from_bits(low), high: f32::from_bits(high) }.checked().ok()
        }
        _ => None,
    };
    match steps {
        _ if steps.iter().any(|step| step.result != DType::F32) => None,
        [sum] if is_sum(sum) => Some((true, Clamp::NONE)),
        [sum, clamp] if is_sum(sum) => Some((true, bounds(clamp, Argument::Step(0))?)),
        [clamp] => Some((false, bounds(clamp, Argument::Operand(0))?)),
        _ => None,
    }
}

/// Whether `addend` should become the bias, where `sum` is the addition.
fn takes_bias(op: &Op, operands: &[Option<Id>], addend: &Node, sum: &Node) -> bool {
    let shape = &addend.value.shape;
    // A bias goes into the layer's table, and one that varies would take a dispatch in each run to get there.
    if shape.elements() == sum.value.shape.elements() && !matches!(addend.source, Source::Constant(_)) {
        return false;
    }
    runs_along_channels(op, shape)
        && operands[Layer::BIAS].is_none()
        && op.layer().is_some_and(|layer| layer.clamp == Clamp::NONE)
}

/// Whether a tensor of this shape has one value for each channel of the result that it is broadcast to.
fn runs_along_channels(op: &Op, shape: &[usize]) -> bool {
    let (channels, axes_after) = match op {
        Op::Conv(conv) => (conv.shape.out_channels(), conv.shape.window.axes.len()),
        Op::MatMul(product) => (product.columns(), 0),
        _ => return false,
    };
    shape.iter().product::<usize>() == channels && shape.iter().rev().nth(axes_after) == Some(&channels)
}

/// Gives the kernel's last stage these bounds, unless it has its own.
fn bound(layer: &mut Layer, clamp: Clamp) -> Option<()> {
    let last = if let PostOp::Add(bounds) = &mut layer.post_op { bounds } else { &mut layer.clamp };
    (clamp == Clamp::NONE || std::mem::replace(last, clamp) == Clamp::NONE).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        dtype::DType::F32,
        plan::{builder::GraphBuilder, dead::drop_dead},
    };

    const IMAGE: &[usize] = &[1, 8, 8, 8];

    fn methods(builder: GraphBuilder, outputs: &[Id]) -> Vec<String> {
        let graph = drop_dead(fuse_epilogues(builder.finish(outputs)));
        graph.nodes.iter().filter(|node| node.op().is_some()).map(|node| node.methods.join("+")).collect()
    }

    #[test]
    fn bias_activation_and_quantization_join_a_convolution() {
        let mut builder = GraphBuilder::default();
        let (x, bias) = (builder.q8_input(IMAGE), builder.input(F32, &[8, 1, 1]));
        let y = builder.conv(x, false);
        let y = builder.map("add", Function::Add, &[bias, y]);
        let y = builder.relu(y);
        let y = builder.quantize(y);
        assert_eq!(methods(builder, &[y]), ["conv+add+relu+quantize"]);
    }

    #[test]
    fn a_residual_joins_the_branch_that_nothing_else_reads() {
        let mut builder = GraphBuilder::default();
        let x = builder.q8_input(IMAGE);
        let shortcut = builder.conv(x, true);
        let branch = builder.conv(shortcut, true);
        let sum = builder.add_q8(shortcut, branch);
        let y = builder.relu(sum);
        let graph = drop_dead(fuse_epilogues(builder.finish(&[y])));
        let last = graph.nodes.last().unwrap();
        assert_eq!(last.methods, ["conv", "add", "relu"]);
        let layer = last.op().and_then(Op::layer).unwrap();
        assert_eq!((layer.post_op, layer.clamp), (PostOp::Add(Clamp::RELU), Clamp::NONE));
        assert_eq!(last.operands[Layer::RESIDUAL], last.operands[Layer::INPUT]);
    }

    #[test]
    fn what_would_change_the_result_stays_apart() {
        let after_conv = |bias_shape: &[usize], relu_first: bool, also_output: bool| {
            let mut builder = GraphBuilder::default();
            let (x, bias) = (builder.input(F32, IMAGE), builder.input(F32, bias_shape));
            let conv = builder.conv(x, false);
            let y = if relu_first { builder.relu(conv) } else { conv };
            let y = builder.map("add", Function::Add, &[y, bias]);
            methods(builder, &[y, if also_output { conv } else { y }])
        };
        assert_eq!(after_conv(&[8], false, false), ["conv", "add"], "a row of pixels is no bias");
        assert_eq!(
            after_conv(&[8, 1, 1], true, false),
            ["conv+relu", "add"],
            "a bias comes before the activation"
        );
        assert_eq!(after_conv(IMAGE, true, false), ["conv+relu+add"], "a residual comes after it");
        assert_eq!(
            after_conv(&[8, 1, 1], false, true),
            ["conv", "add"],
            "the convolution's own result is wanted"
        );
    }
}
