//! What each operation means: its options, its checks and its output shape. Nothing here needs a GPU.

pub(crate) mod activation;
pub(crate) mod conv;
pub(crate) mod formula;
pub(crate) mod normalize;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod quant;
pub(crate) mod reduce;
pub(crate) mod resize;
pub(crate) mod view;
pub(crate) mod window;

use crate::{dtype::DType, shape::Shape};

/// A checked operation, as plain data. Every tensor method comes down to these: it runs them at once, or a
/// trace records them.
///
/// Each takes the operands that its comment lists, of which those with a `?` may be absent, and gives one
/// result. A *carrier* is an empty tensor that stands for its quantization, so that scales are operands too.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    /// `x`
    Cast(DType),
    /// `x, carrier`
    Quantize(quant::Spread),
    /// `x, carrier?`: the same integers with that quantization, or with none.
    Declare(quant::Spread),
    /// `x`: its carrier.
    CarrierOf,
    /// `x`: its scales beside its stored zero points, with the bits of both read as this type.
    Table(DType),
    /// `scales, zero points`: their carrier.
    Pair,
    /// `x`: the carrier that covers its values over the marked axes.
    Fit { dtype: DType, reduced: Vec<bool>, symmetric: bool },
    /// `x, earlier range?`: the minimum and the maximum of both.
    Range,
    /// `x`
    Reshape(Shape),
    /// `x`
    View(view::View),
    /// `parts..`
    Concat { axis: usize, shape: Shape },
    /// `x, indices`
    Gather { axis: usize, shape: Shape },
    /// `x, indices, weights`, of which the last two are `[positions, taps]`. An index of -1 reads `fill`.
    Interpolate { axis: usize, shape: Shape, fill: f32 },
    /// The formula's operands.
    Map(formula::Map),
    /// `a, b, carrier`, all Q8 with one scale.
    AddQ8(activation::Clamp),
    /// `x`, which is Q8 with one scale, and keeps it.
    ClampQ8(activation::Clamp),
    /// See [`conv::ConvOp`].
    Conv(Box<conv::ConvOp>),
    /// `x, carrier?`
    Pool { window: window::Window, pooling: pool::Pooling },
    /// `x, carrier?`
    Im2col(patches::PatchShape),
    /// `x`
    Col2im(patches::PatchShape),
    /// `x`
    Reduce { reduction: reduce::Reduction, correction: f32, reduced: Vec<bool>, shape: Shape },
    /// `x, weight?, bias?`
    Normalize { kind: normalize::Normalization, rows: normalize::Rows, epsilon: f32 },
}
