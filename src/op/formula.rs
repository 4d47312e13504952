//! Elementwise work as a short list of steps, which one kernel runs without leaving its registers.

use std::sync::Arc;

use super::{activation::Clamp, view::View};
use crate::{dtype::DType, shape::Shape};

/// The most operands and steps in one dispatch.
pub(crate) const MAX_OPERANDS: usize = 4;
pub(crate) const MAX_STEPS: usize = 12;

/// The function of a step. `wgsl/map/functions.wgsl` defines each under the same number, which has six bits.
#[cfg_attr(not(feature = "onnx"), expect(dead_code, reason = "only the importer uses the last ones"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    Copy = 1,
    Select,
    ToFloat,
    ToInteger,
    Quantize,
    Dequantize,
    Lookup,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Min,
    Max,
    Clamp,
    Neg,
    Abs,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Erf,
    Floor,
    Ceil,
    Round,
    Sigmoid,
    Silu,
    Gelu,
    GeluTanh,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    Rem,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Log1p,
    Expm1,
    Atan,
}

/// An input of a step. Floats are computed as `f32`, and all other types as `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Argument {
    /// The stored values of a tensor, whatever its quantization.
    Operand(usize),
    Step(usize),
    /// The bits of an `f32` or an `i32`.
    Constant(u32),
}

impl Argument {
    pub fn float(value: f32) -> Self {
        Self::Constant(value.to_bits())
    }

    pub fn integer(value: i32) -> Self {
        Self::Constant(value as u32)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub function: Function,
    /// At most three.
    pub arguments: Vec<Argument>,
    /// Whether a function that takes either kind is given integers.
    pub integers: bool,
    /// The step rounds or wraps to this type, as if its result had been stored.
    pub result: DType,
}

/// A list of steps, whose result is that of the last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Formula {
    pub steps: Vec<Step>,
    /// What [`Function::Lookup`] reads, at the low byte of its argument.
    pub table: Option<Arc<[u8; 256]>>,
}

/// A formula over operands that broadcast to `shape`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Map {
    pub formula: Formula,
    pub shape: Shape,
    /// Unless it is empty, how each operand is read in place of being broadcast. Only the planner gives any.
    pub views: Vec<View>,
    /// The scale and zero point of the result.
    pub quant: Option<(f32, i32)>,
    /// Whether the result is wanted channels-last. Otherwise it follows the operands.
    pub channels_last: bool,
}

impl Map {
    pub fn new(formula: Formula, shape: Shape) -> Self {
        Self { formula, shape, views: Vec::new(), quant: None, channels_last: false }
    }
}

impl Formula {
    /// Appends a step whose arguments are of type `inputs`.
    pub fn push(
        &mut self,
        function: Function,
        arguments: &[Argument],
        inputs: DType,
        result: DType,
    ) -> Argument {
        self.steps.push(Step {
            function,
            arguments: arguments.to_vec(),
            integers: !inputs.is_float(),
            result,
        });
        Argument::Step(self.steps.len() - 1)
    }

    /// As Rust's `as`, and to `bool` as `!= 0`.
    pub fn convert(&mut self, value: Argument, from: DType, to: DType) -> Argument {
        match (from.is_float(), to.is_float()) {
            _ if from == to => value,
            _ if to == DType::Bool => {
                self.push(Function::NotEqual, &[value, Argument::Constant(0)], from, to)
            }
            (false, true) => self.push(Function::ToFloat, &[value], from, to),
            (true, false) => self.push(Function::ToInteger, &[value], from, to),
            // Registers hold 32 bits, so widening takes no step.
            _ if matches!(to, DType::F32 | DType::I32) => value,
            _ => self.push(Function::Copy, &[value], from, to),
        }
    }

    /// `function` is [`Function::Quantize`] or [`Function::Dequantize`].
    pub fn rescale(
        &mut self,
        function: Function,
        value: Argument,
        (scale, zero_point): (f32, i32),
        to: DType,
    ) -> Argument {
        self.push(function, &[value, Argument::float(scale), Argument::integer(zero_point)], DType::F32, to)
    }

    /// Integers are bounded by the nearest whole numbers within the bounds.
    pub fn clamp(&mut self, value: Argument, Clamp { low, high }: Clamp, dtype: DType) -> Argument {
        let [low, high] = match (dtype.is_float(), dtype.integer_range().unwrap_or((0, 1))) {
            (true, _) => [low, high].map(Argument::float),
            (false, (min, max)) => {
                [low.ceil(), high.floor()].map(|bound| Argument::integer((bound as i32).clamp(min, max)))
            }
        };
        self.push(Function::Clamp, &[value, low, high], dtype, dtype)
    }

    /// Makes `value`, as `dtype`, the result.
    pub fn finish(mut self, value: Argument, dtype: DType) -> Self {
        if self
            .steps
            .last()
            .is_none_or(|last| last.result != dtype || value != Argument::Step(self.steps.len() - 1))
        {
            self.push(Function::Copy, &[value], dtype, dtype);
        }
        self
    }

    pub fn dtype(&self) -> DType {
        self.steps.last().expect("a finished formula has a step").result
    }

    pub fn arguments_mut(&mut self) -> impl Iterator<Item = &mut Argument> {
        self.steps.iter_mut().flat_map(|step| &mut step.arguments)
    }
}
