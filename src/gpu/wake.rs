//! Wakes the tasks that await downloads. wgpu notices finished work only when it is polled, and no executor
//! does that, so one thread does while any task waits.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock, Weak},
    task::Waker,
    thread,
    time::Instant,
};

use super::{
    Gpu, lock,
    read::{Download, nap},
};

#[derive(Default)]
pub(super) struct Waiters {
    /// By the address of their signal.
    tasks: HashMap<usize, (Arc<OnceLock<bool>>, Waker)>,
    has_thread: bool,
}

impl Gpu {
    /// Wakes the task once [`has_arrived`](Self::has_arrived) holds. Call [`forget`](Self::forget) before
    /// letting go of the device.
    pub fn wake_on_arrival(self: &Arc<Self>, download: &Download, waker: &Waker) {
        let mut waiters = lock(&self.waiters);
        let task = (Arc::clone(&download.arrived), waker.clone());
        let _replaced = waiters.tasks.insert(Arc::as_ptr(&download.arrived).addr(), task);
        if !waiters.has_thread {
            let (gpu, shared) = (Arc::downgrade(self), Arc::clone(&self.waiters));
            let thread = thread::Builder::new().name("tensor8-poller".to_owned());
            waiters.has_thread = thread.spawn(move || watch(&gpu, &shared)).is_ok();
        }
        let unwatched = !waiters.has_thread;
        drop(waiters);
        if unwatched {
            // The task then polls for itself.
            waker.wake_by_ref();
        }
    }

    pub fn forget(&self, download: &Download) {
        let _task = lock(&self.waiters).tasks.remove(&Arc::as_ptr(&download.arrived).addr());
    }
}

/// Touches the device only under the lock and while a task waits. So this thread never is the one that closes
/// it, and is not inside the driver when the process ends after its last read.
fn watch(gpu: &Weak<Gpu>, waiters: &Mutex<Waiters>) {
    let mut since = Instant::now();
    loop {
        let mut waiters = lock(waiters);
        if waiters.tasks.is_empty() {
            waiters.has_thread = false;
            return;
        }
        let failed = gpu.upgrade().is_none_or(|gpu| gpu.poll().is_err());
        let done =
            Vec::from_iter(waiters.tasks.extract_if(|_, (arrived, _)| failed || arrived.get().is_some()));
        drop(waiters);
        for (_, (_, waker)) in done {
            waker.wake();
            since = Instant::now();
        }
        nap(since);
    }
}
