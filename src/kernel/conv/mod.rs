//! Convolution: choose a kernel, pack the weights and the channels' constants once, and dispatch.

pub(crate) mod choice;
mod cost;
mod explicit;
mod filter;
mod shaders;
mod table;
mod tile;

use choice::{Algorithm, Choice, Plan, Problem};
use filter::Filter;
use shaders::Params;
pub(crate) use shaders::variants;

use super::{
    array::{Array, Layout, pitch},
    encoding::Encoding,
    relayout::relayout,
    window::WindowParams,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Gpu},
    op::{activation::Clamp, conv::ConvShape},
    shape::Shape,
};

/// A checked convolution. The input is floats, or bytes with one scale and byte weights.
#[derive(Clone)]
pub(crate) struct Convolution<'a> {
    pub shape: &'a ConvShape,
    pub x: &'a Array,
    pub weights: &'a Array,
    /// Floats, or for byte inputs also `i32`.
    pub bias: Option<&'a Array>,
    pub clamp: Clamp,
    /// A float type, or for byte inputs also `i32` or an encoded byte type.
    pub dtype: DType,
    pub encoding: Option<Encoding>,
    pub choice: Choice,
}

impl Convolution<'_> {
    pub fn problem(&self) -> Problem<'_> {
        Problem { shape: self.shape, bytes: self.x.dtype.is_byte() }
    }
}

pub(crate) fn convolve(gpu: &Gpu, conv: &Convolution<'_>) -> Result<Array> {
    let shape = conv.shape;
    let y = Array::allocate(gpu, shape.output.clone(), conv.dtype, Layout::ChannelsLast)?
        .encoded(conv.encoding.clone());
    if shape.batch == 0 {
        return Ok(y);
    }
    let plan = conv.choice.plan(&gpu.caps, conv.problem())?;
    if plan.explicit { explicit::convolve(gpu, conv, plan, y) } else { multiply(gpu, conv, plan, y) }
}

/// Fills `y` with a kernel that gathers its own inputs.
fn multiply(
    gpu: &Gpu,
    conv: &Convolution<'_>,
    Plan { algorithm, splits, .. }: Plan,
    y: Array,
) -> Result<Array> {
    let (shape, problem) = (conv.shape, conv.problem());
    let x = relayout(gpu, conv.x, Layout::ChannelsLast)?;
    let filter = Filter::pack(gpu, conv.weights, shape, algorithm.blocks(problem))?;
    let table = table::prepare(gpu, conv, &filter)?;

    // The direct kernel takes out the weights' zero points as it goes, and so do those for floats.
    let asymmetric = problem.bytes && !conv.weights.encoding_or_identity(gpu)?.symmetric;
    let direct = matches!(algorithm, Algorithm::Direct { .. });
    let window_sums = (asymmetric && !direct).then(|| window_sums(gpu, conv)).transpose()?;
    let sums = window_sums.as_ref().unwrap_or(&table);

    let load_lanes = if problem.bytes && !direct && x.pitch() > 4 { 16 } else { 4 };
    let params = Params {
        window: WindowParams::new(&shape.window, shape.batch),
        in_pitch: (x.pitch() / load_lanes) as u32,
        out_pitch: (y.pitch() / 4) as u32,
        out_channels: shape.out_channels() as u32,
        block_chunks: filter.blocks.map_or(1, |blocks| blocks.lanes / load_lanes) as u32,
        block_quads: filter.blocks.map_or(1, |blocks| blocks.quads) as u32,
        group_in: shape.group_in as u32,
        group_out: shape.group_out as u32,
        splits: splits as u32,
    };
    let inputs = [&x.buffer, &filter.packed.buffer, &table, sums];
    let workgroups = algorithm.workgroups(problem, splits);
    let operands = shaders::Operands {
        x: x.dtype,
        weights: conv.weights.dtype,
        y: y.dtype,
        narrow: x.pitch() == 4,
        asymmetric,
    };
    if splits == 1 {
        return y.fill(gpu, shaders::main(algorithm, operands), params, &inputs, workgroups);
    }

    let sum_type = if problem.bytes { DType::I32 } else { DType::F32 };
    let sums_pitch = pitch(sum_type, shape.out_channels());
    let parts =
        Array::allocate(gpu, Shape::new([splits, shape.pixels(), sums_pitch])?, sum_type, Layout::Dense)?;
    let variant = shaders::main(algorithm, shaders::Operands { y: sum_type, ..operands });
    let parts = parts.fill(
        gpu,
        variant,
        Params { out_pitch: (sums_pitch / 4) as u32, ..params },
        &inputs,
        workgroups,
    )?;

    let variant = shaders::finish(problem.bytes, y.dtype, window_sums.is_some());
    let params = Params { in_pitch: (sums_pitch / 4) as u32, ..params };
    let workgroups = workgroups_for(shape.pixels() * sums_pitch / 4);
    let y = y.fill(gpu, variant, params, &[&parts.buffer, &table, &table, sums], workgroups)?;
    Ok(Array { kernel: parts.kernel, ..y })
}

/// `SUM (x - zx)` for each output pixel and group: the same convolution with one filter of ones in each group.
/// The tiled kernels then stay the same whether or not weights have zero points.
fn window_sums(gpu: &Gpu, conv: &Convolution<'_>) -> Result<Buffer> {
    let (groups, window) = (conv.shape.groups, &conv.shape.window);
    let shape = ConvShape {
        group_out: 1,
        output: window.output_shape(conv.shape.batch, groups)?,
        ..conv.shape.clone()
    };
    let count = groups * shape.depth();
    let ones = conv.weights.buffer.derived("ones", vec![count as u64], || gpu.upload(&vec![1; count]))?;
    let weights = Array::dense(ones, Shape::new([count])?, DType::I8);
    let sums = Convolution {
        shape: &shape,
        x: conv.x,
        weights: &weights,
        bias: None,
        clamp: Clamp::NONE,
        dtype: DType::I32,
        encoding: None,
        choice: Choice::default(),
    };
    Ok(convolve(gpu, &sums)?.buffer)
}
