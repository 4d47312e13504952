//! A sliding window as the shaders' `Window`.

use crate::{
    gpu::params::{UVec, UVec3, params},
    op::window::{Axis, Mode, Window},
};

params! {
    pub(super) struct WindowParams {
        pushed in_size: UVec3,
        pushed pixels: u32,
        pushed out_size: UVec3,
        fixed axes: u32,
        fixed kernel: UVec3,
        fixed transposed: u32,
        fixed stride: UVec3,
        pushed inverse_x: u32,
        fixed dilation: UVec3,
        pushed inverse_y: u32,
        fixed pad: UVec3,
        pushed inverse_z: u32,
    }
}

impl WindowParams {
    /// For channels-last tensors, in which a pointwise window needs no axes.
    pub fn new(window: &Window, batch: usize) -> Self {
        Self::over(if window.is_pointwise() { &[] } else { &window.axes }, window, batch)
    }

    pub fn with_every_axis(window: &Window, batch: usize) -> Self {
        Self::over(&window.axes, window, batch)
    }

    fn over(axes: &[Axis], window: &Window, batch: usize) -> Self {
        let transposed = window.mode == Mode::Transposed;
        // A transposed convolution runs as an ordinary one whose padding is the kernel's span less its own. That may
        // be negative, and then wraps.
        let pad = |axis: &Axis| match transposed {
            true => ((axis.kernel - 1) * axis.slide.dilation).wrapping_sub(axis.slide.pad_before),
            false => axis.slide.pad_before,
        };
        let out_size = per_axis(axes, 1, |axis| axis.output);
        let [inverse_x, inverse_y, inverse_z] = out_size.0.map(|size| u32::MAX / size.max(1));
        Self {
            in_size: per_axis(axes, 1, |axis| axis.input),
            pixels: (batch * window.output_pixels()) as u32,
            out_size,
            axes: axes.len() as u32,
            kernel: per_axis(axes, 1, |axis| axis.kernel),
            transposed: transposed.into(),
            stride: per_axis(axes, 1, |axis| axis.slide.stride),
            dilation: per_axis(axes, 1, |axis| axis.slide.dilation),
            pad: per_axis(axes, 0, pad),
            inverse_x,
            inverse_y,
            inverse_z,
        }
    }
}

/// One value for each axis, innermost first, and `absent` for the axes that the window lacks.
pub(super) fn per_axis(axes: &[Axis], absent: u32, value: impl Fn(&Axis) -> usize) -> UVec3 {
    let mut values = axes.iter().rev().map(|axis| value(axis) as u32);
    UVec(std::array::from_fn(|_| values.next().unwrap_or(absent)))
}
