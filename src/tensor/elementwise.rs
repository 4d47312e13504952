//! Operations on each element, with broadcasting.

use std::sync::Arc;

use super::{Tensor, quant::Quant};
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::{
        Op,
        activation::Clamp,
        formula::{Argument, Formula, Function, Map},
        quant::quantize_value,
        view::broadcast_shape,
    },
};

/// The other side of an elementwise operation: a `&Tensor`, an `f32` or an `i32`.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a>(Side<'a>);

#[derive(Clone, Copy, Debug)]
enum Side<'a> {
    Tensor(&'a Tensor),
    Float(f32),
    Integer(i32),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Side::Tensor(tensor))
    }
}

impl From<f32> for Operand<'_> {
    fn from(number: f32) -> Self {
        Self(Side::Float(number))
    }
}

impl From<i32> for Operand<'_> {
    fn from(number: i32) -> Self {
        Self(Side::Integer(number))
    }
}

/// The type in which these are computed.
fn common_type(sides: &[Operand<'_>]) -> DType {
    let wider = |a: DType, b: DType| match (a.is_float(), b.is_float()) {
        _ if a == b || b == DType::Bool => a,
        _ if a == DType::Bool => b,
        (true, true) => DType::F32,
        (true, false) => a,
        (false, true) => b,
        (false, false) => DType::I32,
    };
    let of_tensors = sides.iter().fold(DType::Bool, |dtype, side| match side.0 {
        Side::Tensor(tensor) => {
            wider(dtype, if tensor.array.encoding.is_some() { DType::F32 } else { tensor.dtype() })
        }
        Side::Float(_) | Side::Integer(_) => dtype,
    });
    sides.iter().fold(of_tensors, |dtype, side| match (side.0, dtype.integer_range()) {
        (Side::Tensor(_), _) => dtype,
        _ if dtype.is_float() => dtype,
        (Side::Float(_), _) => DType::F32,
        (Side::Integer(number), Some((min, max))) if (min..=max).contains(&number) => dtype,
        (Side::Integer(_), _) => DType::I32,
    })
}

/// A formula that is being written for one method of `first`.
pub(super) struct Expression<'a> {
    first: &'a Tensor,
    pub formula: Formula,
    tensors: Vec<Tensor>,
}

impl<'a> Expression<'a> {
    pub fn new(first: &'a Tensor) -> Self {
        Self { first, formula: Formula::default(), tensors: Vec::new() }
    }

    /// The values that `side` stands for, as `dtype`.
    fn load(&mut self, side: Operand<'_>, dtype: DType) -> Result<Argument> {
        let tensor = match side.0 {
            Side::Tensor(tensor) => self.first.operand("the other operand", tensor)?,
            Side::Float(number) => return Ok(Argument::float(number)),
            Side::Integer(number) if dtype.is_float() => return Ok(Argument::float(number as f32)),
            Side::Integer(number) => return Ok(Argument::integer(number)),
        };
        let stored = Argument::Operand(self.tensors.len());
        let (tensor, value) =
            match tensor.array.encoding.as_ref().map(|encoding| encoding.scalar(tensor.dtype())) {
                None => (tensor.clone(), self.formula.convert(stored, tensor.dtype(), dtype)),
                Some(Some(quant)) if tensor.dtype().is_byte() => {
                    (tensor.clone(), self.formula.rescale(Function::Dequantize, stored, quant, DType::F32))
                }
                Some(_) => (tensor.dequantize()?, stored),
            };
        self.tensors.push(tensor);
        Ok(value)
    }

    /// Applies `function` in the sides' common type, and returns its result and that type.
    pub fn arithmetic(&mut self, function: Function, sides: &[Operand<'_>]) -> Result<(Argument, DType)> {
        let dtype = Some(common_type(sides)).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::I32);
        Ok((self.call(function, sides, dtype, dtype)?, dtype))
    }

    fn call(
        &mut self,
        function: Function,
        sides: &[Operand<'_>],
        inputs: DType,
        result: DType,
    ) -> Result<Argument> {
        let arguments = sides.iter().map(|&side| self.load(side, inputs)).collect::<Result<Vec<_>>>()?;
        Ok(self.formula.push(function, &arguments, inputs, result))
    }

    pub fn evaluate(self) -> Result<Tensor> {
        let shape = broadcast_shape(&self.tensors.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        Tensor::apply(
            Op::Map(Map::new(self.formula, shape)),
            &self.tensors.iter().map(Some).collect::<Vec<_>>(),
        )
    }
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident => $via:ident($function:ident);)+) => {$(
        $(#[$doc])*
        pub fn $name<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
            during(stringify!($name), || self.$via(Function::$function, [self.into(), other.into()]))
        }
    )+};
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $via:ident($function:ident);)+) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<Self> {
            during(stringify!($name), || self.$via(Function::$function, [self.into()]))
        }
    )+};
}

