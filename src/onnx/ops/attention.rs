//! Attention and rotary embeddings, in `f32`.

use super::{
    Kernel, Operator,
    call::counting,
    operator::{op, single},
};
use crate::{
    Attention, Axes, DType, Padding, Pairing, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] =
    &[op("Attention", attention).outputs(4), op("RotaryEmbedding", rotary)];

/// `[batch, heads, length, size]` from that shape, or from `[batch, length, heads * size]`.
pub(super) fn split_heads(x: &Value, heads: Option<usize>) -> Result<Tensor> {
    match (x.shape(), heads) {
        (&[_, _, _, _], _) => x.plain(),
        (&[batch, length, width], Some(heads @ 1..)) if width.is_multiple_of(heads) => {
            x.plain()?.reshape([batch, length, heads, width / heads])?.transpose(1, 2)
        }
        (shape, _) => {
            bail!(InvalidArgument, "shape {shape:?} does not split into {} heads", heads.unwrap_or(0))
        }
    }
}

/// Undoes [`split_heads`] for a result in the form of `like`.
pub(super) fn join_heads(y: Tensor, like: &Value) -> Result<Value> {
    match (like.shape(), y.shape()) {
        ([_, _, _], &[batch, heads, length, size]) => {
            like.like(y.transpose(1, 2)?.reshape([batch, length, heads * size])?)
        }
        _ => like.like(y),
    }
}

/// A mask as a term of the scores. Keys beyond its last axis are masked.
fn mask_bias(mask: &Value, keys: usize) -> Result<Tensor> {
    let bias = if mask.ty == ElementType::Bool {
        mask.tensor()?.select(0.0, f32::NEG_INFINITY)
    } else {
        mask.tensor()?.dequantize()
    }?;
    let mut amounts = vec![(0, 0); mask.shape().len()];
    if let Some((amount, &listed)) = amounts.last_mut().zip(mask.shape().last()) {
        amount.1 = keys.saturating_sub(listed);
    }
    bias.pad(amounts, Padding::Constant(f64::NEG_INFINITY))
}

/// Attention of `[batch, heads, length, size]`, with a bias that broadcasts to the scores.
pub(super) fn attend(
    [q, k, v]: [&Tensor; 3],
    scale: Option<f32>,
    cap: Option<f32>,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    if cap.is_some() {
        return Ok(spelled_out([q, k, v], scale, cap, bias)?.0);
    }
    let options =
        bias.into_iter().fold(scale.into_iter().fold(Attention::new(), Attention::scale), Attention::mask);
    q.dequantize()?.attention(k, v, &options)
}

/// As [`attend`], but stores the scores. It also returns them: scaled, capped, biased and normalized.
fn spelled_out(
    [q, k, v]: [&Tensor; 3],
    scale: Option<f32>,
    cap: Option<f32>,
    bias: Option<&Tensor>,
) -> Result<(Tensor, [Tensor; 4])> {
    let ([batch, heads, queries, size], [groups, keys]) =
        ([0, 1, 2, 3].map(|axis| q.shape()[axis]), [1, 2].map(|axis| k.shape()[axis]));
    ensure!(
        groups > 0
            && heads.is_multiple_of(groups)
            && k.shape() == [batch, groups, keys, size]
            && v.shape()[..3] == k.shape()[..3],
        "queries {:?}, keys {:?} and values {:?} do not fit each other",
        q.shape(),
        k.shape(),
        v.shape()
    );
    // The query heads that share a key head are rows of one matrix, so the keys are never repeated.
    let rows = heads / groups * queries;
    let products =
        q.dequantize()?.reshape([batch, groups, rows, size])?.matmul(&k.dequantize()?.transpose(2, 3)?)?;
    let scaled = products
        .reshape([batch, heads, queries, keys])?
        .mul(scale.unwrap_or((size as f32).sqrt().recip()))?;
    let capped = cap.map_or(Ok(scaled.clone()), |cap| scaled.div(cap)?.tanh()?.mul(cap))?;
    let biased = bias.into_iter().try_fold(capped.clone(), |scores, bias| scores.add(bias))?;
    let mut weights = biased.softmax(-1)?;
    if let Some(bias) = bias.filter(|bias| !bias.shape().is_empty()) {
        // A query that may attend to no key gives zeros.
        weights = bias.max(Axes::from(-1).keep())?.equal(f32::NEG_INFINITY)?.select(0, &weights)?;
    }
    let y = weights.reshape([batch, groups, rows, keys])?.matmul(&v.dequantize()?)?;
    Ok((y.reshape([batch, heads, queries, v.shape()[3]])?, [scaled, capped, biased, weights]))
}

