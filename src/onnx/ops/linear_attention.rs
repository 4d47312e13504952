//! Linear attention, which keeps a matrix for each head in place of a cache. Each token is a step of the recurrence.

use super::{Call, Kernel, Operator, operator::op, recurrent::MAX_STEPS};
use crate::{
    Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, value::Value},
};

pub(super) const OPERATORS: &[Operator] = &[op("LinearAttention", linear_attention).outputs(3)];

/// The counts of heads. Each query, key and output head serves a whole number of the state's, or the other way round.
#[derive(Clone, Copy)]
struct Heads {
    query: usize,
    key: usize,
    state: usize,
}

/// An operand `[batch, length, heads * size]` as `f32` of shape `[batch, length, wanted, size]`, with each head repeated.
fn per_head(call: &Call<'_>, position: usize, heads: usize, wanted: usize) -> Result<Tensor> {
    let (x, query) = (call.input(position)?, call.input(0)?.shape());
    let (batch, length, size) = match *x.shape() {
        [batch, length, width @ (1..)]
            if query.starts_with(&[batch, length]) && width.is_multiple_of(heads) =>
        {
            (batch, length, width / heads)
        }
        ref shape => bail!(
            InvalidArgument,
            "input {position} of shape {shape:?} is not {heads} heads for each token of a query of shape {query:?}"
        ),
    };
    let split = x.tensor()?.dequantize()?.reshape([batch, length, heads, 1, size])?;
    split.broadcast_to([batch, length, heads, wanted / heads, size])?.reshape([batch, length, wanted, size])
}

fn linear_attention(attributes: &mut Attributes) -> Result<Kernel> {
    let rules = [
        ("gated_delta", (true, true)),
        ("linear", (false, false)),
        ("gated", (true, false)),
        ("delta", (false, true)),
    ];
    let (is_gated, is_delta) = attributes.choice("update_rule", &rules)?;
    let mut count = |name: &str| attributes.size(name).map(Option::unwrap_or_default);
    let heads = match [count("q_num_heads")?, count("kv_num_heads")?, count("v_num_heads")?] {
        [query @ (1..), key @ (1..), 0] if query.is_multiple_of(key) => Heads { query, key, state: key },
        [query, key @ (1..), state @ (1..)] if query == key && state.is_multiple_of(key) => {
            Heads { query, key, state }
        }
        [query, key, value] => bail!(Unsupported, "{query} query, {key} key and {value} value heads"),
    };
    let (scale, keeps_states) =
        (attributes.float("scale").filter(|&scale| scale != 0.0), attributes.outputs.get(2) == Some(&true));
    attributes.without_effect(&["chunk_size"]);
    Ok(Box::new(move |call| {
        let output_heads = heads.query.max(heads.state);
        let query = per_head(call, 0, heads.query, output_heads)?;
        let (key, value) =
            (per_head(call, 1, heads.key, heads.state)?, per_head(call, 2, heads.state, heads.state)?);
        let (batch, length, rows, columns) =
            (key.shape()[0], key.shape()[1], key.shape()[3], value.shape()[3]);
        let decay = is_gated.then(|| per_head(call, 4, heads.state, heads.state)?.exp()).transpose()?;
        let rates = || if call.input(5)?.shape().last() == Some(&1) { Ok(1) } else { Ok(heads.state) };
        let beta = is_delta.then(|| per_head(call, 5, rates()?, heads.state)).transpose()?;
        let size = |x: &Option<Tensor>| x.as_ref().map_or(1, |x| x.shape()[3]);
        let shape = [batch, heads.state, rows, columns];
        ensure!(
            query.shape()[3] == rows
                && [1, rows].contains(&size(&decay))
                && size(&beta) == 1
                && call.optional(3).is_none_or(|past| past.shape() == shape)
                && [call.optional(4).is_some(), call.optional(5).is_some()] == [is_gated, is_delta],
            "shapes {:?} do not fit the update rule and a state of shape {shape:?}",
            Vec::from_iter(call.inputs.iter().map(|input| input.map(Value::shape)))
        );
        ensure!(length <= MAX_STEPS, "a sequence has at most {MAX_STEPS} steps, not {length}");

        let zeros = |shape: &[usize]| Tensor::from_slice(call.device, &[0f32], [])?.broadcast_to(shape);
        let mut state = call.optional(3).map_or_else(|| zeros(&shape), |past| past.tensor()?.dequantize())?;
        let query = query.mul(scale.unwrap_or(1.0 / (rows as f32).sqrt()))?;
        // An empty part gives each concatenation its shape when there is no token.
        let mut outputs = vec![zeros(&[batch, 0, output_heads * columns])?];
        let mut states = vec![zeros(&[batch, 0, heads.state, rows, columns])?];
        for token in 0..length as isize {
            // The token's vectors as the rows of one matrix for each head of the state.
            let of_token = |x: &Tensor| {
                x.slice(1, token..=token)?.reshape([
                    batch,
                    heads.state,
                    x.shape()[2] / heads.state,
                    x.shape()[3],
                ])
            };
            let (key, mut update) = (of_token(&key)?, of_token(&value)?);
            if let Some(decay) = &decay {
                state = state.mul(&of_token(decay)?.transpose(2, 3)?)?;
            }
            if let Some(beta) = &beta {
                update = update.sub(&key.matmul(&state)?)?.mul(&of_token(beta)?)?;
            }
            state = state.add(&key.transpose(2, 3)?.mul(&update)?)?;
            outputs.push(of_token(&query)?.matmul(&state)?.reshape([batch, 1, output_heads * columns])?);
            states.push(state.reshape([batch, 1, heads.state, rows, columns])?);
        }
        let (x, past) = (call.input(0)?, call.optional(3).map_or_else(|| call.input(0), Ok)?);
        let mut results = vec![x.like(Tensor::concat(&outputs, 1)?)?, past.like(state)?];
        if keeps_states {
            results.push(past.like(Tensor::concat(&states, 1)?)?);
        }
        Ok(results)
    }))
}
