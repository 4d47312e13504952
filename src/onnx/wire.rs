//! Walks a model's bytes without decoding them, to refuse one that is too large and to say where one is cut off.

use crate::error::{Result, bail};

/// An empty entry takes a hundred times its bytes once decoded, so these limits are checked before decoding.
pub(super) const MAX_ENTRIES: usize = 1 << 18;
const MAX_ATTRIBUTES: usize = 64;
/// How deep subgraphs may nest.
const MAX_DEPTH: usize = 16;

// Field numbers of `onnx.proto`.
const GRAPH: usize = 7;
const FUNCTION: usize = 25;
const FUNCTION_NODE: usize = 7;
const SUBGRAPH: usize = 6;
const NODE: usize = 1;
const INITIALIZER: usize = 5;
const OUTPUT: usize = 2;
const NODE_NAME: usize = 3;
const ATTRIBUTE: usize = 5;
const TENSOR_NAME: usize = 8;

/// A length-delimited field: a string or a message.
struct Field<'a> {
    number: usize,
    bytes: &'a [u8],
    whole: bool,
}

/// The length-delimited fields of a message, up to its first malformed byte.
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

/// What an error calls an entry, if it is a node or a tensor with a name.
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
    let mut count = 0;
    for field in fields(model) {
        match field.number {
            GRAPH => check_entries(field.bytes, NODE, 0, &mut count, origin)?,
            FUNCTION => check_entries(field.bytes, FUNCTION_NODE, 0, &mut count, origin)?,
            _ => {}
        }
    }
    Ok(())
}

/// Adds a graph or a function, and its entries, to `count`. Its nodes are in field `nodes`.
fn check_entries(message: &[u8], nodes: usize, depth: usize, count: &mut usize, origin: &str) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(Limit, "in {origin}, subgraphs nest deeper than the limit of {MAX_DEPTH}");
    }
    let tally = |count: &mut usize| {
        *count += 1;
        if *count > MAX_ENTRIES + 1 {
            bail!(Limit, "{origin} exceeds the limit of {MAX_ENTRIES} nodes, tensors and declared values");
        }
        Ok(())
    };
    tally(count)?;
    for entry in fields(message) {
        tally(count)?;
        let attributes =
            fields(entry.bytes).filter(|field| entry.number == nodes && field.number == ATTRIBUTE);
        for (index, attribute) in attributes.enumerate() {
            if index == MAX_ATTRIBUTES {
                let node = describe(&Field { number: NODE, ..entry }).unwrap_or_else(|| "a node".to_owned());
                bail!(Limit, "in {origin}, {node} exceeds the limit of {MAX_ATTRIBUTES} attributes");
            }
            for subgraph in fields(attribute.bytes).filter(|field| field.number == SUBGRAPH) {
                check_entries(subgraph.bytes, NODE, depth + 1, count, origin)?;
            }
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
