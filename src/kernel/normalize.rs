//! Softmax and the norms: one kernel where a row fits a workgroup's registers, else a reduction and a map.

use super::{
    FLOAT_TYPES, WORKGROUP,
    array::{Array, Layout},
    convert::{cast, constant_f32, to_float},
    reduce::{row_states, team_file},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Stream,
        params::{Params as _, params},
        shader::{Code, Kernel, Variant, wgsl},
    },
    op::{
        normalize::{Normalization, Rows},
        reduce::Reduction,
    },
};

static ROWS: Kernel = Kernel {
    name: "normalize_rows",
    code: Code::Wgsl(&[wgsl!("reduce/team"), wgsl!("normalize/common"), wgsl!("normalize/rows")]),
    inputs: 3,
    params: Params::block,
};
static APPLY: Kernel = Kernel {
    name: "normalize_apply",
    code: Code::Wgsl(&[wgsl!("normalize/common"), wgsl!("normalize/apply")]),
    inputs: 4,
    params: Params::block,
};

params! {
    struct Params {
        pushed outer: u32,
        pushed length: u32,
        pushed inner: u32,
        pushed epsilon: f32,
        fixed kind: u32,
        fixed has_weight: u32,
        fixed has_bias: u32,
        fixed lanes: u32,
    }
}

/// The quads that an invocation may hold.
const HELD: [usize; 4] = [2, 4, 8, 16];
/// The quads down a column that share one look at the statistics.
const RUN: usize = 8;

fn rows_variant(dtype: DType, aligned: bool, held: usize, subgroups: bool) -> Variant {
    let moves = if aligned { wgsl!("normalize/aligned") } else { wgsl!("normalize/unaligned") };
    ROWS.variant().with(moves).with(team_file(subgroups)).element("x", dtype).constant("HELD", held as u32)
}

fn apply_variant(dtype: DType, across: bool) -> Variant {
    APPLY
        .variant()
        .element("x", dtype)
        .constant("ACROSS", across)
        .constant("RUN", if across { RUN as u32 } else { 1 })
}

pub(crate) fn variants() -> Vec<Variant> {
    let mut variants = Vec::new();
    for (dtype, by_quads) in FLOAT_TYPES.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        variants.push(apply_variant(dtype, by_quads));
        for subgroups in [false, true] {
            variants.extend(HELD.map(|held| rows_variant(dtype, by_quads, held, subgroups)));
        }
    }
    variants
}

/// One normalization. The weight and the bias have one value for each place in a row.
pub(crate) struct Normalize<'a> {
    pub kind: Normalization,
    pub rows: Rows,
    pub epsilon: f32,
    pub weight: Option<&'a Array>,
    pub bias: Option<&'a Array>,
}

pub(crate) fn normalize(stream: &Stream, x: &Array, job: &Normalize<'_>) -> Result<Array> {
    let x = relayout(stream, &to_float(stream, x)?, Layout::Dense)?;
    if x.shape.elements() == 0 {
        return Ok(x);
    }
    // The shader does not read what is absent, so any buffer stands in.
    let affine = |array: Option<&Array>| array.map_or(Ok(x.clone()), |array| constant_f32(stream, array));
    let (weight, bias) = (affine(job.weight)?.buffer, affine(job.bias)?.buffer);
    let Rows { outer, length, inner } = job.rows;
    let params = Params {
        outer: outer as u32,
        length: length as u32,
        inner: inner as u32,
        epsilon: job.epsilon,
        kind: job.kind as u32,
        has_weight: job.weight.is_some().into(),
        has_bias: job.bias.is_some().into(),
        lanes: 1,
    };

    if let Some((lanes, held)) = team_for(length).filter(|_| inner == 1) {
        let aligned = length.is_multiple_of(4);
        let y = Array::allocate(
            stream,
            x.shape.clone(),
            if aligned { x.dtype } else { DType::F32 },
            Layout::Dense,
        )?;
        let variant = rows_variant(x.dtype, aligned, held, stream.caps.subgroups);
        let params = Params { lanes: lanes as u32, ..params };
        let y =
            y.fill(stream, variant, params, &[&x.buffer, &weight, &bias], outer.div_ceil(WORKGROUP / lanes))?;
        return Ok(Array { kernel: y.kernel.clone(), ..cast(stream, &y, x.dtype)? });
    }

    let reduction = match job.kind {
        Normalization::Softmax | Normalization::LogSoftmax => Reduction::LogSumExp,
        Normalization::Layer => Reduction::Variance,
        Normalization::Rms | Normalization::L2 => Reduction::L2Norm,
    };
    let states = row_states(stream, &x, reduction, job.rows)?;
    let y = Array::allocate(stream, x.shape.clone(), x.dtype, Layout::Dense)?;
    let across = inner.is_multiple_of(4);
    let invocations = if across { outer * length.div_ceil(RUN) * inner / 4 } else { y.quads() };
    y.fill(
        stream,
        apply_variant(x.dtype, across),
        params,
        &[&x.buffer, &weight, &bias, &states],
        workgroups_for(invocations),
    )
}

/// The invocations that share a row and the quads that each holds, if a workgroup can hold the row.
fn team_for(length: usize) -> Option<(usize, usize)> {
    let quads = length.div_ceil(4);
    // A team grows to 32, which shuffles can merge, before its members hold more than two quads.
    let lanes = quads
        .div_ceil(2)
        .next_power_of_two()
        .min(32)
        .max(quads.div_ceil(4).next_power_of_two())
        .min(WORKGROUP);
    HELD.into_iter().find(|held| lanes * held >= quads).map(|held| (lanes, held))
}
