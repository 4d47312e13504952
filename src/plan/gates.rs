//! Moves an activation of the form `x * curve(..)`, such as GELU, into the `f32` layer before it.
//!
//! Exporters spell these in many orders, and with the constants in many places. So this pass does not match steps. It expands a
//! formula into a polynomial plus a polynomial times a curve, and looks at the coefficients.

use super::graph::Graph;
use crate::{
    dtype::DType,
    op::{
        Op,
        activation::{Curve, Gate},
        formula::{Argument, Formula, Function, Step},
        layer::PostOp,
    },
};

pub(super) fn fuse_gates(mut graph: Graph) -> Graph {
    let uses = graph.uses();
    for id in 0..graph.nodes.len() {
        let node = &graph.nodes[id];
        let (Some(Op::Map(map)), Some(producer)) = (node.op(), node.ids().next()) else { continue };
        let earlier = &graph.nodes[producer];
        let is_only_user =
            node.ids().all(|operand| operand == producer) && uses[producer] == node.ids().count();
        let is_free = |op: &&Op| {
            op.layer().is_some_and(|layer| (layer.dtype, layer.post_op) == (DType::F32, PostOp::None))
        };
        if is_only_user
            && node.value == earlier.value
            && let Some(op) = earlier.op().filter(is_free)
            && let Some(gate) = as_gate(&map.formula)
        {
            let (mut op, operands) = (op.clone(), earlier.operands.clone());
            op.layer_mut().into_iter().for_each(|layer| layer.post_op = PostOp::Gate(gate));
            graph.fuse([id, producer], op, operands);
        }
    }
    graph
}

/// The gate that a formula computes, if all of its operands are the same `x`.
fn as_gate(formula: &Formula) -> Option<Gate> {
    let mut results = Vec::new();
    for step in &formula.steps {
        results.push(expand(step, &results)?);
    }
    let Expansion { plain, curved: Some(([0.0, factor, 0.0, 0.0], (curve, [a, b, 0.0, c]))) } =
        results.pop()?
    else {
        return None;
    };
    // A reciprocal such as 1/6 has been rounded to an `f32`.
    let is_gate = plain == ZERO && (factor - 1.0).abs() <= f32::EPSILON.into();
    let suits_curve = curve != Curve::Normal || (a == 0.0 && b != 0.0 && c == 0.0);
    let terms = [a, b, c].map(|term| term as f32);
    (is_gate && suits_curve && terms.iter().all(|&term| term == 0.0 || term.is_normal()))
        .then_some(Gate { curve, terms })
}

/// The coefficients of 1, x, x² and x³.
type Cubic = [f64; 4];

const ZERO: Cubic = [0.0; 4];

fn add(p: Cubic, q: Cubic) -> Cubic {
    std::array::from_fn(|power| p[power] + q[power])
}

/// `None` if the degree passes 3.
fn multiply(p: Cubic, q: Cubic) -> Option<Cubic> {
    let mut product = ZERO;
    for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))).filter(|&(i, j)| p[i] * q[j] != 0.0) {
        *product.get_mut(i + j)? += p[i] * q[j];
    }
    Some(product)
}

/// `plain + factor * curve(argument)`
#[derive(Clone, Copy)]
struct Expansion {
    plain: Cubic,
    /// `(factor, (curve, argument))`
    curved: Option<(Cubic, (Curve, Cubic))>,
}

impl Expansion {
    fn number(value: f64) -> Self {
        Self { plain: [value, 0.0, 0.0, 0.0], curved: None }
    }

    fn as_number(self) -> Option<f64> {
        matches!(self, Self { plain: [_, 0.0, 0.0, 0.0], curved: None }).then_some(self.plain[0])
    }

    fn plus(self, other: Self) -> Option<Self> {
        let sum = Self { plain: add(self.plain, other.plain), curved: self.curved.or(other.curved) };
        (self.curved.is_none() || other.curved.is_none()).then_some(sum)
    }

    fn times(self, other: Self) -> Option<Self> {
        let curved = match (self.curved, other.curved) {
            (None, None) => None,
            (Some((factor, curve)), None) => Some((multiply(factor, other.plain)?, curve)),
            (None, Some(_)) => return other.times(self),
            (Some(_), Some(_)) => return None,
        };
        Some(Self { plain: multiply(self.plain, other.plain)?, curved })
    }

    /// `slope * self + offset`
    fn affine(self, slope: f64, offset: f64) -> Option<Self> {
        self.times(Self::number(slope))?.plus(Self::number(offset))
    }

    fn through(self, curve: Curve) -> Option<Self> {
        self.curved
            .is_none()
            .then_some(Self { plain: ZERO, curved: Some((Self::number(1.0).plain, (curve, self.plain))) })
    }
}

/// A step's result, given those of the `earlier` steps.
fn expand(step: &Step, earlier: &[Expansion]) -> Option<Expansion> {
    let argument = |position: usize| match *step.arguments.get(position)? {
        _ if step.integers || step.result != DType::F32 => None,
        Argument::Operand(_) => Some(Expansion { plain: [0.0, 1.0, 0.0, 0.0], curved: None }),
        Argument::Step(index) => Some(earlier[index]),
        Argument::Constant(bits) => Some(f32::from_bits(bits))
            .filter(|value| value.is_finite())
            .map(|value| Expansion::number(value.into())),
    };
    let (x, number) = (argument(0)?, |position: usize| argument(position)?.as_number());
    let cube = || x.times(x)?.times(x);
    match step.function {
        Function::Add => x.plus(argument(1)?),
        Function::Mul => x.times(argument(1)?),
        Function::Div => x.affine(number(1).filter(|&divisor| divisor != 0.0)?.recip(), 0.0),
        Function::Pow if number(1)? == 2.0 => x.times(x),
        Function::Pow if number(1)? == 3.0 => cube(),
        Function::Erf => x.affine(std::f64::consts::SQRT_2, 0.0)?.through(Curve::Normal)?.affine(2.0, -1.0),
        Function::Tanh => x.affine(2.0, 0.0)?.through(Curve::Sigmoid)?.affine(2.0, -1.0),
        Function::Sigmoid => x.through(Curve::Sigmoid),
        Function::HardSigmoid => x.affine(number(1)?, number(2)?)?.through(Curve::Ramp),
        Function::Clamp if number(1)? == 0.0 && number(2)? > 0.0 => {
            x.affine(number(2)?.recip(), 0.0)?.through(Curve::Ramp)?.affine(number(2)?, 0.0)
        }
        Function::Gelu => x.times(x.through(Curve::Normal)?),
        Function::GeluTanh => {
            let inner =
                cube()?.affine(0.044_715, 0.0)?.plus(x)?.affine((8.0 / std::f64::consts::PI).sqrt(), 0.0)?;
            x.times(inner.through(Curve::Sigmoid)?)
        }
        Function::Silu => x.times(x.through(Curve::Sigmoid)?),
        Function::HardSwish => x.times(x.affine(1.0 / 6.0, 0.5)?.through(Curve::Ramp)?),
        _ => None,
    }
}
