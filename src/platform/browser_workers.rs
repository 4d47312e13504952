//! Stands in for `workers.rs` in a browser, where background jobs run on the event loop.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use super::event_loop;
use crate::lock::lock;

type Jobs = Mutex<VecDeque<Box<dyn FnOnce() + Send>>>;

/// Dropping the pool cancels the jobs that have not begun.
pub(crate) struct Workers(Arc<Jobs>);

impl Workers {
    pub fn new(_name: &'static str, _most_threads: usize) -> Self {
        Self(Arc::default())
    }

    pub fn add(&self, jobs: impl IntoIterator<Item = impl FnOnce() + Send + 'static>) {
        lock(&self.0).extend(jobs.into_iter().map(|job| Box::new(job) as _));
        let jobs = Arc::downgrade(&self.0);
        event_loop::enqueue(async move { jobs.upgrade().iter().for_each(|jobs| run_all(jobs)) });
    }

    /// Runs the remaining jobs now.
    pub fn wait(&self) {
        run_all(&self.0);
    }
}

fn run_all(jobs: &Jobs) {
    std::iter::from_fn(|| lock(jobs).pop_front()).for_each(|job| job());
}
