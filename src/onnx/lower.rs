//! Gives nodes the extra inputs and attributes that their kernels need, before the graph is [prepared](super::prepare).

use super::proto::{Attribute, Graph, Node, Tensor, ValueInfo};
use crate::error::{Result, bail};

/// The hidden `int32` input that counts a model's runs, which the random operators hash.
pub(super) const RUN_COUNT: &str = "#run";
/// The attribute of a `Loop` or a `Scan` that says how many inputs the file gives it, and so its body.
pub(super) const OPERANDS: &str = "#operands";

/// The attribute of a copy of a node that gives only what decides the size of the work: the most samples in a bin of a
/// `RoiAlign`, or a mark for each result of a `NonMaxSuppression` or a `Unique`.
pub(super) const MEASURES: &str = "#measures";

/// Returns whether [`RUN_COUNT`] has been added as the graph's last input.
pub(super) fn lower(graph: &mut Graph) -> Result<bool> {
    let is_random = lower_nodes(graph)?;
    graph.input.extend(is_random.then(|| ValueInfo { name: RUN_COUNT.to_owned(), kind: None }));
    Ok(is_random)
}

/// Returns whether any node is random.
fn lower_nodes(graph: &mut Graph) -> Result<bool> {
    let (mut is_random, mut added) = (false, Vec::new());
    for node in &mut graph.node {
        for subgraph in node.subgraphs_mut() {
            is_random |= lower_nodes(subgraph)?;
        }
        match node.op_type.as_str() {
            name if !node.is(name) => {}
            "NonZero" => added.extend(count_selected(node, 0)),
            "Compress" => added.extend(count_selected(node, 1)),
            name @ ("RandomUniform" | "RandomNormal" | "RandomUniformLike" | "RandomNormalLike"
            | "Bernoulli" | "Multinomial") => {
                node.input
                    .resize(usize::from(!matches!(name, "RandomUniform" | "RandomNormal")), String::new());
                node.input.push(RUN_COUNT.to_owned());
                is_random = true;
            }
            name @ ("NonMaxSuppression" | "Unique") => {
                let operands = if name == "Unique" { 1 } else { 5 };
                added.push(measure(node, operands));
                added.extend(count_selected(node, operands));
            }
            "MaxRoiPool" => added.push(measure(node, 2)),
            "RoiAlign" => added.extend(measure_regions(node)),
            "Loop" | "Scan" => record_operands(node)?,
            _ => {}
        }
    }
    graph.node.extend(added);
    Ok(is_random)
}

/// The size of the node's result is the number of nonzero elements in its last operand, at `mask`. This returns the
/// nodes that count them, and appends the count to the node's inputs, where the host reads it as it does any size.
fn count_selected(node: &mut Node, mask: usize) -> [Node; 3] {
    node.input.resize(mask + 1, String::new());
    let (result, label) = (node.output.concat(), node.label().to_owned());
    let mut value = node.input[mask].clone();
    let steps = [
        ("Cast", "mask", Attribute::int("to", Tensor::BOOL.into())),
        ("Cast", "flags", Attribute::int("to", Tensor::INT32.into())),
        ("ReduceSum", "count", Attribute::int("keepdims", 0)),
    ];
    let nodes = steps.map(|(op_type, suffix, attribute)| {
        let output = format!("{result}#{suffix}");
        Node {
            name: label.clone(),
            op_type: op_type.to_owned(),
            input: vec![std::mem::replace(&mut value, output.clone())],
            output: vec![output],
            attribute: vec![attribute],
            ..Node::default()
        }
    });
    node.input.push(value);
    nodes
}

/// Returns a copy of the node that [measures](MEASURES), whose result becomes the node's input after its `operands`.
fn measure(node: &mut Node, operands: usize) -> Node {
    node.input.resize(operands, String::new());
    let output = format!("{}#measured", node.output.concat());
    let mut copy = Node { name: node.label().to_owned(), output: vec![output.clone()], ..node.clone() };
    copy.attribute.push(Attribute::int(MEASURES, 1));
    node.input.push(output);
    copy
}

/// A `RoiAlign` that states its samples needs no measuring.
fn measure_regions(node: &mut Node) -> Option<Node> {
    node.input.resize(3, String::new());
    let is_stated =
        node.attribute.iter().any(|attribute| attribute.name == "sampling_ratio" && attribute.i() > 0);
    (!is_stated).then(|| measure(node, 3))
}

fn record_operands(node: &mut Node) -> Result<()> {
    let Some(formal) = node.subgraphs().next().map(|body| body.input.len()) else { return Ok(()) };
    if node.is("Loop") && node.input.len() < 2 {
        node.input.resize(2, String::new());
    }
    // In opset 8 a `Scan` has one more input, and is refused later with whatever else is unsupported.
    if node.input.len() != formal && !(node.is("Scan") && node.input.len() == formal + 1) {
        bail!(
            Format,
            "{} node {:?} has {} inputs, and its body {formal}",
            node.op_type,
            node.label(),
            node.input.len()
        );
    }
    node.attribute
        .push(Attribute::int(OPERANDS, if node.input.len() == formal { formal as i64 } else { -1 }));
    Ok(())
}
