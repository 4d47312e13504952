//! The driver's pipeline cache, kept on disk between processes. Nothing that goes wrong here is an error.
//!
//! A file is one line that names the format, the crate's version, the adapter and the driver; the CRC-32 of
//! the rest, little-endian; and the driver's data. Processes replace it whole, and the last to write wins.

use std::{
    env, fs,
    io::Read as _,
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{fault::Faults, lock};
use crate::file::write_atomically;

const FORMAT: u32 = 1;
/// A cache only grows, so one that has come this far starts over.
const MOST_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) enum CacheFolder {
    #[default]
    FromEnvironment,
    At(PathBuf),
    None,
}

impl CacheFolder {
    fn resolve(&self) -> Option<PathBuf> {
        match (self, env::var_os("TENSOR8_CACHE").filter(|value| !value.is_empty())) {
            (Self::None, _) => None,
            (Self::At(folder), _) => Some(folder.clone()),
            (Self::FromEnvironment, Some(value)) => {
                (!value.eq_ignore_ascii_case("off")).then(|| value.into())
            }
            (Self::FromEnvironment, None) => Some(dirs::cache_dir()?.join("tensor8")),
        }
    }

    /// A new driver replaces the old one's file. Adapters and versions in use side by side keep their own.
    pub(super) fn file(
        &self,
        kind: &str,
        extension: &str,
        format: u32,
        info: &wgpu::AdapterInfo,
    ) -> Option<CacheFile> {
        let version = env!("CARGO_PKG_VERSION");
        let adapter = format!("{:04x}:{:04x} {}", info.vendor, info.device, info.name);
        let name = format!("{kind}-{version}-{:08x}.{extension}", crc32fast::hash(adapter.as_bytes()));
        let heading =
            format!("tensor8 {kind} {format}; {version}; {adapter}; {} {}\n", info.driver, info.driver_info);
        Some(CacheFile { path: self.resolve()?.join(name), heading })
    }
}

pub(super) struct CacheFile {
    pub path: PathBuf,
    pub heading: String,
}

impl CacheFile {
    pub fn write(&self, body: &[u8]) {
        let folder = self.path.parent().map_or(Ok(()), fs::create_dir_all);
        let contents = [self.heading.as_bytes(), body].concat();
        if let Err(error) = folder.and_then(|()| write_atomically(&self.path, &contents)) {
            log::info!("cannot write {}: {error}", self.path.display());
        }
    }
}

pub(super) struct DiskCache {
    raw: wgpu::PipelineCache,
    faults: Faults,
    file: CacheFile,
    #[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the tests read it"))]
    pub loaded: bool,
    changed: AtomicBool,
    /// The checksum of what the file holds. Locked while it is written.
    saved: Mutex<Option<u32>>,
}

impl DiskCache {
    pub fn open(device: &wgpu::Device, faults: &Faults, folder: &CacheFolder) -> Option<Self> {
        let file = folder.file("pipelines", "bin", FORMAT, &device.adapter_info());
        let file = file.filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE))?;
        let data = load(&file);
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: Some("tensor8"), data: data.as_deref(), fallback: true };
        // SAFETY: the heading and the checksum show that `get_data` gave these bytes, on this adapter and driver.
        let create = || unsafe { device.create_pipeline_cache(&descriptor) };
        let raw = faults
            .guarded(format_args!("load {}", file.path.display()), create)
            .inspect_err(|error| log::warn!("{error}"))
            .ok()?;
        let saved = Mutex::new(data.as_deref().map(crc32fast::hash));
        Some(Self {
            raw,
            faults: faults.clone(),
            file,
            loaded: data.is_some(),
            changed: AtomicBool::new(false),
            saved,
        })
    }

    pub fn raw(&self) -> &wgpu::PipelineCache {
        &self.raw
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
        let Ok(Some(data)) =
            self.faults.guarded(format_args!("read the pipeline cache"), || self.raw.get_data())
        else {
            return;
        };
        let checksum = crc32fast::hash(&data);
        if saved.replace(checksum) != Some(checksum) {
            self.file.write(&[&checksum.to_le_bytes()[..], &data].concat());
        }
    }
}

fn load(CacheFile { path, heading }: &CacheFile) -> Option<Vec<u8>> {
    let mut contents = Vec::new();
    path.is_file().then(|| fs::File::open(path))?.ok()?.take(MOST_BYTES).read_to_end(&mut contents).ok()?;
    let parts = contents.strip_prefix(heading.as_bytes()).and_then(<[u8]>::split_first_chunk);
    let whole = parts.filter(|(checksum, data)| u32::from_le_bytes(**checksum) == crc32fast::hash(data));
    if whole.is_none() {
        log::info!("{} is damaged, too large or another driver's, and will be replaced", path.display());
    }
    whole.map(|(_, data)| data.to_vec())
}
