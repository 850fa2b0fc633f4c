//! A hash index over entries that are stored elsewhere, for example in a `Vec`.
//!
//! Unlike a general-purpose hash map, the index lets its caller prefetch the slot of a key before looking the key up.

use crate::types::simd;

/// The number of keys that a caller should prefetch and then look up together, so that their cache misses overlap.
pub const LOOKUP_BLOCK_LEN: usize = 32;

const MIN_SLOTS: usize = 16;
const FREE_SLOT: u64 = 0;

/// Maps hashes to 32-bit ids, by open addressing with linear probing. The index is at most half full.
#[derive(Default)]
pub struct HashIndex {
    /// The high half of a slot is the high half of the entry's hash. The low half is the entry's id plus one, so that
    /// no occupied slot equals [`FREE_SLOT`]. The number of slots is 0 or a power of two.
    slots: Vec<u64>,
    len: usize,
}

impl HashIndex {
    /// Returns the position at which the search for a hash starts. Only the high half of the hash matters, so the
    /// content of a slot can be passed in place of its hash.
    #[inline(always)]
    fn home_position(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn next_position(&self, position: usize) -> usize {
        (position + 1) & (self.slots.len() - 1)
    }

    /// Prefetches the first slot that [`Self::find`] will read for this hash.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        simd::prefetch(self.slots.as_ptr().wrapping_add(self.home_position(hash)));
    }

    /// Returns the first id that is stored under `hash` and for which `is_match` returns true.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_match: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut position = self.home_position(hash);
        loop {
            // `get` fails only if the index has no slots yet.
            let slot = *self.slots.get(position)?;
            if slot == FREE_SLOT {
                return None;
            }
            let has_same_hash = (slot ^ hash) >> 32 == 0;
            if has_same_hash && is_match(id_in(slot)) {
                return Some(id_in(slot));
            }
            position = self.next_position(position);
        }
    }

    /// Adds an id that is not yet in the index.
    pub fn insert(&mut self, hash: u64, id: u32) {
        self.len += 1;
        if 2 * self.len > self.slots.len() {
            self.grow();
        }
        self.store((hash >> 32 << 32) | (u64::from(id) + 1));
    }

    /// Doubles the number of slots.
    fn grow(&mut self) {
        let new_slots = vec![FREE_SLOT; (2 * self.slots.len()).max(MIN_SLOTS)];
        let old_slots = std::mem::replace(&mut self.slots, new_slots);
        for slot in old_slots {
            if slot != FREE_SLOT {
                self.store(slot);
            }
        }
    }

    /// Writes the content of a slot to the first free position at or after its home position.
    fn store(&mut self, slot: u64) {
        let mut position = self.home_position(slot);
        while self.slots[position] != FREE_SLOT {
            position = self.next_position(position);
        }
        self.slots[position] = slot;
    }

    /// Removes an id, which must be in the index under `hash`.
    ///
    /// Later entries are shifted back to close the hole, so the index needs no tombstones.
    pub fn remove(&mut self, hash: u64, id: u32) {
        let mut hole = self.home_position(hash);
        while self.slots[hole] as u32 != id + 1 {
            hole = self.next_position(hole);
        }
        let mask = self.slots.len() - 1;
        let mut position = self.next_position(hole);
        while self.slots[position] != FREE_SLOT {
            // An entry may move into the hole only if the search for it passes the hole.
            let distance_from_home = position.wrapping_sub(self.home_position(self.slots[position])) & mask;
            let distance_from_hole = position.wrapping_sub(hole) & mask;
            if distance_from_home >= distance_from_hole {
                self.slots[hole] = self.slots[position];
                hole = position;
            }
            position = self.next_position(position);
        }
        self.slots[hole] = FREE_SLOT;
        self.len -= 1;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}

/// Returns the id in an occupied slot.
#[inline(always)]
fn id_in(slot: u64) -> u32 {
    slot as u32 - 1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ID_COUNT: u32 = 60;

    /// Returns one of only seven hashes, some of which map to the last slot, so that the probe sequences are long and
    /// wrap around.
    fn colliding_hash(id: u32) -> u64 {
        u64::MAX - (u64::from(id % 7) << 60)
    }

    proptest! {
        #[test]
        fn finds_exactly_the_ids_that_were_inserted_and_not_removed(
            toggled_ids in prop::collection::vec(0..ID_COUNT, 0..300),
        ) {
            let mut index = HashIndex::default();
            let mut is_present = [false; ID_COUNT as usize];
            for id in toggled_ids {
                is_present[id as usize] ^= true;
                if is_present[id as usize] {
                    index.insert(colliding_hash(id), id);
                } else {
                    index.remove(colliding_hash(id), id);
                }
                let is_found = |id: u32| index.find(colliding_hash(id), |candidate| candidate == id).is_some();
                prop_assert!((0..ID_COUNT).map(is_found).eq(is_present));
            }
        }
    }
}
