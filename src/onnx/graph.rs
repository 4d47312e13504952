//! From a file to a checked list of nodes. Nothing here needs a GPU.

use std::collections::{BTreeSet, HashMap, HashSet};

use prost::{Message as _, bytes::Bytes};

use super::{
    attributes::Attributes,
    metadata::Metadata,
    ops::{self, Kernel, Operator},
    port::{ElementType, Port},
    proto,
    rewrite::{self, Requantize},
    wire,
};
use crate::error::{Error, Result, bail};

pub(super) const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

pub(super) struct Graph {
    pub metadata: Metadata,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub initializers: Vec<proto::Tensor>,
    /// Each after those that it reads.
    pub nodes: Vec<Node>,
    /// Everything that keeps the model from running.
    pub unsupported: BTreeSet<String>,
}

pub(super) struct Node {
    pub name: String,
    pub operator: &'static Operator,
    pub kernel: Kernel,
    /// An empty name is an absent operand or result.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub requantize: Option<Requantize>,
}

impl Node {
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.inputs
            .iter()
            .chain(self.requantize.iter().flat_map(|last| [&last.scale, &last.zero_point]))
            .filter(|name| !name.is_empty())
    }
}

impl Graph {
    /// `origin` is what errors call the file.
    pub fn parse(bytes: Bytes, origin: &str) -> Result<Self> {
        let (mut graph, opsets, metadata) = decode(bytes, origin)?;
        let mut unsupported = BTreeSet::new();
        let mut note =
            |place: &str, error: Error| unsupported.insert(format!("{place}: {}", error.message()));
        rewrite::constants_to_initializers(&mut graph);
        graph.node = sorted(&graph, origin)?;

        let constants: HashSet<String> = graph.initializer.iter().map(|tensor| tensor.name.clone()).collect();
        let mut ports = |infos: &[proto::ValueInfo], side: &str| -> Vec<Port> {
            let given = infos.iter().filter(|info| side == "output" || !constants.contains(&info.name));
            given
                .filter_map(|info| {
                    Port::new(info).map_err(|error| note(&format!("{side} {:?}", info.name), error)).ok()
                })
                .collect()
        };
        let (inputs, outputs) = (ports(&graph.input, "input"), ports(&graph.output, "output"));
        for error in graph
            .initializer
            .iter()
            .filter_map(|tensor| ElementType::from_code(tensor.data_type.into()).err())
        {
            note("constants", error);
        }
        if !graph.sparse_initializer.is_empty() {
            unsupported.insert("sparse initializers".to_owned());
        }

        // The file's own nodes are judged, so that no rewrite can hide an attribute.
        graph.node.iter().for_each(|node| drop(build(node, None, &opsets, &mut unsupported)));
        rewrite::dequantize_dynamic_layers(&mut graph);
        let rewritten = if unsupported.is_empty() { rewrite::fuse(&graph) } else { Vec::new() };
        let nodes = rewritten
            .into_iter()
            .filter_map(|(node, requantize)| build(&node, requantize, &opsets, &mut unsupported))
            .collect();
        Ok(Self { metadata, inputs, outputs, initializers: graph.initializer, nodes, unsupported })
    }

    /// The values that the host must know to build a program, and all that they are computed from.
    pub fn needed_by_host(&self) -> HashSet<String> {
        let mut needed = HashSet::new();
        for node in self.nodes.iter().rev() {
            let reads_values = !matches!(node.operator.name, "Shape" | "Size");
            if reads_values && node.outputs.iter().any(|output| needed.contains(output)) {
                needed.extend(
                    node.reads().take(if node.operator.name == "CastLike" { 1 } else { usize::MAX }).cloned(),
                );
            }
            needed.extend(
                node.operator
                    .host_inputs
                    .iter()
                    .filter_map(|&position| node.inputs.get(position))
                    .filter(|name| !name.is_empty())
                    .cloned(),
            );
        }
        needed
    }
}

fn decode(bytes: Bytes, origin: &str) -> Result<(proto::Graph, HashMap<String, i64>, Metadata)> {
    wire::check_size(&bytes, origin)?;
    let decoded = proto::Model::decode(bytes.clone()).map(|mut model| (model.graph.take(), model));
    let (graph, model) = match decoded {
        Ok((Some(graph), model)) if !model.opset_import.is_empty() => (graph, model),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            bail!(Format, "{origin} is a Git LFS pointer, not the model; run `git lfs pull`")
        }
        _ if bytes.trim_ascii_start().starts_with(b"<") => {
            bail!(Format, "{origin} is a web page, not an ONNX model")
        }
        Ok(_) => bail!(
            Format,
            "{origin} ({} bytes) is not a whole ONNX model: it lacks a graph or an operator set",
            bytes.len()
        ),
        Err(error) => {
            let problem =
                wire::cut_off_at(&bytes).map_or(error.to_string(), |place| format!("it ends {place}"));
            bail!(Format, "{origin} ({} bytes) is not a whole ONNX model: {problem}", bytes.len())
        }
    };
    let opsets = model.opset_import.iter().map(|opset| (domain(&opset.domain).to_owned(), opset.version));
    let metadata = Metadata::new(&model, &graph);
    Ok((graph, opsets.collect(), metadata))
}

