//! The list of all kernel variants.

use super::{
    add, attention, clear, concat, conv, convert, copy, dynamic, gather, global_mean, map, matmul, normalize,
    packed, patches, pool, quant, reduce, relayout, sample, state, texture, topk, transfer,
};
use crate::gpu::{Caps, shader::Variant};

/// Every variant that a device may be asked to run. The static checks go through this list, and the tests
/// fail on a pipeline that it lacks.
#[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the shader checks call it"))]
pub(crate) fn all(caps: &Caps) -> Vec<Variant> {
    let plain = [
        add::variants,
        concat::variants,
        convert::variants,
        gather::variants,
        map::variants,
        normalize::variants,
        patches::variants,
        copy::variants,
        clear::variants,
        dynamic::variants,
        global_mean::variants,
        pool::variants,
        quant::variants,
        reduce::variants,
        relayout::variants,
        sample::variants,
        state::variants,
        texture::variants,
        topk::variants,
        transfer::variants,
        #[cfg(feature = "onnx")]
        super::histogram::variants,
        #[cfg(feature = "onnx")]
        super::recurrent::variants,
        #[cfg(feature = "onnx")]
        super::suppress::variants,
    ];
    plain
        .iter()
        .flat_map(|variants| variants())
        .chain(attention::variants(caps))
        .chain(conv::variants(caps))
        .chain(matmul::variants(caps))
        .chain(packed::variants(caps))
        .collect()
}
