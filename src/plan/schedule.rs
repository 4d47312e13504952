//! Sorts a program's dispatches into those that run once, those that run every time, and those not needed.

use std::collections::HashSet;

/// The buffers of one dispatch, by id. Several dispatches may each write a part of one buffer, and a buffer that
/// is updated in place is in both lists.
#[derive(Clone, Debug)]
pub(crate) struct Accesses {
    pub reads: Vec<u64>,
    pub writes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Never,
    /// Nothing that it depends on changes between runs.
    Once,
    EveryRun,
}

/// The contents of `inputs` may differ from run to run, and each run has new buffers for its `outputs`.
pub(crate) fn schedule(dispatches: &[Accesses], inputs: &[u64], outputs: &[u64]) -> Vec<When> {
    // A dispatch that touches a varying buffer must be repeated, which makes all that it writes vary too. That
    // can reach back to an earlier dispatch that writes another part of the same buffer, hence the loop.
    let mut varying: HashSet<u64> = inputs.iter().chain(outputs).copied().collect();
    let mut known = 0;
    while std::mem::replace(&mut known, varying.len()) < varying.len() {
        for Accesses { reads, writes } in dispatches {
            if reads.iter().chain(writes).any(|buffer| varying.contains(buffer)) {
                varying.extend(writes);
            }
        }
    }

    let mut needed: HashSet<u64> = outputs.iter().copied().collect();
    let mut when = vec![When::Never; dispatches.len()];
    for (index, Accesses { reads, writes }) in dispatches.iter().enumerate().rev() {
        if writes.iter().any(|buffer| needed.contains(buffer)) {
            needed.extend(reads);
            when[index] = if varying.contains(&writes[0]) { When::EveryRun } else { When::Once };
        }
    }
    when
}

#[cfg(test)]
mod tests {
    use super::{When::*, *};

    const INPUT: u64 = 0;
    const WEIGHTS: u64 = 1;
    const OUTPUT: u64 = 9;

    fn scheduled(dispatches: &[(&[u64], &[u64])]) -> Vec<When> {
        let accesses =
            |(reads, writes): &(&[u64], &[u64])| Accesses { reads: reads.to_vec(), writes: writes.to_vec() };
        schedule(&Vec::from_iter(dispatches.iter().map(accesses)), &[INPUT], &[OUTPUT])
    }

    #[test]
    fn constants_run_once_and_dead_work_never() {
        let when = scheduled(&[
            (&[WEIGHTS], &[2]),
            (&[2], &[3]),
            (&[INPUT, 3], &[4]),
            (&[4], &[5]),
            (&[4], &[OUTPUT]),
            (&[2], &[OUTPUT]),
        ]);
        assert_eq!(when, [Once, Once, EveryRun, Never, EveryRun, EveryRun]);
    }

    #[test]
    fn one_needed_result_keeps_a_dispatch_and_one_varying_result_repeats_it() {
        assert_eq!(scheduled(&[(&[WEIGHTS], &[2, 3]), (&[INPUT, 3], &[OUTPUT])]), [Once, EveryRun]);
        assert_eq!(
            scheduled(&[(&[WEIGHTS], &[2, 3]), (&[2], &[4]), (&[INPUT, 3], &[3]), (&[3, 4], &[OUTPUT])]),
            [EveryRun; 4],
            "each run must write 3 anew before it updates it, and so writes 2 as well"
        );
    }
}
