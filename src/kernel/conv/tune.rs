//! Chooses a convolution's kernel by timing the likely ones, where the user has asked for that.

use std::collections::HashMap;

use super::{algorithm::Plan, choice, convolution::Convolution, cost, implicit::multiply, self_test};
use crate::{
    error::Result,
    gpu::{Step, Stream},
    kernel::{
        array::{Array, Layout},
        encoding::Encoding,
    },
    op::conv::Choice,
};

/// The cost model was fitted to one GPU. Here it only rules out the plans that it estimates to be this much slower than its best.
const MARGIN: f64 = 4.0;
const SPLITS_TRIED: usize = 2;
/// A smaller gain may be noise, and the default's pipelines are likelier to be shared.
const LEAST_GAIN: f64 = 1.03;

/// The fastest plan on this device, or `default` unless it is being tuned.
pub(super) fn tuned(stream: &Stream, conv: &Convolution<'_>, default: Plan) -> Result<Plan> {
    let Some(winners) =
        stream.tuning.as_ref().filter(|_| conv.choice == Choice::default() && !default.explicit)
    else {
        return Ok(default);
    };
    let (key, caps, problem) = (describe(stream, conv), &self_test::usable_caps(stream), conv.problem());
    let stored =
        winners.get(&key).and_then(|name| choice::plans(caps, problem).find(|plan| plan.to_string() == name));
    if let Some(plan) = stored
        && self_test::is_usable(stream, conv, plan.algorithm)?
    {
        return Ok(plan);
    }

    let estimated = choice::plans(caps, problem).map(|plan| (cost::nanoseconds(caps, problem, plan), plan));
    let mut ranking = Vec::from_iter(estimated);
    ranking.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut plans, mut candidates, stand_ins) =
        (Vec::<Plan>::new(), Vec::new(), StandIns::new(stream, conv)?);
    for &(_, plan) in ranking.iter().take_while(|(estimate, _)| *estimate <= MARGIN * ranking[0].0) {
        let tried = plans.iter().filter(|other| other.algorithm == plan.algorithm).count();
        // A plan that fails here, as when its partial sums find no memory, is left out.
        if tried < SPLITS_TRIED
            && !plans.contains(&plan)
            && self_test::is_usable(stream, conv, plan.algorithm)?
            && let Ok(steps) = stand_ins.steps(stream, conv, plan)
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
fn describe(stream: &Stream, conv: &Convolution<'_>) -> String {
    let shape = conv.shape;
    let axes = Vec::from_iter(shape.window.axes.iter().map(|axis| {
        [axis.input, axis.output, axis.kernel, axis.slide.stride, axis.slide.dilation, axis.slide.pad_before]
    }));
    format!(
        "{} {:?} {} {:?} {:?} {axes:?}{}",
        stream.caps.path,
        [conv.x.dtype, conv.weights.dtype, conv.result_type()].map(|dtype| dtype.stored()),
        stream.pipelines.specializes(),
        [shape.batch, shape.matrices, shape.groups, shape.group_in, shape.group_out],
        shape.window.mode,
        if conv.residual.is_some() { " residual" } else { "" }
    )
}

/// Uninitialized buffers to time the kernels on, since traced operands have no memory. No index depends on their
/// values.
struct StandIns {
    x: Array,
    weights: Array,
    residual: Option<Array>,
    y: Array,
}

impl StandIns {
    fn new(stream: &Stream, conv: &Convolution<'_>) -> Result<Self> {
        let now = &stream.immediate();
        let like = |x: &Array, layout: Layout| Array::allocate(now, x.shape.clone(), x.dtype, layout);
        Ok(Self {
            x: like(conv.x, Layout::ChannelsLast)?,
            // The weights stand in without zero points, so they need no second convolution.
            weights: Array { dtype: conv.weights.dtype.stored(), ..like(conv.weights, Layout::Dense)? },
            residual: conv.residual.map(|residual| like(residual, Layout::ChannelsLast)).transpose()?,
            y: Array::allocate(now, conv.shape.output.clone(), conv.result_type(), Layout::ChannelsLast)?,
        })
    }

    fn steps(&self, stream: &Stream, conv: &Convolution<'_>, plan: Plan) -> Result<Vec<Step>> {
        let identity = Encoding::identity(stream, conv.dtype)?;
        let conv = Convolution {
            x: &self.x,
            weights: &self.weights,
            bias: None,
            lookup: None,
            residual: self.residual.as_ref(),
            encoding: conv.encoding.as_ref().map(|_| identity.clone()),
            last: conv.last.as_ref().map(|(dtype, _)| (*dtype, identity.clone())),
            ..conv.clone()
        };
        let recording = stream.recording();
        multiply(&recording, &conv, plan, self.y.clone())?;

        let (mut steps, mut real) = (recording.take_steps(), HashMap::new());
        steps.iter_mut().try_for_each(|step| stream.give_memory(step, &mut real))?;
        Ok(steps)
    }
}
