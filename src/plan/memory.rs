//! Lets tensors that are never alive together share a buffer.
//!
//! Whole buffers are shared, not ranges of one, because wgpu will not bind one buffer for reading and for
//! writing in the same dispatch.

use std::{cmp::Reverse, ops::RangeInclusive};

#[derive(Clone, Debug)]
pub(crate) struct Lifetime {
    pub bytes: u64,
    /// From the dispatch that first writes it to the one that last reads it.
    pub dispatches: RangeInclusive<usize>,
}

pub(crate) struct Assignment {
    /// The size of each buffer.
    pub buffers: Vec<u64>,
    /// The buffer of each tensor.
    pub places: Vec<usize>,
}

/// Makes the tensors at these positions the first users of their buffers, which spares their dispatches
/// [a barrier](super::overlap). That costs memory, so the smallest tensors go first, within a budget.
pub(crate) fn give_unused_buffers(tensors: &mut [Lifetime], positions: impl Iterator<Item = usize>) {
    // Writing more than this fills the GPU, and takes much longer than a barrier.
    const LARGEST_TENSOR_BYTES: u64 = 4 << 20;
    const BUDGET_BYTES: u64 = 32 << 20;
    let mut positions =
        Vec::from_iter(positions.filter(|&position| tensors[position].bytes <= LARGEST_TENSOR_BYTES));
    positions.sort_by_key(|&position| tensors[position].bytes);
    let mut spent = 0;
    for position in positions {
        let tensor = &mut tensors[position];
        spent += tensor.bytes;
        if spent <= BUDGET_BYTES {
            tensor.dispatches = 0..=*tensor.dispatches.end();
        }
    }
}

/// Largest first, each tensor takes the smallest buffer that is free for as long as it lives.
pub(crate) fn assign(tensors: &[Lifetime]) -> Assignment {
    let mut order: Vec<usize> = (0..tensors.len()).collect();
    order.sort_by_key(|&index| Reverse(tensors[index].bytes));
    let mut assignment = Assignment { buffers: Vec::new(), places: vec![0; tensors.len()] };
    // For each buffer, the lifetimes of the tensors that use it, in order.
    let mut users: Vec<Vec<&RangeInclusive<usize>>> = Vec::new();
    for index in order {
        let Lifetime { bytes, dispatches } = &tensors[index];
        let gap = |lifetimes: &[&RangeInclusive<usize>]| {
            let next = lifetimes.partition_point(|other| other.end() < dispatches.start());
            lifetimes.get(next).is_none_or(|other| other.start() > dispatches.end()).then_some(next)
        };
        let free =
            users.iter().enumerate().rev().find_map(|(place, lifetimes)| Some((place, gap(lifetimes)?)));
        let (place, position) = free.unwrap_or_else(|| {
            assignment.buffers.push(*bytes);
            users.push(Vec::new());
            (users.len() - 1, 0)
        });
        users[place].insert(position, dispatches);
        assignment.places[index] = place;
    }
    assignment
}

/// The most bytes that are alive at once, which no assignment can beat.
pub(crate) fn peak_bytes(tensors: &[Lifetime]) -> u64 {
    let events = |tensor: &Lifetime| {
        [
            (*tensor.dispatches.start(), tensor.bytes as i64),
            (tensor.dispatches.end() + 1, -(tensor.bytes as i64)),
        ]
    };
    let mut events: Vec<(usize, i64)> = tensors.iter().flat_map(events).collect();
    events.sort_unstable();
    events.iter().fold((0, 0), |(alive, peak), (_, change)| (alive + change, peak.max(alive + change))).1
        as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_takes_turns_with_two_buffers() {
        let chain: Vec<_> = (0..)
            .zip([80, 100, 50, 50, 10])
            .map(|(step, bytes)| Lifetime { bytes, dispatches: step..=step + 1 })
            .collect();
        assert_eq!((assign(&chain).buffers, peak_bytes(&chain)), (vec![100, 80], 180));
    }

    #[test]
    fn tensors_that_meet_never_share_and_all_fit() {
        for seed in 0..200 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let tensors: Vec<_> = (0..40)
                .map(|step| Lifetime { bytes: rng.u64(1..1000), dispatches: step..=step + rng.usize(..6) })
                .collect();
            let Assignment { buffers, places } = assign(&tensors);
            for (index, tensor) in tensors.iter().enumerate() {
                assert!(tensor.bytes <= buffers[places[index]], "seed {seed}");
                let meets = |earlier: &usize| tensors[*earlier].dispatches.contains(&index);
                assert!(
                    (0..index).filter(meets).all(|earlier| places[earlier] != places[index]),
                    "seed {seed}"
                );
            }
            assert!(buffers.iter().sum::<u64>() <= 2 * peak_bytes(&tensors), "seed {seed}");
        }
    }
}
