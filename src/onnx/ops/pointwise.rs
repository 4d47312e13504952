//! How elementwise operators run: on the host if it knows the operands, as a table between Q8 values, or on the device.

use super::{Call, Kernel, operator::single};
use crate::{
    Tensor,
    error::{Result, bail},
    onnx::{
        port::ElementType,
        value::{Value, is_small},
    },
    op::view::broadcast_shape,
};

/// From here on an `f64` does not hold every integer.
const INEXACT: f64 = (1u64 << 53) as f64;

/// The result on the host, if that knows every operand and the result is small.
pub(super) fn on_host(
    operands: &[&Value],
    ty: ElementType,
    function: impl Fn(&[f64]) -> f64,
) -> Result<Option<Value>> {
    let shape = broadcast_shape(&operands.iter().map(|operand| operand.shape()).collect::<Vec<_>>())?;
    if !is_small(&shape) || operands.iter().any(|operand| operand.known().is_none()) {
        return Ok(None);
    }
    let columns =
        operands.iter().map(|operand| operand.broadcast_to(&shape)?.numbers()).collect::<Result<Vec<_>>>()?;
    let mut numbers = Vec::new();
    for index in 0..shape.elements() {
        let arguments = Vec::from_iter(columns.iter().map(|column| column[index]));
        let result = function(&arguments);
        if operands[operands.len() - 1].ty == ElementType::I64 && !ty.is_float() {
            check_exact(&arguments, result, ty)?;
        } else if !ty.is_float()
            && ty != ElementType::I64
            && !operands[0].ty.is_float()
            && result.abs() > INEXACT
        {
            // The low bits of a wrapping product are lost here, and the device has them.
            return Ok(None);
        }
        numbers.push(result);
    }
    Value::host(operands[0].device(), ty, &shape, numbers).map(Some)
}

/// The host has lost the low bits of an `int64` beyond 2^53. Refuses a result that depends on them.
fn check_exact(arguments: &[f64], result: f64, ty: ElementType) -> Result<()> {
    let rounded = Vec::from_iter(arguments.iter().filter(|number| number.abs() >= INEXACT));
    let is_exact = match (ty, &rounded[..]) {
        (_, []) => true,
        (ElementType::Bool, [a, b]) => a != b || a.abs() == i64::MAX as f64,
        (ElementType::Bool, _) => true,
        (ElementType::I64, _) => {
            arguments.contains(&result) || (INEXACT..=i64::MAX as f64).contains(&result.abs())
        }
        _ => false,
    };
    if !is_exact {
        bail!(
            Limit,
            "int64 operands {arguments:?} are beyond the range of ±2^53 in which the host computes exactly"
        );
    }
    Ok(())
}

/// A function of one operand, given for the device and for the host.
pub(super) fn unary(
    device: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    host: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Kernel> {
    single(move |call| {
        let x = call.input(0)?;
        match (on_host(&[x], x.ty, |numbers| host(numbers[0]))?, &call.output) {
            (Some(y), _) => Ok(y),
            (None, Some(output)) => output.map(&x.tensor()?, &device, &host),
            (None, None) if x.is_unrounded() => Value::unrounded(x.ty, device(&x.precise()?)?),
            (None, None) => x.like(device(&x.tensor()?)?),
        }
    })
}

/// As [`unary`], for a function of several steps. An `f16` is rounded only after the last.
pub(super) fn composite(
    device: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    host: impl Fn(f64) -> f64 + Send + Sync + 'static,
) -> Result<Kernel> {
    unary(move |x| device(&x.dequantize()?), host)
}

/// A test of each element, as `bool`.
pub(super) fn classify(
    device: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    host: impl Fn(f64) -> bool + Send + Sync + 'static,
) -> Result<Kernel> {
    single(move |call| {
        let x = call.input(0)?;
        on_host(&[x], ElementType::Bool, |numbers| host(numbers[0]).into())?
            .map_or_else(|| Value::new(ElementType::Bool, device(&x.tensor()?)?), Ok)
    })
}

pub(super) type OnDevice = fn(&Tensor, &Tensor) -> Result<Tensor>;
pub(super) type OnHost = fn(f64, f64) -> f64;

/// A function of two operands, with the type of the first.
pub(super) fn binary(a: &Value, b: &Value, device: OnDevice, host: OnHost) -> Result<Value> {
    if let Some(y) = on_host(&[a, b], a.ty, |numbers| host(numbers[0], numbers[1]))? {
        return Ok(y);
    }
    let y = device(&a.precise()?, &b.precise()?)?;
    // An unrounded `f16` stays so until it meets a whole tensor of rounded ones, as when a norm divides its input.
    let is_minor = |x: &Value| x.known().is_some() || x.elements() < y.shape().iter().product();
    let stays = [a, b].iter().all(|x| x.is_unrounded() || is_minor(x));
    if stays { Value::unrounded(a.ty, y) } else { Value::new(a.ty, y) }
}

/// Combines any number of operands in pairs.
pub(super) fn fold(call: &Call<'_>, device: OnDevice, host: OnHost) -> Result<Value> {
    let operands = call.all()?;
    operands[1..].iter().try_fold(operands[0].clone(), |a, b| binary(&a, b, device, host))
}

/// An `int64` constant with its values limited to `low..=high`. Any other value stays as it is.
pub(super) fn saturated(x: &Value, low: f64, high: f64) -> Result<Value> {
    match x.known().filter(|_| x.ty == ElementType::I64) {
        Some(numbers) => {
            Value::host(x.device(), x.ty, x.shape(), numbers.iter().map(|number| number.clamp(low, high)))
        }
        None => Ok(x.clone()),
    }
}

/// A comparison. One side may be an `int64` constant that the device cannot hold.
pub(super) fn compare(call: &Call<'_>, device: OnDevice, host: fn(f64, f64) -> bool) -> Result<Value> {
    let sides = [call.input(0)?, call.input(1)?];
    if let Some(y) = on_host(&sides, ElementType::Bool, |numbers| host(numbers[0], numbers[1]).into())? {
        return Ok(y);
    }
    let (low, high) = (f64::from(i32::MIN), f64::from(i32::MAX));
    let y = device(&saturated(sides[0], low, high)?.tensor()?, &saturated(sides[1], low, high)?.tensor()?)?;
    let is_wide = |x: &Value| x.ty == ElementType::I64 && x.known().is_some() && x.magnitude() > high;
    let wide = match sides.map(is_wide) {
        [false, false] => return Value::new(ElementType::Bool, y),
        [true, true] => {
            return Value::new(ElementType::Bool, device(&sides[0].tensor()?, &sides[1].tensor()?)?);
        }
        [left, _] => usize::from(!left),
    };
    // Such a constant compares with every `i32` as it does with 0.
    let each = |test: &dyn Fn(f64) -> bool| {
        let flags = sides[wide].numbers()?.into_iter().map(|number| test(number).into());
        Value::host(call.device, ElementType::Bool, sides[wide].shape(), flags)?.tensor()
    };
    let decided = each(&|number| if wide == 0 { host(number, 0.0) } else { host(0.0, number) })?;
    Value::new(ElementType::Bool, each(&|number| (low..=high).contains(&number))?.select(&y, &decided)?)
}
