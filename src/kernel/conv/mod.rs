//! Convolution: choose a kernel, pack the weights and the channels' constants once, and dispatch.

pub(crate) mod choice;
mod cost;
mod explicit;
mod filter;
pub(crate) mod self_test;
mod shaders;
#[cfg(test)]
mod simulated;
mod table;
mod tile;
mod tune;

use choice::{Algorithm, Plan, Problem};
use filter::Filter;
use shaders::Params;
pub(crate) use shaders::variants;

use super::{
    array::{Array, Layout, pitch},
    convert::{constant_f32, to_float},
    encoding::Encoding,
    relayout::relayout,
    view::reshape,
    window::WindowParams,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Stream},
    op::{
        activation::Clamp,
        conv::{Choice, ConvOp, ConvShape, PostOp},
    },
    shape::Shape,
};

/// A checked convolution. The input is floats, or bytes with one scale and byte weights.
#[derive(Clone)]
struct Convolution<'a> {
    shape: &'a ConvShape,
    x: &'a Array,
    weights: &'a Array,
    /// Floats, or for byte inputs also `i32`.
    bias: Option<&'a Array>,
    clamp: Clamp,
    /// A float type, or for byte inputs also `i32` or an encoded byte type.
    dtype: DType,
    encoding: Option<Encoding>,
    post_op: PostOp,
    /// Channels-last.
    residual: Option<&'a Array>,
    /// The type and encoding of the post-op's result, if that is Q8.
    last: Option<(DType, Encoding)>,
    choice: Choice,
}

impl Convolution<'_> {
    pub fn problem(&self) -> Problem<'_> {
        Problem::new(self.shape, self.x.dtype, self.weights.dtype)
    }

    /// The type that is stored, after any post-op.
    fn result_type(&self) -> DType {
        self.last.as_ref().map_or(self.dtype, |(dtype, _)| *dtype)
    }
}

pub(super) fn run(stream: &Stream, op: &ConvOp, operands: &[Option<&Array>]) -> Result<Array> {
    let ConvOp { shape, rows, clamp, dtype, post_op, choice } = op;
    let operand = |position: usize| operands[position].expect("a convolution has its input and weights");
    let (x, weights) = (operand(ConvOp::INPUT), operand(ConvOp::WEIGHTS));
    let weights = if weights
        .encoding
        .as_ref()
        .is_none_or(|encoding| shape.keeps_integers(encoding.granularity, weights.shape.len()))
    {
        weights.clone()
    } else {
        constant_f32(stream, weights)?
    };
    let x = if weights.dtype.is_byte() && x.dtype.is_byte() { x.clone() } else { to_float(stream, x)? };

    // Each row of a product is an image of one pixel.
    let x =
        if rows.is_some() { reshape(stream, &x, &Shape::new([shape.batch, shape.group_in, 1])?)? } else { x };
    let residual = operands[ConvOp::RESIDUAL]
        .map(|residual| relayout(stream, &reshape(stream, residual, &shape.output)?, Layout::ChannelsLast));
    let y = convolve(
        stream,
        &Convolution {
            shape,
            x: &x,
            weights: &weights,
            bias: operands[ConvOp::BIAS],
            clamp: *clamp,
            dtype: *dtype,
            encoding: operands[ConvOp::OUTPUT].and_then(|qparams| qparams.encoding.clone()),
            post_op: *post_op,
            residual: residual.transpose()?.as_ref(),
            last: operands[ConvOp::LAST].and_then(|qparams| Some((qparams.dtype, qparams.encoding.clone()?))),
            choice: *choice,
        },
    )?;
    match rows {
        Some(rows) => reshape(stream, &y, rows),
        None => Ok(y),
    }
}

fn convolve(stream: &Stream, conv: &Convolution<'_>) -> Result<Array> {
    let shape = conv.shape;
    let encoding = conv.last.as_ref().map(|(_, encoding)| encoding).or(conv.encoding.as_ref()).cloned();
    let y = Array::allocate(stream, shape.output.clone(), conv.result_type(), Layout::ChannelsLast)?
        .encoded(encoding);
    if shape.batch == 0 {
        return Ok(y);
    }
    let plan = tune::tuned(stream, conv, self_test::usable_plan(stream, conv)?)?;
    if plan.explicit { explicit::convolve(stream, conv, plan, y) } else { multiply(stream, conv, plan, y) }
}

/// Fills `y` with a kernel that gathers its own inputs.
fn multiply(
    stream: &Stream,
    conv: &Convolution<'_>,
    Plan { algorithm, splits, .. }: Plan,
    y: Array,
) -> Result<Array> {
    let (shape, problem) = (conv.shape, conv.problem());
    let x = relayout(stream, conv.x, Layout::ChannelsLast)?;
    let filter = Filter::pack(stream, conv.weights, shape, algorithm.blocks(problem))?;
    let table = table::prepare(stream, conv, &filter)?;

    // The direct kernel takes out the weights' zero points as it goes, and so do those for floats.
    let asymmetric = problem.bytes && !conv.weights.encoding_or_identity(stream)?.symmetric;
    let direct = matches!(algorithm, Algorithm::Direct { .. });
    let window_sums = (asymmetric && !direct).then(|| window_sums(stream, conv)).transpose()?;
    let sums = window_sums.as_ref().unwrap_or(&table);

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
        splits: splits as u32,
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

    let variant = shaders::finish(shaders::Operands { asymmetric: window_sums.is_some(), ..operands });
    let params = Params { in_pitch: (sums_pitch / 4) as u32, ..params };
    let workgroups = workgroups_for(shape.pixels() * sums_pitch / 4);
    let y = y.fill(stream, variant, params, &[&parts.buffer, &table, &table, sums, residual], workgroups)?;
    Ok(Array { kernel: parts.kernel, ..y })
}

/// `SUM (x - zx)` for each output pixel and group: the same convolution with one filter of ones in each group.
/// The tiled kernels then stay the same whether or not weights have zero points.
fn window_sums(stream: &Stream, conv: &Convolution<'_>) -> Result<Buffer> {
    let (groups, window) = (conv.shape.groups, &conv.shape.window);
    let shape = ConvShape {
        group_out: 1,
        matrices: 1,
        output: window.output_shape(conv.shape.batch, groups)?,
        ..conv.shape.clone()
    };
    let count = groups * shape.depth();
    let ones = stream.constant(&vec![1; count])?;
    let weights = Array::dense(ones, Shape::new([count])?, DType::I8);
    let sums = Convolution {
        shape: &shape,
        x: conv.x,
        weights: &weights,
        bias: None,
        clamp: Clamp::NONE,
        dtype: DType::I32,
        encoding: None,
        post_op: PostOp::None,
        residual: None,
        last: None,
        choice: Choice::default(),
    };
    Ok(convolve(stream, &sums)?.buffer)
}
