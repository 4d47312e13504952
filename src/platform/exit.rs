//! Makes the process's exit wait for background jobs that are inside the GPU driver.
//!
//! A driver that is unloaded while a thread is inside it crashes the process. So the exit waits for the jobs
//! that are running, and no more begin.

use std::sync::{Condvar, Mutex};

use crate::lock::lock;

struct State {
    running_jobs: usize,
    exiting: bool,
}

static STATE: Mutex<State> = Mutex::new(State { running_jobs: 0, exiting: false });
static JOB_ENDED: Condvar = Condvar::new();

/// Delays the exit while it lives.
pub(super) struct Guard(());

impl Guard {
    /// `None` once the process is exiting.
    pub fn new() -> Option<Self> {
        let mut state = lock(&STATE);
        (!state.exiting).then(|| {
            state.running_jobs += 1;
            Self(())
        })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut state = lock(&STATE);
        state.running_jobs -= 1;
        if state.exiting {
            JOB_ENDED.notify_all();
        }
    }
}

pub(crate) fn has_begun() -> bool {
    lock(&STATE).exiting
}

/// Puts the wait ahead of every exit handler that exists so far. Handlers run in reverse order, and a driver
/// adds its own when it is loaded or first reaches some of its code.
#[cfg(unix)]
pub(crate) fn register_handler() {
    extern "C" fn wait_for_jobs() {
        let mut state = lock(&STATE);
        if !std::mem::replace(&mut state.exiting, true) {
            let longest = std::time::Duration::from_secs(10);
            drop(JOB_ENDED.wait_timeout_while(state, longest, |state| state.running_jobs > 0));
        }
    }
    // SAFETY: the handler is a plain function that does not unwind.
    _ = unsafe { libc::atexit(wait_for_jobs) };
}

/// Windows ends every other thread before it unloads anything.
#[cfg(not(unix))]
pub(crate) fn register_handler() {}
