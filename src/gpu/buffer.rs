//! Pooled storage buffers, and the results that are remembered with them.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use wgpu::BufferUsages;

use super::{Gpu, LruCache, lifecycle::KeepOpen, lock, trial::TestHooks};
use crate::error::{ErrorKind, Result, bail};

/// Shaders move up to 16 bytes at once, so every buffer is a whole number of those.
pub(crate) const ALIGNMENT: u64 = 16;
/// The coarsest alignment that a device may ask of a binding.
pub(crate) const BINDING_ALIGNMENT: usize = 256;
/// The byte that fills a poisoned buffer: NaN as a float, and not zero as an integer.
pub(super) const JUNK: u8 = 0xff;
const GUARD_BYTES: u64 = 256;
/// The pool frees its oldest buffers to keep its idle ones under these bounds.
const IDLE_BYTES: u64 = 1 << 30;
const IDLE_BUFFERS: usize = 512;
const DERIVED_KEPT: usize = 16;

/// A shared handle to device memory that is written once. The last handle returns it to the pool.
///
/// A placeholder has a size but no memory. It stands for a buffer that a program will get later.
#[derive(Clone)]
pub(crate) struct Buffer {
    shared: Arc<Shared>,
    /// Where a dispatch sees the buffer start.
    offset: u64,
    /// Whether a dispatch needs no more than one binding from there on.
    windowed: bool,
}

struct Shared {
    memory: Option<Memory>,
    bytes: u64,
    id: u64,
    derived: Derived,
    retired: AtomicBool,
    volatile: AtomicBool,
}

struct Memory {
    raw: wgpu::Buffer,
    /// Where it starts, in a host application's buffer. One of the pool's is used whole.
    borrowed_at: Option<u64>,
    pool: Arc<Pool>,
}

/// What has been computed from a buffer, by its kind and whatever else it depends on.
type Derived = LruCache<(&'static str, Vec<u64>), Buffer>;

/// What a bind group holds of a buffer.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub raw: wgpu::Buffer,
    pub offset: u64,
    pub size: Option<wgpu::BufferSize>,
}

impl Buffer {
    fn new(memory: Option<Memory>, bytes: u64) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        let (derived, [retired, volatile]) = (LruCache::new(DERIVED_KEPT), Default::default());
        Self {
            shared: Arc::new(Shared { memory, bytes, id, derived, retired, volatile }),
            offset: 0,
            windowed: false,
        }
    }

    /// Names these contents: a recycled allocation gets a new id.
    pub fn id(&self) -> u64 {
        self.shared.id
    }

    pub fn is_placeholder(&self) -> bool {
        self.shared.memory.is_none()
    }

    /// Whether this is part of a host application's buffer, which only shaders may be able to read.
    pub fn is_borrowed(&self) -> bool {
        self.shared.memory.as_ref().is_some_and(|memory| memory.borrowed_at.is_some())
    }

    /// Whether a host application has a say in the contents: it holds the buffer, or the encoder that fills it.
    /// Nothing that is derived from such a buffer is kept, and work on it does not wait in the batch.
    pub(super) fn is_volatile(&self) -> bool {
        self.shared.volatile.load(Ordering::Relaxed)
    }

    pub(super) fn make_volatile(&self) {
        self.retire();
        self.shared.volatile.store(true, Ordering::Relaxed);
    }

    /// Keeps the memory from ever returning to the pool.
    pub(super) fn retire(&self) {
        self.shared.retired.store(true, Ordering::Relaxed);
    }

    /// The bytes that kernels may write. The allocation may be larger.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.shared.memory.as_ref().map_or(0, |memory| memory.raw.size())
    }

    /// The rest of the buffer, for a dispatch to fill. `offset` is a multiple of [`BINDING_ALIGNMENT`].
    pub fn starting_at(&self, offset: u64) -> Self {
        Self { offset: self.offset + offset, ..self.clone() }
    }

    /// As [`starting_at`](Self::starting_at), of a buffer that may be too large to bind whole.
    pub fn window_at(&self, offset: u64) -> Self {
        Self { windowed: true, ..self.starting_at(offset) }
    }

    /// What a dispatch may touch.
    pub(super) fn reach(&self, binding_bytes: u64) -> u64 {
        (self.bytes() - self.offset).min(if self.windowed { binding_bytes } else { u64::MAX })
    }

    /// The same part of the buffer that takes this placeholder's place.
    pub fn moved_to(&self, real: &Self) -> Self {
        real.starting_at(self.offset)
    }

    pub(super) fn derived(&self) -> &Derived {
        &self.shared.derived
    }

    pub(super) fn span(&self) -> Result<Span> {
        let Some(Memory { raw, borrowed_at, pool }) = &self.shared.memory else {
            bail!(
                InvalidArgument,
                "the tensor stands for a value in a trace, and holds no data; return it from the traced function and run the program"
            )
        };
        let rest = if borrowed_at.is_some() { self.bytes() } else { raw.size() } - self.offset;
        let size = wgpu::BufferSize::new(rest.min(pool.binding_bytes));
        Ok(Span { raw: raw.clone(), offset: borrowed_at.unwrap_or(0) + self.offset, size })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Some(Memory { raw, borrowed_at: None, pool }) = &self.memory else { return };
        if *self.retired.get_mut() {
            pool.allocated_bytes.fetch_sub(raw.size(), Ordering::Relaxed);
        } else {
            pool.release(raw.clone());
        }
    }
}

