//! Rules for the operators that move elements along a padded axis. Each becomes a gather whose indices follow the length.

use super::{
    length::{Length, Linear},
    operand::{Fill, Operand, bounded, pick},
    step::{Results, Step},
};
use crate::{
    Tensor,
    error::Result,
    onnx::ops::{axis, counting, slice_axis},
};

/// Each padded axis, with the number of positions on the axes before it.
fn padded_sizes(x: &Operand) -> Vec<(usize, Linear)> {
    x.padded_axes().map(|axis| (x.value.shape()[..axis].iter().product(), x.size(axis))).collect()
}

pub(super) fn reshape(step: &Step<'_>) -> Result<Results> {
    let (x, y, length) = (step.input(0)?, &step.result, step.length);
    let (from, to) = (padded_sizes(x), padded_sizes(y));
    if from == to {
        let keeps_zeros = x.fill == Fill::Zeros && x.value.shape().last() == y.value.shape().last();
        return Ok(match keeps_zeros && y.slopes_from(-1)? != [0] {
            true => (step.run(&step.raw())?, Fill::Zeros),
            false => (step.run(&step.prepared()?)?, Fill::Copies),
        });
    }
    let (&[(x_blocks, x_size)], &[(y_blocks, y_size)], count @ 1..) =
        (&from[..], &to[..], x.value.elements())
    else {
        return step.refuse("it merges or splits one of several padded axes");
    };
    // Each side is a number of blocks, which hold their real elements first and then their padding.
    let [x_inner, y_inner] = [(x_blocks, x_size), (y_blocks, y_size)]
        .map(|(blocks, size)| count / blocks / size.at_capacity as usize);
    let starts = counting(step.device, y_blocks, 2)?.mul(&length.actual(y_size.times(y_inner))?)?;
    let rows = length.positions(y_size)?.mul(y_inner as i32)?.reshape([y_size.at_capacity as usize, 1])?;
    let unpadded = starts.add(&rows)?.add(&counting(step.device, y_inner, 0)?)?;
    let x_block = x_size.times(x_inner);
    let padding = length.shortfall.mul(x_block.slope as i32)?;
    let sources = unpadded.div(&length.actual(x_block)?)?.mul(&padding)?.add(&unpadded)?;
    let picked = pick(&x.value.reshape(&[count])?, 0, &sources)?;
    step.give(bounded(&x.value, picked.reshape(y.value.shape())?))
}

/// Where a slice starts or ends on an axis, unless it is clamped for only some of the lengths.
fn bound(stated: Linear, size: Linear, length: &Length) -> Option<Linear> {
    let Linear { at_capacity, slope } = stated;
    let position = match at_capacity {
        ..0 => Linear { at_capacity: at_capacity + size.at_capacity, slope: slope + size.slope },
        _ => stated,
    };
    let always = |holds: fn(i64, i64) -> bool| {
        [0, length.span].iter().all(|&end| holds(position.at(end), size.at(end)))
    };
    if always(|position, size| (0..=size).contains(&position)) {
        Some(position)
    } else if always(|position, size| position >= size) {
        Some(size)
    } else {
        always(|position, _| position <= 0).then_some(Linear { at_capacity: 0, slope: 0 })
    }
}

pub(super) fn slice(step: &Step<'_>) -> Result<Results> {
    let (x, length) = (step.input(0)?, step.length);
    let (starts, ends) = (step.input(1)?.integers()?, step.input(2)?.integers()?);
    let [axes, steps] = [3, 4].map(|position| step.optional(position));
    if [axes, steps].into_iter().flatten().any(Operand::has_growing_numbers) {
        return step.refuse("its axes or its steps depend on the length");
    }
    let [axes, steps] = [axes, steps].map(|list| list.map_or(Ok(Vec::new()), |list| list.value.integers()));
    let (axes, steps) = (axes?, steps?);

    let (mut y, mut sizes) = (x.with_copies(length)?, Vec::from_iter((0..x.rank()).map(|axis| x.size(axis))));
    for (index, (start, end)) in starts.into_iter().zip(ends).enumerate() {
        let along = axis(axes.get(index).copied().unwrap_or(index as i64), x.rank())?;
        let (size, stride) = (sizes[along], steps.get(index).copied().unwrap_or(1));
        let bounds = [start.at_capacity, end.at_capacity, stride];
        if [size, start, end].iter().all(|number| number.slope == 0) {
            y = bounded(&y, slice_axis(&y, along, bounds)?);
            sizes[along].at_capacity = y.shape()[along] as i64;
            continue;
        }
        let (Some(start), Some(end), 1) = (bound(start, size, length), bound(end, size, length), stride)
        else {
            return step.refuse("its bounds do not follow the length evenly");
        };
        let count =
            Linear { at_capacity: end.at_capacity - start.at_capacity, slope: end.slope - start.slope };
        if count.slope < 0 || count.at(length.span) < 0 {
            return step.refuse("it is empty at some lengths");
        }
        y = match start.slope == 0 && (count.slope == 0 || end == size) {
            true => bounded(&y, slice_axis(&y, along, bounds)?),
            false => pick(&y, along, &length.positions(count)?.add(&length.actual(start)?)?)?,
        };
        sizes[along] = count;
    }
    step.give(y)
}

