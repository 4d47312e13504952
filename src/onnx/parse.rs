//! From the bytes of a file to its ports and its graph. Nothing here needs a GPU.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
};

use prost::{Message as _, bytes::Bytes};

use super::{
    functions,
    graph::{Builder, Graph, Options},
    lower::lower,
    metadata::Metadata,
    port::Port,
    prepare::prepare,
    proto::{self, domain},
    types, wire,
};
use crate::{
    error::{Result, bail},
    platform::file,
};

pub(super) struct Parsed {
    pub metadata: Metadata,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub graph: Graph,
    /// Whether the graph takes the count of runs after its `inputs`.
    pub is_random: bool,
    /// Everything that keeps the model from running.
    pub unsupported: BTreeSet<String>,
}

pub(super) fn read(path: &Path, options: &Options) -> Result<Parsed> {
    parse(file::read(path)?.into(), &path.display().to_string(), options)
}

/// `origin` is what errors call the file.
pub(super) fn parse(bytes: Bytes, origin: &str, options: &Options) -> Result<Parsed> {
    let (mut graph, model) = decode(bytes, origin)?;
    let metadata = Metadata::new(&model, &graph);
    // An input that has an initializer is a constant, even if nothing reads it.
    let constants: HashSet<String> = graph.tensors().map(|tensor| tensor.name.clone()).collect();
    functions::inline(&mut graph, &model.functions)?;
    let is_random = lower(&mut graph)?;
    prepare(&mut graph, origin)?;
    graph.input.retain(|info| !constants.contains(&info.name));
    types::declare_outputs(&mut graph);

    let mut unsupported = BTreeSet::new();
    let mut ports = |infos: &[proto::ValueInfo], side: &str| -> Vec<Port> {
        let port = |info: &proto::ValueInfo| {
            Port::new(info)
                .map_err(|error| unsupported.insert(format!("{side} {:?}: {}", info.name, error.message())))
                .ok()
        };
        infos.iter().filter_map(port).collect()
    };
    let (inputs, outputs) = (
        ports(&graph.input[..graph.input.len() - usize::from(is_random)], "input"),
        ports(&graph.output, "output"),
    );

    // A function may use a domain that the model does not import. Where both do, the model's version wins.
    let imports =
        model.functions.iter().flat_map(|function| &function.opset_import).chain(&model.opset_import);
    let opsets = imports.map(|opset| (domain(&opset.domain).to_owned(), opset.version)).collect();
    let mut builder = Builder { options, opsets, unsupported };
    let graph = builder.graph(graph, 0, &HashMap::new());
    Ok(Parsed { metadata, inputs, outputs, graph, is_random, unsupported: builder.unsupported })
}

pub(super) fn decode(bytes: Bytes, origin: &str) -> Result<(proto::Graph, proto::Model)> {
    wire::check_size(&bytes, origin)?;
    match proto::Model::decode(bytes.clone()).map(|mut model| (model.graph.take(), model)) {
        Ok((Some(graph), model)) if !model.opset_import.is_empty() => Ok((graph, model)),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            bail!(Format, "{origin} is a Git LFS pointer, not the model; run `git lfs pull`")
        }
        _ if bytes.trim_ascii_start().starts_with(b"<") => {
            bail!(Format, "{origin} is a web page, not an ONNX model")
        }
        Ok(_) => bail!(
            Format,
            "{origin} ({} bytes) is not a whole ONNX model: it lacks a graph or an operator set",
            bytes.len()
        ),
        Err(error) => {
            let problem =
                wire::cut_off_at(&bytes).map_or(error.to_string(), |place| format!("it ends {place}"));
            bail!(Format, "{origin} ({} bytes) is not a whole ONNX model: {problem}", bytes.len())
        }
    }
}
