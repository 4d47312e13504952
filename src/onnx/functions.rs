//! Replaces each call of one of the model's local functions with the function's nodes.

use std::collections::HashMap;

use super::{
    proto::{Attribute, Function, Graph, Node, domain},
    wire::MAX_ENTRIES,
};
use crate::error::{Result, bail};

/// How deep calls and subgraphs may nest. A recursive function ends here too.
const MAX_DEPTH: usize = 32;
/// Each call copies its function's nodes, tensor attributes included.
const MAX_BYTES: usize = 1 << 31;

pub(super) fn inline(graph: &mut Graph, functions: &[Function]) -> Result<()> {
    let key = |function: &'_ Function| {
        (domain(&function.domain).to_owned(), function.name.clone(), function.overload.clone())
    };
    let functions = functions.iter().map(|function| (key(function), function)).collect();
    let mut inliner = Inliner { functions, calls: 0, nodes: 0, bytes: 0 };
    graph.node = inliner.expand(std::mem::take(&mut graph.node), 0)?;
    Ok(())
}

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<(String, String, String), &'a Function>,
    /// The calls that have been replaced, and the nodes and bytes that took their place.
    calls: usize,
    nodes: usize,
    bytes: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<Node>, depth: usize) -> Result<Vec<Node>> {
        let mut expanded = Vec::new();
        for mut node in nodes {
            if depth > MAX_DEPTH {
                bail!(Limit, "functions and subgraphs nest over {MAX_DEPTH} deep at node {:?}", node.label());
            }
            let key = (domain(&node.domain).to_owned(), node.op_type.clone(), node.overload.clone());
            if let Some(function) = self.functions.get(&key) {
                let body = self.instantiate(function, &node)?;
                expanded.extend(self.expand(body, depth + 1)?);
                continue;
            }
            for graph in node.subgraphs_mut() {
                graph.node = self.expand(std::mem::take(&mut graph.node), depth + 1)?;
            }
            expanded.push(node);
        }
        Ok(expanded)
    }

    fn instantiate(&mut self, function: &Function, call: &Node) -> Result<Vec<Node>> {
        self.calls += 1;
        self.nodes += function.node.len() + function.output.len() + 1;
        let copies = call.attribute.len().min(1) * function.node.len();
        self.bytes += prost::Message::encoded_len(function) + copies * prost::Message::encoded_len(call);
        if self.nodes > MAX_ENTRIES || self.bytes > MAX_BYTES {
            bail!(
                Limit,
                "inlining {:?} exceeds the limit of {MAX_ENTRIES} nodes or {MAX_BYTES} bytes",
                function.name
            );
        }
        if call.input.len() > function.input.len() || call.output.len() > function.output.len() {
            bail!(
                Format,
                "node {:?} has more inputs or outputs than function {:?}",
                call.label(),
                function.name
            );
        }
        let absent = String::new();
        let mut names: HashMap<&String, &String> =
            function.input.iter().zip(call.input.iter().chain(std::iter::repeat(&absent))).collect();
        // A function may return one of its inputs, or one value twice. Those outputs get an `Identity`.
        let mut repeats = Vec::new();
        for (formal, actual) in
            function.output.iter().zip(&call.output).filter(|(_, actual)| !actual.is_empty())
        {
            let source = *names.entry(formal).or_insert(actual);
            if source != actual {
                let (input, output) = (vec![source.clone()], vec![actual.clone()]);
                repeats.push(Node { op_type: "Identity".to_owned(), input, output, ..Node::default() });
            }
        }
        let scope = Scope { names, prefix: format!("{}#{}/", function.name, self.calls), function, call };
        let mut body = function.node.clone();
        body.iter_mut().for_each(|node| scope.bind(node));
        body.extend(repeats);
        Ok(body)
    }
}

/// One call of a function.
struct Scope<'a> {
    /// The caller's name for each of the function's inputs and outputs.
    names: HashMap<&'a String, &'a String>,
    /// Makes the function's other names unique.
    prefix: String,
    function: &'a Function,
    call: &'a Node,
}

impl Scope<'_> {
    fn rename(&self, name: &mut String) {
        match self.names.get(name) {
            Some(&actual) => name.clone_from(actual),
            None if name.is_empty() => {}
            None => name.insert_str(0, &self.prefix),
        }
    }

    fn bind(&self, node: &mut Node) {
        node.input.iter_mut().chain(&mut node.output).for_each(|name| self.rename(name));
        for graph in node.subgraphs_mut() {
            let ports = graph.input.iter_mut().chain(&mut graph.output).map(|info| &mut info.name);
            let sparse = graph.sparse_initializer.iter_mut().filter_map(|sparse| sparse.values.as_mut());
            let tensors = graph.initializer.iter_mut().chain(sparse).map(|tensor| &mut tensor.name);
            ports.chain(tensors).for_each(|name| self.rename(name));
            graph.node.iter_mut().for_each(|node| self.bind(node));
        }
        // An attribute that refers to one which is neither given nor has a default is left out.
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name.is_empty() {
                return true;
            }
            let mut given = self.call.attribute.iter().chain(&self.function.attribute_proto);
            let found = given.find(|given| given.name == attribute.ref_attr_name);
            found
                .map(|found| *attribute = Attribute { name: attribute.name.clone(), ..found.clone() })
                .is_some()
        });
    }
}
