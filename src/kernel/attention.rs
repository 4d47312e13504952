//! Fused attention. `wgsl/attention.wgsl` explains the tiles.

use super::{
    array::{Array, Layout},
    map::Strided,
    relayout::relayout,
    view::view,
};
use crate::{
    dtype::DType,
    error::{Result, bail},
    gpu::{
        Buffer, Stream,
        params::{Params as _, UVec, UVec4, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::{attention::AttentionOp, view::View},
};

static ATTENTION: Kernel = Kernel {
    name: "attention",
    code: Code::Wgsl(&[wgsl!("attention")]),
    bindings: &[Read, Read, Read, Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed q_strides: UVec4,
        pushed k_strides: UVec4,
        pushed v_strides: UVec4,
        pushed mask_strides: UVec4,
        pushed mask_start: u32,
        pushed batches: u32,
        pushed heads: u32,
        pushed group: u32,
        pushed queries: u32,
        pushed keys: u32,
        fixed key_quads: u32,
        fixed value_quads: u32,
        pushed scale: f32,
        pushed lookahead: i32,
        fixed has_mask: u32,
        fixed has_length: u32,
        pushed undefined_rows: u32,
    }
}

/// As in the shader.
const TILE_Q: usize = 32;
const TILE_K: usize = 64;
/// A slice is the features of a value that a workgroup sums at once.
const SLICE_FEATURES: usize = 64;
const SLICES: [usize; 3] = [1, 2, 4];
/// Mesa 22 ends an invocation's loops after this many iterations in all.
const MOST_SOFTWARE_ITERATIONS: usize = 65_535;

fn variant([x, keys]: [DType; 2], slices: usize) -> Variant {
    ATTENTION.variant().element("x", x).element("k", keys).constant("SLICES", slices as u32)
}

pub(super) fn variants() -> Vec<Variant> {
    let types = [[DType::F32; 2], [DType::F16; 2], [DType::F32, DType::F16]];
    types.into_iter().flat_map(|types| SLICES.map(|slices| variant(types, slices))).collect()
}

/// With a `length`, K and V are a cache. Its keys are that many, and then one for each query.
pub(super) fn attention(
    stream: &Stream,
    op: &AttentionOp,
    operands: &[&Array],
    length: Option<&Array>,
) -> Result<Array> {
    let ([batches, heads, queries, depth], [.., keys, features]) =
        (op.sizes(AttentionOp::QUERIES), op.sizes(AttentionOp::VALUES));
    let slices = features.div_ceil(SLICE_FEATURES).next_power_of_two();
    let most_keys = MOST_SOFTWARE_ITERATIONS / (64 + 2 * depth.next_multiple_of(32) + 96 * slices) * TILE_K;
    if stream.caps.software && keys > most_keys {
        bail!(
            Limit,
            "attention over {keys} keys of {depth} features exceeds the {most_keys} that a CPU adapter can sum"
        );
    }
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
        has_mask: mask.is_some().into(),
        has_length: length.is_some().into(),
        undefined_rows: op.undefined_rows as u32,
    };
    // The shader does not read an absent mask or length, so Q stands in.
    let [mask, length] =
        [operands.get(AttentionOp::MASK).copied(), length].map(|x| x.map_or(&q.0, |x| &x.buffer));
    let inputs = [&q.0, &k.0, &v.0, mask, length];
    let y = Array::allocate(stream, op.output()?, operands[0].dtype, Layout::Dense)?;
    stream.announce(op.operations());
    let (variant, workgroups) = (
        variant([y.dtype, operands[AttentionOp::KEYS].dtype], slices),
        batches * heads * queries.div_ceil(TILE_Q),
    );
    y.fill(stream, variant, params, &inputs, workgroups)
}

/// The buffer of a view and its strides, as the shader takes them. Only a view whose features are not whole,
/// contiguous quads is copied.
fn in_quads(stream: &Stream, x: &Array, picked: &View) -> Result<(Buffer, UVec4)> {
    let Strided { start, strides, .. } = Strided::new(x, picked);
    let in_elements = [strides[0], strides[1], strides[2], start];
    if strides[3] == 1 && in_elements.iter().all(|stride| stride.is_multiple_of(4)) {
        // A negative stride has wrapped, and keeps its sign.
        return Ok((x.buffer.clone(), UVec(in_elements.map(|stride| (stride as i32 / 4) as u32))));
    }
    let copy = relayout(stream, &view(stream, x, picked)?, Layout::Dense)?;
    in_quads(stream, &copy, &View::whole(&copy.shape))
}
