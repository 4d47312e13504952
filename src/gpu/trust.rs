//! Which SPIR-V kernels this driver runs correctly.

use std::{collections::HashSet, fmt::Display, sync::Mutex};

use super::{Gpu, cache::CacheFolder, lock, notes::Notes};
use crate::error::Result;

const FORMAT: u32 = 1;
const RIGHT: &str = "right";
const WRONG: &str = "wrong";

/// The drivers that the whole test suite has run on: a part of the adapter's name, and the driver's version.
const TESTED: [(&str, &str); 3] =
    [("NVIDIA H100", "580.178.04"), ("llvmpipe", "Mesa 22.3.6"), ("llvmpipe", "Mesa 26.2.3")];

pub(crate) struct Trust {
    /// `None` on a tested driver. Locked during a comparison, so that each is made once.
    verdicts: Option<Mutex<Notes>>,
    /// A kernel that failed to build is here and not among the verdicts, so the next process tries it again.
    rejected: Mutex<HashSet<&'static str>>,
}

impl Trust {
    pub(super) fn new(info: &wgpu::AdapterInfo, folder: &CacheFolder, as_untested: bool) -> Self {
        let is_this = |(name, version): &(&str, &str)| {
            let rest = info.driver_info.strip_prefix(version);
            info.name.contains(name) && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let untested = as_untested || !TESTED.iter().any(is_this);
        let verdicts = untested.then(|| Notes::open(folder.file("verdicts", "txt", FORMAT, info)).into());
        Self { verdicts, rejected: Mutex::default() }
    }

    pub fn rejects(&self, kernel: &str) -> bool {
        lock(&self.rejected).contains(kernel)
    }

    /// Whether the kernel may run. On an untested driver, `agrees` is asked once.
    pub fn admits(&self, kernel: &'static str, agrees: impl FnOnce() -> Result<bool>) -> Result<bool> {
        if let Some(verdicts) = self.verdicts.as_ref().filter(|_| !self.rejects(kernel)) {
            let verdicts = lock(verdicts);
            if !matches!(verdicts.get(kernel).as_deref(), Some(RIGHT | WRONG)) {
                verdicts.insert(kernel, if agrees()? { RIGHT } else { WRONG });
            }
            if verdicts.get(kernel).as_deref() == Some(WRONG) {
                self.reject(kernel, "on this driver its results differ from WGSL's");
            }
        }
        Ok(!self.rejects(kernel))
    }

    pub(super) fn reject(&self, kernel: &'static str, reason: impl Display) {
        log::warn!("{kernel} gives way to another kernel: {reason}");
        lock(&self.rejected).insert(kernel);
    }

    fn rejections(&self) -> usize {
        lock(&self.rejected).len()
    }
}

impl Gpu {
    /// Repeats `work` if it failed because a kernel has just been rejected, so that it chooses another.
    pub fn with_fallback<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let before = self.trust.rejections();
            let outcome = work();
            if outcome.is_ok() || self.trust.rejections() == before {
                return outcome;
            }
        }
    }
}
