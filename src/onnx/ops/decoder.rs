//! ONNX Runtime's attention with a cache of earlier keys and values, and its rotary embedding.

use super::{
    Call, Kernel, Operator,
    attention::{attend, join_heads, split_heads},
    call::{counting, sizes},
    encoder::{attended, causal_bias},
    operator::{op, single},
};
use crate::{
    DType, Pairing, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("GroupQueryAttention", grouped).host(&[6]).outputs(3).microsoft(),
    op("MultiHeadAttention", multi_head).outputs(3).microsoft(),
    op("RotaryEmbedding", rotary).microsoft(),
];

fn heads(attributes: &mut Attributes, name: &str) -> Result<usize> {
    match attributes.size(name)? {
        Some(heads @ 1..0x1_0000) => Ok(heads),
        _ => bail!(Unsupported, "no attribute {name} from 1 to 65535"),
    }
}

fn pairing(attributes: &mut Attributes, name: &str) -> Pairing {
    if attributes.flag(name, false) { Pairing::Neighbours } else { Pairing::Halves }
}

/// Turns `[batch, heads, length, size]` for positions `[batch or 1, length]`. The tables are two inputs from `first` on.
fn rotated(
    call: &Call<'_>,
    x: &Tensor,
    positions: &Tensor,
    first: usize,
    pairing: Pairing,
) -> Result<Tensor> {
    let (cos, sin) = (call.input(first)?, call.input(first + 1)?);
    let (&[known, pairs], &[rows, length]) = (cos.shape(), positions.shape()) else {
        bail!(
            InvalidArgument,
            "cosines {:?} and positions {:?} must be matrices",
            cos.shape(),
            positions.shape()
        );
    };
    ensure!(
        2 * pairs <= x.shape()[3] && sin.shape() == cos.shape(),
        "tables {:?} and {:?} do not fit heads of {}",
        cos.shape(),
        sin.shape(),
        x.shape()[3]
    );
    call.checks.forbid(
        &positions.less(0)?.or(&positions.greater_or_equal(known as i32)?)?,
        "a position is beyond the rotary tables",
    )?;
    let table = |table: &Value| table.tensor()?.gather(0, positions)?.reshape([rows, 1, length, pairs]);
    x.dequantize()?.turn_pairs(&table(cos)?, &table(sin)?, pairing)
}

fn rotary(attributes: &mut Attributes) -> Result<Kernel> {
    attributes.only("is_packed_batching", 0)?;
    attributes.without_effect(&["scale", "rotary_embedding_dim"]);
    let (heads, pairing) =
        (attributes.size("num_heads")?.filter(|&heads| heads > 0), pairing(attributes, "interleaved"));
    single(move |call| {
        let (input, ids, pairs) =
            (call.input(0)?, call.input(1)?, call.input(2)?.shape().last().copied().unwrap_or(0));
        let x = split_heads(
            input,
            heads.or(input.shape().last().and_then(|width| width.checked_div(2 * pairs))),
        )?;
        // A single id is the position of the first token.
        let positions = match ids.is_single() {
            true => counting(call.device, x.shape()[2], 0)?.add(&ids.reshape(&[1, 1])?.tensor()?),
            false => ids.tensor(),
        };
        join_heads(rotated(call, &x, &positions?, 2, pairing)?, input)
    })
}

