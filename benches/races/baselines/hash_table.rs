//! The hash functions and the hash table of the detector baseline.
//!
//! The hot functions are `#[inline]` because rustc compiles this module in a different codegen unit from its callers.

const MIN_SLOTS: usize = 1024;
/// The key of a free slot. `hash_pair` never returns this value.
const FREE: u64 = 0;

/// Hashes two words with a folded multiplication. The top bit of the result is always set.
#[inline]
pub fn hash_pair(left: u64, right: u64) -> u64 {
    let product = u128::from(left ^ 0x243f_6a88_85a3_08d3) * u128::from(right ^ 0x9e37_79b9_7f4a_7c15);
    (product as u64 ^ (product >> 64) as u64) | (1 << 63)
}

#[inline]
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let to_word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| (word << 8) | u64::from(byte));
    bytes.chunks(8).fold(0, |hash, chunk| hash_pair(hash, to_word(chunk)))
}

#[derive(Clone, Copy, Default)]
pub struct Slot<V> {
    pub key: u64,
    pub value: V,
}

/// A hash table with linear probing, whose keys are already hashes.
#[derive(Default)]
pub struct HashTable<V> {
    slots: Vec<Slot<V>>,
    len: usize,
}

impl<V: Copy + Default> HashTable<V> {
    /// Returns the index of the key's slot, or of the free slot where the key belongs.
    #[inline]
    fn find_slot(&self, key: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mut index = key as usize & mask;
        while self.slots[index].key != key && self.slots[index].key != FREE {
            index = (index + 1) & mask;
        }
        index
    }

    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        if self.len == 0 {
            return None;
        }
        let index = self.find_slot(key);
        let slot = &mut self.slots[index];
        (slot.key == key).then_some(&mut slot.value)
    }

    /// Returns the key's value, after inserting the default value if the key is absent.
    #[inline]
    pub fn entry(&mut self, key: u64) -> &mut V {
        if self.len * 4 >= self.slots.len() * 3 {
            self.rebuild((self.slots.len() * 2).max(MIN_SLOTS), |_| true);
        }
        let index = self.find_slot(key);
        let slot = &mut self.slots[index];
        self.len += usize::from(slot.key == FREE);
        slot.key = key;
        &mut slot.value
    }

    /// Inserts the key, and returns true if it was absent.
    #[inline]
    pub fn insert(&mut self, key: u64) -> bool {
        let old_len = self.len;
        self.entry(key);
        self.len > old_len
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot<V>> {
        self.slots.iter_mut().filter(|slot| slot.key != FREE)
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.rebuild(self.slots.len().max(MIN_SLOTS), keep);
    }

    fn rebuild(&mut self, slot_count: usize, keep: impl Fn(&V) -> bool) {
        self.len = 0;
        let old_slots = std::mem::replace(&mut self.slots, vec![Slot::default(); slot_count]);
        for slot in old_slots.into_iter().filter(|slot| slot.key != FREE && keep(&slot.value)) {
            let index = self.find_slot(slot.key);
            self.slots[index] = slot;
            self.len += 1;
        }
    }

    /// Removes and returns all entries. The table shrinks to a size that would have held them.
    pub fn drain(&mut self) -> Vec<Slot<V>> {
        let entries: Vec<_> = self.slots.iter().filter(|slot| slot.key != FREE).copied().collect();
        self.slots.truncate((entries.len() * 3 / 2).next_power_of_two().max(MIN_SLOTS));
        self.slots.fill(Slot::default());
        self.len = 0;
        entries
    }

    #[inline]
    pub fn prefetch(&self, _key: u64) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: A prefetch is only a hint, so any address is allowed.
        unsafe {
            let slot = self.slots.as_ptr().wrapping_add(_key as usize & self.slots.len().wrapping_sub(1));
            std::arch::x86_64::_mm_prefetch(slot.cast(), std::arch::x86_64::_MM_HINT_T0)
        }
    }
}
