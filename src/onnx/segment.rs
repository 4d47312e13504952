//! Runs the nodes of one stage. It keeps a program for each set of input shapes, or for each bucket of a length that varies.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{
    checks::{self, Checks},
    evaluate::{Values, evaluate, find},
    graph::Node,
    lengths::{Bucket, History, Signature},
    padded::{self, Growth, Scope},
    port::ElementType,
    value::Value,
    waiting::Waiting,
};
use crate::{
    Device, Program, Spec, Tensor,
    error::{Result, bail},
    lru::LruCache,
};

/// The bounds of a segment's cache of programs. Each counts for the buffers that it could not share with earlier ones.
const PROGRAMS_KEPT: u64 = 256;
const ACTIVATION_BYTES_KEPT: u64 = 2 << 30;

/// A program, and the tensors to run it on.
pub(crate) struct Invocation {
    pub program: Program<Vec<Tensor>>,
    pub inputs: Vec<Tensor>,
    #[cfg(feature = "__internals")]
    pub is_padded: bool,
}

pub(super) struct Segment {
    nodes: Vec<Node>,
    /// Each with whether the host must know its values.
    inputs: Vec<(String, bool)>,
    /// Each with whether it must be a tensor even if the host knows its values, as a model's output must.
    outputs: Vec<(String, bool)>,
    /// `None` for a bucket that cannot be padded.
    programs: LruCache<Key, Option<Arc<Compiled>>>,
    history: History,
    /// Whether a padded trace has shown that padding adds little work.
    is_cheap_to_pad: AtomicBool,
}

/// The signature that a program is traced for and, if it is padded, the shortest one that it serves.
type Key = (Signature, Option<Signature>);

struct Compiled {
    program: Program<Vec<Tensor>>,
    /// One for each output of the segment.
    sources: Vec<(Source, Growth)>,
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
        let programs = LruCache::new(ACTIVATION_BYTES_KEPT, PROGRAMS_KEPT);
        Self { nodes, inputs, outputs, programs, history: History::default(), is_cheap_to_pad: false.into() }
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
        let (mut signature, mut known, mut traced, mut tensors) =
            (Signature::default(), Values::new(), Vec::new(), Vec::new());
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
            signature.push(value.ty, value.shape(), numbers.as_deref());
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

        let (key, mut shortfall) = ((signature, None), None);
        let mut found = self.programs.get(&key).flatten();
        if found.is_none() {
            for bucket in self.history.buckets(&key.0, self.is_cheap_to_pad.load(Ordering::Relaxed)) {
                if let Some(compiled) = self.padded_program(device, constants, &bucket)? {
                    tensors = padded::pad(&tensors, compiled.program.inputs(), bucket.shortfall)?;
                    (found, shortfall) = (Some(compiled), Some(bucket.shortfall));
                    break;
                }
            }
        }
        if found.is_none() {
            found =
                self.cached(&key, || self.trace(device, constants, known, &traced, &tensors).map(Some))?;
        }
        let (compiled, unused) = (found.expect("only a padded trace is refused"), shortfall.unwrap_or(0));

        let mut results = compiled.program.run(&tensors)?.into_iter();
        for ((name, _), (source, growth)) in self.outputs.iter().zip(&compiled.sources) {
            let value = match source {
                &Source::Program(ty) => {
                    Value::new(ty, growth.crop(results.next().expect("the program has this output"), unused)?)
                }
                Source::Host(value) => growth.shrink(value, unused),
            };
            values.insert(name.clone(), value?);
        }
        for flags in results {
            checks::verify(&flags, &compiled.messages, waiting).await?;
        }
        observe(Invocation {
            program: compiled.program.clone(),
            inputs: tensors,
            #[cfg(feature = "__internals")]
            is_padded: shortfall.is_some(),
        });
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

    fn cached(
        &self,
        key: &Key,
        trace: impl FnOnce() -> Result<Option<Compiled>>,
    ) -> Result<Option<Arc<Compiled>>> {
        let bytes = |compiled: &Option<Arc<Compiled>>| {
            compiled.as_ref().map_or(0, |compiled| compiled.program.own_activation_bytes())
        };
        self.programs.get_or_insert(key, || Ok(trace()?.map(Arc::new)), bytes)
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
        self.compile(&Vec::from_iter(tensors.iter().map(Tensor::spec)), |inputs, checks| {
            for (&(name, ty), x) in traced.iter().zip(inputs) {
                values.insert(name.clone(), Value::new(ty, x.clone())?);
            }
            for node in &self.nodes {
                values.extend(evaluate(device, node, [&values, constants], checks)?);
            }
            let output = |name: &str| find(name, [&values, constants]).map(|x| (x.clone(), Growth::none(x)));
            self.outputs.iter().map(|(name, _)| output(name)).collect()
        })
    }

    /// `None` if a node cannot run padded. A fault of the model is left for the exact trace to report, with the run's own sizes.
    fn padded_program(
        &self,
        device: &Device,
        constants: &Values,
        bucket: &Bucket,
    ) -> Result<Option<Arc<Compiled>>> {
        let trace = || {
            self.compile(&padded::specs(device, &bucket.longest), |inputs, checks| {
                let names = Vec::from_iter(self.inputs.iter().map(|(name, _)| name));
                let mut scope = Scope::new((device, constants, checks), &names, bucket, inputs)?;
                self.nodes.iter().try_for_each(|node| scope.evaluate(node))?;
                self.is_cheap_to_pad.store(!scope.pads_layers, Ordering::Relaxed);
                self.outputs.iter().map(|(name, as_tensor)| scope.output(name, !as_tensor)).collect()
            })
        };
        let key = (bucket.longest.clone(), Some(bucket.shortest.clone()));
        self.cached(&key, || {
            Ok(trace()
                .inspect_err(|error| log::info!("a bucket of lengths cannot be padded: {}", error.message()))
                .ok())
        })
    }

    /// `function` gives the segment's outputs for traced inputs.
    fn compile(
        &self,
        specs: &[Spec],
        function: impl FnOnce(&[Tensor], &Checks) -> Result<Vec<(Value, Growth)>>,
    ) -> Result<Compiled> {
        let (mut sources, mut messages) = (Vec::new(), Vec::new());
        let function = |inputs: &[Tensor]| -> Result<Vec<Tensor>> {
            let (checks, mut results) = (Checks::default(), Vec::new());
            for ((value, growth), (_, as_tensor)) in function(inputs, &checks)?.into_iter().zip(&self.outputs)
            {
                if value.known().is_some() && !as_tensor {
                    sources.push((Source::Host(value), growth));
                } else {
                    sources.push((Source::Program(value.ty), growth));
                    results.push(value.plain()?);
                }
            }
            let flags;
            (flags, messages) = checks.finish()?;
            Ok(results.into_iter().chain(flags).collect())
        };
        let others = self.programs.values();
        let program = Program::builder()
            .reassociate()
            .sharing(others.iter().flatten().map(|compiled| &compiled.program))
            .trace(specs, function)?;
        Ok(Compiled { program, sources, messages })
    }
}