pub(super) struct Pool {
    pub poison: bool,
    binding_bytes: u64,
    memory_bytes: u64,
    /// Counts submissions, and so names the batch that is being recorded.
    pub batch: AtomicU64,
    allocated_bytes: AtomicU64,
    /// Oldest first, each with the batch in which it was released.
    idle: Mutex<Vec<(wgpu::Buffer, u64)>>,
    _open: KeepOpen,
}

/// Who fills a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    /// Dispatches run in order, so one may overwrite a buffer that a pending dispatch still reads.
    Dispatch,
    /// An upload lands ahead of the whole pending batch, so it needs a buffer that the batch does not use.
    Upload,
}

impl Pool {
    pub fn new(trial: &TestHooks, binding_bytes: u64, open: KeepOpen) -> Self {
        Self {
            poison: trial.poison,
            binding_bytes,
            memory_bytes: trial.memory_bytes.unwrap_or(u64::MAX),
            batch: AtomicU64::new(0),
            allocated_bytes: AtomicU64::new(0),
            idle: Mutex::default(),
            _open: open,
        }
    }

    fn take(&self, size: u64, writer: Writer) -> Option<wgpu::Buffer> {
        let mut idle = lock(&self.idle);
        let pending = self.batch.load(Ordering::SeqCst);
        // The most recent fit is the likeliest to be in the device's cache.
        let index = idle.iter().rposition(|(raw, released)| {
            raw.size() == size && (writer == Writer::Dispatch || *released < pending)
        })?;
        Some(idle.remove(index).0)
    }

    fn release(&self, raw: wgpu::Buffer) {
        lock(&self.idle).push((raw, self.batch.load(Ordering::SeqCst)));
    }

    fn trim(&self, max_bytes: u64) {
        let mut idle = lock(&self.idle);
        let mut bytes: u64 = idle.iter().map(|(raw, _)| raw.size()).sum();
        while bytes > max_bytes || idle.len() > IDLE_BUFFERS {
            let size = idle.remove(0).0.size();
            bytes -= size;
            self.allocated_bytes.fetch_sub(size, Ordering::Relaxed);
        }
    }
}

/// Rounds up to one of eight sizes in each doubling, so that similar tensors share buffers.
fn size_class(bytes: u64) -> u64 {
    bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(256))
}

