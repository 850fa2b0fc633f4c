//! Interns the strings in the keys of one table, so that a key can hold a fixed-width id in place of a string.

use super::hash_index::{HashIndex, LOOKUP_BLOCK_LEN};

/// The id that [`Dictionary::look_up_all`] reports for a string that is not in the dictionary.
const UNKNOWN_ID: u64 = u64::MAX;

/// The hash of a string, and the end of its bytes. The bytes begin where those of the previous entry end.
#[derive(Clone, Copy)]
struct DictionaryEntry {
    hash: u64,
    end: usize,
}

/// A set of byte strings. The id of a string is the number of strings that were added before it.
#[derive(Default)]
pub struct Dictionary {
    index: HashIndex,
    hasher: ahash::RandomState,
    entries: Vec<DictionaryEntry>,
    bytes: Vec<u8>,
}

impl Dictionary {
    /// Calls `on_id(id, tag)` with the id of each string, and the tag that came with the string. A new string is added
    /// if `adds_strings` is set, and otherwise gets an id that no string has.
    pub fn look_up_all<'a, T>(
        &mut self,
        mut strings: impl Iterator<Item = (&'a [u8], T)>,
        adds_strings: bool,
        mut on_id: impl FnMut(u64, T),
    ) {
        let mut block = smallvec::SmallVec::<[_; LOOKUP_BLOCK_LEN]>::new();
        loop {
            // The block's parts of the index are prefetched together, so that the cache misses overlap.
            for (string, tag) in strings.by_ref().take(LOOKUP_BLOCK_LEN) {
                let hash = self.hasher.hash_one(string);
                self.index.reader().prefetch(hash);
                block.push((hash, string, tag));
            }
            if block.is_empty() {
                return;
            }
            for (hash, string, tag) in block.drain(..) {
                let id = match self.index.reader().find(hash, |id| self.get(id.into()) == string) {
                    Some(id) => id.into(),
                    None if adds_strings => self.insert(hash, string),
                    None => UNKNOWN_ID,
                };
                on_id(id, tag);
            }
        }
    }

    /// Adds a string that is not yet in the dictionary, and returns its id.
    fn insert(&mut self, hash: u64, string: &[u8]) -> u64 {
        let id = self.entries.len();
        if id == self.index.capacity() {
            self.index.rebuild(id + 1, self.entries.iter().map(|entry| entry.hash));
        }
        self.bytes.extend_from_slice(string);
        self.entries.push(DictionaryEntry { hash, end: self.bytes.len() });
        self.index.writer().insert(hash, id as u32);
        id as u64
    }

    /// Adds the string that has `id` in `source`, and returns its id in this dictionary.
    pub fn copy_from(&mut self, source: &Dictionary, id: u64) -> u64 {
        let string = source.get(id);
        let hash = self.hasher.hash_one(string);
        let existing = self.index.reader().find(hash, |id| self.get(id.into()) == string);
        existing.map_or_else(|| self.insert(hash, string), u64::from)
    }

    /// Returns the string with the given id.
    #[inline]
    pub fn get(&self, id: u64) -> &[u8] {
        let id = id as usize;
        let start = id.checked_sub(1).map_or(0, |previous| self.entries[previous].end);
        &self.bytes[start..self.entries[id].end]
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.entries.capacity() * size_of::<DictionaryEntry>() + self.bytes.capacity()
    }
}
