//! Files that appear whole or not at all.

use std::{fs::File, io, io::Write as _, path::Path};

use crate::error::{Error, ErrorKind};

/// Readers, in this process or another, see the old contents or the new.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Opened here, so that it gets a new file's usual permissions and not a temporary's.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

pub(crate) fn io_error(verb: &str, path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot {verb} {}: {error}", path.display()))
}
