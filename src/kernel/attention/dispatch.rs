//! Dispatches attention with a given kernel.

use super::shaders::{Algorithm, Params};
use crate::{
    error::Result,
    gpu::{
        Buffer, Dispatch, Stream,
        params::{UVec, UVec4},
    },
    kernel::{
        array::{Array, Layout},
        map::Strided,
        measure::Measured,
        relayout::relayout,
        view::view,
    },
    op::{attention::AttentionOp, view::View},
};

pub(super) fn dispatch(
    stream: &Stream,
    algorithm: Algorithm,
    op: &AttentionOp,
    operands: &[&Array],
    length: Option<&Array>,
    wants_range: bool,
) -> Result<Measured> {
    let ([batches, heads, queries, depth], [.., keys, features]) =
        (op.sizes(AttentionOp::QUERIES), op.sizes(AttentionOp::VALUES));
    let in_quads = |position: usize| in_quads(stream, operands[position], &op.views[position]);
    let (q, k, v) =
        (in_quads(AttentionOp::QUERIES)?, in_quads(AttentionOp::KEYS)?, in_quads(AttentionOp::VALUES)?);
    let mask = operands.get(AttentionOp::MASK).map(|mask| Strided::new(mask, &op.views[AttentionOp::MASK]));
    let params = Params {
        q_strides: q.1,
        k_strides: k.1,
        v_strides: v.1,
        mask_strides: UVec(std::array::from_fn(|axis| mask.as_ref().map_or(0, |mask| mask.strides[axis]))),
        mask_start: mask.as_ref().map_or(0, |mask| mask.start),
        batches: batches as u32,
        heads: heads as u32,
        group: op.group() as u32,
        queries: queries as u32,
        keys: if length.is_some() { queries } else { keys } as u32,
        key_quads: depth as u32 / 4,
        value_quads: features as u32 / 4,
        scale: op.scale,
        lookahead: op.lookahead.unwrap_or(keys as isize) as i32,
        mask_form: mask.as_ref().map_or(0, |mask| 1 + u32::from(quad_strides(mask).is_some())),
        has_length: length.is_some().into(),
        undefined_rows: op.undefined_rows as u32,
        zero: 0,
    };
    // The shader does not read an absent mask or length, so Q stands in.
    let [mask, length] =
        [operands.get(AttentionOp::MASK).copied(), length].map(|x| x.map_or(&q.0, |x| &x.buffer));
    let inputs = [&q.0, &k.0, &v.0, mask, length];
    let types = [operands[AttentionOp::QUERIES].dtype, operands[AttentionOp::KEYS].dtype];
    let y = Array::allocate(stream, op.output()?, types[0], Layout::Dense)?;
    let Measured { y, range } = Measured::new(stream, y, wants_range && algorithm.can_measure())?;
    let last = match (&range, algorithm) {
        (Some(range), _) => Some(range.buffer.clone()),
        // The SPIR-V kernel has a binding for the range even where it leaves that alone.
        (None, Algorithm::Spirv(..)) => Some(stream.allocate(size_of::<[u32; 2]>() as u64)?),
        (None, _) => None,
    };
    let outputs = &Vec::from_iter([&y.buffer].into_iter().chain(&last));
    stream.announce(op.operations());
    let workgroups = batches * heads * queries.div_ceil(algorithm.tile());
    let variant = algorithm.variant(types, range.is_some());
    let kernel = Some(stream.dispatch(Dispatch { variant, params, inputs: &inputs, outputs, workgroups })?);
    Ok(Measured { y: Array { kernel, ..y }, range })
}

/// The strides of a view and its start, as the shader takes them, if its last axis is made of contiguous quads.
fn quad_strides(Strided { start, strides, .. }: &Strided<'_>) -> Option<UVec4> {
    let in_elements = [strides[0], strides[1], strides[2], *start];
    let fits = strides[3] == 1 && in_elements.iter().all(|stride| stride.is_multiple_of(4));
    // A negative stride has wrapped, and keeps its sign.
    fits.then(|| UVec(in_elements.map(|stride| (stride as i32 / 4) as u32)))
}

/// The buffer of a view and its [`quad_strides`]. A view that has none is copied.
fn in_quads(stream: &Stream, x: &Array, picked: &View) -> Result<(Buffer, UVec4)> {
    if let Some(strides) = quad_strides(&Strided::new(x, picked)) {
        return Ok((x.buffer.clone(), strides));
    }
    let copy = relayout(stream, &view(stream, x, picked)?, Layout::Dense)?;
    in_quads(stream, &copy, &View::whole(&copy.shape))
}
