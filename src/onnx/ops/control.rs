//! Control flow. A subgraph runs between two programs and is never traced, so these entries only check their nodes.

use super::{Kernel, Operator, operator::op};
use crate::{
    error::{Result, bail},
    onnx::{attributes::Attributes, lower::OPERANDS},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("If", untraced).outputs(usize::MAX).since(1),
    op("Loop", untraced).outputs(usize::MAX).since(1),
    op("Scan", untraced).outputs(usize::MAX).note("from opset 9"),
];

fn untraced(_: &mut Attributes) -> Result<Kernel> {
    Ok(Box::new(|_| bail!(InvalidArgument, "a subgraph cannot be traced")))
}

/// How a node runs its subgraphs.
pub(in crate::onnx) enum Control {
    If,
    /// The node's first `operands` inputs are the trip count, the condition and the carried values.
    Loop {
        operands: usize,
    },
    /// The node's inputs are the carried values and then the scanned ones, and so are its outputs.
    Scan {
        carried: usize,
        inputs: Vec<Scanned>,
        outputs: Vec<Scanned>,
    },
}

#[derive(Clone, Copy)]
pub(in crate::onnx) struct Scanned {
    pub axis: i64,
    pub reversed: bool,
}

impl Control {
    /// `None` for an operator without subgraphs.
    pub fn read(operator: &str, attributes: &mut Attributes) -> Result<Option<Self>> {
        let results = attributes.outputs.len();
        let mut body =
            |name: &str, expected: usize| match attributes.graph(name).map(|graph| graph.output.len()) {
                Some(count) if count == expected => Ok(()),
                Some(count) => bail!(Unsupported, "{name} with {count} results for {results} outputs"),
                None => bail!(Unsupported, "no attribute {name}"),
            };
        match operator {
            "If" => {
                return body("then_branch", results)
                    .and(body("else_branch", results))
                    .map(|()| Some(Self::If));
            }
            "Loop" => body("body", results + 1)?,
            "Scan" => body("body", results)?,
            _ => return Ok(None),
        }
        let Ok(Some(operands)) = attributes.size(OPERANDS) else { bail!(Unsupported, "the form of opset 8") };
        let scanned = if operator == "Loop" { 2 } else { attributes.size("num_scan_inputs")?.unwrap_or(0) };
        let Some(carried) =
            operands.checked_sub(scanned).filter(|&carried| scanned > 0 && carried <= results)
        else {
            bail!(
                Unsupported,
                "{operands} inputs, of which {scanned} are not carried, for {results} outputs"
            );
        };
        if operator == "Loop" {
            return Ok(Some(Self::Loop { operands }));
        }
        let mut side = |name: &str, count: usize| {
            let [axes, directions] = ["axes", "directions"]
                .map(|list| attributes.filled(&format!("scan_{name}_{list}")).unwrap_or(vec![0; count]));
            if [axes.len(), directions.len()] != [count; 2] {
                bail!(Unsupported, "axes {axes:?} and directions {directions:?} for {count} scanned {name}s");
            }
            Ok(axes
                .into_iter()
                .zip(directions)
                .map(|(axis, direction)| Scanned { axis, reversed: direction != 0 })
                .collect())
        };
        Ok(Some(Self::Scan {
            carried,
            inputs: side("input", scanned)?,
            outputs: side("output", results - carried)?,
        }))
    }

    /// The attributes that hold the subgraphs, and how many inputs the file declares for each.
    pub fn subgraphs(&self) -> (&'static [&'static str], usize) {
        match self {
            Self::If => (&["then_branch", "else_branch"], 0),
            Self::Loop { operands } => (&["body"], *operands),
            Self::Scan { carried, inputs, .. } => (&["body"], carried + inputs.len()),
        }
    }
}
