//! Rewrites an older model in opset 13, the first with a scale for each channel.

use super::draft::{Draft, node, tensor};
use crate::onnx::{
    attributes::Attributes,
    proto::{Attribute, Graph, Node, Tensor},
};

const PER_CHANNEL_OPSET: i64 = 13;

/// Attributes that became inputs: the operator, and the name of each input after the first.
const MOVED: &[(&str, &[&str])] = &[
    ("Squeeze", &["axes"]),
    ("Unsqueeze", &["axes"]),
    ("ReduceSum", &["axes"]),
    ("Split", &["split"]),
    ("Clip", &["min", "max"]),
    ("Pad", &["pads", "value"]),
    ("Slice", &["starts", "ends", "axes"]),
    ("TopK", &["k"]),
    ("Upsample", &["scales"]),
];

pub(super) fn upgrade(draft: &mut Draft) {
    draft.import("", PER_CHANNEL_OPSET);
    if let Some(opset) = draft.opset().filter(|opset| **opset < PER_CHANNEL_OPSET) {
        let from = std::mem::replace(opset, PER_CHANNEL_OPSET);
        upgrade_graph(&mut draft.graph, from);
    }
}

fn upgrade_graph(graph: &mut Graph, from: i64) {
    for mut old in std::mem::take(&mut graph.node) {
        old.subgraphs_mut().for_each(|subgraph| upgrade_graph(subgraph, from));
        let moved = MOVED.iter().find(|(op_type, _)| old.is(op_type)).map_or(&[][..], |(_, names)| names);
        for (position, name) in (1..).zip(moved) {
            let Some(attribute) = old.attribute.extract_if(.., |attribute| attribute.name == *name).next()
            else {
                continue;
            };
            let name = format!("{}_{name}", old.output[0]);
            graph.initializer.push(Tensor { name: name.clone(), ..value_of(&attribute) });
            old.input.resize(position, String::new());
            old.input.push(name);
        }
        match old.op_type.as_str() {
            name if !old.is(name) => {}
            "Dropout" => old.attribute.retain(|attribute| attribute.name != "ratio"),
            "BatchNormalization" => old.attribute.retain(|attribute| attribute.name != "spatial"),
            "Scatter" => old.op_type = "ScatterElements".into(),
            "Upsample" | "Resize" if from < 11 => {
                old.op_type = "Resize".into();
                old.input.insert(1, String::new());
                let modes = [("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
                old.attribute.extend(modes.map(|(name, mode)| Attribute::text(name, mode)));
            }
            "Softmax" | "LogSoftmax" | "Hardmax" => {
                let axis = Attributes::new(&old, from).int("axis").unwrap_or(1);
                if axis != -1 {
                    graph.node.extend(flattened(old, axis));
                    continue;
                }
            }
            _ => {}
        }
        graph.node.push(old);
    }
}

fn value_of(attribute: &Attribute) -> Tensor {
    match attribute.kind {
        Attribute::FLOAT => tensor(Tensor::FLOAT, &[], &[attribute.f()]),
        Attribute::FLOATS => tensor(Tensor::FLOAT, &[attribute.floats.len() as i64], &attribute.floats),
        Attribute::INT => tensor(Tensor::INT64, &[1], &[attribute.i()]),
        _ => tensor(Tensor::INT64, &[attribute.ints.len() as i64], &attribute.ints),
    }
}

/// An old softmax runs over all the axes from `axis` on.
fn flattened(old: Node, axis: i64) -> [Node; 4] {
    let (x, y) = (&old.input[0], &old.output[0]);
    let [shape, rows, result] = ["shape", "rows", "flat"].map(|part| format!("{y}_{part}"));
    [
        node("Shape", &[x], &shape, vec![]),
        node("Flatten", &[x], &rows, vec![Attribute::int("axis", axis)]),
        Node { name: old.name.clone(), ..node(&old.op_type, &[&rows], &result, vec![]) },
        node("Reshape", &[&result, &shape], y, vec![]),
    ]
}
