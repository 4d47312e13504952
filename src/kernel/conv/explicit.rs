//! Convolution as im2col and a pointwise convolution, a band of output pixels at a time so that scratch is bounded.

use std::sync::Arc;

use crate::{
    dtype::DType,
    error::Result,
    gpu::{BINDING_ALIGNMENT, Buffer, Stream},
    kernel::{
        array::{Array, pitch},
        gemm::{
            algorithm::Plan, cost, dispatch::Destination, geometry::Geometry as _, operands::Operands, plan,
        },
        patches::patches_as_pixels,
    },
    op::{conv::ConvShape, layer::Choice},
};

/// How many patches the scratch holds. They are read straight after they are written, so they had best fit a cache.
fn most_patches(shape: &ConvShape, operands: &Operands<'_>) -> usize {
    const SCRATCH_BYTES: usize = 32 << 20;
    let dtype = if operands.x.dtype.is_byte() { DType::I8 } else { DType::F32 };
    (SCRATCH_BYTES / dtype.size_in_bytes() / pitch(dtype, shape.groups * shape.depth())).max(1)
}

/// The plan for the patches, if im2col has been asked for or is expected to be faster.
pub(super) fn plan(stream: &Stream, shape: &ConvShape, operands: &Operands<'_>) -> Result<Option<Plan>> {
    let patches = most_patches(shape, operands);
    let band = || shape.unfolded(shape.pixels().min(patches));
    if operands.layer.choice == Choice::Im2col {
        return Ok(Some(plan::estimated(stream, &band()?, operands)?.1));
    }
    let may_unfold =
        operands.layer.choice == Choice::Fastest && shape.window.taps() > 1 && patches >= BINDING_ALIGNMENT;
    let Some(Ok(band)) = may_unfold.then(band) else { return Ok(None) };
    // The time that one band's product may take and still win. The im2col copy alone usually takes longer than the best plan
    // without it.
    let bands = shape.pixels() as f64 / band.pixels() as f64;
    let copy = cost::im2col_nanoseconds(&stream.caps, &band.problem(operands.types()));
    let spare = plan::estimated(stream, shape, operands)?.0 / bands - copy;
    let candidate = (spare > 0.0).then(|| plan::estimated(stream, &band, operands)).transpose()?;
    Ok(candidate.filter(|(time, _)| *time < spare).map(|(_, plan)| plan))
}

/// Returns the name of the kernels.
pub(super) fn convolve(
    stream: &Stream,
    shape: &ConvShape,
    operands: &Operands<'_>,
    plan: Plan,
    y: &Destination,
) -> Result<Option<Arc<str>>> {
    let element_bytes = operands.result_type().size_in_bytes();
    let residual = operands.residual.filter(|residual| residual.shape == shape.output);
    // A band of the output, and of the residual, is bound as a buffer of its own.
    let strides = (y.pitch | residual.map_or(0, Array::pitch)) * element_bytes;
    let fewest = (BINDING_ALIGNMENT >> strides.trailing_zeros()).max(1);
    let band = (most_patches(shape, operands) / fewest).max(1) * fewest;

    let mut kernel = None;
    for first in (0..shape.pixels()).step_by(band) {
        let pixels = first..shape.pixels().min(first + band);
        let product = shape.unfolded(pixels.len())?;
        let patches = patches_as_pixels(stream, operands.x, &shape.window, pixels)?;
        let band_of =
            |whole: &Buffer, pitch: usize| whole.starting_at((first * pitch * element_bytes) as u64);
        let residual = residual.map(|all| Array {
            buffer: band_of(&all.buffer, all.pitch()),
            shape: product.output.clone(),
            ..all.clone()
        });
        let own =
            Operands { x: &patches, residual: residual.as_ref().or(operands.residual), ..operands.clone() };
        let y = Destination { buffer: band_of(&y.buffer, y.pitch), ..y.clone() };
        kernel = Some(product.multiply(stream, &own, plan, &y)?);
    }
    Ok(kernel.map(|kernel| format!("im2col + {kernel}").into()))
}
