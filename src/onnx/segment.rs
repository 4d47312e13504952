//! Runs the nodes of one stage, and keeps a program for each set of input shapes that it has seen.

use std::sync::Arc;

use super::{
    checks::{self, Checks},
    evaluate::{Values, evaluate, find},
    graph::Node,
    port::ElementType,
    value::Value,
    waiting::Waiting,
};
use crate::{
    Device, Program, Tensor,
    error::{Result, bail},
    lru::LruCache,
};

/// The bounds of a segment's cache of programs. Each counts for the buffers that it could not share with earlier ones.
const PROGRAMS_KEPT: u64 = 256;
const ACTIVATION_BYTES_KEPT: u64 = 2 << 30;

/// A program, and the tensors to run it on.
pub(crate) type Invocation = (Program<Vec<Tensor>>, Vec<Tensor>);

pub(super) struct Segment {
    nodes: Vec<Node>,
    /// Each with whether the host must know its values.
    inputs: Vec<(String, bool)>,
    /// Each with whether it must be a tensor even if the host knows its values, as a model's output must.
    outputs: Vec<(String, bool)>,
    programs: LruCache<Key, Arc<Compiled>>,
}

/// The type and shape of each input, and the bits of its values if the host knows them.
type Key = Vec<(ElementType, Vec<usize>, Option<Vec<u64>>)>;

struct Compiled {
    program: Program<Vec<Tensor>>,
    /// One for each output of the segment.
    sources: Vec<Source>,
    /// The messages of the [`Checks`]. If there are any, the program's last output holds their flags.
    messages: Vec<String>,
}

enum Source {
    /// The program's next output.
    Program(ElementType),
    /// The host computed the value while tracing.
    Host(Value),
}

impl Segment {
    pub fn new(nodes: Vec<Node>, inputs: Vec<(String, bool)>, outputs: Vec<(String, bool)>) -> Self {
        Self { nodes, inputs, outputs, programs: LruCache::new(ACTIVATION_BYTES_KEPT, PROGRAMS_KEPT) }
    }

    /// Adds the segment's outputs to `values`, and tells `observe` what ran.
    pub async fn run(
        &self,
        device: &Device,
        constants: &Values,
        values: &mut Values,
        waiting: Waiting,
        observe: &mut (dyn FnMut(Invocation) + Send),
    ) -> Result<()> {
        let (mut key, mut known, mut traced, mut tensors) =
            (Key::new(), Values::new(), Vec::new(), Vec::new());
        for (name, on_host) in &self.inputs {
            let value = find(name, [values, constants])?;
            if *on_host && value.is_traced() {
                bail!(
                    Unsupported,
                    "the model needs the values of {name:?} on the host, and a trace has none"
                );
            }
            let numbers = if *on_host || value.known().is_some() {
                Some(value.read_numbers(waiting).await?)
            } else {
                None
            };
            let bits =
                numbers.as_ref().map(|numbers| numbers.iter().map(|number| number.to_bits()).collect());
            key.push((value.ty, value.shape().to_vec(), bits));
            if let Some(numbers) = numbers {
                known.insert(name.clone(), Value::host(device, value.ty, value.shape(), numbers)?);
            } else {
                traced.push((name, value.ty));
                tensors.push(value.plain()?);
            }
        }
        if tensors.iter().any(|x| x.real_array().is_err()) {
            return self.join_trace(device, constants, known, values);
        }
        if tensors.is_empty() {
            // A program needs an input, even if all its outputs are constants.
            tensors.push(Tensor::from_slice::<f32>(device, &[], [0])?);
        }

        let trace = || self.trace(device, constants, known, &traced, &tensors).map(Arc::new);
        let compiled =
            self.programs.get_or_insert(&key, trace, |compiled| compiled.program.own_activation_bytes())?;
        let mut results = compiled.program.run(&tensors)?.into_iter();
        for ((name, _), source) in self.outputs.iter().zip(&compiled.sources) {
            let value = match source {
                &Source::Program(ty) => Value::new(ty, results.next().expect("the program has this output"))?,
                Source::Host(value) => value.clone(),
            };
            values.insert(name.clone(), value);
        }
        for flags in results {
            checks::verify(&flags, &compiled.messages, waiting).await?;
        }
        observe((compiled.program.clone(), tensors));
        Ok(())
    }

    /// Adds the nodes to the caller's own trace. `known` holds the inputs that the host knows.
    fn join_trace(
        &self,
        device: &Device,
        constants: &Values,
        known: Values,
        values: &mut Values,
    ) -> Result<()> {
        let (checks, mut scope) = (Checks::default(), values.clone());
        scope.extend(known);
        for node in &self.nodes {
            scope.extend(evaluate(device, node, [&scope, constants], &checks)?);
        }
        for (name, _) in &self.outputs {
            values.insert(name.clone(), find(name, [&scope, constants])?.clone());
        }
        let (flags, messages) = checks.finish()?;
        flags.map_or(Ok(()), |flags| flags.forbid_in_every_run(messages))
    }

    /// `values` holds the inputs that the host knows. `traced` names the others, which are like `tensors`.
    fn trace(
        &self,
        device: &Device,
        constants: &Values,
        mut values: Values,
        traced: &[(&String, ElementType)],
        tensors: &[Tensor],
    ) -> Result<Compiled> {
        let (mut sources, mut messages) = (Vec::new(), Vec::new());
        let function = |inputs: &[Tensor]| -> Result<Vec<Tensor>> {
            for (&(name, ty), x) in traced.iter().zip(inputs) {
                values.insert(name.clone(), Value::new(ty, x.clone())?);
            }
            let (checks, mut results) = (Checks::default(), Vec::new());
            for node in &self.nodes {
                values.extend(evaluate(device, node, [&values, constants], &checks)?);
            }
            for (name, as_tensor) in &self.outputs {
                let value = find(name, [&values, constants])?;
                if value.known().is_some() && !as_tensor {
                    sources.push(Source::Host(value.clone()));
                } else {
                    sources.push(Source::Program(value.ty));
                    results.push(value.plain()?);
                }
            }
            let flags;
            (flags, messages) = checks.finish()?;
            Ok(results.into_iter().chain(flags).collect())
        };
        let program = Program::builder()
            .reassociate()
            .sharing(self.programs.values().iter().map(|compiled| &compiled.program))
            .trace(&Vec::from_iter(tensors.iter().map(Tensor::spec)), function)?;
        Ok(Compiled { program, sources, messages })
    }
}
