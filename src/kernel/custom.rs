//! Runs a user's own shader on dense operands and on results that start as zeros.

use super::{
    array::{Array, Layout},
    relayout::relayout,
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        ALIGNMENT, Stream,
        params::{Params as _, params},
        shader::{Access::Write, Code, Kernel, Variant, wgsl},
    },
    op::custom::Custom,
    shape::Shape,
};

static CLEAR: Kernel =
    Kernel { name: "clear", code: Code::Wgsl(&[wgsl!("clear")]), bindings: &[Write], params: Params::block };

params! {
    struct Params {
        pushed chunks: u32,
    }
}

pub(super) fn variants() -> Vec<Variant> {
    vec![CLEAR.variant()]
}

pub(super) fn custom(stream: &Stream, op: &Custom, operands: &[&Array]) -> Result<Vec<Array>> {
    let inputs = operands.iter().map(|x| relayout(stream, x, Layout::Dense)).collect::<Result<Vec<_>>>()?;
    // A recycled buffer holds another tensor's values, which a shader that skips an element would pass on.
    let zeros = |(dtype, shape): &(DType, Shape)| {
        let y = Array::allocate(stream, shape.clone(), *dtype, Layout::Dense)?;
        let chunks = y.buffer.bytes().div_ceil(ALIGNMENT) as usize;
        y.fill(stream, CLEAR.variant(), Params { chunks: chunks as u32 }, &[], workgroups_for(chunks))
    };
    let results = op.results.iter().map(zeros).collect::<Result<Vec<_>>>()?;
    let exact = |x: &Array| {
        x.buffer.cut_to((x.shape.elements() * x.dtype.size_in_bytes()).next_multiple_of(4) as u64)
    };
    let name = stream.dispatch_custom(
        &op.module,
        inputs.iter().chain(&results).map(exact).collect(),
        op.workgroups,
    )?;
    Ok(results.into_iter().map(|y| Array { kernel: Some(name.clone()), ..y }).collect())
}
