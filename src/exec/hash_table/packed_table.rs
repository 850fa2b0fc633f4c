//! A hash table from keys of a fixed number of words to states of a fixed number of words.
//!
//! The *entries* are stored one after another, in the order of their creation, and a [`HashIndex`] finds them:
//!
//! ```text
//! | key words ... | state words ... | key words ... | state words ... | ...
//!                 ^ a state offset
//! ```
//!
//! A *state offset* is the index of the first word of an entry's state. The offset stays valid while the table grows,
//! so an operator can keep it in a timer or a list. Only [`PackedTable::retain`] and [`PackedTable::clear`] invalidate
//! it.
//!
//! The layout suits a flood of new keys. A new key needs no allocation and causes one cache miss, in the index. Growth
//! moves no entry, reading all entries is a sequential scan, and eviction can tell old entries from new ones.

use super::hash_index::{HashIndex, LOOKUP_BLOCK_LEN};
use super::word_buffer::WordBuffer;
use crate::types::{hash, simd};

/// The state offset that [`PackedTable::find_all`] reports for a key that is not in the table.
pub const ABSENT: usize = usize::MAX;
/// An array of entries grows by doubling up to this size, and then by a quarter, which wastes less memory.
const MAX_DOUBLING_WORDS: usize = 1 << 15;

/// Evaluates `$body` with `$words` bound to the value of `$width`.
///
/// The body is repeated for each common key width with `$words` as a constant, so that the compiler unrolls the loops
/// over the words of a key.
macro_rules! with_constant_width {
    ($words:ident = $width:expr => $body:expr) => {
        with_constant_width!($words = $width => $body; 1, 2, 3, 4, 5, 6, 7)
    };
    ($words:ident = $width:expr => $body:expr; $($common:literal),*) => {
        match $width {
            $($common => {
                let $words = $common;
                $body
            })*
            $words => $body,
        }
    };
}

/// A hash table from packed keys of one width to states of one width. The state of a new key is all zeros.
pub struct PackedTable {
    index: HashIndex,
    /// The words after the last entry have arbitrary values.
    entries: WordBuffer,
    key_words: usize,
    /// The number of words in a key and its state together.
    entry_words: usize,
    len: usize,
    /// Each table has a random seed, so that an attacker cannot send packets whose keys collide.
    seed: u64,
}

#[inline(always)]
fn hash_key(seed: u64, key: &[u64]) -> u64 {
    hash::finish(key.iter().fold(seed, |hash, &word| hash::mix(hash, word)))
}

/// Compares two keys without a branch for each word.
#[inline(always)]
fn is_same_key(stored: &[u64], key: &[u64]) -> bool {
    key.iter().zip(stored).fold(0, |differing_bits, (word, stored_word)| differing_bits | (word ^ stored_word)) == 0
}

// The size of the table, and access to its entries.
impl PackedTable {
    /// Creates an empty table without allocating.
    pub fn new(key_words: usize, state_words: usize) -> PackedTable {
        PackedTable::with_seed(key_words, state_words, hash::random_seed())
    }