/// Joins the parts with their padding, and then closes the gaps.
pub(super) fn concat(step: &Step<'_>, stated: i64) -> Result<Results> {
    let (along, length) = (axis(stated, step.result.rank())?, step.length);
    let mut results = step.run(&step.prepared()?)?;
    let parts = Vec::from_iter(step.operands.iter().flatten().filter(|part| part.value.elements() > 0));
    let sizes = Vec::from_iter(parts.iter().map(|part| part.size(along)));
    let before_last = &sizes[..sizes.len().saturating_sub(1)];
    if before_last.iter().any(|size| size.slope > 0) {
        let positions = length.positions(step.result.size(along))?;
        let (mut sources, mut end) = (positions.clone(), Linear { at_capacity: 0, slope: 0 });
        for size in before_last {
            end = Linear { at_capacity: end.at_capacity + size.at_capacity, slope: end.slope + size.slope };
            if size.slope > 0 {
                let gap = length.shortfall.mul(size.slope as i32)?;
                sources = sources.add(&positions.less(&length.actual(end)?)?.select(0, &gap)?)?;
            }
        }
        results[0].1 = pick(&results[0].1, along, &sources)?.named(&step.node.name);
    }
    Ok((results, Fill::Copies))
}

pub(super) fn range(step: &Step<'_>) -> Result<Results> {
    let (start, y) = (step.input(0)?.integers()?[0], &step.result.value);
    if y.ty.is_float() || step.input(2)?.integers()? != [Linear { at_capacity: 1, slope: 0 }] {
        return step.refuse("it does not count integers by one");
    }
    let count = step.result.size(0);
    let most =
        start.at_capacity.abs().max(start.at(step.length.span).abs()).saturating_add(count.at_capacity);
    let is_never_clamped = step.input(1)?.integers()?[0].slope - start.slope == count.slope;
    if most > i32::MAX.into() || !is_never_clamped {
        return step.refuse("it is empty or too large at some lengths");
    }
    let mut numbers = y.like(step.length.positions(count)?.add(&step.length.actual(start)?)?)?;
    numbers.limit(most as f64);
    step.give(numbers)
}

/// The last axis of the indices cycles through axes of these slopes. A negative index must count from the real end.
pub(super) fn gather(step: &Step<'_>, slopes: &[usize], fill: Fill) -> Result<Results> {
    let indices = step.input(1)?.with_copies(step.length)?;
    let is_from_start = indices.known().is_some_and(|known| known.iter().all(|&index| index >= 0.0));
    if is_from_start || slopes.iter().all(|&slope| slope == 0) {
        return Ok((step.run(&step.prepared()?)?, fill));
    }
    let slopes = Vec::from_iter(slopes.iter().map(|&slope| slope as i32));
    let shape = &[slopes.len()][..usize::from(slopes.len() > 1)];
    let padding = Tensor::from_slice(step.device, &slopes, shape)?.mul(&step.length.shortfall)?;
    let listed = indices.tensor()?;
    // The bound keeps the difference from wrapping, and is beyond every axis.
    let moved = listed.less(0)?.select(&listed.maximum(-(1 << 30))?.sub(&padding)?, &listed)?;
    Ok((step.run_with(1, indices.like(moved)?)?, fill))
}
