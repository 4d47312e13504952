//! Recurrent layers, at one dispatch for each step. A GRU that resets its state ahead of the product takes two.

use super::{
    array::{Array, Layout},
    reduce::team_file,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Dispatch, Stream,
        params::{Params as _, UVec, UVec3, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::recurrent::{Cell, Recurrent},
    shape::Shape,
};

static RECURRENT: Kernel = Kernel {
    name: "recurrent",
    code: Code::Wgsl(&[
        wgsl!("exact"),
        wgsl!("map/fixed_point"),
        wgsl!("curves"),
        wgsl!("map/math"),
        wgsl!("reduce/team"),
        wgsl!("recurrent"),
    ]),
    bindings: &[Read, Read, Read, Read, Read, Write, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed first_kinds: UVec3,
        pushed first_alphas: UVec3,
        pushed first_betas: UVec3,
        pushed second_kinds: UVec3,
        pushed second_alphas: UVec3,
        pushed second_betas: UVec3,
        fixed cell: u32,
        pushed backwards: u32,
        pushed step: u32,
        pushed steps: u32,
        pushed batch: u32,
        fixed hidden: u32,
        pushed clip: f32,
pushed zero: u32,
    }
}

/// As in the shader.
const LANES: usize = 32;

fn variant(subgroups: bool) -> Variant {
    // Nothing here calls `divide`, which is all that reads this constant.
    RECURRENT.variant().with(team_file(subgroups)).constant("SOFTWARE", false)
}

pub(super) fn variants() -> Vec<Variant> {
    [false, true].map(variant).into()
}

/// The operands are vectors or matrices, and so dense.
pub(super) fn recurrent(stream: &Stream, op: &Recurrent, operands: &[&Array]) -> Result<Vec<Array>> {
    let [first, second] = [0, op.backwards.len() - 1].map(|direction| {
        let own = op
            .activations
            .chunks(op.activations.len() / op.backwards.len())
            .nth(direction)
            .unwrap_or_default();
        let words = [0, 1, 2]
            .map(|which| own[which.min(own.len() - 1)])
            .map(|(kind, a, b)| [kind as u32, a.to_bits(), b.to_bits()]);
        [0, 1, 2].map(|field| UVec(words.map(|words| words[field])))
    });
    let cells: &[u32] = match op.cell {
        Cell::Plain => &[0],
        Cell::Gru { resets_last: true } => &[1],
        Cell::Gru { resets_last: false } => &[2, 3],
        Cell::Lstm { coupled: false } => &[4],
        Cell::Lstm { coupled: true } => &[5],
    };
    let units = op.backwards.len() * op.batch * op.hidden;
    let floats = |rows: usize| Array::allocate(stream, Shape::new([rows, units])?, DType::F32, Layout::Dense);
    let (mut y, mut state) = (floats(op.steps)?, operands[4].clone());
    for (step, &cell) in (0..op.steps).flat_map(|step| cells.iter().map(move |cell| (step, cell))) {
        let next = floats(3)?;
        let ([first_kinds, first_alphas, first_betas], [second_kinds, second_alphas, second_betas]) =
            (first, second);
        y.kernel = Some(stream.dispatch(Dispatch {
            variant: variant(stream.caps.subgroups),
            params: Params {
                first_kinds,
                first_alphas,
                first_betas,
                second_kinds,
                second_alphas,
                second_betas,
                cell,
                backwards:
                    (0..).zip(&op.backwards).map(|(bit, &backwards)| u32::from(backwards) << bit).sum(),
                step: step as u32,
                steps: op.steps as u32,
                batch: op.batch as u32,
                hidden: op.hidden as u32,
                clip: op.clip,
                zero: 0,
            },
            inputs: &[operands[0], operands[1], operands[2], operands[3], &state].map(|array| &array.buffer),
            outputs: &[&next.buffer, &y.buffer],
            workgroups: workgroups_for(units.saturating_mul(LANES)),
        })?);
        state = next;
    }
    Ok(vec![y, state])
}
