//! Operators that the caller implements.

use std::sync::Arc;

use super::{
    ops::{Call, Kernel},
    port::ElementType,
    proto::{self, Attribute},
    value::Value,
};
use crate::{
    DType, Tensor,
    error::{Error, ErrorKind, Result, bail},
};

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Function = Arc<dyn Fn(&Node<'_>) -> Result<Vec<Tensor>, Failure> + Send + Sync>;

/// A node of a [custom operator](super::ModelBuilder::operator): its inputs and its attributes.
///
/// The methods for attributes give `None` if the node has none of that name and type.
#[derive(Debug)]
pub struct Node<'a> {
    inputs: Vec<Option<Tensor>>,
    attributes: &'a [Attribute],
}

impl Node<'_> {
    /// Every input, with `None` for an optional one that is left out.
    pub fn inputs(&self) -> &[Option<Tensor>] {
        &self.inputs
    }

    /// The input at this position.
    ///
    /// # Errors
    /// If the node leaves it out.
    pub fn input(&self, position: usize) -> Result<&Tensor> {
        self.inputs
            .get(position)
            .and_then(Option::as_ref)
            .map_or_else(|| bail!(Format, "it lacks input {position}"), Ok)
    }

    /// An integer attribute.
    pub fn int(&self, name: &str) -> Option<i64> {
        Some(self.attribute(name, Attribute::INT)?.i())
    }

    /// A list of integers.
    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        Some(&self.attribute(name, Attribute::INTS)?.ints)
    }

    /// A float attribute.
    pub fn float(&self, name: &str) -> Option<f32> {
        Some(self.attribute(name, Attribute::FLOAT)?.f())
    }

    /// A list of floats.
    pub fn floats(&self, name: &str) -> Option<&[f32]> {
        Some(&self.attribute(name, Attribute::FLOATS)?.floats)
    }

    /// A string attribute, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(&self.attribute(name, Attribute::STRING)?.s).ok()
    }

    fn attribute(&self, name: &str, kind: i32) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name && attribute.kind == kind)
    }
}

pub(super) fn kernel(function: &Function, node: &proto::Node) -> Kernel {
    let (function, attributes) = (Arc::clone(function), node.attribute.clone());
    Box::new(move |call: &Call<'_>| {
        let inputs = call.inputs.iter().map(|x| x.map(Value::plain).transpose()).collect::<Result<_>>()?;
        let results = function(&Node { inputs, attributes: &attributes }).map_err(|failure| match failure
            .downcast::<Error>(
        ) {
            Ok(error) => *error,
            Err(other) => Error::new(ErrorKind::InvalidArgument, other),
        })?;
        let takes_int32 = call.inputs.iter().flatten().any(|x| x.ty == ElementType::I32);
        let value = |y: Tensor| {
            call.device.check_same("the model and a result", y.device())?;
            let ty = match y.dtype() {
                _ if y.quant().is_some() => ElementType::F32,
                DType::F32 => ElementType::F32,
                DType::F16 => ElementType::F16,
                DType::I8 => ElementType::I8,
                DType::U8 => ElementType::U8,
                DType::Bool => ElementType::Bool,
                DType::I32 if takes_int32 => ElementType::I32,
                DType::I32 => ElementType::I64,
            };
            Value::new(ty, y)
        };
        results.into_iter().map(value).collect()
    })
}