    /// Like [`Self::new`], for tables that share their hashes. `seed` must be random.
    pub fn with_seed(key_words: usize, state_words: usize, seed: u64) -> PackedTable {
        PackedTable {
            index: HashIndex::default(),
            entries: WordBuffer::default(),
            key_words,
            entry_words: key_words + state_words,
            len: 0,
            seed,
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the number of entries that the table can hold before its index grows.
    pub fn capacity(&self) -> usize {
        self.index.capacity()
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.entries.bytes()
    }

    /// Returns the number of bytes by which the table would grow to make room for `additional` keys.
    pub fn growth_bytes(&self, additional: usize) -> usize {
        let len = self.len + additional;
        let entry_bytes = WordBuffer::allocation_bytes(self.words_for(len));
        HashIndex::bytes_for(len).saturating_sub(self.index.bytes()) + entry_bytes.saturating_sub(self.entries.bytes())
    }

    /// Returns the length that the array of entries needs to hold `len` entries.
    fn words_for(&self, len: usize) -> usize {
        let (needed, current) = (len * self.entry_words, self.entries.len());
        if needed <= current {
            return current;
        }
        needed.max(current + if current < MAX_DOUBLING_WORDS { current } else { current / 4 })
    }

    /// Grows the table if necessary, so that it has room for `additional` more keys.
    #[inline(always)]
    pub fn reserve(&mut self, additional: usize) {
        let len = self.len + additional;
        if len > self.index.capacity() || len * self.entry_words > self.entries.len() {
            self.grow(len);
        }
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.entries.resize(self.words_for(len));
        if len > self.index.capacity() {
            self.rebuild_index(len);
        }
    }

    fn rebuild_index(&mut self, capacity: usize) {
        let entries = self.entries[..self.len * self.entry_words].chunks_exact(self.entry_words);
        let seed = self.seed;
        with_constant_width!(width = self.key_words => {
            self.index.rebuild(capacity, entries.map(|entry| hash_key(seed, &entry[..width])))
        });
    }

    /// Returns the array of words that state offsets refer to.
    #[inline(always)]
    pub fn words(&self) -> &[u64] {
        &self.entries
    }

    #[inline(always)]
    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.entries
    }

    /// Returns the state offset of the entry that has `position` older entries.
    #[inline(always)]
    pub fn state_offset(&self, position: usize) -> usize {
        position * self.entry_words + self.key_words
    }

    /// Iterates over the states, oldest first.
    pub fn states(&self) -> impl DoubleEndedIterator<Item = &[u64]> + ExactSizeIterator {
        self.entries[..self.len * self.entry_words].chunks_exact(self.entry_words).map(|entry| &entry[self.key_words..])
    }

    /// Iterates over the keys and the states, oldest first.
    pub fn entries_mut(&mut self) -> impl DoubleEndedIterator<Item = (&mut [u64], &mut [u64])> + ExactSizeIterator {
        let key_words = self.key_words;
        let entries = self.entries[..self.len * self.entry_words].chunks_exact_mut(self.entry_words);
        entries.map(move |entry| entry.split_at_mut(key_words))
    }
}

// Removing entries, and changing their layout.
impl PackedTable {
    /// Removes every entry, and keeps the memory.
    pub fn clear(&mut self) {
        if self.len > 0 {
            self.index.clear();
            self.len = 0;
        }
    }

    /// Keeps the entries for which `is_kept(key, state)` returns true, in their order, and frees the spare memory.
    ///
    /// The function may change the keys, provided that they stay distinct. The table needs no extra memory meanwhile.
    #[inline(always)]
    pub fn retain(&mut self, is_kept: impl FnMut(&mut [u64], &mut [u64]) -> bool) {
        self.retain_with(false, is_kept);
    }

    /// Like [`Self::retain`]. If `keeps_memory` is set, the table keeps its size, so that it need not grow again.
    #[inline(always)]
    pub fn retain_with(&mut self, keeps_memory: bool, mut is_kept: impl FnMut(&mut [u64], &mut [u64]) -> bool) {
        let (key_words, entry_words) = (self.key_words, self.entry_words);
        let words = &mut *self.entries;
        let mut kept_words = 0;
        // Each run of kept entries is moved in one copy.
        let mut run_start = 0;
        for start in (0..self.len * entry_words).step_by(entry_words) {
            let (key, state) = words[start..start + entry_words].split_at_mut(key_words);
            if !is_kept(key, state) {
                if run_start < start {
                    words.copy_within(run_start..start, kept_words);
                    kept_words += start - run_start;
                }
                run_start = start + entry_words;
            }
        }
        words.copy_within(run_start..self.len * entry_words, kept_words);
        self.len = (kept_words + self.len * entry_words - run_start) / entry_words;
        if keeps_memory { self.rebuild_index(self.capacity()) } else { self.shrink_to_fit() }
    }

    fn shrink_to_fit(&mut self) {
        self.entries.resize(self.len * self.entry_words);
        if self.len == 0 { self.index = HashIndex::default() } else { self.rebuild_index(self.len) }
    }

    /// Appends one word, which is 0, to the state of every present and future entry.
    pub fn add_state_word(&mut self) {
        let old_words = self.entry_words;
        self.entry_words += 1;
        self.entries.resize(self.len * self.entry_words);
        let words = &mut *self.entries;
        for position in (0..self.len).rev() {
            let start = position * self.entry_words;
            words.copy_within(position * old_words..(position + 1) * old_words, start);
            words[start + old_words] = 0;
        }
    }