impl Gpu {
    /// A buffer for dispatches to fill. Until then it holds junk.
    pub fn scratch(&self, bytes: u64) -> Result<Buffer> {
        self.lease(bytes, Writer::Dispatch)
    }

    pub fn placeholder(&self, bytes: u64) -> Result<Buffer> {
        Ok(Buffer::new(None, self.padded(bytes)?))
    }

    /// A small read-only buffer with these contents, shared by all who ask for the same.
    pub fn constant(&self, bytes: &[u8]) -> Result<Buffer> {
        self.constants.get(bytes.to_vec(), || self.upload(bytes))
    }

    /// Part of a host application's buffer. `offset` is a multiple of [`BINDING_ALIGNMENT`], and `bytes` of 4.
    pub fn borrow(&self, raw: &wgpu::Buffer, offset: u64, bytes: u64) -> Result<Buffer> {
        self.check_bindable(bytes)?;
        let memory = Memory { raw: raw.clone(), borrowed_at: Some(offset), pool: Arc::clone(&self.pool) };
        let buffer = Buffer::new(Some(memory), bytes);
        buffer.make_volatile();
        Ok(buffer)
    }

    /// Hands one of the pool's buffers to a host application, and submits the work that fills it.
    pub fn lend(&self, buffer: &Buffer) -> Result<wgpu::Buffer> {
        let raw = buffer.span()?.raw;
        buffer.make_volatile();
        self.flush().map(|()| raw)
    }

    /// The size of all buffers in use and in the pool.
    pub fn allocated_bytes(&self) -> u64 {
        self.pool.allocated_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn check_bindable(&self, bytes: u64) -> Result<()> {
        let limit = self.caps.binding_bytes;
        if bytes > limit {
            bail!(Limit, "a kernel would need {bytes} bytes at once, and this device can bind {limit}");
        }
        Ok(())
    }

    fn padded(&self, bytes: u64) -> Result<u64> {
        let limit = self.caps.buffer_bytes;
        if bytes > limit {
            bail!(
                Limit,
                "a tensor of {bytes} bytes exceeds the {limit} that a buffer on this device can hold"
            );
        }
        Ok(bytes.max(1).next_multiple_of(ALIGNMENT))
    }

    pub(super) fn lease(&self, bytes: u64, writer: Writer) -> Result<Buffer> {
        let (pool, limit, bytes) = (&self.pool, self.caps.buffer_bytes, self.padded(bytes)?);
        let size = size_class(bytes + if pool.poison { GUARD_BYTES } else { 0 }).min(limit);
        let raw = match pool.take(size, if pool.poison { Writer::Upload } else { writer }) {
            Some(raw) => raw,
            None => self.grow(size)?,
        };
        if pool.poison {
            let junk = vec![JUNK; size as usize];
            self.faults
                .guarded(format_args!("poison a buffer"), || self.queue.write_buffer(&raw, 0, &junk))?;
        }
        Ok(Buffer::new(Some(Memory { raw, borrowed_at: None, pool: Arc::clone(pool) }), bytes))
    }

    fn grow(&self, size: u64) -> Result<wgpu::Buffer> {
        self.pool.trim(IDLE_BYTES);
        let raw = self
            .create_buffer(size, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
        self.pool.allocated_bytes.fetch_add(size, Ordering::Relaxed);
        Ok(raw)
    }

    /// May wait for the device, so the batch must not be locked.
    pub(super) fn create_buffer(&self, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let create = || {
            if usage.contains(BufferUsages::STORAGE) && self.allocated_bytes() + size > self.pool.memory_bytes
            {
                bail!(OutOfMemory, "cannot allocate {size} bytes: the device is out of memory");
            }
            self.faults.create_buffer(size, usage)
        };
        match create() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // Idle buffers are freed only once the work that used them is done.
                self.pool.trim(0);
                self.finish()?;
                create()
            }
            outcome => outcome,
        }
    }
}
