//! A second plan for a decoder, for as long as its caches are short.

use super::graph::{Graph, Source};
use crate::op::Op;

/// The graph in which no attention splits its keys, which saves a dispatch in each layer. `None` if none does.
pub(crate) fn for_short_caches(graph: &Graph) -> Option<Graph> {
    graph.nodes.iter().find(|node| matches!(node.op(), Some(Op::Attend(op)) if op.splits_keys()))?;
    let mut graph = graph.clone();
    for node in &mut graph.nodes {
        if let Source::Op(Op::Attend(op)) = &mut node.source {
            op.expects_short = true;
        }
    }
    Some(graph)
}
