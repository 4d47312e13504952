//! Reads along one axis at positions that a tensor lists: gather, and its weighted form for resizing.

use super::{
    array::{Array, Layout},
    convert::quantize,
    encoding::Encoding,
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType::{self, F16, F32, I8},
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
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("interpolate")]),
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
        fixed x_pitch: u32,
        fixed y_pitch: u32,
        pushed y_scale: f32,
        pushed y_zero: i32,
        pushed zero: u32,
    }
}

pub(crate) fn variants() -> Vec<Variant> {
    let gathers = [8u32, 16, 32].map(|bits| GATHER.variant().constant("BITS", bits));
    gathers.into_iter().chain([[F32, F32], [F16, F16], [F32, I8]].map(interpolating)).collect()
}

fn interpolating([x, y]: [DType; 2]) -> Variant {
    INTERPOLATE.variant().element("x", x).element("y", y)
}

/// The layout of the source and of the result. It is that of `x` if the axis is spatial and the indices have one axis.
fn layout_for(x: &Array, axis: usize, shape: &Shape) -> Layout {
    if axis > 1 && shape.len() == x.shape.len() { x.layout } else { Layout::Dense }
}

/// `x` has at most one scale, and the indices are `i32`.
pub(super) fn gather(
    stream: &Stream,
    x: &Array,
    indices: &Array,
    axis: usize,
    shape: &Shape,
) -> Result<Array> {
    let layout = layout_for(x, axis, shape);
    let (x, indices) = (relayout(stream, x, layout)?, relayout(stream, indices, Layout::Dense)?);
    let y = Array::allocate(stream, shape.clone(), x.dtype, layout)?.encoded(x.encoding.clone());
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

/// `x` holds floats. The indices, which the host has made, are within the axis or -1. `output` quantizes the result.
pub(super) fn interpolate(
    stream: &Stream,
    x: &Array,
    [indices, weights]: [&Array; 2],
    (axis, shape): (usize, &Shape),
    fill: f32,
    output: Option<(DType, Encoding)>,
) -> Result<Array> {
    let layout = layout_for(x, axis, shape);
    let x = relayout(stream, x, layout)?;
    let quant = output.as_ref().and_then(|(_, encoding)| encoding.scalar(I8));
    if let (Some((dtype, encoding)), None) = (output.clone(), quant) {
        let reals = interpolate(stream, &x, [indices, weights], (axis, shape), fill, None)?;
        return quantize(stream, &reals, dtype, encoding);
    }
    let ((dtype, encoding), (y_scale, y_zero)) = (output.unzip(), quant.unwrap_or((1.0, 0)));
    let y = Array::allocate(stream, shape.clone(), dtype.unwrap_or(x.dtype), layout)?.encoded(encoding);
    let Rows { outer, length, inner } = x.rows_along(axis);
    let elements = outer * shape[axis] * inner;
    let [x_pitch, y_pitch] =
        [&x, &y].map(|image| if y.layout == Layout::Dense { 1 } else { image.pitch() as u32 / 4 });
    let params = InterpolateParams {
        length: length as u32,
        count: shape[axis] as u32,
        inner: inner as u32,
        elements: elements as u32,
        fill,
        taps: indices.shape[1] as u32,
        in_quads: inner.is_multiple_of(4).into(),
        x_pitch,
        y_pitch,
        y_scale,
        y_zero,
        zero: 0,
    };
    let variant = interpolating([x.dtype, y.dtype]);
    y.fill(
        stream,
        variant,
        params,
        &[&x.buffer, &indices.buffer, &weights.buffer],
        workgroups_for(elements.div_ceil(4)),
    )
}
