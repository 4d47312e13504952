//! Keeps the host-visible buffers that uploads and downloads pass through. A new one costs more than the transfer
//! itself, because the system must map each of its pages.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use wgpu::{BufferUsages, MapMode};

use super::pool::size_class;
use crate::{error::Result, gpu::device::Context, lock::lock};

/// The oldest idle buffers are freed to stay under these bounds.
const MOST_IDLE_BYTES: u64 = 512 << 20;
const MOST_IDLE_BUFFERS: usize = 64;

pub(in crate::gpu) struct Staging {
    /// Oldest first. Those for uploads are mapped, and those for downloads are not.
    idle: Mutex<VecDeque<wgpu::Buffer>>,
    context: Arc<Context>,
}

impl Staging {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self { idle: Mutex::default(), context: Arc::clone(context) }
    }

    /// A buffer of at least `bytes`, which the host will read or write. One to write is mapped already.
    pub fn take(&self, mode: MapMode, bytes: u64) -> Result<wgpu::Buffer> {
        let size = size_class(bytes).min(self.context.caps.buffer_bytes);
        let usage = match mode {
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
        };
        let mut idle = lock(&self.idle);
        let index = idle.iter().rposition(|buffer| (buffer.size(), buffer.usage()) == (size, usage));
        let kept = index.and_then(|index| idle.remove(index));
        drop(idle);
        kept.map_or_else(|| self.context.faults.create_buffer(size, usage, mode == MapMode::Write), Ok)
    }

    /// Takes back a buffer that is in the state in which [`take`](Self::take) gives them.
    pub fn release(&self, buffer: wgpu::Buffer) {
        if buffer.size() > MOST_IDLE_BYTES {
            return;
        }
        let mut idle = lock(&self.idle);
        idle.push_back(buffer);
        while idle.len() > MOST_IDLE_BUFFERS || total_bytes(&idle) > MOST_IDLE_BYTES {
            idle.pop_front();
        }
    }

    pub(super) fn trim(&self) {
        lock(&self.idle).clear();
    }

    #[cfg(feature = "__internals")]
    pub(super) fn idle_bytes(&self) -> u64 {
        total_bytes(&lock(&self.idle))
    }
}

fn total_bytes(buffers: &VecDeque<wgpu::Buffer>) -> u64 {
    buffers.iter().map(wgpu::Buffer::size).sum()
}
