//! Walks a graph through the same kernel choice as eager calls, and collects the dispatches.

use std::{collections::HashMap, sync::Arc};

use crate::{
    error::Result,
    gpu::{Step, Stream},
    kernel::{self, array::Array},
    plan::graph::{Graph, Node, Source},
};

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
    let (mut values, mut steps, mut work) = (Vec::<Array>::new(), Vec::new(), Vec::new());
    for node in &graph.nodes {
        values.push(match &node.source {
            &Source::Input(index) => inputs[index].clone(),
            &Source::Constant(index) => Array::clone(&constants[index]),
            Source::Op(op) => {
                let operands: Vec<_> =
                    node.operands.iter().map(|operand| operand.map(|id| &values[id])).collect();
                kernel::run(stream, op, &operands)?
            }
        });
        for step in stream.take_steps() {
            work.push(describe(graph, node, &step));
            steps.push(step);
        }
    }
    Ok(Lowered { steps, work, outputs: graph.outputs.iter().map(|&id| values[id].clone()).collect() })
}

fn describe(graph: &Graph, node: &Node, step: &Step) -> Work {
    let tensor = |node: &Node| format!("{}{:?}", node.value.dtype, node.value.shape).replace(' ', "");
    // Leave quantization parameters, which are empty tensors, out of the label.
    let operands: Vec<String> = node
        .ids()
        .map(|id| &graph.nodes[id])
        .filter(|operand| *operand.value.shape != [0])
        .map(tensor)
        .collect();
    let buffers: HashMap<u64, u64> = step.buffers().map(|buffer| (buffer.id(), buffer.bytes())).collect();
    let methods = node.methods.join(" + ");
    Work {
        operation: node.name.as_ref().map_or(methods.clone(), |name| format!("{name}: {methods}")),
        kernel: step.kernel(),
        shapes: format!("{} -> {}", operands.join(" "), tensor(node)),
        operations: step.operations,
        bytes: buffers.values().sum(),
    }
}
