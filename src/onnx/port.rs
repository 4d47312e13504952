//! The types and shapes that a model declares for its inputs and outputs.

use std::fmt;

use super::proto;
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
};

/// The ONNX element types that tensor8 supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// `float`
    F32,
    /// `float16`
    F16,
    /// `int8`
    I8,
    /// `uint8`
    U8,
    /// `int32`
    I32,
    /// `int64`, which is `i32` on the device. [`Tensor::from_i64`] checks the range on the way there.
    I64,
    /// `bool`
    Bool,
    /// `double`, which only the values inside a model may be. It is `f32` on the device.
    #[doc(hidden)]
    F64,
}

impl ElementType {
    /// The type of a tensor that holds such elements.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::F64 => DType::F32,
            Self::F16 => DType::F16,
            Self::I8 => DType::I8,
            Self::U8 => DType::U8,
            Self::I32 | Self::I64 => DType::I32,
            Self::Bool => DType::Bool,
        }
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::F64)
    }

    pub(super) fn from_code(code: i64) -> Result<Self> {
        let name = match code {
            1 => return Ok(Self::F32),
            2 => return Ok(Self::U8),
            3 => return Ok(Self::I8),
            6 => return Ok(Self::I32),
            7 => return Ok(Self::I64),
            9 => return Ok(Self::Bool),
            10 => return Ok(Self::F16),
            11 => return Ok(Self::F64),
            4 => "uint16",
            5 => "int16",
            8 => "string",
            12 => "uint32",
            13 => "uint64",
            14 | 15 => "complex",
            16 => "bfloat16",
            17..=20 => "float8",
            21 => "uint4",
            22 => "int4",
            _ => bail!(Unsupported, "type number {code}"),
        };
        bail!(Unsupported, "type {name}")
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::I64 => f.pad("i64"),
            Self::F64 => f.pad("f64"),
            _ => self.dtype().fmt(f),
        }
    }
}

/// The declared size of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// This size and no other.
    Fixed(usize),
    /// Any size. The name is empty if the model gives none.
    Symbolic(String),
}

/// An input or an output of a model. It prints as `name: f32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its axes, unless the model leaves even their number open.
    pub shape: Option<Vec<Dim>>,
}

impl Port {
    pub(super) fn new(info: &proto::ValueInfo) -> Result<Self> {
        let Some(tensor) = info.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
            bail!(Unsupported, "a sequence, map or other type that is not a tensor");
        };
        let dim = |dim: &proto::Dimension| match dim.dim_value.map(usize::try_from) {
            Some(Ok(size)) => Dim::Fixed(size),
            _ => Dim::Symbolic(dim.dim_param.clone()),
        };
        let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
        match ElementType::from_code(tensor.elem_type.into())? {
            ElementType::F64 => bail!(Unsupported, "type double"),
            element_type => Ok(Self { name: info.name.clone(), element_type, shape }),
        }
    }

    pub(super) fn check(&self, x: &Tensor) -> Result<()> {
        let allows =
            |(dim, &size): (&Dim, &usize)| matches!(dim, Dim::Symbolic(_)) || *dim == Dim::Fixed(size);
        let fits = self
            .shape
            .as_ref()
            .is_none_or(|dims| dims.len() == x.shape().len() && dims.iter().zip(x.shape()).all(allows));
        ensure!(
            fits && x.dtype() == self.element_type.dtype(),
            "got {} {:?} for input {self}",
            x.dtype(),
            x.shape()
        );
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.element_type)?;
        let text = |dim: &Dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Symbolic(name) if name.is_empty() => "?".to_owned(),
            Dim::Symbolic(name) => name.escape_debug().to_string(),
        };
        match &self.shape {
            Some(dims) => write!(f, " [{}]", dims.iter().map(text).collect::<Vec<_>>().join(", ")),
            None => f.write_str(" of any shape"),
        }
    }
}
