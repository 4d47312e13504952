//! The options for what an operation does to its result before storing it.

use super::{Tensor, quant::Quant};
use crate::{dtype::DType, op::activation::Clamp};

#[derive(Clone, Debug, Default)]
pub(super) struct Epilogue {
    pub bias: Option<Tensor>,
    pub clamp: Clamp,
    pub output: Output,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Output {
    /// The input's type if that is a float, else `f32`.
    #[default]
    Float,
    Plain(DType),
    Quantized(Quant),
}

/// The builder methods of every type that has an `epilogue`.
macro_rules! activation_options {
    () => {
        /// Replaces negative results with zero.
        pub fn relu(mut self) -> Self {
            self.epilogue.clamp = $crate::op::activation::Clamp::RELU;
            self
        }

        /// Keeps results within `low..=high`, as real values. ReLU6 is `clamp(0.0, 6.0)`.
        pub fn clamp(mut self, low: f32, high: f32) -> Self {
            self.epilogue.clamp = $crate::op::activation::Clamp { low, high };
            self
        }

        /// Quantizes the result to `i8` or `u8`, with one scale and zero point.
        pub fn output(mut self, quant: $crate::Quant) -> Self {
            self.epilogue.output = $crate::tensor::epilogue::Output::Quantized(quant);
            self
        }
    };
}

/// Those, and the methods of the operations that have weights.
macro_rules! weighted_options {
    () => {
        $crate::tensor::epilogue::activation_options!();

        /// Adds one value to each output channel.
        ///
        /// Floats are real values. With Q8 input and weights, plain `i32` values are added to the integer sum,
        /// so their unit is the input's scale times the weights'. For an integer result, a float bias is
        /// first rounded to that unit.
        pub fn bias(mut self, bias: &$crate::Tensor) -> Self {
            self.epilogue.bias = Some(bias.clone());
            self
        }

        /// Gives the result as `f32` or `f16`; or, from Q8 input and weights, as the `i32` sums themselves,
        /// which the bounds of [`clamp`](Self::clamp) then apply to.
        pub fn output_dtype(mut self, dtype: $crate::DType) -> Self {
            self.epilogue.output = $crate::tensor::epilogue::Output::Plain(dtype);
            self
        }
    };
}

pub(super) use {activation_options, weighted_options};
