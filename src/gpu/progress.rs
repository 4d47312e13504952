//! Notices a device that has stopped finishing work, so that no wait is endless.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use super::lock;

/// The most that one look at the device counts for. A longer gap is the host's doing: a debugger, or a
/// caller that was busy.
const LONGEST_LOOK: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    pub patience: Duration,
    pub submitted: AtomicU64,
    finished: Arc<AtomicU64>,
    watch: Mutex<Watch>,
}

struct Watch {
    finished: u64,
    looked: Instant,
    stalled: Duration,
}

impl Progress {
    pub fn new(patience: Duration) -> Self {
        let watch = Watch { finished: 0, looked: Instant::now(), stalled: Duration::ZERO };
        Self { patience, submitted: AtomicU64::new(0), finished: Arc::default(), watch: Mutex::new(watch) }
    }

    pub fn submit(&self, queue: &wgpu::Queue, commands: wgpu::CommandBuffer) -> wgpu::SubmissionIndex {
        let (index, finished) = (queue.submit([commands]), Arc::clone(&self.finished));
        self.submitted.fetch_add(1, Ordering::Relaxed);
        queue.on_submitted_work_done(move || _ = finished.fetch_add(1, Ordering::Relaxed));
        index
    }

    /// Call after each poll that is made on behalf of unfinished work.
    pub fn has_stalled(&self) -> bool {
        let (watch, now) = (&mut *lock(&self.watch), Instant::now());
        let finished = self.finished.load(Ordering::Relaxed);
        let waited = watch.stalled + (now - watch.looked).min(self.patience).min(LONGEST_LOOK);
        let stalled = if finished == watch.finished { waited } else { Duration::ZERO };
        *watch = Watch { finished, looked: now, stalled };
        stalled > self.patience
    }
}
