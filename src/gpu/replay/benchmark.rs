//! Times candidate lists of dispatches against each other, on pipelines that are thrown away afterwards.

use std::time::Duration;

use crate::{
    error::Result,
    gpu::{
        pipeline::Pipelines,
        queue::{Queue, batch::MAX_DISPATCHES, encode::Bound, step::Step},
    },
    platform::time::Instant,
};

/// A sample repeats its candidate for about this long.
const SAMPLE: Duration = Duration::from_millis(1);
const MOST_REPEATS: usize = 32;
/// Each round samples every candidate once, so that a change in the GPU's clock rate affects them alike.
const FEWEST_ROUNDS: usize = 3;
const SHORTEST_BENCHMARK: Duration = Duration::from_millis(100);

pub(super) fn best_times(
    queue: &Queue,
    pipelines: &Pipelines,
    candidates: &[Vec<Step>],
) -> Result<Vec<Option<Duration>>> {
    let mut compiled =
        pipelines.compile_uncached(candidates.iter().flatten().map(|step| &step.key)).into_iter();
    let bind = |steps: &Vec<Step>| {
        let own = Vec::from_iter(compiled.by_ref().take(steps.len()));
        let Ok(own) = own.into_iter().collect::<Result<Vec<_>>>() else { return Ok(None) };
        let bound =
            steps.iter().zip(&own).map(|(step, pipeline)| queue.bind(step, &step.buffers, pipeline, None));
        bound.collect::<Result<Vec<_>>>().map(Some)
    };
    let bound = candidates.iter().map(bind).collect::<Result<Vec<_>>>()?;

    let (mut best, start, mut rounds) = (vec![None; candidates.len()], Instant::now(), 0);
    while rounds < FEWEST_ROUNDS || start.elapsed() < SHORTEST_BENCHMARK {
        for (best, dispatches) in best.iter_mut().zip(&bound) {
            *best = dispatches.as_ref().map(|dispatches| sample(queue, dispatches, *best)).transpose()?;
        }
        rounds += 1;
    }
    Ok(best)
}

/// Times the dispatches once more, and returns the best time so far.
fn sample(queue: &Queue, dispatches: &[Bound], best: Option<Duration>) -> Result<Duration> {
    let wanted = best.map_or(1, |best| SAMPLE.div_duration_f64(best) as usize);
    let repeats = wanted.clamp(1, MOST_REPEATS.min(MAX_DISPATCHES / dispatches.len()).max(1));
    let repeated = dispatches.iter().cycle().take(repeats * dispatches.len()).cloned().collect();
    let passes = queue.time_passes(repeated, usize::MAX)?;
    let time =
        passes.iter().map(|pass| pass.end.saturating_sub(pass.start)).sum::<Duration>() / repeats as u32;
    Ok(best.map_or(time, |best| best.min(time)))
}
