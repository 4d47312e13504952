//! Opens and closes devices one at a time in a process. wgpu's tracker has reports of NVIDIA's Linux driver
//! deadlocking when two threads do so at once.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, MutexGuard},
};

use crate::lock::lock;

/// Held while adapters are listed, and while a device opens or closes.
pub(super) fn lock_devices() -> MutexGuard<'static, ()> {
    static DEVICES: Mutex<()> = Mutex::new(());
    lock(&DEVICES)
}

/// Holds the last handles to a device, and drops them under the lock.
pub(super) struct Closer(Option<(wgpu::Queue, wgpu::Device)>);

impl Closer {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self(Some((queue.clone(), device.clone())))
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        let (_lock, handles) = (lock_devices(), self.0.take());
        // wgpu panics if the driver fails while the queue drains.
        _ = catch_unwind(AssertUnwindSafe(|| drop(handles)));
    }
}
