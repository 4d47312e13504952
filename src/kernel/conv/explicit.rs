//! Convolution as im2col and a matrix product, a band of output pixels at a time so that scratch is bounded.

use super::{algorithm::Plan, convolution::Convolution, implicit::multiply};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{BINDING_ALIGNMENT, Stream},
    kernel::{
        array::{Array, pitch},
        patches::patches_as_pixels,
    },
};

/// Fills `y`, which is channels-last. `plan` is for the product.
pub(super) fn convolve(stream: &Stream, conv: &Convolution<'_>, plan: Plan, mut y: Array) -> Result<Array> {
    let (shape, x) = (conv.shape, conv.x);
    let pixel_bytes = y.pitch() * y.dtype.size_in_bytes();
    let sum_bytes = pitch(DType::I32, shape.groups) * size_of::<i32>();
    // A band of the output, and of the window sums, is bound as a buffer of its own.
    let strides = pixel_bytes | conv.window_sums.as_ref().map_or(0, |_| sum_bytes);
    let fewest = (BINDING_ALIGNMENT >> strides.trailing_zeros()).max(1);
    let band = (conv.problem().most_patches() / fewest).max(1) * fewest;

    for first in (0..shape.pixels()).step_by(band) {
        let pixels = first..shape.pixels().min(first + band);
        let product = shape.unfolded(pixels.len())?;
        let patches = patches_as_pixels(stream, x, &shape.window, pixels)?;
        let band_of = |whole: &Array| Array {
            buffer: whole.buffer.starting_at((first * pixel_bytes) as u64),
            shape: product.output.clone(),
            ..whole.clone()
        };
        let residual =
            conv.residual.map(|all| if conv.broadcasts_residual() { all.clone() } else { band_of(all) });
        let window_sums = conv.window_sums.as_ref().map(|sums| sums.starting_at((first * sum_bytes) as u64));
        let part = multiply(
            stream,
            &Convolution {
                shape: &product,
                x: &patches,
                residual: residual.as_ref(),
                window_sums,
                ..conv.clone()
            },
            plan,
            band_of(&y),
        )?;
        y.kernel = part.kernel.map(|kernel| format!("im2col + {kernel}").into());
    }
    Ok(y)
}
