//! A graph on a device: its constants, and its stages in the order in which they run.

use std::collections::{HashMap, HashSet};

use super::{
    checks::Checks,
    data::Loader,
    evaluate::{Values, evaluate, find},
    graph::{Graph, Node},
    loops::{Iterate, Iteration},
    ops::Control,
    port::Port,
    segment::{Invocation, Segment},
    stages::{self, Stage},
    value::Value,
    waiting::{Boxed, Waiting},
};
use crate::{
    Device,
    error::{Error, Result, bail},
};

pub(super) struct Body {
    constants: Values,
    steps: Vec<Step>,
    /// A subgraph's own inputs.
    formal: Vec<String>,
    outputs: Vec<String>,
    declared: Vec<Option<Port>>,
}

enum Step {
    Segment(Segment),
    /// A node with its subgraphs.
    Control(Box<Node>, Vec<Body>),
}

/// The state of one run of a model.
pub(super) struct Run<'a> {
    pub device: &'a Device,
    pub waiting: Waiting,
    /// Is told of each program that runs.
    pub observe: &'a mut (dyn FnMut(Invocation) + Send),
    /// The iterations that all `Loop` nodes have made, and the most that they may.
    pub iterations: u64,
    pub loop_limit: u64,
}

/// What a subgraph knows of the graph around it.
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
        let Graph { inputs, formal, outputs, declared, initializers, sparse_initializers, nodes } = graph;
        let formal = inputs[..formal].to_vec();
        let captured = inputs[formal.len()..]
            .iter()
            .filter_map(|name| Some(Ok((name.clone(), outer?.constants.get(name)?.clone()))));
        let dense = initializers.into_iter().map(|tensor| loader.dense(&tensor));
        let sparse = sparse_initializers.into_iter().map(|tensor| loader.sparse(&tensor));
        let mut constants = captured.chain(dense).chain(sparse).collect::<Result<Values>>()?;
        let nodes = fold_constants(loader.device, nodes, &outputs, &mut constants)?;

        let varies =
            |name: &&String| formal.contains(name) || outer.is_none_or(|outer| outer.varying.contains(*name));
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
            for mut node in stage.controls {
                let scope = Some(Scope { constants: &constants, varying: &varying });
                let bodies = node
                    .subgraphs
                    .drain(..)
                    .map(|branch| Self::new(branch, loader, scope))
                    .collect::<Result<_>>()?;
                steps.push(Step::Control(Box::new(node), bodies));
            }
        }
        Ok(Self { constants, steps, formal, outputs, declared })
    }

    /// The graph's outputs, given `values` for its inputs.
    pub fn run<'a>(&'a self, values: Values, run: &'a mut Run<'_>) -> Boxed<'a, Vec<Value>> {
        Box::pin(self.run_steps(values, run))
    }

    async fn run_steps(&self, mut values: Values, run: &mut Run<'_>) -> Result<Vec<Value>> {
        for step in &self.steps {
            match step {
                Step::Segment(segment) => {
                    segment.run(run.device, &self.constants, &mut values, run.waiting, run.observe).await?
                }
                Step::Control(node, bodies) => {
                    let results = self.control(node, bodies, &values, run).await.map_err(|error| {
                        Error::new(error.kind(), format_args!("{}: {}", node.place(), error.message()))
                    })?;
                    values.extend(
                        node.outputs.iter().cloned().zip(results).filter(|(name, _)| !name.is_empty()),
                    );
                }
            }
        }
        self.outputs.iter().map(|name| find(name, [&values, &self.constants]).cloned()).collect()
    }

    /// The results of an `If`, a `Loop` or a `Scan`.
    async fn control(
        &self,
        node: &Node,
        bodies: &[Self],
        values: &Values,
        run: &mut Run<'_>,
    ) -> Result<Vec<Value>> {
        let operands =
            Vec::from_iter(node.inputs.iter().map(|name| find(name, [values, &self.constants]).ok()));
        let captured: Values =
            node.reads().filter_map(|name| Some((name.clone(), values.get(name)?.clone()))).collect();
        let (device, body) = (run.device, &bodies[0]);
        let waiting = run.waiting;
        let mut subgraph = Subgraph { node, body, captured, run };
        let iteration = Iteration { device, results: &body.declared, waiting, body: &mut subgraph };
        match &node.control {
            Some(Control::Loop { .. }) => iteration.repeat(&operands[..body.formal.len()]).await,
            Some(Control::Scan { inputs, outputs, .. }) => {
                iteration.scan(&operands[..body.formal.len()], inputs, outputs).await
            }
            Some(Control::If) | None => {
                let Some(&Some(condition)) = operands.first() else {
                    bail!(Format, "it lacks its condition")
                };
                bodies[usize::from(condition.read_scalar(waiting).await? == 0.0)]
                    .run(subgraph.captured, subgraph.run)
                    .await
            }
        }
    }
}

/// The body of a `Loop` or a `Scan`, within one run of its node.
struct Subgraph<'a, 'b> {
    node: &'a Node,
    body: &'a Body,
    captured: Values,
    run: &'a mut Run<'b>,
}

impl Iterate for Subgraph<'_, '_> {
    fn iterate(&mut self, arguments: Vec<Value>) -> Boxed<'_, Vec<Value>> {
        Box::pin(async {
            let Self { node, body, captured, run } = self;
            run.iterations += u64::from(matches!(node.control, Some(Control::Loop { .. })));
            if run.iterations > run.loop_limit {
                bail!(Limit, "the run exceeds the loop limit of {} iterations", run.loop_limit);
            }
            let mut values = captured.clone();
            values.extend(body.formal.iter().cloned().zip(arguments));
            body.run(values, run).await
        })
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
        if node.control.is_some() || !node.reads().all(|name| constants.contains_key(name)) {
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
