//! Opens and closes devices one at a time in a process. wgpu's tracker has reports of NVIDIA's Linux driver
//! deadlocking when threads overlap in that.

use std::sync::{Arc, Mutex, MutexGuard};

use super::lock;

static TURN: Mutex<()> = Mutex::new(());

pub(super) fn take_turn() -> MutexGuard<'static, ()> {
    lock(&TURN)
}

/// Whatever holds wgpu handles holds this too, as its last field, so that the device closes here.
#[derive(Clone)]
pub(super) struct KeepOpen {
    _handles: Arc<Handles>,
}

struct Handles(Option<(wgpu::Queue, wgpu::Device)>);

impl KeepOpen {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self { _handles: Arc::new(Handles(Some((queue.clone(), device.clone())))) }
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        let _turn = take_turn();
        self.0 = None;
    }
}
