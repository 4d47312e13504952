//! Sorts a program's dispatches into those that run once, those that run every time, and those not needed.

use std::collections::HashSet;

/// The buffers of one dispatch, by id. Several dispatches may each write a part of one buffer.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub reads: Vec<u64>,
    pub writes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Never,
    /// Nothing that it depends on changes between runs.
    Once,
    EveryRun,
}

/// Each run has new `inputs`, and new buffers for its `outputs`.
pub(crate) fn schedule(dispatches: &[Access], inputs: &[u64], outputs: &[u64]) -> Vec<When> {
    let mut varying: HashSet<u64> = inputs.iter().chain(outputs).copied().collect();
    for Access { reads, writes } in dispatches {
        if reads.iter().any(|buffer| varying.contains(buffer)) {
            varying.insert(*writes);
        }
    }

    let mut needed: HashSet<u64> = outputs.iter().copied().collect();
    let mut when = vec![When::Never; dispatches.len()];
    for (index, Access { reads, writes }) in dispatches.iter().enumerate().rev() {
        if needed.contains(writes) {
            needed.extend(reads);
            when[index] = if varying.contains(writes) { When::EveryRun } else { When::Once };
        }
    }
    when
}

#[cfg(test)]
mod tests {
    use super::{When::*, *};

    #[test]
    fn constants_run_once_and_dead_work_never() {
        let access = |reads: &[u64], writes| Access { reads: reads.to_vec(), writes };
        let (input, weights, output) = (0, 1, 9);
        let dispatches = [
            access(&[weights], 2),
            access(&[2], 3),
            access(&[input, 3], 4),
            access(&[4], 5),
            access(&[4], output),
            access(&[2], output),
        ];
        assert_eq!(
            schedule(&dispatches, &[input], &[output]),
            [Once, Once, EveryRun, Never, EveryRun, EveryRun]
        );
    }
}
