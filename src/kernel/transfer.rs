//! Between arrays and a host application's buffers, which are plain row-major.

use super::{
    array::{Array, Layout},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    shape::Shape,
};

static TRANSFER: Kernel = Kernel {
    name: "transfer",
    code: Code::Wgsl(&[wgsl!("transfer")]),
    bindings: &[Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed first: u32,
        pushed words: u32,
        pushed flip: u32,
        pushed truth: u32,
    }
}

pub(super) fn variants() -> Vec<Variant> {
    vec![TRANSFER.variant()]
}

/// Whether kernels store this type as a host application does. A `u8` is stored less 128, and a host's `bool` may be
/// any byte.
pub(crate) fn is_stored_plainly(dtype: DType) -> bool {
    !matches!(dtype, DType::U8 | DType::Bool)
}

/// A copy of the plain values that start `first` words into `source`.
pub(super) fn import(
    stream: &Stream,
    source: &Buffer,
    first: u32,
    shape: Shape,
    dtype: DType,
) -> Result<Array> {
    copy(stream, source, first, Array::allocate(stream, shape, dtype, Layout::Dense)?, dtype == DType::U8)
}

/// The row-major values of `x` as a host application expects them, in one of the pool's buffers.
pub(crate) fn export(stream: &Stream, x: &Array) -> Result<Buffer> {
    Ok(dense_and_owned(stream, x, x.dtype == DType::U8)?.buffer)
}

/// `x` as a dense array in one of the pool's buffers, which a download can copy from.
pub(crate) fn readable(stream: &Stream, x: &Array) -> Result<Array> {
    dense_and_owned(stream, x, false)
}

fn dense_and_owned(stream: &Stream, x: &Array, flip: bool) -> Result<Array> {
    let x = relayout(stream, x, Layout::Dense)?;
    if !flip && !x.buffer.is_borrowed() {
        return Ok(x);
    }
    copy(stream, &x.buffer, 0, Array::allocate(stream, x.shape.clone(), x.dtype, Layout::Dense)?, flip)
}

fn copy(stream: &Stream, source: &Buffer, first: u32, y: Array, flip: bool) -> Result<Array> {
    let words = (y.shape.elements() * y.dtype.size_in_bytes()).div_ceil(4);
    let flip = if flip { 0x8080_8080 } else { 0 };
    let params = Params { first, words: words as u32, flip, truth: (y.dtype == DType::Bool).into() };
    y.fill(stream, TRANSFER.variant(), params, &[source], workgroups_for(words))
}
