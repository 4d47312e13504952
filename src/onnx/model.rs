//! The public face of a loaded model.

use std::{
    fmt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
};

use super::{
    body::{Body, Run},
    data::Loader,
    evaluate::Values,
    graph::Options,
    lower::RUN_COUNT,
    metadata::Metadata,
    overflow,
    parse::{Parsed, parse, read},
    port::{ElementType, Port},
    segment::Invocation,
    value::Value,
    waiting::Waiting,
};
use crate::{
    Device, Profile, Tensor,
    error::{Result, bail, during, ensure},
    platform::time::block_on,
};

/// An ONNX model on a device.
///
/// The first run with each set of input shapes traces a [`Program`](crate::Program). The last 256 are kept, or
/// fewer if their activations exceed 2 GiB. They share those buffers, and one copy of the packed weights. Once a length has
/// varied, as a text's or a decoder's past does, one padded program serves a range of lengths. A value that decides
/// a shape, such as the axes of a reduction, is read back on every run, and selects the program too. Where the
/// GPU computes such a value, or where there is control flow, the model runs as several programs. Clones share
/// the model, and may run it from any thread.
///
/// A model that runs on the tensors of a trace becomes part of that program, along with the work before and after it.
/// Such a model may have no random operator, and no size or condition that depends on those tensors' values.
#[derive(Clone)]
pub struct Model {
    loaded: Arc<Loaded>,
    loop_limit: u64,
}

const DEFAULT_LOOP_LIMIT: u64 = 100_000;

struct Loaded {
    device: Device,
    metadata: Metadata,
    inputs: Vec<Port>,
    outputs: Arc<[Port]>,
    /// The inputs whose `int64` values may be saturated at the low end of `i32`, and those at the high end.
    saturable: [Vec<String>; 2],
    /// The runs that have started, if the model has random operators.
    runs: Option<AtomicI32>,
    body: Body,
}

/// What a model file declares, and whether tensor8 can run it. Reading one needs no GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The inputs whose types are supported.
    pub inputs: Vec<Port>,
    /// The outputs, likewise.
    pub outputs: Vec<Port>,
    /// Each operator, attribute and type that keeps the model from loading.
    pub unsupported: Vec<String>,
}

impl Summary {
    /// Reads a model file.
    ///
    /// # Errors
    /// If the file cannot be read, or is not a whole and consistent ONNX model.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let Parsed { inputs, outputs, unsupported, .. } =
            during("Summary::read", || read(path.as_ref(), &Options::default()))?;
        Ok(Self { inputs, outputs, unsupported: unsupported.into_iter().collect() })
    }
}

impl Model {
    /// Loads a file, and uploads its weights. External data must lie within the file's folder or, if the file is a
    /// link, in the folder that it leads to.
    ///
    /// # Errors
    /// If the file cannot be read or is not a whole and consistent model. If the model needs what tensor8 lacks,
    /// the error is [`Unsupported`](crate::ErrorKind::Unsupported), and lists all of that.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        during("Model::load", || Self::new(device, read(path, &Options::default())?, Some(path)))
    }

    /// As [`load`](Self::load), for the contents of a file that has no external data.
    pub fn from_bytes(device: &Device, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        during("Model::from_bytes", || {
            Self::new(device, parse(bytes.into().into(), "the data", &Options::default())?, None)
        })
    }

    pub(super) fn new(device: &Device, parsed: Parsed, file: Option<&Path>) -> Result<Self> {
        let Parsed { metadata, inputs, outputs, graph, is_random, unsupported } = parsed;
        if !unsupported.is_empty() {
            bail!(
                Unsupported,
                "the model needs what tensor8 does not support: {}",
                Vec::from_iter(unsupported).join("; ")
            );
        }
        let (saturable, body) = (overflow::saturable(&graph), Body::load(graph, Loader { device, file })?);
        let (outputs, runs) = (outputs.into(), is_random.then(AtomicI32::default));
        let loaded = Loaded { device: device.clone(), metadata, inputs, outputs, saturable, runs, body };
        Ok(Self { loaded: Arc::new(loaded), loop_limit: DEFAULT_LOOP_LIMIT })
    }

    /// The same model, with a limit on the iterations that all its `Loop` nodes may make in one run. A run that exceeds
    /// it fails with [`Limit`](crate::ErrorKind::Limit). The default is 100,000.
    #[must_use]
    pub fn loop_limit(self, iterations: u64) -> Self {
        Self { loop_limit: iterations, ..self }
    }

    /// The inputs, in the model's order. One that has a default value counts as a constant, and is not listed.
    pub fn inputs(&self) -> &[Port] {
        &self.loaded.inputs
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> &[Port] {
        &self.loaded.outputs
    }

    /// What the file says of itself.
    pub fn metadata(&self) -> &Metadata {
        &self.loaded.metadata
    }

    /// As [`Tensor::from_i64`], for the input of this name. It also takes values beyond `i32` if the model uses them
    /// only as the ends of a `Slice` or as a bound of a `Clip`, where `i64::MAX` means "no end".
    ///
    /// # Errors
    /// If any other value does not fit, or if the shape does not hold the values.
    pub fn input_from_i64(&self, name: &str, values: &[i64], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let [low, high] =
            self.loaded.saturable.each_ref().map(|inputs| inputs.iter().any(|input| input == name));
        let (low, high) =
            (if low { i32::MIN.into() } else { i64::MIN }, if high { i32::MAX.into() } else { i64::MAX });
        during("Model::input_from_i64", || match values.iter().all(|value| (low..=high).contains(value)) {
            true => Tensor::from_i64(&self.loaded.device, values, shape),
            false => Tensor::from_i64(
                &self.loaded.device,
                &Vec::from_iter(values.iter().map(|&value| value.clamp(low, high))),
                shape,
            ),
        })
    }

    /// Queues a run on a tensor for each input, and returns the outputs without waiting for them. It waits only where
    /// the host needs a result: a size, a condition, or the proof that `int64` arithmetic stayed within 32 bits.
    ///
    /// # Errors
    /// If an input is missing, unknown, or not of its declared type and shape, or if a node cannot take the
    /// shapes or the values that reach it. The error names the node.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Outputs> {
        let tensors = blame(
            "Model::run",
            block_on(self.loaded.run(inputs, self.loop_limit, Waiting::Block, &mut drop)),
        )?;
        Ok(Outputs { ports: Arc::clone(&self.loaded.outputs), tensors })
    }

    /// As [`run`](Self::run), but it awaits the results that the host needs. In a browser only this runs a model that
    /// has any.
    pub async fn run_async<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Outputs> {
        let tensors = self.loaded.run(inputs, self.loop_limit, Waiting::Await, &mut drop).await;
        Ok(Outputs { ports: Arc::clone(&self.loaded.outputs), tensors: blame("Model::run_async", tensors)? })
    }

    /// As [`Program::profile`](crate::Program::profile), for a run on these inputs. Of a model that runs as several
    /// programs, it profiles the one with the most dispatches.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Profile> {
        let profile = |Invocation { program, inputs, .. }| program.profile(&inputs);
        blame("Model::profile", self.largest_invocation(inputs).and_then(profile))
    }

    /// Runs the model, and returns the program with the most dispatches.
    pub(crate) fn largest_invocation<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Invocation> {
        let mut invocations = Vec::new();
        block_on(
            self.loaded
                .run(inputs, self.loop_limit, Waiting::Block, &mut |invocation| invocations.push(invocation)),
        )?;
        let largest = invocations.into_iter().max_by_key(|invocation| invocation.program.dispatch_count());
        largest.map_or_else(|| bail!(InvalidArgument, "the model computes nothing for these inputs"), Ok)
    }
}

