//! The admission filter, which remembers recent keys in a byte each, so that a key needs a group only when it recurs.
//!
//! The filter is two blocked Bloom filters, called *generations*. A key is added to the current generation, and is
//! looked for in both. When the current generation is full, the previous generation is cleared and the two swap roles.
//! The filter therefore never forgets a key of the current generation, and wrongly recognises about 5% of other keys.

use crate::types::{hash, simd};

/// A generation is full when it has had this many keys for each of its 64-bit words.
const KEYS_PER_WORD: usize = 6;
const MIN_WORDS: usize = 16;

pub struct AdmissionFilter {
    /// The words of the two generations, side by side so that a key needs one cache line.
    words: Vec<[u64; 2]>,
    /// The index of the current generation in each element of `words`.
    current: usize,
    keys_in_current: usize,
    /// The number of times that the generations have swapped roles.
    pub swaps: u64,
}

impl AdmissionFilter {
    pub fn new(bytes: usize) -> AdmissionFilter {
        let words = vec![[0; 2]; (bytes / size_of::<[u64; 2]>()).max(MIN_WORDS)];
        AdmissionFilter { words, current: 0, keys_in_current: 0, swaps: 0 }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    /// Starts to load the words that [`Self::record`] reads for this hash.
    #[inline(always)]
    pub fn prefetch(&self, key_hash: u64) {
        simd::prefetch(self.words.as_ptr().wrapping_add(hash::bucket(key_hash, self.words.len())));
    }

    /// Records a key, and returns whether it has been seen recently.
    #[inline(always)]
    pub fn record(&mut self, key_hash: u64) -> bool {
        if self.keys_in_current >= KEYS_PER_WORD * self.words.len() {
            self.swap_generations();
        }
        let bits = [0, 6, 12, 18].into_iter().fold(0, |bits, shift| bits | 1 << (key_hash >> shift & 63));
        let position = hash::bucket(key_hash, self.words.len());
        let words = &mut self.words[position];
        let is_known = (words[0] & bits == bits) | (words[1] & bits == bits);
        words[self.current % 2] |= bits;
        self.keys_in_current += 1;
        is_known
    }

    #[cold]
    fn swap_generations(&mut self) {
        self.current = 1 - self.current;
        for words in &mut self.words {
            words[self.current] = 0;
        }
        self.keys_in_current = 0;
        self.swaps += 1;
    }
}
