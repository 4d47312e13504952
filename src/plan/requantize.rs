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
        let earlier = graph.nodes[producer].clone();
        let position =
            earlier.op().and_then(Op::output_qparams).filter(|_| takes_quantization(&graph, &earlier));
        if let Some(position) = position.filter(|_| uses[producer] == 1 && is_q8(node)) {
            let node = &mut graph.nodes[id];
            (node.source, node.operands) = (earlier.source.clone(), earlier.operands.clone());
            node.operands.resize(position, None);
            node.operands.push(qparams);
            node.absorb(&earlier);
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
