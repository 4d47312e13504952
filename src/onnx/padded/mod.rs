//! Traces nodes once for a whole [`Bucket`] of lengths, on tensors that are padded to its capacity.
//!
//! Each node is also evaluated, without data, at the bucket's two ends. That checks it there, and shows how its results' sizes
//! grow with the length. The rules admit only nodes for which that growth is linear in between. The program gets the
//! shortfall, the capacity less the length, as an input, and computes from it whatever depends on the length.
//!
//! Padding repeats the last real position of its axis. So it holds no NaN or stray index of its own, and changes no
//! minimum, maximum or quantization range. Only sums and softmaxes must mask it.

mod arithmetic;
mod inputs;
mod length;
mod mixing;
mod moving;
mod operand;
mod rules;
mod step;

use std::collections::HashMap;

pub(super) use inputs::{pad, specs};
use length::Length;
pub(super) use operand::Growth;
use operand::{Fill, Operand};
use step::{Step, refuse};

use super::{
    checks::Checks,
    evaluate::{Values, evaluate, find},
    graph::Node,
    lengths::{Bucket, Input, Signature},
    port::ElementType,
    value::Value,
};
use crate::{Device, Tensor, error::Result, tensor::program::stand_ins};

pub(super) struct Scope<'a> {
    device: &'a Device,
    constants: &'a Values,
    checks: &'a Checks,
    length: Length,
    /// The exact values at the shortest length, and at the capacity.
    ends: [Values; 2],
    padded: HashMap<String, Operand>,
    /// Whether padded rows meet weights. If not, as in a decoder's step, padding adds little work.
    pub pads_layers: bool,
}

impl<'a> Scope<'a> {
    /// `inputs` has a traced tensor for each of the [`specs`] at the capacity.
    pub fn new(
        (device, constants, checks): (&'a Device, &'a Values, &'a Checks),
        names: &[&String],
        bucket: &Bucket,
        inputs: &[Tensor],
    ) -> Result<Self> {
        let named = |signature: &Signature, traced: &[Tensor]| {
            let mut traced = traced.iter().cloned();
            let value = |Input { ty, shape, known }| match known {
                Some(numbers) => Value::host(device, ty, &shape, numbers),
                None => Value::new(ty, traced.next().expect("each input has a tensor")),
            };
            let values = signature.inputs().map(value).collect::<Result<Vec<_>>>()?;
            Ok(Vec::from_iter(names.iter().map(|&name| name.clone()).zip(values)))
        };
        let exact = |signature: &Signature| -> Result<Values> {
            Ok(Values::from_iter(named(signature, &stand_ins(&specs(device, signature))?)?))
        };
        let length = Length { span: bucket.span as i64, shortfall: inputs[inputs.len() - 1].clone() };
        let ends = [exact(&bucket.shortest)?, exact(&bucket.longest)?];
        let mut scope =
            Self { device, constants, checks, length, ends, padded: HashMap::new(), pads_layers: false };
        scope.insert(named(&bucket.longest, inputs)?, Fill::Copies)?;
        Ok(scope)
    }

    /// Fails if the node cannot run on padded operands, or fails at an end of the bucket.
    pub fn evaluate(&mut self, node: &Node) -> Result<()> {
        for exact in &mut self.ends {
            exact.extend(evaluate(self.device, node, [exact, self.constants], &Checks::default())?);
        }
        let operand = |name: &String| (!name.is_empty()).then(|| self.operand(name)).transpose();
        let operands = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let is_matrix =
            |name: &String| self.constants.get(name).is_some_and(|x| x.shape().len() > 1 && !x.is_single());
        if operands.iter().take(1).flatten().any(Operand::is_padded) && node.inputs.iter().any(is_matrix) {
            self.pads_layers = true;
        }

        let Some(first) = node.outputs.iter().find(|name| !name.is_empty()) else { return Ok(()) };
        let [shortest, longest] = self.exact(first)?;
        let step = Step {
            node,
            operands,
            result: Operand::exact(longest, Growth::of_shape(shortest, longest, self.length.span)?),
            length: &self.length,
            device: self.device,
            scopes: [&self.ends[1], self.constants],
            checks: self.checks,
        };
        let (results, fill) = rules::apply(&step)?;
        self.insert(results, fill)
    }

    /// A value at the capacity, whose padding may hold anything, and how it grows. One that the host knows in an exact
    /// trace may be `needed_by_host`, and must then be known here too.
    pub fn output(&self, name: &str, needed_by_host: bool) -> Result<(Value, Growth)> {
        let output = self.operand(name)?;
        let [is_known, was_known] = [&output.value, self.exact(name)?[1]].map(|x| x.known().is_some());
        if needed_by_host && if is_known { output.is_padded() } else { was_known } {
            return refuse(format_args!("the host needs {name:?}"));
        }
        Ok((if needed_by_host { output.value.clone() } else { output.as_data(&self.length)? }, output.growth))
    }

    fn exact(&self, name: &str) -> Result<[&Value; 2]> {
        Ok([find(name, [&self.ends[0], self.constants])?, find(name, [&self.ends[1], self.constants])?])
    }

    fn operand(&self, name: &str) -> Result<Operand> {
        match self.padded.get(name) {
            Some(operand) => Ok(operand.clone()),
            None => find(name, [self.constants; 2]).map(|x| Operand::exact(x, Growth::none(x))),
        }
    }

    fn insert(&mut self, results: Vec<(String, Value)>, fill: Fill) -> Result<()> {
        for (name, value) in results {
            let [shortest, longest] = self.exact(&name)?;
            let mut growth = Growth::of_shape(shortest, longest, self.length.span)?;
            if value.shape() != longest.shape() {
                return refuse(format_args!("{name:?} has another shape when it is padded"));
            }
            let is_wide = |x: &Value| {
                x.ty == ElementType::I64 && x.known().is_some() && x.magnitude() > i32::MAX.into()
            };
            if value.known().is_none() && [shortest, longest].into_iter().any(is_wide) {
                return refuse(format_args!("{name:?} is too large for the device to compute"));
            }
            if value.known().is_some() && growth.axes.iter().all(|&slope| slope == 0) {
                growth.add_numbers(shortest, longest, self.length.span)?;
            }
            self.padded.insert(name, Operand { value, growth, fill });
        }
        Ok(())
    }
}
