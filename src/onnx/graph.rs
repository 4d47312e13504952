//! A checked list of nodes, each with its kernel. Nothing here needs a GPU.

use std::collections::{BTreeSet, HashMap};

use super::{
    attributes::Attributes,
    axis_use::AxisUse,
    custom::{self, Function},
    narrowing,
    ops::{self, Control, Kernel, Operator},
    packing,
    port::{ElementType, Port},
    proto::{self, domain},
    rewrite::{self, Constants, Requantize},
};

const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

pub(super) struct Graph {
    /// For a subgraph, its own inputs and then the values that it reads from outer scopes.
    pub inputs: Vec<String>,
    /// How many of a subgraph's inputs are its own.
    pub formal: usize,
    pub outputs: Vec<String>,
    /// What the file declares for each output, if that is a supported type.
    pub declared: Vec<Option<Port>>,
    pub initializers: Vec<proto::Tensor>,
    pub sparse_initializers: Vec<proto::Sparse>,
    /// In topological order.
    pub nodes: Vec<Node>,
}

pub(super) struct Node {
    pub name: String,
    pub operator: &'static Operator,
    pub kernel: Kernel,
    /// An empty name is an absent operand or result.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub requantize: Option<Requantize>,
    pub axis_use: Option<AxisUse>,
    pub control: Option<Control>,
    /// The body of a loop, or the graphs of an `If` for a true and for a false condition.
    pub subgraphs: Vec<Graph>,
}

impl Node {
    fn new(node: &proto::Node, operator: &'static Operator, kernel: Kernel) -> Self {
        let (name, inputs, outputs) = (node.label().to_owned(), node.input.clone(), node.output.clone());
        Self {
            name,
            operator,
            kernel,
            inputs,
            outputs,
            requantize: None,
            axis_use: None,
            control: None,
            subgraphs: Vec::new(),
        }
    }

    /// What a message calls the node.
    pub fn place(&self) -> String {
        format!("{} node {:?}", self.operator.name, self.name)
    }

    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.inputs
            .iter()
            .chain(self.requantize.iter().flat_map(|last| [&last.scale, &last.zero_point]))
            .filter(|name| !name.is_empty())
    }
}

/// What the caller asks of a load.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub narrows: bool,
    /// By domain and name.
    pub operators: HashMap<(String, String), Function>,
}

/// Builds a model's graph and its subgraphs.
pub(super) struct Builder<'a> {
    pub options: &'a Options,
    /// The version of each domain.
    pub opsets: HashMap<String, i64>,
    /// Everything that keeps the model from running. The graphs are incomplete unless this is empty.
    pub unsupported: BTreeSet<String>,
}

impl Builder<'_> {
    /// `graph` has been [prepared](super::prepare). `outer` holds the initializers of the scopes around it.
    pub fn graph(&mut self, mut graph: proto::Graph, formal: usize, outer: &Constants<'_>) -> Graph {
        // The file's own nodes are checked, so that no rewrite can hide an attribute.
        self.check(&graph);
        let initializers = std::mem::take(&mut graph.initializer);
        let captured =
            graph.input.iter().skip(formal).filter_map(|info| outer.get(info.name.as_str()).copied());
        let constants = captured.chain(&initializers).map(|tensor| (tensor.name.as_str(), tensor)).collect();
        if self.unsupported.is_empty() {
            packing::pack_weights(&mut graph, &constants);
            if self.options.narrows {
                narrowing::narrow_layers(&mut graph, &constants);
            }
        }
        let rewritten =
            if self.unsupported.is_empty() { rewrite::rewrite(&mut graph, &constants) } else { Vec::new() };

        let mut nodes = Vec::new();
        for (node, requantize) in rewritten {
            let Some(built) = self.node(&node) else { continue };
            let mut attributes = Attributes::new(&node, 0);
            let (names, formal) = built.control.as_ref().map_or((&[][..], 0), Control::subgraphs);
            let subgraphs = names.iter().filter_map(|name| attributes.graph(name));
            let subgraphs = subgraphs.map(|subgraph| self.graph(subgraph, formal, &constants)).collect();
            nodes.push(Node { requantize, subgraphs, ..built });
        }
        let declared = graph.output.iter().map(|info| Port::new(info).ok()).collect();
        let names = |infos: Vec<proto::ValueInfo>| infos.into_iter().map(|info| info.name).collect();
        let (inputs, outputs) = (names(graph.input), names(graph.output));
        Graph {
            inputs,
            formal,
            outputs,
            declared,
            initializers,
            sparse_initializers: graph.sparse_initializer,
            nodes,
        }
    }

    fn check(&mut self, graph: &proto::Graph) {
        let widened = packing::only_dequantized(graph);
        let errors = graph
            .tensors()
            .filter(|tensor| !widened.contains(&tensor.name))
            .filter_map(|tensor| ElementType::from_code(tensor.data_type.into()).err());
        self.unsupported.extend(errors.map(|error| format!("constants: {}", error.message())));
        for node in &graph.node {
            self.node(node);
            node.subgraphs().for_each(|subgraph| self.check(subgraph));
        }
    }

    fn refuse<T>(&mut self, reason: String) -> Option<T> {
        self.unsupported.insert(reason);
        None
    }

    fn node(&mut self, node: &proto::Node) -> Option<Node> {
        let domain = domain(&node.domain);
        let full_name = [domain, &node.op_type].join(".").trim_start_matches('.').escape_debug().to_string();
        let function = self.options.operators.get(&(domain.to_owned(), node.op_type.clone()));
        let operator = match (ops::find(domain, &node.op_type), function) {
            (Some(operator), None) => operator,
            (None, Some(function)) => {
                return Some(Node::new(node, &ops::CUSTOM, custom::kernel(function, node)));
            }
            (Some(_), Some(_)) => return self.refuse(format!("replacing the built-in operator {full_name}")),
            (None, None) => return self.refuse(format!("operator {full_name}")),
        };
        let opset = self.opsets.get(domain).copied().unwrap_or(0);
        // An operator that has not changed since before opset 7 is the same in the older sets.
        if domain.is_empty()
            && !OPSETS.contains(&opset)
            && !(opset > 0 && opset < *OPSETS.start() && operator.unchanged_since <= opset)
        {
            return self.refuse(format!(
                "opset {opset} (supported are {} to {})",
                OPSETS.start(),
                OPSETS.end()
            ));
        }

        let mut attributes = Attributes::new(node, opset);
        let control = Control::read(operator.name, &mut attributes);
        let (control, kernel) =
            match control.and_then(|control| Ok((control, (operator.build)(&mut attributes)?))) {
                Ok(built) => built,
                Err(error) => return self.refuse(format!("{full_name}: {}", error.message())),
            };
        let unread =
            attributes.unread().map(|name| format!("{full_name}: attribute {}", name.escape_debug()));
        let extra = attributes.outputs.iter().enumerate().skip(operator.outputs).filter(|(_, named)| **named);
        self.unsupported
            .extend(unread.chain(extra.map(|(position, _)| format!("{full_name}: output {position}"))));
        let axis_use = AxisUse::of(operator, Attributes::new(node, opset));
        Some(Node { axis_use, control, ..Node::new(node, operator, kernel) })
    }
}
