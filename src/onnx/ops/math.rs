//! Mathematical functions of one operand.

use super::{
    Operator,
    operator::{op, single},
    pointwise::{composite, unary},
};
use crate::{Tensor, error::Result};

pub(super) const OPERATORS: &[Operator] = &[
    op("Neg", |_| unary(Tensor::neg, |x| -x)).since(6),
    op("Abs", |_| unary(Tensor::abs, f64::abs)).since(6),
    op("Sign", |_| unary(sign, |x| if x == 0.0 { 0.0 } else { x.signum() })),
    op("Floor", |_| unary(Tensor::floor, f64::floor)).since(6),
    op("Ceil", |_| unary(Tensor::ceil, f64::ceil)).since(6),
    op("Round", |_| unary(Tensor::round, f64::round_ties_even)).since(6),
    op("Reciprocal", |_| unary(Tensor::recip, f64::recip)).since(6),
    op("Sqrt", |_| unary(Tensor::sqrt, f64::sqrt)).since(6),
    op("Exp", |_| unary(Tensor::exp, f64::exp)).since(6),
    op("Expm1", |_| unary(Tensor::expm1, f64::exp_m1)),
    op("Log", |_| unary(Tensor::log, f64::ln)).since(6),
    op("Log1p", |_| unary(Tensor::log1p, f64::ln_1p)),
    op("Erf", |_| single(|call| call.input(0)?.like(call.input(0)?.tensor()?.erf()?))),
    op("Sin", |_| unary(Tensor::sin, f64::sin)).since(6),
    op("Cos", |_| unary(Tensor::cos, f64::cos)).since(6),
    op("Tan", |_| composite(|x| x.sin()?.div(&x.cos()?), f64::tan)),
    op("Asin", |_| composite(|x| x.div(&x.add(1)?.mul(&one_minus(x)?)?.sqrt()?)?.atan(), f64::asin)),
    op("Acos", |_| composite(|x| one_minus(x)?.div(&x.add(1)?)?.sqrt()?.atan()?.mul(2), f64::acos)),
    op("Atan", |_| unary(Tensor::atan, f64::atan)),
    op("Sinh", |_| composite(sinh, f64::sinh)),
    op("Cosh", |_| composite(cosh, f64::cosh)),
    op("Tanh", |_| unary(Tensor::tanh, f64::tanh)).since(6),
    op("Asinh", |_| composite(asinh, f64::asinh)),
    op("Acosh", |_| composite(acosh, f64::acosh)),
    op("Atanh", |_| composite(|x| x.log1p()?.sub(&x.neg()?.log1p()?)?.mul(0.5), f64::atanh)),
];

fn one_minus(x: &Tensor) -> Result<Tensor> {
    x.neg()?.add(1)
}

/// Zero and NaN stay as they are.
fn sign(x: &Tensor) -> Result<Tensor> {
    x.greater(0)?.select(1, &x.less(0)?.select(-1, x)?)
}

/// Squaring `e^(|x| / 2)` last keeps the results that are just below the largest float.
fn cosh(x: &Tensor) -> Result<Tensor> {
    let root = x.abs()?.mul(0.5)?.exp()?;
    let half = root.mul(0.5)?.mul(&root)?;
    half.add(&half.recip()?.mul(0.25)?)
}

/// The difference of two exponentials would cancel near 0.
fn sinh(x: &Tensor) -> Result<Tensor> {
    cosh(x)?.mul(&x.tanh()?)
}

/// From here on, `asinh(x)` and `acosh(x)` round to `log(2x)`, and squaring `x` could overflow.
const LARGE: f32 = 1e9;

fn log_of_twice(x: &Tensor) -> Result<Tensor> {
    x.log()?.add(std::f32::consts::LN_2)
}

fn asinh(x: &Tensor) -> Result<Tensor> {
    let (size, square) = (x.abs()?, x.mul(x)?);
    let near = square.div(&square.add(1)?.sqrt()?.add(1)?)?.add(&size)?.log1p()?;
    let y = size.less(LARGE)?.select(&near, &log_of_twice(&size)?)?;
    x.less(0)?.select(&y.neg()?, &y)
}

fn acosh(x: &Tensor) -> Result<Tensor> {
    let excess = x.sub(1)?;
    let near = excess.sqrt()?.mul(&x.add(1)?.sqrt()?)?.add(&excess)?.log1p()?;
    x.less(LARGE)?.select(&near, &log_of_twice(x)?)
}
