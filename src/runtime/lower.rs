//! Walks a graph through the same kernel choice as direct calls, and collects the dispatches.

use std::{collections::HashMap, sync::Arc};

use super::joins::Joins;
use crate::{
    error::Result,
    gpu::{Step, Stream},
    kernel::{self, array::Array},
    plan::graph::{Graph, Node, Source},
};

/// A profile lists this many of a node's operands.
const MOST_OPERANDS_SHOWN: usize = 8;

pub(super) struct Lowered {
    pub steps: Vec<Step>,
    /// For each step.
    pub work: Vec<Work>,
    pub outputs: Vec<Array>,
}

/// What a dispatch does, for the profiler.
#[derive(Clone, Debug)]
pub(crate) struct Work {
    pub operation: String,
    pub kernel: String,
    pub shapes: String,
    pub operations: u64,
    pub bytes: u64,
}

pub(super) fn lower(
    stream: &Stream,
    graph: &Graph,
    constants: &[Arc<Array>],
    inputs: &[Array],
) -> Result<Lowered> {
    // For each node, all of its results. Its own value is the first. A range that no kernel found is absent.
    let (mut results, mut steps, mut work) = (Vec::<Vec<Array>>::new(), Vec::new(), Vec::new());
    let mut joins = Joins::new(graph);
    for (id, node) in graph.nodes.iter().enumerate() {
        results.push(match &node.source {
            &Source::Input(index) => vec![inputs[index].clone()],
            &Source::Constant(index) | &Source::External(index) | &Source::State(index) => {
                vec![Array::clone(&constants[index])]
            }
            &Source::ResultOf(index) => node.ids().filter_map(|id| results[id].get(index).cloned()).collect(),
            Source::Op(op) => {
                let operands: Vec<_> =
                    node.operands.iter().map(|operand| operand.and_then(|id| results[id].first())).collect();
                match joins.run(stream, id, op, &operands)? {
                    Some(whole) => vec![whole],
                    None => kernel::run(stream, op, &operands)?,
                }
            }
        });
        for step in stream.take_steps() {
            work.push(describe(graph, node, &step));
            steps.push(step);
        }
    }
    Ok(Lowered { steps, work, outputs: graph.outputs.iter().map(|&id| results[id][0].clone()).collect() })
}

fn describe(graph: &Graph, node: &Node, step: &Step) -> Work {
    let tensor = |node: &Node| format!("{}{:?}", node.value.dtype, node.value.shape).replace(' ', "");
    let shown = node.ids().take(MOST_OPERANDS_SHOWN).map(|id| &graph.nodes[id]);
    // Leave quantization parameters and ranges, which count as empty tensors, out of the label.
    let mut operands: Vec<String> = shown.filter(|operand| *operand.value.shape != [0]).map(tensor).collect();
    operands.extend(node.ids().nth(MOST_OPERANDS_SHOWN).map(|_| "...".to_owned()));
    let buffers: HashMap<u64, u64> =
        step.buffers.iter().map(|buffer| (buffer.id(), buffer.bytes())).collect();
    let methods = node.methods.join(" + ");
    Work {
        operation: node.name.as_ref().map_or(methods.clone(), |name| format!("{name}: {methods}")),
        kernel: step.kernel(),
        shapes: format!("{} -> {}", operands.join(" "), tensor(node)),
        operations: step.operations,
        bytes: buffers.values().sum(),
    }
}
