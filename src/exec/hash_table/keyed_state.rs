//! What an operator remembers of each key from one window to the next.

use std::sync::Arc;

use crate::exec::memory::{Eviction, Part};
use crate::types::{Column, Map, Quality, ScalarRef};

/// A key's cells, written one after another.
pub type StateKey = Arc<[u8]>;

/// What an entry costs in the table and in any index of it, and the heads of its allocations.
const ENTRY_BYTES: usize = 96;

pub trait StateSize {
    /// What it holds beyond its own size.
    fn bytes(&self) -> usize;

    /// The lightest are given up first, and one with the most that there can be never is.
    fn heft(&self) -> u64;
}

pub struct KeyedState<T> {
    entries: Map<StateKey, T>,
    bytes: usize,
    /// The key that was last looked for.
    written: Vec<u8>,
}

impl<T> Default for KeyedState<T> {
    fn default() -> Self {
        KeyedState { entries: Map::default(), bytes: 0, written: Vec::new() }
    }
}

/// Appends a key's cells to their columns.
pub fn push_key(key: &[u8], columns: &mut [Column]) {
    ScalarRef::read_all(key).zip(columns).for_each(|(cell, column)| column.push(cell));
}

fn cost<T: StateSize>(key: &[u8], entry: &T) -> usize {
    ENTRY_BYTES + size_of::<T>() + key.len() + entry.bytes()
}

impl<T: StateSize> KeyedState<T> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn keys_where(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<StateKey> {
        self.entries.iter().filter(|(_, entry)| is_wanted(entry)).map(|(key, _)| key.clone()).collect()
    }

    /// A row's key, and whether it is known.
    pub fn find(&mut self, keys: &[&Column], row: usize) -> (StateKey, bool) {
        self.written.clear();
        keys.iter().for_each(|column| column.cell(row).write(&mut self.written));
        self.entries
            .get_key_value(&self.written[..])
            .map_or_else(|| (self.written[..].into(), false), |(key, _)| (key.clone(), true))
    }

    /// Gets within `most` bytes if it is not: by `shrink` on every entry, and if that is not enough by dropping the lightest.
    pub fn give_up(&mut self, most: usize, mut shrink: impl FnMut(&mut T) -> Quality) -> Option<Eviction> {
        if self.bytes <= most {
            return None;
        }
        let quality = self.entries.values_mut().map(&mut shrink).max()?;
        let mut sizes: Vec<_> =
            self.entries.iter().map(|(key, entry)| (entry.heft(), cost(key, entry), key.clone())).collect();
        self.bytes = sizes.iter().map(|(_, bytes, _)| bytes).sum();
        // It goes well below, so that it is long until the next time.
        let (before, aim) = (self.entries.len(), most / 4 * 3);
        sizes.sort_unstable_by_key(|(heft, ..)| *heft);
        for (.., key) in sizes.iter().filter(|(heft, ..)| *heft < u64::MAX) {
            if self.bytes > aim {
                self.remove(key);
            }
        }
        match before - self.entries.len() {
            0 => (quality != Quality::Exact).then_some(Eviction { part: Part::History, quality, rows: 0 }),
            rows => Some(Eviction::lost(Part::History, rows)),
        }
    }

    pub fn get(&self, key: &[u8]) -> Option<&T> {
        self.entries.get(key)
    }

    pub fn change<R>(&mut self, key: &StateKey, new: impl FnOnce() -> T, change: impl FnOnce(&mut T) -> R) -> R {
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            let entry = new();
            self.bytes += cost(key, &entry);
            entry
        });
        self.bytes -= entry.bytes();
        let result = change(entry);
        self.bytes += entry.bytes();
        result
    }

    /// The key must be new.
    pub fn insert(&mut self, key: StateKey, entry: T) {
        self.change(&key, || entry, |_| {});
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<T> {
        let entry = self.entries.remove(key)?;
        self.bytes -= cost(key, &entry);
        self.give_back();
        Some(entry)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&T) -> bool) {
        self.bytes -=
            self.entries.extract_if(|_, entry| !is_kept(entry)).map(|(key, entry)| cost(&key, &entry)).sum::<usize>();
        self.give_back();
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (StateKey, T)> + use<T> {
        std::mem::take(self).entries.into_iter()
    }

    /// A table that a burst made large shrinks again.
    fn give_back(&mut self) {
        if self.entries.capacity() > 8 * self.entries.len().max(128) {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }
}
