//! Has the kernel before a dynamic quantization find the range of its own result, so that the quantization reads that
//! result only once.

use super::graph::{Graph, Id, Insertions, Node, Source, Value};
use crate::{op::Op, shape::Shape};

pub(super) fn fuse_ranges(mut graph: Graph) -> Graph {
    let mut inserted = Insertions::new(&graph);
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let (Some(Op::QuantizeDynamic(_)), &[Some(x)]) = (node.op(), &node.operands[..]) else { continue };
        let producer = before_moves(&graph, x);
        let earlier = &mut graph.nodes[producer];
        match earlier.op() {
            Some(op @ (Op::Map(_) | Op::Normalize { .. } | Op::Attention(_) | Op::MatMul(_))) => {
                earlier.source = Source::Op(Op::WithRange(Box::new(op.clone())));
            }
            Some(Op::WithRange(_)) => {}
            _ => continue,
        }
        let range = Node {
            source: Source::ResultOf(1),
            operands: vec![Some(producer)],
            value: Value { shape: Shape::new([0]).expect("that is a shape"), ..earlier.value.clone() },
            methods: Vec::new(),
            name: None,
        };
        graph.nodes[id].operands.push(Some(inserted.before(id, range)));
    }
    inserted.apply(graph)
}

/// Steps back over the nodes that rearrange values, and keep each of them.
fn before_moves(graph: &Graph, mut id: Id) -> Id {
    while let Some(earlier) = graph.nodes[id].ids().next() {
        match graph.nodes[id].op() {
            Some(Op::Reshape(_)) => {}
            Some(Op::View(view)) if view.keeps_all(&graph.nodes[earlier].value.shape) => {}
            _ => break,
        }
        id = earlier;
    }
    id
}
