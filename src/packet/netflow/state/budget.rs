//! Bounds the memory for everything that exporters announce.

use std::hash::Hash;

use ahash::HashMap;

/// The exporters of one input use at most this much memory, and at most the memory limit divided by the next number.
const MAX_STATE_BYTES: usize = 32 << 20;
const MEMORY_PER_STATE_BYTE: usize = 8;

/// The memory that all the exporters of one input use together.
pub struct StateBudget {
    pub used_bytes: usize,
    max_bytes: usize,
}

impl StateBudget {
    pub fn for_memory_limit(memory_limit: usize) -> StateBudget {
        StateBudget { used_bytes: 0, max_bytes: MAX_STATE_BYTES.min(memory_limit / MEMORY_PER_STATE_BYTE) }
    }

    pub fn is_full(&self) -> bool {
        self.used_bytes >= self.max_bytes
    }
}

/// A map whose entries are charged to a [`StateBudget`].
///
/// A map that has `MAX_ENTRIES` entries is cleared to make room for another. Its keys include source ports and other
/// numbers that change when a router restarts, so most of them are then obsolete.
pub struct BoundedMap<K, V, const MAX_ENTRIES: usize = 16_384> {
    /// Each value has the number of bytes that were charged for it.
    entries: HashMap<K, (V, usize)>,
    pub bytes: usize,
}

impl<K, V, const MAX_ENTRIES: usize> Default for BoundedMap<K, V, MAX_ENTRIES> {
    fn default() -> Self {
        BoundedMap { entries: HashMap::default(), bytes: 0 }
    }
}

impl<K: Hash + Eq, V, const MAX_ENTRIES: usize> BoundedMap<K, V, MAX_ENTRIES> {
    #[inline]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(value, _)| value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).map(|(value, _)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, (value, _))| (key, value))
    }

    /// Stores a value that has allocated `heap_bytes`, and returns whether there was room. Any earlier value of the key is
    /// removed in either case.
    pub fn insert(&mut self, key: K, value: V, heap_bytes: usize, budget: &mut StateBudget) -> bool {
        // A hash table can be half empty.
        let bytes = 2 * size_of::<(K, V, usize)>() + heap_bytes;
        let mut released = self.entries.remove(&key).map_or(0, |(_, bytes)| bytes);
        if self.entries.len() >= MAX_ENTRIES {
            self.entries = HashMap::default();
            released = self.bytes;
        }
        self.bytes -= released;
        budget.used_bytes -= released;
        let has_room = bytes <= released || !budget.is_full();
        if has_room {
            self.entries.insert(key, (value, bytes));
            self.bytes += bytes;
            budget.used_bytes += bytes;
        }
        has_room
    }

    /// Stores a value that allocates nothing, if there is room, and returns the key's previous value.
    #[inline]
    pub fn replace(&mut self, key: K, value: V, budget: &mut StateBudget) -> Option<V> {
        if let Some(stored) = self.get_mut(&key) {
            return Some(std::mem::replace(stored, value));
        }
        self.insert(key, value, 0, budget);
        None
    }
}
