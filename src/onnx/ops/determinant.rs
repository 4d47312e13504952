//! Determinants.

use super::{
    Call, Operator,
    call::counting,
    operator::{op, single},
};
use crate::{
    Axes, Tensor,
    error::{Result, bail},
    onnx::value::Value,
};

pub(super) const OPERATORS: &[Operator] = &[op("Det", |_| single(determinant))];

/// Each step of the elimination adds its dispatches to the program.
const LARGEST_SIDE: usize = 256;

/// Gaussian elimination with partial pivoting, on all matrices at once.
fn determinant(call: &Call<'_>) -> Result<Value> {
    let x = call.input(0)?;
    let (leading, side) = match *x.shape() {
        [ref leading @ .., rows, columns] if rows == columns && rows <= LARGEST_SIDE => (leading, rows),
        ref shape => {
            bail!(InvalidArgument, "shape {shape:?} does not end in a square of at most {LARGEST_SIDE}")
        }
    };
    let count = leading.iter().product();
    let mut rest = x.tensor()?.dequantize()?.reshape([count, side, side])?;
    let mut product = Tensor::from_slice(call.device, &[1f32], [])?.broadcast_to([count, 1, 1])?;
    for side in (1..=side).rev() {
        let chosen = rest.slice(2, ..1)?.abs()?.argmax(Axes::from(1).keep())?;
        let is_chosen = counting(call.device, side, 1)?.equal(&chosen)?;
        let pivot_row = is_chosen.select(&rest, 0)?.sum(Axes::from(1).keep())?;
        let pivot = pivot_row.slice(2, ..1)?;
        product = product.mul(&chosen.equal(0)?.select(&pivot, &pivot.neg()?)?)?;
        // The first row takes the place of the pivot's.
        let others = is_chosen.select(&rest.slice(1, ..1)?, &rest)?.slice(1, 1..)?;
        let factors = others.slice(2, ..1)?.div(&pivot.equal(0)?.select(1, &pivot)?)?;
        rest = others.sub(&factors.mul(&pivot_row)?)?.slice(2, 1..)?;
    }
    x.like(product.reshape(leading)?)
}
