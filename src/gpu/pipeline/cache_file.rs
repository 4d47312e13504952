//! The cache folder, and the files in it. A file that cannot be read or written is never an error.
//!
//! Each file starts with a heading: one line that names its format, the crate's version, the adapter and the
//! driver. A file with another heading is ignored, and then replaced whole.

use std::path::PathBuf;

use crate::platform::file;

/// The pipeline cache only grows, so a file that has come this far starts over.
const MOST_BYTES: u64 = 128 << 20;
/// The values of `TENSOR8_CACHE` that mean no cache, and those that mean the default folder.
const OFF: [&str; 6] = ["off", "0", "false", "no", "none", "disabled"];
const ON: [&str; 5] = ["", "on", "1", "true", "yes"];

#[derive(Clone, Debug, Default)]
pub(crate) enum CacheFolder {
    #[default]
    FromEnvironment,
    At(PathBuf),
    None,
}

impl CacheFolder {
    fn resolve(&self) -> Option<PathBuf> {
        let variable = std::env::var_os("TENSOR8_CACHE").unwrap_or_default();
        let word = variable.to_string_lossy().trim().to_lowercase();
        match self {
            Self::None => None,
            Self::At(folder) => Some(folder.clone()),
            Self::FromEnvironment if OFF.contains(&&*word) => None,
            Self::FromEnvironment if ON.contains(&&*word) => Some(file::cache_folder()?.join("tensor8")),
            Self::FromEnvironment => Some(variable.into()),
        }
    }

    /// Each adapter and each version of the crate has files of its own. A new driver replaces the old one's.
    pub(in crate::gpu) fn file(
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

pub(in crate::gpu) struct CacheFile {
    pub path: PathBuf,
    heading: String,
}

impl CacheFile {
    /// What follows the heading.
    pub fn read(&self) -> Option<Vec<u8>> {
        let contents = self.path.is_file().then(|| file::read_range(&self.path, 0, MOST_BYTES))?.ok()?;
        let body = contents.strip_prefix(self.heading.as_bytes());
        if body.is_none() {
            log::info!("{} is damaged or another driver's, and will be replaced", self.path.display());
        }
        body.map(<[u8]>::to_vec)
    }

    pub fn write(&self, body: &[u8]) {
        let folder = self.path.parent().map_or(Ok(()), file::create_folder);
        let contents = [self.heading.as_bytes(), body].concat();
        if let Err(error) = folder.and_then(|()| file::write_atomically(&self.path, &contents)) {
            log::info!("{}", error.message());
        }
    }
}
