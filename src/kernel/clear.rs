//! Arrays of zeros, for kernels that update their results or may skip some.

use super::{
    array::{Array, Layout},
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        ALIGNMENT, Stream,
        params::{Params as _, params},
        shader::{Access::Write, Code, Kernel, Variant, wgsl},
    },
    shape::Shape,
};

static CLEAR: Kernel =
    Kernel { name: "clear", code: Code::Wgsl(&[wgsl!("clear")]), bindings: &[Write], params: Params::block };

params! {
    struct Params {
        pushed chunks: u32,
    }
}

pub(super) fn variants() -> Vec<Variant> {
    vec![CLEAR.variant()]
}

/// A dense array whose bits are all zero.
pub(super) fn cleared(stream: &Stream, shape: Shape, dtype: DType) -> Result<Array> {
    let y = Array::allocate(stream, shape, dtype, Layout::Dense)?;
    let chunks = y.buffer.bytes().div_ceil(ALIGNMENT) as usize;
    y.fill(stream, CLEAR.variant(), Params { chunks: chunks as u32 }, &[], workgroups_for(chunks))
}
