//! A graph on a device: its constants, and its stages in the order in which they run.

use std::collections::{HashMap, HashSet};

use super::{
    checks::Checks,
    data::Loader,
    evaluate::{Values, evaluate, find},
    graph::{Graph, Node},
    segment::{Invocation, Segment},
    stages::{self, Stage},
    value::Value,
};
use crate::{
    Device,
    error::{Result, bail},
};

pub(super) struct Body {
    constants: Values,
    steps: Vec<Step>,
    outputs: Vec<String>,
}

enum Step {
    Segment(Segment),
    /// An `If` node, with its bodies for a true and for a false condition.
    Conditional(Node, Vec<Body>),
}

/// What a branch knows of the graph around it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    constants: &'a Values,
    /// The values that depend on the data of the model's inputs.
    varying: &'a HashSet<String>,
}

impl Body {
    /// The model's main graph.
    pub fn load(graph: Graph, loader: Loader<'_>) -> Result<Self> {
        Self::new(graph, loader, None)
    }

    fn new(graph: Graph, loader: Loader<'_>, outer: Option<Scope<'_>>) -> Result<Self> {
        let Graph { inputs, outputs, initializers, sparse_initializers, nodes } = graph;
        let captured =
            inputs.iter().filter_map(|name| Some(Ok((name.clone(), outer?.constants.get(name)?.clone()))));
        let dense = initializers.into_iter().map(|tensor| loader.dense(&tensor));
        let sparse = sparse_initializers.into_iter().map(|tensor| loader.sparse(&tensor));
        let mut constants = captured.chain(dense).chain(sparse).collect::<Result<Values>>()?;
        let nodes = fold_constants(loader.device, nodes, &outputs, &mut constants)?;

        let varies = |name: &&String| outer.is_none_or(|outer| outer.varying.contains(*name));
        let varying = stages::data_dependent(&nodes, inputs.iter().filter(varies).cloned().collect());
        let mut stages = stages::cut(nodes, &outputs, &varying, |name| constants.contains_key(name));
        if outer.is_none() {
            // An output that is an input or a constant passes through a program too, so that it is the caller's own.
            let Stage { inputs: read, outputs: written, .. } = &mut stages[0];
            for name in outputs.iter().filter(|&name| inputs.contains(name) || constants.contains_key(name)) {
                written.push(name.clone());
                if inputs.contains(name) && read.iter().all(|(other, _)| other != name) {
                    read.push((name.clone(), false));
                }
            }
        }

        let mut steps = Vec::new();
        for stage in stages {
            let as_tensor = |name: String| (name.clone(), outer.is_none() && outputs.contains(&name));
            if !stage.outputs.is_empty() {
                let written = stage.outputs.into_iter().map(as_tensor).collect();
                steps.push(Step::Segment(Segment::new(stage.nodes, stage.inputs, written)));
            }
            for mut node in stage.conditionals {
                let scope = Some(Scope { constants: &constants, varying: &varying });
                let bodies = node
                    .branches
                    .drain(..)
                    .map(|branch| Self::new(branch, loader, scope))
                    .collect::<Result<_>>()?;
                steps.push(Step::Conditional(node, bodies));
            }
        }
        Ok(Self { constants, steps, outputs })
    }

    /// The graph's outputs, given `values` for its inputs. `observe` is told of each program that runs.
    pub fn run(
        &self,
        device: &Device,
        mut values: Values,
        observe: &mut dyn FnMut(Invocation),
    ) -> Result<Vec<Value>> {
        for step in &self.steps {
            match step {
                Step::Segment(segment) => segment.run(device, &self.constants, &mut values, observe)?,
                Step::Conditional(node, bodies) => {
                    let condition =
                        node.inputs.first().and_then(|name| find(name, [&values, &self.constants]).ok());
                    let Some(condition) = condition.filter(|condition| condition.is_single()) else {
                        let shape = condition.map(Value::shape);
                        bail!(
                            InvalidArgument,
                            "If node {:?}: its condition must be one value, not shape {shape:?}",
                            node.name
                        );
                    };
                    let captured =
                        node.reads().filter_map(|name| Some((name.clone(), values.get(name)?.clone())));
                    let results = bodies[usize::from(condition.scalar()? == 0.0)].run(
                        device,
                        captured.collect(),
                        observe,
                    )?;
                    values.extend(
                        node.outputs.iter().cloned().zip(results).filter(|(name, _)| !name.is_empty()),
                    );
                }
            }
        }
        self.outputs.iter().map(|name| find(name, [&values, &self.constants]).cloned()).collect()
    }
}

/// Computes what follows from constants alone, once, for every program to share. Returns the other nodes.
fn fold_constants(
    device: &Device,
    nodes: Vec<Node>,
    outputs: &[String],
    constants: &mut Values,
) -> Result<Vec<Node>> {
    let mut readers = HashMap::<String, usize>::new();
    for name in nodes.iter().flat_map(Node::reads).chain(outputs) {
        *readers.entry(name.clone()).or_default() += 1;
    }
    let mut remaining = Vec::new();
    for node in nodes {
        if !node.branches.is_empty() || !node.reads().all(|name| constants.contains_key(name)) {
            remaining.push(node);
            continue;
        }
        constants.extend(evaluate(device, &node, [constants, constants], &Checks::default())?);
        // A constant is freed after its last reader, so that the next node can reuse its buffer.
        for name in node.reads() {
            let left = readers.entry(name.clone()).and_modify(|left| *left -= 1).or_default();
            if *left == 0 {
                constants.remove(name);
            }
        }
    }
    constants.retain(|name, _| readers.get(name).is_some_and(|&left| left > 0));
    Ok(remaining)
}
