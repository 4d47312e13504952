//! Runs a model's nodes in order, on whatever its inputs are: tensors, traced tensors or host values.

use std::collections::HashMap;

use super::{
    graph::Node,
    ops::{Call, Output},
    value::Value,
};
use crate::{
    Device,
    error::{Error, Result, bail},
};

pub(super) type Values = HashMap<String, Value>;

/// Adds the node's results to `values`. What it reads is there or in `constants`.
pub(super) fn evaluate(device: &Device, node: &Node, constants: &Values, values: &mut Values) -> Result<()> {
    let results =
        results(device, node, |name| values.get(name).or_else(|| constants.get(name))).map_err(|error| {
            Error::new(
                error.kind(),
                format_args!(
                    "{} node {:?}: {}",
                    node.operator.name,
                    node.name,
                    error.to_string().trim_start_matches("tensor8: ")
                ),
            )
        })?;
    values.extend(node.outputs.iter().cloned().zip(results).filter(|(name, _)| !name.is_empty()));
    Ok(())
}

fn results<'a>(
    device: &'a Device,
    node: &Node,
    find: impl Fn(&str) -> Option<&'a Value>,
) -> Result<Vec<Value>> {
    let output = node
        .requantize
        .as_ref()
        .and_then(|last| Some(Output::new(find(&last.scale)?, find(&last.zero_point)?, last.bounds)))
        .transpose()?;
    let call = Call { device, inputs: node.inputs.iter().map(|name| find(name)).collect(), output };
    let mut results = (node.kernel)(&call)?;
    if results.len() < node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1) {
        bail!(Format, "it has {} results for {} outputs", results.len(), node.outputs.len());
    }
    if let Some(output) = &call.output {
        results = results.iter().map(|result| output.finish(result)).collect::<Result<_>>()?;
    }
    Ok(results.into_iter().map(|result| result.named(&node.name)).collect())
}
