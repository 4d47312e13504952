//! Encodings that are made on the device: from tensors of scales, or from a tensor's range.

use super::{
    array::{Array, Layout},
    convert::{cast, constant_f32, to_float},
    encoding::{ENTRY_BYTES, Encoding},
    reduce::{fitted_table, reduce},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        BINDING_ALIGNMENT, Buffer, Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::reduce::Reduction,
    shape::Shape,
};

static TABLE: Kernel = Kernel {
    name: "quant_table",
    code: Code::Wgsl(&[wgsl!("quant_table")]),
    bindings: &[Read, Read, Write],
    params: TableParams::block,
};
static UNPAIR: Kernel = Kernel {
    name: "quant_unpair",
    code: Code::Wgsl(&[wgsl!("quant_unpair")]),
    bindings: &[Read, Write, Write],
    params: UnpairParams::block,
};
static RANGE: Kernel = Kernel {
    name: "range",
    code: Code::Wgsl(&[wgsl!("range")]),
    bindings: &[Read, Read, Read, Write],
    params: RangeParams::block,
};

params! {
    struct RangeParams {
        pushed continues: u32,
    }
}

params! {
    struct TableParams {
        pushed entries: u32,
        pushed zero_stride: u32,
    }
}

params! {
    struct UnpairParams {
        pushed entries: u32,
    }
}

pub(crate) fn variants() -> Vec<Variant> {
    let typed =
        |kernel: &'static Kernel| [DType::I8, DType::I32].map(|dtype| kernel.variant().element("z", dtype));
    [&TABLE, &UNPAIR].into_iter().flat_map(typed).chain([RANGE.variant()]).collect()
}

/// Pairs `scales` with `zero_points`, of which there are as many or one.
pub(crate) fn from_arrays(stream: &Stream, scales: &Array, zero_points: &Array) -> Result<Encoding> {
    let (scales, zero_points) =
        (constant_f32(stream, scales)?, relayout(stream, zero_points, Layout::Dense)?);
    let entries = scales.shape.elements();
    let table = stream.derived("encoding", &[&scales.buffer, &zero_points.buffer], Vec::new(), |stream| {
        let params =
            TableParams { entries: entries as u32, zero_stride: (zero_points.shape.elements() > 1).into() };
        let variant = TABLE.variant().element("z", zero_points.dtype);
        let (inputs, table) =
            (&[&scales.buffer, &zero_points.buffer], stream.allocate(entries as u64 * ENTRY_BYTES as u64)?);
        stream.dispatch(Dispatch {
            variant,
            params,
            inputs,
            outputs: &[&table],
            workgroups: workgroups_for(entries),
        })?;
        Ok(table)
    })?;
    Ok(Encoding::computed(table, entries, false))
}

/// The scales of an encoding, and its zero points as `dtype`.
pub(super) fn unpair(stream: &Stream, encoding: &Encoding, dtype: DType) -> Result<Vec<Array>> {
    let list = |dtype: DType| Array::allocate_large(stream, Shape::new([encoding.entries])?, dtype);
    let (scales, zero_points) = (list(DType::F32)?, list(dtype)?);
    // The table may be larger than a binding. Every window of all three buffers starts on an aligned offset.
    let most = stream.caps.binding_bytes as usize / ENTRY_BYTES / BINDING_ALIGNMENT * BINDING_ALIGNMENT;
    for first in (0..encoding.entries).step_by(most) {
        let entries = most.min(encoding.entries - first);
        let window = |buffer: &Buffer, entry_bytes: usize| buffer.window_at((first * entry_bytes) as u64);
        stream.dispatch(Dispatch {
            variant: UNPAIR.variant().element("z", dtype),
            params: UnpairParams { entries: entries as u32 },
            inputs: &[&window(&encoding.table, ENTRY_BYTES)],
            outputs: &[&window(&scales.buffer, 4), &window(&zero_points.buffer, dtype.size_in_bytes())],
            workgroups: workgroups_for(entries.div_ceil(4)),
        })?;
    }
    Ok(vec![scales, zero_points])
}

/// The scale of an encoding that has one, with zero point 0.
pub(super) fn without_zero_point(stream: &Stream, encoding: &Encoding) -> Result<Encoding> {
    if let Some((scale, _)) = encoding.scalar(DType::I32) {
        return Encoding::constant(stream, DType::I32, &[scale], &[0]);
    }
    let scale = Array::dense(encoding.table.clone(), Shape::new([1])?, DType::F32);
    let zero = Array::dense(stream.constant(&[0; 4])?, Shape::new([1])?, DType::I32);
    Ok(Encoding { symmetric: true, ..from_arrays(stream, &scale, &zero)? })
}

/// The byte encoding that covers the floats of `x` over the `reduced` axes.
pub(crate) fn fit(stream: &Stream, x: &Array, reduced: &[bool], symmetric: bool) -> Result<Encoding> {
    let entries =
        x.shape.iter().zip(reduced).filter(|(_, reduced)| !**reduced).map(|(size, _)| size).product();
    Ok(Encoding::computed(fitted_table(stream, x, reduced, symmetric)?, entries, symmetric))
}

/// The minimum and the maximum over `x` and the range `before`.
pub(crate) fn widen_range(stream: &Stream, before: Option<&Array>, x: &Array) -> Result<Array> {
    let (x, reduced) = (to_float(stream, x)?, vec![true; x.shape.len()]);
    let extreme = |reduction| {
        cast(stream, &reduce(stream, &x, reduction, 0.0, &reduced, Shape::new([1])?)?, DType::F32)
    };
    let (minimum, maximum) = (extreme(Reduction::Min)?, extreme(Reduction::Max)?);
    let inputs = [&before.unwrap_or(&minimum).buffer, &minimum.buffer, &maximum.buffer];
    let params = RangeParams { continues: before.is_some().into() };
    Array::allocate(stream, Shape::new([2])?, DType::F32, Layout::Dense)?.fill(
        stream,
        RANGE.variant(),
        params,
        &inputs,
        1,
    )
}
