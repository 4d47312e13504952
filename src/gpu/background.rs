//! Threads that work off a queue of jobs, and that nothing waits for unless it asks to.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
};

use super::lock;

type Job = Box<dyn FnOnce() + Send>;

/// More would take the machine from the host application for little gain.
const MOST_WORKERS: usize = 4;

pub(super) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

#[derive(Default)]
pub(super) struct Background(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    deferred: Vec<Job>,
    started: VecDeque<Job>,
    /// Runs once the others are done.
    last: Option<Job>,
    workers: usize,
}

impl Background {
    /// Shader compilers recurse deeply, so the stack is that of a main thread.
    pub fn thread() -> thread::Builder {
        thread::Builder::new().name("tensor8-compiler".to_owned()).stack_size(8 << 20)
    }

    /// Keeps a job for the next [`start`](Self::start).
    pub fn defer(&self, job: impl FnOnce() + Send + 'static) {
        lock(&self.0.0).deferred.push(Box::new(job));
    }

    pub fn has_deferred(&self) -> bool {
        !lock(&self.0.0).deferred.is_empty()
    }

    /// Starts the deferred jobs, to be followed by `last` in place of any earlier one.
    pub fn start(&self, last: impl FnOnce() + Send + 'static) {
        let state = &mut *lock(&self.0.0);
        state.started.extend(state.deferred.drain(..));
        state.last = Some(Box::new(last));
        while state.workers < (cores() / 2).min(state.started.len()).clamp(1, MOST_WORKERS) {
            let (worker, pass) = (Self(Arc::clone(&self.0)), exit::Pass::new());
            if let Err(error) = Self::thread().spawn(move || worker.work(&pass)) {
                return log::warn!("cannot start a thread to compile on: {error}");
            }
            state.workers += 1;
        }
    }

    fn work(&self, pass: &exit::Pass) {
        let next = || {
            let state = &mut *lock(&self.0.0);
            let job = state.started.pop_front().filter(|_| pass.renew());
            let job = job.or_else(|| state.last.take_if(|_| state.workers == 1));
            if job.is_none() {
                state.workers -= 1;
                self.0.1.notify_all();
            }
            job
        };
        std::iter::from_fn(next).for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
    }

    /// Waits for the started jobs.
    pub fn wait(&self) {
        drop(
            self.0
                .1
                .wait_while(lock(&self.0.0), |state| state.workers > 0)
                .unwrap_or_else(PoisonError::into_inner),
        );
    }

    /// Forgets the jobs that have not begun, and does not wait for those that have.
    pub fn cancel(&self) {
        let state = &mut *lock(&self.0.0);
        (state.deferred, state.started, state.last) = Default::default();
    }
}

/// A driver that is unloaded at exit while a thread is inside its compiler crashes the process. So the exit
/// waits for the jobs in hand, and no more begin.
mod exit {
    use std::sync::{Condvar, Mutex};

    use super::lock;

    /// The passes that are out, and whether the process is ending.
    static STATE: Mutex<(usize, bool)> = Mutex::new((0, false));
    static RETURNED: Condvar = Condvar::new();

    pub struct Pass(());

    impl Pass {
        pub fn new() -> Self {
            register();
            lock(&STATE).0 += 1;
            Self(())
        }

        /// Whether another job may begin.
        pub fn renew(&self) -> bool {
            let valid = !lock(&STATE).1;
            if valid {
                register();
            }
            valid
        }
    }

    impl Drop for Pass {
        fn drop(&mut self) {
            lock(&STATE).0 -= 1;
            RETURNED.notify_all();
        }
    }

    /// Handlers run last first, and a driver adds its own whenever it is loaded again or first reaches some code.
    /// So ours is added anew for each thread and each job.
    #[cfg(unix)]
    fn register() {
        extern "C" fn wait_for_passes() {
            let mut state = lock(&STATE);
            if std::mem::replace(&mut state.1, true) {
                return;
            }
            drop(
                RETURNED
                    .wait_timeout_while(state, std::time::Duration::from_secs(10), |(passes, _)| *passes > 0),
            );
        }
        // SAFETY: the handler is a plain function that does not unwind.
        _ = unsafe { libc::atexit(wait_for_passes) };
    }

    /// Windows ends every other thread before it unloads anything.
    #[cfg(not(unix))]
    fn register() {}
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn cancelling_does_not_wait_for_a_stuck_job() {
        let background = Background::default();
        let ((began, beginning), (release, released), (ran, runs)) =
            (mpsc::channel(), mpsc::channel::<()>(), mpsc::channel());
        background.defer(move || _ = (began.send(()), released.recv()));
        background.start(move || ran.send("last").unwrap());
        beginning.recv().unwrap();
        background.cancel();
        drop(release);
        background.wait();
        assert!(runs.recv().is_err());
    }

    #[test]
    fn jobs_wait_for_the_start_and_outlast_a_panic() {
        let (background, (ran, runs)) = (Background::default(), mpsc::channel());
        background.defer(|| panic!("a compiler's bug"));
        for _ in 0..9 {
            let ran = ran.clone();
            background.defer(move || ran.send("job").unwrap());
        }
        background.wait();
        assert!(runs.try_recv().is_err());
        background.start(move || ran.send("last").unwrap());
        background.wait();
        assert_eq!(runs.iter().collect::<Vec<_>>(), [&["job"; 9][..], &["last"]].concat());
    }
}
