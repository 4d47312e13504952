//! Chooses the activations that static quantization rounds to bytes.
//!
//! Those are the inputs of layers, the results of convolutions, and whatever a convolutional network stores between two
//! convolutions. A value inside a chain of elementwise functions stays float, since a runtime fuses the chain.

use std::collections::{HashMap, HashSet};

use super::{
    draft::Draft,
    layer::{Kind, Layer},
};
use crate::onnx::proto::Node;

/// These only move or pick values, so the result keeps its input's scale.
const MOVES: &[&str] =
    &["MaxPool", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Split", "Resize"];
const AVERAGES: &[&str] = &["AveragePool", "GlobalAveragePool", "ReduceMean"];
const JOINS: &[&str] = &["Add", "Mul", "Concat"];
const FUNCTIONS: &[&str] = &[
    "Relu",
    "Clip",
    "LeakyRelu",
    "PRelu",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
    "Div",
    "Add",
    "Mul",
    "Identity",
];

pub(super) struct Activation {
    pub name: String,
    /// An earlier activation whose scale this one takes.
    pub like: Option<String>,
}

/// In the order of the graph.
pub(super) fn activations(draft: &Draft, layers: &[Layer<'_>], kept: &HashSet<String>) -> Vec<Activation> {
    let mut chosen = Vec::<Activation>::new();
    let mut choose = |name: &String, like: Option<&String>| {
        if chosen.iter().all(|other| other.name != *name) {
            chosen.push(Activation { name: name.clone(), like: like.cloned() });
        }
    };
    // The values that follow from convolutions by the operators above alone, each with the start of its chain of functions.
    let mut features = HashMap::<&String, &String>::new();
    for node in draft.graph.node.iter().filter(|node| !kept.contains(node.label())) {
        let is = |op_types: &[&str]| op_types.iter().any(|op_type| node.is(op_type));
        let data = &node.input
            [..if is(JOINS) || node.is("Div") { node.input.len() } else { node.input.len().min(1) }];
        let data = Vec::from_iter(data.iter().filter(|name| draft.constant(name).is_none()));
        let starts: Option<HashSet<&String>> = data.iter().map(|name| features.get(name).copied()).collect();
        let layer = layers.iter().find(|layer| std::ptr::eq(layer.node, node));
        match (layer, Vec::from_iter(starts.unwrap_or_default()).as_slice()) {
            (Some(layer), _) if layer.kind != Kind::Convolution => {
                data.iter().for_each(|name| choose(name, None));
                continue;
            }
            (Some(_), _) => {}
            (None, &[start]) if is(FUNCTIONS) => {
                features.insert(&node.output[0], start);
                continue;
            }
            (None, [_, ..]) if is(MOVES) || is(AVERAGES) || is(JOINS) => {}
            (None, _) => continue,
        }
        data.iter().for_each(|name| choose(name, None));
        for result in node.output.iter().take(if node.is("Split") { usize::MAX } else { 1 }) {
            features.insert(result, result);
            let last = if is(MOVES) { result } else { after_bounds(draft, result) };
            if !draft.is_output(last) && !last.is_empty() {
                choose(last, data.first().copied().filter(|_| is(MOVES)));
            }
        }
    }
    chosen
}

/// The result of the `Relu` or `Clip` that alone reads a value, or else the value.
fn after_bounds<'a>(draft: &'a Draft, name: &'a String) -> &'a String {
    draft
        .sole_reader(name)
        .filter(|node: &&Node| node.is("Relu") || node.is("Clip"))
        .map_or(name, |node| &node.output[0])
}
