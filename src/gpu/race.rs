//! Times rival lists of dispatches against each other, on pipelines that are thrown away afterwards.

use std::time::{Duration, Instant};

use super::{
    Buffer, Gpu, Step,
    batch::{Bindings, MAX_DISPATCHES, Pending},
};
use crate::error::Result;

/// A sample repeats its work for about this long.
const SAMPLE: Duration = Duration::from_millis(1);
const MOST_REPEATS: usize = 32;
/// Rivals take turns, so that a changing clock treats them alike.
const FEWEST_ROUNDS: usize = 3;
const SHORTEST_RACE: Duration = Duration::from_millis(100);

impl Gpu {
    /// The best time of each rival, or `None` for one that does not compile. Their buffers are real.
    pub fn race(&self, candidates: &[Vec<Step>]) -> Result<Vec<Option<Duration>>> {
        let mut compiled =
            self.pipelines.compile_apart(&Vec::from_iter(candidates.iter().flatten())).into_iter();
        let pipelines = Vec::from_iter(
            candidates.iter().map(|steps| Vec::from_iter(compiled.by_ref().take(steps.len()))),
        );
        let sample = |candidate: usize, best: Option<Duration>| {
            let steps = &candidates[candidate];
            let wanted = best.map_or(1, |best| SAMPLE.div_duration_f64(best) as usize);
            let repeats = wanted.clamp(1, MOST_REPEATS.min(MAX_DISPATCHES / steps.len()).max(1));
            let mut dispatches = Vec::new();
            for (step, pipeline) in
                steps.iter().zip(&pipelines[candidate]).cycle().take(repeats * steps.len())
            {
                let Ok(pipeline) = pipeline else { return Ok(None) };
                let spans = step.buffers().map(Buffer::span).collect::<Result<_>>()?;
                dispatches.push(Pending::new(step, pipeline.clone(), Bindings::Loose(None, spans)));
            }
            let laps = self.time_apart(dispatches, usize::MAX)?;
            let time =
                laps.iter().map(|lap| lap.end.saturating_sub(lap.start)).sum::<Duration>() / repeats as u32;
            Ok(Some(best.map_or(time, |best| best.min(time))))
        };

        let (mut best, start) = (vec![None; candidates.len()], Instant::now());
        for round in 0.. {
            if round >= FEWEST_ROUNDS && start.elapsed() > SHORTEST_RACE {
                break;
            }
            best = best
                .into_iter()
                .enumerate()
                .map(|(candidate, best)| sample(candidate, best))
                .collect::<Result<_>>()?;
        }
        Ok(best)
    }
}
