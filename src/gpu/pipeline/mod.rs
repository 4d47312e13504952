//! Decides which pipeline runs a dispatch and when it is compiled, and caches the pipelines.

mod background;
pub(super) mod cache_file;
pub(super) mod compile;
mod disk_cache;
pub(super) mod key_value;
mod self_test;
pub(super) mod slot;

use std::{
    collections::HashSet,
    sync::{Arc, atomic::Ordering},
};

use background::Background;
use cache_file::CacheFolder;
use compile::{Compiler, Pipeline};
use disk_cache::DiskCache;
use self_test::SelfTests;
use slot::{Key, Slot, Tiered};

use super::device::Context;
use crate::{
    error::{Error, ErrorKind, Result},
    lru::LruCache,
    op::custom::Module,
    platform::thread,
};

/// By [`Key::estimated_bytes`], this is about 750 matrix kernels or 3,000 small ones. A program keeps its own
/// pipelines, evicted or not.
const CACHE_BYTES: u64 = 128 << 20;

/// When a kernel is compiled for a layer's geometry: its channels, kernel size, stride, dilation and padding,
/// or the steps of an elementwise chain. Batch and image size never need a pipeline of their own.
///
/// Integer arithmetic does not depend on the choice. Float results may differ in their last bits between a
/// generic pipeline and a specialized one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Specialization {
    /// A few generic pipelines serve every geometry.
    Never,
    /// Generic pipelines give the first result. Specialized ones then compile on other threads, and take over
    /// as they finish. [`Device::settle`](crate::Device::settle) waits for them. Where a program would compile a generic
    /// pipeline for one geometry alone, it compiles the specialized one at once, which is quicker.
    #[default]
    Background,
    /// Each new geometry is compiled before it first runs.
    UpFront,
}

pub(crate) struct Pipelines {
    pub self_tests: SelfTests,
    specialization: Specialization,
    slots: LruCache<Key, Arc<Slot>>,
    background: Background,
    compiler: Arc<Compiler>,
}

impl Pipelines {
    pub(super) fn new(context: &Arc<Context>, specialization: Specialization, folder: &CacheFolder) -> Self {
        let compiler = Arc::new(Compiler::new(context, DiskCache::open(context, folder)));
        let budget = CACHE_BYTES;
        #[cfg(feature = "__internals")]
        let budget = context.hooks.pipeline_bytes.unwrap_or(budget);
        Self {
            self_tests: SelfTests::new(context, folder),
            specialization,
            slots: LruCache::new(budget, u64::MAX),
            background: Background::new(&compiler),
            compiler,
        }
    }

    /// Waits for the compiler if no pipeline that can serve `key` is ready.
    pub(super) fn get(&self, key: &Key) -> Result<Tiered> {
        let (needed, coming) = self.slots_for(key)?;
        let ready = needed.compile(&self.compiler).inspect_err(|error| {
            // The next call tries again, because the cause may pass, as a lack of memory does.
            self.slots.remove(&needed.key);
            if error.kind() == ErrorKind::Driver && key.variant.kernel.has_fallback() {
                self.self_tests.reject(key.variant.kernel.name, error);
            }
        })?;
        Ok(Tiered { ready, coming })
    }

    /// Compiles a user's module.
    pub fn check_custom(&self, module: &Arc<Module>) -> Result<()> {
        self.get(&Key::custom(module)).map(drop).map_err(|error| match error.kind() {
            ErrorKind::Driver => Error::new(ErrorKind::Shader, error.message()),
            _ => error,
        })
    }