/// The past may be a buffer with room to spare, of which each sequence has filled its own length.
fn grouped(attributes: &mut Attributes) -> Result<Kernel> {
    for name in ["smooth_softmax", "qk_output"] {
        attributes
            .int(name)
            .filter(|&value| value > 0)
            .map_or(Ok(()), |value| bail!(Unsupported, "attribute {name} = {value}"))?;
    }
    if let Some(position) = attributes.inputs.iter().skip(11).position(|&is_given| is_given) {
        bail!(Unsupported, "input {}", 11 + position);
    }
    let (query_heads, key_heads) = (heads(attributes, "num_heads")?, heads(attributes, "kv_num_heads")?);
    let (scale, cap) = (
        attributes.float("scale").filter(|&scale| scale != 0.0),
        attributes.float("softcap").filter(|&cap| cap > 0.0),
    );
    let window = attributes
        .int("local_window_size")
        .filter(|&size| size > 0)
        .map(|size| size.min(i32::MAX.into()) as i32);
    let (pairing, rotates) = (pairing(attributes, "rotary_interleaved"), attributes.flag("do_rotary", false));

    Ok(Box::new(move |call| {
        let query = call.input(0)?;
        let [mut q, mut k, v] = match call.optional(1) {
            Some(key) => [
                split_heads(query, Some(query_heads))?,
                split_heads(key, Some(key_heads))?,
                split_heads(call.input(2)?, Some(key_heads))?,
            ],
            None => {
                let all = split_heads(query, Some(query_heads + 2 * key_heads))?;
                let (keys, values) = (query_heads as isize, (query_heads + key_heads) as isize);
                [all.slice(1, ..keys)?, all.slice(1, keys..values)?, all.slice(1, values..)?]
            }
        };
        let (batch, tokens, total) =
            (q.shape()[0], q.shape()[2], sizes(&[call.input(6)?.scalar()? as i64])?[0]);
        let held = call.optional(3).and_then(|past| past.shape().get(2).copied()).unwrap_or(0);
        ensure!(
            (tokens..=tokens + held).contains(&total),
            "{tokens} new tokens and a past of {held} do not make a total of {total}"
        );
        let capacity = total.max(held);

        // In the first prompt every sequence starts at 0, and shorter ones end in padding.
        let lengths = call.input(5)?.reshape(&[batch, 1])?.tensor()?.cast(DType::I32)?.add(1)?;
        let starts = if total == tokens { lengths.mul(0) } else { lengths.sub(tokens as i32) }?;
        let is_outside = starts.less(0)?.or(&lengths.greater(total as i32)?)?;
        call.checks.forbid(&is_outside, &format!("seqlens_k does not fit {tokens} new tokens of {total}"))?;
        let positions = starts.add(&counting(call.device, tokens, 0)?)?;
        if rotates {
            let ids = call.optional(9).map_or(Ok(positions.clone()), Value::tensor)?;
            (q, k) = (rotated(call, &q, &ids, 7, pairing)?, rotated(call, &k, &ids, 7, pairing)?);
        }

        // Each position of the present comes from the past, from the new tokens behind that, or from a row of zeros.
        let slots = counting(call.device, capacity, 0)?;
        let sources = slots.less(&starts)?.select(&slots, &slots.sub(&starts)?.add(held as i32)?)?;
        let present = |new: &Tensor, position: usize| {
            let (past, new) =
                (call.optional(position).map(Value::plain).transpose()?, query.like(new.clone())?.plain()?);
            let zeros = Tensor::zeros(call.device, new.dtype(), [batch, key_heads, 1, new.shape()[3]])?;
            let all = Tensor::concat(past.iter().chain([&new, &zeros]), 2)?;
            let sequence = |index: isize| {
                all.slice(0, index..=index)?.gather(2, &sources.slice(0, index..=index)?.reshape([capacity])?)
            };
            Tensor::concat(&(0..batch as isize).map(sequence).collect::<Result<Vec<_>>>()?, 0)
        };
        let (k, v) = (present(&k, 3)?, present(&v, 4)?);

        let behind = positions.reshape([batch, 1, tokens, 1])?.sub(&counting(call.device, total, 0)?)?;
        let is_seen = behind.greater_or_equal(0)?.and(&behind.less(window.unwrap_or(i32::MAX))?)?;
        let bias = match call.optional(10) {
            Some(bias) => is_seen.select(&bias.tensor()?.slice(-1, ..total as isize)?, f32::NEG_INFINITY),
            None => is_seen.select(0.0, f32::NEG_INFINITY),
        };
        let y = attend(
            [&q, &k.slice(2, ..total as isize)?, &v.slice(2, ..total as isize)?],
            scale,
            cap,
            Some(&bias?),
        )?;
        Ok(vec![join_heads(y, query)?, query.like(k)?, query.like(v)?])
    }))
}

fn multi_head(attributes: &mut Attributes) -> Result<Kernel> {
    if let Some(position) = attributes.inputs.iter().skip(8).position(|&is_given| is_given) {
        bail!(Unsupported, "input {}", 8 + position);
    }
    let (heads, is_causal) = (heads(attributes, "num_heads")?, attributes.flag("unidirectional", false));
    let (scale, penalty) = (
        attributes.float("scale").filter(|&scale| scale != 0.0),
        attributes.float("mask_filter_value").unwrap_or(-1e4),
    );
    Ok(Box::new(move |call| {
        let (query, mut bias_start) = (call.input(0)?, 0);
        let mut operand = |position: usize| {
            let x = call.input(position)?;
            // Keys and values of four axes come from a cache, and have their bias already.
            let (Some(bias), &[_, _, width]) = (call.optional(3), x.shape()) else {
                return split_heads(x, Some(heads));
            };
            bias_start += width as isize;
            let biased =
                x.tensor()?.add(&bias.tensor()?.slice(0, bias_start - width as isize..bias_start)?)?;
            split_heads(&Value::new(ElementType::F32, biased)?, Some(heads))
        };
        let (q, k, v) = (operand(0)?, operand(1)?, operand(2)?);
        let present = |new: Tensor, position: usize| {
            let new = query.like(new)?.plain()?;
            call.optional(position).map_or(Ok(new.clone()), |past| Tensor::concat([&past.plain()?, &new], 2))
        };
        let (k, v) = (present(k, 6)?, present(v, 7)?);
        let ([batch, queries], keys) = ([0, 2].map(|axis| q.shape()[axis]), k.shape()[2]);
        let mut terms = Vec::from_iter(call.optional(5).map(Value::tensor));
        terms.extend(
            call.optional(4).map(|mask| attended(mask, [batch, queries, keys])?.select(0.0, penalty)),
        );
        terms.extend(is_causal.then(|| causal_bias(call.device, queries, keys)));
        let bias = terms.into_iter().reduce(|sum, term| sum?.add(&term?)).transpose()?;
        Ok(vec![
            join_heads(attend([&q, &k, &v], scale, None, bias.as_ref())?, query)?,
            query.like(k)?,
            query.like(v)?,
        ])
    }))
}
