//! Reads along one axis at positions that a tensor lists: gather, and its weighted form for resizing.

use super::{
    FLOAT_TYPES,
    array::{Array, Layout},
    relayout::relayout,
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
    op::normalize::Rows,
    shape::Shape,
};

static GATHER: Kernel = Kernel {
    name: "gather",
    code: Code::Wgsl(&[wgsl!("gather")]),
    bindings: &[Read, Read, Write],
    params: GatherParams::block,
};
static INTERPOLATE: Kernel = Kernel {
    name: "interpolate",
    code: Code::Wgsl(&[wgsl!("interpolate")]),
    bindings: &[Read, Read, Read, Write],
    params: InterpolateParams::block,
};

params! {
    struct GatherParams {
        pushed length: u32,
        pushed count: u32,
        pushed inner: u32,
        pushed units: u32,
    }
}

params! {
    struct InterpolateParams {
        pushed length: u32,
        pushed count: u32,
        pushed inner: u32,
        pushed elements: u32,
        pushed fill: f32,
        fixed taps: u32,
        fixed in_quads: u32,
    }
}

pub(crate) fn variants() -> Vec<Variant> {
    let gathers = [8u32, 16, 32].map(|bits| GATHER.variant().constant("BITS", bits));
    gathers.into_iter().chain(FLOAT_TYPES.map(|dtype| INTERPOLATE.variant().element("x", dtype))).collect()
}

/// Returns the source in the layout that the kernel reads, and a new result. Both keep the layout of `x` if the axis
/// is spatial and the indices have one axis.
fn source_and_result(stream: &Stream, x: &Array, axis: usize, shape: &Shape) -> Result<[Array; 2]> {
    let layout = if axis > 1 && shape.len() == x.shape.len() { x.layout } else { Layout::Dense };
    Ok([
        relayout(stream, x, layout)?,
        Array::allocate(stream, shape.clone(), x.dtype, layout)?.encoded(x.encoding.clone()),
    ])
}

/// `x` has at most one scale, and the indices are `i32`.
pub(super) fn gather(
    stream: &Stream,
    x: &Array,
    indices: &Array,
    axis: usize,
    shape: &Shape,
) -> Result<Array> {
    let ([x, y], indices) =
        (source_and_result(stream, x, axis, shape)?, relayout(stream, indices, Layout::Dense)?);
    let (Rows { outer, length, inner }, count) = (x.rows_along(axis), indices.shape.elements());
    // If every row is a whole number of words, the kernel copies words and not single elements.
    let per_word = 4 / x.dtype.size_in_bytes();
    let unit = if inner.is_multiple_of(per_word) { per_word } else { 1 };
    let elements = outer * count * inner;
    let params = GatherParams {
        length: length as u32,
        count: count as u32,
        inner: (inner / unit) as u32,
        units: (elements / unit) as u32,
    };
    let variant = GATHER.variant().constant("BITS", (32 * unit / per_word) as u32);
    y.fill(
        stream,
        variant,
        params,
        &[&x.buffer, &indices.buffer],
        workgroups_for(elements.div_ceil(per_word)),
    )
}

/// `x` holds floats. The indices, which the host has made, are within the axis or -1.
pub(super) fn interpolate(
    stream: &Stream,
    x: &Array,
    [indices, weights]: [&Array; 2],
    axis: usize,
    shape: &Shape,
    fill: f32,
) -> Result<Array> {
    let [x, y] = source_and_result(stream, x, axis, shape)?;
    let Rows { outer, length, inner } = x.rows_along(axis);
    let elements = outer * shape[axis] * inner;
    let params = InterpolateParams {
        length: length as u32,
        count: shape[axis] as u32,
        inner: inner as u32,
        elements: elements as u32,
        fill,
        taps: indices.shape[1] as u32,
        in_quads: inner.is_multiple_of(4).into(),
    };
    let variant = INTERPOLATE.variant().element("x", x.dtype);
    y.fill(
        stream,
        variant,
        params,
        &[&x.buffer, &indices.buffer, &weights.buffer],
        workgroups_for(elements.div_ceil(4)),
    )
}
