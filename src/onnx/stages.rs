//! Cuts a graph into stages wherever the host needs a value that the GPU computes: a size, or what decides control flow.
//!
//! Each stage becomes a program, which is selected by the values that the host reads back for it. So new data that
//! gives the same sizes traces nothing again.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::graph::Node;

/// Nodes that are traced together, and the nodes with subgraphs that run once they have.
#[derive(Default)]
pub(super) struct Stage {
    pub nodes: Vec<Node>,
    /// What the nodes read from earlier stages, and whether the host must know its values.
    pub inputs: Vec<(String, bool)>,
    /// What later stages, or the graph's outputs, take from this one.
    pub outputs: Vec<String>,
    pub controls: Vec<Node>,
}

fn reads_values(node: &Node) -> impl Iterator<Item = &String> {
    let count = match node.operator.name {
        "Shape" | "Size" | "EyeLike" => 0,
        "CastLike" => 1,
        _ => usize::MAX,
    };
    node.reads().take(count)
}

/// `varying` and all values that depend on their data, and not only on their shapes.
pub(super) fn data_dependent(nodes: &[Node], mut varying: HashSet<String>) -> HashSet<String> {
    for node in nodes {
        if node.control.is_some() || reads_values(node).any(|name| varying.contains(name)) {
            varying.extend(node.outputs.iter().cloned());
        }
    }
    varying
}

/// Whether the host computes a size with this node itself. No operand of these is larger than the result.
fn is_shape_arithmetic(node: &Node) -> bool {
    matches!(
        node.operator.name,
        "Add"
            | "Sub"
            | "Mul"
            | "Div"
            | "Neg"
            | "Min"
            | "Max"
            | "Where"
            | "Concat"
            | "Identity"
            | "Reshape"
            | "Squeeze"
            | "Unsqueeze"
    )
}

/// The values that the host must know, and those among them that it reads back from a program.
fn needed_by_host(nodes: &[Node], varying: &HashSet<String>) -> [HashSet<String>; 2] {
    let [mut needed, mut read_back] = [HashSet::new(), HashSet::new()];
    for node in nodes.iter().rev() {
        for output in node.outputs.iter().filter(|output| needed.contains(*output)).collect::<Vec<_>>() {
            if varying.contains(output) && !is_shape_arithmetic(node) {
                read_back.insert(output.clone());
            } else {
                needed.extend(reads_values(node).cloned());
            }
        }
        let operands = node.operator.host_inputs.iter().filter_map(|&position| node.inputs.get(position));
        needed.extend(operands.filter(|name| !name.is_empty()).cloned());
    }
    [needed, read_back]
}

/// There is at least one stage, and every node runs in the earliest that it can. `varying` is from [`data_dependent`].
pub(super) fn cut(
    nodes: Vec<Node>,
    outputs: &[String],
    varying: &HashSet<String>,
    is_constant: impl Fn(&str) -> bool,
) -> Vec<Stage> {
    let [needed, read_back] = needed_by_host(&nodes, varying);
    let mut stages = vec![Stage::default()];
    // The stage that makes each value, and whether traced nodes can use it only in the next.
    let mut made = HashMap::<String, (usize, bool)>::new();
    for node in nodes {
        let is_traced = node.control.is_none();
        let sources = node.reads().filter_map(|name| made.get(name));
        let index =
            sources.map(|&(stage, is_late)| stage + usize::from(is_late && is_traced)).max().unwrap_or(0);
        made.extend(
            node.outputs.iter().map(|name| (name.clone(), (index, !is_traced || read_back.contains(name)))),
        );
        stages.resize_with(stages.len().max(index + 1), Stage::default);
        let stage = &mut stages[index];
        if is_traced { &mut stage.nodes } else { &mut stage.controls }.push(node);
    }

    let mut wanted: HashSet<String> = outputs.iter().cloned().collect();
    for stage in stages.iter_mut().rev() {
        wanted.extend(stage.controls.iter().flat_map(Node::reads).cloned());
        let own: BTreeSet<&String> = stage.nodes.iter().flat_map(|node| &node.outputs).collect();
        let read: BTreeSet<&String> = stage.nodes.iter().flat_map(Node::reads).collect();
        stage.outputs = own.iter().filter(|name| wanted.contains(**name)).map(|&name| name.clone()).collect();
        let inputs = read.difference(&own).filter(|name| !is_constant(name));
        stage.inputs = inputs.map(|&name| (name.clone(), needed.contains(name))).collect();
        wanted.extend(stage.inputs.iter().map(|(name, _)| name.clone()));
    }
    stages
}
