//! A small thread pool for background jobs.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError},
};

use super::{exit, thread};
use crate::lock::lock;

type Job = Box<dyn FnOnce() + Send>;

/// Threads start when jobs need them, and sleep while there are none. Dropping the pool cancels the jobs that
/// have not begun, and does not wait for the others.
pub(crate) struct Workers {
    name: &'static str,
    most_threads: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    job_added: Condvar,
    all_done: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    busy_threads: usize,
    closed: bool,
}

impl Workers {
    /// A pool of at most `most_threads`, which leaves half of the cores to the application.
    pub fn new(name: &'static str, most_threads: usize) -> Self {
        Self { name, most_threads: (thread::cores() / 2).clamp(1, most_threads), shared: Arc::default() }
    }

    /// Jobs begin in the order in which they are added. If no thread can start, they are dropped.
    pub fn add(&self, jobs: impl IntoIterator<Item = impl FnOnce() + Send + 'static>) {
        let mut state = lock(&self.shared.state);
        state.jobs.extend(jobs.into_iter().map(|job| Box::new(job) as Job));
        while state.threads < self.most_threads.min(state.busy_threads + state.jobs.len()) {
            let shared = Arc::clone(&self.shared);
            exit::register_handler();
            if let Err(error) = thread::spawn(self.name, move || shared.work()) {
                log::warn!("cannot start a {} thread: {error}", self.name);
                break;
            }
            state.threads += 1;
        }
        if state.threads == 0 {
            state.jobs.clear();
        }
        drop(state);
        self.shared.job_added.notify_all();
    }

    /// Waits until every job has ended.
    pub fn wait(&self) {
        let has_work = |state: &mut State| state.busy_threads + state.jobs.len() > 0;
        drop(self.shared.all_done.wait_while(lock(&self.shared.state), has_work));
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.closed = true;
        let _cancelled = std::mem::take(&mut state.jobs);
        drop(state);
        self.shared.job_added.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        loop {
            let is_idle = |state: &mut State| state.jobs.is_empty() && !state.closed;
            let mut state =
                self.job_added.wait_while(lock(&self.state), is_idle).unwrap_or_else(PoisonError::into_inner);
            let Some(job) = state.jobs.pop_front() else { return };
            state.busy_threads += 1;
            drop(state);

            match exit::Guard::new() {
                Some(_guard) => drop(catch_unwind(AssertUnwindSafe(job))),
                // Even dropping a job may call the driver, which the exit is unloading.
                None => std::mem::forget(job),
            }
            lock(&self.state).busy_threads -= 1;
            self.all_done.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn dropping_the_pool_cancels_jobs_and_does_not_wait_for_a_stuck_one() {
        let workers = Workers::new("test", 1);
        let ((began, beginning), (release, released), (ran, runs)) =
            (mpsc::channel(), mpsc::channel::<()>(), mpsc::channel());
        workers.add([move || _ = (began.send(()), released.recv())]);
        workers.add([move || ran.send("second").unwrap()]);
        beginning.recv().unwrap();
        drop(workers);
        drop(release);
        assert!(runs.recv().is_err());
    }

    #[test]
    fn jobs_run_in_order_and_outlast_a_panic() {
        let (workers, (ran, runs)) = (Workers::new("test", 1), mpsc::channel());
        workers.add([|| panic!("a compiler's bug")]);
        workers.add((0..9).map(|job| (job, ran.clone())).map(|(job, ran)| move || ran.send(job).unwrap()));
        workers.wait();
        assert_eq!(Vec::from_iter(runs.try_iter()), Vec::from_iter(0..9));
    }
}
