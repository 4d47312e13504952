//! Moves a quantization into the norm, the resize or the global average before it, whose kernel then writes bytes.

use super::graph::{Graph, Node, Scales};
use crate::{
    dtype::DType,
    op::{Op, reduce::Reduction},
};

pub(super) fn fuse_quantizations(mut graph: Graph) -> Graph {
    let uses = graph.uses();
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let (Some(Op::Quantize(_)), &[Some(producer), qparams]) = (node.op(), &node.operands[..]) else {
            continue;
        };
        let earlier = &graph.nodes[producer];
        if let Some(op) = earlier.op()
            && let Some(position) = op.output_qparams()
            && uses[producer] == 1
            && is_q8(node)
            && takes_quantization(&graph, earlier)
        {
            let (op, mut operands) = (op.clone(), earlier.operands.clone());
            operands.resize(position, None);
            operands.push(qparams);
            graph.fuse([id, producer], op, operands);
        }
    }
    graph
}

fn is_q8(node: &Node) -> bool {
    node.value.dtype.is_byte() && matches!(node.value.scales, Scales::Constant(..))
}

fn takes_quantization(graph: &Graph, node: &Node) -> bool {
    let suits = match node.op() {
        Some(Op::Reduce { reduction: Reduction::Mean, reduced, .. }) => {
            let over_pixels =
                reduced.len() > 2 && reduced.iter().enumerate().all(|(axis, &own)| own == (axis > 1));
            over_pixels && node.ids().all(|x| is_q8(&graph.nodes[x]))
        }
        Some(Op::Normalize { rows, .. }) => rows.inner == 1 && rows.length.is_multiple_of(4),
        Some(Op::Interpolate { .. }) => true,
        _ => false,
    };
    suits && node.value.dtype == DType::F32
}
