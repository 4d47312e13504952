//! The operators, a file to each family. Each reads its attributes at load, and returns what a run calls.

mod activation;
mod arrange;
mod attention;
mod bits;
mod blocks;
mod call;
mod control;
mod conv;
mod decoder;
mod deform;
mod detection;
mod determinant;
mod einsum;
mod elementwise;
mod encoder;
mod fused;
mod ggml;
mod index;
mod integer;
mod layer;
mod linear_attention;
mod loss;
mod math;
mod matmul;
mod normalize;
mod operator;
mod packed;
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
mod sequence;
mod shape;
mod signal;
mod taps;
mod unique;
mod window;

pub(super) use arrange::slice_axis;
pub(super) use call::{Call, Output, axis, counting};
pub(super) use control::{Control, Scanned};
pub(super) use operator::{Kernel, Operator};

/// Stands for every operator that the caller implements.
pub(super) static CUSTOM: Operator = operator::op("custom", |_| unreachable!("the caller gives the kernel"));

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Convolution", conv::OPERATORS),
    ("Matrix products", matmul::OPERATORS),
    ("Packed weights", packed::OPERATORS),
    ("Packed codes", bits::OPERATORS),
    ("GGML's blocks", ggml::OPERATORS),
    ("Layers with an activation", fused::OPERATORS),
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
    ("Distinct values", unique::OPERATORS),
    ("Detection", detection::OPERATORS),
    ("Resizing and sampling", resize::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Linear attention", linear_attention::OPERATORS),
    ("Fused encoders", encoder::OPERATORS),
    ("Fused decoders", decoder::OPERATORS),
    ("Caches and experts", sequence::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Linear algebra", determinant::OPERATORS),
    ("Losses", loss::OPERATORS),
    ("Random numbers", random::OPERATORS),
    ("Control flow", control::OPERATORS),
];

pub(super) fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    let mut all = FAMILIES.iter().flat_map(|(_, operators)| *operators);
    all.find(|operator| (operator.domain, operator.name) == (domain, name))
}

/// Whether each element of the operator's result depends only on the elements of its operands that broadcast to it.
pub(super) fn is_elementwise(operator: &Operator) -> bool {
    let mut all = [elementwise::OPERATORS, math::OPERATORS, activation::OPERATORS].into_iter().flatten();
    all.any(|own| (own.domain, own.name) == (operator.domain, operator.name))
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
        // Only the importer itself writes an operator whose name starts with `#`.
        format!(
            "| {family} | {} |\n",
            operators
                .iter()
                .filter(|operator| !operator.name.starts_with('#'))
                .map(entry)
                .collect::<Vec<_>>()
                .join(", ")
        )
    };
    format!("| Family | Operators |\n|---|---|\n{}", FAMILIES.iter().map(row).collect::<String>())
}
