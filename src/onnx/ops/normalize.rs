//! Softmax and the norms.

use super::{Kernel, Operator, call::axis, op, single};
use crate::{
    Axes, Norm, Tensor,
    error::{Result, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("Softmax", |attributes| softmax(attributes, Tensor::softmax)).since(1),
    op("LogSoftmax", |attributes| softmax(attributes, Tensor::log_softmax)).since(1),
    op("LayerNormalization", layer_norm).outputs(3),
    op("BatchNormalization", batch_norm).note("inference"),
];

fn softmax(attributes: &mut Attributes, method: fn(&Tensor, isize) -> Result<Tensor>) -> Result<Kernel> {
    // Before opset 13, a row is all the axes from the given one on.
    let flattens = attributes.opset < 13;
    let along = attributes.int("axis").unwrap_or(if flattens { 1 } else { -1 });
    single(move |call| {
        let x = call.input(0)?;
        let (shape, along) = (x.shape(), axis(along, x.shape().len())?);
        let rows = if flattens {
            x.reshape(&[&shape[..along], &[shape[along..].iter().product()]].concat())?
        } else {
            x.clone()
        };
        x.like(method(&rows.tensor()?, along as isize)?)?.reshape(shape)
    })
}

fn layer_norm(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.only("stash_type", 1)?;
    let (first, epsilon) =
        (attributes.int("axis").unwrap_or(-1), attributes.float("epsilon").unwrap_or(1e-5));
    let wants_statistics = attributes.outputs.iter().skip(1).any(|&named| named);
    Ok(Box::new(move |call| {
        let (input, x) = (call.input(0)?, call.input(0)?.tensor()?);
        let first = axis(first, x.shape().len())?;
        let (norm, affine) = (
            Norm::new().last_axes(x.shape().len() - first).epsilon(epsilon),
            [call.optional(1), call.optional(2)],
        );
        let [weight, bias] = affine.map(|value| value.map(Value::plain).transpose());
        let (weight, bias) = (weight?, bias?);
        let y = if affine.iter().flatten().all(|value| value.shape() == &x.shape()[first..]) {
            x.layer_norm(&bias.iter().fold(weight.iter().fold(norm, Norm::weight), Norm::bias))?
        } else {
            let weighted = weight.iter().try_fold(x.layer_norm(&norm)?, |y, weight| y.mul(weight))?;
            bias.iter().try_fold(weighted, |y, bias| y.add(bias))?
        };

        let mut results = vec![input.like(y)?];
        if wants_statistics {
            let (x, axes) = (
                x.dequantize()?,
                Axes::from((first as isize..x.shape().len() as isize).collect::<Vec<_>>()).keep(),
            );
            results.push(Value::new(ElementType::F32, x.mean(axes.clone())?)?);
            results
                .push(Value::new(ElementType::F32, x.variance(axes, 0.0)?.add(epsilon)?.sqrt()?.recip()?)?);
        }
        Ok(results)
    }))
}

fn batch_norm(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["momentum"]);
    attributes.only("spatial", 1)?;
    attributes.only("training_mode", 0)?;
    let epsilon = attributes.float("epsilon").unwrap_or(1e-5);
    single(move |call| {
        let x = call.input(0)?;
        let mut shape = vec![1; x.shape().len().saturating_sub(1).max(1)];
        shape[0] = x.shape().get(1).copied().unwrap_or(1);
        let channels = |position: usize| {
            let values = call.input(position)?;
            ensure!(
                values.shape() == &shape[..1],
                "input {position} has shape {:?}, for {} channels",
                values.shape(),
                shape[0]
            );
            values.tensor()?.dequantize()?.reshape(&shape)
        };
        let factor = channels(1)?.div(&channels(4)?.add(epsilon)?.sqrt()?)?;
        x.like(x.tensor()?.sub(&channels(3)?)?.mul(&factor)?.add(&channels(2)?)?)
    })
}
