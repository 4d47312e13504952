//! The contents of a file that is read piece by piece, or that is in memory already.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufReader, Read, Seek as _, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::Mutex,
    time::SystemTime,
};

use super::file::io_error;
use crate::{error::Result, lock::lock};

pub(crate) enum Contents {
    Memory(Vec<u8>),
    /// The handle keeps the contents readable if the file is deleted, or replaced by a rename.
    File {
        file: Mutex<File>,
        path: PathBuf,
        stamp: Stamp,
    },
}

/// A file's length, and when it was last written.
type Stamp = (u64, Option<SystemTime>);

fn stamp_of(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl Contents {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = File::open(path).and_then(|file| {
            Ok(Self::File { stamp: stamp_of(&file)?, file: file.into(), path: path.into() })
        });
        opened.map_err(|error| io_error("read", path, &error))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File { stamp: (length, _), .. } => *length,
        }
    }

    /// The caller has checked that the range lies within the contents.
    pub fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        if let Self::Memory(bytes) = self {
            return Ok(bytes[range.start as usize..range.end as usize].into());
        }
        let mut bytes = Vec::new();
        self.scan(range.start, |reader| {
            bytes.try_reserve_exact(usize::try_from(range.end - range.start).unwrap_or(usize::MAX))?;
            reader.take(range.end - range.start).read_to_end(&mut bytes)
        })?;
        Ok(bytes.into())
    }

    /// Lets `parse` read from `offset` on. Fails if the file has been written to since it was opened.
    pub fn scan<T>(&self, offset: u64, parse: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> Result<T> {
        match self {
            Self::Memory(bytes) => parse(&mut &bytes[offset as usize..])
                .map_err(|error| io_error("read", "the data".as_ref(), &error)),
            Self::File { file, path, stamp } => {
                let file = &mut *lock(file);
                let parsed =
                    file.seek(SeekFrom::Start(offset)).and_then(|_| parse(&mut BufReader::new(&*file)));
                let checked = stamp_of(file).and_then(|now| match now == *stamp {
                    true => parsed,
                    false => Err(io::Error::other("it has changed since it was opened")),
                });
                checked.map_err(|error| io_error("read", path, &error))
            }
        }
    }
}
