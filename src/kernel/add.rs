//! The residual addition.

use super::{
    array::{Array, Layout},
    encoding::Encoding,
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Dispatch, Gpu,
        params::{Params as _, params},
        shader::{Code, Kernel, Variant, wgsl},
    },
    op::activation::Clamp,
};

static ADD: Kernel =
    Kernel { name: "add", code: Code::Wgsl(&[wgsl!("add")]), inputs: 2, params: Params::block };
static ADD_Q8: Kernel = Kernel {
    name: "add_q8",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("add_q8")]),
    inputs: 3,
    params: Q8Params::block,
};
static PLAN: Kernel = Kernel {
    name: "add_plan",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("add_plan")]),
    inputs: 3,
    params: PlanParams::block,
};

/// The size of `AddPlan` in the shaders.
const PLAN_BYTES: u64 = 28;

params! {
    struct Params {
        pushed quads: u32,
        pushed low: f32,
        pushed high: f32,
    }
}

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
    let plain = [DType::F32, DType::F16, DType::I32].map(|dtype| ADD.variant().element("y", dtype));
    plain.into_iter().chain([ADD_Q8.variant(), PLAN.variant()]).collect()
}

/// Adds floats or `i32` of one shape and type.
pub(crate) fn add(gpu: &Gpu, a: &Array, b: &Array, Clamp { low, high }: Clamp) -> Result<Array> {
    let [a, b, y] = operands(gpu, a, b, a.dtype)?;
    let quads = y.quads();
    let params = Params { quads: quads as u32, low, high };
    y.fill(gpu, ADD.variant().element("y", a.dtype), params, &[&a.buffer, &b.buffer], workgroups_for(quads))
}

/// Adds bytes of one shape, each with one scale, into bytes of `dtype`.
pub(crate) fn add_q8(
    gpu: &Gpu,
    a: &Array,
    b: &Array,
    clamp: Clamp,
    dtype: DType,
    encoding: Encoding,
) -> Result<Array> {
    let Clamp { low, high } = clamp;
    let tables = [a.encoding_or_identity(gpu)?.table, b.encoding_or_identity(gpu)?.table];
    let key = vec![tables[0].id(), tables[1].id(), low.to_bits().into(), high.to_bits().into()];
    let plan = encoding.table.derived("add", key, || {
        let (output, inputs) = (gpu.allocate(PLAN_BYTES)?, [&tables[0], &tables[1], &encoding.table]);
        let params = PlanParams { low, high };
        gpu.dispatch(Dispatch {
            variant: PLAN.variant(),
            params,
            inputs: &inputs,
            output: &output,
            workgroups: 1,
        })?;
        Ok(output)
    })?;

    let [a, b, y] = operands(gpu, a, b, dtype)?;
    let chunks = y.quads().div_ceil(4);
    let params = Q8Params { chunks: chunks as u32 };
    y.encoded(Some(encoding)).fill(
        gpu,
        ADD_Q8.variant(),
        params,
        &[&a.buffer, &b.buffer, &plan],
        workgroups_for(chunks),
    )
}

/// Both inputs and the output in one layout: channels-last if either is, since a convolution is then near.
fn operands(gpu: &Gpu, a: &Array, b: &Array, dtype: DType) -> Result<[Array; 3]> {
    let layout = if a.layout == b.layout { a.layout } else { Layout::ChannelsLast };
    Ok([
        relayout(gpu, a, layout)?,
        relayout(gpu, b, layout)?,
        Array::allocate(gpu, a.shape.clone(), dtype, layout)?,
    ])
}
