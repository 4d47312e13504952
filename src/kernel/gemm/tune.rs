//! Chooses a layer's kernel by timing the likely ones, where the user has asked for that.

use std::collections::HashMap;

use super::{
    algorithm::Plan, choice, cost, dispatch::Destination, geometry::Geometry, operands::Operands,
    problem::Problem, self_test,
};
use crate::{
    error::Result,
    gpu::{Step, Stream},
    kernel::{
        array::{Array, pitch},
        encoding::Encoding,
    },
    op::layer::Choice,
};

/// The cost model was fitted to one GPU. Here it only rules out the plans that it estimates to be this much slower than its best.
const MARGIN: f64 = 4.0;
const SPLITS_TRIED: usize = 2;
/// A smaller gain may be noise, and the default's pipelines are likelier to be shared.
const LEAST_GAIN: f64 = 1.03;

/// The fastest plan on this device, or `default` unless it is being tuned.
pub(super) fn tuned(
    stream: &Stream,
    geometry: &dyn Geometry,
    operands: &Operands<'_>,
    default: Plan,
) -> Result<Plan> {
    let Some(winners) = stream.tuning.as_ref().filter(|_| operands.layer.choice == Choice::Fastest) else {
        return Ok(default);
    };
    let (caps, problem) =
        (&self_test::usable_caps(stream, geometry.kernels()), &geometry.problem(operands.types()));
    let key = describe(stream, geometry, operands);
    let is_usable = |plan: Plan| self_test::is_usable(stream, geometry, plan.algorithm, problem.is_bytes());
    let stored =
        winners.get(&key).and_then(|name| choice::plans(caps, problem).find(|plan| plan.to_string() == name));
    if let Some(plan) = stored
        && is_usable(plan)?
    {
        return Ok(plan);
    }

    let estimated = choice::plans(caps, problem).map(|plan| (cost::nanoseconds(caps, problem, plan), plan));
    let mut ranking = Vec::from_iter(estimated);
    ranking.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut plans, mut candidates, stand_ins) =
        (Vec::<Plan>::new(), Vec::new(), StandIns::new(stream, operands, problem)?);
    for &(_, plan) in ranking.iter().take_while(|(estimate, _)| *estimate <= MARGIN * ranking[0].0) {
        let tried = plans.iter().filter(|other| other.algorithm == plan.algorithm).count();
        // A plan that fails here, as when its partial sums find no memory, is left out.
        if tried < SPLITS_TRIED
            && !plans.contains(&plan)
            && is_usable(plan)?
            && let Ok(steps) = stand_ins.steps(stream, geometry, operands, plan)
        {
            plans.push(plan);
            candidates.push(steps);
        }
    }
    let times = if plans.len() > 1 { stream.replayer.benchmark(&candidates)? } else { Vec::new() };
    let score = |(plan, time): (Plan, Option<std::time::Duration>)| {
        log::debug!("{key}: {plan} takes {time:?}");
        Some((time?.as_secs_f64() * if plan == default { 1.0 } else { LEAST_GAIN }, plan))
    };
    let best = plans.into_iter().zip(times).filter_map(score).min_by(|a, b| a.0.total_cmp(&b.0));
    let winner = best.map_or(default, |(_, plan)| plan);
    winners.insert(&key, &winner.to_string());
    Ok(winner)
}

/// The key of a tuning result: all that a kernel's speed depends on.
fn describe(stream: &Stream, geometry: &dyn Geometry, operands: &Operands<'_>) -> String {
    format!(
        "{} {:?} {} {}{}",
        stream.caps.path,
        [operands.x.dtype, operands.weights.dtype, operands.result_type()].map(|dtype| dtype.stored()),
        stream.pipelines.specializes(),
        geometry.describe(),
        if operands.residual.is_some() { " residual" } else { "" }
    )
}

/// Uninitialized buffers to time the kernels on, since traced operands have no memory. No index depends on their
/// values.
struct StandIns {
    x: Array,
    weights: Array,
    residual: Option<Array>,
    y: Destination,
}

impl StandIns {
    fn new(stream: &Stream, operands: &Operands<'_>, problem: &Problem) -> Result<Self> {
        let now = &stream.immediate();
        let like = |x: &Array| Array::allocate(now, x.shape.clone(), x.dtype.stored(), x.layout);
        let (dtype, rows) =
            (operands.result_type(), problem.image.map_or(problem.rows, |image| image.pixels));
        let pitch = pitch(dtype, problem.out_channels());
        let buffer = now.allocate(rows as u64 * (pitch * dtype.size_in_bytes()) as u64)?;
        // The kernel reads a residual with the pitch that it writes with.
        let residual = |residual: &Array| Array { buffer: buffer.clone(), ..residual.clone().encoded(None) };
        Ok(Self {
            x: like(operands.x)?,
            weights: like(operands.weights)?,
            residual: operands.residual.map(residual),
            y: Destination::new(now.allocate(buffer.bytes())?, pitch),
        })
    }

    fn steps(
        &self,
        stream: &Stream,
        geometry: &dyn Geometry,
        operands: &Operands<'_>,
        plan: Plan,
    ) -> Result<Vec<Step>> {
        let identity = Encoding::identity(stream, operands.layer.dtype)?;
        let operands = Operands {
            x: &self.x,
            weights: &self.weights,
            bias: None,
            lookup: None,
            residual: self.residual.as_ref(),
            encoding: operands.encoding.as_ref().map(|_| identity.clone()),
            last: operands.last.as_ref().map(|(dtype, _)| (*dtype, identity.clone())),
            layer: operands.layer,
        };
        let recording = stream.recording();
        geometry.multiply(&recording, &operands, plan, &self.y)?;

        let (mut steps, mut real) = (recording.take_steps(), HashMap::new());
        steps.iter_mut().try_for_each(|step| stream.give_memory(step, &mut real))?;
        Ok(steps)
    }
}
