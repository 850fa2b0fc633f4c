//! A map for the state that an operator keeps for each key from one window to the next.
//!
//! The map tracks its own size in bytes, and can evict its lightest entries under memory pressure.

use std::sync::Arc;

use crate::exec::memory::{Eviction, EvictionScope};
use crate::types::{Column, Quality, ScalarRef, SeededHashMap};

/// The values of a row's key columns, serialised one after another with [`ScalarRef::encode`].
pub type StateKey = Arc<[u8]>;

/// An estimate of the fixed cost of an entry: its slot in the map, its slot in any index that the operator keeps, and
/// the headers of its allocations.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// The map is shrunk when its capacity exceeds this multiple of its length.
const MAX_CAPACITY_PER_ENTRY: usize = 8;
/// A map is treated as having at least this many entries, so that a small map is never shrunk.
const MIN_ENTRIES_FOR_SHRINKING: usize = 128;

/// The measurements that [`KeyedState`] needs of its values.
pub trait StateSize {
    /// Returns the memory that the value owns on the heap.
    fn bytes(&self) -> usize;

    /// Returns the value's rank for eviction. The lowest weights are evicted first, and `u64::MAX` is never evicted.
    fn eviction_weight(&self) -> u64;
}

/// A map from keys to values of type `T`. Values can be changed only through methods that keep the size up to date.
pub struct KeyedState<T> {
    entries: SeededHashMap<StateKey, T>,
    /// The sum of [`entry_bytes`] over all entries.
    bytes: usize,
    /// The buffer in which a row's key is serialised for a lookup.
    key_buffer: Vec<u8>,
}

impl<T> Default for KeyedState<T> {
    fn default() -> Self {
        KeyedState { entries: SeededHashMap::default(), bytes: 0, key_buffer: Vec::new() }
    }
}

/// Deserialises a [`StateKey`], and appends each of its values to the corresponding column.
pub fn push_key(key: &[u8], columns: &mut [Column]) {
    for (value, column) in ScalarRef::decode_all(key).zip(columns) {
        column.push(value);
    }
}

/// Returns the total memory that is attributed to one entry.
fn entry_bytes<T: StateSize>(key: &[u8], value: &T) -> usize {
    ENTRY_OVERHEAD_BYTES + size_of::<T>() + key.len() + value.bytes()
}

impl<T: StateSize> KeyedState<T> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the keys whose values satisfy `predicate`, in no particular order.
    pub fn keys_where(&self, predicate: impl Fn(&T) -> bool) -> Vec<StateKey> {
        self.entries.iter().filter(|(_, value)| predicate(value)).map(|(key, _)| key.clone()).collect()
    }

    /// Returns the key of a row. If the map already contains the key, its allocation is shared.
    pub fn lookup_key(&mut self, key_columns: &[&Column], row: usize) -> StateKey {
        self.key_buffer.clear();
        for column in key_columns {
            column.scalar(row).encode(&mut self.key_buffer);
        }
        match self.entries.get_key_value(&self.key_buffer[..]) {
            Some((key, _)) => key.clone(),
            None => self.key_buffer[..].into(),
        }
    }

    pub fn get(&self, key: &[u8]) -> Option<&T> {
        self.entries.get(key)
    }

    /// Calls `update` on the value of `key`, and returns its result. If the key is new, `create` first supplies a
    /// value.
    pub fn upsert<R>(&mut self, key: &StateKey, create: impl FnOnce() -> T, update: impl FnOnce(&mut T) -> R) -> R {
        let value = self.entries.entry(key.clone()).or_insert_with(|| {
            let value = create();
            self.bytes += entry_bytes(key, &value);
            value
        });
        self.bytes -= value.bytes();
        let result = update(value);
        self.bytes += value.bytes();
        result
    }

    /// Adds an entry. The key must not be in the map.
    pub fn insert(&mut self, key: StateKey, value: T) {
        self.upsert(&key, || value, |_| {});
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<T> {
        let value = self.entries.remove(key)?;
        self.bytes -= entry_bytes(key, &value);
        self.shrink_if_sparse();
        Some(value)
    }

    /// Removes the entries whose values do not satisfy `predicate`.
    pub fn retain(&mut self, predicate: impl Fn(&T) -> bool) {
        for (key, value) in self.entries.extract_if(|_, value| !predicate(value)) {
            self.bytes -= entry_bytes(&key, &value);
        }
        self.shrink_if_sparse();
    }

    /// Removes and returns all the entries.
    pub fn drain(&mut self) -> impl Iterator<Item = (StateKey, T)> + use<T> {
        std::mem::take(self).entries.into_iter()
    }

    /// Reduces the map's memory if it exceeds `max_bytes`. Returns `None` if no information was lost.
    ///
    /// First calls `shrink` on every value, which may approximate the value and returns the quality that remains. Then
    /// drops the lightest entries, if the map still exceeds three quarters of `max_bytes`.
    pub fn evict(&mut self, max_bytes: usize, shrink: impl FnMut(&mut T) -> Quality) -> Option<Eviction> {
        if self.bytes <= max_bytes {
            return None;
        }
        let quality = self.entries.values_mut().map(shrink).max()?;
        self.bytes = self.entries.iter().map(|(key, value)| entry_bytes(key, value)).sum();

        // The target is well below the limit, so that the next eviction is not needed soon.
        let dropped = self.drop_lightest(max_bytes / 4 * 3);
        if dropped > 0 {
            Some(Eviction::dropped(EvictionScope::History, dropped))
        } else if quality != Quality::Exact {
            Some(Eviction { scope: EvictionScope::History, quality, rows: 0 })
        } else {
            None
        }
    }

    /// Drops entries in order of eviction weight until the map is within `target_bytes`, and returns their number.
    fn drop_lightest(&mut self, target_bytes: usize) -> usize {
        let mut by_weight: Vec<(u64, StateKey)> =
            self.entries.iter().map(|(key, value)| (value.eviction_weight(), key.clone())).collect();
        by_weight.sort_unstable_by_key(|(weight, _)| *weight);
        let len_before = self.entries.len();
        for (weight, key) in &by_weight {
            if *weight == u64::MAX || self.bytes <= target_bytes {
                break;
            }
            self.remove(key);
        }
        len_before - self.entries.len()
    }

    /// Releases the capacity that a burst of keys has left behind.
    fn shrink_if_sparse(&mut self) {
        if self.entries.capacity() > MAX_CAPACITY_PER_ENTRY * self.entries.len().max(MIN_ENTRIES_FOR_SHRINKING) {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }
}
