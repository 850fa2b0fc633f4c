//! An open-addressing hash table of fixed-width keys, probed a batch at a time.
//!
//! A slot is a key followed by its state, so one cache miss serves both. The first word of state
//! counts the slot's rows, and is 0 in a free slot.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::data::hash;

const LEAST_SLOTS: usize = 16;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// How many probes ahead a slot is fetched: enough to cover a trip to memory.
const PREFETCH_DISTANCE: usize = 24;
/// What a search gives for a key that is not there.
pub const ABSENT: usize = usize::MAX;

/// Zeroed words. Large tables go on huge pages, as random probes would otherwise thrash the TLB,
/// and return to the system when dropped.
enum Memory {
    Heap(Vec<u64>),
    Mapped(MmapMut),
}

impl Memory {
    fn zeroed(words: usize) -> Memory {
        let bytes = words * size_of::<u64>();
        let map = (bytes >= HUGE_PAGE_BYTES / 2).then(|| MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE_BYTES)));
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
        with_width!($words = $width => $body; 1, 2, 3, 5)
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

    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.memory
    }

    /// Finds or makes each key's slot and adds `weight` to its rows. Gives where each state begins.
    pub fn insert(&mut self, keys: &[u64], weight: u64, states: &mut Vec<usize>) {
        self.reserve(keys.len() / self.key_words);
        with_width!(words = self.key_words => self.probe::<true>(words, keys, weight, states));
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
        states.clear();
        states.extend(keys.chunks_exact(key_words).map(|key| self.home(key)));
        let (states, slot_words, end) = (&mut states[..], self.slot_words, self.capacity * self.slot_words);
        let words = &mut self.memory[..end];
        states.iter().take(PREFETCH_DISTANCE).for_each(|&at| prefetch(words, at, key_words));
        let mut added = 0;
        for (index, key) in keys.chunks_exact(key_words).enumerate() {
            if let Some(&ahead) = states.get(index + PREFETCH_DISTANCE) {
                prefetch(words, ahead, key_words);
            }
            let mut at = states[index];
            states[index] = loop {
                let (stored, rows) = words[at..=at + key_words].split_at_mut(key_words);
                let is_free = rows[0] == 0;
                // A free slot and a match end the search alike, which leaves one branch to predict.
                let differs = stored.iter().zip(key).fold(0, |bits, (a, b)| bits | a ^ b);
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
        self.len += added;
    }

    /// Makes room for `more` keys with at least half the slots left free.
    fn reserve(&mut self, more: usize) {
        if (self.len + more) * 2 <= self.capacity {
            return;
        }
        let old_words = self.capacity * self.slot_words;
        self.capacity = ((self.len + more) * 2).next_power_of_two().max(LEAST_SLOTS);
        let (key_words, end) = (self.key_words, self.capacity * self.slot_words);
        let mut grown = Memory::zeroed(end);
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

/// Fetches the slot at `at`, whose key may straddle two cache lines if it is wide.
#[inline(always)]
fn prefetch(words: &[u64], at: usize, key_words: usize) {
    prefetch_line(words.as_ptr().wrapping_add(at));
    if key_words > 1 {
        prefetch_line(words.as_ptr().wrapping_add(at + key_words));
    }
}

#[inline(always)]
fn prefetch_line(_address: *const u64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint. It reads nothing, and faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{0}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}
