//! Which SPIR-V kernels this driver runs correctly.
//!
//! Verdicts are kept beside the pipeline cache, as a heading like its own and then one line for each kernel: its
//! name, and `right` or `wrong`. A kernel that failed to build is tried again by the next process.

use std::{collections::BTreeMap, fmt::Display, fs, sync::Mutex};

use super::{
    Gpu,
    cache::{CacheFile, CacheFolder},
    lock,
};
use crate::error::Result;

const FORMAT: u32 = 1;

/// The drivers that the whole test suite has run on: a part of the adapter's name, and the driver's version.
const TESTED: [(&str, &str); 3] =
    [("NVIDIA H100", "580.178.04"), ("llvmpipe", "Mesa 22.3.6"), ("llvmpipe", "Mesa 26.2.3")];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Right,
    Wrong,
    Unbuildable,
}

pub(crate) struct Trust {
    tested: bool,
    file: Option<CacheFile>,
    verdicts: Mutex<BTreeMap<String, Verdict>>,
    /// Held during a comparison, so that each is made once.
    comparing: Mutex<()>,
}

impl Trust {
    pub(super) fn new(info: &wgpu::AdapterInfo, folder: &CacheFolder, as_untested: bool) -> Self {
        let is_this = |(name, version): &(&str, &str)| {
            let rest = info.driver_info.strip_prefix(version);
            info.name.contains(name) && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        let tested = TESTED.iter().any(is_this) && !as_untested;
        let file = folder.file("verdicts", "txt", FORMAT, info).filter(|_| !tested);
        let verdicts = Mutex::new(file.as_ref().and_then(load).unwrap_or_default());
        Self { tested, file, verdicts, comparing: Mutex::default() }
    }

    pub fn rejects(&self, kernel: &str) -> bool {
        self.verdict(kernel).is_some_and(|verdict| verdict != Verdict::Right)
    }

    /// Whether the kernel may run. On an untested driver, `agrees` is asked once.
    pub fn admits(&self, kernel: &str, agrees: impl FnOnce() -> Result<bool>) -> Result<bool> {
        if !self.tested && self.verdict(kernel).is_none() {
            let _turn = lock(&self.comparing);
            if self.verdict(kernel).is_none() {
                self.judge(kernel, agrees()?);
            }
        }
        Ok(!self.rejects(kernel))
    }

    pub(super) fn failed_to_build(&self, kernel: &str, reason: impl Display) {
        log::warn!("{kernel} gives way to another kernel: {reason}");
        lock(&self.verdicts).insert(kernel.to_owned(), Verdict::Unbuildable);
    }

    fn verdict(&self, kernel: &str) -> Option<Verdict> {
        lock(&self.verdicts).get(kernel).copied()
    }

    fn rejections(&self) -> usize {
        lock(&self.verdicts).values().filter(|&&verdict| verdict != Verdict::Right).count()
    }

    fn judge(&self, kernel: &str, right: bool) {
        if !right {
            log::warn!("{kernel} gives way to another kernel: on this driver its results differ from WGSL's");
        }
        let verdicts = &mut *lock(&self.verdicts);
        verdicts.entry(kernel.to_owned()).or_insert(if right { Verdict::Right } else { Verdict::Wrong });
        let line = |(kernel, verdict): (&String, &Verdict)| match verdict {
            Verdict::Right => Some(format!("{kernel} right\n")),
            Verdict::Wrong => Some(format!("{kernel} wrong\n")),
            Verdict::Unbuildable => None,
        };
        let lines: String = verdicts.iter().filter_map(line).collect();
        self.file.iter().for_each(|file| file.write(lines.as_bytes()));
    }
}

fn load(file: &CacheFile) -> Option<BTreeMap<String, Verdict>> {
    let text = file.path.is_file().then(|| fs::read_to_string(&file.path))?.ok()?;
    let verdict = |line: &str| match line.split_once(' ')? {
        (kernel, "right") => Some((kernel.to_owned(), Verdict::Right)),
        (kernel, "wrong") => Some((kernel.to_owned(), Verdict::Wrong)),
        _ => None,
    };
    text.strip_prefix(&file.heading)?.lines().map(verdict).collect()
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
