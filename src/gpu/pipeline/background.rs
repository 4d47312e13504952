//! Compiles specialized pipelines on other threads, and saves the pipeline cache after the last of them.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicU64, AtomicUsize, Ordering},
};

use super::{compile::Compiler, disk_cache::DiskCache, slot::Slot};
use crate::{
    lock::lock,
    platform::{exit, workers::Workers},
};

/// More would take the machine from the host application for little gain.
const MOST_THREADS: usize = 4;

pub(super) struct Background {
    /// Slots that wait for [`start`](Self::start). One that is evicted meanwhile is not compiled.
    deferred: Mutex<Vec<Weak<Slot>>>,
    counts: Arc<Counts>,
    workers: Workers,
    compiler: Arc<Compiler>,
}

#[derive(Default)]
struct Counts {
    unfinished: AtomicUsize,
    compiled: AtomicU64,
}

impl Background {
    pub fn new(compiler: &Arc<Compiler>) -> Self {
        Self {
            deferred: Mutex::default(),
            counts: Arc::default(),
            workers: Workers::new("compiler", MOST_THREADS),
            compiler: Arc::clone(compiler),
        }
    }

    pub fn defer(&self, slot: &Arc<Slot>) {
        let deferred = &mut *lock(&self.deferred);
        if deferred.len() == deferred.capacity() {
            deferred.retain(|slot| slot.strong_count() > 0);
        }
        deferred.push(Arc::downgrade(slot));
    }

    pub fn start(&self) {
        let mut slots = std::mem::take(&mut *lock(&self.deferred));
        if slots.is_empty() {
            let unsaved = self.compiler.cache.as_ref().is_some_and(DiskCache::has_changed);
            if !unsaved || self.counts.unfinished.load(Ordering::SeqCst) > 0 {
                return;
            }
            // A job with nothing to compile still saves the cache.
            slots.push(Weak::new());
        }
        self.counts.unfinished.fetch_add(slots.len(), Ordering::SeqCst);
        self.workers.add(slots.into_iter().map(|slot| {
            let (compiler, counts) = (Arc::clone(&self.compiler), Arc::clone(&self.counts));
            move || run_job(&slot, &compiler, &counts)
        }));
    }

    /// Waits for the compiles that have been started.
    pub fn wait(&self) {
        self.workers.wait();
    }

    /// How many pipelines have been compiled here.
    pub fn compiled(&self) -> u64 {
        self.counts.compiled.load(Ordering::SeqCst)
    }
}

fn run_job(slot: &Weak<Slot>, compiler: &Compiler, counts: &Counts) {
    if let Some(slot) = slot.upgrade() {
        // Each compile may reach new code in the driver, which then adds exit handlers of its own.
        exit::register_handler();
        if let Err(error) = slot.compile(compiler) {
            log::warn!("keeping the generic pipeline: {error}");
        }
        counts.compiled.fetch_add(1, Ordering::SeqCst);
    }
    if counts.unfinished.fetch_sub(1, Ordering::SeqCst) == 1 || exit::has_begun() {
        compiler.cache.iter().for_each(DiskCache::save);
    }
}