    /// Moves the entries into the memory of `empty`, if that is larger. Both tables must have the same widths.
    pub fn reuse_allocation(&mut self, mut empty: PackedTable) {
        if empty.capacity() > self.capacity() && empty.entries.len() >= self.entries.len() {
            let used_words = self.len * self.entry_words;
            empty.entries[..used_words].copy_from_slice(&self.entries[..used_words]);
            self.entries = empty.entries;
            self.index = empty.index;
            self.rebuild_index(self.index.capacity());
        }
    }
}

// Probing with one key at a time, for an operator that must handle its rows in order.
impl PackedTable {
    #[inline(always)]
    pub fn hash(&self, key: &[u64]) -> u64 {
        hash_key(self.seed, key)
    }

    /// Starts to load the part of the index that [`Self::find`] reads for this hash.
    #[inline(always)]
    pub fn prefetch_index(&self, hash: u64) {
        self.index.reader().prefetch(hash);
    }

    /// Returns, without a branch, the position of the entry that most likely has this hash, and starts to load that entry.
    /// The result is 0 if there is none. The table must not be empty, and the index should have been prefetched.
    #[inline(always)]
    pub fn prefetch_likely_entry(&self, hash: u64) -> usize {
        let position = self.index.reader().likely_entry(hash) as usize;
        let entry = self.entries.as_ptr().wrapping_add(position * self.entry_words);
        simd::prefetch(entry);
        simd::prefetch(entry.wrapping_add(self.entry_words / 2));
        simd::prefetch(entry.wrapping_add(self.entry_words - 1));
        position
    }

    /// Returns the state offset of a key. `hash` must be the result of [`Self::hash`].
    #[inline(always)]
    pub fn find(&self, hash: u64, key: &[u64]) -> Option<usize> {
        let words = &*self.entries;
        let is_match = |entry: u32| is_same_key(&words[entry as usize * self.entry_words..][..key.len()], key);
        self.index.reader().find(hash, is_match).map(|entry| self.state_offset(entry as usize))
    }

    /// Adds a key that is not in the table, and returns its state offset. The caller must write all of the state.
    #[inline(always)]
    pub fn insert_new(&mut self, hash: u64, key: &[u64]) -> usize {
        self.reserve(1);
        self.entries[self.len * self.entry_words..][..key.len()].copy_from_slice(key);
        self.index.writer().insert(hash, self.len as u32);
        self.len += 1;
        self.state_offset(self.len - 1)
    }
}

// Probing with a batch of keys.
impl PackedTable {
    /// Finds or creates the entry of each key, and adds `weight` to the first word of its state.
    ///
    /// Replaces `state_offsets` with the state offset of each key.
    pub fn insert_all(&mut self, keys: &[u64], weight: u64, state_offsets: &mut Vec<usize>) {
        simd::dispatch(
            #[inline(always)]
            || with_constant_width!(width = self.key_words => self.probe::<true>(width, keys, weight, state_offsets)),
        );
    }

    /// Replaces `state_offsets` with the state offset of each key, or with [`ABSENT`] for a key that is not in the
    /// table.
    pub fn find_all(&mut self, keys: &[u64], state_offsets: &mut Vec<usize>) {
        simd::dispatch(
            #[inline(always)]
            || with_constant_width!(width = self.key_words => self.probe::<false>(width, keys, 0, state_offsets)),
        );
    }

