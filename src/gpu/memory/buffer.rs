//! A handle to device memory.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use super::{
    host_encoder::HostEncoder,
    pool::{Allocation, Pool},
};
use crate::{
    error::{Result, bail},
    lru::LruCache,
};

/// Shaders move up to 16 bytes at once, so every buffer is a whole number of those.
pub(crate) const ALIGNMENT: u64 = 16;
/// The coarsest alignment that a device may ask of a binding.
pub(crate) const BINDING_ALIGNMENT: usize = 256;
/// The buffers that are derived from one buffer may take this many times its size, and a mebibyte more.
const DERIVED_BYTES_FACTOR: u64 = 16;
const MOST_DERIVED: u64 = 16;

/// A shared handle to a storage buffer. The last handle returns the buffer to the pool.
///
/// - A *placeholder* has a size but no memory. It stands for a buffer that a program will get later.
/// - An *external* buffer is one whose contents a host application controls: the application holds the buffer, or
///   the command encoder that fills it.
#[derive(Clone)]
pub(crate) struct Buffer {
    shared: Arc<Shared>,
    /// Where a dispatch sees the buffer start.
    offset: u64,
    /// Whether a dispatch needs no more than one binding from there on.
    windowed: bool,
    /// The exact size of the binding, for a shader that measures it.
    cut: Option<u64>,
}

struct Shared {
    bytes: u64,
    id: u64,
    derived: Derived,
    external: AtomicBool,
    /// Whether the memory is freed with the last handle, and not reused.
    unpooled: AtomicBool,
    /// The host's encoder that fills the buffer, if one does.
    writer: OnceLock<Arc<HostEncoder>>,
    /// `None` for a placeholder.
    backing: Option<(Backing, Arc<Pool>)>,
}

enum Backing {
    Pooled(Allocation),
    /// Part of a host application's buffer.
    Borrowed {
        raw: wgpu::Buffer,
        offset: u64,
    },
}

/// Buffers that were computed from a buffer, such as its packed copy. The key is the kind of result, and whatever
/// else the result depends on.
type Derived = LruCache<(&'static str, Vec<u64>), Buffer>;

impl Buffer {
    fn new(backing: Option<(Backing, Arc<Pool>)>, bytes: u64) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let shared = Shared {
            bytes,
            id: IDS.fetch_add(1, Ordering::Relaxed),
            derived: LruCache::new(DERIVED_BYTES_FACTOR * bytes + (1 << 20), MOST_DERIVED),
            external: matches!(backing, Some((Backing::Borrowed { .. }, _))).into(),
            unpooled: false.into(),
            writer: OnceLock::new(),
            backing,
        };
        Self { shared: Arc::new(shared), offset: 0, windowed: false, cut: None }
    }

    pub(super) fn placeholder(bytes: u64) -> Self {
        Self::new(None, bytes)
    }

    pub(super) fn pooled(allocation: Allocation, pool: &Arc<Pool>, bytes: u64) -> Self {
        Self::new(Some((Backing::Pooled(allocation), Arc::clone(pool))), bytes)
    }

    pub(super) fn borrowed(raw: &wgpu::Buffer, offset: u64, pool: &Arc<Pool>, bytes: u64) -> Self {
        Self::new(Some((Backing::Borrowed { raw: raw.clone(), offset }, Arc::clone(pool))), bytes)
    }

    /// Identifies the contents, not the memory: a recycled allocation gets a new id.
    pub fn id(&self) -> u64 {
        self.shared.id
    }

    pub fn is_placeholder(&self) -> bool {
        self.shared.backing.is_none()
    }

    /// Whether this is part of a host application's buffer, which may allow shaders to read it but not copies.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.shared.backing, Some((Backing::Borrowed { .. }, _)))
    }

    /// The contents of an external buffer may change at any time. So nothing that is derived from one is cached,
    /// and work on one is submitted at once.
    pub fn is_external(&self) -> bool {
        self.shared.external.load(Ordering::Relaxed)
    }

    pub(in crate::gpu) fn make_external(&self) {
        self.never_reuse();
        self.shared.external.store(true, Ordering::Relaxed);
    }

    /// Keeps the memory from returning to the pool.
    pub(in crate::gpu) fn never_reuse(&self) {
        self.shared.unpooled.store(true, Ordering::Relaxed);
    }

    /// The host's encoder that must be submitted before the buffer has values.
    pub(in crate::gpu) fn writer(&self) -> Option<&Arc<HostEncoder>> {
        self.shared.writer.get()
    }

    pub(in crate::gpu) fn set_writer(&self, encoder: &Arc<HostEncoder>) {
        self.make_external();
        self.shared.writer.get_or_init(|| Arc::clone(encoder));
    }

    /// The bytes that kernels may write. The allocation may be larger.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.binding().map_or(0, |binding| binding.buffer.size())
    }

    /// The rest of the buffer from `offset` on, which is a multiple of [`BINDING_ALIGNMENT`].
    pub fn starting_at(&self, offset: u64) -> Self {
        Self { offset: self.offset + offset, ..self.clone() }
    }

    /// As [`starting_at`](Self::starting_at), for a buffer that may be too large to bind whole. The dispatch sees
    /// one binding's worth.
    pub fn window_at(&self, offset: u64) -> Self {
        Self { windowed: true, ..self.starting_at(offset) }
    }

    /// The first `bytes` alone. Otherwise a dispatch sees all of the allocation.
    pub fn cut_to(&self, bytes: u64) -> Self {
        Self { cut: Some(bytes), ..self.clone() }
    }

    /// The bytes that a dispatch may touch.
    pub(in crate::gpu) fn reach(&self, binding_bytes: u64) -> u64 {
        (self.bytes() - self.offset).min(if self.windowed { binding_bytes } else { u64::MAX })
    }

    /// The same part of `real`, which replaces this placeholder.
    pub fn moved_to(&self, real: &Self) -> Self {
        Self { cut: self.cut, ..real.starting_at(self.offset) }
    }

    pub(in crate::gpu) fn derived(&self) -> &Derived {
        &self.shared.derived
    }

    /// Identifies the memory that a dispatch binds, if the pool owns it.
    pub(in crate::gpu) fn binding_key(&self) -> Option<[u64; 2]> {
        match &self.shared.backing {
            Some((Backing::Pooled(allocation), _)) if !self.is_external() && self.cut.is_none() => {
                Some([allocation.id, self.offset])
            }
            _ => None,
        }
    }

    pub(in crate::gpu) fn binding(&self) -> Result<wgpu::BufferBinding<'_>> {
        let (buffer, start, bytes, pool) = match &self.shared.backing {
            Some((Backing::Pooled(Allocation { raw, .. }), pool)) => (raw, 0, raw.size(), pool),
            Some((Backing::Borrowed { raw, offset }, pool)) => (raw, *offset, self.bytes(), pool),
            None => bail!(
                InvalidArgument,
                "the tensor stands for a value in a trace, and holds no data; return it from the traced function and run the program"
            ),
        };
        let size = wgpu::BufferSize::new(
            self.cut.unwrap_or(bytes - self.offset).min(pool.context.caps.binding_bytes),
        );
        Ok(wgpu::BufferBinding { buffer, offset: start + self.offset, size })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        match self.backing.take() {
            Some((Backing::Pooled(allocation), pool)) if *self.unpooled.get_mut() => pool.free(allocation),
            Some((Backing::Pooled(allocation), pool)) => pool.release(allocation),
            _ => {}
        }
    }
}
