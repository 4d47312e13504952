//! Remembers which SPIR-V kernels this driver runs correctly.
//!
//! On a driver that the test suite has not run on, each such kernel must pass a self-test before its first use.
//! A kernel that fails that, cannot take it, or fails to build, is rejected, and the choice of kernels then avoids it.

use std::{collections::HashMap, fmt::Display, sync::Mutex};

use super::{cache_file::CacheFolder, key_value::KeyValueFile};
use crate::{
    error::{ErrorKind, Result},
    gpu::device::Context,
    lock::lock,
    platform::IS_BROWSER,
};

const FORMAT: u32 = 1;
const RIGHT: &str = "right";
const WRONG: &str = "wrong";

/// The drivers that the whole test suite has run on: a part of the adapter's name, and the driver's version.
const TESTED: [(&str, &str); 3] =
    [("NVIDIA H100", "580.178.04"), ("llvmpipe", "Mesa 22.3.6"), ("llvmpipe", "Mesa 26.2.3")];

pub(crate) struct SelfTests {
    /// The results of this and earlier processes, or `None` on a tested driver. Locked during a self-test, so
    /// that each runs once.
    results: Option<Mutex<KeyValueFile>>,
    /// Whether each kernel that has been asked about may run. A failure to build is here and not in the file, so
    /// the next process tries that kernel again.
    usable: Mutex<HashMap<&'static str, bool, foldhash::fast::RandomState>>,
}

impl SelfTests {
    pub(super) fn new(context: &Context, folder: &CacheFolder) -> Self {
        let info = &context.adapter;
        let is_this = |(name, version): &(&str, &str)| {
            let rest = info.driver_info.strip_prefix(version);
            info.name.contains(name) && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let tested = TESTED.iter().any(is_this);
        #[cfg(feature = "__internals")]
        let tested = tested && !context.hooks.untested;
        let results =
            (!tested).then(|| KeyValueFile::open(folder.file("verdicts", "txt", FORMAT, info)).into());
        Self { results, usable: Mutex::default() }
    }

    pub fn is_rejected(&self, kernel: &str) -> bool {
        lock(&self.usable).get(kernel) == Some(&false)
    }

    /// Whether the kernel may run. `self_test` is called if no result is known yet.
    pub fn is_usable(&self, kernel: &'static str, self_test: impl FnOnce() -> Result<bool>) -> Result<bool> {
        // A browser cannot wait for a self-test. Saying so here also keeps their code out of the WebAssembly.
        if IS_BROWSER {
            return Ok(false);
        }
        if let Some(&usable) = lock(&self.usable).get(kernel) {
            return Ok(usable);
        }
        if let Some(results) = &self.results {
            let results = lock(results);
            if !matches!(results.get(kernel).as_deref(), Some(RIGHT | WRONG)) {
                match self_test() {
                    // Another device on this driver may have the room, so no verdict is kept.
                    Err(error) if error.kind() == ErrorKind::Limit => {
                        self.reject(kernel, format_args!("its self-test does not fit: {}", error.message()));
                    }
                    agrees => results.insert(kernel, if agrees? { RIGHT } else { WRONG }),
                }
            }
            if results.get(kernel).as_deref() == Some(WRONG) {
                self.reject(kernel, "on this driver its results differ from WGSL's");
            }
        }
        Ok(*lock(&self.usable).entry(kernel).or_insert(true))
    }

    pub(super) fn reject(&self, kernel: &'static str, reason: impl Display) {
        log::warn!("{kernel} gives way to another kernel: {reason}");
        lock(&self.usable).insert(kernel, false);
    }

    /// Repeats `work` if it failed because a kernel has just been rejected, so that it chooses another.
    pub fn with_fallback<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let rejections = || lock(&self.usable).values().filter(|usable| !**usable).count();
        loop {
            let before = rejections();
            let outcome = work();
            if outcome.is_ok() || rejections() == before {
                return outcome;
            }
        }
    }
}