/// Elementwise operations broadcast as NumPy does, and fail if their shapes cannot.
///
/// Operands of one type keep it, and integers wrap. A quantized tensor counts as the `f32` that it stands for.
/// A float beside an integer wins, two kinds of float give `f32`, and two kinds of integer give `i32`. A number
/// takes the tensor's type where that can hold it. Functions that are defined on reals give `f32` for integers.
/// NaN goes through all of them, `minimum` and `relu` too.
///
/// ```
/// # use tensor8::{Device, Tensor};
/// # let device = Device::new()?;
/// let x = Tensor::from_slice(&device, &[1.0f32, -2.0, 3.0, -4.0], [2, 2])?;
/// let row = Tensor::from_slice(&device, &[10.0f32, 20.0], [2])?;
/// assert_eq!(x.mul(0.5)?.add(&row)?.to_vec::<f32>()?, [10.5, 19.0, 11.5, 18.0]);
/// assert_eq!(x.less(0)?.select(&row, &x)?.to_vec::<f32>()?, [1.0, 20.0, 3.0, 20.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
impl Tensor {
    binary! {
        /// The sum. [`add_with`](Self::add_with) adds Q8 into Q8.
        add => arithmetic(Add);
        /// The difference.
        sub => arithmetic(Sub);
        /// The product.
        mul => arithmetic(Mul);
        /// The quotient. Integers round toward zero, and give 0 when divided by 0.
        div => arithmetic(Div);
        /// The power. A negative float has only whole powers; its others are NaN.
        pow => arithmetic(Pow);
        /// The smaller of each pair.
        minimum => arithmetic(Min);
        /// The larger of each pair.
        maximum => arithmetic(Max);
        /// `x`, or where that is negative `x` times the slope. With a tensor of slopes this is PReLU.
        leaky_relu => real(LeakyRelu);
        /// `==`, as `bool`.
        equal => comparison(Equal);
        /// `!=`, as `bool`.
        not_equal => comparison(NotEqual);
        /// `<`, as `bool`.
        less => comparison(Less);
        /// `<=`, as `bool`.
        less_or_equal => comparison(LessOrEqual);
        /// `>`, as `bool`.
        greater => reversed_comparison(Less);
        /// `>=`, as `bool`.
        greater_or_equal => reversed_comparison(LessOrEqual);
        /// Whether both are true. Fails unless both are `bool`.
        and => logic(Min);
        /// Whether either is true. Fails unless both are `bool`.
        or => logic(Max);
        /// Whether just one is true. Fails unless both are `bool`.
        xor => logic(NotEqual);
    }

    unary! {
        /// `-x`.
        neg => arithmetic(Neg);
        /// The magnitude.
        abs => arithmetic(Abs);
        /// The square root.
        sqrt => real(Sqrt);
        /// `e^x`.
        exp => real(Exp);
        /// The natural logarithm.
        log => real(Log);
        /// The sine, of radians. Beyond 10,000 it loses accuracy.
        sin => real(Sin);
        /// The cosine, likewise.
        cos => real(Cos);
        /// The hyperbolic tangent.
        tanh => real(Tanh);
        /// The error function.
        erf => real(Erf);
        /// Rounds down.
        floor => real(Floor);
        /// Rounds up.
        ceil => real(Ceil);
        /// Rounds to the nearest whole number, ties to even.
        round => real(Round);
        /// `1 / (1 + e^-x)`.
        sigmoid => real(Sigmoid);
        /// `x * sigmoid(x)`, also called swish.
        silu => real(Silu);
        /// `x * (1 + erf(x / sqrt(2))) / 2`.
        gelu => real(Gelu);
        /// GELU's approximation by `tanh`.
        gelu_tanh => real(GeluTanh);
        /// `x * clamp(x / 6 + 0.5, 0, 1)`.
        hard_swish => real(HardSwish);
    }

    /// `1 / x`.
    pub fn recip(&self) -> Result<Self> {
        during("recip", || self.real(Function::Div, [1.0.into(), self.into()]))
    }

    /// `clamp(slope * x + offset, 0, 1)`. PyTorch's slope is 1/6 and ONNX's 0.2, each with offset 0.5.
    pub fn hard_sigmoid(&self, slope: f32, offset: f32) -> Result<Self> {
        during("hard_sigmoid", || {
            self.real(Function::HardSigmoid, [self.into(), slope.into(), offset.into()])
        })
    }

    /// The opposite of each `bool`. Fails for other types.
    pub fn not(&self) -> Result<Self> {
        during("not", || self.check_bool().and_then(|()| self.equal(0)))
    }

