//! Cuts a program's dispatches into chunks, each of which becomes one command buffer, and groups the chunks into
//! submissions.
//!
//! A chunk that binds none of a run's inputs and outputs is the same in every run, so it can be encoded before the
//! run is called. The first submission is short, so that the GPU starts early. So is the last, because wgpu cleans up
//! after a submission before it reports it done. Those between grow, since each costs an H100 about 6 µs.
//! A device that is still busy has no need to start early, and gets fewer and longer chunks.

use std::ops::Range;

use crate::gpu::queue::encode::within_budget;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Chunk {
    pub dispatches: Range<usize>,
    /// Whether all of its bindings are the same in every run.
    pub is_fixed: bool,
}

/// Under this many dispatches, a command buffer of their own costs more than encoding them at the call.
const FEWEST_FIXED: usize = 8;
/// The dispatches in the first chunk and in the last.
const SHORT: usize = 16;
/// The dispatches in the others. A thread encodes this many in less time than the GPU takes for a short model.
const LONG: usize = 64;
/// The dispatches in all but the last, for a busy device. Each further command buffer costs an H100 about 10 µs.
const LONGEST: usize = 128;

/// `dispatches` gives for each whether its bindings are fixed, and its work.
pub(super) fn cut(dispatches: &[(bool, u64)], work_budget: u64, device_is_busy: bool) -> Vec<Chunk> {
    let (mut chunks, mut start) = (Vec::new(), 0);
    for mut run in dispatches.chunk_by(|a, b| a.0 == b.0) {
        let is_fixed = run[0].0 && run.len() >= FEWEST_FIXED;
        while !run.is_empty() {
            let size = match (device_is_busy, start < SHORT) {
                (true, _) => LONGEST,
                (false, true) => SHORT,
                (false, false) => LONG,
            };
            let before_last = if run.len() >= 2 * SHORT { run.len() - SHORT } else { run.len() };
            // A chunk takes a short remainder too.
            let (part, rest) = run.split_at(if before_last < size + size / 4 { before_last } else { size });
            for part in within_budget(part, work_budget, |&(_, work)| work) {
                chunks.push(Chunk { dispatches: start..start + part.len(), is_fixed });
                start += part.len();
            }
            run = rest;
        }
    }
    chunks
}

/// How far a run has got, in dispatches.
pub(super) struct Position {
    pub submitted: usize,
    /// Those that are submitted or in the batch.
    pub queued: usize,
    pub total: usize,
}

impl Position {
    /// Whether to submit the batch here, of whose dispatches `unencoded` were not encoded ahead. The end of a run
    /// stays in the batch, and shares a submission with the read that usually follows.
    pub fn should_submit(&self, unencoded: usize) -> bool {
        let (waiting, left) = (self.queued - self.submitted, self.total - self.queued);
        let is_due = waiting >= 2 * self.submitted || left < SHORT + FEWEST_FIXED;
        unencoded >= SHORT || (is_due && waiting.min(left) >= FEWEST_FIXED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the chunks, negative where they are encoded at the call.
    fn sizes(runs: &[(bool, usize)], work_budget: u64, device_is_busy: bool) -> Vec<isize> {
        let dispatches = Vec::from_iter(runs.iter().flat_map(|&(fixed, count)| vec![(fixed, 1); count]));
        let size = |chunk: Chunk| chunk.dispatches.len() as isize * if chunk.is_fixed { 1 } else { -1 };
        cut(&dispatches, work_budget, device_is_busy).into_iter().map(size).collect()
    }

    #[test]
    fn chunks_are_short_at_both_ends_and_keep_within_the_budget() {
        assert_eq!(sizes(&[(false, 1), (true, 200), (false, 2)], 1000, false), [-1, 16, 64, 64, 40, 16, -2]);
        assert_eq!(sizes(&[(false, 1), (true, 7), (false, 1), (true, 12)], 1000, false), [-1, -7, -1, 12]);
        assert_eq!(sizes(&[(true, 12)], 5, false), [5, 5, 2]);
    }

    #[test]
    fn a_busy_device_gets_fewer_chunks() {
        assert_eq!(sizes(&[(false, 1), (true, 200), (false, 2)], 1000, true), [-1, 128, 56, 16, -2]);
        assert_eq!(sizes(&[(true, 12)], 5, true), [5, 5, 2]);
    }

    #[test]
    fn submissions_grow_and_the_end_stays_in_the_batch() {
        let (mut position, mut submissions) = (Position { submitted: 0, queued: 0, total: 355 }, Vec::new());
        for size in [1, 16, 64, 64, 64, 64, 64, 16, 2] {
            position.queued += size;
            if position.should_submit(0) {
                submissions
                    .push(position.queued - std::mem::replace(&mut position.submitted, position.queued));
            }
        }
        assert_eq!(submissions, [17, 64, 192, 64]);
    }
}
