//! A cache that is bounded by bytes, and evicts the least recently used entry first.

use std::{borrow::Borrow, hash::Hash, sync::Mutex};

use foldhash::fast::RandomState;

use crate::{error::Result, lock::lock};

pub(crate) struct LruCache<K, V> {
    budget_bytes: u64,
    /// What even the smallest entry counts for, which bounds the number of entries too.
    least_entry_bytes: u64,
    /// Made on the first insertion, since every buffer has a cache and most stay empty.
    state: Mutex<Option<State<K, V>>>,
}

struct State<K, V> {
    /// Each value with the bytes that it counts for.
    entries: ::lru::LruCache<K, (V, u64), RandomState>,
    bytes: u64,
}

impl<K: Hash + Eq, V: Clone> LruCache<K, V> {
    /// The two newest entries stay even if they exceed the budget, so that a caller who alternates between two
    /// large values does not make each again every time.
    const ALWAYS_KEPT: usize = 2;

    pub const fn new(budget_bytes: u64, most_entries: u64) -> Self {
        Self { budget_bytes, least_entry_bytes: budget_bytes / most_entries, state: Mutex::new(None) }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        lock(&self.state).as_mut()?.entries.get(key).map(|(value, _)| value.clone())
    }

    /// The value under `key`. If there is none, `make` gives one, and `size` its bytes.
    pub fn get_or_insert<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(
        &self,
        key: &Q,
        make: impl FnOnce() -> Result<V>,
        size: impl FnOnce(&V) -> u64,
    ) -> Result<V>
    where
        K: Borrow<Q>,
    {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        // The cache is not locked here, because `make` may use it. If two threads both make a value, the first
        // one to finish gives it to both.
        let value = make()?;
        let bytes = size(&value).max(self.least_entry_bytes);
        // Declared ahead of the guard, so that the evicted values are dropped once the lock is released.
        let mut evicted = Vec::new();
        let mut guard = lock(&self.state);
        let state = guard.get_or_insert_with(|| State {
            entries: ::lru::LruCache::unbounded_with_hasher(RandomState::default()),
            bytes: 0,
        });
        if let Some((first, _)) = state.entries.get(key) {
            return Ok(first.clone());
        }
        state.entries.put(key.to_owned(), (value.clone(), bytes));
        state.bytes += bytes;
        while state.bytes > self.budget_bytes && state.entries.len() > Self::ALWAYS_KEPT {
            evicted.extend(state.entries.pop_lru().inspect(|(_, (_, bytes))| state.bytes -= bytes));
        }
        Ok(value)
    }

    pub fn remove(&self, key: &K) {
        let _removed = lock(&self.state)
            .as_mut()
            .and_then(|state| state.entries.pop(key).inspect(|(_, bytes)| state.bytes -= bytes));
    }

    pub fn clear(&self) {
        let _entries = lock(&self.state).take();
    }

    /// Whether an entry of this size would evict another.
    pub fn is_full_for(&self, bytes: u64) -> bool {
        lock(&self.state).as_ref().is_some_and(|state| state.bytes + bytes > self.budget_bytes)
    }

    pub fn values(&self) -> Vec<V> {
        let state = lock(&self.state);
        state.iter().flat_map(|state| &state.entries).map(|(_, (value, _))| value.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value is its own key and its own size.
    fn after(uses: &[u64]) -> Vec<u64> {
        let cache = LruCache::new(100, 4);
        for value in uses {
            assert_eq!(cache.get_or_insert(value, || Ok(*value), |&value| value).unwrap(), *value);
        }
        cache.values()
    }

    #[test]
    fn the_least_recently_used_goes_when_bytes_or_entries_run_out() {
        assert_eq!(after(&[30, 31, 32, 30, 33]), [33, 30, 32]);
        assert_eq!(after(&[1, 2, 3, 4, 1, 5]), [5, 1, 4, 3]);
        assert_eq!(after(&[1, 2, 3, 500, 600]), [600, 500]);
    }
}
