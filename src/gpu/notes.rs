//! What has been found out about a device, kept beside its pipeline cache.
//!
//! A file has a heading like that cache's, and then lines of a key, a tab and a value.

use std::{collections::BTreeMap, fs, sync::Mutex};

use super::{cache::CacheFile, lock};

type Entries = BTreeMap<String, String>;

pub(crate) struct Notes {
    file: Option<CacheFile>,
    entries: Mutex<Entries>,
}

impl Notes {
    pub(super) fn open(file: Option<CacheFile>) -> Self {
        Self { entries: Mutex::new(file.as_ref().and_then(load).unwrap_or_default()), file }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        lock(&self.entries).get(key).cloned()
    }

    /// Keeps what other processes have written meanwhile.
    pub fn insert(&self, key: &str, value: &str) {
        let entries = &mut *lock(&self.entries);
        entries.insert(key.to_owned(), value.to_owned());
        if let Some(file) = &self.file {
            let mut all = load(file).unwrap_or_default();
            all.extend(entries.clone());
            file.write(
                String::from_iter(all.iter().map(|(key, value)| format!("{key}\t{value}\n"))).as_bytes(),
            );
        }
    }
}

fn load(file: &CacheFile) -> Option<Entries> {
    let text = file.path.is_file().then(|| fs::read_to_string(&file.path))?.ok()?;
    let entry = |line: &str| line.split_once('\t').map(|(key, value)| (key.to_owned(), value.to_owned()));
    text.strip_prefix(&file.heading)?.lines().map(entry).collect()
}
