//! The device's queue: collects dispatches into batches, submits them, and moves data to and from the host.

pub(super) mod batch;
pub(super) mod download;
pub(super) mod encode;
mod progress;
pub(super) mod record;
pub(super) mod step;
mod stopwatch;
pub(crate) mod texture;
mod timer;
mod upload;
mod wake;

use std::sync::{Arc, Mutex, MutexGuard};

use batch::Batch;
use encode::{Bound, create_bind_group};
use progress::Progress;
use step::Step;
use wake::Wakers;

use super::{
    device::Context,
    memory::{Memory, Reuse, buffer::Buffer},
    pipeline::compile::Pipeline,
};
use crate::{
    error::{ErrorKind, Result},
    lock::lock,
    lru::LruCache,
};

/// The bounds of the cache behind [`Queue::constant`].
const CONSTANT_BYTES: u64 = 32 << 20;
const MOST_CONSTANTS: u64 = 1024;

pub(crate) struct Queue {
    batch: Mutex<Batch>,
    /// Small uploads, by their contents.
    constants: LruCache<Vec<u8>, Buffer>,
    wakers: Wakers,
    progress: Arc<Progress>,
    memory: Arc<Memory>,
    pub(super) context: Arc<Context>,
}

impl Queue {
    pub(super) fn new(context: &Arc<Context>, memory: &Arc<Memory>) -> Self {
        let progress = Arc::new(Progress::new(context));
        Self {
            batch: Mutex::new(Batch::new(context, memory, &progress)),
            constants: LruCache::new(CONSTANT_BYTES, MOST_CONSTANTS),
            wakers: Wakers::new(&progress),
            progress,
            memory: Arc::clone(memory),
            context: Arc::clone(context),
        }
    }

    /// Locks the pending batch, so that no other thread's work comes between the caller's. If too much work is
    /// in flight, this first waits for some of it.
    pub(super) fn batch(&self) -> Result<MutexGuard<'_, Batch>> {
        self.progress.throttle()?;
        Ok(lock(&self.batch))
    }

    /// Submits all queued work, and does not wait for it.
    pub fn flush(&self) -> Result<()> {
        lock(&self.batch).submit().map(drop)
    }

    /// Whether submitted work was unfinished when the device was last polled.
    pub(super) fn is_busy(&self) -> bool {
        self.progress.is_busy()
    }

    /// Submits all queued work and waits for it.
    pub(super) fn finish(&self) -> Result<()> {
        let submission = lock(&self.batch).submit()?;
        self.progress.wait_for(submission)
    }

    /// A buffer for dispatches to fill. Until then its contents are undefined.
    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        let reuse = if self.is_recording() { Reuse::Never } else { Reuse::Any };
        Ok(self.with_memory_retry(|| self.memory.allocate(bytes, reuse))?.0)
    }

    /// Calls `create` again after freeing the idle buffers, if it finds no memory. That waits for the device, so
    /// the batch must not be locked.
    fn with_memory_retry<T>(&self, create: impl Fn() -> Result<T>) -> Result<T> {
        match create() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.memory.trim();
                self.finish()?;
                create()
            }
            outcome => outcome,
        }
    }

    /// A read-only buffer with these contents, shared by all who ask for the same.
    pub fn constant(&self, bytes: &[u8]) -> Result<Buffer> {
        // The host keeps the contents too, as the key.
        let size = |buffer: &Buffer| buffer.allocated_bytes() + bytes.len() as u64;
        self.constants.get_or_insert(bytes, || self.upload(bytes, 0), size)
    }

    pub(super) fn forget_constants(&self) {
        self.constants.clear();
    }

    /// Queues one dispatch on real buffers.
    pub(super) fn enqueue(&self, step: &Step, pipeline: &Arc<Pipeline>) -> Result<()> {
        let dispatch = self.bind(step, &step.buffers, pipeline, None)?;
        if step.buffers.iter().any(Buffer::is_external) {
            return self.issue_dispatch(step, dispatch);
        }
        self.batch()?.push([dispatch])
    }

    /// Makes `step` ready to encode, with `buffers` in place of its own. The batch must not be locked.
    pub(super) fn bind(
        &self,
        step: &Step,
        buffers: &[Buffer],
        pipeline: &Arc<Pipeline>,
        texture: Option<&wgpu::TextureView>,
    ) -> Result<Bound> {
        let params_buffer = (!pipeline.pushed).then(|| self.constant(&step.params)).transpose()?;
        let buffers = || buffers.iter().chain(&params_buffer);
        let create = || create_bind_group(&self.context, pipeline, texture, buffers()).map(Arc::new);

        let mut key = Vec::with_capacity(2 * step.buffers.len() + 3);
        key.push(std::ptr::from_ref(step.key.variant.kernel).addr() as u64);
        let all_pooled = buffers().try_for_each(|buffer| buffer.binding_key().map(|words| key.extend(words)));
        let group = match (all_pooled, texture) {
            (Some(()), None) => self.memory.pool.bind_group(&key, create)?,
            _ => create()?,
        };
        let Step { params, grid, work, .. } = step;
        let (pipeline, params) = (Arc::clone(pipeline), Arc::clone(params));
        Ok(Bound { pipeline, group, params, params_buffer, grid: *grid, work: *work })
    }

    /// How often work has been submitted, and how often the host has waited for work that was not yet done.
    #[cfg(feature = "__internals")]
    pub fn counts(&self) -> [u64; 2] {
        self.progress.counts()
    }

    #[cfg(feature = "__internals")]
    pub fn submissions_in_flight(&self) -> usize {
        self.progress.in_flight()
    }
}
