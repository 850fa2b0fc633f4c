//! An open-addressing hash table with fixed-width keys, which is probed a batch at a time.
//!
//! The table is one array of 64-bit words. Each slot holds a key followed by its state, so that one cache miss fetches
//! both:
//!
//! ```text
//! | key words ... | row count | other state words ... |
//!                 ^ the slot's state offset
//! ```
//!
//! The row count is 0 exactly when the slot is free. A free slot is all zeros, so a new key starts with a zeroed state.
//! Collisions are resolved by linear probing, and the table is at most half full. Every *offset* in this file is an
//! index into the array of words.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::types::{hash, simd};

const MIN_SLOTS: usize = 16;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// The number of keys by which prefetching runs ahead of probing. The distance is enough to hide the latency of memory.
const PREFETCH_DISTANCE: usize = 64;
/// The state offset that [`SlotTable::find`] reports for a key that is not in the table.
pub const ABSENT: usize = usize::MAX;

/// The words of a table.
enum SlotStorage {
    Heap(Vec<u64>),
    /// A large table has a mapping of its own on huge pages, because random probes would otherwise thrash the TLB. The
    /// memory of a mapping also returns to the system as soon as the table is dropped.
    Mapped(MmapMut),
}

impl SlotStorage {
    /// Returns the size of the allocation for `word_count` words. Half a huge page or more is rounded up to whole
    /// pages.
    fn allocation_bytes(word_count: usize) -> usize {
        let bytes = word_count * size_of::<u64>();
        if bytes >= HUGE_PAGE_BYTES / 2 { bytes.next_multiple_of(HUGE_PAGE_BYTES) } else { bytes }
    }

    /// Allocates at least `word_count` zeroed words. Falls back to the heap if the system refuses a mapping.
    fn zeroed(word_count: usize) -> SlotStorage {
        let bytes = SlotStorage::allocation_bytes(word_count);
        if bytes >= HUGE_PAGE_BYTES
            && let Ok(mapping) = MmapMut::map_anon(bytes)
        {
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::HugePage);
            return SlotStorage::Mapped(mapping);
        }
        SlotStorage::Heap(vec![0; word_count])
    }
}

impl Deref for SlotStorage {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        match self {
            SlotStorage::Heap(words) => words,
            SlotStorage::Mapped(mapping) => bytemuck::cast_slice(mapping),
        }
    }
}

impl DerefMut for SlotStorage {
    fn deref_mut(&mut self) -> &mut [u64] {
        match self {
            SlotStorage::Heap(words) => words,
            SlotStorage::Mapped(mapping) => bytemuck::cast_slice_mut(mapping),
        }
    }
}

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

/// A hash table from packed keys of one width to states of one width.
pub struct SlotTable {
    storage: SlotStorage,
    key_words: usize,
    /// The number of words in a key and its state together.
    slot_words: usize,
    /// The number of slots, which is 0 or a power of two.
    capacity: usize,
    /// The number of occupied slots.
    len: usize,
    /// Each table has a random seed, so that an attacker cannot send packets whose keys collide. Different seeds also
    /// prevent clustering when one table is drained, in hash order, into another.
    seed: u64,
    /// The offset of the next slot that [`Self::drain`] examines.
    drain_offset: usize,
}

impl SlotTable {
    /// Creates an empty table without allocating. `state_words` includes the row count.
    pub fn new(key_words: usize, state_words: usize) -> SlotTable {
        SlotTable {
            storage: SlotStorage::Heap(Vec::new()),
            key_words,
            slot_words: key_words + state_words,
            capacity: 0,
            len: 0,
            seed: hash::random_seed(),
            drain_offset: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.storage)
    }

    /// Returns the number of bytes by which the table would grow to make room for `additional` keys.
    pub fn growth_bytes(&self, additional: usize) -> usize {
        let capacity = (2 * (self.len + additional)).next_power_of_two();
        if capacity <= self.capacity {
            0
        } else {
            SlotStorage::allocation_bytes(capacity * self.slot_words).saturating_sub(self.bytes())
        }
    }

    /// Iterates over the states of the occupied slots.
    pub fn states(&self) -> impl Iterator<Item = &[u64]> {
        let slots = self.storage[..self.capacity * self.slot_words].chunks_exact(self.slot_words);
        slots.map(|slot| &slot[self.key_words..]).filter(|state| state[0] != 0)
    }

