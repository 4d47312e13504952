//! What a convolution and a matrix product have in common: their operands, their epilogue and the choice of kernel.

use super::activation::{Clamp, Gate};
use crate::dtype::DType;

/// A layer's operands are at the positions that the constants give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layer {
    pub clamp: Clamp,
    /// The type of the layer's own result.
    pub dtype: DType,
    pub post_op: PostOp,
    pub choice: Choice,
}

impl Layer {
    pub const INPUT: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const BIAS: usize = 2;
    /// The quantization parameters of the layer's own result, if that is Q8.
    pub const OUTPUT: usize = 3;
    /// Has a value for each output. For a Q8 result, one for each channel will do.
    pub const RESIDUAL: usize = 4;
    /// The quantization parameters of the post-op's result, if that is Q8.
    pub const LAST: usize = 5;
    /// For a Q8 result: 256 bytes, which replace each stored byte as the last step. They have the result's quantization.
    pub const LOOKUP: usize = 6;
    pub const OPERANDS: usize = 7;

    /// A layer that stores its sums as this type, and does nothing else.
    pub fn plain(dtype: DType) -> Self {
        Self { clamp: Clamp::NONE, dtype, post_op: PostOp::None, choice: Choice::Fastest }
    }

    /// The bounds of the layer's own result, and of its sum with a residual.
    pub fn clamps(&self) -> [Clamp; 2] {
        [self.clamp, if let PostOp::Add(clamp) = self.post_op { clamp } else { Clamp::NONE }]
    }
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
    /// Applies an activation to `f32`. Only this one may round differently than a second kernel would.
    Gate(Gate),
}

/// Which kernel runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Choice {
    #[default]
    Fastest,
    /// For a convolution: im2col, and then the fastest kernel for its patches.
    Im2col,
    #[cfg(feature = "__internals")]
    Forced { candidate: usize, splits: usize },
}
