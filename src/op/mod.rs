//! What each operation means: its options, its checks and its output shape. Nothing here needs a GPU.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod custom;
pub(crate) mod excite;
pub(crate) mod formula;
pub(crate) mod layer;
pub(crate) mod matmul;
pub(crate) mod normalize;
pub(crate) mod packed;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod quant;
#[cfg(feature = "onnx")]
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod resize;
pub(crate) mod state;
pub(crate) mod view;
pub(crate) mod window;

use crate::{dtype::DType, shape::Shape};

/// A checked operation, as plain data. Every tensor method comes down to these: it runs them at once, or a
/// trace records them.
///
/// Each takes the operands that its comment lists, of which those with a `?` may be absent, and gives one
/// result unless the comment says otherwise. `qparams` are quantization parameters: an empty tensor with a type,
/// scales and zero points. That makes scales operands like any other, so a program can compute them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    /// `x`
    Cast(DType),
    /// `x, qparams`
    Quantize(quant::Granularity),
    /// `x, range?`, of floats: bytes of this type, with the one scale and zero point that cover its values. Only the
    /// planner gives `range`.
    QuantizeDynamic(DType),
    /// The operands of that operation: its result and, if its kernel can find it, a second one with the range of its
    /// values. Only the planner makes this.
    WithRange(Box<Op>),
    /// `x, qparams?`: the same integers with that quantization, or with none.
    Declare(quant::Granularity),
    /// `x`: its quantization parameters.
    QParamsOf,
    /// `x`: two results, its scales and its zero points.
    Unpair,
    /// `scales, zero points`: quantization parameters with those values.
    Pair,
    /// `x`: the quantization parameters that cover its values over the marked axes.
    Fit { dtype: DType, reduced: Vec<bool>, symmetric: bool },
    /// `x, earlier range?`: the minimum and the maximum of both.
    Range,
    /// `words`, which are a host application's: a copy of the plain values that start at word `first`.
    Import { first: u32, shape: Shape, dtype: DType },
    /// No operands: the 256 stored values of a byte in order, with this scale and zero point.
    AllBytes { shape: Shape, dtype: DType, quant: (f32, i32) },
    /// `x`
    Reshape(Shape),
    /// `x`
    View(view::View),
    /// `parts..`
    Concat { axis: usize, shape: Shape },
    /// `x, indices`
    Gather { axis: usize, shape: Shape },
    /// `x, indices, weights, qparams?`. The indices and the weights are `[positions, taps]`, and an index of -1 reads `fill`.
    /// Only the planner gives `qparams`.
    Interpolate { axis: usize, shape: Shape, fill: f32 },
    /// The formula's operands.
    Map(formula::Map),
    /// `a, b, qparams`, all Q8 with one scale. The first two broadcast.
    AddQ8(activation::Clamp),
    /// `x`, which is Q8 with one scale, and keeps it.
    ClampQ8(activation::Clamp),
    /// See [`layer::Layer`].
    Conv(Box<conv::ConvOp>),
    /// See [`layer::Layer`].
    MatMul(Box<matmul::MatMulOp>),
    /// See [`excite::Excite`].
    Excite(Box<excite::Excite>),
    /// `x, qparams?`
    Pool { window: window::Window, pooling: pool::Pooling },
    /// `x, qparams?`
    Im2col(patches::PatchShape),
    /// `x`
    Col2im(patches::PatchShape),
    /// `queries, keys, values, mask?`
    Attention(attention::AttentionOp),
    /// `x, qparams?`. Only the planner gives `qparams`, and only to the mean over an image's pixels.
    Reduce { reduction: reduce::Reduction, correction: f32, reduced: Vec<bool>, shape: Shape },
    /// `x, weight?, bias?, qparams?`. Only the planner gives `qparams`.
    Normalize { kind: normalize::Normalization, rows: normalize::Rows, epsilon: f32 },
    /// See [`packed::PackedProduct`].
    PackedProduct(packed::PackedProduct),
    /// `indices, codes, scales`
    PackedGather(packed::PackedGather),
    /// See [`state::Attend`].
    Attend(state::Attend),
    /// `length`, of a state: a copy.
    ReadLength,
    /// `length`, of a state: sets it to `add`, or if `keep` adds that to it.
    WriteLength { keep: bool, add: usize },
    /// `x`, a matrix of `f32` or `i32`: two results, the first values of each sorted row and their positions.
    TopK { k: usize, largest: bool },
    /// `logits, counter, labels?`: for each row of the logits, a random position or its label.
    Sample(Draw),
    /// See [`custom::Custom`].
    Custom(custom::Custom),
    /// `x`: the same stored bits, as another type of the same size.
    #[cfg(feature = "onnx")]
    Reinterpret(DType),
    /// See [`recurrent::Recurrent`].
    #[cfg(feature = "onnx")]
    Recurrent(recurrent::Recurrent),
    /// `corners, candidates, threshold`: whether each box survives non-maximum suppression. `wgsl/suppress.wgsl` has more.
    #[cfg(feature = "onnx")]
    Suppress,
    /// `x`, a vector of `f32`: for each stretch of it, the counts in [`quant::HISTOGRAM_BINS`] bins over this range.
    #[cfg(feature = "onnx")]
    Histograms { low: f32, high: f32 },
}

/// How a position is drawn from a softmax. If `top_p` is under 1, the logits are in descending order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Draw {
    pub temperature: f32,
    pub top_p: f32,
    pub seed: u64,
}

impl Op {
    /// Whether the operation changes a state, and so must run even if nothing reads its result.
    pub fn has_effect(&self) -> bool {
        matches!(self, Self::Attend(_) | Self::WriteLength { .. })
    }

    /// What a convolution or a matrix product does with its sums.
    pub fn layer(&self) -> Option<&layer::Layer> {
        match self {
            Self::Conv(op) => Some(&op.layer),
            Self::MatMul(op) => Some(&op.layer),
            _ => None,
        }
    }

    pub fn layer_mut(&mut self) -> Option<&mut layer::Layer> {
        match self {
            Self::Conv(op) => Some(&mut op.layer),
            Self::MatMul(op) => Some(&mut op.layer),
            _ => None,
        }
    }

    /// Where an operation that computes floats takes the `qparams` that quantize them.
    pub fn output_qparams(&self) -> Option<usize> {
        match self {
            Self::Reduce { .. } => Some(1),
            Self::Normalize { .. } | Self::Interpolate { .. } => Some(3),
            _ => None,
        }
    }
}
