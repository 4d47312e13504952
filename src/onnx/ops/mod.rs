//! The operators, a file to each family. Each reads its attributes at load, and returns what a run calls.

mod arrange;
mod call;
mod conv;
mod elementwise;
mod index;
mod matmul;
mod normalize;
mod pool;
mod quant;
mod reduce;
mod resize;
mod shape;
mod window;

pub(super) use call::{Call, Output};

use super::{attributes::Attributes, value::Value};
use crate::error::Result;

pub(super) type Kernel = Box<dyn Fn(&Call<'_>) -> Result<Vec<Value>> + Send + Sync>;

pub(super) struct Operator {
    pub domain: &'static str,
    pub name: &'static str,
    pub build: fn(&mut Attributes) -> Result<Kernel>,
    /// The operands whose values the host must know.
    pub host_inputs: &'static [usize],
    /// The most results that it can give.
    pub outputs: usize,
    /// The opset from which its meaning is that of opset 7.
    pub unchanged_since: i64,
    /// Its limits, for the documentation.
    #[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the table of operators reads it"))]
    note: &'static str,
}

const fn op(name: &'static str, build: fn(&mut Attributes) -> Result<Kernel>) -> Operator {
    Operator { domain: "", name, build, host_inputs: &[], outputs: 1, unchanged_since: 7, note: "" }
}

impl Operator {
    const fn host(self, host_inputs: &'static [usize]) -> Self {
        Self { host_inputs, ..self }
    }

    const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    const fn since(self, unchanged_since: i64) -> Self {
        Self { unchanged_since, ..self }
    }

    const fn microsoft(self) -> Self {
        Self { domain: "com.microsoft", ..self }
    }

    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

const FAMILIES: [(&str, &[Operator]); 11] = [
    ("Convolution", conv::OPERATORS),
    ("Matrix products", matmul::OPERATORS),
    ("Quantization", quant::OPERATORS),
    ("Pooling", pool::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Normalization", normalize::OPERATORS),
    ("Elementwise", elementwise::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Moving elements", arrange::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Resizing", resize::OPERATORS),
];

pub(super) fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.into_iter().flat_map(|(_, operators)| operators)
}

/// The kernel of an operator with one result.
fn single(body: impl Fn(&Call<'_>) -> Result<Value> + Send + Sync + 'static) -> Result<Kernel> {
    Ok(Box::new(move |call| body(call).map(|result| vec![result])))
}

/// The table in `docs/onnx.md`.
#[cfg(feature = "__internals")]
pub(crate) fn table() -> String {
    let entry = |operator: &Operator| {
        let (mark, note) = (if operator.domain.is_empty() { "" } else { "\\*" }, operator.note);
        format!(
            "{}{mark}{}",
            operator.name,
            if note.is_empty() { String::new() } else { format!(" ({note})") }
        )
    };
    let row = |(family, operators): (&str, &[Operator])| {
        format!("| {family} | {} |\n", operators.iter().map(entry).collect::<Vec<_>>().join(", "))
    };
    format!("| Family | Operators |\n|---|---|\n{}", FAMILIES.map(row).concat())
}
