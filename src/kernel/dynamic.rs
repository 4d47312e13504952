//! Quantizes a tensor to the range of its own values. `wgsl/dynamic/common.wgsl` explains the dispatches.

use super::{
    FLOAT_TYPES, WORKGROUP,
    array::{Array, Layout, pitch},
    convert::quantize,
    encoding::{ENTRY_BYTES, Encoding},
    measure::{empty_range, measuring},
    quant::fit,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, ReadWrite, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
};

static RANGE: Kernel = Kernel {
    name: "dynamic_range",
    code: Code::Wgsl(&[wgsl!("dynamic/common"), wgsl!("dynamic/range")]),
    bindings: &[Read, ReadWrite],
    params: Params::block,
};
static QUANTIZE: Kernel = Kernel {
    name: "dynamic_quantize",
    code: Code::Wgsl(&[
        wgsl!("exact"),
        wgsl!("reduce/span"),
        wgsl!("dynamic/common"),
        wgsl!("dynamic/quantize"),
    ]),
    bindings: &[Read, Read, Write, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed elements: u32,
        pushed workgroups: u32,
    }
}

/// As in `wgsl/dynamic/range.wgsl`.
const BURST: usize = 4;
/// Enough to fill a large GPU. Each further workgroup would compute the encoding again, or merge its range.
const MOST_WORKGROUPS: usize = 2048;

pub(super) fn variants() -> Vec<Variant> {
    let typed = |variant: Variant| FLOAT_TYPES.map(|x| variant.clone().element("x", x));
    [measuring(&RANGE), QUANTIZE.variant()].into_iter().flat_map(typed).collect()
}

/// `x` holds floats, and `dtype` is a byte type. `range` is that of `x`, if it is known.
pub(super) fn quantize_dynamic(
    stream: &Stream,
    x: &Array,
    range: Option<&Array>,
    dtype: DType,
) -> Result<Array> {
    let has_padding = x.layout == Layout::ChannelsLast && pitch(dtype, x.shape[1]) != x.shape[1];
    if has_padding || x.shape.elements() == 0 {
        return quantize(stream, x, dtype, fit(stream, x, &vec![true; x.shape.len()], false)?);
    }
    let dispatch = |variant: Variant, burst: usize, inputs: &[_], outputs: &[_]| {
        let workgroups = x.quads().div_ceil(burst * WORKGROUP).min(MOST_WORKGROUPS);
        let params = Params { elements: x.shape.elements() as u32, workgroups: workgroups as u32 };
        stream.dispatch(Dispatch {
            variant: variant.element("x", x.dtype),
            params,
            inputs,
            outputs,
            workgroups,
        })
    };
    let known = range.is_some();
    let range = range.cloned().map_or_else(|| empty_range(stream), Ok)?.buffer;
    let table = stream.allocate(ENTRY_BYTES as u64)?;
    let y = Array::allocate(stream, x.shape.clone(), dtype, x.layout)?;
    if !known {
        dispatch(measuring(&RANGE), BURST, &[&x.buffer], &[&range])?;
    }
    let kernel = dispatch(QUANTIZE.variant(), 1, &[&x.buffer, &range], &[&y.buffer, &table])?;
    Ok(Array { kernel: Some(kernel), ..y.clone() }.encoded(Some(Encoding::computed(table.clone(), 1, false))))
}
