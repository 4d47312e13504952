//! The geometry of a sliding window, shared by convolution and pooling.

use std::ops::Range;

use crate::{
    error::{Result, bail, ensure},
    shape::{MAX_ELEMENTS, Shape},
};

/// An option with one value for each of `N` spatial axes: an array, or one number for all of them.
pub trait PerAxis<const N: usize>: sealed::Sealed {
    /// The value for each axis, outermost first.
    fn per_axis(self) -> [usize; N];
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for usize {}
    impl<const N: usize> Sealed for [usize; N] {}
}

impl<const N: usize> PerAxis<N> for usize {
    fn per_axis(self) -> [usize; N] {
        [self; N]
    }
}

impl<const N: usize> PerAxis<N> for [usize; N] {
    fn per_axis(self) -> [usize; N] {
        self
    }
}

/// How a window moves along one axis, as the user asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slide {
    pub stride: usize,
    pub dilation: usize,
    pub pad_before: usize,
    pub pad_after: usize,
    /// Positions added to the end of a transposed convolution's output.
    pub output_padding: usize,
}

impl Slide {
    pub const UNIT: Self = Self { stride: 1, dilation: 1, pad_before: 0, pad_after: 0, output_padding: 0 };

    /// Sets one field on every axis.
    pub fn set<const N: usize>(
        slides: &mut [Self; N],
        values: impl PerAxis<N>,
        field: fn(&mut Self) -> &mut usize,
    ) {
        for (slide, value) in slides.iter_mut().zip(values.per_axis()) {
            *field(slide) = value;
        }
    }
}

/// How the output's size follows from the input's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// Whole windows only.
    Floor,
    /// A last window may overhang, if it starts before the padding at the end.
    Ceil,
    /// Each input position spreads a window over the output.
    Transposed,
}

/// One checked axis. Every position that it can produce, padding included, fits an `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub slide: Slide,
}

/// A checked window over one to three spatial axes, outermost first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Window {
    pub axes: Vec<Axis>,
    pub mode: Mode,
}

impl Window {
    /// `input` is the whole shape: batch, channels, then the spatial axes.
    pub fn new(input: &Shape, kernel: &[usize], slides: &[Slide], mode: Mode) -> Result<Self> {
        let rank = slides.len();
        ensure!((1..=3).contains(&rank), "a window has one to three spatial axes, not {rank}");
        ensure!(
            input.len() == rank + 2,
            "input has shape {input:?}, expected {} axes: batch, channels and {rank} spatial",
            rank + 2
        );
        let axes = (0..rank).map(|index| {
            let (input, kernel, slide) = (input[index + 2], kernel[index], slides[index]);
            Ok(Axis { input, output: output_size(index + 2, input, kernel, slide, mode)?, kernel, slide })
        });
        let axes = axes.collect::<Result<_>>()?;
        Shape::new(kernel)?;
        Ok(Self { axes, mode })
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    pub fn output_pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.output).product()
    }

    pub fn output_shape(&self, batch: usize, channels: usize) -> Result<Shape> {
        let spatial = self.axes.iter().map(|axis| axis.output);
        Shape::new([batch, channels].into_iter().chain(spatial).collect::<Vec<_>>())
    }

    /// The kernel positions that the window visits, over this many image planes.
    pub fn operations(&self, planes: usize) -> u64 {
        (planes as u64).saturating_mul(self.output_pixels() as u64).saturating_mul(self.taps() as u64)
    }

    /// The window that computes only a range of the outputs along one axis, and the range of inputs that it needs.
    pub fn part(&self, axis: usize, outputs: &Range<usize>) -> (Self, Range<usize>) {
        let Axis { input, kernel, mut slide, .. } = self.axes[axis];
        let (stride, pad, span) = (slide.stride, slide.pad_before, (kernel - 1) * slide.dilation + 1);
        let inputs = if self.mode == Mode::Transposed {
            let first = ((outputs.start + pad + 1).saturating_sub(span) / stride).min(input - 1);
            slide.pad_before = outputs.start + pad - first * stride;
            first..input.min((outputs.end - 1 + pad) / stride + 1)
        } else {
            // In positions of the padded input.
            let (start, end) = (outputs.start * stride, (outputs.end - 1) * stride + span);
            let (first, last) = (start.max(pad), end.min(pad + input));
            if first < last {
                (slide.pad_before, slide.pad_after) = (first - start, slide.pad_after.min(end - last));
                first - pad..last - pad
            } else {
                // Every tap is padding, so any input will do.
                (slide.pad_before, slide.pad_after) = (end - start, 0);
                0..1
            }
        };
        let mut window = self.clone();
        window.axes[axis] = Axis { input: inputs.len(), output: outputs.len(), kernel, slide };
        (window, inputs)
    }

    /// Whether each output pixel reads the input pixel of the same index, and no other.
    pub fn is_pointwise(&self) -> bool {
        self.axes
            .iter()
            .all(|axis| axis.kernel == 1 && axis.slide == Slide::UNIT && axis.input == axis.output)
    }
}

fn output_size(axis: usize, input: usize, kernel: usize, slide: Slide, mode: Mode) -> Result<usize> {
    let Slide { stride, dilation, pad_before, pad_after, output_padding } = slide;
    for (name, value) in [("kernel size", kernel), ("stride", stride), ("dilation", dilation)] {
        ensure!(value > 0, "{name} is 0 on axis {axis}, and must be at least 1");
    }
    let granularity = if mode == Mode::Transposed { input.saturating_mul(stride) } else { input };
    let span = (kernel - 1).saturating_mul(dilation).saturating_add(1);
    let parts = [granularity, span, stride, dilation, pad_before, pad_after, output_padding];
    if parts.into_iter().fold(0, usize::saturating_add) > MAX_ELEMENTS {
        bail!(
            Limit,
            "size {input}, kernel {kernel}, stride {stride}, dilation {dilation} and padding \
             {pad_before} + {pad_after} on axis {axis} reach past position {MAX_ELEMENTS}"
        );
    }
    ensure!(input > 0, "input has size 0 on axis {axis}");

    if mode == Mode::Transposed {
        ensure!(
            output_padding < stride.max(dilation),
            "output padding {output_padding} on axis {axis} must be less than stride {stride} or dilation {dilation}"
        );
        let full = (input - 1) * stride + span + output_padding;
        ensure!(
            full > pad_before + pad_after,
            "padding {pad_before} + {pad_after} on axis {axis} leaves none of the {full} outputs"
        );
        return Ok(full - pad_before - pad_after);
    }

    ensure!(output_padding == 0, "output padding {output_padding} applies only to a transposed convolution");
    let overhang = if mode == Mode::Ceil { stride - 1 } else { 0 };
    let padded = input + pad_before + pad_after;
    ensure!(
        span <= padded + overhang,
        "kernel {kernel} with dilation {dilation} spans {span} positions on axis {axis}, \
         but the padded input has {padded}"
    );
    let last = (padded + overhang - span) / stride;
    let starts_in_padding = mode == Mode::Ceil && last * stride >= input + pad_before;
    Ok(last + usize::from(!starts_in_padding))
}
