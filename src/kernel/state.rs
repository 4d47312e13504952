//! Appends to a cache of keys and values, and attends over it. `wgsl/state/common.wgsl` gives the layout.

use super::{
    WORKGROUP,
    array::{Array, Layout},
    attention::attention,
    copy::{Side, copy},
    map::Strided,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Dispatch, Stream,
        params::{Params as _, UVec, UVec4, params},
        shader::{
            Access::{self, Read, ReadWrite, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::{
        attention::AttentionOp,
        state::{Attend, Pairing},
        view::View,
    },
    shape::Shape,
};

const APPENDING: &[Access] = &[Read, Read, Read, Read, Read, ReadWrite, Write];

static APPEND: Kernel = Kernel {
    name: "state_append",
    code: Code::Wgsl(&[wgsl!("state/common"), wgsl!("state/append")]),
    bindings: APPENDING,
    params: Params::block,
};
static DECODE: Kernel = Kernel {
    name: "state_decode",
    code: Code::Wgsl(&[wgsl!("state/common"), wgsl!("state/partial"), wgsl!("state/decode")]),
    bindings: APPENDING,
    params: Params::block,
};
static MERGE: Kernel = Kernel {
    name: "state_merge",
    code: Code::Wgsl(&[wgsl!("state/partial"), wgsl!("state/merge")]),
    bindings: &[Read, Read, Write],
    params: MergeParams::block,
};
static LENGTH: Kernel = Kernel {
    name: "state_length",
    code: Code::Wgsl(&[wgsl!("state/length")]),
    bindings: &[ReadWrite],
    params: LengthParams::block,
};

params! {
    struct Params {
        pushed q_strides: UVec4,
        pushed k_strides: UVec4,
        pushed v_strides: UVec4,
        pushed tokens: u32,
        pushed heads: u32,
        pushed key_heads: u32,
        fixed features: u32,
        pushed capacity: u32,
        fixed pairs: u32,
        fixed neighbours: u32,
        pushed splits: u32,
        pushed scale: f32,
    }
}

params! {
    struct MergeParams {
        pushed heads: u32,
        pushed quads: u32,
        pushed splits: u32,
    }
}

params! {
    struct LengthParams {
        pushed keep: u32,
        pushed add: u32,
    }
}

/// The grid is fixed when a program is traced, so a large cache launches this many workgroups for each head at any length.
const MOST_SPLITS: usize = 32;

pub(super) fn variants() -> Vec<Variant> {
    [&APPEND, &DECODE, &MERGE, &LENGTH].map(Kernel::variant).into()
}

/// A copy of a length, which later changes to it leave alone.
pub(super) fn read_length(stream: &Stream, length: &Array) -> Result<Array> {
    let y = Array::allocate(stream, length.shape.clone(), DType::I32, Layout::Dense)?;
    copy(stream, [&length.buffer, &y.buffer].map(|buffer| Side { buffer, start: 0, stride: 1 }), [1, 1], 4)?;
    Ok(y)
}

pub(super) fn write_length(stream: &Stream, length: &Array, keep: bool, add: usize) -> Result<Array> {
    length.clone().fill(stream, LENGTH.variant(), LengthParams { keep: keep.into(), add: add as u32 }, &[], 1)
}

/// If this fails after its first dispatch, it has written only behind the cache's length.
pub(super) fn attend(stream: &Stream, op: &Attend, operands: &[Option<&Array>]) -> Result<Array> {
    let operand = |position: usize| operands[position].expect("attention over a cache has this operand");
    let ([_, heads, tokens, features], [_, key_heads, ..]) =
        (op.new.sizes(AttentionOp::QUERIES), op.new.sizes(AttentionOp::KEYS));
    let [q_strides, k_strides, v_strides] = [0, 1, 2].map(|position| {
        let Strided { start, strides, .. } = Strided::new(operand(position), &op.new.views[position]);
        UVec([strides[1], strides[2], strides[3], start])
    });
    let splits = if op.splits_keys() { op.capacity.div_ceil(WORKGROUP).min(MOST_SPLITS) } else { 1 };
    let params = Params {
        q_strides,
        k_strides,
        v_strides,
        tokens: tokens as u32,
        heads: heads as u32,
        key_heads: key_heads as u32,
        features: features as u32,
        capacity: op.capacity as u32,
        pairs: op.rotary.map_or(0, |(_, pairs)| pairs) as u32,
        neighbours: matches!(op.rotary, Some((Pairing::Neighbours, _))).into(),
        splits: splits as u32,
        scale: op.new.scale,
    };
    let (length, cache, mask) =
        (operand(Attend::LENGTH), operand(Attend::CACHE), operands[AttentionOp::MASK]);
    // The shaders do not read an absent table of rotations, so the queries stand in.
    let rotations = operands[Attend::ROTATIONS].unwrap_or(operand(0));
    let inputs = [operand(0), operand(1), operand(2), rotations, length].map(|array| &array.buffer);
    let append = |kernel: &'static Kernel, y: &Buffer, workgroups: usize| {
        stream.dispatch(Dispatch {
            variant: kernel.variant(),
            params,
            inputs: &inputs,
            outputs: &[&cache.buffer, y],
            workgroups,
        })
    };
    let y = Array::allocate(stream, Shape::new([1, tokens, heads, features])?, DType::F32, Layout::Dense)?;

    if op.decodes() && splits == 1 {
        return Ok(Array { kernel: Some(append(&DECODE, &y.buffer, heads)?), ..y });
    }
    if op.decodes() {
        let parts = stream.allocate((heads * splits * (features + 4) * 4) as u64)?;
        append(&DECODE, &parts, heads * splits)?;
        let params = MergeParams { heads: heads as u32, quads: features as u32 / 4, splits: splits as u32 };
        return y.fill(
            stream,
            MERGE.variant(),
            params,
            &[&parts, &length.buffer],
            workgroups_for(heads * features / 4),
        );
    }

    // `y` gets the rotated queries.
    append(&APPEND, &y.buffer, workgroups_for(tokens * (heads + 2 * key_heads) * features / 8))?;
    let half = |index: isize| View::slice(&cache.shape, 0, &(index..=index), 1);
    let views = [View::permute(&y.shape, &[0, 2, 1, 3])?, half(0)?, half(1)?];
    let op = AttentionOp {
        views: views.into_iter().chain(op.new.views.get(AttentionOp::MASK).cloned()).collect(),
        ..op.new.clone()
    };
    let operands = Vec::from_iter([&y, cache, cache].into_iter().chain(mask));
    Ok(attention(stream, &op, &operands, Some(length), false)?.y)
}
