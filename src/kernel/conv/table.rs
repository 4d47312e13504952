//! The constants of a convolution's epilogue. `wgsl/conv/channels.wgsl` gives the layout.

use super::{convolution::Convolution, filter::Filter};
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
    op::{activation::Clamp, conv::PostOp},
};

pub(super) static PREPARE: Kernel = Kernel {
    name: "conv_prepare",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("conv/channels"), wgsl!("conv/prepare")]),
    bindings: &[Read, Read, Read, Read, Read, Read, Read, Write],
    params: Params::block,
};

/// The sizes of the head of `Table`, and of one `Channels`.
const HEAD_BYTES: u64 = 256 + 80;
const QUAD_BYTES: u64 = 80;

params! {
    struct Params {
        pushed channels: u32,
        pushed matrices: u32,
        pushed weight_entries: u32,
        pushed depth: u32,
        pushed bias: u32,
        pushed result: u32,
        pushed low: f32,
        pushed high: f32,
        pushed sum_low: f32,
        pushed sum_high: f32,
    }
}

/// Scales may be tensors, so the table is always computed on the device. It is cached with the packed weights, so a
/// layer with constant encodings computes it only once.
pub(super) fn prepare(stream: &Stream, conv: &Convolution<'_>, filter: &Filter) -> Result<Buffer> {
    // With a scale and a zero point of 1, the table holds what the epilogue multiplies the real ones by.
    let x = match conv.dynamic_input(stream)? {
        Some(_) => Encoding::constant(stream, DType::I8, &[1.0], &[1])?,
        None => conv.x.encoding_or_identity(stream)?,
    };
    let weights = conv.weights.encoding_or_identity(stream)?;
    let y = conv.encoding.clone().map_or_else(|| Encoding::identity(stream, DType::F32), Ok)?;
    let as_stored =
        |bias: &Array| if bias.dtype == DType::I32 { Ok(bias.clone()) } else { constant_f32(stream, bias) };
    let bias = conv.bias.map(as_stored).transpose()?;
    let residual = conv.residual.map_or(Ok(y.clone()), |residual| residual.encoding_or_identity(stream))?;
    let last = conv.last.as_ref().map_or(&y, |(_, encoding)| encoding);
    let sum_clamp = if let PostOp::Add(clamp) = conv.post_op { clamp } else { Clamp::NONE };
    let (channels, matrices) = (conv.shape.out_channels(), conv.shape.matrices);
    let params = Params {
        channels: channels as u32,
        matrices: matrices as u32,
        weight_entries: weights.entries as u32,
        depth: conv.shape.depth() as u32,
        bias: bias.as_ref().map_or(0, |bias| if bias.dtype == DType::I32 { 1 } else { 2 }),
        result: match conv.dtype {
            DType::F32 | DType::F16 => 0,
            DType::I32 => 1,
            DType::I8 | DType::U8 | DType::Bool => 2,
        },
        low: conv.clamp.low,
        high: conv.clamp.high,
        sum_low: sum_clamp.low,
        sum_high: sum_clamp.high,
    };
    // The shader does not read what is absent, so any buffer stands in.
    let bias = bias.as_ref().map_or(&x.table, |bias| &bias.buffer);

    let sums = if x.symmetric { x.table.clone() } else { filter.sums(stream)? };

    let sources = [&weights.table, &x.table, &y.table, &sums, bias, &residual.table, &last.table];
    // The table is cached with the weights, unless they vary from run to run. The table does not depend on their
    // values, so a program can then still compute it once.
    let keeper = Some(&filter.packed.buffer).filter(|weights| !weights.is_placeholder());
    let lookup = conv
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
