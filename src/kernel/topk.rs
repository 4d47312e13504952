//! The largest or smallest values of each row, in order. `wgsl/topk/common.wgsl` explains the passes.

use super::{
    WORKGROUP,
    array::{Array, Layout},
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
};

static SORT: Kernel = Kernel {
    name: "topk_sort",
    code: Code::Wgsl(&[wgsl!("topk/common"), wgsl!("topk/sort")]),
    bindings: &[Read, Write],
    params: Params::block,
};
static MERGE: Kernel = Kernel {
    name: "topk_merge",
    code: Code::Wgsl(&[wgsl!("topk/common"), wgsl!("topk/merge")]),
    bindings: &[Read, Write],
    params: Params::block,
};
static FINISH: Kernel = Kernel {
    name: "topk_finish",
    code: Code::Wgsl(&[wgsl!("topk/common"), wgsl!("topk/finish")]),
    bindings: &[Read, Read, Write, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed rows: u32,
        pushed length: u32,
        pushed k: u32,
        pushed span: u32,
        pushed flip: u32,
        pushed integers: u32,
    }
}

/// As in the shaders.
const FAN_IN: usize = 8;
const ENTRY_BYTES: u64 = 8;

pub(super) fn variants() -> Vec<Variant> {
    [&SORT, &MERGE, &FINISH].map(Kernel::variant).into()
}

/// `x` is a matrix of `f32` or `i32`, and `k` is from 1 to its columns. Returns the values and their positions.
pub(super) fn topk(stream: &Stream, x: &Array, k: usize, largest: bool) -> Result<Vec<Array>> {
    let (rows, length) = (x.shape[0], x.shape[1]);
    let dispatch =
        |kernel: &'static Kernel, span: usize, inputs: &[&Buffer], outputs: &[&Buffer], workgroups: usize| {
            let params = Params {
                rows: rows as u32,
                length: length as u32,
                k: k as u32,
                span: span as u32,
                flip: if largest { u32::MAX } else { 0 },
                integers: (x.dtype == DType::I32).into(),
            };
            stream.dispatch(Dispatch { variant: kernel.variant(), params, inputs, outputs, workgroups })
        };
    let entries = |span: usize| rows * length.div_ceil(span) * span.min(k);
    let runs_of = |span: usize| stream.allocate(entries(span) as u64 * ENTRY_BYTES);

    // A binding holds fewer than 2^29 elements, so a span stays within 32 bits.
    let (mut span, mut runs) = (WORKGROUP, runs_of(WORKGROUP)?);
    dispatch(&SORT, span, &[&x.buffer], &[&runs], rows * length.div_ceil(span))?;
    while span < length {
        let merged = runs_of(span * FAN_IN)?;
        dispatch(&MERGE, span * FAN_IN, &[&runs], &[&merged], workgroups_for(entries(span)))?;
        (span, runs) = (span * FAN_IN, merged);
    }
    let result = |dtype: DType| Array::allocate(stream, x.shape.with(1, k)?, dtype, Layout::Dense);
    let (values, positions) = (result(x.dtype)?, result(DType::I32)?);
    let outputs = [&values.buffer, &positions.buffer];
    let kernel = Some(dispatch(&FINISH, span, &[&x.buffer, &runs], &outputs, workgroups_for(rows * k))?);
    Ok(vec![Array { kernel: kernel.clone(), ..values }, Array { kernel, ..positions }])
}
