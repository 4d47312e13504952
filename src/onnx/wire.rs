//! Walks a model's bytes without decoding them, to refuse one that is too large and to say where one is cut off.

use crate::error::{Result, bail};

/// Decoding takes a hundred times the bytes of an empty entry, so these are checked first.
const MAX_ENTRIES: usize = 1 << 18;
const MAX_ATTRIBUTES: usize = 64;

// Field numbers of `onnx.proto`.
const GRAPH: usize = 7;
const NODE: usize = 1;
const INITIALIZER: usize = 5;
const OUTPUT: usize = 2;
const NODE_NAME: usize = 3;
const ATTRIBUTE: usize = 5;
const TENSOR_NAME: usize = 8;

/// A string or a message.
struct Field<'a> {
    number: usize,
    bytes: &'a [u8],
    whole: bool,
}

/// Ends at the first byte that makes no sense.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        loop {
            let key = prost::decode_length_delimiter(&mut rest).ok()?;
            let length = match key % 8 {
                0 => rest.iter().position(|&byte| byte < 0x80)? + 1,
                1 => 8,
                2 => prost::decode_length_delimiter(&mut rest).ok()?,
                5 => 4,
                _ => return None,
            };
            let bytes = rest.split_off(..length.min(rest.len()))?;
            if key % 8 == 2 {
                return Some(Field { number: key / 8, bytes, whole: bytes.len() == length });
            }
        }
    })
}

fn entries(model: &[u8]) -> impl Iterator<Item = Field<'_>> {
    fields(model).filter(|field| field.number == GRAPH).flat_map(|graph| fields(graph.bytes))
}

/// A node or a tensor, by its name.
fn describe(entry: &Field<'_>) -> Option<String> {
    let text = |number: usize| {
        let field = fields(entry.bytes).find(|field| field.number == number && field.whole)?;
        Some(String::from_utf8_lossy(field.bytes)).filter(|name| !name.is_empty())
    };
    match entry.number {
        NODE => text(NODE_NAME).or_else(|| text(OUTPUT)).map(|name| format!("node {name:?}")),
        INITIALIZER => text(TENSOR_NAME).map(|name| format!("tensor {name:?}")),
        _ => None,
    }
}

pub(super) fn check_size(model: &[u8], origin: &str) -> Result<()> {
    for (index, entry) in entries(model).enumerate() {
        if index == MAX_ENTRIES {
            bail!(Limit, "{origin} exceeds the limit of {MAX_ENTRIES} nodes, tensors and declared values");
        }
        let mut attributes = fields(entry.bytes).filter(|field| field.number == ATTRIBUTE);
        if entry.number == NODE && attributes.nth(MAX_ATTRIBUTES).is_some() {
            let node = describe(&entry).unwrap_or_else(|| "a node".to_owned());
            bail!(Limit, "in {origin}, {node} exceeds the limit of {MAX_ATTRIBUTES} attributes");
        }
    }
    Ok(())
}

/// Where the bytes end, if that is inside the graph.
pub(super) fn cut_off_at(model: &[u8]) -> Option<String> {
    fields(model).find(|field| field.number == GRAPH && !field.whole)?;
    let place = |entry: Field<'_>| {
        Some(format!("{} {}", if entry.whole { "after" } else { "within" }, describe(&entry)?))
    };
    entries(model).filter_map(place).last()
}
