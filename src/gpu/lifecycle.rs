//! Opens and closes devices one at a time in a process. wgpu's tracker has reports of NVIDIA's Linux driver
//! deadlocking when threads overlap in that.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard},
};

use super::lock;

static TURN: Mutex<()> = Mutex::new(());

pub(super) fn take_turn() -> MutexGuard<'static, ()> {
    lock(&TURN)
}

/// Whatever holds wgpu handles holds this too, as its last field, so that the device closes here.
#[derive(Clone)]
pub(super) struct KeepOpen(Arc<Handles>);

struct Handles(Option<(wgpu::Queue, wgpu::Device)>);

impl KeepOpen {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self(Arc::new(Handles(Some((queue.clone(), device.clone())))))
    }

    /// Leaves the device open for good. Closing waits for its work, which a stalled one never finishes.
    pub fn abandon(&self) {
        std::mem::forget(Arc::clone(&self.0));
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        let (_turn, handles) = (take_turn(), self.0.take());
        // wgpu panics if the driver fails while the queue drains.
        _ = catch_unwind(AssertUnwindSafe(|| drop(handles)));
    }
}
