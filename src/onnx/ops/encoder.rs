//! The operators into which ONNX Runtime's optimizer fuses a BERT's embeddings and attention.

use super::{
    Kernel, Operator,
    attention::split_heads,
    call::counting,
    operator::{op, single},
};
use crate::{
    DType, Norm, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("EmbedLayerNormalization", embed).outputs(3).microsoft(),
    op("Attention", attention).microsoft().note("without a past"),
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
fn attended(mask: &Value, batch: usize, length: usize) -> Result<Tensor> {
    let listed = mask.tensor()?;
    match *mask.shape() {
        [rows] if rows == batch => {
            counting(mask.device(), length, 0)?.less(&listed.reshape([batch, 1, 1, 1])?)
        }
        [rows, keys] if keys == length => listed.reshape([rows, 1, 1, keys])?.greater(0),
        [rows, queries, keys] if [queries, keys] == [length; 2] => {
            listed.reshape([rows, 1, queries, keys])?.greater(0)
        }
        ref shape => bail!(Unsupported, "a mask of shape {shape:?} for {batch} sequences of {length}"),
    }
}

/// Self-attention with its input projection.
fn attention(attributes: &mut Attributes) -> Result<Kernel> {
    for name in ["unidirectional", "do_rotary", "past_present_share_buffer"] {
        attributes.only(name, 0)?;
    }
    if let Some(position) =
        [4, 6].into_iter().find(|&position| attributes.inputs.get(position) == Some(&true))
    {
        bail!(Unsupported, "input {position}");
    }
    let (heads, widths) = (attributes.size("num_heads")?, attributes.sizes("qkv_hidden_sizes")?);
    let (scale, penalty) = (
        attributes.float("scale").filter(|&scale| scale != 0.0),
        attributes.float("mask_filter_value").unwrap_or(-1e4),
    );
    single(move |call| {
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
        let (q, k, v) = (part(0)?, part(1)?, part(2)?);
        let mut scores =
            q.matmul(&k.transpose(2, 3)?)?.mul(scale.unwrap_or((q.shape()[3] as f32).sqrt().recip()))?;
        if let Some(mask) = call.optional(3) {
            scores = scores.add(&attended(mask, batch, length)?.select(0.0, penalty)?)?;
        }
        if let Some(bias) = call.optional(5) {
            scores = scores.add(&bias.tensor()?)?;
        }
        x.like(scores.softmax(-1)?.matmul(&v)?.transpose(1, 2)?.reshape([batch, length, widths[2]])?)
    })
}
