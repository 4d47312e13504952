//! Which pipeline runs a dispatch, and when it is compiled. Each is compiled once.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, OnceLock},
    thread,
};

use super::{
    Step,
    background::{Background, cores},
    cache::DiskCache,
    compile::{Compiler, Pipeline},
    lock,
    shader::{Code, Variant},
};
use crate::error::{ErrorKind, Result};

/// Past this many pipelines, a new geometry runs on the generic pipeline of its kernel.
const MAX_SPECIALIZED: usize = 512;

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
    /// as they finish. [`Device::settle`](crate::Device::settle) waits for them.
    #[default]
    Background,
    /// Each new geometry is compiled before it first runs.
    UpFront,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub variant: Variant,
    /// The values of its `fixed` parameters, or nothing for the generic pipeline.
    pub fixed: Vec<u32>,
}

struct Slot {
    key: Key,
    pipeline: OnceLock<Result<Arc<Pipeline>>>,
}

impl Slot {
    /// Only the threads that need this pipeline wait for the compiler.
    fn compile(&self, compiler: &Compiler) -> Result<Arc<Pipeline>> {
        self.pipeline
            .get_or_init(|| compiler.compile(&self.key.variant, &self.key.fixed).map(Arc::new))
            .clone()
    }

    fn ready(&self) -> Option<&Arc<Pipeline>> {
        self.pipeline.get()?.as_ref().ok()
    }
}

/// A pipeline that is ready, and maybe a better one on its way.
pub(super) struct Tiers {
    ready: Arc<Pipeline>,
    coming: Option<Arc<Slot>>,
}

impl Tiers {
    pub fn best(&self) -> Arc<Pipeline> {
        Arc::clone(self.coming.as_deref().and_then(Slot::ready).unwrap_or(&self.ready))
    }
}

pub(crate) struct Pipelines {
    specialization: Specialization,
    compiler: Arc<Compiler>,
    slots: Mutex<HashMap<Key, Arc<Slot>>>,
    background: Background,
}

impl Pipelines {
    pub(super) fn new(compiler: Compiler, specialization: Specialization) -> Self {
        Self {
            specialization,
            compiler: Arc::new(compiler),
            slots: Mutex::default(),
            background: Background::default(),
        }
    }

    pub(super) fn tiers(&self, key: &Key) -> Result<Tiers> {
        let (needed, coming) = self.slots_for(key);
        let ready = needed.compile(&self.compiler);
        if let Err(error) = &ready {
            // The cause may pass, as a lack of memory does.
            lock(&self.slots).remove(&needed.key);
            if error.kind() == ErrorKind::Driver && matches!(key.variant.kernel.code, Code::Spirv(_)) {
                self.compiler.trust.reject(key.variant.kernel.name, error);
            }
        }
        Ok(Tiers { ready: ready?, coming })
    }

    /// Compiles what these dispatches would wait for, on all cores. A failure shows when one is dispatched.
    pub fn compile_for(&self, steps: &[Step]) {
        let mut seen = HashSet::new();
        let mut needed: Vec<Arc<Slot>> = steps.iter().map(|step| self.slots_for(&step.key).0).collect();
        needed.retain(|slot| slot.pipeline.get().is_none() && seen.insert(Arc::as_ptr(slot)));
        self.compile_all(&needed);
    }

    /// The pipeline that each dispatch would end up on. None is kept.
    pub(super) fn compile_apart(&self, steps: &[&Step]) -> Vec<Result<Arc<Pipeline>>> {
        let slot = |step: &&Step| {
            let fixed = if self.specializes() { step.key.fixed.clone() } else { Vec::new() };
            Arc::new(Slot {
                key: Key { variant: step.key.variant.clone(), fixed },
                pipeline: OnceLock::new(),
            })
        };
        let slots = Vec::from_iter(steps.iter().map(slot));
        self.compile_all(&slots);
        slots.iter().map(|slot| slot.compile(&self.compiler)).collect()
    }

    pub fn specializes(&self) -> bool {
        self.specialization != Specialization::Never
    }

    fn compile_all(&self, slots: &[Arc<Slot>]) {
        let (helpers, remaining) = (cores().min(slots.len()).saturating_sub(1), Mutex::new(slots.iter()));
        let work = || {
            std::iter::from_fn(|| lock(&remaining).next()).for_each(|slot| drop(slot.compile(&self.compiler)))
        };
        thread::scope(|scope| {
            // A helper that cannot start leaves its share to the others.
            (0..helpers).for_each(|_| drop(Background::thread().spawn_scoped(scope, work)));
            work();
        });
    }

    /// The slot that must be compiled before `key` can run, and the one that will replace it.
    fn slots_for(&self, key: &Key) -> (Arc<Slot>, Option<Arc<Slot>>) {
        let slots = &mut *lock(&self.slots);
        let known = slots.get(key).cloned();
        if let Some(slot) = known.as_ref().filter(|slot| slot.ready().is_some()) {
            return (Arc::clone(slot), None);
        }
        let has_room = known.is_some() || slots.len() < MAX_SPECIALIZED;
        let mut slot = |key: Key| {
            Arc::clone(
                slots.entry(key.clone()).or_insert_with(|| Arc::new(Slot { key, pipeline: OnceLock::new() })),
            )
        };
        let generic = Key { variant: key.variant.clone(), fixed: Vec::new() };
        match self.specialization {
            Specialization::UpFront if has_room => (slot(key.clone()), None),
            Specialization::Background if has_room && !key.fixed.is_empty() => {
                let coming = slot(key.clone());
                if known.is_none() {
                    self.compile_later(&coming);
                }
                (slot(generic), Some(coming))
            }
            _ => (slot(generic), None),
        }
    }

    fn compile_later(&self, slot: &Arc<Slot>) {
        let (slot, compiler) = (Arc::clone(slot), Arc::clone(&self.compiler));
        self.background.defer(move || {
            if let Err(error) = slot.compile(&compiler) {
                log::warn!("keeping the generic pipeline: {error}");
            }
        });
    }

    /// Called once a result is out, so that compiling never competes with it.
    pub(super) fn start_background(&self) {
        let unsaved = self.compiler.cache.as_ref().is_some_and(DiskCache::has_changed);
        if unsaved || self.background.has_deferred() {
            let compiler = Arc::clone(&self.compiler);
            self.background.start(move || compiler.cache.iter().for_each(DiskCache::save));
        }
    }

    /// Waits until every pipeline that was asked for is compiled, and the cache is saved.
    pub fn settle(&self) {
        self.start_background();
        self.background.wait();
    }

    pub fn is_settled(&self) -> bool {
        lock(&self.slots).values().all(|slot| slot.pipeline.get().is_some())
    }

    /// The variant of each compiled pipeline, and whether it is specialized.
    #[cfg(feature = "__internals")]
    pub fn compiled(&self) -> Vec<(Variant, bool)> {
        let slots = lock(&self.slots);
        let ready = slots.values().filter(|slot| slot.ready().is_some());
        ready.map(|slot| (slot.key.variant.clone(), !slot.key.fixed.is_empty())).collect()
    }

    #[cfg(feature = "__internals")]
    pub fn slots(&self) -> usize {
        lock(&self.slots).len()
    }

    /// Whether the cache on disk was found whole, and was this device's.
    #[cfg(feature = "__internals")]
    pub fn cache_was_loaded(&self) -> bool {
        self.compiler.cache.as_ref().is_some_and(|cache| cache.loaded)
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        self.background.cancel();
        self.compiler.cache.iter().for_each(DiskCache::save);
    }
}
