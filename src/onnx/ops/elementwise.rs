//! Operators on each element. Those that shapes are computed with have a twin on the host.

use super::{Call, Kernel, Operator, op, single};
use crate::{
    Tensor,
    error::{Result, bail},
    onnx::{
        attributes::Attributes,
        port::ElementType,
        value::{Value, is_small},
    },
    op::view::broadcast_shape,
};

/// An operator of one operand, with the same function on the host.
macro_rules! unary {
    ($name:literal, $device:expr, $host:expr) => {
        op($name, |_| unary($device, $host)).since(6)
    };
}

/// An operator that folds its operands in pairs, giving their type or `$gives`.
macro_rules! binary {
    ($name:literal, $method:ident, $host:expr $(, $gives:ident)?) => {
        op($name, |_| single(|call| fold(call, None$(.or(Some(ElementType::$gives)))?, |a, b| a.$method(b), $host)))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    op("Add", |_| single(add)),
    binary!("Sub", sub, |a, b| a - b),
    binary!("Mul", mul, |a, b| a * b),
    binary!("Div", div, |a, b| a / b),
    op("Mod", modulo),
    binary!("Pow", pow, f64::powf),
    binary!("Sum", add, |a, b| a + b),
    binary!("Min", minimum, |a, b| if a < b || a.is_nan() { a } else { b }),
    binary!("Max", maximum, |a, b| if a > b || a.is_nan() { a } else { b }),
    binary!("PRelu", leaky_relu, |x, slope| if x < 0.0 { x * slope } else { x }),
    binary!("Equal", equal, |a, b| (a == b).into(), Bool),
    binary!("Less", less, |a, b| (a < b).into(), Bool),
    binary!("LessOrEqual", less_or_equal, |a, b| (a <= b).into(), Bool),
    binary!("Greater", greater, |a, b| (a > b).into(), Bool),
    binary!("GreaterOrEqual", greater_or_equal, |a, b| (a >= b).into(), Bool),
    binary!("And", and, f64::min),
    binary!("Or", or, f64::max),
    binary!("Xor", xor, |a, b| (a != b).into()),
    unary!("Not", Tensor::not, |x| 1.0 - x).since(1),
    op("IsNaN", |_| single(|call| classify(call, |x| x.not_equal(x), f64::is_nan))),
    op("Where", |_| single(select)),
    unary!("Neg", Tensor::neg, |x| -x),
    unary!("Abs", Tensor::abs, f64::abs),
    unary!("Reciprocal", Tensor::recip, f64::recip),
    unary!("Sqrt", Tensor::sqrt, f64::sqrt),
    unary!("Exp", Tensor::exp, f64::exp),
    unary!("Log", Tensor::log, f64::ln),
    unary!("Sin", Tensor::sin, f64::sin),
    unary!("Cos", Tensor::cos, f64::cos),
    unary!("Tanh", Tensor::tanh, f64::tanh),
    unary!("Floor", Tensor::floor, f64::floor),
    unary!("Ceil", Tensor::ceil, f64::ceil),
    unary!("Round", Tensor::round, f64::round_ties_even),
    unary!("Relu", Tensor::relu, |x| x.clamp(0.0, f64::INFINITY)),
    unary!("Sigmoid", Tensor::sigmoid, sigmoid),
    unary!("HardSwish", Tensor::hard_swish, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    op("HardSigmoid", hard_sigmoid).since(6),
    op("LeakyRelu", leaky_relu).since(6),
    op("Erf", |_| single(|call| call.input(0)?.like(call.input(0)?.tensor()?.erf()?))),
    op("Gelu", gelu),
    op("Clip", clip).since(6),
    op("Cast", cast).since(6),
    op("CastLike", cast_like),
];

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The result on the host, if that knows every operand and the result is small.
fn on_host(operands: &[&Value], ty: ElementType, function: impl Fn(&[f64]) -> f64) -> Result<Option<Value>> {
    let shape = broadcast_shape(&operands.iter().map(|operand| operand.shape()).collect::<Vec<_>>())?;
    if !is_small(&shape) || operands.iter().any(|operand| operand.known().is_none()) {
        return Ok(None);
    }
    let columns =
        operands.iter().map(|operand| operand.broadcast_to(&shape)?.numbers()).collect::<Result<Vec<_>>>()?;
    let numbers = (0..shape.elements())
        .map(|index| function(&columns.iter().map(|column| column[index]).collect::<Vec<_>>()));
    Value::host(operands[0].device(), ty, &shape, numbers).map(Some)
}

fn unary(
    device: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    host: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Kernel> {
    single(move |call| {
        let x = call.input(0)?;
        match (on_host(&[x], x.ty, |numbers| host(numbers[0]))?, &call.output) {
            (Some(y), _) => Ok(y),
            (None, Some(output)) => output.map(&x.tensor()?, &device, &host),
            (None, None) => x.like(device(&x.tensor()?)?),
        }
    })
}

fn fold(
    call: &Call<'_>,
    gives: Option<ElementType>,
    device: fn(&Tensor, &Tensor) -> Result<Tensor>,
    host: fn(f64, f64) -> f64,
) -> Result<Value> {
    let operands = call.all()?;
    let ty = gives.unwrap_or(operands[0].ty);
    operands[1..].iter().try_fold(operands[0].clone(), |a, &b| {
        match on_host(&[&a, b], ty, |numbers| host(numbers[0], numbers[1]))? {
            Some(y) => Ok(y),
            None => Value::new(ty, device(&a.tensor()?, &b.tensor()?)?),
        }
    })
}

fn add(call: &Call<'_>) -> Result<Value> {
    match &call.output {
        Some(output) => output.add(&call.input(0)?.tensor()?, &call.input(1)?.tensor()?),
        None => fold(call, None, |a, b| a.add(b), |a, b| a + b),
    }
}

/// With `fmod` the remainder has the sign of the dividend, and otherwise that of the divisor.
fn modulo(attributes: &mut Attributes) -> Result<Kernel> {
    if attributes.flag("fmod", false) {
        return single(|call| fold(call, None, |a, b| a.rem(b), |a, b| a % b));
    }
    let on_device = |a: &Tensor, b: &Tensor| {
        let rest = a.rem(b)?;
        let signs_differ = rest.less(0)?.xor(&b.less(0)?)?;
        signs_differ.and(&rest.not_equal(0)?)?.select(&rest.add(b)?, &rest)
    };
    let on_host = |a: f64, b: f64| if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    single(move |call| fold(call, None, on_device, on_host))
}

/// A test of each element, as `bool`.
fn classify(
    call: &Call<'_>,
    device: impl Fn(&Tensor) -> Result<Tensor>,
    host: impl Fn(f64) -> bool,
) -> Result<Value> {
    let x = call.input(0)?;
    on_host(&[x], ElementType::Bool, |numbers| host(numbers[0]).into())?
        .map_or_else(|| Value::new(ElementType::Bool, device(&x.tensor()?)?), Ok)
}

fn select(call: &Call<'_>) -> Result<Value> {
    let [condition, a, b] = [call.input(0)?, call.input(1)?, call.input(2)?];
    let known =
        on_host(&[condition, a, b], a.ty, |numbers| if numbers[0] == 0.0 { numbers[2] } else { numbers[1] })?;
    known.map_or_else(|| a.like(condition.tensor()?.select(&a.tensor()?, &b.tensor()?)?), Ok)
}

fn hard_sigmoid(attributes: &mut Attributes) -> Result<Kernel> {
    let (slope, offset) = (attributes.float("alpha").unwrap_or(0.2), attributes.float("beta").unwrap_or(0.5));
    unary(
        move |x| x.hard_sigmoid(slope, offset),
        move |x| (x * f64::from(slope) + f64::from(offset)).clamp(0.0, 1.0),
    )
}

fn leaky_relu(attributes: &mut Attributes) -> Result<Kernel> {
    let slope = attributes.float("alpha").unwrap_or(0.01);
    unary(move |x| x.leaky_relu(slope), move |x| if x < 0.0 { x * f64::from(slope) } else { x })
}

fn gelu(attributes: &mut Attributes) -> Result<Kernel> {
    let approximate = attributes.choice("approximate", &[("none", false), ("tanh", true)])?;
    single(move |call| {
        let x = call.input(0)?;
        x.like(if approximate { x.tensor()?.gelu_tanh() } else { x.tensor()?.gelu() }?)
    })
}

fn clip(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = [attributes.float("min"), attributes.float("max")];
    single(move |call| {
        let x = call.input(0)?;
        let bound = |side: usize, absent: f32| match call.optional(side + 1) {
            Some(bound) => {
                bound.known().filter(|_| x.ty.is_float()).and_then(|numbers| Some(*numbers.first()? as f32))
            }
            None => Some(stated[side].unwrap_or(absent)),
        };
        // Where the bounds cross, the upper one wins.
        if let Some((low, high)) = bound(0, f32::NEG_INFINITY).zip(bound(1, f32::INFINITY)) {
            return x.like(x.plain()?.clamp(low.min(high), high)?);
        }
        let step = |x: Value, position: usize, device, host| match call.optional(position) {
            Some(bound) => {
                fold(&Call { inputs: vec![Some(&x), Some(bound)], output: None, ..*call }, None, device, host)
            }
            None => Ok(x),
        };
        step(step(x.clone(), 1, |x, low| x.maximum(low), f64::max)?, 2, |x, high| x.minimum(high), f64::min)
    })
}

fn convert(x: &Value, ty: ElementType) -> Result<Value> {
    on_host(&[x], ty, |numbers| numbers[0])?
        .map_or_else(|| Value::new(ty, if ty == x.ty { x.held()? } else { x.plain()? }), Ok)
}

fn cast(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["saturate", "round_mode"]);
    let Some(ty) = attributes.element_type("to")? else { bail!(Unsupported, "no attribute to") };
    single(move |call| convert(call.input(0)?, ty))
}

fn cast_like(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["saturate", "round_mode"]);
    single(|call| convert(call.input(0)?, call.input(1)?.ty))
}
