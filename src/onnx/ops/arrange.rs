//! Operators that move elements. Those that shapes are computed with work on the host too.

use super::{
    Call, Kernel, Operator,
    call::{axis, sizes},
    operator::{op, single},
};
use crate::{
    Padding, Tensor,
    error::{Result, bail, ensure},
    onnx::{
        attributes::Attributes,
        port::ElementType,
        value::{HOST_ELEMENTS, Value, flatten, is_small, positions},
    },
    op::view::broadcast_shape,
};

pub(super) const OPERATORS: &[Operator] = &[
    op("Transpose", transpose).since(1),
    op("Slice", slice).host(&[1, 2, 3, 4]).since(1),
    op("Split", split).host(&[1]).outputs(usize::MAX).since(2),
    op("Concat", concat).since(4),
    op("Gather", gather).since(1),
    op("Expand", |_| single(expand)).host(&[1]),
    op("Tile", |_| single(tile)).host(&[1]).since(6),
    op("Pad", pad).host(&[1, 2, 3]).since(2),
];

/// `list` with its entry at `axis` replaced.
pub(super) fn spliced(list: &[usize], axis: usize, entries: &[usize]) -> Vec<usize> {
    [&list[..axis], entries, &list[axis + 1..]].concat()
}

fn transpose(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = attributes.sizes("perm")?;
    single(move |call| {
        let (x, rank) = (call.input(0)?, call.input(0)?.shape().len());
        let order = stated.clone().unwrap_or_else(|| (0..rank).rev().collect());
        let inverse: Vec<usize> =
            (0..rank).filter_map(|axis| order.iter().position(|&own| own == axis)).collect();
        ensure!(
            order.len() == rank && inverse.len() == rank,
            "perm {order:?} does not name each axis of shape {:?} once",
            x.shape()
        );
        let shape: Vec<usize> = order.iter().map(|&axis| x.shape()[axis]).collect();
        x.rearrange(
            &shape,
            |at| inverse.iter().map(|&axis| at[axis]).collect(),
            |x| x.permute(order.iter().map(|&axis| axis as isize).collect::<Vec<_>>()),
        )
    })
}

/// Python's slice: ends count back when negative, and are clamped to the axis.
pub(in crate::onnx) fn slice_axis(x: &Value, axis: usize, [start, end, step]: [i64; 3]) -> Result<Value> {
    ensure!(step != 0, "step is 0 on axis {axis}");
    let size = x.shape()[axis] as i64;
    let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at });
    let (low, high) = if step > 0 {
        (start.clamp(0, size), end.clamp(0, size))
    } else {
        (end.clamp(-1, size - 1) + 1, start.max(0).min(size - 1) + 1)
    };
    let (high, step) = (high.max(low), step.clamp(-size - 1, size + 1));
    let (count, first) =
        (((high - low) as u64).div_ceil(step.unsigned_abs()) as usize, if step > 0 { low } else { high - 1 });
    let source = |at: &[usize]| spliced(at, axis, &[(first + at[axis] as i64 * step) as usize]);
    x.rearrange(&spliced(x.shape(), axis, &[count]), source, |x| {
        x.slice_step(axis as isize, low as isize..high as isize, step as isize)
    })
}

fn slice(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = [attributes.ints("starts"), attributes.ints("ends"), attributes.filled("axes"), None];
    single(move |call| {
        let list = |index: usize| call.integers(stated[index].as_ref(), index + 1);
        let (starts, ends) = (list(0)?.unwrap_or_default(), list(1)?.unwrap_or_default());
        let (axes, steps) = (
            list(2)?.filter(|axes| !axes.is_empty()).unwrap_or_else(|| (0..starts.len() as i64).collect()),
            list(3)?.filter(|steps| !steps.is_empty()).unwrap_or(vec![1; starts.len()]),
        );
        ensure!(
            [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()),
            "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
        );
        (0..starts.len()).try_fold(call.input(0)?.clone(), |x, index| {
            slice_axis(&x, axis(axes[index], x.shape().len())?, [starts[index], ends[index], steps[index]])
        })
    })
}

fn split(attributes: &mut Attributes) -> Result<Kernel> {
    let (along, stated, parts) =
        (attributes.int("axis").unwrap_or(0), attributes.filled("split"), attributes.outputs.len().max(1));
    attributes.only("num_outputs", parts as i64)?;
    Ok(Box::new(move |call| {
        let (x, along) = (call.input(0)?, axis(along, call.input(0)?.shape().len())?);
        let (size, each) = (x.shape()[along], x.shape()[along].div_ceil(parts));
        let even = || Ok((0..parts).map(|part| size.saturating_sub(part * each).min(each)).collect());
        let lengths = call
            .integers(stated.as_ref(), 1)?
            .filter(|lengths| !lengths.is_empty())
            .map_or_else(even, |lengths| sizes(&lengths))?;
        ensure!(
            lengths.len() == parts && lengths.iter().copied().fold(0, usize::saturating_add) == size,
            "parts {lengths:?} do not make up axis {along} of shape {:?} in {parts} outputs",
            x.shape()
        );
        let ends = lengths
            .iter()
            .scan(0, |end, &length| Some([std::mem::replace(end, *end + length as i64), *end, 1]));
        ends.map(|range| slice_axis(x, along, range)).collect()
    }))
}