    /// Returns the array of words that state offsets refer to.
    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.storage
    }

    /// Finds or creates the slot of each key, and adds `weight` to its row count.
    ///
    /// Replaces `state_offsets` with the state offset of each key. The offsets are valid until the table next grows.
    pub fn insert(&mut self, keys: &[u64], weight: u64, state_offsets: &mut Vec<usize>) {
        self.reserve(keys.len() / self.key_words);
        simd::dispatch(
            #[inline(always)]
            || with_constant_width!(width = self.key_words => self.probe::<true>(width, keys, weight, state_offsets)),
        );
    }

    /// Replaces `state_offsets` with the state offset of each key, or with [`ABSENT`] for a key that is not in the
    /// table.
    pub fn find(&mut self, keys: &[u64], state_offsets: &mut Vec<usize>) {
        if self.len == 0 {
            state_offsets.clear();
            state_offsets.resize(keys.len() / self.key_words, ABSENT);
            return;
        }
        with_constant_width!(width = self.key_words => self.probe::<false>(width, keys, 0, state_offsets));
    }

    /// Returns the offset of the slot at which the search for a key starts. The high bits of the hash choose the slot.
    #[inline(always)]
    fn home_offset(&self, key: &[u64]) -> usize {
        let hash = hash::finish(key.iter().fold(self.seed, |hash, &word| hash::mix(hash, word)));
        (hash >> (self.capacity.leading_zeros() + 1)) as usize * self.slot_words
    }

    /// Implements [`Self::insert`] if `INSERT` is set, or else [`Self::find`].
    ///
    /// The first pass hashes all the keys. The second pass probes for each key while it prefetches the slot of a later
    /// key, so that the cache misses overlap. `key_words` equals `self.key_words`, and is passed so that it is a
    /// constant.
    #[inline(always)]
    fn probe<const INSERT: bool>(
        &mut self,
        key_words: usize,
        keys: &[u64],
        weight: u64,
        state_offsets: &mut Vec<usize>,
    ) {
        let key_count = keys.len() / key_words;
        // The padding lets the loop prefetch without testing whether a later key exists.
        state_offsets.resize(key_count + PREFETCH_DISTANCE, 0);
        // Each element holds a key's home offset after the first pass, and its state offset after the second.
        let offsets = &mut state_offsets[..key_count + PREFETCH_DISTANCE];
        let slot_words = self.slot_words;
        let end = self.capacity * self.slot_words;
        for index in 0..key_count {
            offsets[index] = self.home_offset(&keys[index * key_words..][..key_words]);
        }

        let words = &mut self.storage[..end];
        for &offset in &offsets[..PREFETCH_DISTANCE.min(key_count)] {
            prefetch_slot(words, offset, slot_words);
        }
        let mut inserted = 0;
        for (index, key) in (0..key_count).zip(keys.chunks_exact(key_words)) {
            prefetch_slot(words, offsets[index + PREFETCH_DISTANCE], slot_words);
            let mut offset = offsets[index];
            offsets[index] = loop {
                let (stored_key, row_count) = words[offset..][..=key_words].split_at_mut(key_words);
                let is_free = row_count[0] == 0;
                // A free slot and a matching key both end the search, and are handled by the same instructions. The
                // processor therefore has only one branch to predict.
                let differing_bits = (0..key_words).fold(0, |bits, word| bits | (stored_key[word] ^ key[word]));
                if std::hint::select_unpredictable(is_free, 0, differing_bits) == 0 {
                    if INSERT {
                        stored_key.copy_from_slice(key);
                        row_count[0] += weight;
                        inserted += usize::from(is_free);
                    }
                    break if INSERT || !is_free { offset + key_words } else { ABSENT };
                }
                offset = if offset + slot_words == end { 0 } else { offset + slot_words };
            };
        }
        state_offsets.truncate(key_count);
        self.len += inserted;
    }

    /// Grows the table if necessary, so that it is at most half full after `additional` more keys.
    pub fn reserve(&mut self, additional: usize) {
        let min_capacity = 2 * (self.len + additional);
        if min_capacity <= self.capacity {
            return;
        }
        let capacity = min_capacity.next_power_of_two().max(MIN_SLOTS);
        self.rehash_into(SlotStorage::zeroed(capacity * self.slot_words), capacity);
    }

    /// Moves the slots into the allocation of `empty`, if that is larger. `empty` must have the same key and state
    /// widths.
    pub fn reuse_allocation(&mut self, empty: SlotTable) {
        if empty.capacity > self.capacity {
            self.rehash_into(empty.storage, empty.capacity);
        }
    }

    /// Frees every slot, and keeps the allocation.
    pub fn clear(&mut self) {
        self.storage[..self.capacity * self.slot_words].fill(0);
        self.len = 0;
    }

    /// Moves every occupied slot into `new_storage`, which must be zeroed and have room for `new_capacity` slots.
    fn rehash_into(&mut self, mut new_storage: SlotStorage, new_capacity: usize) {
        let old_end = self.capacity * self.slot_words;
        let new_end = new_capacity * self.slot_words;
        let key_words = self.key_words;
        // `home_offset` must use the new capacity.
        self.capacity = new_capacity;

        let new_words = &mut new_storage[..new_end];
        // The high bits of the hash choose the slot, so this loop writes the new table almost sequentially.
        for slot in self.storage[..old_end].chunks_exact(self.slot_words).filter(|slot| slot[key_words] != 0) {
            let mut offset = self.home_offset(&slot[..key_words]);
            while new_words[offset + key_words] != 0 {
                offset = if offset + slot.len() == new_end { 0 } else { offset + slot.len() };
            }
            new_words[offset..offset + slot.len()].copy_from_slice(slot);
        }
        self.storage = new_storage;
    }

    /// Removes up to `max_slots` occupied slots. Before they are freed, calls `read(words, state_offsets)` on them.
    ///
    /// Draining breaks the probe sequences. Once it has begun, no key may be inserted until the table is empty.
    pub fn drain(&mut self, max_slots: usize, state_offsets: &mut Vec<usize>, read: impl FnOnce(&[u64], &[usize])) {
        let count = max_slots.min(self.len);
        state_offsets.resize(count, 0);
        let words = &mut *self.storage;
        let start = self.drain_offset;

        // Every slot's offset is written, but the next slot overwrites it if the slot is free. This avoids a branch.
        let mut found = 0;
        let mut state_offset = start + self.key_words;
        while found < count {
            state_offsets[found] = state_offset;
            found += usize::from(words[state_offset] != 0);
            state_offset += self.slot_words;
        }
        read(words, state_offsets);

        let end = state_offset - self.key_words;
        words[start..end].fill(0);
        self.len -= count;
        self.drain_offset = if self.len == 0 { 0 } else { end };
    }
}

/// Prefetches the first and the last word of the slot at `offset`, because a slot may span two cache lines.
#[inline(always)]
fn prefetch_slot(words: &[u64], offset: usize, slot_words: usize) {
    let first_word = words.as_ptr().wrapping_add(offset);
    simd::prefetch(first_word);
    simd::prefetch(first_word.wrapping_add(slot_words - 1));
}
