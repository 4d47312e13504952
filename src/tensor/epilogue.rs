//! The options for what an operation does to its result before storing it.

use super::{Tensor, quant::Quant};
use crate::{
    dtype::DType,
    error::{Result, ensure},
    op::{
        activation::Clamp,
        layer::{Choice, Layer, PostOp},
    },
};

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

/// A layer whose types have been checked, with the operands of its epilogue.
pub(super) struct Checked {
    pub layer: Layer,
    bias: Option<Tensor>,
    pub qparams: Option<Tensor>,
}

impl Checked {
    /// The operands of the layer's operation.
    pub fn operands<'a>(
        &'a self,
        x: &'a Tensor,
        weights: &'a Tensor,
    ) -> [Option<&'a Tensor>; Layer::OPERANDS] {
        let mut operands = [None; Layer::OPERANDS];
        (operands[Layer::INPUT], operands[Layer::WEIGHTS], operands[Layer::BIAS]) =
            (Some(x), Some(weights), self.bias.as_ref());
        let position = if self.layer.post_op == PostOp::Quantize { Layer::LAST } else { Layer::OUTPUT };
        operands[position] = self.qparams.as_ref();
        operands
    }
}

impl Epilogue {
    /// Checks the types of a convolution or a matrix product that ends in this epilogue. `has_one_unit` says whether the scales
    /// give each channel's integer sums one unit.
    pub fn check(
        &self,
        [x, weights]: [&Tensor; 2],
        channels: usize,
        has_one_unit: bool,
        choice: Choice,
    ) -> Result<Checked> {
        for (name, dtype) in [("input", x.dtype()), ("weights", x.operand("the weights", weights)?.dtype())] {
            ensure!(dtype.is_float() || dtype.is_byte(), "{name} must be f32, f16, i8 or u8, not {dtype}");
        }
        let bytes = x.dtype().is_byte() && weights.dtype().is_byte() && has_one_unit;
        if let Some(bias) = &self.bias {
            let shape = x.operand("the bias", bias)?.shape();
            ensure!(
                shape == [channels],
                "bias has shape {shape:?}, expected one value for each of {channels} channels"
            );
            check_bias_type(bias, bytes)?;
        }

        let mut layer = Layer { clamp: self.clamp.checked()?, choice, ..Layer::plain(DType::F32) };
        let qparams = self.output.qparams(x)?;
        match &self.output {
            Output::Float => layer.dtype = if x.dtype().is_float() { x.dtype() } else { DType::F32 },
            &Output::Plain(dtype) => {
                ensure!(
                    dtype.size_in_bytes() > 1,
                    "an output of {dtype} needs a scale; give it with `output`"
                );
                ensure!(
                    dtype.is_float() || bytes,
                    "an i32 output needs Q8 operands with one scale for the input, not {} and {}",
                    x.dtype(),
                    weights.dtype()
                );
                layer.dtype = dtype;
            }
            Output::Quantized(quant) if bytes => layer.dtype = quant.dtype(),
            Output::Quantized(_) => layer.post_op = PostOp::Quantize,
        }
        Ok(Checked { layer, bias: self.bias.clone(), qparams })
    }
}

impl Output {
    pub fn qparams(&self, x: &Tensor) -> Result<Option<Tensor>> {
        match self {
            Self::Quantized(quant) => quant.for_output(x).map(Some),
            Self::Float | Self::Plain(_) => Ok(None),
        }
    }
}

/// Refuses weights whose scales run along another axis than the output channels, which is nearly always a mistake. The
/// input may have one scale, or with `by_rows` one for each row.
pub(super) fn check_scales(x: &Tensor, weights: &Tensor, expected: usize, by_rows: bool) -> Result<()> {
    let Some(granularity) = weights
        .array
        .encoding
        .as_ref()
        .map(|encoding| encoding.granularity)
        .or(weights.dtype().is_byte().then(Default::default))
    else {
        return Ok(());
    };
    if let Some(axis) = granularity.axis.filter(|_| granularity.block.is_none()) {
        ensure!(
            axis == expected,
            "the weights' scales run along axis {axis}, but output channels are on axis {expected}"
        );
    }
    if let Some(encoding) = x.array.encoding.as_ref().filter(|_| granularity.block.is_none()) {
        ensure!(
            encoding.entries == 1 || by_rows,
            "the input has {} scales, but integer sums need one; dequantize it",
            encoding.entries
        );
    }
    Ok(())
}

fn check_bias_type(bias: &Tensor, bytes: bool) -> Result<()> {
    if !bias.dtype().is_float() {
        ensure!(bias.dtype() == DType::I32, "the bias must be f32, f16 or i32, not {}", bias.dtype());
        ensure!(
            bytes,
            "an i32 bias needs Q8 input and weights with one scale for the input; give this one as floats"
        );
        ensure!(
            bias.array.encoding.is_none(),
            "the bias has scales of its own; `dequantize` it, or use `without_quant` if they are the input's \
             scale times the weights'"
        );
    }
    Ok(())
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

/// The methods of `activation_options`, and those of the operations that have weights.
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