    /// `if_true` where this tensor of `bool` is true, and `if_false` elsewhere.
    pub fn select<'a>(
        &self,
        if_true: impl Into<Operand<'a>>,
        if_false: impl Into<Operand<'a>>,
    ) -> Result<Self> {
        during("select", || {
            self.check_bool()?;
            let (sides, mut expression) = ([if_true.into(), if_false.into()], Expression::new(self));
            let dtype = common_type(&sides);
            let arguments = [
                expression.load(self.into(), DType::Bool)?,
                expression.load(sides[0], dtype)?,
                expression.load(sides[1], dtype)?,
            ];
            expression.formula.push(Function::Select, &arguments, dtype, dtype);
            expression.evaluate()
        })
    }

    /// Replaces negative values with zero. Types are as for [`clamp`](Self::clamp).
    pub fn relu(&self) -> Result<Self> {
        during("relu", || self.clamp(Clamp::RELU.low, Clamp::RELU.high))
    }

    /// Keeps the values within `low..=high`. Q8 with one scale stays Q8 with that scale, and the bounds are
    /// rounded to it.
    ///
    /// # Errors
    /// If the bounds are not in order.
    pub fn clamp(&self, low: f32, high: f32) -> Result<Self> {
        during("clamp", || {
            let clamp = Clamp { low, high }.checked()?;
            if self.is_q8() && self.array.encoding.is_some() {
                return Self::apply(Op::ClampQ8(clamp), &[Some(self)]);
            }
            let (dtype, mut expression) = (common_type(&[self.into()]), Expression::new(self));
            let x = expression.load(self.into(), dtype)?;
            expression.formula.clamp(x, clamp, dtype);
            expression.evaluate()
        })
    }

    /// Any function from Q8 to Q8, as a table: the host calls `function` on the 256 reals that this tensor can
    /// hold, and quantizes the results. So the bytes are the same on every device, which those of a float
    /// function and [`quantize`](Self::quantize) need not be.
    ///
    /// ```
    /// # use tensor8::{Device, Quant, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[-100i8, 0, 100], [3])?.with_quant(Quant::i8(0.1, 0))?;
    /// let sigmoid = x.map_q8(Quant::u8(1.0 / 256.0, 0), |x| 1.0 / (1.0 + (-x).exp()))?;
    /// assert_eq!(sigmoid.to_vec::<u8>()?, [0, 128, 255]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// Unless both sides are bytes with one scale. Scales that were made on the GPU are waited for, which a
    /// trace cannot do.
    pub fn map_q8(&self, output: Quant, function: impl Fn(f32) -> f32) -> Result<Self> {
        during("map_q8", || {
            ensure!(self.is_q8(), "the input must be i8 or u8 with one scale, not {self:?}");
            let scalar = |quant: Quant| quant.read().map(|(scales, zero_points)| (scales[0], zero_points[0]));
            output.for_output(self)?;
            let ((scale, zero_point), dtype, quant) =
                (self.quant().map_or(Ok((1.0, 0)), scalar)?, output.dtype(), scalar(output)?);
            let entry = |byte: usize| {
                let value = if self.dtype() == DType::I8 { i32::from(byte as i8) } else { byte as i32 };
                quantize_value(function((value - zero_point) as f32 * scale), dtype, quant) as u8
            };
            let mut formula =
                Formula { table: Some(Arc::new(std::array::from_fn(entry))), ..Formula::default() };
            formula.push(Function::Lookup, &[Argument::Operand(0)], self.dtype(), dtype);
            Self::apply(
                Op::Map(Map { quant: Some(quant), ..Map::new(formula, self.array.shape.clone()) }),
                &[Some(self)],
            )
        })
    }

    fn arithmetic<const N: usize>(&self, function: Function, sides: [Operand<'_>; N]) -> Result<Self> {
        let mut expression = Expression::new(self);
        expression.arithmetic(function, &sides)?;
        expression.evaluate()
    }

    fn real<const N: usize>(&self, function: Function, sides: [Operand<'_>; N]) -> Result<Self> {
        let dtype = Some(common_type(&sides)).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
        self.call(function, &sides, dtype, dtype)
    }

    fn comparison(&self, function: Function, sides: [Operand<'_>; 2]) -> Result<Self> {
        self.call(function, &sides, common_type(&sides), DType::Bool)
    }

    fn reversed_comparison(&self, function: Function, [a, b]: [Operand<'_>; 2]) -> Result<Self> {
        self.comparison(function, [b, a])
    }

    fn logic(&self, function: Function, sides: [Operand<'_>; 2]) -> Result<Self> {
        let Side::Tensor(other) = sides[1].0 else {
            bail!(InvalidArgument, "expected a tensor of bool, not a number")
        };
        self.check_bool().and(other.check_bool())?;
        self.comparison(function, sides)
    }

    fn call(&self, function: Function, sides: &[Operand<'_>], inputs: DType, result: DType) -> Result<Self> {
        let mut expression = Expression::new(self);
        expression.call(function, sides, inputs, result)?;
        expression.evaluate()
    }

    fn check_bool(&self) -> Result<()> {
        ensure!(self.dtype() == DType::Bool, "expected a tensor of bool, not {self:?}");
        Ok(())
    }
}
