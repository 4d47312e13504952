//! The operands and options of one convolution or matrix product.

use crate::{
    dtype::DType,
    error::Result,
    gpu::Stream,
    kernel::{
        array::Array,
        convert::{constant_f32, to_float},
        encoding::Encoding,
    },
    op::{layer::Layer, quant::Granularity},
};

/// A checked layer. The input is floats, or bytes with byte weights.
#[derive(Clone)]
pub(in crate::kernel) struct Operands<'a> {
    pub layer: Layer,
    pub x: &'a Array,
    pub weights: &'a Array,
    /// Floats, or for byte inputs also `i32`.
    pub bias: Option<&'a Array>,
    /// That of the layer's own result, if it is Q8.
    pub encoding: Option<Encoding>,
    /// Laid out as the output, with every row of it or with one that serves them all.
    pub residual: Option<&'a Array>,
    /// The type and encoding of the post-op's result, if that is Q8.
    pub last: Option<(DType, Encoding)>,
    /// The 256 bytes that replace those of a Q8 result.
    pub lookup: Option<&'a Array>,
}

/// The input and the weights in types that a kernel multiplies: both bytes, or else floats and weights whose scales can
/// be applied to the sums.
pub(in crate::kernel) fn factors(
    stream: &Stream,
    operands: &[Option<&Array>],
    keeps_integers: impl Fn(Granularity) -> bool,
) -> Result<[Array; 2]> {
    let [x, weights] =
        [Layer::INPUT, Layer::WEIGHTS].map(|at| operands[at].expect("a layer has its input and weights"));
    let weights = match keeps_integers(weights.granularity()) {
        true => weights.clone(),
        false => constant_f32(stream, weights)?,
    };
    Ok([if weights.dtype.is_byte() && x.dtype.is_byte() { x.clone() } else { to_float(stream, x)? }, weights])
}

impl<'a> Operands<'a> {
    /// A layer that only stores its sums.
    pub fn plain(x: &'a Array, weights: &'a Array, dtype: DType) -> Self {
        let layer = Layer::plain(dtype);
        Self { layer, x, weights, bias: None, encoding: None, residual: None, last: None, lookup: None }
    }

    /// `all` are the operation's operands. Those that needed converting are given apart.
    pub fn new(
        layer: Layer,
        [x, weights]: &'a [Array; 2],
        residual: Option<&'a Array>,
        all: &[Option<&'a Array>],
    ) -> Self {
        Self {
            layer,
            x,
            weights,
            bias: all[Layer::BIAS],
            encoding: all[Layer::OUTPUT].and_then(|qparams| qparams.encoding.clone()),
            residual,
            last: all[Layer::LAST].and_then(|qparams| Some((qparams.dtype, qparams.encoding.clone()?))),
            lookup: all[Layer::LOOKUP],
        }
    }

    pub fn types(&self) -> [DType; 2] {
        [self.x.dtype.stored(), self.weights.dtype.stored()]
    }

    /// Whether an integer kernel must correct for the weights' zero points. Float kernels see real weights.
    pub fn has_weight_zero_points(&self, stream: &Stream) -> Result<bool> {
        Ok(self.x.dtype.is_byte() && !self.weights.encoding_or_identity(stream)?.symmetric)
    }

    /// The type that is stored, after any post-op.
    pub fn result_type(&self) -> DType {
        let before_lookup = self.last.as_ref().map_or(self.layer.dtype, |(dtype, _)| *dtype);
        self.lookup.map_or(before_lookup, |lookup| lookup.dtype)
    }

    pub fn result_encoding(&self) -> Option<Encoding> {
        let before_lookup = self.last.as_ref().map(|(_, encoding)| encoding).or(self.encoding.as_ref());
        self.lookup.map_or(before_lookup, |lookup| lookup.encoding.as_ref()).cloned()
    }

    /// The input's encoding, if the epilogue applies it: where each row has its own, or where the GPU computes it. The layer's
    /// table then does not depend on it, and need not be made again in every run. No window may reach into padding.
    pub fn late_encoding(&self) -> Option<&Encoding> {
        let to_floats = self.x.dtype.is_byte()
            && self.layer.dtype.is_float()
            && self.bias.is_none_or(|bias| bias.dtype != DType::I32);
        let varies = |encoding: &&Encoding| encoding.constants.is_none() || encoding.entries > 1;
        self.x.encoding.as_ref().filter(|_| to_floats).filter(varies)
    }
}
