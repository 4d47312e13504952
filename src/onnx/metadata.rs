//! What a model file says of itself.

use std::collections::BTreeMap;

use super::proto;

/// The descriptive fields of a model file. Those that it leaves out are empty, and none affects a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote the file.
    pub producer: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    /// The model's documentation.
    pub description: String,
    /// The name of its graph.
    pub graph_name: String,
    /// The graph's documentation.
    pub graph_description: String,
    /// Whatever else the producer stored, such as class names.
    pub custom: BTreeMap<String, String>,
}

impl Metadata {
    /// Text that is not UTF-8 is no reason to refuse a model.
    pub(super) fn new(model: &proto::Model, graph: &proto::Graph) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            producer: text(&model.producer_name),
            domain: text(&model.domain),
            version: model.model_version,
            description: text(&model.doc_string),
            graph_name: text(&graph.name),
            graph_description: text(&graph.doc_string),
            custom: model.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
        }
    }
}
