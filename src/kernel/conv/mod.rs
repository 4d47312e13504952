//! Convolution: choose a kernel, pack the weights once, and dispatch.

mod excite;
mod explicit;
mod filter;
mod implicit;
mod phases;
mod shaders;
#[cfg(test)]
mod simulated;

use std::sync::Arc;

pub(super) use excite::excite;
#[cfg(feature = "__internals")]
pub(crate) use phases::problem;

use super::{
    array::{Array, Layout},
    gemm::{
        dispatch::Destination,
        geometry::Geometry as _,
        operands::{Operands, factors},
        plan,
        self_test::usable_caps,
    },
    relayout::relayout,
    view::reshape,
};
use crate::{
    error::Result,
    gpu::{Caps, Gpu, Stream, shader::Variant},
    op::{
        conv::{ConvOp, ConvShape},
        layer::Layer,
    },
};

/// Whether Q8 convolutions can run on matrix units.
pub(crate) fn has_matrix_units(gpu: &Gpu) -> bool {
    let caps = usable_caps(gpu, &shaders::KERNELS);
    caps.matrix.is_some() || caps.wgsl_matrices.is_some()
}

/// Every variant, with the tiles that these capabilities allow.
pub(super) fn variants(caps: &Caps) -> Vec<Variant> {
    [shaders::variants(caps), vec![excite::variant()]].concat()
}

pub(super) fn run(stream: &Stream, op: &ConvOp, operands: &[Option<&Array>]) -> Result<Array> {
    with_operands(stream, op, operands, |operands| {
        let y =
            Array::allocate(stream, op.shape.output.clone(), operands.result_type(), Layout::ChannelsLast)?;
        let kernel = convolve(stream, &op.shape, operands, &Destination::whole(&y))?;
        Ok(Array { kernel, ..y }.encoded(operands.result_encoding()))
    })
}

/// Writes the result into the channels of `whole` from `first` on, which is a multiple of four. Returns `whole`, with the
/// result's encoding.
pub(super) fn run_into(
    stream: &Stream,
    op: &ConvOp,
    operands: &[Option<&Array>],
    (whole, first): (&Array, usize),
) -> Result<Array> {
    with_operands(stream, op, operands, |operands| {
        let kernel = convolve(
            stream,
            &op.shape,
            operands,
            &Destination { start: first, ..Destination::whole(whole) },
        )?;
        Ok(Array { kernel, ..whole.clone() }.encoded(operands.result_encoding()))
    })
}

fn with_operands(
    stream: &Stream,
    ConvOp { shape, layer }: &ConvOp,
    operands: &[Option<&Array>],
    run: impl FnOnce(&Operands<'_>) -> Result<Array>,
) -> Result<Array> {
    let factors = factors(stream, operands, |granularity| shape.keeps_integers(granularity))?;
    let residual = operands[Layer::RESIDUAL].map(|residual| {
        relayout(stream, &reshape(stream, residual, &shape.residual(&residual.shape)?)?, Layout::ChannelsLast)
    });
    run(&Operands::new(*layer, &factors, residual.transpose()?.as_ref(), operands))
}

/// Returns the name of the kernel, if there is anything to compute.
fn convolve(
    stream: &Stream,
    shape: &ConvShape,
    operands: &Operands<'_>,
    y: &Destination,
) -> Result<Option<Arc<str>>> {
    if shape.batch == 0 {
        return Ok(None);
    }
    match explicit::plan(stream, shape, operands)? {
        Some(plan) => explicit::convolve(stream, shape, operands, plan, y),
        None => shape.multiply(stream, operands, plan::best(stream, shape, operands)?, y).map(Some),
    }
}
