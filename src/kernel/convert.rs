//! Casts, quantization and dequantization.

use super::{
    FLOAT_TYPES, STORED_TYPES,
    array::{Array, Layout},
    encoding::Encoding,
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Gpu,
        params::{Params as _, params},
        shader::{Code, Kernel, Variant, wgsl},
    },
};

static CONVERT: Kernel = Kernel {
    name: "convert",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("convert")]),
    inputs: 2,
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
pub(crate) fn cast(gpu: &Gpu, x: &Array, dtype: DType) -> Result<Array> {
    match &x.encoding {
        None if x.dtype == dtype => Ok(x.clone()),
        None => convert(gpu, x, dtype, None),
        Some(encoding) if dtype.is_float() => convert(gpu, x, dtype, Some(encoding)),
        Some(_) => cast(gpu, &cast(gpu, x, DType::F32)?, dtype),
    }
}

/// `x` if it holds floats, else the `f32` values that it stands for.
pub(crate) fn to_float(gpu: &Gpu, x: &Array) -> Result<Array> {
    cast(gpu, x, if x.dtype.is_float() { x.dtype } else { DType::F32 })
}

/// A dense `f32` copy of a layer's constant, made once.
pub(crate) fn constant_f32(gpu: &Gpu, x: &Array) -> Result<Array> {
    let x = relayout(gpu, x, Layout::Dense)?;
    if x.dtype == DType::F32 {
        return Ok(x);
    }
    let layout = x.quant_axis().map(|axis| x.shape.inner(axis) as u64);
    let key = x.encoding.iter().map(|encoding| encoding.table.id()).chain(layout).collect();
    let buffer = x.buffer.derived("f32", key, || Ok(cast(gpu, &x, DType::F32)?.buffer))?;
    Ok(Array::dense(buffer, x.shape, DType::F32))
}

pub(crate) fn quantize(gpu: &Gpu, x: &Array, dtype: DType, encoding: Encoding) -> Result<Array> {
    Ok(convert(gpu, &to_float(gpu, x)?, dtype, Some(&encoding))?.encoded(Some(encoding)))
}

fn convert(gpu: &Gpu, x: &Array, dtype: DType, encoding: Option<&Encoding>) -> Result<Array> {
    let axis = encoding.and_then(|encoding| encoding.axis);
    let x = relayout(gpu, x, if axis.is_none_or(|axis| axis == 1) { x.layout } else { Layout::Dense })?;
    let y = Array::allocate(gpu, x.shape.clone(), dtype, x.layout)?;
    let entries = encoding.map_or(1, |encoding| encoding.entries);
    let [x_pitch, y_pitch, run, period] = match x.layout {
        Layout::Dense => [1, 1, axis.map_or(1, |axis| x.shape.inner(axis)), entries],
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
        x_offset: x.dtype.storage_offset(),
        y_offset: dtype.storage_offset(),
    };
    // A cast ignores the table, so any buffer will do.
    let table = encoding.map_or(&x.buffer, |encoding| &encoding.table);
    y.fill(
        gpu,
        variant(x.dtype, dtype, encoding.is_some()),
        params,
        &[&x.buffer, table],
        workgroups_for(quads),
    )
}
