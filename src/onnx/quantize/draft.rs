//! A model that is being edited, and is then encoded again.

use std::{collections::HashSet, path::Path};

use prost::{Message as _, bytes::Bytes};

use crate::{
    Device,
    error::{Result, bail},
    onnx::{
        data::Loader,
        functions,
        model::Model,
        parse::decode,
        proto::{self, Attribute, Graph, Node, Opset, Tensor, TensorType, Type, ValueInfo},
    },
    platform::file,
};

/// The first version of the format in which an initializer need not be an input, and which has opset 13.
const IR_VERSION: i64 = 7;

#[derive(Clone)]
pub(super) struct Draft {
    pub device: Device,
    /// Every initializer holds its own bytes.
    pub graph: Graph,
    /// The rest of the file.
    header: proto::Model,
}

impl Draft {
    /// Returns the size of the file too, with its external data.
    pub fn read(device: &Device, path: &Path) -> Result<(Self, u64)> {
        let bytes = Bytes::from(file::read(path)?);
        let (mut graph, mut header) = decode(bytes.clone(), &path.display().to_string())?;
        functions::inline(&mut graph, &header.functions)?;
        let imports =
            std::mem::take(&mut header.functions).into_iter().flat_map(|function| function.opset_import);
        header.ir_version = header.ir_version.max(IR_VERSION);
        let external = inline_data(&mut graph, Loader { device, file: Some(path) })?;
        let mut draft = Self { device: device.clone(), graph, header };
        imports.for_each(|opset| draft.import(&opset.domain, opset.version));
        draft.hoist_weights();
        Ok((draft, bytes.len() as u64 + external))
    }

    /// Makes initializers of the weights that exporters put in `Constant` nodes, or share through `Identity` nodes.
    fn hoist_weights(&mut self) {
        let Graph { node: nodes, initializer, input, output, .. } = &mut self.graph;
        input.retain(|info| initializer.iter().all(|tensor| tensor.name != info.name));
        nodes.retain(|node| {
            let value = match (&node.input[..], &node.attribute[..]) {
                ([], [value]) if node.is("Constant") => value.t.as_ref(),
                ([source], []) if node.is("Identity") => {
                    initializer.iter().find(|tensor| tensor.name == *source)
                }
                _ => None,
            };
            let name = node.output.first().filter(|&name| output.iter().all(|info| info.name != *name));
            let hoisted = value.zip(name).map(|(value, name)| Tensor { name: name.clone(), ..value.clone() });
            hoisted.map(|tensor| initializer.push(tensor)).is_none()
        });
    }

    /// The version of the default domain.
    pub fn opset(&mut self) -> Option<&mut i64> {
        self.header
            .opset_import
            .iter_mut()
            .find(|opset| proto::domain(&opset.domain).is_empty())
            .map(|opset| &mut opset.version)
    }

    /// Imports a domain, unless the model has it already.
    pub fn import(&mut self, domain: &str, version: i64) {
        if self.header.opset_import.iter().all(|opset| proto::domain(&opset.domain) != proto::domain(domain))
        {
            self.header.opset_import.push(Opset { domain: domain.to_owned(), version });
        }
    }

    pub fn quantized_node(&self) -> Option<&Node> {
        fn find(graph: &Graph) -> Option<&Node> {
            let marks = ["uantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention"];
            let own = graph.node.iter().find(|node| marks.iter().any(|mark| node.op_type.contains(mark)));
            own.or_else(|| graph.node.iter().flat_map(Node::subgraphs).find_map(find))
        }
        find(&self.graph)
    }

    pub fn constant(&self, name: &str) -> Option<&Tensor> {
        self.graph.initializer.iter().find(|tensor| tensor.name == name)
    }

    /// The initializer of this name, if it is `f32` and not empty.
    pub fn weights(&self, name: &str) -> Option<&Tensor> {
        self.constant(name).filter(|tensor| tensor.data_type == Tensor::FLOAT && !tensor.dims.contains(&0))
    }

