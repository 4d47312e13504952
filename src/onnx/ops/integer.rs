//! Exact results for integers, where the tensor methods would go through `f32` and keep only 24 bits.

use super::Call;
use crate::{
    Axes, DType, Linear, Tensor,
    error::{Result, bail},
    onnx::value::Value,
};

/// Adds a check that `f32` holds every element exactly. `purpose` says what needs that.
pub(super) fn require_24_bits(call: &Call<'_>, x: &Value, purpose: &str) -> Result<()> {
    const MOST: i32 = 1 << 24;
    if x.magnitude() <= f64::from(MOST) {
        return Ok(());
    }
    let x = x.tensor()?;
    let message = format!("{purpose} runs in f32, which cannot hold an integer beyond the range of ±2^24");
    call.checks.forbid(&x.greater(MOST)?.or(&x.less(-MOST)?)?, &message)
}

/// The wrapping product of `i32` matrices. Each side is split into four signed bytes, which the int8 kernels multiply.
pub(super) fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let digits = |x: &Tensor| {
        let (mut rest, mut digits) = (x.cast(DType::I32)?, Vec::new());
        for _ in 0..4 {
            let digit = rest.cast(DType::I8)?;
            rest = rest.sub(&digit)?.div(256)?;
            digits.push(digit);
        }
        Ok(digits)
    };
    let ([a, b], sums) = ([digits(a)?, digits(b)?], Linear::new().output_dtype(DType::I32));
    // Products of higher digits are multiples of 2^32.
    let mut pairs = (0..4).flat_map(|left| (0..4 - left).map(move |right| (left, right))).skip(1);
    pairs.try_fold(a[0].matmul_with(&b[0], &sums)?, |total, (left, right): (usize, usize)| {
        total.add(&a[left].matmul_with(&b[right], &sums)?.mul(1 << (8 * (left + right)))?)
    })
}

/// The mean of `i32` values, rounded toward zero, even if their sum does not fit 32 bits.
pub(super) fn mean(x: &Tensor, axes: Axes) -> Result<Tensor> {
    let total = x.sum(axes.clone())?;
    let count = x.shape().iter().product::<usize>() / total.shape().iter().product::<usize>().max(1);
    if count == 0 {
        return Ok(total);
    }
    if count > 1 << 26 {
        bail!(Limit, "an exact mean of {count} integers exceeds the limit of 2^26");
    }
    // The estimate is within count / 2^22 + 1 of the mean, so the wrapping difference of the sums is the true one.
    let count = count as i32;
    let estimate = x.div(count)?.sum(axes.clone())?.add(&x.rem(count)?.mean(axes)?.cast(DType::I32)?)?;
    let excess = total.sub(&estimate.mul(count)?)?;
    let (whole, rest) = (estimate.add(&excess.div(count)?)?, excess.rem(count)?);
    let (up, down) = (whole.less(0)?.and(&rest.greater(0)?)?, whole.greater(0)?.and(&rest.less(0)?)?);
    whole.add(&up)?.sub(&down)
}

/// The Euclidean norm of `i32` values, rounded down.
pub(super) fn l2_norm(call: &Call<'_>, x: &Tensor, axes: Axes) -> Result<Tensor> {
    let estimate = x.l2_norm(axes.clone())?;
    call.checks
        .forbid(&estimate.greater(1 << 25)?, "an exact norm of integers is beyond the range of 2^25")?;
    // The sum of the squares wraps, but its distance from the square of a close estimate does not.
    let (squares, estimate) = (x.mul(x)?.sum(axes)?, estimate.cast(DType::I32)?);
    let excess = |root: &Tensor| squares.sub(&root.mul(root)?);
    let root = estimate.add(&excess(&estimate)?.div(&estimate.mul(2)?)?)?;
    let left = excess(&root)?;
    root.sub(&left.less(0)?)?.add(&left.greater(&root.mul(2)?)?)
}

/// `log(SUM exp(x))` of `i32` values, rounded toward zero.
pub(super) fn log_sum_exp(x: &Tensor, axes: Axes) -> Result<Tensor> {
    let (peak, largest) = (x.max(axes.clone().keep())?, x.max(axes.clone())?);
    // A difference that wraps is positive. Its term is zero.
    let below = x.sub(&peak)?;
    let rest = below.greater(0)?.select(i32::MIN, &below)?.log_sum_exp(axes)?;
    let whole = largest.add(&rest.cast(DType::I32)?)?;
    whole.add(&whole.less(0)?.and(&rest.floor()?.less(&rest)?)?)
}

/// An integer to a float's power, which is exact where the exponent is whole.
pub(super) fn pow(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let exact = base.pow(&exponent.cast(DType::I32)?)?;
    exponent.floor()?.equal(exponent)?.select(&exact, &base.dequantize()?.pow(exponent)?.cast(DType::I32)?)
}
