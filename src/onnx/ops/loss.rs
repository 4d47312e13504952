//! The two losses, which evaluation graphs end in.

use super::{Call, Kernel, Operator, index::element_positions, operator::op};
use crate::{
    DType, Tensor,
    error::{Result, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", |attributes| loss(attributes, false)),
    op("SoftmaxCrossEntropyLoss", |attributes| loss(attributes, true)).outputs(2),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn loss(attributes: &mut Attributes, takes_logits: bool) -> Result<Kernel> {
    let reduction = attributes.choice(
        "reduction",
        &[("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)],
    )?;
    let ignored = attributes.int("ignore_index").and_then(|label| i32::try_from(label).ok());
    Ok(Box::new(move |call: &Call<'_>| {
        let (x, labels) = (call.input(0)?, call.input(1)?);
        let fits = x.shape().len() > 1 && labels.shape() == [&x.shape()[..1], &x.shape()[2..]].concat();
        ensure!(fits, "scores {:?} and labels {:?} do not fit each other", x.shape(), labels.shape());
        let logs = if takes_logits { x.widened()?.log_softmax(1) } else { x.tensor()?.dequantize() }?;
        let (listed, classes) = (labels.tensor()?, x.shape()[1]);
        let counts = ignored.map_or_else(|| listed.equal(&listed), |label| listed.equal(label)?.not())?;
        let is_outside = listed.less(0)?.or(&listed.greater_or_equal(classes as i32)?)?;
        call.checks
            .forbid(&is_outside.and(&counts)?, &format!("a label is not one of the {classes} classes"))?;

        let column = labels.like(listed.reshape([&x.shape()[..1], &[1], &x.shape()[2..]].concat())?)?;
        let positions = element_positions(x.shape(), &column, 1)?.reshape(labels.shape())?;
        let weights = match call.optional(2) {
            Some(weights) => counts.select(&weights.reshape(&[classes])?.widened()?.gather(0, &listed)?, 0),
            None => counts.cast(DType::F32),
        }?;
        let losses =
            counts.select(&logs.reshape([x.elements()])?.gather(0, &positions)?.neg()?.mul(&weights)?, 0)?;
        let y: Tensor = match reduction {
            Reduction::Mean => losses.sum(..)?.div(&weights.sum(..)?)?,
            Reduction::Sum => losses.sum(..)?,
            Reduction::None => losses,
        };
        [y, logs].into_iter().map(|result| Value::new(x.ty, result)).collect()
    }))
}