    /// The one node that reads a value, unless the value is an output too.
    pub fn sole_reader(&self, name: &str) -> Option<&Node> {
        let mut readers = self.graph.node.iter().filter(|node| reads(node).any(|input| input == name));
        readers.next().filter(|_| readers.next().is_none() && !self.is_output(name))
    }

    pub fn is_output(&self, name: &str) -> bool {
        self.graph.output.iter().any(|info| info.name == name)
    }

    /// Adds an initializer, unless one has the name already, and returns the name.
    pub fn add<T: bytemuck::Pod>(
        &mut self,
        name: String,
        data_type: i32,
        dims: &[i64],
        values: &[T],
    ) -> String {
        if self.constant(&name).is_none() {
            self.graph.initializer.push(Tensor { name: name.clone(), ..tensor(data_type, dims, values) });
        }
        name
    }

    /// The same graph with these `f32` values as its outputs.
    pub fn showing(mut self, names: impl IntoIterator<Item = String>) -> Self {
        let kind = Type { tensor: Some(TensorType { elem_type: Tensor::FLOAT, shape: None }) };
        self.graph.output =
            names.into_iter().map(|name| ValueInfo { name, kind: Some(kind.clone()) }).collect();
        self
    }

    /// The file, without the initializers that nothing reads.
    pub fn encode(self) -> Result<Vec<u8>> {
        let Self { mut graph, header, .. } = self;
        let read: HashSet<String> = graph
            .node
            .iter()
            .flat_map(reads)
            .chain(graph.output.iter().map(|info| &info.name))
            .cloned()
            .collect();
        graph.initializer.retain(|tensor| read.contains(&tensor.name));
        let model = proto::Model { graph: Some(graph), ..header };
        if model.encoded_len() > i32::MAX as usize {
            bail!(
                Limit,
                "the model takes {} bytes, and one ONNX file holds at most 2 GiB",
                model.encoded_len()
            );
        }
        Ok(model.encode_to_vec())
    }

    pub fn load(self) -> Result<Model> {
        Model::from_bytes(&self.device.clone(), self.encode()?)
    }
}

/// What a node reads, within its subgraphs too.
fn reads(node: &Node) -> Box<dyn Iterator<Item = &String> + '_> {
    let within = node.subgraphs().flat_map(|graph| {
        graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|info| &info.name))
    });
    Box::new(node.input.iter().chain(within))
}

/// Moves external data into its tensors, and returns its size.
fn inline_data(graph: &mut Graph, loader: Loader<'_>) -> Result<u64> {
    let mut bytes = 0;
    for subgraph in graph.node.iter_mut().flat_map(Node::subgraphs_mut) {
        bytes += inline_data(subgraph, loader)?;
    }
    let attributes = graph
        .node
        .iter_mut()
        .flat_map(|node| &mut node.attribute)
        .filter_map(|attribute| attribute.t.as_mut());
    for tensor in
        attributes.chain(&mut graph.initializer).filter(|tensor| tensor.data_location == Tensor::EXTERNAL)
    {
        (tensor.raw_data, tensor.data_location) = (loader.bytes(tensor)?, 0);
        tensor.external_data.clear();
        bytes += tensor.raw_data.len() as u64;
    }
    Ok(bytes)
}

pub(super) fn floats(tensor: &Tensor) -> Vec<f32> {
    if tensor.raw_data.is_empty() {
        tensor.float_data.clone()
    } else {
        bytemuck::pod_collect_to_vec(&tensor.raw_data)
    }
}

pub(super) fn tensor<T: bytemuck::Pod>(data_type: i32, dims: &[i64], values: &[T]) -> Tensor {
    Tensor {
        data_type,
        dims: dims.into(),
        raw_data: Bytes::copy_from_slice(bytemuck::cast_slice(values)),
        ..Tensor::default()
    }
}

/// A node of one result, which it is named after.
pub(super) fn node(op_type: &str, inputs: &[&str], output: &str, attribute: Vec<Attribute>) -> Node {
    let input = inputs.iter().map(|&name| name.to_owned()).collect();
    Node {
        op_type: op_type.into(),
        name: output.into(),
        input,
        output: vec![output.into()],
        attribute,
        ..Node::default()
    }
}
