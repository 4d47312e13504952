//! Draws a position from the softmax of each row.

use super::array::{Array, Layout};
use crate::{
    dtype::DType,
    error::{Result, bail},
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::Draw,
    shape::Shape,
};

static SAMPLE: Kernel = Kernel {
    name: "sample",
    code: Code::Wgsl(&[wgsl!("reduce/team"), wgsl!("sample")]),
    bindings: &[Read, Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed rows: u32,
        pushed length: u32,
        pushed sharpness: f32,
        pushed top_p: f32,
        pushed seed_low: u32,
        pushed seed_high: u32,
        pushed labelled: u32,
    }
}

/// One workgroup walks a whole row, and Mesa 22 ends an invocation's loops after 65,535 iterations.
const LONGEST_ROW: usize = 1 << 21;

pub(super) fn variants() -> Vec<Variant> {
    vec![SAMPLE.variant()]
}

pub(super) fn sample(
    stream: &Stream,
    draw: &Draw,
    x: &Array,
    counter: &Array,
    labels: Option<&Array>,
) -> Result<Array> {
    let (rows, length) = (x.shape[0], x.shape[1]);
    if length > LONGEST_ROW {
        bail!(Limit, "a draw among {length} logits exceeds the limit of {LONGEST_ROW}; set `top_k`");
    }
    let params = Params {
        rows: rows as u32,
        length: length as u32,
        sharpness: draw.temperature.recip().min(f32::MAX),
        top_p: draw.top_p,
        seed_low: draw.seed as u32,
        seed_high: (draw.seed >> 32) as u32,
        labelled: labels.is_some().into(),
    };
    let inputs = [&x.buffer, &labels.unwrap_or(x).buffer, &counter.buffer];
    Array::allocate(stream, Shape::new([rows])?, DType::I32, Layout::Dense)?.fill(
        stream,
        SAMPLE.variant(),
        params,
        &inputs,
        rows,
    )
}
