//! Reductions.

use super::{Kernel, Operator, call::axis, op, single};
use crate::{
    Axes, Tensor,
    error::Result,
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

macro_rules! reduction {
    ($name:literal, $method:expr) => {
        op($name, |attributes| reduce(attributes, $method)).host(&[1]).since(1)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    reduction!("ReduceSum", Tensor::sum),
    reduction!("ReduceMean", Tensor::mean),
    reduction!("ReduceProd", Tensor::product),
    reduction!("ReduceMin", Tensor::min),
    reduction!("ReduceMax", Tensor::max),
    reduction!("ReduceL1", Tensor::l1_norm),
    reduction!("ReduceL2", Tensor::l2_norm),
    reduction!("ReduceLogSumExp", Tensor::log_sum_exp),
    reduction!("ReduceLogSum", |x, axes| x.sum(axes)?.log()),
    reduction!("ReduceSumSquare", |x, axes| x.mul(x)?.sum(axes)),
    op("ArgMin", |attributes| find(attributes, Tensor::argmin)).since(1),
    op("ArgMax", |attributes| find(attributes, Tensor::argmax)).since(1),
];

type Method = fn(&Tensor, Axes) -> Result<Tensor>;

fn kept(axes: Axes, keep: bool) -> Axes {
    if keep { axes.keep() } else { axes }
}

fn reduce(attributes: &mut Attributes, method: Method) -> Result<Kernel> {
    let (stated, keep, none_if_empty) = (
        attributes.ints("axes"),
        attributes.flag("keepdims", true),
        attributes.flag("noop_with_empty_axes", false),
    );
    single(move |call| {
        let listed: Vec<isize> = call
            .integers(stated.as_ref(), 1)?
            .unwrap_or_default()
            .into_iter()
            .map(|axis| axis as isize)
            .collect();
        let (x, axes) = (
            call.input(0)?,
            if listed.is_empty() && !none_if_empty { Axes::from(..) } else { listed.into() },
        );
        x.like(method(&x.tensor()?, kept(axes, keep))?)
    })
}

fn find(attributes: &mut Attributes, method: Method) -> Result<Kernel> {
    let (along, keep, last) = (
        attributes.int("axis").unwrap_or(0),
        attributes.flag("keepdims", true),
        attributes.flag("select_last_index", false),
    );
    single(move |call| {
        let x = call.input(0)?.tensor()?;
        let along = axis(along, x.shape().len())?;
        let first_in = |x: &Tensor| method(x, kept(Axes::from(along as isize), keep));
        let index = if last {
            first_in(&x.slice_step(along as isize, .., -1)?)?.neg()?.add(x.shape()[along] as i32 - 1)
        } else {
            first_in(&x)
        };
        Value::new(ElementType::I64, index?)
    })
}
