//! The place of one pipeline, which is compiled at most once, by whichever thread needs it first.

use std::sync::{Arc, OnceLock, atomic::AtomicBool};

use super::compile::{Compiler, Pipeline};
use crate::{error::Result, gpu::shader::Variant, op::custom::Module};

/// Identifies a pipeline.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub variant: Variant,
    /// The values of the kernel's `fixed` parameters, or nothing for the generic pipeline.
    pub fixed: Vec<u32>,
}

impl Key {
    pub fn custom(module: &Arc<Module>) -> Self {
        Self { variant: Variant::custom(module), fixed: Vec::new() }
    }

    pub(super) fn generic(&self) -> Self {
        Self { variant: self.variant.clone(), fixed: Vec::new() }
    }

    /// A guess at the memory that wgpu and the driver hold for the pipeline, since no API reports it.
    pub(super) fn estimated_bytes(&self) -> u64 {
        (32 << 10) + 2 * self.variant.code_bytes() as u64
    }
}

pub(super) struct Slot {
    pub key: Key,
    /// Whether a background compile has been asked for.
    pub requested: AtomicBool,
    pipeline: OnceLock<Result<Arc<Pipeline>>>,
}

impl Slot {
    pub fn new(key: Key) -> Arc<Self> {
        Arc::new(Self { key, requested: AtomicBool::new(false), pipeline: OnceLock::new() })
    }

    /// Only the threads that need this pipeline wait for the compiler.
    pub fn compile(&self, compiler: &Compiler) -> Result<Arc<Pipeline>> {
        self.pipeline
            .get_or_init(|| compiler.compile(&self.key.variant, &self.key.fixed).map(Arc::new))
            .clone()
    }

    /// Whether compiling has ended, in success or in failure.
    pub fn is_done(&self) -> bool {
        self.pipeline.get().is_some()
    }

    pub fn ready(&self) -> Option<&Arc<Pipeline>> {
        self.pipeline.get()?.as_ref().ok()
    }
}

/// A pipeline that is ready, and maybe a specialized one that will replace it.
pub(in crate::gpu) struct Tiered {
    pub(super) ready: Arc<Pipeline>,
    pub(super) coming: Option<Arc<Slot>>,
}

impl Tiered {
    pub fn best(&self) -> Arc<Pipeline> {
        Arc::clone(self.coming.as_deref().and_then(Slot::ready).unwrap_or(&self.ready))
    }

    /// Whether the specialized pipeline has arrived since this was made.
    pub fn is_upgraded(&self) -> bool {
        self.coming.as_deref().and_then(Slot::ready).is_some()
    }
}
