//! Brings a decoded graph into the form that the importer reads: constants are initializers, a node lists what its
//! subgraphs read, nodes are in an order that can run, and whatever no output needs is gone.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    attributes::Attributes,
    proto::{Graph, Node, Tensor, ValueInfo},
};
use crate::error::{Result, bail};

/// `origin` is what errors call the file.
pub(super) fn prepare(graph: &mut Graph, origin: &str) -> Result<()> {
    hoist_constants(graph);
    for node in &mut graph.node {
        let mut captured = BTreeSet::new();
        for subgraph in node.subgraphs_mut() {
            // The values that a subgraph reads from outer scopes become inputs of it, and of its node.
            let outer = free_names(subgraph);
            let declared = subgraph.input.len();
            subgraph.input.extend(outer.into_iter().map(|name| ValueInfo { name, kind: None }));
            prepare(subgraph, origin)?;
            captured.extend(subgraph.input[declared..].iter().map(|info| info.name.clone()));
        }
        node.input.extend(captured);
    }
    graph.node = sorted(graph, origin)?;
    drop_unused(graph);
    Ok(())
}

/// Makes initializers of `Constant` nodes, and of the value of `ConstantOfShape`, which becomes its second input.
/// A `Constant` node that remains holds something unsupported.
fn hoist_constants(graph: &mut Graph) {
    let Graph { node: nodes, initializer, sparse_initializer, .. } = graph;
    nodes.retain_mut(|node| {
        let Some(name) = node.output.first().cloned() else { return true };
        if node.is("ConstantOfShape")
            && node.input.len() == 1
            && let Some(value) = Attributes::new(node, 0).tensor("value")
        {
            node.attribute.retain(|attribute| attribute.name != "value");
            node.input.push(format!("{name}#value"));
            initializer.push(Tensor { name: format!("{name}#value"), ..value });
        }
        if !node.is("Constant") || node.attribute.len() != 1 {
            return true;
        }
        if let Some(mut sparse) = node.attribute[0].sparse_tensor.take() {
            sparse.values.get_or_insert_default().name = name;
            sparse_initializer.push(sparse);
            return false;
        }
        dense_value(node).map(|tensor| initializer.push(Tensor { name, ..tensor })).is_none()
    });
}

fn dense_value(constant: &Node) -> Option<Tensor> {
    let mut attributes = Attributes::new(constant, 0);
    let floats =
        |dims, float_data| Tensor { dims, data_type: Tensor::FLOAT, float_data, ..Tensor::default() };
    let ints = |dims, int64_data| Tensor { dims, data_type: Tensor::INT64, int64_data, ..Tensor::default() };
    (attributes.tensor("value"))
        .or_else(|| attributes.float("value_float").map(|value| floats(Vec::new(), vec![value])))
        .or_else(|| attributes.int("value_int").map(|value| ints(Vec::new(), vec![value])))
        .or_else(|| attributes.floats("value_floats").map(|values| floats(vec![values.len() as i64], values)))
        .or_else(|| attributes.ints("value_ints").map(|values| ints(vec![values.len() as i64], values)))
}

/// The names that a graph or its subgraphs read, and that it does not define.
fn free_names(graph: &Graph) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(graph.output.iter().map(|info| info.name.clone()));
    for node in &graph.node {
        names.extend(node.input.iter().cloned().chain(node.subgraphs().flat_map(free_names)));
    }
    let tensors = graph.tensors().map(|tensor| &tensor.name);
    let results = graph.node.iter().flat_map(|node| &node.output);
    for name in graph.input.iter().map(|info| &info.name).chain(tensors).chain(results) {
        names.remove(name);
    }
    names.remove("");
    names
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

/// The nodes in topological order. A file that already has such an order keeps it.
fn sorted(graph: &Graph, origin: &str) -> Result<Vec<Node>> {
    // An input may share its name with a tensor, which is then its default.
    let mut defined = distinct(graph.input.iter().map(|info| &info.name), "input", origin)?;
    defined.extend(distinct(graph.tensors().map(|tensor| &tensor.name), "tensor", origin)?);
    let (mut order, mut waiting) = (Vec::new(), HashMap::<&String, Vec<(&Node, usize)>>::new());
    // Each node comes with the number of its leading inputs that are known to be defined.
    let mut ready: Vec<(&Node, usize)> = graph.node.iter().rev().map(|node| (node, 0)).collect();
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
                    node.label()
                );
            }
            ready.extend(waiting.remove(output).unwrap_or_default());
        }
        order.push(node.clone());
    }
    if let Some((missing, nodes)) = waiting.iter().min_by_key(|(name, _)| **name) {
        bail!(
            Format,
            "in {origin}, {} node {:?} reads {missing:?}, which is undefined or part of a cycle",
            nodes[0].0.op_type.escape_debug(),
            nodes[0].0.label()
        );
    }
    match graph.output.iter().find(|info| !defined.contains(&info.name)) {
        Some(info) => bail!(Format, "in {origin}, nothing defines output {:?}", info.name),
        None => Ok(order),
    }
}

/// Removes the nodes and tensors that no output needs, and unnames the results that nothing reads.
fn drop_unused(graph: &mut Graph) {
    let mut needed: HashSet<String> = graph.output.iter().map(|info| info.name.clone()).collect();
    graph.node.reverse();
    graph.node.retain_mut(|node| {
        if node.output.first().is_some_and(|name| !needed.contains(name)) {
            node.name = node.label().to_owned();
        }
        node.output.iter_mut().filter(|name| !needed.contains(*name)).for_each(String::clear);
        let is_needed = node.output.iter().any(|name| !name.is_empty());
        needed.extend(node.input.iter().filter(|_| is_needed).cloned());
        is_needed
    });
    graph.node.reverse();
    graph.initializer.retain(|tensor| needed.contains(&tensor.name));
    graph
        .sparse_initializer
        .retain(|sparse| sparse.values.as_ref().is_some_and(|values| needed.contains(&values.name)));
}
