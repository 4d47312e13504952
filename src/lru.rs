//! A bounded map that forgets the least recently used.

use std::{collections::HashMap, hash::Hash, sync::Mutex};

use crate::{error::Result, lock::lock};

pub(crate) struct LruCache<K, V> {
    capacity: usize,
    state: Mutex<(Time, Entries<K, V>)>,
}

type Time = u64;
/// Each with when it was last used.
type Entries<K, V> = HashMap<K, (Time, V)>;

impl<K: Hash + Eq, V: Clone> LruCache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    pub fn peek(&self, key: &K) -> Option<V> {
        let (clock, entries) = &mut *lock(&self.state);
        let (used, value) = entries.get_mut(key)?;
        *clock += 1;
        *used = *clock;
        Some(value.clone())
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(value) = self.peek(&key) {
            return Ok(value);
        }
        // Unlocked, because `make` may use this memo itself. Two threads may both make it, to no harm.
        let value = make()?;
        let (clock, entries) = &mut *lock(&self.state);
        if entries.len() >= self.capacity {
            let oldest = entries.values().map(|(used, _)| *used).min();
            entries.retain(|_, (used, _)| Some(*used) != oldest);
        }
        *clock += 1;
        entries.insert(key, (*clock, value.clone()));
        Ok(value)
    }
}
