//! The admission filter, which remembers recent keys in a byte each, so that a key needs a group only when it recurs.
//!
//! The filter is two blocked Bloom filters, called *generations*. A key is added to the current generation, and is
//! looked for in both. When the current generation is full, the previous generation is cleared and the two swap roles.
//! The filter therefore never forgets a key of the current generation, and wrongly recognises about 5% of other keys.

use crate::exec::hash_table::WordBuffer;
use crate::types::{hash, simd};

/// A generation is full when it has had this many keys for each of its 64-bit words.
const KEYS_PER_WORD: usize = 6;
const MIN_WORDS: usize = 16;
/// The words of a key are prefetched this many keys ahead.
const PREFETCH_DISTANCE: usize = 32;

pub struct AdmissionFilter {
    /// The words of the two generations, side by side so that a key needs one cache line.
    words: WordBuffer,
    /// The index of the current generation in each pair of `words`.
    current: usize,
    keys_in_current: usize,
    /// The number of times that the generations have swapped roles.
    pub swaps: u64,
}

impl AdmissionFilter {
    pub fn new(bytes: usize) -> AdmissionFilter {
        let pair_count = (WordBuffer::largest_allocation_within(bytes) / size_of::<[u64; 2]>()).max(MIN_WORDS);
        let words = WordBuffer::zeroed(2 * pair_count);
        AdmissionFilter { words, current: 0, keys_in_current: 0, swaps: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.words.bytes()
    }

    /// Records the keys with these hashes, and calls `on_result` with the index of each key and whether the key has been
    /// seen recently.
    pub fn record_all(&mut self, key_hashes: &[u64], mut on_result: impl FnMut(usize, bool)) {
        if self.keys_in_current + key_hashes.len() > KEYS_PER_WORD * self.words.len() / 2 {
            self.swap_generations();
        }
        self.keys_in_current += key_hashes.len();
        let (pairs, current) = (self.words.as_chunks_mut::<2>().0, self.current % 2);
        for (index, &key_hash) in key_hashes.iter().enumerate() {
            let later_hash = key_hashes.get(index + PREFETCH_DISTANCE).copied().unwrap_or(0);
            simd::prefetch(pairs.as_ptr().wrapping_add(hash::bucket(later_hash, pairs.len())));
            let bits = [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (key_hash >> shift & 63));
            let pair = &mut pairs[hash::bucket(key_hash, pairs.len())];
            on_result(index, (pair[0] & bits == bits) | (pair[1] & bits == bits));
            pair[current] |= bits;
        }
    }

    /// Returns the largest number of keys to pass to [`Self::record_all`] at once.
    pub fn max_keys_per_call(&self) -> usize {
        self.words.len() / 2
    }

    #[cold]
    fn swap_generations(&mut self) {
        self.current = 1 - self.current;
        for pair in self.words.as_chunks_mut::<2>().0 {
            pair[self.current] = 0;
        }
        self.keys_in_current = 0;
        self.swaps += 1;
    }
}
