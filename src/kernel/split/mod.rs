//! Splits an operation when it is too large for a binding, or too long for a driver's watchdog.
//!
//! An array that is larger than a binding is always dense. Each rule splits one axis, copies the pieces of the
//! operands out, and runs the same operation on them, which may split another axis.

mod attention;
mod elements;
mod packed;
mod products;
mod rows;
mod splitter;
mod windows;

use splitter::Splitter;

use super::{array::Array, conv, encoding::Encoding, normalize::Normalize, patches::col2im_type, whole};
use crate::{
    error::{ErrorKind, Result},
    gpu::Stream,
    op::{Op, packed::UNIT, quant::Granularity},
};

/// Returns the operation's results. The operands are those that [`Op`] lists, and the tensor methods have checked them.
pub(crate) fn run(stream: &Stream, op: &Op, operands: &[Option<&Array>]) -> Result<Vec<Array>> {
    let overwork = operations(op, operands) as f64 / stream.caps.work_budget as f64;
    let in_pieces = || {
        let elements = operands.iter().flatten().map(|x| x.shape.elements()).max().unwrap_or(0);
        split(&Splitter { stream, runner: run_for_one_result, elements, overwork }, op, operands)
    };
    if overwork > 1.0
        && let Some(y) = in_pieces()?
    {
        return Ok(vec![y]);
    }
    match stream.pipelines.self_tests.with_fallback(|| whole::run(stream, op, operands)) {
        Err(error) if error.kind() == ErrorKind::Limit => in_pieces()?.map(|y| vec![y]).ok_or(error),
        outcome => outcome,
    }
}

/// Has a convolution write its result into the channels of a larger image, from the given one on. Returns that image, or `None`
/// if the operation must be split or is of another kind.
pub(crate) fn run_into(
    stream: &Stream,
    op: &Op,
    operands: &[Option<&Array>],
    destination: (&Array, usize),
) -> Result<Option<Array>> {
    let Op::Conv(conv) = op else { return Ok(None) };
    if operations(op, operands) > stream.caps.work_budget {
        return Ok(None);
    }
    match stream.pipelines.self_tests.with_fallback(|| conv::run_into(stream, conv, operands, destination)) {
        Err(error) if error.kind() == ErrorKind::Limit => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn run_for_one_result(stream: &Stream, op: &Op, operands: &[Option<&Array>]) -> Result<Array> {
    Ok(run(stream, op, operands)?.swap_remove(0))
}

/// The arithmetic of a product, attention or a pooling. Other operations do little for each byte, so a binding bounds them.
fn operations(op: &Op, operands: &[Option<&Array>]) -> u64 {
    match (op, operands) {
        (Op::WithRange(inner), _) => operations(inner, operands),
        (Op::Conv(op), _) => op.shape.operations(),
        (Op::MatMul(op), _) => op.operations(),
        (Op::Attention(op), _) => op.operations(),
        (Op::PackedProduct(op), [Some(x), ..]) => op.operations(x.shape[0]),
        (Op::Pool { window, .. }, [Some(x), ..]) => window.operations(x.shape[0] * x.shape[1]),
        _ => 0,
    }
}

/// `None` if the operation cannot be made any smaller.
fn split(splitter: &Splitter<'_>, op: &Op, operands: &[Option<&Array>]) -> Result<Option<Array>> {
    let optional = |position: usize| operands.get(position).copied().flatten();
    let all = &Vec::from_iter(operands.iter().copied().flatten());
    let Some(&x) = all.first() else { return Ok(None) };
    if let Some(position) = op.output_qparams()
        && let Some(qparams) = optional(position)
    {
        let reals = splitter.run_on(op, &operands[..position])?;
        return splitter.run(&Op::Quantize(Granularity::default()), [&reals, qparams]).map(Some);
    }
    let on_extremes = |reduced: &[bool]| {
        let run = |extremes: Array| splitter.run_on(op, &[Some(&extremes), optional(1)]);
        splitter.extremes(x, reduced)?.map(run).transpose()
    };
    match op {
        Op::WithRange(inner) => split(splitter, inner, operands),
        &Op::Cast(dtype) => splitter.convert(x, dtype, None),
        &Op::Quantize(granularity) => splitter.convert(
            x,
            all[1].dtype,
            all[1].encoding.clone().map(|encoding| Encoding { granularity, ..encoding }),
        ),
        Op::AllBytes { .. }
        | Op::Declare(_)
        | Op::QParamsOf
        | Op::Unpair
        | Op::Pair
        | Op::Import { .. }
        | Op::Reshape(_)
        | Op::Attend(_)
        | Op::ReadLength
        | Op::WriteLength { .. }
        | Op::TopK { .. }
        | Op::Custom(_)
        | Op::Sample(_) => Ok(None),
        #[cfg(feature = "onnx")]
        Op::Reinterpret(_) | Op::Recurrent(_) | Op::Suppress | Op::Histograms { .. } => Ok(None),
        Op::PackedProduct(product) => splitter.packed(op, operands, product.output(1)?[1]),
        Op::PackedGather(gather) => splitter.packed(op, operands, gather.matrix.units() * UNIT),
        &Op::QuantizeDynamic(dtype) => {
            let fit = Op::Fit { dtype, reduced: vec![true; x.shape.len()], symmetric: false };
            splitter.run(&Op::Quantize(Granularity::default()), [x, &splitter.run(&fit, [x])?]).map(Some)
        }
        Op::Fit { reduced, .. } => on_extremes(reduced),
        Op::Range => on_extremes(&vec![true; x.shape.len()]),
        Op::View(view) => splitter.view(x, view),
        Op::Concat { axis, shape } => {
            splitter.join(shape, x.dtype, *axis, all.iter().copied().cloned().map(Ok)).map(Some)
        }
        &Op::Gather { axis, ref shape } => {
            splitter.gather(x, &all[1..], axis, shape, |shape| Op::Gather { axis, shape })
        }
        &Op::Interpolate { axis, ref shape, fill } => {
            splitter.gather(x, &all[1..], axis, shape, |shape| Op::Interpolate { axis, shape, fill })
        }
        Op::Map(map) => splitter.map(map, all),
        Op::AddQ8(_) => splitter.add_q8(op, all),
        Op::Attention(op) => splitter.attention(op, all),
        Op::ClampQ8(_) => splitter.alike(op, all, 1, x.dtype),
        Op::Conv(op) => splitter.conv(op, operands),
        Op::Excite(op) => splitter.excite(op, operands).map(Some),
        Op::MatMul(op) => splitter.matmul(op, operands),
        Op::Pool { window, pooling } => splitter.pool(x, window, *pooling, optional(1)),
        Op::Im2col(shape) => splitter.patches(shape, true, x, optional(1), optional(1).unwrap_or(x).dtype),
        Op::Col2im(shape) => splitter.patches(shape, false, x, None, col2im_type(x)),
        Op::Reduce { reduction, correction, reduced, shape } => {
            splitter.reduce(x, (*reduction, *correction), reduced, shape)
        }
        &Op::Normalize { kind, rows, epsilon } => {
            splitter.normalize(x, &Normalize { kind, rows, epsilon, weight: optional(1), bias: optional(2) })
        }
    }
}