    /// Compiles on all cores what [`get`](Self::get) would wait for. A failure shows in that call.
    pub fn precompile<'a>(&self, keys: impl Iterator<Item = &'a Key>) {
        let mut seen = HashSet::new();
        let keys = Vec::from_iter(keys.filter(|&key| seen.insert(key)));
        let mut needed = Vec::from_iter(keys.iter().flat_map(|key| {
            let is_alone = || keys.iter().filter(|other| other.variant == key.variant).count() == 1;
            // A generic pipeline takes longer to compile than a specialized one, so it pays only from the second geometry on. Its
            // slot is made all the same, to tell the next program that its geometry is a second one.
            if self.specialization == Specialization::Background
                && self.slots.get(&key.generic()).is_none()
                && is_alone()
            {
                self.slot(&key.generic()).and_then(|_| self.slot(key))
            } else {
                self.slots_for(key).map(|(needed, _)| needed)
            }
        }));
        let mut seen = HashSet::new();
        needed.retain(|slot| !slot.is_done() && seen.insert(Arc::as_ptr(slot)));
        self.compile_all(&needed);
    }

    /// The pipeline that each key would end up on, compiled without entering the cache.
    pub(super) fn compile_uncached<'a>(
        &self,
        keys: impl Iterator<Item = &'a Key>,
    ) -> Vec<Result<Arc<Pipeline>>> {
        let slot = |key: &Key| Slot::new(if self.specializes() { key.clone() } else { key.generic() });
        let slots = Vec::from_iter(keys.map(slot));
        self.compile_all(&slots);
        slots.iter().map(|slot| slot.compile(&self.compiler)).collect()
    }

    pub fn specializes(&self) -> bool {
        self.specialization != Specialization::Never
    }

    fn compile_all(&self, slots: &[Arc<Slot>]) {
        thread::for_each("compiler", slots.iter(), |slot| drop(slot.compile(&self.compiler)));
    }

    fn slot(&self, key: &Key) -> Result<Arc<Slot>> {
        self.slots.get_or_insert(key, || Ok(Slot::new(key.clone())), |_| key.estimated_bytes())
    }

    /// The slot that must be compiled before `key` can run, and the one that will replace it.
    fn slots_for(&self, key: &Key) -> Result<(Arc<Slot>, Option<Arc<Slot>>)> {
        let known = self.slots.get(key);
        match (self.specialization, known) {
            (_, Some(known)) if known.ready().is_some() => Ok((known, None)),
            (Specialization::UpFront, _) => Ok((self.slot(key)?, None)),
            (Specialization::Background, known) if !key.fixed.is_empty() => {
                // In a full cache a geometry is compiled only on its second use. Otherwise a caller who cycles
                // through more geometries than fit would keep the compiler busy for ever.
                let is_wanted = known.is_some() || !self.slots.is_full_for(key.estimated_bytes());
                let coming = self.slot(key)?;
                if is_wanted && !coming.requested.swap(true, Ordering::Relaxed) {
                    self.background.defer(&coming);
                }
                Ok((self.slot(&key.generic())?, Some(coming)))
            }
            _ => Ok((self.slot(&key.generic())?, None)),
        }
    }

    /// Starts the background compiles that have been asked for. Called once a result is out, so that compiling
    /// does not delay the first one.
    pub fn start_background(&self) {
        self.background.start();
    }

    /// Counts the background compiles, and so changes whenever a specialized pipeline becomes ready.
    pub fn generation(&self) -> u64 {
        self.background.compiled()
    }

    /// Waits until every pipeline that was asked for is compiled, and the cache is saved.
    pub fn settle(&self) {
        self.background.start();
        self.background.wait();
        self.compiler.cache.iter().for_each(DiskCache::save);
    }

    pub fn is_settled(&self) -> bool {
        self.slots.values().iter().all(|slot| slot.is_done() || !slot.requested.load(Ordering::Relaxed))
    }

    /// The key of each pipeline in the cache, and whether it is compiled.
    #[cfg(feature = "__internals")]
    pub fn contents(&self) -> Vec<(Key, bool)> {
        self.slots.values().iter().map(|slot| (slot.key.clone(), slot.ready().is_some())).collect()
    }

    /// Whether the cache on disk was found whole, and was this device's.
    #[cfg(feature = "__internals")]
    pub fn cache_was_loaded(&self) -> bool {
        self.compiler.cache.as_ref().is_some_and(|cache| cache.loaded)
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        self.compiler.cache.iter().for_each(DiskCache::save);
    }
}
