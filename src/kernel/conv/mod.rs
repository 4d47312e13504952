//! Convolution: choose a kernel, pack the weights and the channels' constants once, and dispatch.

pub(crate) mod algorithm;
pub(crate) mod choice;
mod convolution;
mod cost;
mod explicit;
mod filter;
mod implicit;
pub(crate) mod self_test;
mod shaders;
#[cfg(test)]
mod simulated;
mod table;
mod tile;
mod tune;

use algorithm::Algorithm;
use convolution::Convolution;
pub(crate) use shaders::variants;

use super::{
    array::{Array, Layout},
    convert::{constant_f32, to_float},
    relayout::relayout,
    view::reshape,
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
    let residual = operands[ConvOp::RESIDUAL].map(|residual| {
        relayout(stream, &reshape(stream, residual, &shape.residual(&residual.shape)?)?, Layout::ChannelsLast)
    });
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
            lookup: operands[ConvOp::LOOKUP],
            choice: *choice,
            window_sums: None,
        },
    )?;
    match rows {
        Some(rows) => reshape(stream, &y, rows),
        None => Ok(y),
    }
}

fn convolve(stream: &Stream, conv: &Convolution<'_>) -> Result<Array> {
    let shape = conv.shape;
    let encoding = conv.last.as_ref().map(|(_, encoding)| encoding).or(conv.encoding.as_ref());
    let encoding = conv.lookup.map_or(encoding, |lookup| lookup.encoding.as_ref()).cloned();
    let y = Array::allocate(stream, shape.output.clone(), conv.result_type(), Layout::ChannelsLast)?
        .encoded(encoding);
    if shape.batch == 0 {
        return Ok(y);
    }
    let plan = tune::tuned(stream, conv, self_test::usable_plan(stream, conv)?)?;
    let fill = if plan.explicit { explicit::convolve } else { implicit::multiply };
    // The direct kernel subtracts the weights' zero points as it multiplies.
    if !conv.has_weight_zero_points(stream)? || matches!(plan.algorithm, Algorithm::Direct { .. }) {
        return fill(stream, conv, plan, y);
    }
    // Both convolutions read this layout, so the input is converted once.
    let x = relayout(stream, conv.x, Layout::ChannelsLast)?;
    let conv = Convolution { x: &x, ..conv.clone() };
    fill(stream, &Convolution { window_sums: Some(window_sums(stream, &conv)?), ..conv }, plan, y)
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
        lookup: None,
        choice: Choice::default(),
        window_sums: None,
    };
    Ok(convolve(stream, &sums)?.buffer)
}
