//! Recurrent layers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cell {
    Plain,
    /// Whether the reset gate applies after the product with the state.
    Gru {
        resets_last: bool,
    },
    /// Whether the forget gate is one minus the input gate.
    Lstm {
        coupled: bool,
    },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }
}

/// A function of `x`, with the parameters `a` and `b`. `wgsl/recurrent.wgsl` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Sigmoid,
    /// `a * tanh(b * x)`
    Tanh,
    /// With slope `a`.
    LeakyRelu,
    Softsign,
    Softplus,
    /// `a * x + b`
    Affine,
    /// That, from 0 to 1.
    HardSigmoid,
    /// `x` above `a`, and otherwise 0.
    ThresholdedRelu,
    Elu,
}

/// All steps of a layer. `wgsl/recurrent.wgsl` gives the layouts of its operands, which are `f32` and not empty:
/// `products with the inputs, recurrent weights, vectors, lengths as i32, state`. Its two results are the hidden state
/// at every step, as a matrix with a row for each, and the last state.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Recurrent {
    pub cell: Cell,
    /// For each direction, whether it runs backwards. Of two, the second does.
    pub backwards: Vec<bool>,
    /// For each direction in turn, up to three with their parameters.
    pub activations: Vec<(Activation, f32, f32)>,
    /// The largest magnitude of a gate's input.
    pub clip: f32,
    pub steps: usize,
    pub batch: usize,
    pub hidden: usize,
}
