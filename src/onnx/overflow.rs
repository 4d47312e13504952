//! The device holds an `int64` as `i32`, and a `double` as `f32`. This makes a result that does not fit an error.
//!
//! Each integer value carries a bound on its magnitude. Where the bounds prove that a node cannot overflow, nothing
//! is added. Otherwise the node runs a second time in `f32`, which cannot wrap, and a check compares the two results.

use std::collections::HashSet;

use super::{
    graph::{Graph, Node},
    ops::Call,
    port::ElementType,
    value::Value,
};
use crate::{Tensor, error::Result};

const INT64_MESSAGE: &str = "an int64 result is beyond the range of the i32 that holds it on the device";
const DOUBLE_MESSAGE: &str = "a double result is beyond the range of the f32 that holds it on the device";

/// A bound on the magnitude of a node's exact result.
enum Bound {
    /// The node only moves or selects values, so its result always fits.
    Selects(f64),
    Computes(f64),
}

fn bound(operator: &str, call: &Call<'_>, result: &Value) -> Option<Bound> {
    let of = |position: usize| call.optional(position).map_or(0.0, Value::magnitude);
    let all = || (0..call.inputs.len()).map(of);
    let shape = call.optional(0).map_or(&[][..], Value::shape);
    let terms = (shape.iter().product::<usize>() / result.elements().max(1)) as f64;
    let longest = shape.iter().copied().max().unwrap_or(1) as f64;
    Some(match operator {
        "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" | "Transpose" | "Slice" | "Split"
        | "Expand" | "Tile" | "Gather" | "GatherElements" | "GatherND" | "Trilu" | "Compress"
        | "ReverseSequence" | "Cast" | "CastLike" => Bound::Selects(of(0)),
        "Concat" | "Min" | "Max" | "Where" | "Clip" | "Range" | "Mod" => {
            Bound::Selects(all().fold(0.0, f64::max))
        }
        "ReduceMin" | "ReduceMax" | "ReduceMean" if terms > 0.0 => Bound::Selects(of(0)),
        "ConstantOfShape" => Bound::Selects(of(1)),
        "ArgMin" | "ArgMax" => Bound::Selects(longest),
        "Add" | "Sub" | "Sum" => Bound::Computes(all().sum()),
        "Mul" => Bound::Computes(of(0) * of(1)),
        "PRelu" => Bound::Computes(of(0) * of(1).max(1.0)),
        "Neg" | "Abs" | "Div" => Bound::Computes(of(0)),
        "Pow" => Bound::Computes(of(0).max(1.0).powf(of(1))),
        "ReduceSum" | "ReduceL1" => Bound::Computes(of(0) * terms),
        "ReduceSumSquare" => Bound::Computes(of(0) * of(0) * terms),
        "ReduceProd" => Bound::Computes(of(0).powf(terms)),
        "CumSum" => Bound::Computes(of(0) * longest),
        "CumProd" => Bound::Computes(of(0).max(1.0).powf(longest)),
        "Exp" | "MatMul" | "Gemm" | "Einsum" | "Scatter" | "ScatterElements" | "ScatterND" => {
            Bound::Computes(f64::INFINITY)
        }
        _ => return None,
    })
}

/// Gives a result its bound, and adds a check if it may not fit the device's type.
pub(super) fn guard(node: &Node, call: &Call<'_>, result: &mut Value) -> Result<()> {
    if result.known().is_some()
        || !matches!(result.ty, ElementType::I32 | ElementType::I64 | ElementType::F64)
    {
        return Ok(());
    }
    match (bound(node.operator.name, call, result), result.ty) {
        (Some(Bound::Computes(_)), ElementType::F64) => check_double(call, result)?,
        (Some(Bound::Selects(most) | Bound::Computes(most)), _) if most <= f64::from(i32::MAX) => {
            result.limit(most)
        }
        (Some(Bound::Computes(_)), ElementType::I64) => check_int64(node, call, result)?,
        _ => {}
    }
    Ok(())
}

fn check_int64(node: &Node, call: &Call<'_>, result: &Value) -> Result<()> {
    let name = node.operator.name;
    let in_floats = |convert: fn(&Tensor) -> Result<Tensor>| {
        let operand = |(position, x): (usize, &Option<&Value>)| {
            let lists_positions = node.operator.host_inputs.contains(&position)
                || (name.starts_with("Scatter") && position == 1);
            x.map(|x| {
                if lists_positions {
                    Ok(x.clone())
                } else {
                    Value::new(ElementType::F32, convert(&x.tensor()?)?)
                }
            })
            .transpose()
        };
        let operands = call.inputs.iter().enumerate().map(operand).collect::<Result<Vec<_>>>()?;
        (node.kernel)(&call.on(operands.iter().map(Option::as_ref)))?[0].tensor()
    };
    // A wrapped result is off by a multiple of 2^32, which is far more than the rounding error of the floats.
    let mut agrees = in_floats(Tensor::dequantize)?.sub(&result.tensor()?)?.abs()?.less(2f32.powi(31))?;
    if matches!(name, "MatMul" | "Gemm" | "Einsum") {
        // That holds for a sum of products only while its terms are small enough.
        agrees = agrees.and(&in_floats(|x| x.dequantize()?.abs())?.abs()?.less(2f32.powi(48))?)?;
    }
    if name == "Pow" {
        // A fractional power comes from a cast, which saturates.
        agrees = agrees.and(&result.tensor()?.not_equal(i32::MAX)?)?;
    }
    call.checks.forbid(&agrees.not()?, INT64_MESSAGE)
}

/// Finite operands must give a finite result.
fn check_double(call: &Call<'_>, result: &Value) -> Result<()> {
    let has_infinity = |x: &Value| x.tensor()?.abs()?.equal(f32::INFINITY)?.max(..);
    let mut operands = call.inputs.iter().flatten().filter(|x| x.ty.is_float());
    let overflows = operands.try_fold(has_infinity(result)?, |flag, x| flag.and(&has_infinity(x)?.not()?))?;
    call.checks.forbid(&overflows, DOUBLE_MESSAGE)
}

/// The inputs that may be saturated at the low end of `i32` without changing any output, and those at the high end. They
/// serve only as the ends of a `Slice` or as a bound of a `Clip`, which exporters set to `INT64_MAX` to mean "none".
pub(super) fn saturable(Graph { inputs, outputs, nodes, .. }: &Graph) -> [Vec<String>; 2] {
    [1, 2].map(|clip_bound: usize| {
        let mut exact: HashSet<&str> = outputs.iter().map(String::as_str).collect();
        for node in nodes.iter().rev() {
            let passes_on = node.outputs.iter().all(|name| !exact.contains(name.as_str()));
            let tolerates = |position: usize| match (node.operator.name, position) {
                ("Slice", 1 | 2 | 4) | ("Shape" | "Size", _) => true,
                ("Clip", _) => position == clip_bound,
                ("Identity" | "Reshape" | "Squeeze" | "Unsqueeze" | "Slice" | "Gather" | "Split", 0)
                | ("Concat", _) => passes_on,
                _ => false,
            };
            let inputs = node.inputs.iter().enumerate().filter(|&(position, _)| !tolerates(position));
            exact.extend(inputs.map(|(_, name)| name.as_str()));
        }
        inputs.iter().filter(|name| !exact.contains(name.as_str())).cloned().collect()
    })
}
