//! Concatenation.

use super::{
    array::{Array, Layout},
    copy::{Side, copy},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, UVec, UVec4, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    shape::Shape,
};

static CONCAT: Kernel = Kernel {
    name: "concat",
    code: Code::Wgsl(&[wgsl!("concat")]),
    bindings: &[Read, Read, Read, Read, Write],
    params: Params::block,
};
const PARTS: usize = 4;

params! {
    struct Params {
        pushed ends: UVec4,
        pushed pitches: UVec4,
        pushed pitch: u32,
        pushed units: u32,
    }
}

pub(crate) fn variants() -> Vec<Variant> {
    [8u32, 16, 32].map(|bits| CONCAT.variant().constant("BITS", bits)).into()
}

/// Copies an image into the channels of `whole`, which is channels-last, from `first` on.
pub(crate) fn copy_into(stream: &Stream, part: &Array, (whole, first): (&Array, usize)) -> Result<()> {
    let part = relayout(stream, part, Layout::ChannelsLast)?;
    let from = Side { buffer: &part.buffer, start: 0, stride: part.pitch() };
    let to = Side { buffer: &whole.buffer, start: first, stride: whole.pitch() };
    copy(stream, [from, to], [part.shape[0] * part.shape.inner(1), part.shape[1]], part.dtype.size_in_bytes())
}

/// The parts have one type and encoding, and none is empty.
pub(super) fn concat(stream: &Stream, parts: &[&Array], axis: usize, shape: &Shape) -> Result<Array> {
    if let [only] = parts {
        return Ok((*only).clone());
    }
    if parts.len() > PARTS {
        let join = |parts: &[&Array]| {
            concat(stream, parts, axis, &shape.with(axis, parts.iter().map(|part| part.shape[axis]).sum())?)
        };
        let joined = parts.chunks(PARTS).map(join).collect::<Result<Vec<_>>>()?;
        return concat(stream, &joined.iter().collect::<Vec<_>>(), axis, shape);
    }
    let layout = parts
        .iter()
        .map(|part| part.layout)
        .find(|&layout| layout == Layout::ChannelsLast)
        .unwrap_or(Layout::Dense);
    let parts = parts.iter().map(|part| relayout(stream, part, layout)).collect::<Result<Vec<_>>>()?;
    let y =
        Array::allocate(stream, shape.clone(), parts[0].dtype, layout)?.encoded(parts[0].encoding.clone());

    // The width of a row, and the distance to the next.
    let along_channels = layout == Layout::ChannelsLast && axis == 1;
    let row = |x: &Array| {
        if along_channels { [x.shape[1], x.pitch()] } else { [x.shape[axis] * x.strides()[axis]; 2] }
    };
    let rows = if along_channels { shape.elements() / shape[1] } else { y.rows_along(axis).outer };
    // If every row is a whole number of words, the kernel copies words and not single elements.
    let per_word = 4 / y.dtype.size_in_bytes();
    let unit =
        if parts.iter().flat_map(row).all(|size| size.is_multiple_of(per_word)) { per_word } else { 1 };

    let part = |index: usize| &parts[index.min(parts.len() - 1)];
    let params = Params {
        ends: UVec(std::array::from_fn(|index| {
            parts.iter().take(index + 1).map(|part| (row(part)[0] / unit) as u32).sum()
        })),
        pitches: UVec(std::array::from_fn(|index| (row(part(index))[1] / unit) as u32)),
        pitch: (row(&y)[1] / unit) as u32,
        units: (rows * row(&y)[1] / unit) as u32,
    };
    let variant = CONCAT.variant().constant("BITS", (32 * unit / per_word) as u32);
    let workgroups = workgroups_for((rows * row(&y)[1]).div_ceil(per_word));
    y.fill(
        stream,
        variant,
        params,
        &std::array::from_fn::<_, PARTS, _>(|index| &part(index).buffer),
        workgroups,
    )
}
