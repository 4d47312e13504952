//! Pooling by a gather of each window's taps and a reduction. It serves what the pooling kernel cannot: windows with
//! too many taps, and the positions of maxima.

use super::call::counting;
use crate::{
    Axes, Padding, Tensor,
    error::Result,
    op::window::{Axis, Window},
    shape::check_listed,
};

/// The input position of each tap of one window along an axis. Those in the padding are beyond `0..input`.
fn positions(axis: &Axis, output: usize) -> impl Iterator<Item = i64> {
    let first = (output * axis.slide.stride) as i64 - axis.slide.pad_before as i64;
    (0..axis.kernel).map(move |tap| first + (tap * axis.slide.dilation) as i64)
}

/// For each window and tap, the row-major position within the axes, or -1 in the padding.
fn table(x: &Tensor, axes: &[Axis]) -> Result<Tensor> {
    let (outputs, taps) = axes
        .iter()
        .fold((1usize, 1usize), |(outputs, taps), axis| (outputs * axis.output, taps * axis.kernel));
    check_listed(outputs.saturating_mul(taps))?;
    let (mut entries, mut width) = (vec![0i32], 1);
    for axis in axes {
        let mut longer = Vec::new();
        for (outer, output) in
            entries.chunks(width).flat_map(|outer| (0..axis.output).map(move |output| (outer, output)))
        {
            let join = |start: i32, at: i64| {
                if start >= 0 && (0..axis.input as i64).contains(&at) {
                    start * axis.input as i32 + at as i32
                } else {
                    -1
                }
            };
            longer.extend(
                outer.iter().flat_map(|&start| positions(axis, output).map(move |at| join(start, at))),
            );
        }
        (entries, width) = (longer, width * axis.kernel);
    }
    Tensor::from_slice(x.device(), &entries, [outputs, taps])
}

/// Replaces an axis of `x` with those of the table. Index -1 reads `fill`.
fn gather(x: &Tensor, along: usize, table: &Tensor, fill: f64) -> Result<Tensor> {
    let amounts = Vec::from_iter((0..x.shape().len()).map(|axis| (0, usize::from(axis == along))));
    x.pad(amounts, Padding::Constant(fill))?.gather(along as isize, table)
}

/// Pools `f32` along one axis. `average` is `None` for a maximum, and otherwise whether the padding counts.
pub(super) fn pool_axis(x: &Tensor, along: usize, axis: &Axis, average: Option<bool>) -> Result<Tensor> {
    let (table, taps) = (table(x, &[*axis])?, along as isize + 1);
    let Some(counts_padding) = average else { return gather(x, along, &table, f64::NEG_INFINITY)?.max(taps) };
    let (before, after) = if counts_padding { (axis.slide.pad_before, axis.slide.pad_after) } else { (0, 0) };
    let counted = -(before as i64)..(axis.input + after) as i64;
    let divisor =
        |output: usize| positions(axis, output).filter(|at| counted.contains(at)).count().max(1) as f32;
    let shape = [vec![axis.output], vec![1; x.shape().len() - 1 - along]].concat();
    let divisors = Tensor::from_slice(x.device(), &Vec::from_iter((0..axis.output).map(divisor)), shape)?;
    gather(x, along, &table, 0.0)?.sum(taps)?.div(&divisors)
}

/// The position in `x` of each window's first maximum. With `column_major` the spatial axes count in reverse.
pub(super) fn argmax(x: &Tensor, window: &Window, column_major: bool) -> Result<Tensor> {
    let (planes, pixels) = (x.shape()[0] * x.shape()[1], x.shape()[2..].iter().product::<usize>());
    let table = table(x, &window.axes)?;
    let taps = gather(&x.dequantize()?.reshape([planes, pixels])?, 1, &table, f64::NEG_INFINITY)?;
    // Padding must not win a tie with -infinity. Positions grow with the taps, so the first is the smallest.
    let wins = taps
        .equal(&taps.max(Axes::from(2).keep())?)?
        .or(&taps.not_equal(&taps)?)?
        .and(&table.greater_or_equal(0)?)?;
    let mut position = wins.select(&table, i32::MAX)?.min(2)?;
    if column_major {
        let mut rest = position.clone();
        position = rest.mul(0)?;
        for axis in window.axes.iter().rev() {
            position = position.mul(axis.input as i32)?.add(&rest.rem(axis.input as i32)?)?;
            rest = rest.div(axis.input as i32)?;
        }
    }
    let starts = counting(x.device(), planes, 1)?.mul(pixels as i32)?;
    position.add(&starts)?.reshape(&*window.output_shape(x.shape()[0], x.shape()[1])?)
}
