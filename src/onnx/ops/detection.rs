//! Non-maximum suppression.

use super::{
    Call, Kernel, Operator,
    call::counting,
    operator::{op, single},
    select::positions_of,
};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, lower::MEASURES, port::ElementType, value::Value},
    op::Op,
};

// `lower` splits the node in two. The second has the survivors and their number as its inputs 5 and 6.
pub(super) const OPERATORS: &[Operator] = &[op("NonMaxSuppression", suppress).host(&[6])];

fn suppress(attributes: &mut Attributes) -> Result<Kernel> {
    let centered = attributes.flag("center_point_box", false);
    if attributes.flag(MEASURES, false) {
        return single(move |call| Value::new(ElementType::I32, survivors(call, centered)?));
    }
    single(|call| {
        let survivors = call.input(5)?;
        let (&[_, classes, boxes], count) = (survivors.shape(), call.input(6)?) else {
            bail!(InvalidArgument, "the scores have shape {:?}, and must have three axes", survivors.shape());
        };
        let at = positions_of(survivors, count)?;
        let (list, listed) = (at.div(boxes as i32)?, survivors.reshape(&[survivors.elements()])?.tensor()?);
        let columns = [list.div(classes as i32)?, list.rem(classes as i32)?, listed.gather(0, &at)?.sub(1)?];
        let columns =
            columns.iter().map(|column| column.reshape([at.shape()[0], 1])).collect::<Result<Vec<_>>>()?;
        let mut y = Value::new(ElementType::I64, Tensor::concat(&columns, 1)?)?;
        y.limit(survivors.elements() as f64);
        Ok(y)
    })
}

/// For each image and class, its boxes in descending order of score: 0 if suppressed, and otherwise the index plus 1.
fn survivors(call: &Call<'_>, centered: bool) -> Result<Tensor> {
    let (boxes, scores) = (call.input(0)?.tensor()?.dequantize()?, call.input(1)?.tensor()?.dequantize()?);
    let (images, classes, count) = match *scores.shape() {
        [images, classes, count] if boxes.shape() == [images, count, 4] => (images, classes, count),
        _ => bail!(
            InvalidArgument,
            "boxes {:?} and scores {:?} do not fit each other",
            boxes.shape(),
            scores.shape()
        ),
    };
    let setting = |position: usize, absent: f32| match call.optional(position) {
        // The most boxes may be given as the largest int64, which the device cannot hold.
        Some(value) if value.known().is_some() => {
            Tensor::from_slice(call.device, &[value.scalar()? as f32], [])
        }
        Some(value) => value.reshape(&[])?.tensor()?.dequantize(),
        None => Tensor::from_slice(call.device, &[absent], []),
    };
    let (most, overlap, least_score) = (setting(2, 0.0)?, setting(3, 0.0)?, setting(4, f32::NEG_INFINITY)?);
    ensure!(
        call.optional(3).and_then(Value::known).is_none_or(|iou| (0.0..=1.0).contains(&iou[0])),
        "iou_threshold is not from 0 to 1"
    );
    if scores.shape().contains(&0) {
        return Tensor::zeros(call.device, DType::I32, scores.shape());
    }

    let (a, b) = (boxes.slice(2, ..2)?, boxes.slice(2, 2..)?);
    let (a, b) = if centered {
        (a.sub(&b.mul(0.5)?)?, a.add(&b.mul(0.5)?)?)
    } else {
        (a.minimum(&b)?, a.maximum(&b)?)
    };
    let corners = Tensor::concat([&a, &b], 2)?.reshape([images * count, 4])?;
    let (sorted, order) = scores.topk(count, 2)?;
    let corners = corners.gather(0, &order.add(&counting(call.device, images, 2)?.mul(count as i32)?)?)?;
    let lists = images * classes;
    let candidates = sorted.greater(&least_score)?.cast(DType::I32)?.reshape([lists, count])?;
    let operands = [Some(&corners.reshape([lists * count, 4])?), Some(&candidates), Some(&overlap)];
    let kept = Tensor::apply(Op::Suppress, &operands)?.reshape(order.shape())?;
    kept.cumsum(2)?.less_or_equal(&most)?.select(&kept.mul(&order.add(1)?)?, 0)
}
