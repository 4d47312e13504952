//! Cuts a program's dispatches into chunks, each of which becomes one command buffer.
//!
//! The GPU starts on the first chunk while the host submits the next. A chunk that binds none of a run's inputs
//! and outputs is the same in every run, so it can be encoded before the run is called.

use std::ops::Range;

use crate::gpu::queue::encode::within_budget;

pub(crate) fn knob(name: &str, default: usize) -> usize {
    static ALL: std::sync::LazyLock<Vec<(String, String)>> =
        std::sync::LazyLock::new(|| std::env::vars().filter(|(name, _)| name.starts_with("T8_")).collect());
    ALL.iter().find(|(own, _)| own == name).map_or(default, |(_, value)| value.parse().unwrap())
}

pub(super) fn should_submit([submitted, queued, total]: [usize; 3], unencoded: usize) -> bool {
    let (waiting, left) = (queued - submitted, total - queued);
    let last = knob("T8_LAST", 0);
    unencoded >= 16
        || (waiting >= FEWEST_FIXED
            && left >= FEWEST_FIXED
            && (waiting >= knob("T8_GROW", 4) * submitted || (left <= last && total - submitted > 2 * last)))
        || (left == 0 && waiting >= knob("T8_HOLD", 8))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Chunk {
    pub dispatches: Range<usize>,
    /// Whether all of its bindings are the same in every run.
    pub is_fixed: bool,
}

/// Under this many dispatches, a command buffer of their own costs more than encoding them at the call.
const FEWEST_FIXED: usize = 8;

/// `dispatches` gives for each whether its bindings are fixed, and its work.
pub(super) fn cut(dispatches: &[(bool, u64)], work_budget: u64) -> Vec<Chunk> {
    let (first, most) = (knob("T8_FIRST", 16), knob("T8_MOST", 32));
    let (mut chunks, mut start) = (Vec::new(), 0);
    for mut run in dispatches.chunk_by(|a, b| a.0 == b.0) {
        let is_fixed = run[0].0 && run.len() >= FEWEST_FIXED;
        while !run.is_empty() {
            let size = if start < first { first } else { most };
            // The last chunk of a run takes a short remainder too.
            let (part, rest) = run.split_at(if run.len() < size + size / 2 { run.len() } else { size });
            for part in within_budget(part, work_budget, |&(_, work)| work) {
                chunks.push(Chunk { dispatches: start..start + part.len(), is_fixed });
                start += part.len();
            }
            run = rest;
        }
    }
    chunks
}
