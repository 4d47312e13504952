//! Casts, quantization and dequantization.

use super::{
    FLOAT_TYPES, STORED_TYPES,
    array::{Array, Layout},
    encoding::Encoding,
    map::map,
    relayout::relayout,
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
    op::{
        formula::{Argument, Formula, Map},
        quant::Granularity,
    },
};

static CONVERT: Kernel = Kernel {
    name: "convert",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("convert")]),
    bindings: &[Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed quads: u32,
        fixed x_pitch: u32,
        fixed y_pitch: u32,
        pushed run: u32,
        pushed period: u32,
        pushed entries: u32,
        pushed block: u32,
        pushed x_offset: i32,
        pushed y_offset: i32,
    }
}

fn variant(from: DType, to: DType, encoded: bool) -> Variant {
    CONVERT.variant().element("x", from).element("y", to).constant("ENCODED", encoded)
}

pub(crate) fn variants() -> Vec<Variant> {
    let casts = STORED_TYPES.into_iter().flat_map(|from| STORED_TYPES.map(|to| variant(from, to, false)));
    let pairs = FLOAT_TYPES.into_iter().flat_map(|float| [(float, DType::I8), (float, DType::I32)]);
    casts
        .chain(pairs.flat_map(|(float, whole)| [variant(float, whole, true), variant(whole, float, true)]))
        .collect()
}

/// The values that `x` stands for, as `dtype`.
pub(crate) fn cast(stream: &Stream, x: &Array, dtype: DType) -> Result<Array> {
    match &x.encoding {
        None if x.dtype == dtype => Ok(x.clone()),
        None if dtype == DType::Bool => {
            let mut formula = Formula::default();
            formula.convert(Argument::Operand(0), x.dtype, dtype);
            Ok(map(stream, &Map::new(formula, x.shape.clone()), &[x], false)?.y)
        }
        None => convert(stream, x, dtype, None),
        Some(encoding) if dtype.is_float() => convert(stream, x, dtype, Some(encoding)),
        Some(_) => cast(stream, &cast(stream, x, DType::F32)?, dtype),
    }
}

/// `x` if it holds floats, else the `f32` values that it stands for.
pub(crate) fn to_float(stream: &Stream, x: &Array) -> Result<Array> {
    cast(stream, x, if x.dtype.is_float() { x.dtype } else { DType::F32 })
}

/// A dense `f32` copy of a layer's constant, made once.
pub(crate) fn constant_f32(stream: &Stream, x: &Array) -> Result<Array> {
    let x = relayout(stream, x, Layout::Dense)?;
    if x.dtype == DType::F32 {
        return Ok(x);
    }
    let Granularity { axis, block } =
        x.encoding.as_ref().map(|encoding| encoding.granularity).unwrap_or_default();
    let key = axis
        .iter()
        .flat_map(|&axis| [x.shape[axis], x.shape.inner(axis)])
        .chain(block)
        .map(|size| size as u64)
        .collect();
    let sources: Vec<_> = x.encoding.iter().map(|encoding| &encoding.table).collect();
    let buffer = stream.derived("f32", &[&[&x.buffer], &sources[..]].concat(), key, |stream| {
        Ok(cast(stream, &x, DType::F32)?.buffer)
    })?;
    Ok(Array::dense(buffer, x.shape, DType::F32))
}

pub(crate) fn quantize(stream: &Stream, x: &Array, dtype: DType, encoding: Encoding) -> Result<Array> {
    Ok(convert(stream, &to_float(stream, x)?, dtype, Some(&encoding))?.encoded(Some(encoding)))
}

fn convert(stream: &Stream, x: &Array, dtype: DType, encoding: Option<&Encoding>) -> Result<Array> {
    let Granularity { axis, block } = encoding.map(|encoding| encoding.granularity).unwrap_or_default();
    let x = relayout(
        stream,
        x,
        if axis.is_none_or(|axis| axis == 1) && block.is_none() { x.layout } else { Layout::Dense },
    )?;
    let y = Array::allocate(stream, x.shape.clone(), dtype, x.layout)?;
    let entries = encoding.map_or(1, |encoding| encoding.entries);
    let [x_pitch, y_pitch, run, period] = match x.layout {
        Layout::Dense => {
            [1, 1, axis.map_or(1, |axis| x.shape.inner(axis)), axis.map_or(1, |axis| x.shape[axis])]
        }
        Layout::ChannelsLast => [x.pitch() / 4, y.pitch() / 4, 1, y.pitch()],
    };
    let quads = y.quads();
    let params = Params {
        quads: quads as u32,
        x_pitch: if x_pitch == y_pitch { 1 } else { x_pitch as u32 },
        y_pitch: if x_pitch == y_pitch { 1 } else { y_pitch as u32 },
        run: run as u32,
        period: period as u32,
        entries: entries as u32,
        block: block.unwrap_or(0) as u32,
        x_offset: x.dtype.storage_offset(),
        y_offset: dtype.storage_offset(),
    };
    // A cast ignores the table, so any buffer will do.
    let table = encoding.map_or(&x.buffer, |encoding| &encoding.table);
    y.fill(
        stream,
        variant(x.dtype, dtype, encoding.is_some()),
        params,
        &[&x.buffer, table],
        workgroups_for(quads),
    )
}
