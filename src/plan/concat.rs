//! Finds the convolutions that can write their results straight into a concatenation along the channels.

use std::collections::HashMap;

use super::graph::{Graph, Id};
use crate::op::Op;

/// A part of a concatenation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub concat: Id,
    pub first_channel: usize,
}

/// The slot of each such convolution. Every other part then takes a dispatch to copy, so a concatenation may have only one.
pub(crate) fn slots(graph: &Graph) -> HashMap<Id, Slot> {
    let (uses, mut all) = (graph.uses(), HashMap::new());
    for (concat, node) in graph.nodes.iter().enumerate() {
        let Some(Op::Concat { axis: 1, shape }) = node.op() else { continue };
        let (mut first_channel, mut found) = (0usize, Vec::new());
        for part in node.ids() {
            let end = first_channel + graph.nodes[part].value.shape[1];
            // A convolution stores whole quads of channels.
            let is_aligned = first_channel.is_multiple_of(4) && (end.is_multiple_of(4) || end == shape[1]);
            if is_aligned && uses[part] == 1 && matches!(graph.nodes[part].op(), Some(Op::Conv(_))) {
                found.push((part, Slot { concat, first_channel }));
            }
            first_channel = end;
        }
        if found.len() + 1 >= node.ids().count() {
            all.extend(found);
        }
    }
    all
}
