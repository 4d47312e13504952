//! Arithmetic, comparisons, logic and casts. Each has a twin on the host, since shapes are computed with them.

use super::{
    Call, Kernel, Operator, integer,
    operator::{op, single},
    pointwise::{binary, classify, compare, fold, on_host, saturated, unary},
};
use crate::{
    Tensor,
    error::{Result, bail},
    f16,
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

/// An operator that combines its operands in pairs.
macro_rules! folding {
    ($name:literal, $method:ident, $host:expr) => {
        op($name, |_| single(|call| fold(call, |a, b| a.$method(b), $host)))
    };
}

macro_rules! comparison {
    ($name:literal, $method:ident, $operator:tt) => {
        op($name, |_| single(|call| compare(call, |a, b| a.$method(b), |a, b| a $operator b)))
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    op("Add", |_| single(add)),
    folding!("Sub", sub, |a, b| a - b),
    op("Mul", |_| single(mul)),
    folding!("Div", div, |a, b| a / b),
    op("Mod", modulo),
    op("Pow", |_| single(pow)),
    op("Sum", |_| single(sum)),
    op("Mean", |_| single(mean)),
    op("Min", |_| single(|call| extreme(&call.all()?, Extreme::Min))),
    op("Max", |_| single(|call| extreme(&call.all()?, Extreme::Max))),
    op("Clip", clip).since(6),
    comparison!("Equal", equal, ==),
    comparison!("Less", less, <),
    comparison!("LessOrEqual", less_or_equal, <=),
    comparison!("Greater", greater, >),
    comparison!("GreaterOrEqual", greater_or_equal, >=),
    op("IsNaN", |_| classify(|x| x.not_equal(x), f64::is_nan)),
    op("IsInf", is_inf),
    folding!("And", and, f64::min),
    folding!("Or", or, f64::max),
    folding!("Xor", xor, |a, b| (a != b).into()),
    op("Not", |_| unary(Tensor::not, |x| 1.0 - x)).since(1),
    folding!("BitwiseAnd", bit_and, |a, b| (a as i64 & b as i64) as f64),
    folding!("BitwiseOr", bit_or, |a, b| (a as i64 | b as i64) as f64),
    folding!("BitwiseXor", bit_xor, |a, b| (a as i64 ^ b as i64) as f64),
    op("BitwiseNot", |_| unary(|x| x.neg()?.sub(1), |x| -x - 1.0)),
    op("BitShift", bit_shift),
    op("Where", |_| single(select)),
    op("Cast", cast).since(6),
    op("BitCast", bit_cast),
    op("CastLike", cast_like),
];

fn add(call: &Call<'_>) -> Result<Value> {
    let Some(output) = &call.output else { return fold(call, |a, b| a.add(b), |a, b| a + b) };
    // Quantizers give a constant of zeros the scale 1, which may be too far from the result's for a sum in integers.
    let addend = |x: &Value| match x.tensor()? {
        zeros if x.magnitude() == 0.0 && zeros.quant().is_some() => zeros.quantize(output.quant.clone()),
        other => Ok(other),
    };
    output.add(&addend(call.input(0)?)?, &addend(call.input(1)?)?)
}

/// An `f16` on the device that goes on as `f32`. Any other value stays as it is.
fn unrounded(x: &Value) -> Result<Value> {
    if x.ty == ElementType::F16 && x.known().is_none() {
        Value::unrounded(x.ty, x.widened()?)
    } else {
        Ok(x.clone())
    }
}

fn mul(call: &Call<'_>) -> Result<Value> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    let square = std::ptr::eq(a, b).then(|| unrounded(a)).transpose()?;
    binary(square.as_ref().unwrap_or(a), square.as_ref().unwrap_or(b), |a, b| a.mul(b), |a, b| a * b)
}

fn pow(call: &Call<'_>) -> Result<Value> {
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    if !base.ty.is_float() && exponent.ty.is_float() {
        return binary(base, exponent, integer::pow, f64::powf);
    }
    binary(&unrounded(base)?, exponent, |a, b| a.pow(b), f64::powf)
}

/// Floats that are added in `f32` whatever their type, as a `float` value.
fn float_sum(operands: &[&Value]) -> Result<Value> {
    let mut terms = operands.iter().map(|x| convert(x, ElementType::F32));
    let first = terms.next().expect("a call has an operand")?;
    terms.try_fold(first, |sum, term| binary(&sum, &term?, |a, b| a.add(b), |a, b| a + b))
}

fn sum(call: &Call<'_>) -> Result<Value> {
    match call.input(0)?.ty {
        ElementType::F16 => convert(&float_sum(&call.all()?)?, ElementType::F16),
        _ => fold(call, |a, b| a.add(b), |a, b| a + b),
    }
}

fn mean(call: &Call<'_>) -> Result<Value> {
    let count = Value::host(call.device, ElementType::F32, &[], [call.inputs.len() as f64])?;
    convert(&binary(&float_sum(&call.all()?)?, &count, |a, b| a.div(b), |a, b| a / b)?, call.input(0)?.ty)
}

/// With `fmod` the remainder has the sign of the dividend, and otherwise that of the divisor.
fn modulo(attributes: &mut Attributes) -> Result<Kernel> {
    if attributes.flag("fmod", false) {
        return single(|call| fold(call, |a, b| a.rem(b), |a, b| a % b));
    }
    let on_device = |a: &Tensor, b: &Tensor| {
        let rest = a.rem(b)?;
        let signs_differ = rest.less(0)?.xor(&b.less(0)?)?;
        signs_differ.and(&rest.not_equal(0)?)?.select(&rest.add(b)?, &rest)
    };
    let on_host = |a: f64, b: f64| if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    single(move |call| fold(call, on_device, on_host))
}

#[derive(Clone, Copy)]
enum Extreme {
    Min,
    Max,
}

/// A constant that the device cannot hold is saturated if it would lose against every `i32`.
fn extreme(operands: &[&Value], which: Extreme) -> Result<Value> {
    let on_device = operands.iter().any(|x| x.known().is_none());
    let mut operands = operands.iter().map(|&x| match which {
        Extreme::Min if on_device => saturated(x, f64::MIN, i32::MAX.into()),
        Extreme::Max if on_device => saturated(x, i32::MIN.into(), f64::MAX),
        _ => Ok(x.clone()),
    });
    let first = operands.next().expect("a call has an operand")?;
    operands.try_fold(first, |a, b| match which {
        Extreme::Min => binary(&a, &b?, |a, b| a.minimum(b), |a, b| if a < b || a.is_nan() { a } else { b }),
        Extreme::Max => binary(&a, &b?, |a, b| a.maximum(b), |a, b| if a > b || a.is_nan() { a } else { b }),
    })
}

/// An absent bound is the type's largest finite value. Where the bounds cross, the upper one wins.
fn clip(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = [attributes.float("min"), attributes.float("max")];
    single(move |call| {
        let x = call.input(0)?;
        let largest = if x.ty == ElementType::F16 { f16::MAX.into() } else { f32::MAX };
        let bound = |side: usize, absent: f32| match (call.optional(side + 1), stated[side]) {
            (Some(bound), _) => Ok(Some(bound.clone())),
            (None, None) if !x.ty.is_float() || x.ty == ElementType::F64 => Ok(None),
            (None, stated) => {
                Value::host(call.device, x.ty, &[], [stated.unwrap_or(absent).into()]).map(Some)
            }
        };
        let (low, high) = (bound(0, -largest)?, bound(1, largest)?);
        let number = |bound: &Option<Value>| Some(*bound.as_ref()?.known()?.first()? as f32);
        let is_one_step = matches!(x.ty, ElementType::F32 | ElementType::F16) && x.known().is_none();
        if let Some((low, high)) = number(&low).zip(number(&high)).filter(|_| is_one_step) {
            return x.like(x.plain()?.clamp(low.min(high), high)?);
        }
        let raised = low.map_or(Ok(x.clone()), |low| extreme(&[x, &low], Extreme::Max))?;
        high.map_or(Ok(raised.clone()), |high| extreme(&[&raised, &high], Extreme::Min))
    })
}

fn is_inf(attributes: &mut Attributes) -> Result<Kernel> {
    // Nothing equals NaN.
    let mut sought = |name: &str, value: f32| if attributes.flag(name, true) { value } else { f32::NAN };
    let (low, high) =
        (sought("detect_negative", f32::NEG_INFINITY), sought("detect_positive", f32::INFINITY));
    classify(move |x| x.equal(low)?.or(&x.equal(high)?), move |x| x == f64::from(low) || x == f64::from(high))
}

fn bit_shift(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(left) =
        attributes.choice("direction", &[("", None), ("LEFT", Some(true)), ("RIGHT", Some(false))])?
    else {
        bail!(Unsupported, "no attribute direction");
    };
    single(move |call| {
        let (x, count) = (call.input(0)?.tensor()?, call.input(1)?.tensor()?);
        let y = if left { x.shift_left(&count) } else { x.shift_right(&count) }?;
        if left && call.input(0)?.ty == ElementType::I64 {
            let lost_bits = y
                .shift_right(&count)?
                .not_equal(&x)?
                .and(&count.greater_or_equal(0)?)?
                .and(&count.less(64)?)?;
            call.checks.forbid(
                &lost_bits,
                "a shifted int64 is beyond the range of the i32 that holds it on the device",
            )?;
        }
        call.input(0)?.like(y)
    })
}

fn select(call: &Call<'_>) -> Result<Value> {
    let [condition, a, b] = [call.input(0)?, call.input(1)?, call.input(2)?];
    let known =
        on_host(&[condition, a, b], a.ty, |numbers| if numbers[0] == 0.0 { numbers[2] } else { numbers[1] })?;
    known.map_or_else(|| a.like(condition.tensor()?.select(&a.tensor()?, &b.tensor()?)?), Ok)
}

fn convert(x: &Value, ty: ElementType) -> Result<Value> {
    on_host(&[x], ty, |numbers| numbers[0])?
        .map_or_else(|| Value::new(ty, if ty == x.ty { x.held()? } else { x.plain()? }), Ok)
}

/// As [`convert`], with checks where the device's narrower types would change a value.
fn checked_cast(call: &Call<'_>, ty: ElementType) -> Result<Value> {
    let x = call.input(0)?;
    let y = convert(x, ty)?;
    match (x.ty, ty) {
        _ if y.known().is_some() => {}
        (ElementType::F64, ElementType::I32 | ElementType::I64)
        | (ElementType::I32 | ElementType::I64, ElementType::F64) => {
            integer::require_24_bits(call, x, "a double")?;
        }
        (ElementType::F32, ElementType::I64) => {
            let message = "a float is beyond the range of the i32 that holds an int64 on the device";
            call.checks.forbid(&x.plain()?.abs()?.greater_or_equal(2f32.powi(31))?, message)?;
        }
        _ => {}
    }
    Ok(y)
}

fn cast(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["saturate", "round_mode"]);
    let Some(ty) = attributes.element_type("to")? else { bail!(Unsupported, "no attribute to") };
    single(move |call| checked_cast(call, ty))
}

fn cast_like(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["saturate", "round_mode"]);
    single(|call| checked_cast(call, call.input(1)?.ty))
}

fn bit_cast(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(to) = attributes.element_type("to")? else { bail!(Unsupported, "no attribute to") };
    single(move |call| {
        let x = call.input(0)?;
        match (x.ty, to) {
            (from, to) if from == to => Ok(x.clone()),
            (ElementType::F32, ElementType::I32) | (ElementType::I32, ElementType::F32) => {
                Value::new(to, x.plain()?.reinterpret(to.dtype())?)
            }
            // A cast between bytes wraps, and so keeps their bits.
            (
                ElementType::I8 | ElementType::U8 | ElementType::Bool,
                ElementType::I8 | ElementType::U8 | ElementType::Bool,
            ) => Value::new(to, x.plain()?),
            (from, to) => bail!(Unsupported, "the bits of {from} as {to}"),
        }
    })
}
