//! Follows the submissions that are in flight: waits for them, bounds them, and notices a device that has stalled.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use crate::{
    error::Result,
    gpu::device::Context,
    lock::lock,
    platform::{
        IS_BROWSER,
        time::{Instant, back_off, check_may_block, spin_pause},
    },
};

/// A wait polls for this long before it blocks. Waking from a blocking wait takes about 65 µs, which matters less
/// after that.
const SPIN: Duration = Duration::from_millis(1);

/// A caller waits once the submissions in flight hold this much memory, not counting the newest.
const MOST_BYTES_IN_FLIGHT: u64 = 256 << 20;
/// What a submission and a dispatch count for besides their buffers. This allows 256 and 4,096 of them.
const SUBMISSION_BYTES: u64 = 1 << 20;
const DISPATCH_BYTES: u64 = 64 << 10;

/// The most that the time between two polls counts toward a stall. A longer gap is the host's doing: a debugger,
/// or a caller that was busy.
const LONGEST_POLL_GAP: Duration = Duration::from_secs(1);

/// The number of a submission. They count up from 1.
pub(in crate::gpu) type Submission = u64;

pub(super) struct Progress {
    submitted: AtomicU64,
    /// The last submission that the device has finished.
    finished: Arc<AtomicU64>,
    /// The submission that must finish before more work is queued.
    throttle_until: AtomicU64,
    /// Oldest first.
    in_flight: Mutex<VecDeque<InFlight>>,
    stall: Mutex<Stall>,
    /// The device counts as lost once it has finished nothing for this long while someone waits.
    stall_timeout: Duration,
    #[cfg(feature = "__internals")]
    waits: AtomicU64,
    context: Arc<Context>,
}

struct InFlight {
    submission: Submission,
    index: wgpu::SubmissionIndex,
    bytes: u64,
}

struct Stall {
    finished: Submission,
    last_poll: Instant,
    duration: Duration,
}

impl Progress {
    pub fn new(context: &Arc<Context>) -> Self {
        let stall_timeout = Duration::from_secs(if context.caps.software { 1800 } else { 60 });
        #[cfg(feature = "__internals")]
        let stall_timeout = context.hooks.stall_timeout.unwrap_or(stall_timeout);
        Self {
            submitted: AtomicU64::new(0),
            finished: Arc::default(),
            throttle_until: AtomicU64::new(0),
            in_flight: Mutex::default(),
            stall: Mutex::new(Stall { finished: 0, last_poll: Instant::now(), duration: Duration::ZERO }),
            stall_timeout,
            #[cfg(feature = "__internals")]
            waits: AtomicU64::new(0),
            context: Arc::clone(context),
        }
    }

    /// The batch's lock keeps the calls in order.
    pub fn submit(&self, commands: impl IntoIterator<Item = wgpu::CommandBuffer>) -> wgpu::SubmissionIndex {
        let (index, finished) = (self.context.queue.submit(commands), Arc::clone(&self.finished));
        let submission = self.submitted.fetch_add(1, Ordering::Relaxed) + 1;
        self.context
            .queue
            .on_submitted_work_done(move || _ = finished.fetch_max(submission, Ordering::Release));
        index
    }

    /// Notes that the last submission succeeded, and what it holds until it is done. Returns its number.
    pub fn track(&self, index: wgpu::SubmissionIndex, dispatches: usize, held_bytes: u64) -> Submission {
        let (submission, in_flight) = (self.submitted.load(Ordering::Relaxed), &mut *lock(&self.in_flight));
        in_flight.retain(|earlier| !self.has_finished(earlier.submission));
        let mut newer_bytes = 0;
        let excess = in_flight.iter().rev().find(|earlier| {
            newer_bytes += earlier.bytes;
            newer_bytes > MOST_BYTES_IN_FLIGHT
        });
        excess.inspect(|excess| self.throttle_until.store(excess.submission, Ordering::Relaxed));
        let bytes = held_bytes + SUBMISSION_BYTES + DISPATCH_BYTES * dispatches as u64;
        in_flight.push_back(InFlight { submission, index, bytes });
        submission
    }

    pub fn is_busy(&self) -> bool {
        !self.has_finished(self.submitted.load(Ordering::Relaxed))
    }

