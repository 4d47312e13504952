//! The host's copy of a state's length, against which work is checked before it is queued.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::{
    error::{Result, bail},
    gpu::{Gpu, Mode, Stream},
    kernel::{self, array::Array},
    lock::lock,
    op::{Op, state::Attend},
};

pub(super) struct Length {
    pub capacity: usize,
    /// An `i32` on the device.
    pub array: Arc<Array>,
    /// What that will be once all queued work is done. It is locked while work on the state is queued.
    pub queued: Mutex<usize>,
}

/// What a call, or one run of a program, does to a state.
#[derive(Clone)]
pub(super) struct Usage {
    pub length: Arc<Length>,
    /// The positions that it needs behind the length at its start.
    pub reach: usize,
    /// What it adds to the length.
    pub advance: usize,
}

impl Length {
    pub fn is_short(&self) -> bool {
        Attend::is_short(*lock(&self.queued))
    }

    /// Queues a change of the length on the device alone. The caller holds the lock of [`Self::queued`].
    pub fn set(&self, gpu: &Arc<Gpu>, positions: usize) -> Result<()> {
        let op = Op::WriteLength { keep: false, add: positions };
        kernel::run(&Stream::new(gpu, Mode::Now), &op, &[Some(&self.array)]).map(drop)
    }
}

impl Usage {
    /// Adds `later` to a list that has one entry for each state. The list is sorted, so that all who lock several
    /// states do so in the same order.
    pub fn append(list: &mut Vec<Self>, later: Self) {
        match list.binary_search_by_key(&Arc::as_ptr(&later.length), |usage| Arc::as_ptr(&usage.length)) {
            Err(position) => list.insert(position, later),
            Ok(position) => {
                let usage = &mut list[position];
                usage.reach = usage.reach.max(usage.advance.saturating_add(later.reach));
                usage.advance = usage.advance.saturating_add(later.advance);
            }
        }
    }

    /// Locks the states of a list, if each has room.
    pub fn reserve<'a>(gpu: &Gpu, list: &'a [Self]) -> Result<Vec<MutexGuard<'a, usize>>> {
        if !list.is_empty() {
            check_not_recording(gpu)?;
        }
        let reserve = |Self { length, reach, .. }: &'a Self| {
            let (queued, capacity) = (lock(&length.queued), length.capacity);
            if *reach > capacity - *queued {
                bail!(
                    Limit,
                    "the state holds {queued} of its {capacity} positions, and has no room for {reach} more"
                );
            }
            Ok(queued)
        };
        list.iter().map(reserve).collect()
    }

    /// Calls `queue` if every state has room, and then counts what it has added.
    pub fn apply<T>(gpu: &Gpu, list: &[Self], queue: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut lengths = Self::reserve(gpu, list)?;
        queue()
            .inspect(|_| lengths.iter_mut().zip(list).for_each(|(queued, usage)| **queued += usage.advance))
    }
}

/// The host could not tell whether, or in which order, an application submits its encoder.
pub(super) fn check_not_recording(gpu: &Gpu) -> Result<()> {
    if gpu.queue.is_recording() {
        bail!(Unsupported, "work on a state cannot be recorded into an application's command encoder");
    }
    Ok(())
}