    /// Implements [`Self::insert_all`] if `INSERT` is set, or else [`Self::find_all`]. `key_words` equals
    /// `self.key_words`, and is passed so that it is a constant.
    ///
    /// Each block of keys takes four passes. The first two passes prefetch for the next pass, so that the cache misses
    /// overlap. Only the last pass, which sees the new keys and the rare collisions, has branches.
    #[inline(always)]
    fn probe<const INSERT: bool>(&mut self, key_words: usize, keys: &[u64], weight: u64, offsets: &mut Vec<usize>) {
        offsets.resize(keys.len() / key_words, 0);
        let (seed, entry_words) = (self.seed, self.entry_words);
        let mut hashes = [0; LOOKUP_BLOCK_LEN];
        let mut missed = [0u8; LOOKUP_BLOCK_LEN];

        for (keys, offsets) in keys.chunks(LOOKUP_BLOCK_LEN * key_words).zip(offsets.chunks_mut(LOOKUP_BLOCK_LEN)) {
            let index = self.index.reader();
            for (hash, key) in hashes.iter_mut().zip(keys.chunks_exact(key_words)) {
                *hash = hash_key(seed, key);
                index.prefetch(*hash);
            }

            let mut missed_count = 0;
            if self.len == 0 {
                missed = std::array::from_fn(|position| position as u8);
                missed_count = offsets.len();
            } else {
                let words = &mut *self.entries;
                for (offset, &hash) in offsets.iter_mut().zip(&hashes) {
                    *offset = index.likely_entry(hash) as usize * entry_words;
                    // An entry may span two cache lines.
                    simd::prefetch(words.as_ptr().wrapping_add(*offset));
                    simd::prefetch(words.as_ptr().wrapping_add(*offset + entry_words - 1));
                }
                for (position, (offset, key)) in offsets.iter_mut().zip(keys.chunks_exact(key_words)).enumerate() {
                    let (stored_key, state) = words[*offset..][..=key_words].split_at_mut(key_words);
                    let is_match = is_same_key(stored_key, key);
                    if INSERT {
                        state[0] = state[0].wrapping_add(std::hint::select_unpredictable(is_match, weight, 0));
                    }
                    *offset += key_words;
                    missed[missed_count % LOOKUP_BLOCK_LEN] = position as u8;
                    missed_count += usize::from(!is_match);
                }
            }

            let missed = missed[..missed_count].iter().map(|&position| usize::from(position));
            let key_at = |position: usize| &keys[position * key_words..][..key_words];
            if !INSERT {
                for position in missed {
                    offsets[position] = self.find(hashes[position], key_at(position)).unwrap_or(ABSENT);
                }
                continue;
            }

            self.reserve(missed_count);
            let (mut index, words, mut len) = (self.index.writer(), &mut *self.entries, self.len);
            words[len * entry_words..(len + missed_count) * entry_words].fill(0);
            for position in missed {
                let (hash, key) = (hashes[position], key_at(position));
                let is_match = |entry: u32| is_same_key(&words[entry as usize * entry_words..][..key_words], key);
                let start = match index.reader().find(hash, is_match) {
                    Some(entry) => entry as usize * entry_words,
                    None => {
                        index.insert(hash, len as u32);
                        words[len * entry_words..][..key_words].copy_from_slice(key);
                        len += 1;
                        (len - 1) * entry_words
                    }
                };
                words[start + key_words] = words[start + key_words].wrapping_add(weight);
                offsets[position] = start + key_words;
            }
            self.len = len;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn contents(table: &mut PackedTable) -> BTreeMap<Vec<u64>, u64> {
        let keys: Vec<u64> = table.entries_mut().flat_map(|(key, _)| key.to_vec()).collect();
        let mut offsets = Vec::new();
        table.find_all(&keys, &mut offsets);
        keys.chunks(table.key_words).zip(offsets).map(|(key, offset)| (key.into(), table.words()[offset])).collect()
    }

    proptest! {
        #[test]
        fn the_table_counts_like_a_map(
            key_words in 1..10usize,
            batches in prop::collection::vec(prop::collection::vec(0..400u64, 0..500), 1..6),
        ) {
            let mut table = PackedTable::new(key_words, 2);
            let mut expected = BTreeMap::new();
            for (round, batch) in batches.iter().enumerate() {
                let keys: Vec<u64> = batch.iter().flat_map(|&key| vec![key; key_words]).collect();
                table.insert_all(&keys, 3, &mut Vec::new());
                for key in keys.chunks(key_words) {
                    *expected.entry(key.to_vec()).or_insert(0) += 3;
                }
                prop_assert_eq!(&contents(&mut table), &expected);

                table.retain(|key, _| key[0] % 5 != round as u64);
                expected.retain(|key, _| key[0] % 5 != round as u64);
                table.add_state_word();
                prop_assert_eq!(&contents(&mut table), &expected);
                prop_assert!(table.states().all(|state| state[1..].iter().all(|&word| word == 0)));
            }
        }
    }

    #[test]
    fn a_large_table_keeps_its_entries_when_its_mapping_is_resized() {
        let mut table = PackedTable::new(1, 1);
        let keys: Vec<u64> = (0..600_000).collect();
        let mut offsets = Vec::new();
        table.insert_all(&keys, 1, &mut offsets);
        let full_bytes = table.bytes();
        table.retain(|key, _| key[0] % 3 == 0);
        assert!(table.bytes() < full_bytes / 2);
        table.find_all(&keys, &mut offsets);
        assert!(keys.iter().zip(offsets).all(|(key, offset)| (offset != ABSENT) == (key % 3 == 0)));
    }
}
