//! Softmax and the norms: one kernel where a row fits a workgroup's registers, else a reduction and a map.

use super::{
    FLOAT_TYPES, WORKGROUP,
    array::{Array, Layout},
    convert::{cast, constant_f32, quantize, to_float},
    encoding::Encoding,
    measure::{Measurable, Measured, measurable},
    reduce::{row_states, team_file},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType::{self, F16, F32, I8},
    error::Result,
    gpu::{
        Buffer, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    op::normalize::{Normalization, Rows},
};

static ROWS: Measurable = measurable!(
    "normalize_rows",
    Code::Wgsl(&[wgsl!("reduce/team"), wgsl!("normalize/common"), wgsl!("normalize/rows")]),
    [Read, Read, Read],
    Params::block
);
static APPLY: Kernel = Kernel {
    name: "normalize_apply",
    code: Code::Wgsl(&[wgsl!("normalize/common"), wgsl!("normalize/apply")]),
    bindings: &[Read, Read, Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed outer: u32,
        pushed length: u32,
        pushed inner: u32,
        pushed count: u32,
        pushed epsilon: f32,
        fixed kind: u32,
        fixed has_weight: u32,
        fixed has_bias: u32,
        fixed lanes: u32,
        pushed x_scale: f32,
        pushed x_zero: i32,
        pushed y_scale: f32,
        pushed y_zero: i32,
        pushed zero: u32,
    }
}

/// The quads that an invocation may hold.
const HELD: [usize; 5] = [2, 3, 4, 8, 16];
/// In the `apply` kernel, the quads down a column for which an invocation loads the statistics once.
const RUN: usize = 8;

fn rows_variant([x, y]: [DType; 2], aligned: bool, held: usize, subgroups: bool, measures: bool) -> Variant {
    let moves: &[_] =
        if aligned { &[wgsl!("exact"), wgsl!("normalize/aligned")] } else { &[wgsl!("normalize/unaligned")] };
    let variant =
        moves.iter().copied().fold(ROWS.variant(measures), Variant::with).with(team_file(subgroups));
    variant.element("x", x).element("y", y).constant("HELD", held as u32)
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
    }
    let aligned = [[F32, F32], [F16, F16], [I8, F32], [F32, I8], [I8, I8]].map(|types| (types, true));
    for (types, aligned) in aligned.into_iter().chain([([F32, F32], false), ([F16, F32], false)]) {
        for subgroups in [false, true] {
            for measures in [false].into_iter().chain((aligned && types[1] == F32).then_some(true)) {
                variants.extend(HELD.map(|held| rows_variant(types, aligned, held, subgroups, measures)));
            }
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

impl Normalize<'_> {
    /// The weight and the bias. The shader does not read what is absent, so `x` stands in.
    fn affine(&self, stream: &Stream, x: &Array) -> Result<[Buffer; 2]> {
        let buffer = |array: Option<&Array>| array.map_or(Ok(x.clone()), |array| constant_f32(stream, array));
        Ok([buffer(self.weight)?.buffer, buffer(self.bias)?.buffer])
    }

    fn params(&self, count: usize, lanes: usize) -> Params {
        Params {
            outer: self.rows.outer as u32,
            length: self.rows.length as u32,
            inner: self.rows.inner as u32,
            count: count as u32,
            epsilon: self.epsilon,
            kind: self.kind as u32,
            has_weight: self.weight.is_some().into(),
            has_bias: self.bias.is_some().into(),
            lanes: lanes as u32,
            x_scale: 1.0,
            x_zero: 0,
            y_scale: 1.0,
            y_zero: 0,
            zero: 0,
        }
    }
}

/// `output` quantizes the result, which is then computed as `f32`.
pub(super) fn normalize(
    stream: &Stream,
    x: &Array,
    job: &Normalize<'_>,
    output: Option<(DType, Encoding)>,
    wants_range: bool,
) -> Result<Measured> {
    let Rows { outer, length, inner } = job.rows;
    let (team, aligned) = (team_for(length).filter(|_| inner == 1), length.is_multiple_of(4));
    // The kernel for aligned rows dequantizes and quantizes by itself, with scales that the host knows.
    let stored_quant = |dtype: DType, encoding: Option<&Encoding>| {
        encoding
            .filter(|_| dtype.is_byte() && aligned && team.is_some())
            .and_then(|encoding| encoding.scalar(I8))
    };
    let (x_quant, y_quant) = (
        stored_quant(x.dtype, x.encoding.as_ref()),
        output.as_ref().and_then(|(dtype, encoding)| stored_quant(*dtype, Some(encoding))),
    );
    if x.shape.elements() == 0 || (output.is_some() && y_quant.is_none()) {
        let reals =
            if output.is_some() { normalize(stream, x, job, None, false)?.y } else { to_float(stream, x)? };
        return output
            .map_or(Ok(reals.clone()), |(dtype, encoding)| quantize(stream, &reals, dtype, encoding))
            .map(Measured::from);
    }
    let x =
        relayout(stream, &if x_quant.is_some() { x.clone() } else { to_float(stream, x)? }, Layout::Dense)?;
    let Some((lanes, held)) = team else {
        return apply(stream, &x, job, &row_states(stream, &x, job.kind.reduction(), job.rows)?, length)
            .map(Measured::from);
    };

    let (dtype, encoding) = output.unzip();
    let dtype = dtype.unwrap_or(if x.dtype == F16 { F16 } else { F32 });
    let y = Array::allocate(stream, x.shape.clone(), if aligned { dtype } else { F32 }, Layout::Dense)?;
    let [(x_scale, x_zero), (y_scale, y_zero)] = [x_quant, y_quant].map(|quant| quant.unwrap_or((1.0, 0)));
    let params = Params { x_scale, x_zero, y_scale, y_zero, ..job.params(length, lanes) };
    let ([weight, bias], types) = (job.affine(stream, &x)?, [x.dtype, y.dtype]);
    let variant = |measures| rows_variant(types, aligned, held, stream.caps.subgroups, measures);
    let (inputs, workgroups) = ([&x.buffer, &weight, &bias], outer.div_ceil(WORKGROUP / lanes));
    let Measured { y, range } = Measured::new(stream, y, wants_range && aligned)?
        .fill(stream, variant, params, &inputs, workgroups)?;
    Ok(Measured {
        y: Array { kernel: y.kernel.clone(), ..cast(stream, &y, dtype)? }.encoded(encoding),
        range,
    })
}

/// Normalizes dense floats with the statistics in `states`, which has one entry for each row of `count` elements.
pub(super) fn apply(
    stream: &Stream,
    x: &Array,
    job: &Normalize<'_>,
    states: &Buffer,
    count: usize,
) -> Result<Array> {
    let (Rows { outer, length, inner }, [weight, bias]) = (job.rows, job.affine(stream, x)?);
    let y = Array::allocate(stream, x.shape.clone(), x.dtype, Layout::Dense)?;
    let across = inner.is_multiple_of(4);
    let invocations = if across { outer * length.div_ceil(RUN) * inner / 4 } else { y.quads() };
    let inputs = [&x.buffer, &weight, &bias, states];
    y.fill(stream, apply_variant(x.dtype, across), job.params(count, 1), &inputs, workgroups_for(invocations))
}

/// How many invocations share a row, and how many quads each keeps in registers. `None` if a row is too long for a
/// workgroup.
fn team_for(length: usize) -> Option<(usize, usize)> {
    let quads = length.div_ceil(4);
    // Up to 32 invocations can merge by subgroup shuffles. So a row gets that many before any of them holds more than
    // two quads.
    let lanes = quads
        .div_ceil(2)
        .next_power_of_two()
        .min(32)
        .max(quads.div_ceil(4).next_power_of_two())
        .min(WORKGROUP);
    // Many models have rows of three times a power of two, which would leave a quarter of that team idle.
    let lanes = if 3 * (lanes / 2) >= quads { lanes / 2 } else { lanes };
    HELD.into_iter().find(|held| lanes * held >= quads).map(|held| (lanes, held))
}
