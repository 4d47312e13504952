//! Reads files, and writes them so that they appear whole or not at all.

use std::{
    fs::{self, File},
    io::{self, Read as _, Seek as _, SeekFrom, Write as _},
    path::Path,
};

pub(crate) use dirs::cache_dir as cache_folder;

use crate::error::{Error, ErrorKind, Result};

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| io_error("read", path, &error))
}

/// At most `length` bytes, from `offset` on.
pub(crate) fn read_range(path: &Path, offset: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(length).read_to_end(&mut bytes))
    });
    read.map(|_| bytes).map_err(|error| io_error("read", path, &error))
}

/// Creates a folder, and those above it.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|error| io_error("create", path, &error))
}

/// Readers, in this process or another, see the old contents or the new.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || {
        // Opened here, so that it gets a new file's usual permissions and not a temporary's.
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| io_error("write", path, &error))
}

pub(crate) fn io_error(verb: &str, path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot {verb} {}: {error}", path.display()))
}
