//! Device memory: hands out buffers, and keeps what can be used again.

pub(super) mod buffer;
pub(super) mod host_encoder;
mod pool;
pub(super) mod staging;

use std::sync::Arc;

use buffer::{ALIGNMENT, Buffer};
pub(super) use pool::Reuse;
use pool::{Pool, size_class};
use staging::Staging;

use super::device::Context;
use crate::error::{Result, bail};

pub(crate) struct Memory {
    pub(super) staging: Arc<Staging>,
    pub(super) pool: Arc<Pool>,
    context: Arc<Context>,
}

impl Memory {
    pub(super) fn new(context: &Arc<Context>) -> Arc<Self> {
        let (staging, pool) = (Arc::new(Staging::new(context)), Arc::new(Pool::new(context)));
        Arc::new(Self { staging, pool, context: Arc::clone(context) })
    }

    /// A buffer from the pool, with undefined contents, and whether it has been used before.
    pub(super) fn allocate(&self, bytes: u64, reuse: Reuse) -> Result<(Buffer, bool)> {
        let bytes = self.padded(bytes)?;
        #[cfg(feature = "__internals")]
        if self.context.hooks.poison {
            return self.allocate_poisoned(bytes, reuse);
        }
        let (allocation, recycled) = self.pool.take(self.rounded(bytes), reuse)?;
        Ok((Buffer::pooled(allocation, &self.pool, bytes), recycled))
    }

    #[cfg(feature = "__internals")]
    fn allocate_poisoned(&self, bytes: u64, reuse: Reuse) -> Result<(Buffer, bool)> {
        const GUARD_BYTES: u64 = 256;
        // The junk is an upload, whoever fills the buffer afterwards.
        let reuse = if reuse == Reuse::Any { Reuse::Submitted } else { reuse };
        let (allocation, recycled) = self.pool.take(self.rounded(bytes + GUARD_BYTES), reuse)?;
        let junk = vec![super::device::hooks::TestHooks::JUNK; allocation.raw.size() as usize];
        let Context { faults, queue, .. } = &*self.context;
        faults.guarded(format_args!("poison a buffer"), || queue.write_buffer(&allocation.raw, 0, &junk))?;
        Ok((Buffer::pooled(allocation, &self.pool, bytes), recycled))
    }

    pub fn placeholder(&self, bytes: u64) -> Result<Buffer> {
        Ok(Buffer::placeholder(self.padded(bytes)?))
    }

    /// Part of a host application's buffer. `offset` is a multiple of `BINDING_ALIGNMENT`, and `bytes` of 4.
    pub fn borrow(&self, raw: &wgpu::Buffer, offset: u64, bytes: u64) -> Result<Buffer> {
        self.context.caps.check_bindable(bytes)?;
        Ok(Buffer::borrowed(raw, offset, &self.pool, bytes))
    }

    /// The size of all storage buffers that are in use or idle.
    pub fn allocated_bytes(&self) -> u64 {
        self.pool.allocated_bytes()
    }

    /// The size of the idle staging buffers.
    #[cfg(feature = "__internals")]
    pub fn staging_bytes(&self) -> u64 {
        self.staging.idle_bytes()
    }

    #[cfg(feature = "__internals")]
    pub fn bind_groups_made(&self) -> u64 {
        self.pool.bind_groups_made.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Frees every idle buffer. wgpu releases the memory once the work that used a buffer is done.
    pub(super) fn trim(&self) {
        self.pool.trim();
        self.staging.trim();
    }

    fn padded(&self, bytes: u64) -> Result<u64> {
        let limit = self.context.caps.buffer_bytes;
        if bytes > limit {
            bail!(
                Limit,
                "a tensor of {bytes} bytes exceeds the {limit} that a buffer on this device can hold"
            );
        }
        Ok(bytes.max(1).next_multiple_of(ALIGNMENT))
    }

    fn rounded(&self, bytes: u64) -> u64 {
        size_class(bytes).min(self.context.caps.buffer_bytes)
    }
}
