//! Interns the strings in the keys of one table, so that a key can hold a fixed-width id in place of a string.

use super::hash_index::{HashIndex, LOOKUP_BLOCK_LEN};
use crate::types::simd;

/// Entries start at multiples of this many bytes, which lets a 32-bit id address 32 GiB.
const ENTRY_ALIGNMENT: usize = 8;

/// A set of byte strings, each with an id.
#[derive(Default)]
pub struct Dictionary {
    /// Maps the hash of a string to its id.
    index: HashIndex,
    hasher: ahash::RandomState,
    /// The entries, one after another. An entry is a little-endian `u32` length, the string, and padding. The id of a
    /// string is the offset of its entry divided by [`ENTRY_ALIGNMENT`].
    entries: Vec<u8>,
}

impl Dictionary {
    /// Finds or adds each string, and calls `on_id(id, tag)` with the string's id and the tag that came with the
    /// string.
    ///
    /// The strings are processed in blocks, with three passes over each block so that the cache misses overlap.
    pub fn intern_all<'a, T>(
        &mut self,
        mut strings: impl Iterator<Item = (&'a [u8], T)>,
        mut on_id: impl FnMut(u64, T),
    ) {
        let mut block = Vec::with_capacity(LOOKUP_BLOCK_LEN);
        loop {
            block.extend(
                strings
                    .by_ref()
                    .take(LOOKUP_BLOCK_LEN)
                    .map(|(string, tag)| (self.hasher.hash_one(string), string, tag)),
            );
            if block.is_empty() {
                return;
            }
            // Prefetch each string's slot in the index.
            for &(hash, ..) in &block {
                self.index.prefetch(hash);
            }
            // Prefetch the first entry with the same hash, which almost always holds the same string.
            for &(hash, ..) in &block {
                if let Some(id) = self.index.find(hash, |_| true) {
                    simd::prefetch(self.entries.as_ptr().wrapping_add(id as usize * ENTRY_ALIGNMENT));
                }
            }
            // Compare the strings, and add the new ones.
            for (hash, string, tag) in block.drain(..) {
                let existing = self.index.find(hash, |id| self.get(id.into()) == string);
                let id = existing.unwrap_or_else(|| self.insert(hash, string));
                on_id(id.into(), tag);
            }
        }
    }

    /// Adds a string that is not yet in the dictionary, and returns its id.
    fn insert(&mut self, hash: u64, string: &[u8]) -> u32 {
        let id = (self.entries.len() / ENTRY_ALIGNMENT) as u32;
        self.entries.extend((string.len() as u32).to_le_bytes());
        self.entries.extend_from_slice(string);
        self.entries.resize(self.entries.len().next_multiple_of(ENTRY_ALIGNMENT), 0);
        self.index.insert(hash, id);
        id
    }

    /// Returns the string with the given id.
    #[inline]
    pub fn get(&self, id: u64) -> &[u8] {
        match self.entries[id as usize * ENTRY_ALIGNMENT..].split_first_chunk() {
            Some((length, rest)) => &rest[..u32::from_le_bytes(*length) as usize],
            None => &[],
        }
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.entries.capacity()
    }
}
