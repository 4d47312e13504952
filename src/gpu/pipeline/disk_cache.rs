//! The driver's pipeline cache, kept on disk between processes. Nothing that goes wrong here is an error.
//!
//! After its heading, the file holds the CRC-32 of the driver's data, little-endian, and then that data. If
//! several processes write it, the last one wins.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use super::cache_file::{CacheFile, CacheFolder};
use crate::{gpu::device::Context, lock::lock};

const FORMAT: u32 = 1;

pub(super) struct DiskCache {
    pub raw: wgpu::PipelineCache,
    file: CacheFile,
    #[cfg(feature = "__internals")]
    pub loaded: bool,
    changed: AtomicBool,
    /// The checksum of what the file holds. Locked while the file is written.
    saved: Mutex<Option<u32>>,
    context: Arc<Context>,
}

impl DiskCache {
    pub fn open(context: &Arc<Context>, folder: &CacheFolder) -> Option<Self> {
        let Context { device, faults, adapter, .. } = &**context;
        let file = folder.file("pipelines", "bin", FORMAT, adapter);
        let file = file.filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE))?;
        let body = file.read();
        let data = body.as_deref().and_then(|body| checked_data(body, &file));
        let descriptor = wgpu::PipelineCacheDescriptor { label: Some("tensor8"), data, fallback: true };
        // SAFETY: the heading and the checksum show that `get_data` gave these bytes, on this adapter and driver.
        let create = || unsafe { device.create_pipeline_cache(&descriptor) };
        let raw = faults
            .guarded(format_args!("load {}", file.path.display()), create)
            .inspect_err(|error| log::warn!("{error}"))
            .ok()?;
        Some(Self {
            raw,
            file,
            #[cfg(feature = "__internals")]
            loaded: data.is_some(),
            changed: AtomicBool::new(false),
            saved: Mutex::new(data.map(crc32fast::hash)),
            context: Arc::clone(context),
        })
    }

    pub fn mark_changed(&self) {
        self.changed.store(true, Ordering::SeqCst);
    }

    pub fn has_changed(&self) -> bool {
        self.changed.load(Ordering::SeqCst)
    }

    pub fn save(&self) {
        let mut saved = lock(&self.saved);
        if !self.changed.swap(false, Ordering::SeqCst) {
            return;
        }
        let data =
            self.context.faults.guarded(format_args!("read the pipeline cache"), || self.raw.get_data());
        let Ok(Some(data)) = data else { return };
        let checksum = crc32fast::hash(&data);
        if saved.replace(checksum) != Some(checksum) {
            self.file.write(&[&checksum.to_le_bytes()[..], &data].concat());
        }
    }
}

fn checked_data<'a>(body: &'a [u8], file: &CacheFile) -> Option<&'a [u8]> {
    let is_whole =
        |(checksum, data): &(&[u8; 4], &[u8])| u32::from_le_bytes(**checksum) == crc32fast::hash(data);
    let parts = body.split_first_chunk().filter(is_whole);
    if parts.is_none() {
        log::info!("{} is damaged or too large, and will be replaced", file.path.display());
    }
    parts.map(|(_, data)| data)
}
