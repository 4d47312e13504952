//! Convolution as an implicit matrix product: the kernel gathers each window of its input as it multiplies.

use super::{
    algorithm::Plan,
    convolution::Convolution,
    filter::Filter,
    shaders::{self, Params},
    table,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::Stream,
    kernel::{
        array::{Array, Layout, pitch},
        relayout::relayout,
        window::WindowParams,
        workgroups_for,
    },
    op::conv::PostOp,
    shape::Shape,
};

/// Fills `y`, which is channels-last.
pub(super) fn multiply(
    stream: &Stream,
    conv: &Convolution<'_>,
    Plan { algorithm, splits, .. }: Plan,
    y: Array,
) -> Result<Array> {
    let (shape, problem) = (conv.shape, conv.problem());
    let x = relayout(stream, conv.x, Layout::ChannelsLast)?;
    let filter = Filter::pack(stream, conv.weights, shape, algorithm.blocks(problem))?;
    let table = table::prepare(stream, conv, &filter)?;

    let asymmetric = conv.has_weight_zero_points(stream)?;
    let dynamic_input = conv.dynamic_input(stream)?.map(|encoding| &encoding.table);
    // The table stands in for a buffer that the variant does not read.
    let sums = conv.window_sums.as_ref().or(dynamic_input).unwrap_or(&table);
    let residual = conv.residual.map_or(&table, |residual| &residual.buffer);

    let load_lanes = algorithm.chunk_lanes(problem).min(x.pitch());
    let params = Params {
        window: WindowParams::new(&shape.window, shape.batch),
        in_pitch: (x.pitch() / load_lanes) as u32,
        matrix_rows: if shape.matrices > 1 { shape.pixels() / shape.matrices } else { 0 } as u32,
        out_channels: shape.out_channels() as u32,
        block_chunks: filter.blocks.map_or(1, |blocks| blocks.lanes / load_lanes) as u32,
        block_quads: filter.blocks.map_or(1, |blocks| blocks.quads) as u32,
        group_in: shape.group_in as u32,
        group_out: shape.group_out as u32,
        splits: splits as u32
            | dynamic_input.map_or(0, |_| shaders::DYNAMIC_INPUT)
            | conv.lookup.map_or(0, |_| shaders::LOOKS_UP)
            | if conv.broadcasts_residual() { shaders::BROADCASTS_RESIDUAL } else { 0 },
    };
    let inputs = [&x.buffer, &filter.packed.buffer, &table, sums, residual];
    let workgroups = algorithm.workgroups(problem, splits);
    let operands = shaders::Operands {
        x: x.dtype,
        weights: conv.weights.dtype,
        y: y.dtype,
        narrow: x.pitch() == 4,
        asymmetric,
        post_op: conv.post_op,
    };
    let sum_into = |y: Array, operands| {
        stream.announce(shape.operations());
        y.fill(stream, shaders::main(algorithm, operands), params, &inputs, workgroups)
    };
    if splits == 1 {
        return sum_into(y, operands);
    }

    let sum_type = if problem.bytes { DType::I32 } else { DType::F32 };
    let sums_pitch = pitch(sum_type, shape.out_channels());
    let parts =
        Array::allocate(stream, Shape::new([splits, shape.pixels(), sums_pitch])?, sum_type, Layout::Dense)?;
    let parts = sum_into(parts, shaders::Operands { y: sum_type, post_op: PostOp::None, ..operands })?;

    let variant = shaders::finish(shaders::Operands { asymmetric: conv.window_sums.is_some(), ..operands });
    let params = Params { in_pitch: (sums_pitch / 4) as u32, ..params };
    let workgroups = workgroups_for(shape.pixels() * sums_pitch / 4);
    let y = y.fill(stream, variant, params, &[&parts.buffer, &table, &table, sums, residual], workgroups)?;
    Ok(Array { kernel: parts.kernel, ..y })
}