fn concat(attributes: &mut Attributes) -> Result<Kernel> {
    let Some(along) = attributes.int("axis") else { bail!(Unsupported, "no attribute axis") };
    single(move |call| {
        let mut parts = call.all()?;
        // Exporters start a cache or a list from an empty tensor of any shape.
        if parts.iter().any(|part| part.elements() > 0) {
            parts.retain(|part| part.elements() > 0);
        }
        let (first, along) = (parts[0], axis(along, parts[0].shape().len())?);
        let lines_up = |part: &&Value| {
            part.shape().len() == first.shape().len()
                && spliced(part.shape(), along, &[]) == spliced(first.shape(), along, &[])
        };
        if let Some(output) = &call.output {
            let parts = parts.iter().map(|part| output.finish(part)?.held()).collect::<Result<Vec<_>>>()?;
            return Value::new(output.ty, Tensor::concat(&parts, along as isize)?);
        }
        let elements: usize = parts.iter().map(|part| part.shape().iter().product::<usize>()).sum();
        match parts
            .iter()
            .map(|part| part.known().filter(|_| lines_up(part) && elements <= HOST_ELEMENTS))
            .collect::<Option<Vec<_>>>()
        {
            Some(known) => {
                let shape =
                    spliced(first.shape(), along, &[parts.iter().map(|part| part.shape()[along]).sum()]);
                let rows = if elements == 0 { 0 } else { shape[..along].iter().product() };
                let row = |row: usize| {
                    known.iter().flat_map(move |numbers| {
                        &numbers[row * numbers.len() / rows..(row + 1) * numbers.len() / rows]
                    })
                };
                Value::host(call.device, first.ty, &shape, (0..rows).flat_map(row).copied())
            }
            None => first.like(Tensor::concat(
                &parts.iter().map(|part| part.tensor()).collect::<Result<Vec<_>>>()?,
                along as isize,
            )?),
        }
    })
}

fn gather(attributes: &mut Attributes) -> Result<Kernel> {
    let along = attributes.int("axis").unwrap_or(0);
    single(move |call| {
        let (x, indices) = (call.input(0)?, call.input(1)?);
        let along = axis(along, x.shape().len())?;
        let (size, shape) = (x.shape()[along] as f64, spliced(x.shape(), along, indices.shape()));
        if let Some(index) =
            indices.known().unwrap_or_default().iter().find(|index| !(-size..size).contains(index))
        {
            bail!(InvalidArgument, "index {index} is beyond axis {along} of shape {:?}", x.shape());
        }
        let Some((numbers, picks)) = x.known().zip(indices.known()).filter(|_| is_small(&shape)) else {
            return x.like(x.tensor()?.gather(along as isize, &indices.tensor()?)?);
        };
        let pick = |at: Vec<usize>| {
            let (own, rest) = at[along..].split_at(indices.shape().len());
            numbers[flatten(
                &[&at[..along], &[picks[flatten(own, indices.shape())].rem_euclid(size) as usize], rest]
                    .concat(),
                x.shape(),
            )]
        };
        Value::host(call.device, x.ty, &shape, positions(&shape).map(pick))
    })
}

fn expand(call: &Call<'_>) -> Result<Value> {
    let x = call.input(0)?;
    x.broadcast_to(&broadcast_shape(&[x.shape(), &sizes(&call.input(1)?.integers()?)?])?)
}

fn tile(call: &Call<'_>) -> Result<Value> {
    let (x, repeats) = (call.input(0)?, sizes(&call.input(1)?.integers()?)?);
    ensure!(
        repeats.len() == x.shape().len(),
        "repeats {repeats:?} are not one for each axis of shape {:?}",
        x.shape()
    );
    repeats.into_iter().enumerate().filter(|&(_, times)| times != 1).try_fold(
        x.clone(),
        |x, (axis, times)| {
            let with = |sizes: &[usize]| spliced(x.shape(), axis, sizes);
            let size = x.shape()[axis];
            x.reshape(&with(&[1, size]))?
                .broadcast_to(&with(&[times, size]))?
                .reshape(&with(&[times.saturating_mul(size)]))
        },
    )
}

fn pad(attributes: &mut Attributes) -> Result<Kernel> {
    let modes = [
        ("constant", None),
        ("edge", Some(Padding::Edge)),
        ("reflect", Some(Padding::Reflect)),
        ("wrap", Some(Padding::Wrap)),
    ];
    let (mode, stated, stated_value) = (
        attributes.choice("mode", &modes)?,
        attributes.ints("pads"),
        attributes.float("value").unwrap_or(0.0),
    );
    single(move |call| {
        let (mut x, pads) = (call.input(0)?.clone(), call.integers(stated.as_ref(), 1)?.unwrap_or_default());
        let rank = x.shape().len();
        let axes = call.integers(None, 3)?.unwrap_or_else(|| (0..rank as i64).collect());
        ensure!(pads.len() == 2 * axes.len(), "pads {pads:?} are not two for each of the axes {axes:?}");
        let mut amounts = vec![(0, 0); rank];
        for (index, &listed) in axes.iter().enumerate() {
            let (along, before, after) = (axis(listed, rank)?, pads[index], pads[axes.len() + index]);
            // A negative amount crops, and if it is more than there is, takes from the other side's padding.
            let size = x.shape()[along] as i64;
            if before < 0 || after < 0 {
                x = slice_axis(
                    &x,
                    along,
                    [before.min(0).saturating_neg(), if after < 0 { after } else { i64::MAX }, 1],
                )?;
            }
            let net =
                |own: i64, other: i64| own.saturating_add(size.saturating_add(other).min(0)).max(0) as usize;
            amounts[along] = (net(before, after), net(after, before));
        }
        let value = call.optional(2).map_or(Ok(stated_value.into()), Value::scalar)?;
        if x.ty == ElementType::I64 && value != f64::from(value as i32) {
            bail!(Limit, "{value} is beyond the range of the i32 that holds an int64 on the device");
        }
        // Only zero is sure to have a code in a quantized tensor.
        x.like(
            if value == 0.0 { x.tensor()? } else { x.plain()? }
                .pad(amounts, mode.unwrap_or(Padding::Constant(value)))?,
        )
    })
}
