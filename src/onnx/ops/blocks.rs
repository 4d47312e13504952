//! Operators that regroup or mask elements by their positions.

use super::{
    Call, Kernel, Operator,
    arrange::slice_axis,
    call::{axis, counting, sizes},
    normalize::along_rows,
    operator::{op, single},
};
use crate::{
    Axes, DType, Padding, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("DepthToSpace", |attributes| regroup(attributes, true)).since(1),
    op("SpaceToDepth", |attributes| regroup(attributes, false)).since(1),
    op("Trilu", triangle).host(&[1]),
    op("EyeLike", eye),
    op("OneHot", one_hot).host(&[1]),
    op("Hardmax", hardmax).since(1),
    op("ReverseSequence", reverse_sequence),
    op("CenterCropPad", center_crop_pad).host(&[1]),
];

fn regroup(attributes: &mut Attributes, to_space: bool) -> Result<Kernel> {
    let Some(block) = attributes.size("blocksize")?.filter(|block| (1..1 << 16).contains(block)) else {
        bail!(Unsupported, "no attribute blocksize from 1 to 65535");
    };
    let channel_first = attributes.choice("mode", &[("DCR", false), ("CRD", true)])?;
    single(move |call| {
        let (x, area) = (call.input(0)?, block * block);
        let (split, order, shape) = match (x.shape(), to_space) {
            (&[n, c, h, w], true) if c.is_multiple_of(area) => {
                let shape = [n, c / area, h * block, w * block];
                match channel_first {
                    true => ([n, c / area, block, block, h, w], [0, 1, 4, 2, 5, 3], shape),
                    false => ([n, block, block, c / area, h, w], [0, 3, 4, 1, 5, 2], shape),
                }
            }
            (&[n, c, h, w], false) if h.is_multiple_of(block) && w.is_multiple_of(block) => {
                let order = if channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
                ([n, c, h / block, block, w / block, block], order, [n, c * area, h / block, w / block])
            }
            (shape, _) => bail!(
                InvalidArgument,
                "shape {shape:?} is not a batch of images that blocks of {block} divide"
            ),
        };
        x.like(x.reshape(&split)?.held()?.permute(order)?)?.reshape(&shape)
    })
}

/// `column - row - k` for each position of the last two axes, where `k` names a diagonal.
fn from_diagonal(x: &Value, k: i64) -> Result<Tensor> {
    let &[.., rows, columns] = x.shape() else {
        bail!(InvalidArgument, "shape {:?} has fewer than two axes", x.shape());
    };
    let k = k.clamp(-(rows as i64), columns as i64) as i32;
    counting(x.device(), columns, 0)?.sub(k)?.sub(&counting(x.device(), rows, 1)?)
}

fn triangle(attributes: &mut Attributes) -> Result<Kernel> {
    let upper = attributes.flag("upper", true);
    single(move |call| {
        let x = call.input(0)?;
        let offsets = from_diagonal(x, call.optional(1).map_or(Ok(0.0), Value::scalar)? as i64)?;
        let kept = if upper { offsets.greater_or_equal(0) } else { offsets.less_or_equal(0) }?;
        x.like(kept.select(&x.tensor()?, 0)?)
    })
}

fn eye(attributes: &mut Attributes) -> Result<Kernel> {
    let (ty, k) = (attributes.element_type("dtype")?, attributes.int("k").unwrap_or(0));
    single(move |call| {
        let x = call.input(0)?;
        ensure!(x.shape().len() == 2, "shape {:?} is not a matrix", x.shape());
        Value::new(ty.unwrap_or(x.ty), from_diagonal(x, k)?.equal(0)?)
    })
}