fn attention(attributes: &mut Attributes) -> Result<Kernel> {
    let gives_scores = attributes.outputs.get(3) == Some(&true);
    attributes.without_effect(&["softmax_precision"]);
    let (query_heads, key_heads) = (attributes.size("q_num_heads")?, attributes.size("kv_num_heads")?);
    let (scale, cap) = (attributes.float("scale"), attributes.float("softcap").filter(|&cap| cap > 0.0));
    let Some(exposed @ 0..4) = attributes.size("qk_matmul_output_mode")?.or(Some(0)) else {
        bail!(Unsupported, "attribute qk_matmul_output_mode over 3");
    };
    // How far a key may lie before and after its query. A causal mask is a window that ends at the query.
    let [before, after] = ["left_window_size", "right_window_size"].map(|name| {
        attributes.int(name).filter(|&size| size >= 0).map(|size| size.min(i32::MAX.into()) as i32)
    });
    let after = if attributes.flag("is_causal", false) { Some(0) } else { after };

    Ok(Box::new(move |call| {
        let (query, q) = (call.input(0)?, split_heads(call.input(0)?, query_heads)?.dequantize()?);
        let present = |position: usize| {
            let new = split_heads(call.input(position)?, key_heads)?;
            call.optional(position + 3)
                .map_or(Ok(new.clone()), |past| Tensor::concat([&past.plain()?, &new], 2))
        };
        let (k, v) = (present(1)?, present(2)?);
        let (batch, queries, keys) = (q.shape()[0], q.shape()[2], k.shape()[2]);
        let valid = call
            .optional(6)
            .map(|lengths| lengths.reshape(&[batch, 1, 1, 1])?.tensor()?.cast(DType::I32))
            .transpose()?;
        let (key_positions, mut allowed) = (counting(call.device, keys, 0)?, Vec::new());
        if before.or(after).is_some() {
            let own = counting(call.device, queries, 1)?;
            let own = match &valid {
                Some(valid) => own.add(valid)?.sub(queries as i32),
                None => own.add(call.optional(4).map_or(0, |past| past.shape()[2]) as i32),
            }?;
            allowed.extend(before.map(|most| own.sub(&key_positions)?.less_or_equal(most)));
            allowed.extend(after.map(|most| key_positions.sub(&own)?.less_or_equal(most)));
        }
        allowed.extend(valid.map(|valid| key_positions.less(&valid)));
        let mut bias = call.optional(3).map(|mask| mask_bias(mask, keys)).transpose()?;
        for test in allowed {
            bias = Some(match &bias {
                Some(bias) => test?.select(bias, f32::NEG_INFINITY),
                None => test?.select(0.0, f32::NEG_INFINITY),
            }?);
        }

        let (y, scores) = match gives_scores {
            true => spelled_out([&q, &k, &v], scale, cap, bias.as_ref())
                .map(|(y, all)| (y, Some(all[exposed].clone())))?,
            false => (attend([&q, &k, &v], scale, cap, bias.as_ref())?, None),
        };
        let results = [join_heads(y, query), call.input(1)?.like(k), call.input(2)?.like(v)];
        results.into_iter().chain(scores.map(|scores| query.like(scores))).collect()
    }))
}

fn rotary(attributes: &mut Attributes) -> Result<Kernel> {
    let (heads, stated) =
        (attributes.size("num_heads")?, attributes.size("rotary_embedding_dim")?.filter(|&size| size > 0));
    let interleaved = attributes.flag("interleaved", false);
    single(move |call| {
        let x = split_heads(call.input(0)?, heads)?.dequantize()?;
        let (length, size) = (x.shape()[2], x.shape()[3]);
        let (rotated, half) = (stated.unwrap_or(size), stated.unwrap_or(size) / 2);
        ensure!(
            rotated <= size && rotated.is_multiple_of(2),
            "{rotated} values of a head of {size} cannot be rotated in pairs"
        );
        let table = |position: usize| {
            let table = call.input(position)?.tensor()?;
            let table = call.optional(3).map_or(Ok(table.clone()), |ids| table.gather(0, &ids.tensor()?))?;
            match *table.shape() {
                [batch, rows, columns] if [rows, columns] == [length, half] => {
                    table.reshape([batch, 1, length, half])
                }
                ref shape => bail!(
                    InvalidArgument,
                    "a table of shape {shape:?} does not fit {length} positions of {half} pairs"
                ),
            }
        };
        let pairing = if interleaved { Pairing::Neighbours } else { Pairing::Halves };
        join_heads(x.turn_pairs(&table(1)?, &table(2)?, pairing)?, call.input(0)?)
    })
}
