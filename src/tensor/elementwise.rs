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

/// The type in which an operation on these operands is computed.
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

/// A method's example, as lines of its documentation.
macro_rules! example {
    ($x:tt.$name:ident($($other:tt)?) is $type:ident $result:tt) => {
        concat!(
            "\n```\n# let device = tensor8::Device::new()?;\n",
            "let x = tensor8::Tensor::from_slice(&device, &", stringify!($x), ", [2])?;\n",
            $("let y = tensor8::Tensor::from_slice(&device, &", stringify!($other), ", [2])?;\n",)?
            "let result = x.", stringify!($name), "(", $(example!(@operand $other),)? ")?",
            ".to_vec::<", stringify!($type), ">()?;\n",
            example!(@check $type $result),
            "\n# Ok::<(), tensor8::Error>(())\n```"
        )
    };
    (@operand $other:tt) => { "&y" };
    (@check f32 $result:tt) => {
        concat!("approx::assert_abs_diff_eq!(result[..], ", stringify!($result), ", epsilon = 1e-3);")
    };
    (@check $type:ident $result:tt) => { concat!("assert_eq!(result, ", stringify!($result), ");") };
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident => $via:ident($function:ident): $x:tt, $y:tt give $type:ident $result:tt;)+) => {$(
        $(#[$doc])*
        #[doc = example!($x.$name($y) is $type $result)]
        pub fn $name<'a>(&self, other: impl Into<Operand<'a>>) -> Result<Self> {
            during(stringify!($name), || self.$via(Function::$function, [self.into(), other.into()]))
        }
    )+};
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $via:ident($function:ident): $x:tt gives $type:ident $result:tt;)+) => {$(
        $(#[$doc])*
        #[doc = example!($x.$name() is $type $result)]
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
        add => arithmetic(Add): [1, 2], [10, 20] give i32 [11, 22];
        /// The difference.
        sub => arithmetic(Sub): [1, 2], [10, 20] give i32 [-9, -18];
        /// The product.
        mul => arithmetic(Mul): [1, 2], [10, 20] give i32 [10, 40];
        /// The quotient. Integers round toward zero, and give 0 when divided by 0.
        div => arithmetic(Div): [-7, 7], [2, 0] give i32 [-3, 0];
        /// The power. A negative float has only whole powers; its others are NaN.
        pow => arithmetic(Pow): [4.0f32, -2.0], [0.5f32, 3.0] give f32 [2.0, -8.0];
        /// The smaller of each pair.
        minimum => arithmetic(Min): [1, 5], [3, 3] give i32 [1, 3];
        /// The larger of each pair.
        maximum => arithmetic(Max): [1, 5], [3, 3] give i32 [3, 5];
        /// `x`, or where that is negative `x` times the slope. With a tensor of slopes this is PReLU.
        leaky_relu => real(LeakyRelu): [-2.0f32, 2.0], [0.1f32, 0.1] give f32 [-0.2, 2.0];
        /// `==`, as `bool`.
        equal => comparison(Equal): [1, 3], [3, 3] give bool [false, true];
        /// `!=`, as `bool`.
        not_equal => comparison(NotEqual): [1, 3], [3, 3] give bool [true, false];
        /// `<`, as `bool`.
        less => comparison(Less): [1, 3], [3, 3] give bool [true, false];
        /// `<=`, as `bool`.
        less_or_equal => comparison(LessOrEqual): [3, 5], [3, 3] give bool [true, false];
        /// `>`, as `bool`.
        greater => reversed_comparison(Less): [3, 5], [3, 3] give bool [false, true];
        /// `>=`, as `bool`.
        greater_or_equal => reversed_comparison(LessOrEqual): [1, 3], [3, 3] give bool [false, true];
        /// Whether both are true. Fails unless both are `bool`.
        and => logic(Min): [true, true], [true, false] give bool [true, false];
        /// Whether either is true. Fails unless both are `bool`.
        or => logic(Max): [false, false], [true, false] give bool [true, false];
        /// Whether just one is true. Fails unless both are `bool`.
        xor => logic(NotEqual): [true, true], [true, false] give bool [false, true];
    }

    unary! {
        /// `-x`.
        neg => arithmetic(Neg): [1, -2] gives i32 [-1, 2];
        /// The magnitude.
        abs => arithmetic(Abs): [1, -2] gives i32 [1, 2];
        /// The square root.
        sqrt => real(Sqrt): [4.0f32, 9.0] gives f32 [2.0, 3.0];
        /// `e^x`.
        exp => real(Exp): [0.0f32, 2.0] gives f32 [1.0, 7.3891];
        /// The natural logarithm.
        log => real(Log): [1.0f32, 5.0] gives f32 [0.0, 1.6094];
        /// The sine, of radians.
        sin => real(Sin): [0.0f32, 1.0] gives f32 [0.0, 0.8415];
        /// The cosine, of radians.
        cos => real(Cos): [0.0f32, 1.0] gives f32 [1.0, 0.5403];
        /// The hyperbolic tangent.
        tanh => real(Tanh): [-1.0f32, 2.0] gives f32 [-0.7616, 0.964];
        /// The error function.
        erf => real(Erf): [-1.0f32, 2.0] gives f32 [-0.8427, 0.9953];
        /// Rounds down.
        floor => real(Floor): [-1.5f32, 2.5] gives f32 [-2.0, 2.0];
        /// Rounds up.
        ceil => real(Ceil): [-1.5f32, 2.5] gives f32 [-1.0, 3.0];
        /// Rounds to the nearest whole number, ties to even.
        round => real(Round): [-1.5f32, 2.5] gives f32 [-2.0, 2.0];
        /// `1 / (1 + e^-x)`.
        sigmoid => real(Sigmoid): [0.0f32, 2.0] gives f32 [0.5, 0.8808];
        /// `x * sigmoid(x)`, also called swish.
        silu => real(Silu): [-1.0f32, 2.0] gives f32 [-0.2689, 1.7616];
        /// `x * (1 + erf(x / sqrt(2))) / 2`.
        gelu => real(Gelu): [-1.0f32, 2.0] gives f32 [-0.1587, 1.9545];
        /// GELU's approximation by `tanh`.
        gelu_tanh => real(GeluTanh): [-1.0f32, 2.0] gives f32 [-0.1588, 1.9546];
        /// `x * clamp(x / 6 + 0.5, 0, 1)`.
        hard_swish => real(HardSwish): [-1.5f32, 4.0] gives f32 [-0.375, 4.0];
    }

    /// `1 / x`.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.recip()?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [0.3333, -0.25], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn recip(&self) -> Result<Self> {
        during("recip", || self.real(Function::Div, [1.0.into(), self.into()]))
    }

    /// `clamp(slope * x + offset, 0, 1)`. PyTorch's slope is 1/6 and ONNX's 0.2, each with offset 0.5.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// let y = x.hard_sigmoid(0.1, 0.5)?.to_vec::<f32>()?;
    /// approx::assert_abs_diff_eq!(y[..], [0.8, 0.1], epsilon = 1e-3);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn hard_sigmoid(&self, slope: f32, offset: f32) -> Result<Self> {
        during("hard_sigmoid", || {
            self.real(Function::HardSigmoid, [self.into(), slope.into(), offset.into()])
        })
    }

    /// The opposite of each `bool`. Fails for other types.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[true, false], [2])?;
    /// assert_eq!(x.not()?.to_vec::<bool>()?, [false, true]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn not(&self) -> Result<Self> {
        during("not", || self.check_bool().and_then(|()| self.equal(0)))
    }

    /// `if_true` where this tensor of `bool` is true, and `if_false` elsewhere.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[true, false], [2])?;
    /// assert_eq!(x.select(7, -7)?.to_vec::<i32>()?, [7, -7]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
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
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// assert_eq!(x.relu()?.to_vec::<f32>()?, [3.0, 0.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    pub fn relu(&self) -> Result<Self> {
        during("relu", || self.clamp(Clamp::RELU.low, Clamp::RELU.high))
    }

    /// Keeps the values within `low..=high`. Q8 with one scale stays Q8 with that scale, and the bounds are
    /// rounded to it.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # let device = Device::new()?;
    /// let x = Tensor::from_slice(&device, &[3.0f32, -4.0], [2])?;
    /// assert_eq!(x.clamp(-1.0, 6.0)?.to_vec::<f32>()?, [3.0, -1.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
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

    pub(super) fn arithmetic<const N: usize>(
        &self,
        function: Function,
        sides: [Operand<'_>; N],
    ) -> Result<Self> {
        let mut expression = Expression::new(self);
        expression.arithmetic(function, &sides)?;
        expression.evaluate()
    }

    pub(super) fn real<const N: usize>(&self, function: Function, sides: [Operand<'_>; N]) -> Result<Self> {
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