/// Names the operation in an error. Running the work inside [`during`] would also give that name to every node of
/// a profile.
fn blame<T>(operation: &'static str, result: Result<T>) -> Result<T> {
    during(operation, || result)
}

impl Loaded {
    fn in_order<'a>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Vec<&'a Tensor>> {
        let mut given = vec![None; self.inputs.len()];
        for (name, x) in named {
            let name = name.as_ref();
            let Some(position) = self.inputs.iter().position(|port| port.name == name) else {
                bail!(
                    InvalidArgument,
                    "the model has no input {name:?}; it takes {:?}",
                    self.inputs.iter().map(|port| &port.name).collect::<Vec<_>>()
                );
            };
            ensure!(given[position].replace(x).is_none(), "input {name:?} is given twice");
            self.device.check_same(&format!("the model and input {name:?}"), x.device())?;
            self.inputs[position].check(x)?;
        }
        let present = |(port, x): (&Port, Option<&'a Tensor>)| {
            x.map_or_else(|| bail!(InvalidArgument, "missing input {port}"), Ok)
        };
        self.inputs.iter().zip(given).map(present).collect()
    }

    async fn run<'a>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
        loop_limit: u64,
        waiting: Waiting,
        observe: &mut (dyn FnMut(Invocation) + Send),
    ) -> Result<Vec<Tensor>> {
        let input = |(port, x): (&Port, &Tensor)| {
            let x = if x.quant().is_some() { x.without_quant()? } else { x.clone() };
            Ok((port.name.clone(), Value::new(port.element_type, x)?))
        };
        let mut values: Values =
            self.inputs.iter().zip(self.in_order(named)?).map(input).collect::<Result<_>>()?;
        if let Some(runs) = &self.runs {
            if values.values().any(Value::is_traced) {
                bail!(Unsupported, "the model draws random numbers, which a trace would freeze");
            }
            let count = Tensor::from_slice(&self.device, &[runs.fetch_add(1, Ordering::Relaxed)], [])?;
            values.insert(RUN_COUNT.to_owned(), Value::new(ElementType::I32, count)?);
        }
        let mut run = Run { device: &self.device, waiting, observe, iterations: 0, loop_limit };
        let results = self.body.run(values, &mut run).await?;
        let output = |(port, value): (&Port, Value)| {
            if value.ty != port.element_type {
                bail!(Format, "the model computes {} for output {port}", value.ty);
            }
            value.plain()
        };
        self.outputs.iter().zip(results).map(output).collect()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.loaded.inputs)
            .field("outputs", &self.loaded.outputs)
            .finish_non_exhaustive()
    }
}

/// The outputs of one run, by name, or as a slice in the model's order.
#[derive(Clone, Debug)]
pub struct Outputs {
    ports: Arc<[Port]>,
    tensors: Vec<Tensor>,
}

impl Outputs {
    /// The output of this name.
    ///
    /// # Errors
    /// If the model has none.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        during("Outputs::get", || match self.ports.iter().position(|port| port.name == name) {
            Some(position) => Ok(&self.tensors[position]),
            None => bail!(
                InvalidArgument,
                "the model has no output {name:?}; it gives {:?}",
                self.ports.iter().map(|port| &port.name).collect::<Vec<_>>()
            ),
        })
    }
}

impl std::ops::Deref for Outputs {
    type Target = [Tensor];

    fn deref(&self) -> &[Tensor] {
        &self.tensors
    }
}
