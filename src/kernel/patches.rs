//! im2col and col2im.

use std::ops::Range;

use super::{
    FLOAT_TYPES, STORED_TYPES,
    array::{Array, Layout},
    encoding::Encoding,
    quant::without_zero_point,
    relayout::relayout,
    window::WindowParams,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::{patches::PatchShape, window::Window},
    shape::Shape,
};

static IM2COL: Kernel = Kernel {
    name: "im2col",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("position"), wgsl!("window"), wgsl!("im2col")]),
    bindings: &[Read, Read, Write],
    params: Im2colParams::block,
};
static COL2IM: Kernel = Kernel {
    name: "col2im",
    code: Code::Wgsl(&[wgsl!("position"), wgsl!("window"), wgsl!("col2im")]),
    bindings: &[Read, Read, Write],
    params: Col2imParams::block,
};

params! {
    struct Im2colParams {
        fixed window: WindowParams,
        fixed channels: u32,
        fixed in_pitch: u32,
        fixed row_pitch: u32,
        pushed first_window: u32,
        pushed elements: u32,
    }
}

params! {
    struct Col2imParams {
        fixed window: WindowParams,
        fixed channels: u32,
        fixed rows: u32,
        pushed elements: u32,
    }
}

/// The taps that one invocation of the aligned im2col writes: all of a 3x3.
const RUN: usize = 9;

fn im2col_variant(x: DType, y: DType, aligned: bool) -> Variant {
    IM2COL.variant().element("x", x).element("y", y).constant("ALIGNED", aligned).constant("RUN", RUN as u32)
}

pub(crate) fn variants() -> Vec<Variant> {
    let types = STORED_TYPES
        .map(|dtype| (dtype, dtype))
        .into_iter()
        .chain(FLOAT_TYPES.map(|float| (float, DType::I8)));
    let im2col = types.flat_map(|(x, y)| [false, true].map(|aligned| im2col_variant(x, y, aligned)));
    im2col.chain(STORED_TYPES.map(|dtype| COL2IM.variant().element("x", dtype))).collect()
}

/// The patches of `x`, which has at most one scale. Floats are quantized on the way if there is an `output`.
pub(crate) fn im2col(
    stream: &Stream,
    x: &Array,
    shape: &PatchShape,
    output: Option<(DType, Encoding)>,
) -> Result<Array> {
    let (dtype, encoding) =
        output.map_or((x.dtype, x.encoding.clone()), |(dtype, encoding)| (dtype, Some(encoding)));
    let y = Array::allocate(stream, shape.matrix.clone(), dtype, Layout::Dense)?.encoded(encoding);
    // Adjacent elements of a result row are adjacent in a row-major image, so that layout gives coalesced loads.
    let x = relayout(stream, x, if shape.rows { x.layout } else { Layout::Dense })?;
    let row_pitch = if shape.rows { shape.matrix[2] } else { 0 };
    gather(stream, &x, &shape.window, row_pitch, 0, y)
}

/// im2col for a range of windows. Each patch becomes the channels of a one-pixel image, ready for a pointwise
/// convolution.
pub(super) fn patches_as_pixels(
    stream: &Stream,
    x: &Array,
    window: &Window,
    windows: Range<usize>,
) -> Result<Array> {
    let shape = Shape::new([windows.len(), x.shape[1].saturating_mul(window.taps()), 1])?;
    let y = Array::allocate(stream, shape, x.dtype, Layout::ChannelsLast)?.encoded(x.encoding.clone());
    gather(stream, x, window, y.pitch(), windows.start, y)
}

fn gather(
    stream: &Stream,
    x: &Array,
    window: &Window,
    row_pitch: usize,
    first_window: usize,
    y: Array,
) -> Result<Array> {
    let elements = if y.layout == Layout::Dense { y.shape.elements() } else { 4 * y.quads() };
    let params = Im2colParams {
        window: WindowParams::with_every_axis(window, x.shape[0]),
        channels: x.shape[1] as u32,
        in_pitch: if x.layout == Layout::Dense { 0 } else { x.pitch() as u32 },
        row_pitch: row_pitch as u32,
        first_window: first_window as u32,
        elements: elements as u32,
    };
    let aligned = row_pitch == 0 && window.output_pixels().is_multiple_of(4);
    let invocations =
        if aligned { y.quads() / window.taps() * window.taps().div_ceil(RUN) } else { y.quads() };
    let (variant, table) = (im2col_variant(x.dtype, y.dtype, aligned), y.encoding_or_identity(stream)?.table);
    y.fill(stream, variant, params, &[&x.buffer, &table], workgroups_for(invocations))
}

pub(super) fn col2im_type(x: &Array) -> DType {
    if x.dtype.is_float() { x.dtype } else { DType::I32 }
}

/// Sums patches, which have at most one scale, back into an image. Integers give `i32` in units of that scale.
pub(crate) fn col2im(stream: &Stream, x: &Array, shape: &PatchShape) -> Result<Array> {
    let x = relayout(stream, x, Layout::Dense)?;
    let encoding = x.encoding.as_ref().map(|encoding| without_zero_point(stream, encoding)).transpose()?;
    let dtype = col2im_type(&x);
    let y = Array::allocate(stream, shape.image.clone(), dtype, Layout::Dense)?.encoded(encoding);
    let elements = shape.image.elements();
    let params = Col2imParams {
        window: WindowParams::with_every_axis(&shape.window, shape.image[0]),
        channels: shape.image[1] as u32,
        rows: shape.rows.into(),
        elements: elements as u32,
    };
    let (table, words) =
        (x.encoding_or_identity(stream)?.table, elements.div_ceil(4 / dtype.size_in_bytes()));
    y.fill(
        stream,
        COL2IM.variant().element("x", x.dtype),
        params,
        &[&x.buffer, &table],
        workgroups_for(words),
    )
}
