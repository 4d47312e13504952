//! The shapes of max and average pooling.

use super::window::{Mode, Slide, Window};
use crate::{
    error::{Result, bail, ensure},
    shape::Shape,
};

/// One invocation walks a whole window, and Mesa 22 ends its loops after 65,535 iterations.
pub(crate) const MAX_TAPS: usize = 1 << 15;

/// How the values in a window are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pooling {
    Max,
    /// The mean of the taps that lie in the input.
    Average,
    /// The mean of the taps that lie in the input or its padding, which counts as zero.
    AverageWithPadding,
}

/// Checks a pooling window, which must be longer than its padding.
pub(crate) fn window(input: &Shape, kernel: &[usize], slides: &[Slide], mode: Mode) -> Result<Window> {
    let window = Window::new(input, kernel, slides, mode)?;
    for (index, axis) in (2..).zip(&window.axes) {
        let span = (axis.kernel - 1) * axis.slide.dilation + 1;
        let padding = axis.slide.pad_before.max(axis.slide.pad_after);
        ensure!(padding < span, "padding {padding} on axis {index} holds a whole window of {span} positions");
    }
    if window.taps() > MAX_TAPS {
        bail!(
            Limit,
            "window {kernel:?} has over {MAX_TAPS} taps; `mean` and `max` take whole axes of any size"
        );
    }
    Ok(window)
}