pub(super) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// A node without a name goes by its result's.
fn name_of(node: &proto::Node) -> &str {
    node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name)
}

fn distinct<'a>(
    names: impl Iterator<Item = &'a String>,
    kind: &str,
    origin: &str,
) -> Result<HashSet<&'a String>> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name) {
            bail!(Format, "in {origin}, {kind} {name:?} is defined twice");
        }
    }
    Ok(seen)
}

/// The nodes in an order that can run, which is the file's own if that can.
fn sorted(graph: &proto::Graph, origin: &str) -> Result<Vec<proto::Node>> {
    // An input may share its name with a tensor, which is then its default.
    let mut defined = distinct(graph.input.iter().map(|info| &info.name), "input", origin)?;
    defined.extend(distinct(graph.initializer.iter().map(|tensor| &tensor.name), "tensor", origin)?);
    let (mut order, mut waiting) = (Vec::new(), HashMap::<&String, Vec<(&proto::Node, usize)>>::new());
    // Each with how many of its inputs are known to be defined.
    let mut ready: Vec<(&proto::Node, usize)> = graph.node.iter().rev().map(|node| (node, 0)).collect();
    while let Some((node, known)) = ready.pop() {
        let is_missing =
            |&position: &usize| !node.input[position].is_empty() && !defined.contains(&node.input[position]);
        if let Some(missing) = (known..node.input.len()).find(is_missing) {
            waiting.entry(&node.input[missing]).or_default().push((node, missing));
            continue;
        }
        for output in node.output.iter().filter(|name| !name.is_empty()) {
            if !defined.insert(output) {
                bail!(
                    Format,
                    "in {origin}, {} node {:?} defines {output:?} a second time",
                    node.op_type.escape_debug(),
                    name_of(node)
                );
            }
            ready.extend(waiting.remove(output).unwrap_or_default());
        }
        order.push(node.clone());
    }
    // Sparse initializers are not decoded, and get their own report.
    if let Some((missing, nodes)) =
        waiting.iter().min_by_key(|(name, _)| **name).filter(|_| graph.sparse_initializer.is_empty())
    {
        bail!(
            Format,
            "in {origin}, {} node {:?} reads {missing:?}, which is undefined or part of a cycle",
            nodes[0].0.op_type.escape_debug(),
            name_of(nodes[0].0)
        );
    }
    match graph.output.iter().find(|info| !defined.contains(&info.name) && waiting.is_empty()) {
        Some(info) => bail!(Format, "in {origin}, nothing defines output {:?}", info.name),
        None => Ok(order),
    }
}

/// The node's kernel. What stands in its way goes to `unsupported`.
fn build(
    node: &proto::Node,
    requantize: Option<Requantize>,
    opsets: &HashMap<String, i64>,
    unsupported: &mut BTreeSet<String>,
) -> Option<Node> {
    let domain = domain(&node.domain);
    let full_name = [domain, &node.op_type].join(".").trim_start_matches('.').escape_debug().to_string();
    let Some(operator) =
        ops::all().find(|operator| (operator.domain, operator.name) == (domain, &node.op_type))
    else {
        unsupported.insert(format!("operator {full_name}"));
        return None;
    };
    let opset = opsets.get(domain).copied().unwrap_or(0);
    // An operator that has not changed since before opset 7 is the same in the older sets.
    if domain.is_empty()
        && !OPSETS.contains(&opset)
        && !(opset > 0 && opset < *OPSETS.start() && operator.unchanged_since <= opset)
    {
        unsupported.insert(format!("opset {opset} (supported are {} to {})", OPSETS.start(), OPSETS.end()));
        return None;
    }

    let mut attributes = Attributes::new(node, opset);
    let kernel = (operator.build)(&mut attributes)
        .map_err(|error| unsupported.insert(format!("{full_name}: {}", error.message())))
        .ok()?;
    unsupported
        .extend(attributes.unread().map(|name| format!("{full_name}: attribute {}", name.escape_debug())));
    let extra = attributes.outputs.iter().enumerate().skip(operator.outputs).filter(|(_, named)| **named);
    unsupported.extend(extra.map(|(position, _)| format!("{full_name}: output {position}")));
    Some(Node {
        name: name_of(node).to_owned(),
        operator,
        kernel,
        inputs: node.input.clone(),
        outputs: node.output.clone(),
        requantize,
    })
}
