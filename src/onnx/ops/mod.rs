//! The operators, a file to each family. Each reads its attributes at load, and returns what a run calls.

mod activation;
mod arrange;
mod attention;
mod blocks;
mod call;
mod control;
mod conv;
mod einsum;
mod elementwise;
mod encoder;
mod index;
mod integer;
mod layer;
mod math;
mod matmul;
mod normalize;
mod operator;
mod pointwise;
mod pool;
mod quant;
mod random;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod sample;
mod select;
mod shape;
mod signal;
mod taps;
mod window;

pub(super) use call::{Call, Output, axis};
pub(super) use control::{Control, Scanned};
pub(super) use operator::{Kernel, Operator};

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Convolution", conv::OPERATORS),
    ("Matrix products", matmul::OPERATORS),
    ("Quantization", quant::OPERATORS),
    ("Pooling", pool::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Normalization", normalize::OPERATORS),
    ("Arithmetic and logic", elementwise::OPERATORS),
    ("Functions", math::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Moving elements", arrange::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Blocks and masks", blocks::OPERATORS),
    ("Scans and selection", select::OPERATORS),
    ("Resizing and sampling", resize::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Fused encoders", encoder::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Random numbers", random::OPERATORS),
    ("Control flow", control::OPERATORS),
];

pub(super) fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    let mut all = FAMILIES.iter().flat_map(|(_, operators)| *operators);
    all.find(|operator| (operator.domain, operator.name) == (domain, name))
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
    let row = |(family, operators): &(&str, &[Operator])| {
        format!("| {family} | {} |\n", operators.iter().map(entry).collect::<Vec<_>>().join(", "))
    };
    format!("| Family | Operators |\n|---|---|\n{}", FAMILIES.iter().map(row).collect::<String>())
}
