//! An entry in the table of operators.

use super::call::Call;
use crate::{
    error::Result,
    onnx::{attributes::Attributes, value::Value},
};

pub(in crate::onnx) type Kernel = Box<dyn Fn(&Call<'_>) -> Result<Vec<Value>> + Send + Sync>;

pub(in crate::onnx) struct Operator {
    pub domain: &'static str,
    pub name: &'static str,
    pub build: fn(&mut Attributes) -> Result<Kernel>,
    /// The operands whose values the host must know.
    pub host_inputs: &'static [usize],
    /// The most results that it can give.
    pub outputs: usize,
    /// The first opset in which the operator means what it does in opset 7.
    pub unchanged_since: i64,
    /// Its limits, for the documentation.
    #[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the table of operators reads it"))]
    pub(super) note: &'static str,
}

pub(super) const fn op(name: &'static str, build: fn(&mut Attributes) -> Result<Kernel>) -> Operator {
    Operator { domain: "", name, build, host_inputs: &[], outputs: 1, unchanged_since: 7, note: "" }
}

impl Operator {
    pub(super) const fn host(self, host_inputs: &'static [usize]) -> Self {
        Self { host_inputs, ..self }
    }

    pub(super) const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    pub(super) const fn since(self, unchanged_since: i64) -> Self {
        Self { unchanged_since, ..self }
    }

    pub(super) const fn microsoft(self) -> Self {
        Self { domain: "com.microsoft", ..self }
    }

    pub(super) const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

/// The kernel of an operator with one result.
pub(super) fn single(body: impl Fn(&Call<'_>) -> Result<Value> + Send + Sync + 'static) -> Result<Kernel> {
    Ok(Box::new(move |call| body(call).map(|result| vec![result])))
}
