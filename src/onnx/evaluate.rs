//! Runs one node on whatever its inputs are: tensors, traced tensors or host values.

use std::collections::HashMap;

use super::{
    checks::Checks,
    graph::Node,
    ops::{Call, Output},
    overflow,
    value::Value,
};
use crate::{
    Device,
    error::{Error, Result, bail},
};

pub(super) type Values = HashMap<String, Value>;

fn lookup<'a>(name: &str, scopes: [&'a Values; 2]) -> Option<&'a Value> {
    scopes.iter().find_map(|scope| scope.get(name))
}

pub(super) fn find<'a>(name: &str, scopes: [&'a Values; 2]) -> Result<&'a Value> {
    lookup(name, scopes).map_or_else(|| bail!(Format, "nothing defines {name:?}"), Ok)
}

/// The node's results. What it reads is in `values` or in `constants`.
pub(super) fn evaluate(
    device: &Device,
    node: &Node,
    [values, constants]: [&Values; 2],
    checks: &Checks,
) -> Result<Vec<(String, Value)>> {
    let operands = node.inputs.iter().map(|name| lookup(name, [values, constants])).collect();
    evaluate_on(device, node, operands, [values, constants], checks)
}

/// As [`evaluate`], with these operands in place of the node's inputs.
pub(super) fn evaluate_on<'a>(
    device: &'a Device,
    node: &Node,
    operands: Vec<Option<&'a Value>>,
    scopes: [&Values; 2],
    checks: &'a Checks,
) -> Result<Vec<(String, Value)>> {
    let place = node.place();
    let results = checks.at(&place, || results(device, node, operands, scopes, checks));
    let results = results.map_err(|error| {
        Error::new(
            error.kind(),
            format_args!("{place}: {}", error.to_string().trim_start_matches("tensor8: ")),
        )
    })?;
    Ok(node.outputs.iter().cloned().zip(results).filter(|(name, _)| !name.is_empty()).collect())
}

fn results<'a>(
    device: &'a Device,
    node: &Node,
    inputs: Vec<Option<&'a Value>>,
    scopes: [&Values; 2],
    checks: &'a Checks,
) -> Result<Vec<Value>> {
    let find = |name: &str| lookup(name, scopes);
    let output = node
        .requantize
        .as_ref()
        .and_then(|last| Some(Output::new(find(&last.scale)?, find(&last.zero_point)?, last.bounds)))
        .transpose()?;
    let call = Call { device, inputs, output, checks };
    let mut results = (node.kernel)(&call)?;
    if results.len() < node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1) {
        bail!(Format, "it has {} results for {} outputs", results.len(), node.outputs.len());
    }
    results.iter_mut().try_for_each(|result| overflow::guard(node, &call, result))?;
    if let Some(output) = &call.output {
        results[0] = output.finish(&results[0])?;
    }
    Ok(results.into_iter().map(|result| result.named(&node.name)).collect())
}
