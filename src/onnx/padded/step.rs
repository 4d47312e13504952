//! One node, as the rules see it.

use std::fmt::Display;

use super::{
    length::Length,
    operand::{Fill, Operand},
};
use crate::{
    Device,
    error::{Result, bail},
    onnx::{
        checks::Checks,
        evaluate::{Values, evaluate_on},
        graph::Node,
        value::Value,
    },
};

/// The results of a node by name, and what their padding holds.
pub(super) type Results = (Vec<(String, Value)>, Fill);

pub(super) struct Step<'a> {
    pub node: &'a Node,
    pub operands: Vec<Option<Operand>>,
    /// The node's first result in an exact trace at the capacity.
    pub result: Operand,
    pub length: &'a Length,
    pub device: &'a Device,
    /// Where the quantization that follows the node is found.
    pub scopes: [&'a Values; 2],
    pub checks: &'a Checks,
}

/// Gives up on padding. Each length then gets a program of its own.
pub(super) fn refuse<T>(reason: impl Display) -> Result<T> {
    bail!(Unsupported, "{reason}")
}

impl Step<'_> {
    pub fn refuse<T>(&self, reason: &str) -> Result<T> {
        refuse(format_args!("{}: {reason}", self.node.place()))
    }

    pub fn optional(&self, position: usize) -> Option<&Operand> {
        self.operands.get(position)?.as_ref()
    }

    pub fn input(&self, position: usize) -> Result<&Operand> {
        self.optional(position).map_or_else(|| self.refuse("it lacks an input"), Ok)
    }

    /// The operands as they are.
    pub fn raw(&self) -> Vec<Option<Value>> {
        self.operands.iter().map(|x| Some(x.as_ref()?.value.clone())).collect()
    }

    /// The operands [with copies](Operand::with_copies). Those that the host reads keep their numbers at the capacity.
    pub fn prepared(&self) -> Result<Vec<Option<Value>>> {
        let prepare = |position: usize, x: &Operand| match self.node.operator.host_inputs.contains(&position)
        {
            true => Ok(x.value.clone()),
            false => x.with_copies(self.length),
        };
        self.operands
            .iter()
            .enumerate()
            .map(|(at, x)| x.as_ref().map(|x| prepare(at, x)).transpose())
            .collect()
    }

    /// Runs the node's own kernel.
    pub fn run(&self, operands: &[Option<Value>]) -> Result<Vec<(String, Value)>> {
        let operands = operands.iter().map(Option::as_ref).collect();
        evaluate_on(self.device, self.node, operands, self.scopes, self.checks)
    }

    /// Runs that on the [prepared](Self::prepared) operands, of which one is replaced or added.
    pub fn run_with(&self, position: usize, x: Value) -> Result<Vec<(String, Value)>> {
        let mut operands = self.prepared()?;
        operands.resize(operands.len().max(position + 1), None);
        operands[position] = Some(x);
        self.run(&operands)
    }

    /// The result of a node that a rule has computed without its kernel.
    pub fn give(&self, y: Value) -> Result<Results> {
        if self.node.requantize.is_some() {
            return self.refuse("a quantization has joined it");
        }
        Ok((vec![(self.node.outputs[0].clone(), y.named(&self.node.name))], Fill::Copies))
    }
}
