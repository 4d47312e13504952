//! A loaded model, and the programs that it keeps for the shapes it has seen.

use std::{collections::HashSet, fmt, path::Path, sync::Arc};

use super::{
    data,
    evaluate::{Values, evaluate},
    graph::{Graph, Node},
    metadata::Metadata,
    port::Port,
    value::Value,
};
use crate::{
    Device, Profile, Program, Tensor,
    error::{Error, Result, bail, during, ensure},
    lru::LruCache,
    platform::file,
};

/// The bounds of a model's cache of programs, each of which holds the buffers for its activations.
const PROGRAMS_KEPT: u64 = 16;
const ACTIVATION_BYTES_KEPT: u64 = 2 << 30;

/// An ONNX model on a device.
///
/// The first run with each set of input shapes traces a [`Program`]. The last 16 are kept, or fewer if their
/// activations exceed 2 GiB, and they share one copy of the packed weights. An input that decides a shape, such as the axes of a reduction, is read back on
/// every run, and its values select the program too. Clones share the model, and may run it from any thread.
#[derive(Clone)]
pub struct Model(Arc<Loaded>);

struct Loaded {
    device: Device,
    metadata: Metadata,
    inputs: Vec<Port>,
    outputs: Arc<[Port]>,
    /// For each input, whether the host must know its values.
    on_host: Vec<bool>,
    constants: Values,
    /// Those that depend on an input.
    nodes: Vec<Node>,
    programs: LruCache<Key, Program<Vec<Tensor>>>,
}

/// The shape of each input, and its values if the host must know them.
type Key = Vec<(Vec<usize>, Vec<u64>)>;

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
        let Graph { inputs, outputs, unsupported, .. } = during("Summary::read", || read(path.as_ref()))?;
        Ok(Self { inputs, outputs, unsupported: unsupported.into_iter().collect() })
    }
}

fn read(path: &Path) -> Result<Graph> {
    Graph::parse(file::read(path)?.into(), &path.display().to_string())
}

impl Model {
    /// Loads a file, and uploads its weights. External data must lie within the file's folder.
    ///
    /// # Errors
    /// If the file cannot be read or is not a whole and consistent model. If the model needs what tensor8 lacks,
    /// the error is [`Unsupported`](crate::ErrorKind::Unsupported), and lists all of that.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        during("Model::load", || Self::new(device, read(path)?, Some(folder)))
    }

    /// As [`load`](Self::load), for the contents of a file that has no external data.
    pub fn from_bytes(device: &Device, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        during("Model::from_bytes", || {
            Self::new(device, Graph::parse(bytes.into().into(), "the data")?, None)
        })
    }

    fn new(device: &Device, graph: Graph, folder: Option<&Path>) -> Result<Self> {
        if !graph.unsupported.is_empty() {
            bail!(
                Unsupported,
                "the model needs what tensor8 does not support: {}",
                Vec::from_iter(graph.unsupported).join("; ")
            );
        }
        let for_host = graph.needed_by_host();
        let mut constants = Values::new();
        for tensor in &graph.initializers {
            let value = data::load(tensor, device, folder, for_host.contains(&tensor.name));
            let value = value.map_err(|error| {
                Error::new(error.kind(), format_args!("tensor {:?}: {}", tensor.name, error.message()))
            })?;
            constants.insert(tensor.name.clone(), value);
        }

        // What follows from constants alone is computed once, for every program to share.
        let mut nodes = Vec::new();
        for node in graph.nodes {
            if node.reads().all(|name| constants.contains_key(name)) {
                evaluate(device, &node, &Values::new(), &mut constants)?;
            } else {
                nodes.push(node);
            }
        }
        let used: HashSet<&String> =
            nodes.iter().flat_map(Node::reads).chain(graph.outputs.iter().map(|port| &port.name)).collect();
        constants.retain(|name, _| used.contains(name));

        let on_host = graph.inputs.iter().map(|port| for_host.contains(&port.name)).collect();
        let (inputs, outputs, programs) =
            (graph.inputs, graph.outputs.into(), LruCache::new(ACTIVATION_BYTES_KEPT, PROGRAMS_KEPT));
        Ok(Self(Arc::new(Loaded {
            device: device.clone(),
            metadata: graph.metadata,
            inputs,
            outputs,
            on_host,
            constants,
            nodes,
            programs,
        })))
    }

    /// The inputs, in the model's order. One that has a default value counts as a constant, and is not listed.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// What the file says of itself.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// Queues a run on a tensor for each input, and returns the outputs without waiting for them.
    ///
    /// # Errors
    /// If an input is missing, unknown, or not of its declared type and shape, or if a node cannot take the
    /// shapes that reach it. The error names the node.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Outputs> {
        let tensors =
            blame("Model::run", self.program(inputs).and_then(|(program, inputs)| program.run(&inputs)))?;
        Ok(Outputs { ports: Arc::clone(&self.0.outputs), tensors })
    }

    /// As [`Program::profile`], for a run on these inputs.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<Profile> {
        blame("Model::profile", self.program(inputs).and_then(|(program, inputs)| program.profile(&inputs)))
    }

    /// The program for these inputs, and what to run it on.
    pub(crate) fn program<'a>(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    ) -> Result<(Program<Vec<Tensor>>, Vec<Tensor>)> {
        let model = &*self.0;
        let (mut key, mut values, mut traced) = (Key::new(), Values::new(), Vec::new());
        for ((port, x), &on_host) in model.inputs.iter().zip(model.in_order(named)?).zip(&model.on_host) {
            let x = if x.quant().is_some() { x.without_quant()? } else { x.clone() };
            let numbers =
                if on_host { Value::new(port.element_type, x.clone())?.numbers()? } else { Vec::new() };
            key.push((x.shape().to_vec(), numbers.iter().map(|number| number.to_bits()).collect()));
            if on_host {
                values.insert(
                    port.name.clone(),
                    Value::host(&model.device, port.element_type, x.shape(), numbers)?,
                );
            } else {
                traced.push((port, x));
            }
        }
        let (ports, mut inputs): (Vec<&Port>, Vec<Tensor>) = traced.into_iter().unzip();
        if inputs.is_empty() {
            // A program needs an input, even if all its outputs are constants.
            inputs.push(Tensor::from_slice::<f32>(&model.device, &[], [0])?);
        }

        let function = |inputs: &[Tensor]| {
            for (port, x) in ports.iter().zip(inputs) {
                values.insert(port.name.clone(), Value::new(port.element_type, x.clone())?);
            }
            model.evaluate(values)
        };
        let trace = || {
            Program::builder()
                .reassociate()
                .trace(&inputs.iter().map(Tensor::spec).collect::<Vec<_>>(), function)
        };
        let program = model.programs.get_or_insert(&key, trace, |program| program.memory().activations)?;
        Ok((program, inputs))
    }
}

/// Unlike [`during`] around the work itself, leaves the nodes of a program the names of their own methods.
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

    fn evaluate(&self, mut values: Values) -> Result<Vec<Tensor>> {
        self.nodes.iter().try_for_each(|node| evaluate(&self.device, node, &self.constants, &mut values))?;
        let output = |port: &Port| match values.get(&port.name).or_else(|| self.constants.get(&port.name)) {
            Some(value) if value.ty == port.element_type => value.plain(),
            Some(value) => bail!(Format, "the model computes {} for output {port}", value.ty),
            None => bail!(Format, "nothing defines output {port}"),
        };
        self.outputs.iter().map(output).collect()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.0.inputs)
            .field("outputs", &self.0.outputs)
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
