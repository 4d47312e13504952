//! Reductions.

use super::{
    Call, Kernel, Operator,
    call::axis,
    integer,
    operator::{op, single},
};
use crate::{
    Axes, Tensor,
    error::Result,
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

/// A reduction that applies `$method` to one form of its input, or `$integers` if that holds `i32` or `int64`.
macro_rules! reduction {
    ($name:literal, $form:ident, $method:expr $(, $integers:expr)?) => {
        op($name, |attributes| reduce(attributes, Value::$form, $method, None$(.or(Some::<OfIntegers>($integers)))?))
            .host(&[1])
            .since(1)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    reduction!("ReduceSum", tensor, Tensor::sum),
    reduction!("ReduceMean", tensor, Tensor::mean, |_, x, axes| integer::mean(x, axes)),
    reduction!("ReduceProd", monotonic, Tensor::product),
    reduction!("ReduceMin", monotonic, Tensor::min),
    reduction!("ReduceMax", monotonic, Tensor::max),
    reduction!("ReduceL1", monotonic, Tensor::l1_norm),
    reduction!("ReduceL2", monotonic, Tensor::l2_norm, integer::l2_norm),
    reduction!("ReduceLogSumExp", monotonic, Tensor::log_sum_exp, |_, x, axes| integer::log_sum_exp(x, axes)),
    reduction!("ReduceLogSum", widened, |x, axes| x.sum(axes)?.log(), |_, x, axes| x
        .dequantize()?
        .sum(axes)?
        .log()),
    reduction!("ReduceSumSquare", widened, |x, axes| x.mul(x)?.sum(axes)),
    op("ArgMin", |attributes| find(attributes, Tensor::argmin)).since(1),
    op("ArgMax", |attributes| find(attributes, Tensor::argmax)).since(1),
];

type Method = fn(&Tensor, Axes) -> Result<Tensor>;
type OfIntegers = fn(&Call<'_>, &Tensor, Axes) -> Result<Tensor>;

fn kept(axes: Axes, keep: bool) -> Axes {
    if keep { axes.keep() } else { axes }
}

fn reduce(
    attributes: &mut Attributes,
    form: fn(&Value) -> Result<Tensor>,
    method: Method,
    of_integers: Option<OfIntegers>,
) -> Result<Kernel> {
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
        let axes = kept(axes, keep);
        match of_integers.filter(|_| matches!(x.ty, ElementType::I32 | ElementType::I64)) {
            Some(exact) => x.like(exact(call, &x.tensor()?, axes)?),
            None if x.is_unrounded() => Value::unrounded(x.ty, method(&x.precise()?, axes)?),
            None => x.like(method(&form(x)?, axes)?),
        }
    })
}

fn find(attributes: &mut Attributes, method: Method) -> Result<Kernel> {
    let (along, keep, last) = (
        attributes.int("axis").unwrap_or(0),
        attributes.flag("keepdims", true),
        attributes.flag("select_last_index", false),
    );
    single(move |call| {
        let x = call.input(0)?.monotonic()?;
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
