//! Spells a Q8 addition as a formula, so that it can join a chain. The steps give the bytes of `wgsl/add_common.wgsl`.

use super::graph::{Graph, Id, Scales};
use crate::{
    dtype::DType::{F32, I32},
    op::{
        Op,
        activation::Clamp,
        formula::{Argument, Formula, Function, Map},
        quant::quantize_value,
    },
};

/// The ratios of scales for which none of the shader's limits applies.
const ORDINARY_RATIOS: std::ops::Range<f32> = 1e-9..1e6;

/// The formula of node `id` and its operands, if it is a Q8 addition whose scales the host knows.
pub(super) fn as_map(graph: &Graph, id: Id) -> Option<(Map, Vec<Id>)> {
    let node = &graph.nodes[id];
    let (&Op::AddQ8(clamp), &[Some(a), Some(b), _]) = (node.op()?, &node.operands[..]) else { return None };
    let quant = |id: Id| match graph.nodes[id].value.scales {
        Scales::Constant(scale, zero_point) => Some((scale, zero_point)),
        _ => None,
    };
    let (terms, result @ (scale, zero_point), dtype) = ([quant(a)?, quant(b)?], quant(id)?, node.value.dtype);
    let ratios = terms.map(|(own, _)| own / scale);
    if scale < 0.0 || !ratios.iter().all(|ratio| ORDINARY_RATIOS.contains(ratio)) {
        return None;
    }
    // The power of two that brings the larger ratio just under 2^22.
    let unit =
        (1 << 21) as f32 / f32::from_bits(ratios[0].max(ratios[1]).to_bits() & f32::INFINITY.to_bits());
    let weights = ratios.map(|ratio| (ratio * unit).round_ties_even() as i32);
    let offset = -(weights[0] * terms[0].1 + weights[1] * terms[1].1);

    let mut formula = Formula::default();
    let mut step =
        |function: Function, arguments: [Argument; 2]| formula.push(function, &arguments, I32, I32);
    let products =
        [0, 1].map(|side| step(Function::Mul, [Argument::Operand(side), Argument::integer(weights[side])]));
    let sum = step(Function::Add, products);
    let sum = step(Function::Add, [sum, Argument::integer(offset)]);
    let real = formula.convert(sum, I32, F32);
    let byte = formula.rescale(Function::Quantize, real, (unit, zero_point), dtype);
    if clamp != Clamp::NONE {
        let [low, high] = [clamp.low, clamp.high].map(|bound| quantize_value(bound, dtype, result) as f32);
        formula.clamp(byte, Clamp { low, high }, dtype);
    }
    Some((Map { quant: Some(result), ..Map::new(formula, node.value.shape.clone()) }, vec![a, b]))
}
