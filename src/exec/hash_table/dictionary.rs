//! Numbers the strings in one table's keys.

use super::hash_index::{BLOCK, HashIndex};
use crate::types::simd;

/// A string's number is its place in these units, where its length stands before it.
const UNIT_BYTES: usize = 8;

#[derive(Default)]
pub struct Dictionary {
    directory: HashIndex,
    hasher: ahash::RandomState,
    heap: Vec<u8>,
}

impl Dictionary {
    /// Passes each string's number to `take`, with what the string came with.
    pub fn number<'a, T>(&mut self, mut strings: impl Iterator<Item = (&'a [u8], T)>, mut take: impl FnMut(u64, T)) {
        let mut block = Vec::with_capacity(BLOCK);
        loop {
            block.extend(strings.by_ref().take(BLOCK).map(|(string, own)| (self.hasher.hash_one(string), string, own)));
            if block.is_empty() {
                return;
            }
            block.iter().for_each(|(hash, ..)| self.directory.prefetch(*hash));
            let likely = block.iter().filter_map(|(hash, ..)| self.directory.find(*hash, |_| true));
            likely.for_each(|number| simd::prefetch(self.heap.as_ptr().wrapping_add(number as usize * UNIT_BYTES)));
            for (hash, string, own) in block.drain(..) {
                let known = self.directory.find(hash, |number| self.string(number.into()) == string);
                take(known.unwrap_or_else(|| self.add(hash, string)).into(), own);
            }
        }
    }

    fn add(&mut self, hash: u64, string: &[u8]) -> u32 {
        let number = (self.heap.len() / UNIT_BYTES) as u32;
        self.heap.extend((string.len() as u32).to_le_bytes());
        self.heap.extend_from_slice(string);
        self.heap.resize(self.heap.len().next_multiple_of(UNIT_BYTES), 0);
        self.directory.insert(hash, number);
        number
    }

    #[inline]
    pub fn string(&self, number: u64) -> &[u8] {
        let stored = self.heap[number as usize * UNIT_BYTES..].split_first_chunk();
        stored.map_or(&[], |(length, rest)| &rest[..u32::from_le_bytes(*length) as usize])
    }

    pub fn bytes(&self) -> usize {
        self.directory.bytes() + self.heap.capacity()
    }
}
