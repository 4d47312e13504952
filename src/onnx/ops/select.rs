//! Running sums, and the operators that select elements by their values.

use super::{
    Call, Kernel, Operator,
    call::{axis, sizes},
    operator::{op, single},
};
use crate::{
    DType, Padding, Tensor,
    error::{Result, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
    tensor::scan::Combine,
};

pub(super) const OPERATORS: &[Operator] = &[
    op("CumSum", |attributes| cumulative(attributes, |a, b| a.add(b), 0.0)).host(&[1]),
    op("CumProd", |attributes| cumulative(attributes, |a, b| a.mul(b), 1.0)).host(&[1]),
    op("LogCumSumExp", log_cumulative),
    op("TopK", top_k).host(&[1]).outputs(2).since(1),
    // The last input of these two is the number of selected elements, which `lower` adds.
    op("NonZero", |_| single(non_zero)).host(&[1]),
    op("Compress", compress).host(&[2]),
];

fn cumulative(attributes: &mut Attributes, combine: Combine, identity: f64) -> Result<Kernel> {
    let (exclusive, reverse) = (attributes.flag("exclusive", false), attributes.flag("reverse", false));
    single(move |call| {
        let x = call.input(0)?;
        let along = axis(call.input(1)?.scalar()? as i64, x.shape().len())?;
        let flip = |y: Tensor| if reverse { y.slice_step(along as isize, .., -1) } else { Ok(y) };
        let mut y = flip(if x.ty.is_float() { x.tensor()?.dequantize() } else { x.tensor() }?)?;
        if exclusive {
            let amounts = Vec::from_iter((0..x.shape().len()).map(|axis| (usize::from(axis == along), 0)));
            y = y.pad(amounts, Padding::Constant(identity))?.slice(along as isize, ..-1)?;
        }
        x.like(flip(y.scan(along, None, combine)?)?)
    })
}

fn log_cumulative(attributes: &mut Attributes) -> Result<Kernel> {
    let along = attributes.int("axis").unwrap_or(0);
    // Equal values are taken apart, since two equal infinities have no difference.
    let add: Combine =
        |a, b| a.maximum(b)?.add(&a.equal(b)?.select(0, &a.sub(b)?.abs()?.neg()?)?.exp()?.log1p()?);
    single(move |call| {
        let x = call.input(0)?;
        x.like(x.tensor()?.dequantize()?.scan(axis(along, x.shape().len())?, None, add)?)
    })
}

/// Of equal values the earlier comes first. NaN ranks above infinity.
fn top_k(attributes: &mut Attributes) -> Result<Kernel> {
    // A sorted result serves for either value of `sorted`.
    attributes.without_effect(&["sorted"]);
    let (along, largest) = (attributes.int("axis").unwrap_or(-1), attributes.flag("largest", true));
    let stated = attributes.int("k");
    Ok(Box::new(move |call| {
        let (x, along) = (call.input(0)?, axis(along, call.input(0)?.shape().len())?);
        let k = stated.map_or_else(|| call.input(1)?.scalar().map(|k| k as i64), Ok)?;
        let length = x.shape()[along];
        ensure!(
            (0..=length as i64).contains(&k),
            "k = {k} does not fit axis {along} of shape {:?}",
            x.shape()
        );
        let (values, indices) = x.plain()?.first_in_order(k as usize, along as isize, largest)?;
        Ok(vec![x.like(values)?, Value::new(ElementType::I64, indices)?])
    }))
}

/// The row-major positions of the elements that are not zero, of which there are `count`.
pub(super) fn positions_of(mask: &Value, count: &Value) -> Result<Tensor> {
    let flags = mask.plain()?.cast(DType::Bool)?.cast(DType::I32)?.reshape([mask.elements()])?;
    flags.cumsum(0)?.count_up_to(sizes(&[count.scalar()? as i64])?[0])
}

fn non_zero(call: &Call<'_>) -> Result<Value> {
    let (x, shape) = (call.input(0)?, call.input(0)?.shape());
    let column = |entry: &dyn Fn(usize) -> usize| {
        let entries = Vec::from_iter((0..shape.len()).map(|axis| entry(axis) as i32));
        Tensor::from_slice(call.device, &entries, [shape.len(), 1])
    };
    let (strides, lengths) =
        (column(&|axis| shape[axis + 1..].iter().product())?, column(&|axis| shape[axis])?);
    let mut y = Value::new(ElementType::I64, positions_of(x, call.input(1)?)?.div(&strides)?.rem(&lengths)?)?;
    y.limit(x.elements() as f64);
    Ok(y)
}

fn compress(attributes: &mut Attributes) -> Result<Kernel> {
    let stated = attributes.int("axis");
    single(move |call| {
        let (x, condition) = (call.input(0)?, call.input(1)?);
        let x = if stated.is_some() { x.clone() } else { x.reshape(&[x.elements()])? };
        let along = axis(stated.unwrap_or(0), x.shape().len())?;
        ensure!(
            matches!(*condition.shape(), [length] if length <= x.shape()[along]),
            "a condition of shape {:?} does not fit axis {along} of shape {:?}",
            condition.shape(),
            x.shape()
        );
        x.like(x.tensor()?.gather(along as isize, &positions_of(condition, call.input(2)?)?)?)
    })
}
