//! Operators that read, make or change shapes, and move no element.

use super::{
    Call, Kernel, Operator,
    call::{axis, counting, sizes},
    operator::{op, single},
};
use crate::{
    error::{Result, bail, ensure},
    onnx::{
        attributes::Attributes,
        port::ElementType,
        value::{MOST_HOST_ELEMENTS, Value, is_small},
    },
    shape::Shape,
};

pub(super) const OPERATORS: &[Operator] = &[
    // The forms that are supported have become initializers by now.
    op("Constant", |_| bail!(Unsupported, "a string, or not exactly one value")).since(1).note("numbers"),
    op("ConstantOfShape", |_| single(constant_of_shape)).host(&[0]),
    op("Range", range).host(&[0, 1, 2]),
    op("Shape", shape).since(1),
    op("Size", |_| single(|call| list(call, &[], &[call.input(0)?.shape().iter().product()]))).since(1),
    op("Identity", |_| single(|call| call.input(0).cloned())).since(1),
    op("Reshape", reshape).host(&[1]).since(5),
    op("Flatten", flatten).since(1),
    op("Squeeze", squeeze).host(&[1]).since(1),
    op("Unsqueeze", unsqueeze).host(&[1]).since(1),
];

fn list(call: &Call<'_>, shape: &[usize], sizes: &[usize]) -> Result<Value> {
    Value::host(call.device, ElementType::I64, shape, sizes.iter().map(|&size| size as f64))
}

/// The `value` attribute has become the second input by now.
fn constant_of_shape(call: &Call<'_>) -> Result<Value> {
    let fill = call
        .optional(1)
        .map_or_else(|| Value::host(call.device, ElementType::F32, &[], [0.0]), |fill| fill.reshape(&[]))?;
    fill.broadcast_to(&sizes(&call.input(0)?.integers()?)?)
}

fn range(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.only("stash_type", 1)?;
    single(|call| {
        let [start, limit, delta] =
            [call.input(0)?.scalar()?, call.input(1)?.scalar()?, call.input(2)?.scalar()?];
        let count = ((limit - start) / delta).ceil();
        ensure!(count.is_finite(), "the range from {start} to {limit} by {delta} has no end");
        if count > MOST_HOST_ELEMENTS as f64 {
            return long_range(call, start, delta, count as usize);
        }
        let numbers = (0..count as usize).map(|index| start + index as f64 * delta);
        let range = Value::host(call.device, call.input(0)?.ty, &[count as usize], numbers)?;
        // A long range moves to the device, or many `Range` nodes could exhaust the host's memory.
        if is_small(range.shape()) { Ok(range) } else { range.like(range.held()?) }
    })
}

/// A range that the device computes.
fn long_range(call: &Call<'_>, start: f64, delta: f64, count: usize) -> Result<Value> {
    let (like, steps) = (call.input(0)?, counting(call.device, count, 0)?);
    let scalar = |ty: ElementType, number: f64| Value::host(call.device, ty, &[], [number])?.tensor();
    if like.ty.is_float() {
        // An index has up to 31 bits, so each of its two parts is multiplied on its own.
        let (low, delta) = (steps.rem(4096)?, scalar(ElementType::F32, delta)?);
        return like.like(
            steps.sub(&low)?.mul(&delta)?.add(&scalar(ElementType::F32, start)?)?.add(&low.mul(&delta)?)?,
        );
    }
    // The upload fails if the last value does not fit. Then no value wraps, though a product may.
    scalar(like.ty, start + (count - 1) as f64 * delta)?;
    like.like(steps.mul(&scalar(like.ty, delta)?)?.add(&scalar(like.ty, start)?)?)
}

fn shape(attributes: &mut Attributes) -> Result<Kernel> {
    let ends = [attributes.int("start").unwrap_or(0), attributes.int("end").unwrap_or(i64::MAX)];
    single(move |call| {
        let shape = call.input(0)?.shape();
        let [start, end] = ends.map(|end| {
            if end < 0 { end + shape.len() as i64 } else { end }.clamp(0, shape.len() as i64) as usize
        });
        list(call, &[end.saturating_sub(start)], shape.get(start..end).unwrap_or_default())
    })
}

fn reshape(attributes: &mut Attributes) -> Result<Kernel> {
    let zero_is_a_size = attributes.flag("allowzero", false);
    single(move |call| {
        let (x, wanted) = (call.input(0)?, call.input(1)?.integers()?);
        let size = |(axis, &size): (usize, &i64)| match size {
            0 if !zero_is_a_size => x.shape().get(axis).copied(),
            -1 => Some(1),
            _ => usize::try_from(size).ok(),
        };
        let Some(mut shape) = wanted.iter().enumerate().map(size).collect::<Option<Vec<_>>>() else {
            bail!(InvalidArgument, "{wanted:?} is no shape for a tensor of shape {:?}", x.shape());
        };
        let (count, stated) = (x.shape().iter().product::<usize>(), Shape::new(shape.clone())?.elements());
        if let Some(open) = wanted.iter().position(|&size| size == -1) {
            shape[open] = count / stated.max(1);
        }
        let fits = shape.iter().product::<usize>() == count
            && wanted.iter().filter(|&&size| size == -1).count() <= 1;
        ensure!(fits, "shape {:?} holds {count} values, which do not fill {wanted:?}", x.shape());
        x.reshape(&shape)
    })
}

fn flatten(attributes: &mut Attributes) -> Result<Kernel> {
    let split = attributes.int("axis").unwrap_or(1);
    single(move |call| {
        let (x, rank) = (call.input(0)?, call.input(0)?.shape().len());
        let (outer, inner) = x.shape().split_at(axis(split, rank + usize::from(split >= 0))?);
        x.reshape(&[outer.iter().product(), inner.iter().product()])
    })
}

fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    listed.iter().map(|&listed| axis(listed, rank)).collect()
}

fn squeeze(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = attributes.ints("axes");
    single(move |call| {
        let (x, shape) = (call.input(0)?, call.input(0)?.shape());
        let listed = call
            .integers(stated.as_ref(), 1)?
            .filter(|listed| !listed.is_empty())
            .map(|listed| axes(&listed, shape.len()))
            .transpose()?;
        ensure!(
            listed.iter().flatten().all(|&axis| shape[axis] == 1),
            "axes {listed:?} of shape {shape:?} are not all of size 1"
        );
        let stays = |axis: &usize| listed.as_ref().map_or(shape[*axis] != 1, |listed| !listed.contains(axis));
        x.reshape(&(0..shape.len()).filter(stays).map(|axis| shape[axis]).collect::<Vec<_>>())
    })
}

fn unsqueeze(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = attributes.ints("axes");
    single(move |call| {
        let (x, listed) = (call.input(0)?, call.integers(stated.as_ref(), 1)?.unwrap_or_default());
        let (mut added, mut shape) = (axes(&listed, x.shape().len() + listed.len())?, x.shape().to_vec());
        added.sort_unstable();
        ensure!(added.windows(2).all(|pair| pair[0] < pair[1]), "axes {listed:?} name one twice");
        added.into_iter().for_each(|axis| shape.insert(axis, 1));
        x.reshape(&shape)
    })
}
