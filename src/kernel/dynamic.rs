//! Quantizes a tensor to the range of its own values. `wgsl/dynamic/common.wgsl` explains the two dispatches.

use super::{
    FLOAT_TYPES, WORKGROUP,
    array::{Array, Layout, pitch},
    convert::quantize,
    encoding::{ENTRY_BYTES, Encoding},
    quant::fit,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
};

macro_rules! with_common {
    ($file:literal) => {
        Code::Wgsl(&[
            wgsl!("exact"),
            wgsl!("reduce/team"),
            wgsl!("reduce/span"),
            wgsl!("dynamic/common"),
            wgsl!($file),
        ])
    };
}

static RANGE: Kernel = Kernel {
    name: "dynamic_range",
    code: with_common!("dynamic/range"),
    bindings: &[Read, Write],
    params: Params::block,
};
static QUANTIZE: Kernel = Kernel {
    name: "dynamic_quantize",
    code: with_common!("dynamic/quantize"),
    bindings: &[Read, Read, Write, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed elements: u32,
        pushed workgroups: u32,
    }
}

/// As in the shaders.
const BURST: usize = 4;
const STATE_BYTES: u64 = 8;
/// Enough to fill a large GPU. Each further workgroup would repeat the merge, or add a state to it.
const MOST_WORKGROUPS: usize = 1024;

pub(super) fn variants() -> Vec<Variant> {
    [&RANGE, &QUANTIZE]
        .into_iter()
        .flat_map(|kernel| FLOAT_TYPES.map(|x| kernel.variant().element("x", x)))
        .collect()
}

/// `x` holds floats, and `dtype` is a byte type.
pub(super) fn quantize_dynamic(stream: &Stream, x: &Array, dtype: DType) -> Result<Array> {
    let has_padding = x.layout == Layout::ChannelsLast && pitch(dtype, x.shape[1]) != x.shape[1];
    if has_padding || x.shape.elements() == 0 {
        return quantize(stream, x, dtype, fit(stream, x, &vec![true; x.shape.len()], false)?);
    }
    let workgroups = x.quads().div_ceil(BURST * WORKGROUP).min(MOST_WORKGROUPS);
    let params = Params { elements: x.shape.elements() as u32, workgroups: workgroups as u32 };
    let dispatch = |kernel: &'static Kernel, inputs: &[_], outputs: &[_]| {
        stream.dispatch(Dispatch {
            variant: kernel.variant().element("x", x.dtype),
            params,
            inputs,
            outputs,
            workgroups,
        })
    };
    let (states, table) =
        (stream.allocate(workgroups as u64 * STATE_BYTES)?, stream.allocate(ENTRY_BYTES as u64)?);
    let y = Array::allocate(stream, x.shape.clone(), dtype, x.layout)?;
    dispatch(&RANGE, &[&x.buffer], &[&states])?;
    let kernel = dispatch(&QUANTIZE, &[&x.buffer, &states], &[&y.buffer, &table])?;
    Ok(Array { kernel: Some(kernel), ..y.clone() }.encoded(Some(Encoding::computed(table.clone(), 1, false))))
}