/// An index beyond the depth gives a row of the "off" value.
fn one_hot(attributes: &mut Attributes) -> Result<Kernel> {
    let (along, wraps) = (attributes.int("axis").unwrap_or(-1), attributes.opset >= 11);
    single(move |call| {
        let (indices, values) = (call.input(0)?, call.input(2)?);
        ensure!(values.shape() == [2], "the values have shape {:?}, and must be a pair", values.shape());
        let (depth, mut shape) = (sizes(&[call.input(1)?.scalar()? as i64])?[0], indices.shape().to_vec());
        let along = axis(along, shape.len() + 1)?;
        shape.insert(along, 1);
        let classes = counting(call.device, depth, shape.len() - 1 - along)?;
        let mut indices = indices.plain()?.cast(DType::I32)?.reshape(shape)?;
        if wraps {
            indices = indices.less(0)?.select(&indices.add(depth as i32)?, &indices)?;
        }
        let value = |at: i64| slice_axis(values, 0, [at, at + 1, 1])?.tensor();
        values.like(indices.equal(&classes)?.select(&value(1)?, &value(0)?)?)
    })
}

fn hardmax(attributes: &mut Attributes) -> Result<Kernel> {
    along_rows(attributes, |x, along| {
        let (x, axis) = (x.dequantize()?, along as usize);
        let positions = counting(x.device(), x.shape()[axis], x.shape().len() - 1 - axis)?;
        x.argmax(Axes::from(along).keep())?.equal(&positions)
    })
}

fn reverse_sequence(attributes: &mut Attributes) -> Result<Kernel> {
    let time_first =
        match (attributes.int("time_axis").unwrap_or(0), attributes.int("batch_axis").unwrap_or(1)) {
            (0, 1) => true,
            (1, 0) => false,
            (time, batch) => bail!(Unsupported, "time_axis = {time} with batch_axis = {batch}"),
        };
    single(move |call| {
        let (x, lengths) = (call.input(0)?, call.input(1)?);
        let &[outer, inner, ref rest @ ..] = x.shape() else {
            bail!(InvalidArgument, "shape {:?} lacks a time and a batch axis", x.shape());
        };
        let (steps, batch) = if time_first { (outer, inner) } else { (inner, outer) };
        let lengths = sequence_lengths(call, lengths, steps, batch)?;
        let lengths = if time_first { lengths } else { lengths.reshape([batch, 1])? };
        let time = counting(call.device, steps, usize::from(time_first))?;
        let source = time.less(&lengths)?.select(&lengths.sub(1)?.sub(&time)?, &time)?;
        let [time_stride, batch_stride] = if time_first { [batch as i32, 1] } else { [1, steps as i32] };
        let starts = counting(call.device, batch, usize::from(!time_first))?.mul(batch_stride)?;
        let rows = x.reshape(&[&[outer * inner], rest].concat())?.tensor()?;
        x.like(rows.gather(0, &source.mul(time_stride)?.add(&starts)?)?)
    })
}

/// The length of each sequence in a batch, with a check that none exceeds `steps`.
pub(super) fn sequence_lengths(
    call: &Call<'_>,
    lengths: &Value,
    steps: usize,
    batch: usize,
) -> Result<Tensor> {
    ensure!(
        lengths.shape() == [batch] && lengths.ty.dtype() == DType::I32,
        "the lengths are {} {:?}, for a batch of {batch}",
        lengths.ty,
        lengths.shape()
    );
    let lengths = lengths.tensor()?;
    let outside = lengths.less(0)?.or(&lengths.greater(steps as i32)?)?;
    call.checks.forbid(&outside, &format!("a sequence's length is beyond the range 0 to {steps}"))?;
    Ok(lengths)
}

fn center_crop_pad(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = attributes.ints("axes");
    single(move |call| {
        let (mut x, wanted) = (call.input(0)?.clone(), sizes(&call.input(1)?.integers()?)?);
        let mut amounts = vec![(0, 0); x.shape().len()];
        let axes = stated.clone().unwrap_or_else(|| (0..amounts.len() as i64).collect());
        ensure!(axes.len() == wanted.len(), "sizes {wanted:?} are not one for each of the axes {axes:?}");
        for (&listed, &size) in axes.iter().zip(&wanted) {
            let along = axis(listed, amounts.len())?;
            let (excess, missing) =
                (x.shape()[along].saturating_sub(size), size.saturating_sub(x.shape()[along]));
            x = slice_axis(&x, along, [(excess / 2) as i64, (excess / 2 + size) as i64, 1])?;
            amounts[along] = (missing / 2, missing.div_ceil(2));
        }
        x.like(x.tensor()?.pad(amounts, Padding::Constant(0.0))?)
    })
}
