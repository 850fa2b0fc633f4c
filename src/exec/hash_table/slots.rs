//! An open-addressing hash table of fixed-width keys, probed a batch at a time.
//!
//! A slot is a key followed by its state, so one cache miss serves both. The first word of state
//! counts the slot's rows, and is 0 in a free slot.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::types::{hash, simd};

const MIN_SLOTS: usize = 16;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// How many probes ahead a slot is fetched: enough to cover a trip to memory.
const PREFETCH_DISTANCE: usize = 64;
/// What a search gives for a key that is not there.
pub const ABSENT: usize = usize::MAX;

/// Zeroed words. Large tables go on huge pages, as random probes would otherwise thrash the TLB,
/// and return to the system when dropped.
enum Memory {
    Heap(Vec<u64>),
    Mapped(MmapMut),
}

impl Memory {
    fn bytes_for(words: usize) -> usize {
        let bytes = words * size_of::<u64>();
        if bytes >= HUGE_PAGE_BYTES / 2 { bytes.next_multiple_of(HUGE_PAGE_BYTES) } else { bytes }
    }

    fn zeroed(words: usize) -> Memory {
        let map = Some(Memory::bytes_for(words)).filter(|&bytes| bytes >= HUGE_PAGE_BYTES).map(MmapMut::map_anon);
        let Some(Ok(map)) = map else { return Memory::Heap(vec![0; words]) };
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Memory::Mapped(map)
    }
}

impl Deref for Memory {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        match self {
            Memory::Heap(words) => words,
            Memory::Mapped(map) => bytemuck::cast_slice(map),
        }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u64] {
        match self {
            Memory::Heap(words) => words,
            Memory::Mapped(map) => bytemuck::cast_slice_mut(map),
        }
    }
}

pub struct Slots {
    memory: Memory,
    key_words: usize,
    slot_words: usize,
    /// A power of two, or 0.
    capacity: usize,
    len: usize,
    /// Each table has its own, so that senders cannot aim at it, and so that one table emptied into
    /// another does not arrive in clusters.
    seed: u64,
    /// The next slot to be drained.
    cursor: usize,
}

