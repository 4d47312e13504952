//! The operators into which ONNX Runtime's optimizer fuses a BERT's embeddings and attention.

use super::{
    Kernel, Operator,
    attention::{attend, split_heads},
    call::counting,
    operator::op,
};
use crate::{
    DType, Device, Norm, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("EmbedLayerNormalization", embed).outputs(3).microsoft(),
    op("Attention", attention).outputs(2).microsoft(),
];

/// The results are the normalized sum of the embeddings, the length of each sequence, and the sum itself.
fn embed(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.without_effect(&["mask_index_type"]);
    let norm = Norm::new().epsilon(attributes.float("epsilon").unwrap_or(1e-12));
    Ok(Box::new(move |call| {
        let (ids, words, positions) = (call.input(0)?, call.input(2)?, call.input(3)?);
        let (&[batch, length], &[known, _]) = (ids.shape(), positions.shape()) else {
            bail!(
                InvalidArgument,
                "ids {:?} and position embeddings {:?} must be matrices",
                ids.shape(),
                positions.shape()
            );
        };
        ensure!(
            call.optional(8).is_some() || length <= known,
            "{length} tokens exceed the {known} position embeddings"
        );
        let order = call.optional(8).map_or_else(|| counting(call.device, length, 0), Value::tensor)?;
        let mut sum = words
            .tensor()?
            .gather(0, &ids.tensor()?)?
            .dequantize()?
            .add(&positions.tensor()?.gather(0, &order)?)?;
        if let Some(segments) = call.optional(1) {
            sum = sum.add(&call.input(4)?.tensor()?.gather(0, &segments.tensor()?)?)?;
        }
        let y =
            sum.layer_norm(&norm.clone().weight(&call.input(5)?.plain()?).bias(&call.input(6)?.plain()?))?;
        let lengths = match call.optional(7) {
            Some(mask) => Value::new(ElementType::I32, mask.tensor()?.equal(1)?.cast(DType::I32)?.sum(-1)?),
            None => Value::host(call.device, ElementType::I32, &[], [0.0])?.broadcast_to(&[batch]),
        };
        Ok(vec![words.like(y)?, lengths?, words.like(sum)?])
    }))
}

/// Whether each key is attended to, broadcast over heads and queries. A mask holds each sequence's length, or a flag
/// for each key, or one for each query and key.
pub(super) fn attended(mask: &Value, [batch, count, length]: [usize; 3]) -> Result<Tensor> {
    let listed = mask.tensor()?;
    match *mask.shape() {
        [rows] if rows == batch => {
            counting(mask.device(), length, 0)?.less(&listed.reshape([batch, 1, 1, 1])?)
        }
        [rows, keys] if keys == length => listed.reshape([rows, 1, 1, keys])?.greater(0),
        [rows, queries, keys] if [queries, keys] == [count, length] => {
            listed.reshape([rows, 1, queries, keys])?.greater(0)
        }
        ref shape => bail!(Unsupported, "a mask of shape {shape:?} for {batch} sequences of {length}"),
    }
}

/// Self-attention with its input projection.
fn attention(attributes: &mut Attributes) -> Result<Kernel> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        attributes.only(name, 0)?;
    }
    if attributes.inputs.get(6) == Some(&true) {
        bail!(Unsupported, "input 6");
    }
    let (is_causal, gives_present) =
        (attributes.flag("unidirectional", false), attributes.outputs.get(1) == Some(&true));
    let (heads, widths) = (attributes.size("num_heads")?, attributes.sizes("qkv_hidden_sizes")?);
    let (scale, penalty) = (
        attributes.float("scale").filter(|&scale| scale != 0.0),
        attributes.float("mask_filter_value").unwrap_or(-1e4),
    );
    Ok(Box::new(move |call| {
        let (x, weights) = (call.input(0)?, call.input(1)?);
        let (&[batch, length, _], &[_, total]) = (x.shape(), weights.shape()) else {
            bail!(
                InvalidArgument,
                "input {:?} and weights {:?} must have three and two axes",
                x.shape(),
                weights.shape()
            );
        };
        let widths = widths.clone().unwrap_or(vec![total / 3; 3]);
        ensure!(
            widths.len() == 3 && widths.iter().copied().fold(0, usize::saturating_add) == total,
            "sizes {widths:?} do not make up the {total} columns of the weights"
        );
        let projected = x.tensor()?.matmul(&weights.tensor()?)?;
        let projected =
            call.optional(2).map_or(Ok(projected.clone()), |bias| projected.add(&bias.tensor()?))?;
        let part = |index: usize| {
            let start = widths[..index].iter().sum::<usize>() as isize;
            split_heads(
                &Value::new(ElementType::F32, projected.slice(2, start..start + widths[index] as isize)?)?,
                heads,
            )
        };
        // The past and the present hold the keys, and then the values.
        let present = |index: isize| {
            let new = part(1 + index as usize)?;
            let Some(past) = call.optional(4) else { return Ok(new) };
            let own = past.tensor()?.dequantize()?.slice(0, index..=index)?;
            Tensor::concat([&own.reshape(&own.shape()[1..])?, &new], 2)
        };
        let (q, k, v) = (part(0)?, present(0)?, present(1)?);
        let keys = k.shape()[2];
        let mut terms = Vec::from_iter(call.optional(5).map(Value::tensor));
        terms
            .extend(call.optional(3).map(|mask| attended(mask, [batch, length, keys])?.select(0.0, penalty)));
        terms.extend(is_causal.then(|| causal_bias(call.device, length, keys)));
        let bias = terms.into_iter().reduce(|sum, term| sum?.add(&term?)).transpose()?;
        let y = attend([&q, &k, &v], scale, None, bias.as_ref())?
            .transpose(1, 2)?
            .reshape([batch, length, widths[2]]);
        let both = gives_present.then(|| Tensor::concat([&k, &v], 0)?.reshape([&[2], k.shape()].concat()));
        [y].into_iter().chain(both).map(|result| x.like(result?)).collect()
    }))
}

/// The term of the scores that hides later keys, where the queries are the last positions of the keys.
pub(super) fn causal_bias(device: &Device, queries: usize, keys: usize) -> Result<Tensor> {
    let own = counting(device, queries, 1)?.add(keys as i32 - queries as i32)?;
    counting(device, keys, 0)?.less_or_equal(&own)?.select(0.0, f32::NEG_INFINITY)
}
