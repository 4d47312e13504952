//! Conversion between the dense and the channels-last layout.

use super::{
    array::{Array, Layout},
    workgroups_for,
};
use crate::{
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
};

static RELAYOUT: Kernel = Kernel {
    name: "relayout",
    code: Code::Wgsl(&[wgsl!("relayout")]),
    bindings: &[Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed words: u32,
        pushed elements: u32,
        pushed pixels: u32,
        fixed channels: u32,
        fixed pitch: u32,
    }
}

fn variant(element_bytes: usize, to: Layout) -> Variant {
    RELAYOUT
        .variant()
        .constant("BITS", 8 * element_bytes as u32)
        .constant("TO_CHANNELS_LAST", to == Layout::ChannelsLast)
}

pub(crate) fn variants() -> Vec<Variant> {
    [1, 2, 4]
        .into_iter()
        .flat_map(|bytes| [Layout::Dense, Layout::ChannelsLast].map(|to| variant(bytes, to)))
        .collect()
}

/// The same values in `layout`. The copy is cached with the original, so a second consumer does not make it again.
pub(crate) fn relayout(stream: &Stream, x: &Array, layout: Layout) -> Result<Array> {
    if x.layout == layout || (x.shape.inner(1) == 1 && x.pitch() == x.shape[1]) {
        return Ok(Array { layout, ..x.clone() });
    }
    let (channels, pixels, element_bytes) = (x.shape[1], x.shape.inner(1), x.dtype.size_in_bytes());
    let key = vec![layout as u64, channels as u64, pixels as u64, x.pitch() as u64];
    let buffer = stream.derived("relayout", &[&x.buffer], key, |stream| {
        let y = Array::allocate(stream, x.shape.clone(), x.dtype, layout)?;
        let words = y.quads() * element_bytes;
        let params = Params {
            words: words as u32,
            elements: x.shape.elements() as u32,
            pixels: pixels as u32,
            channels: channels as u32,
            pitch: x.pitch() as u32,
        };
        Ok(y.fill(stream, variant(element_bytes, layout), params, &[&x.buffer], workgroups_for(words))?
            .buffer)
    })?;
    Ok(Array { buffer, layout, ..x.clone() })
}
