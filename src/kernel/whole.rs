//! Hands each operation to its kernels, without splitting it.

use super::{
    add::{add_q8, clamp_q8},
    array::Array,
    attention::attention,
    concat::concat,
    conv,
    convert::{cast, quantize},
    custom::custom,
    dynamic::quantize_dynamic,
    encoding::Encoding,
    gather::{gather, interpolate},
    global_mean::global_mean,
    map::map,
    matmul,
    measure::Measured,
    normalize::{Normalize, normalize},
    packed,
    patches::{col2im, im2col},
    pool::pool,
    quant::{fit, from_arrays, unpair, widen_range},
    reduce::reduce,
    sample::sample,
    state,
    topk::topk,
    transfer::import,
    view::{reshape, view},
};
use crate::{error::Result, gpu::Stream, op::Op};

pub(super) fn run(stream: &Stream, op: &Op, operands: &[Option<&Array>]) -> Result<Vec<Array>> {
    let optional = |position: usize| operands.get(position).copied().flatten();
    let operand = |position: usize| optional(position).expect("the operation has this operand");
    let quantization = |position: usize| {
        optional(position).and_then(|qparams| Some((qparams.dtype, qparams.encoding.clone()?)))
    };
    let output = |position: usize| quantization(position).expect("the operand has an encoding");
    if let &Op::AllBytes { ref shape, dtype, quant: (scale, zero_point) } = op {
        let bytes = Array::dense(stream.constant(&Vec::from_iter(0..=255))?, shape.clone(), dtype);
        return Ok(vec![bytes.encoded(Some(Encoding::constant(stream, dtype, &[scale], &[zero_point])?))]);
    }
    let (op, wants_range) = if let Op::WithRange(inner) = op { (&**inner, true) } else { (op, false) };
    let results = |Measured { y, range }| Ok([y].into_iter().chain(range).collect());
    let (x, all) = (operand(0), || operands.iter().copied().flatten().collect::<Vec<_>>());
    let result = match op {
        Op::AllBytes { .. } => unreachable!("it has no operand, and has returned above"),
        Op::WithRange(_) => unreachable!("the planner asks an operation for its range once"),
        &Op::Cast(dtype) => cast(stream, x, dtype),
        &Op::Quantize(granularity) => {
            quantize(stream, x, output(1).0, Encoding { granularity, ..output(1).1 })
        }
        &Op::QuantizeDynamic(dtype) => quantize_dynamic(stream, x, optional(1), dtype),
        &Op::Declare(granularity) => {
            Ok(x.clone().encoded(quantization(1).map(|(_, encoding)| Encoding { granularity, ..encoding })))
        }
        Op::QParamsOf => Array::qparams(x.dtype, &output(0).1),
        Op::Unpair => return unpair(stream, &output(0).1, x.dtype),
        Op::Pair => Array::qparams(operand(1).dtype, &from_arrays(stream, x, operand(1))?),
        Op::Fit { dtype, reduced, symmetric } => {
            Array::qparams(*dtype, &fit(stream, x, reduced, *symmetric)?)
        }
        Op::Range => widen_range(stream, optional(1), x),
        &Op::Import { first, ref shape, dtype } => import(stream, &x.buffer, first, shape.clone(), dtype),
        Op::Reshape(shape) => reshape(stream, x, shape),
        Op::View(picked) => view(stream, x, picked),
        Op::Concat { axis, shape } => concat(stream, &all(), *axis, shape),
        Op::Gather { axis, shape } => gather(stream, x, operand(1), *axis, shape),
        Op::Interpolate { axis, shape, fill } => {
            interpolate(stream, x, [operand(1), operand(2)], (*axis, shape), *fill, quantization(3))
        }
        Op::Map(formula) => return results(map(stream, formula, &all(), wants_range)?),
        &Op::AddQ8(clamp) => add_q8(stream, x, operand(1), clamp, output(2).0, output(2).1),
        &Op::ClampQ8(clamp) => clamp_q8(stream, x, clamp),
        Op::Conv(op) => conv::run(stream, op, operands),
        Op::Excite(op) => conv::excite(stream, op, operands),
        Op::MatMul(op) => return results(matmul::run(stream, op, operands, wants_range)?),
        Op::Attention(op) => return results(attention(stream, op, &all(), None, wants_range)?),
        Op::PackedProduct(op) => packed::product(stream, op, operands),
        Op::PackedGather(op) => packed::gather(stream, op, &all()),
        Op::Attend(op) => state::attend(stream, op, operands),
        #[cfg(feature = "onnx")]
        &Op::Reinterpret(dtype) => Ok(Array { dtype, encoding: None, ..x.clone() }),
        #[cfg(feature = "onnx")]
        Op::Recurrent(op) => return super::recurrent::recurrent(stream, op, &all()),
        #[cfg(feature = "onnx")]
        Op::Suppress => super::suppress::suppress(stream, &all()),
        #[cfg(feature = "onnx")]
        &Op::Histograms { low, high } => super::histogram::histograms(stream, x, low, high),
        Op::Custom(op) => return custom(stream, op, &all()),
        Op::ReadLength => state::read_length(stream, x),
        &Op::WriteLength { keep, add } => state::write_length(stream, x, keep, add),
        &Op::TopK { k, largest } => return topk(stream, x, k, largest),
        Op::Sample(draw) => sample(stream, draw, x, operand(1), optional(2)),
        Op::Pool { window, pooling } => pool(stream, x, window, *pooling, quantization(1)),
        Op::Im2col(shape) => im2col(stream, x, shape, quantization(1)),
        Op::Col2im(shape) => col2im(stream, x, shape),
        Op::Reduce { reduction, correction, reduced, shape } => {
            let reals = || reduce(stream, x, *reduction, *correction, reduced, shape.clone());
            match quantization(1) {
                None => reals(),
                Some((dtype, encoding)) => match global_mean(stream, x, shape, (dtype, encoding.clone()))? {
                    Some(y) => Ok(y),
                    None => quantize(stream, &reals()?, dtype, encoding),
                },
            }
        }
        &Op::Normalize { kind, rows, epsilon } => {
            let job = Normalize { kind, rows, epsilon, weight: optional(1), bias: optional(2) };
            return results(normalize(stream, x, &job, quantization(3), wants_range)?);
        }
    };
    Ok(vec![result?])
}
