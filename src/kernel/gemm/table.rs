//! The constants of a layer's epilogue. `wgsl/gemm/channels.wgsl` gives the layout.

use super::operands::Operands;
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, wgsl,
        },
    },
    kernel::{
        array::{Array, Layout},
        convert::constant_f32,
        copy::{Side, copy},
        encoding::Encoding,
        relayout::relayout,
        workgroups_for,
    },
    op::layer::PostOp,
};

pub(in crate::kernel) static PREPARE: Kernel = Kernel {
    name: "gemm_prepare",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("gemm/channels"), wgsl!("gemm/prepare")]),
    bindings: &[Read, Read, Read, Read, Read, Read, Read, Write],
    params: Params::block,
};

/// The sizes of the head of `Table`, and of one `Channels`.
const HEAD_BYTES: u64 = 256 + 96;
const QUAD_BYTES: u64 = 80;

params! {
    struct Params {
        pushed channels: u32,
        pushed matrices: u32,
        pushed weight_entries: u32,
        pushed depth: u32,
        pushed summed: u32,
        pushed sums_pitch: u32,
        pushed bias: u32,
        pushed result: u32,
        pushed low: f32,
        pushed high: f32,
        pushed sum_low: f32,
        pushed sum_high: f32,
        pushed curve: u32,
        pushed gate_constant: f32,
        pushed gate_linear: f32,
        pushed gate_cubic: f32,
    }
}

/// The weights as a kernel reads them.
pub(in crate::kernel) struct Weights<'a> {
    pub buffer: &'a Buffer,
    pub channels: usize,
    pub matrices: usize,
    /// The products in one sum.
    pub depth: usize,
    /// Computes the sums of each channel's stored bytes, which only an input with a zero point needs.
    pub sums: &'a dyn Fn() -> Result<WeightSums>,
}

pub(in crate::kernel) struct WeightSums {
    pub buffer: Buffer,
    /// The bytes in each sum, with any padding.
    pub summed: usize,
    /// The distance between the sums of two matrices.
    pub pitch: usize,
}

/// Scales may be tensors, so the table is always computed on the device. It is cached with the weights, so a layer with
/// constant encodings computes it only once. If `is_late`, the epilogue applies the input's encoding.
pub(in crate::kernel) fn prepare(
    stream: &Stream,
    operands: &Operands<'_>,
    read: &Weights<'_>,
    is_late: bool,
) -> Result<Buffer> {
    // With a scale and a zero point of 1, the table holds what the epilogue multiplies the real ones by.
    let x = match is_late {
        true => Encoding::constant(stream, DType::I8, &[1.0], &[1])?,
        false => operands.x.encoding_or_identity(stream)?,
    };
    let weights = operands.weights.encoding_or_identity(stream)?;
    let y = operands.encoding.clone().map_or_else(|| Encoding::identity(stream, DType::F32), Ok)?;
    let as_stored =
        |bias: &Array| if bias.dtype == DType::I32 { Ok(bias.clone()) } else { constant_f32(stream, bias) };
    let bias = operands.bias.map(as_stored).transpose()?;
    let residual =
        operands.residual.map_or(Ok(y.clone()), |residual| residual.encoding_or_identity(stream))?;
    let last = operands.last.as_ref().map_or(&y, |(_, encoding)| encoding);
    let [clamp, sum_clamp] = operands.layer.clamps();
    let (curve, [gate_constant, gate_linear, gate_cubic]) = match operands.layer.post_op {
        PostOp::Gate(gate) => (gate.curve as u32, gate.terms),
        _ => Default::default(),
    };
    let Weights { channels, matrices, depth, .. } = *read;
    // The shader does not read what is absent, so any buffer stands in.
    let absent = WeightSums { buffer: x.table.clone(), summed: 0, pitch: 0 };
    let sums = if x.symmetric { absent } else { (read.sums)()? };
    let params = Params {
        channels: channels as u32,
        matrices: matrices as u32,
        weight_entries: weights.entries as u32,
        depth: depth as u32,
        summed: sums.summed as u32,
        sums_pitch: sums.pitch as u32,
        bias: bias.as_ref().map_or(0, |bias| if bias.dtype == DType::I32 { 1 } else { 2 }),
        result: match operands.layer.dtype {
            DType::F32 | DType::F16 => 0,
            DType::I32 => 1,
            DType::I8 | DType::U8 | DType::Bool => 2,
        },
        low: clamp.low,
        high: clamp.high,
        sum_low: sum_clamp.low,
        sum_high: sum_clamp.high,
        curve,
        gate_constant,
        gate_linear,
        gate_cubic,
    };
    let (bias, sums) = (bias.as_ref().map_or(&x.table, |bias| &bias.buffer), sums.buffer);

    let sources = [&weights.table, &x.table, &y.table, &sums, bias, &residual.table, &last.table];
    // The table is cached with the weights, unless they vary from run to run. The table does not depend on their
    // values, so a program can then still compute it once.
    let keeper = Some(read.buffer).filter(|weights| !weights.is_placeholder());
    let lookup = operands
        .lookup
        .map(|lookup| relayout(stream, lookup, Layout::Dense))
        .transpose()?
        .map(|lookup| lookup.buffer);
    let sources = Vec::from_iter(keeper.into_iter().chain(sources).chain(&lookup));
    stream.derived("table", &sources, params.key(), |stream| {
        let quads = matrices * channels.div_ceil(4);
        let table = stream.allocate(HEAD_BYTES + quads as u64 * QUAD_BYTES)?;
        stream.dispatch(Dispatch {
            variant: PREPARE.variant(),
            params,
            inputs: &[&x.table, &weights.table, &y.table, &sums, bias, &residual.table, &last.table],
            outputs: &[&table],
            workgroups: workgroups_for(4 * quads),
        })?;
        // The kernel above has no binding left for the lookup table.
        if let Some(lookup) = &lookup {
            copy(stream, [lookup, &table].map(|buffer| Side { buffer, start: 0, stride: 256 }), [1, 256], 1)?;
        }
        Ok(table)
    })
}
