//! The addition of Q8 tensors in fixed point.

use super::{
    array::{Array, Layout},
    encoding::Encoding,
    relayout::relayout,
    view::view,
    workgroups_for,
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
    op::{
        activation::Clamp,
        view::{View, broadcast_shape},
    },
};

static ADD_Q8: Kernel = Kernel {
    name: "add_q8",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("add_q8")]),
    bindings: &[Read, Read, Read, Write],
    params: Q8Params::block,
};
static PLAN: Kernel = Kernel {
    name: "add_plan",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("add_plan")]),
    bindings: &[Read, Read, Read, Write],
    params: PlanParams::block,
};

/// The size of `AddPlan` in the shaders.
const PLAN_BYTES: u64 = 28;

params! {
    struct Q8Params {
        pushed chunks: u32,
    }
}

params! {
    struct PlanParams {
        pushed low: f32,
        pushed high: f32,
    }
}

pub(crate) fn variants() -> Vec<Variant> {
    vec![ADD_Q8.variant(), PLAN.variant()]
}

/// Clamps a Q8 tensor. This runs as an addition whose second term has scale 0.
pub(crate) fn clamp_q8(stream: &Stream, x: &Array, clamp: Clamp) -> Result<Array> {
    let nothing = x.clone().encoded(Some(Encoding::constant(stream, x.dtype, &[0.0], &[0])?));
    add_q8(stream, x, &nothing, clamp, x.dtype, x.encoding_or_identity(stream)?)
}

/// Adds bytes that broadcast, each with one scale, into bytes of `dtype`.
pub(crate) fn add_q8(
    stream: &Stream,
    a: &Array,
    b: &Array,
    clamp: Clamp,
    dtype: DType,
    encoding: Encoding,
) -> Result<Array> {
    let Clamp { low, high } = clamp;
    let tables = [a.encoding_or_identity(stream)?.table, b.encoding_or_identity(stream)?.table];
    let (inputs, key) =
        ([&tables[0], &tables[1], &encoding.table], vec![low.to_bits().into(), high.to_bits().into()]);
    let plan = stream.derived("add", &[&encoding.table, &tables[0], &tables[1]], key, |stream| {
        let output = stream.allocate(PLAN_BYTES)?;
        let params = PlanParams { low, high };
        stream.dispatch(Dispatch {
            variant: PLAN.variant(),
            params,
            inputs: &inputs,
            outputs: &[&output],
            workgroups: 1,
        })?;
        Ok(output)
    })?;

    let [a, b, y] = operands(stream, a, b, dtype)?;
    let chunks = y.quads().div_ceil(4);
    let params = Q8Params { chunks: chunks as u32 };
    y.encoded(Some(encoding)).fill(
        stream,
        ADD_Q8.variant(),
        params,
        &[&a.buffer, &b.buffer, &plan],
        workgroups_for(chunks),
    )
}

/// Returns both inputs and a new output in one layout. That is channels-last if either input is, since a convolution
/// probably follows.
fn operands(stream: &Stream, a: &Array, b: &Array, dtype: DType) -> Result<[Array; 3]> {
    let shape = broadcast_shape(&[&a.shape, &b.shape])?;
    let whole = |x: &Array| {
        if x.shape == shape { Ok(x.clone()) } else { view(stream, x, &View::broadcast(&x.shape, &shape)?) }
    };
    let (a, b) = (&whole(a)?, &whole(b)?);
    let layout = if a.layout == b.layout { a.layout } else { Layout::ChannelsLast };
    Ok([
        relayout(stream, a, layout)?,
        relayout(stream, b, layout)?,
        Array::allocate(stream, a.shape.clone(), dtype, layout)?,
    ])
}