    fn has_finished(&self, submission: Submission) -> bool {
        self.finished.load(Ordering::Acquire) >= submission
    }

    /// Slows down a caller who queues work faster than the device runs it, except in a browser, which cannot wait.
    pub fn throttle(&self) -> Result<()> {
        if IS_BROWSER {
            return Ok(());
        }
        self.wait_for(self.throttle_until.load(Ordering::Relaxed))
    }

    pub fn wait_for(&self, submission: Submission) -> Result<()> {
        self.wait_until(submission, || self.has_finished(submission))
    }

    /// Waits until `is_done` holds, which a callback of `submission` brings about.
    pub fn wait_until(&self, submission: Submission, is_done: impl Fn() -> bool) -> Result<()> {
        if is_done() {
            return Ok(());
        }
        check_may_block("await `Tensor::read` instead")?;
        #[cfg(feature = "__internals")]
        self.waits.fetch_add(1, Ordering::Relaxed);
        let start = Instant::now();
        self.spin(&is_done)?;
        // A program's last submission is short, and the host wakes from this wait while that runs.
        if self.may_block() && !is_done() && !self.has_finished(submission.saturating_sub(1)) {
            self.block_on(submission - 1)?;
            self.spin(&is_done)?;
        }
        if self.may_block() && !is_done() {
            self.block_on(submission)?;
        }
        // Even after that, another thread's poll may have taken the callback, and be about to run it.
        while !is_done() {
            self.poll()?;
            if !is_done() {
                back_off(start);
            }
        }
        Ok(())
    }

    /// Polls for a short while. On a CPU adapter, that would take a core from the device.
    fn spin(&self, is_done: impl Fn() -> bool) -> Result<()> {
        let start = Instant::now();
        while !self.context.caps.software && !is_done() && start.elapsed() < SPIN {
            spin_pause();
            self.poll()?;
        }
        Ok(())
    }

    /// Polls the device on behalf of someone who waits for it, and gives the device up if it has stalled.
    pub fn poll(&self) -> Result<()> {
        self.context.poll()?;
        let (stall, now) = (&mut *lock(&self.stall), Instant::now());
        let finished = self.finished.load(Ordering::Relaxed);
        let gap = (now - stall.last_poll).min(self.stall_timeout).min(LONGEST_POLL_GAP);
        let duration = if finished == stall.finished { stall.duration + gap } else { Duration::ZERO };
        *stall = Stall { finished, last_poll: now, duration };
        if duration > self.stall_timeout {
            self.context.leak();
            return Err(self
                .context
                .faults
                .lose(format_args!("it finished no work in {:?}", self.stall_timeout)));
        }
        Ok(())
    }

    /// A thread that blocks inside wgpu holds a lock that presenting a frame needs, and on OpenGL one that every
    /// call needs. So on a host's device and on OpenGL, a wait polls and sleeps instead.
    fn may_block(&self) -> bool {
        !self.context.shared && self.context.adapter.backend != wgpu::Backend::Gl
    }

    /// Blocks on each submission up to `last` in turn, so that wgpu cleans up after one while the next runs.
    ///
    /// Stops at the first timeout, and leaves the rest to polling: wgpu trips an assertion if a wait times out
    /// while another thread empties the queue, so timeouts must be rare.
    fn block_on(&self, last: Submission) -> Result<()> {
        let is_needed = |one: &&InFlight| one.submission <= last && !self.has_finished(one.submission);
        let indices =
            Vec::from_iter(lock(&self.in_flight).iter().filter(is_needed).map(|one| one.index.clone()));
        let Context { faults, device, .. } = &*self.context;
        for index in indices {
            let wait =
                wgpu::PollType::Wait { submission_index: Some(index), timeout: Some(self.stall_timeout) };
            match faults.guarded(format_args!("wait for the device"), || device.poll(wait))? {
                Ok(_) => {}
                Err(wgpu::PollError::Timeout) => break,
                Err(error) => return Err(faults.lose(error)),
            }
        }
        Ok(())
    }

    #[cfg(feature = "__internals")]
    pub fn counts(&self) -> [u64; 2] {
        [&self.submitted, &self.waits].map(|count| count.load(Ordering::Relaxed))
    }

    #[cfg(feature = "__internals")]
    pub fn in_flight(&self) -> usize {
        lock(&self.in_flight).len()
    }
}
