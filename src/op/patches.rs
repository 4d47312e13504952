//! The shapes of im2col and col2im.

use super::window::{Mode, Slide, Window};
use crate::{
    error::{Result, bail, ensure},
    shape::Shape,
};

/// One invocation of col2im tries every tap that may cover it, and Mesa 22 ends its loops after 65,535 iterations.
const MAX_OVERLAP: usize = 1 << 14;

/// An image, and the matrix of its patches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PatchShape {
    pub image: Shape,
    /// `[batch, channels * taps, windows]`, or with `rows` its transpose.
    pub matrix: Shape,
    pub window: Window,
    pub rows: bool,
}

impl PatchShape {
    pub fn of_image(image: &Shape, kernel: &[usize], slides: &[Slide], rows: bool) -> Result<Self> {
        let window = Window::new(image, kernel, slides, Mode::Floor)?;
        let patch = Shape::new([image[1], window.taps()])?.elements();
        let windows = window.output_shape(1, 1)?.elements();
        let matrix = Shape::new(if rows { [image[0], windows, patch] } else { [image[0], patch, windows] })?;
        Ok(Self { image: image.clone(), matrix, window, rows })
    }

    /// `size` is that of the image's spatial axes.
    pub fn of_matrix(
        matrix: &Shape,
        size: &[usize],
        kernel: &[usize],
        slides: &[Slide],
        rows: bool,
    ) -> Result<Self> {
        let (batch, patch, windows) = match (&**matrix, rows) {
            (&[batch, patch, windows], false) | (&[batch, windows, patch], true) => (batch, patch, windows),
            (_, false) => bail!(
                InvalidArgument,
                "input has shape {matrix:?}, expected [batch, channels * taps, windows]"
            ),
            (_, true) => bail!(
                InvalidArgument,
                "input has shape {matrix:?}, expected [batch, windows, channels * taps]"
            ),
        };
        let taps = Shape::new(kernel)?.elements().max(1);
        ensure!(
            patch.is_multiple_of(taps),
            "input {matrix:?} has patches of {patch} values, which the {taps} taps of kernel {kernel:?} do not divide"
        );
        let shape =
            Self::of_image(&Shape::new([&[batch, patch / taps], size].concat())?, kernel, slides, rows)?;
        let expected = shape.window.output_pixels();
        ensure!(
            windows == expected,
            "input {matrix:?} has {windows} windows, but an image of size {size:?} has {expected}"
        );

        let tries = |(&kernel, slide): (&usize, &Slide)| {
            if slide.dilation == 1 { kernel.div_ceil(slide.stride) } else { kernel }
        };
        let overlap: usize = kernel.iter().zip(slides).map(tries).product();
        if overlap > MAX_OVERLAP {
            bail!(
                Limit,
                "kernel {kernel:?} may put {overlap} windows on one pixel, and the limit is {MAX_OVERLAP}"
            );
        }
        Ok(shape)
    }
}
