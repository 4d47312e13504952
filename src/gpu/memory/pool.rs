//! Keeps idle storage buffers, and the bind groups over the pool's buffers, for reuse.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use wgpu::BufferUsages;

use crate::{error::Result, gpu::device::Context, lock::lock, lru::LruCache};

/// The pool frees its oldest idle buffers to stay under these bounds.
const MOST_IDLE_BYTES: u64 = 1 << 30;
const MOST_IDLE_BUFFERS: usize = 512;
/// wgpu and the driver keep about a kilobyte for each bind group.
const BIND_GROUP_BYTES: u64 = 1 << 10;
const MOST_BIND_GROUPS: u64 = 4096;

/// A wgpu buffer of the pool's.
#[derive(Clone)]
pub(super) struct Allocation {
    pub raw: wgpu::Buffer,
    pub id: u64,
}

/// Which idle buffers a request may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::gpu) enum Reuse {
    /// For a dispatch's output. Dispatches run in order, so one may overwrite what an earlier one still reads.
    Any,
    /// For an upload. That lands ahead of the whole pending batch, so it needs a buffer that the batch does not use.
    Submitted,
    /// For a result that others can see before it is written. A new buffer holds zeros, not a dead tensor's values.
    Never,
}

/// The address of a kernel, and then the allocation and the offset of each binding.
pub(in crate::gpu) type BindGroupKey = [u64];

pub(in crate::gpu) struct Pool {
    /// Counts submissions, and so numbers the batch that is being collected.
    batch: AtomicU64,
    allocated_bytes: AtomicU64,
    /// The bytes that were freed during this batch. wgpu holds them until the batch has run.
    freed_bytes: AtomicU64,
    idle: Mutex<Idle>,
    bind_groups: LruCache<Vec<u64>, Arc<wgpu::BindGroup>>,
    #[cfg(feature = "__internals")]
    pub(super) bind_groups_made: AtomicU64,
    pub(super) context: Arc<Context>,
}

#[derive(Default)]
struct Idle {
    /// Oldest first, each with the batch in which it was released.
    buffers: VecDeque<(Allocation, u64)>,
    bytes: u64,
}

/// Rounds up to one of eight sizes in each doubling, so that similar tensors share buffers.
pub(super) fn size_class(bytes: u64) -> u64 {
    bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(256))
}

impl Pool {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self {
            batch: AtomicU64::new(0),
            allocated_bytes: AtomicU64::new(0),
            freed_bytes: AtomicU64::new(0),
            idle: Mutex::default(),
            bind_groups: LruCache::new(MOST_BIND_GROUPS * BIND_GROUP_BYTES, MOST_BIND_GROUPS),
            #[cfg(feature = "__internals")]
            bind_groups_made: AtomicU64::new(0),
            context: Arc::clone(context),
        }
    }

    /// A buffer of exactly `size` bytes, and whether it was an idle one.
    pub(super) fn take(&self, size: u64, reuse: Reuse) -> Result<(Allocation, bool)> {
        let mut idle = lock(&self.idle);
        let pending = self.batch.load(Ordering::SeqCst);
        let may_take =
            |released: u64| reuse == Reuse::Any || (reuse == Reuse::Submitted && released < pending);
        // The most recently released buffer is the likeliest to be in the device's cache.
        let index =
            idle.buffers.iter().rposition(|(idle, batch)| idle.raw.size() == size && may_take(*batch));
        if let Some((allocation, _)) = index.and_then(|index| idle.buffers.remove(index)) {
            idle.bytes -= size;
            return Ok((allocation, true));
        }
        drop(idle);
        Ok((self.create(size)?, false))
    }

    fn create(&self, size: u64) -> Result<Allocation> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        #[cfg(feature = "__internals")]
        if self.context.hooks.memory_bytes.is_some_and(|limit| self.allocated_bytes() + size > limit) {
            crate::error::bail!(OutOfMemory, "cannot allocate {size} bytes: the device is out of memory");
        }
        let mut usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        // A small buffer may hold a parameter block.
        usage.set(BufferUsages::UNIFORM, size <= 1024);
        let raw = self.context.faults.create_buffer(size, usage, false)?;
        self.allocated_bytes.fetch_add(size, Ordering::Relaxed);
        Ok(Allocation { raw, id: IDS.fetch_add(1, Ordering::Relaxed) })
    }

    /// Takes back a buffer whose last handle is gone. The newest one stays, however large it is.
    pub(super) fn release(&self, allocation: Allocation) {
        let idle = &mut *lock(&self.idle);
        idle.bytes += allocation.raw.size();
        idle.buffers.push_back((allocation, self.batch.load(Ordering::SeqCst)));
        while idle.buffers.len() > if idle.bytes > MOST_IDLE_BYTES { 1 } else { MOST_IDLE_BUFFERS } {
            self.free_oldest(idle);
        }
    }

    pub(super) fn trim(&self) {
        let idle = &mut *lock(&self.idle);
        (0..idle.buffers.len()).for_each(|_| self.free_oldest(idle));
    }

    fn free_oldest(&self, idle: &mut Idle) {
        if let Some((allocation, _)) = idle.buffers.pop_front() {
            idle.bytes -= allocation.raw.size();
            self.free(allocation);
        }
    }

    pub(super) fn free(&self, allocation: Allocation) {
        self.allocated_bytes.fetch_sub(allocation.raw.size(), Ordering::Relaxed);
        self.freed_bytes.fetch_add(allocation.raw.size(), Ordering::Relaxed);
        // A bind group keeps its buffers alive. A steady loop frees none, so all groups may as well go.
        self.bind_groups.clear();
    }

    /// The bind group under `key`. The caller holds its buffers, so none of them can be freed meanwhile.
    pub fn bind_group(
        &self,
        key: &BindGroupKey,
        make: impl FnOnce() -> Result<Arc<wgpu::BindGroup>>,
    ) -> Result<Arc<wgpu::BindGroup>> {
        #[cfg(feature = "__internals")]
        let make = || make().inspect(|_| _ = self.bind_groups_made.fetch_add(1, Ordering::Relaxed));
        self.bind_groups.get_or_insert(key, make, |_| BIND_GROUP_BYTES)
    }

    pub(super) fn allocated_bytes(&self) -> u64 {
        self.allocated_bytes.load(Ordering::Relaxed)
    }

    pub fn freed_bytes(&self) -> u64 {
        self.freed_bytes.load(Ordering::Relaxed)
    }

    /// Called after each submission. Returns the bytes that were freed during the batch that it held.
    pub fn start_next_batch(&self) -> u64 {
        self.batch.fetch_add(1, Ordering::SeqCst);
        self.freed_bytes.swap(0, Ordering::Relaxed)
    }
}