/// Runs `$body` with `$words` a constant for the common key widths.
macro_rules! with_width {
    ($words:ident = $width:expr => $body:expr) => {
        with_width!($words = $width => $body; 1, 2, 3, 4, 5, 6, 7)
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

impl Slots {
    pub fn new(key_words: usize, state_words: usize) -> Slots {
        let (memory, slot_words) = (Memory::Heap(Vec::new()), key_words + state_words);
        Slots { memory, key_words, slot_words, capacity: 0, len: 0, seed: hash::random_seed(), cursor: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.memory)
    }

    /// What it would add to make room for `more` keys.
    pub fn growth_bytes(&self, more: usize) -> usize {
        let capacity = (2 * (self.len + more)).next_power_of_two();
        if capacity <= self.capacity {
            0
        } else {
            Memory::bytes_for(capacity * self.slot_words).saturating_sub(self.bytes())
        }
    }

    pub fn states(&self) -> impl Iterator<Item = &[u64]> {
        let slots = self.memory[..self.capacity * self.slot_words].chunks_exact(self.slot_words);
        slots.map(|slot| &slot[self.key_words..]).filter(|state| state[0] != 0)
    }

    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.memory
    }

    /// Finds or makes each key's slot and adds `weight` to its rows. Gives where each state begins.
    pub fn insert(&mut self, keys: &[u64], weight: u64, states: &mut Vec<usize>) {
        self.reserve(keys.len() / self.key_words);
        simd::widened(
            #[inline(always)]
            || with_width!(words = self.key_words => self.probe::<true>(words, keys, weight, states)),
        );
    }

    /// Gives where each key's state begins, or [`ABSENT`].
    pub fn find(&mut self, keys: &[u64], states: &mut Vec<usize>) {
        if self.len == 0 {
            states.clear();
            return states.resize(keys.len() / self.key_words, ABSENT);
        }
        with_width!(words = self.key_words => self.probe::<false>(words, keys, 0, states));
    }

    /// The offset of the first slot to try for a key.
    #[inline(always)]
    fn home(&self, key: &[u64]) -> usize {
        let hash = hash::finish(key.iter().fold(self.seed, |hash, &word| hash::stir(hash, word)));
        (hash >> (self.capacity.leading_zeros() + 1)) as usize * self.slot_words
    }

    #[inline(always)]
    fn probe<const INSERT: bool>(&mut self, key_words: usize, keys: &[u64], weight: u64, states: &mut Vec<usize>) {
        let count = keys.len() / key_words;
        // The places beyond the keys spare the loop a test of whether there is a slot to fetch.
        states.resize(count + PREFETCH_DISTANCE, 0);
        let (places, slot_words, end) =
            (&mut states[..count + PREFETCH_DISTANCE], self.slot_words, self.capacity * self.slot_words);
        for at in 0..count {
            places[at] = self.home(&keys[at * key_words..][..key_words]);
        }
        let words = &mut self.memory[..end];
        places[..PREFETCH_DISTANCE.min(count)].iter().for_each(|&at| prefetch(words, at, slot_words));
        let mut added = 0;
        for (index, key) in (0..count).zip(keys.chunks_exact(key_words)) {
            prefetch(words, places[index + PREFETCH_DISTANCE], slot_words);
            let mut at = places[index];
            places[index] = loop {
                let (stored, rows) = words[at..][..=key_words].split_at_mut(key_words);
                let is_free = rows[0] == 0;
                // A free slot and a match end the search alike, which leaves one branch to predict.
                let differs = (0..key_words).fold(0, |bits, word| bits | stored[word] ^ key[word]);
                if std::hint::select_unpredictable(is_free, 0, differs) == 0 {
                    if INSERT {
                        stored.copy_from_slice(key);
                        rows[0] += weight;
                        added += usize::from(is_free);
                    }
                    break if INSERT || !is_free { at + key_words } else { ABSENT };
                }
                at = if at + slot_words == end { 0 } else { at + slot_words };
            };
        }
        states.truncate(count);
        self.len += added;
    }

    /// Makes room for `more` keys with at least half the slots left free.
    pub fn reserve(&mut self, more: usize) {
        let wanted = 2 * (self.len + more);
        if wanted <= self.capacity {
            return;
        }
        let capacity = wanted.next_power_of_two().max(MIN_SLOTS);
        self.move_to(Memory::zeroed(capacity * self.slot_words), capacity);
    }

    /// Moves into the room of an empty table of the same shape, if that is larger.
    pub fn take_room_of(&mut self, empty: Slots) {
        if empty.capacity > self.capacity {
            self.move_to(empty.memory, empty.capacity);
        }
    }

    pub fn clear(&mut self) {
        self.memory[..self.capacity * self.slot_words].fill(0);
        self.len = 0;
    }

    fn move_to(&mut self, mut grown: Memory, capacity: usize) {
        let old_words = std::mem::replace(&mut self.capacity, capacity) * self.slot_words;
        let (key_words, end) = (self.key_words, capacity * self.slot_words);
        let words = &mut grown[..end];
        // The hash's high bits choose the slot, so this writes the new table nearly in order.
        for slot in self.memory[..old_words].chunks_exact(self.slot_words).filter(|slot| slot[key_words] != 0) {
            let mut at = self.home(&slot[..key_words]);
            while words[at + key_words] != 0 {
                at = if at + slot.len() == end { 0 } else { at + slot.len() };
            }
            words[at..at + slot.len()].copy_from_slice(slot);
        }
        self.memory = grown;
    }

    /// Passes the states of up to `most` more slots to `read`, and frees them. Once draining has
    /// begun, the table takes no key until it is empty.
    pub fn drain(&mut self, most: usize, states: &mut Vec<usize>, read: impl FnOnce(&[u64], &[usize])) {
        let wanted = most.min(self.len);
        states.resize(wanted, 0);
        let (words, first) = (&mut *self.memory, self.cursor);
        let (mut found, mut at) = (0, first + self.key_words);
        while found < wanted {
            states[found] = at;
            found += usize::from(words[at] != 0);
            at += self.slot_words;
        }
        read(words, states);
        self.len -= wanted;
        words[first..at - self.key_words].fill(0);
        self.cursor = if self.len == 0 { 0 } else { at - self.key_words };
    }
}

/// Fetches the slot at `at`, which may straddle two cache lines.
#[inline(always)]
fn prefetch(words: &[u64], at: usize, slot_words: usize) {
    let first = words.as_ptr().wrapping_add(at);
    simd::prefetch(first);
    simd::prefetch(first.wrapping_add(slot_words - 1));
}
