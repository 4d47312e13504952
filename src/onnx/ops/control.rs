//! Control flow.

use super::{Kernel, Operator, operator::op};
use crate::{
    error::{Result, bail},
    onnx::attributes::Attributes,
};

pub(super) const OPERATORS: &[Operator] = &[op("If", conditional).outputs(usize::MAX).since(1)];

/// This only checks the node. A branch is a graph of its own, which runs between two programs and is never traced.
fn conditional(attributes: &mut Attributes) -> Result<Kernel> {
    for name in ["then_branch", "else_branch"] {
        let Some(branch) = attributes.graph(name) else { bail!(Unsupported, "no attribute {name}") };
        if branch.output.len() != attributes.outputs.len() {
            bail!(
                Unsupported,
                "{name} with {} results for {} outputs",
                branch.output.len(),
                attributes.outputs.len()
            );
        }
    }
    Ok(Box::new(|_| bail!(InvalidArgument, "a branch cannot be traced")))
}
