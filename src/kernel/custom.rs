//! Runs a user's own shader on dense operands and on results that start as zeros.

use super::{
    array::{Array, Layout},
    clear::cleared,
    relayout::relayout,
};
use crate::{dtype::DType, error::Result, gpu::Stream, op::custom::Custom, shape::Shape};

pub(super) fn custom(stream: &Stream, op: &Custom, operands: &[&Array]) -> Result<Vec<Array>> {
    let inputs = operands.iter().map(|x| relayout(stream, x, Layout::Dense)).collect::<Result<Vec<_>>>()?;
    // A recycled buffer holds another tensor's values, which a shader that skips an element would pass on.
    let zeros = |(dtype, shape): &(DType, Shape)| cleared(stream, shape.clone(), *dtype);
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
