//! A node's attributes. Reading one takes it, so whatever is left over was not understood.

use super::{port::ElementType, proto};
use crate::error::{Result, bail};

pub(super) struct Attributes {
    /// The version of the node's operator set.
    pub opset: i64,
    /// For each of the node's inputs, whether it is present.
    pub inputs: Vec<bool>,
    /// For each of the node's outputs, whether anything reads it.
    pub outputs: Vec<bool>,
    unread: Vec<proto::Attribute>,
}

impl Attributes {
    pub fn new(node: &proto::Node, opset: i64) -> Self {
        Self {
            opset,
            inputs: node.input.iter().map(|name| !name.is_empty()).collect(),
            outputs: node.output.iter().map(|name| !name.is_empty()).collect(),
            unread: node.attribute.clone(),
        }
    }

    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.unread.iter().map(|attribute| attribute.name.as_str())
    }

    fn take(&mut self, name: &str, kind: i32) -> Option<proto::Attribute> {
        let position =
            self.unread.iter().position(|attribute| attribute.name == name && attribute.kind == kind)?;
        Some(self.unread.remove(position))
    }

    pub fn int(&mut self, name: &str) -> Option<i64> {
        self.take(name, proto::Attribute::INT).map(|attribute| attribute.i())
    }

    pub fn flag(&mut self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    pub fn float(&mut self, name: &str) -> Option<f32> {
        self.take(name, proto::Attribute::FLOAT).map(|attribute| attribute.f())
    }

    pub fn ints(&mut self, name: &str) -> Option<Vec<i64>> {
        self.take(name, proto::Attribute::INTS).map(|attribute| attribute.ints)
    }

    pub fn floats(&mut self, name: &str) -> Option<Vec<f32>> {
        self.take(name, proto::Attribute::FLOATS).map(|attribute| attribute.floats)
    }

    pub fn tensor(&mut self, name: &str) -> Option<proto::Tensor> {
        self.take(name, proto::Attribute::TENSOR)?.t
    }

    pub fn graph(&mut self, name: &str) -> Option<proto::Graph> {
        self.take(name, proto::Attribute::GRAPH)?.g
    }

    /// Some exporters write an empty string for an attribute that they leave at its default.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let bytes = self.take(name, proto::Attribute::STRING)?.s;
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn texts(&mut self, name: &str) -> Option<Vec<String>> {
        let strings = self.take(name, proto::Attribute::STRINGS)?.strings;
        Some(strings.iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect())
    }

    /// A list of integers, where an empty one means the same as none.
    pub fn filled(&mut self, name: &str) -> Option<Vec<i64>> {
        self.ints(name).filter(|values| !values.is_empty())
    }

    /// An integer that must not be negative.
    pub fn size(&mut self, name: &str) -> Result<Option<usize>> {
        let checked =
            |value| usize::try_from(value).or_else(|_| bail!(Unsupported, "attribute {name} = {value}"));
        self.int(name).map(checked).transpose()
    }

    /// As [`filled`](Self::filled), for integers that must not be negative.
    pub fn sizes(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        let Some(values) = self.filled(name) else { return Ok(None) };
        values
            .iter()
            .map(|&value| usize::try_from(value))
            .collect::<Result<_, _>>()
            .map(Some)
            .or_else(|_| bail!(Unsupported, "attribute {name} = {values:?}"))
    }

    /// A type, unless the attribute is absent or 0.
    pub fn element_type(&mut self, name: &str) -> Result<Option<ElementType>> {
        self.int(name).filter(|&code| code != 0).map(ElementType::from_code).transpose()
    }

    /// What a text attribute selects. The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.text(name) else { return Ok(choices[0].1) };
        match choices.iter().find(|(text, _)| *text == given) {
            Some(&(_, chosen)) => Ok(chosen),
            None => bail!(Unsupported, "attribute {name} = {given:?}"),
        }
    }

    /// An integer attribute of which only the default is supported.
    pub fn only(&mut self, name: &str, default: i64) -> Result<()> {
        match self.int(name) {
            Some(value) if value != default => bail!(Unsupported, "attribute {name} = {value}"),
            _ => Ok(()),
        }
    }

    /// Attributes that, by the specification, have no effect on the supported types or outside training.
    pub fn without_effect(&mut self, names: &[&str]) {
        self.unread.retain(|attribute| !names.contains(&attribute.name.as_str()));
    }
}
