//! A map of strings that is kept in the cache folder. After the heading, each line is a key, a tab and a value.

use std::{collections::BTreeMap, sync::Mutex};

use super::cache_file::CacheFile;
use crate::lock::lock;

type Entries = BTreeMap<String, String>;

pub(crate) struct KeyValueFile {
    /// `None` if the device has no cache folder. The entries then last as long as the device.
    file: Option<CacheFile>,
    entries: Mutex<Entries>,
}

impl KeyValueFile {
    pub(in crate::gpu) fn open(file: Option<CacheFile>) -> Self {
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
    let entry = |line: &str| line.split_once('\t').map(|(key, value)| (key.to_owned(), value.to_owned()));
    String::from_utf8(file.read()?).ok()?.lines().map(entry).collect()
}
