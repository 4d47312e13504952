//! Convolution.

use super::{
    layer::Layer,
    quant::Granularity,
    window::{Mode, Slide, Window},
};
use crate::{
    error::{Result, ensure},
    shape::Shape,
};

/// How a convolution is computed. Integer results do not depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConvAlgorithm {
    /// Whichever is expected to be fastest. Nearly always that is one kernel, which gathers as it multiplies.
    #[default]
    Auto,
    /// im2col into about 32 MiB of scratch, and a matrix product, as many times as the output needs.
    Im2col,
}

/// A checked convolution.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConvOp {
    pub shape: ConvShape,
    pub layer: Layer,
}

/// A convolution whose input, weights and options agree.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvShape {
    pub batch: usize,
    pub groups: usize,
    /// Input channels in one group.
    pub group_in: usize,
    /// Output channels in one group.
    pub group_out: usize,
    pub window: Window,
    pub output: Shape,
    /// After an explicit im2col: how many kernel positions have become input channels. Otherwise 1.
    pub unfolded_taps: usize,
}

impl ConvShape {
    /// Weights are `[out, in / groups, kernel..]`, or `[in, out / groups, kernel..]` when transposed.
    pub fn new(input: &Shape, weights: &Shape, slides: &[Slide], groups: usize, mode: Mode) -> Result<Self> {
        let rank = slides.len() + 2;
        ensure!(weights.len() == rank, "weights have shape {weights:?}, expected {rank} axes");
        let window = Window::new(input, &weights[2..], slides, mode)?;
        ensure!(weights.elements() > 0, "weights of shape {weights:?} are empty");
        ensure!(groups > 0, "groups is 0, and must be at least 1");
        ensure!(
            weights[0].is_multiple_of(groups),
            "{groups} groups do not divide the {} channels on axis 0 of weights {weights:?}",
            weights[0]
        );
        let (group_in, group_out) = match mode {
            Mode::Transposed => (weights[0] / groups, weights[1]),
            Mode::Floor | Mode::Ceil => (weights[1], weights[0] / groups),
        };
        ensure!(
            input[1] == group_in * groups,
            "input {input:?} has {} channels, weights {weights:?} in {groups} group(s) expect {}",
            input[1],
            group_in * groups
        );
        let output = window.output_shape(input[0], group_out * groups)?;
        Ok(Self { batch: input[0], groups, group_in, group_out, window, output, unfolded_taps: 1 })
    }

    /// The pointwise convolution that gives this many of the output's pixels from their patches.
    pub fn unfolded(&self, pixels: usize) -> Result<Self> {
        let input = Shape::new([pixels, self.groups.saturating_mul(self.depth()), 1])?;
        Ok(Self {
            batch: pixels,
            group_in: self.depth(),
            window: Window::new(&input, &[1], &[Slide::UNIT], self.window.mode)?,
            output: Shape::new([pixels, self.out_channels(), 1])?,
            unfolded_taps: self.window.taps(),
            ..*self
        })
    }

    /// The shape of a residual with the axes of the output. It has a value for each output, or for each channel.
    pub fn residual(&self, given: &Shape) -> Result<Shape> {
        if given.elements() == self.output.elements() {
            return Ok(self.output.clone());
        }
        Shape::new(vec![1; self.output.len()])?.with(1, self.out_channels())
    }

    pub fn is_transposed(&self) -> bool {
        self.window.mode == Mode::Transposed
    }

    pub fn out_channels(&self) -> usize {
        self.groups * self.group_out
    }

    /// Output pixels over the whole batch.
    pub fn pixels(&self) -> usize {
        self.batch * self.window.output_pixels()
    }

    /// The length of the sum that gives one output value.
    pub fn depth(&self) -> usize {
        self.group_in * self.window.taps()
    }

    /// Multiplications and additions.
    pub fn operations(&self) -> u64 {
        2 * self.output.elements() as u64 * self.depth() as u64
    }

    /// The axis of the weights that per-channel scales run along.
    pub fn filter_axis(&self) -> usize {
        usize::from(self.is_transposed())
    }

    /// Whether weights with these scales can be multiplied as integers, and scaled afterwards.
    pub fn keeps_integers(&self, granularity: Granularity) -> bool {
        granularity.block.is_none() && granularity.axis.is_none_or(|axis| axis == self.filter_axis())
    }
}
