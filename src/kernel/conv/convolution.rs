//! The operands and options of one convolution.

use super::algorithm::Problem;
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Stream},
    kernel::{array::Array, encoding::Encoding},
    op::{
        activation::Clamp,
        conv::{Choice, ConvShape, PostOp},
    },
};

/// A checked convolution. The input is floats, or bytes with one scale and byte weights.
#[derive(Clone)]
pub(super) struct Convolution<'a> {
    pub shape: &'a ConvShape,
    pub x: &'a Array,
    pub weights: &'a Array,
    /// Floats, or for byte inputs also `i32`.
    pub bias: Option<&'a Array>,
    pub clamp: Clamp,
    /// A float type, or for byte inputs also `i32` or an encoded byte type.
    pub dtype: DType,
    pub encoding: Option<Encoding>,
    pub post_op: PostOp,
    /// Channels-last, with every pixel of the output or with one that serves them all.
    pub residual: Option<&'a Array>,
    /// The type and encoding of the post-op's result, if that is Q8.
    pub last: Option<(DType, Encoding)>,
    /// The 256 bytes that replace those of a Q8 result.
    pub lookup: Option<&'a Array>,
    pub choice: Choice,
    /// For weights with zero points: the sum of the input, less its zero point, under each window of each group.
    pub window_sums: Option<Buffer>,
}

impl Convolution<'_> {
    pub fn problem(&self) -> Problem<'_> {
        Problem::new(self.shape, self.x.dtype, self.weights.dtype)
    }

    /// Whether an integer kernel must correct for the weights' zero points. Float kernels see real weights.
    pub fn has_weight_zero_points(&self, stream: &Stream) -> Result<bool> {
        Ok(self.problem().bytes && !self.weights.encoding_or_identity(stream)?.symmetric)
    }

    /// The type that is stored, after any post-op.
    pub fn result_type(&self) -> DType {
        let before_lookup = self.last.as_ref().map_or(self.dtype, |(dtype, _)| *dtype);
        self.lookup.map_or(before_lookup, |lookup| lookup.dtype)
    }

    /// The input's encoding, if the GPU computes it and the epilogue can apply it. The layer's table then does not
    /// depend on it, and need not be made again in every run.
    pub fn dynamic_input(&self, stream: &Stream) -> Result<Option<&Encoding>> {
        let is_plain = self.problem().bytes
            && self.dtype.is_float()
            && self.shape.window.is_pointwise()
            && self.shape.unfolded_taps == 1
            && self.bias.is_none_or(|bias| bias.dtype != DType::I32)
            && !self.has_weight_zero_points(stream)?;
        Ok(self.x.encoding.as_ref().filter(|encoding| is_plain && encoding.constants.is_none()))
    }

    /// Whether one pixel of the residual serves several of the output.
    pub fn broadcasts_residual(&self) -> bool {
        self.residual.is_some_and(|residual| residual.shape.elements() != self.shape.output.elements())
    }
}
