//! Convolution, and the matrix products that are its pointwise case.

use super::{
    activation::Clamp,
    quant::Granularity,
    window::{Mode, Slide, Window},
};
use crate::{
    dtype::DType,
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

/// A checked convolution. Its operands are at the positions that the constants give.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConvOp {
    pub shape: ConvShape,
    /// For a matrix product, the shape of the result. Each row of the input and of the result is one pixel.
    pub rows: Option<Shape>,
    pub clamp: Clamp,
    /// The type of the convolution's own result.
    pub dtype: DType,
    pub post_op: PostOp,
    pub choice: Choice,
}

impl ConvOp {
    pub const INPUT: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const BIAS: usize = 2;
    /// The quantization parameters of the convolution's own result, if that is Q8.
    pub const OUTPUT: usize = 3;
    /// Has a value for each output. For a Q8 result, one for each channel will do.
    pub const RESIDUAL: usize = 4;
    /// The quantization parameters of the post-op's result, if that is Q8.
    pub const LAST: usize = 5;
    /// For a Q8 result: 256 bytes, which replace each stored byte as the last step. They have the result's quantization.
    pub const LOOKUP: usize = 6;
    pub const OPERANDS: usize = 7;
}

/// What the kernel goes on to do with its own result, in place of a second kernel. It rounds that result first,
/// so the bytes are the same either way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PostOp {
    None,
    /// Adds Q8 to Q8 or `f32` to `f32`, and bounds the sum.
    Add(Clamp),
    /// Quantizes `f32`.
    Quantize,
}

/// Which kernel runs: the best among an algorithm's kernels, or one that a test has forced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Choice {
    Among(ConvAlgorithm),
    #[cfg(feature = "__internals")]
    Forced {
        candidate: usize,
        splits: usize,
    },
}

impl Default for Choice {
    fn default() -> Self {
        Self::Among(ConvAlgorithm::Auto)
    }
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
    /// Sets of weights. In a batched matrix product, each serves an equal share of the batch.
    pub matrices: usize,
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
        Ok(Self {
            batch: input[0],
            groups,
            group_in,
            group_out,
            window,
            output,
            unfolded_taps: 1,
            matrices: 1,
        })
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

    /// The product of `rows` rows and weights `[outputs, inputs]`, or if `transposed` `[inputs, outputs]`.
    pub fn product(rows: usize, inputs: usize, outputs: usize, transposed: bool) -> Result<Self> {
        let (weights, mode) = if transposed {
            ([inputs, outputs, 1], Mode::Transposed)
        } else {
            ([outputs, inputs, 1], Mode::Floor)
        };
        Self::new(&Shape::new([rows, inputs, 1])?, &Shape::new(weights)?, &[Slide::UNIT], 1, mode)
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

    /// The axis of the weights that per-channel scales run along, given how many axes they have.
    pub fn filter_axis(&self, rank: usize) -> usize {
        if self.matrices > 1 { rank - 2 } else { usize::from(self.is_transposed()) }
    }

    /// Whether weights with these scales can be multiplied as integers, and scaled afterwards.
    pub fn keeps_integers(&self, granularity: Granularity, rank: usize) -> bool {
        granularity.block.is_none() && granularity.axis.is_none_or(|axis| axis == self.filter_axis(rank))
    }

    pub fn check_bias(&self, bias: &Shape) -> Result<()> {
        let channels = self.out_channels();
        ensure!(
            **bias == [channels],
            "bias has shape {bias:?}, expected one value for each of {channels} channels"
        );
        Ok(())
    }
}
