//! Settles the plan for a layer: the fastest, or a forced one, among the kernels that are right on this driver.

use super::{
    algorithm::Plan,
    choice,
    geometry::Geometry,
    operands::Operands,
    self_test::{is_usable, usable_caps},
    tune::tuned,
};
use crate::{error::Result, gpu::Stream, op::layer::Choice};

/// The plan that the cost model or a test picks, and its estimate in nanoseconds.
pub(in crate::kernel) fn estimated(
    stream: &Stream,
    geometry: &dyn Geometry,
    operands: &Operands<'_>,
) -> Result<(f64, Plan)> {
    let problem = &geometry.problem(operands.types());
    loop {
        let caps = &usable_caps(stream, geometry.kernels());
        let (time, plan) = match operands.layer.choice {
            Choice::Fastest | Choice::Im2col => choice::fastest(caps, problem)?,
            #[cfg(feature = "__internals")]
            Choice::Forced { candidate, splits } => {
                (0.0, Plan { algorithm: choice::candidates(caps, problem)[candidate], splits })
            }
        };
        if is_usable(stream, geometry, plan.algorithm, problem.is_bytes())? {
            return Ok((time, plan));
        }
    }
}

/// That plan, or a faster one that tuning has found.
pub(in crate::kernel) fn best(
    stream: &Stream,
    geometry: &dyn Geometry,
    operands: &Operands<'_>,
) -> Result<Plan> {
    tuned(stream, geometry, operands, estimated(stream, geometry, operands)?.1)
}
