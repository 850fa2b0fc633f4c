//! Finds, by a hash, the number of something that is kept elsewhere. Unlike a general table, it can fetch ahead.

use crate::types::simd;

/// So many keys are looked up together, which lets their waits for memory overlap.
pub const BLOCK: usize = 32;
const MIN_SLOTS: usize = 16;

/// Open addressing, at most half full. A slot has the high half of a hash, and then its number plus one.
#[derive(Default)]
pub struct HashIndex {
    slots: Vec<u64>,
    len: usize,
}

impl HashIndex {
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.slots.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        simd::prefetch(self.slots.as_ptr().wrapping_add(self.home(hash)));
    }

    /// The first number under a hash that passes a test.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_it: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut at = self.home(hash);
        loop {
            let slot = *self.slots.get(at).filter(|slot| **slot != 0)?;
            if (slot ^ hash) >> 32 == 0 && is_it(slot as u32 - 1) {
                return Some(slot as u32 - 1);
            }
            at = self.after(at);
        }
    }

    pub fn insert(&mut self, hash: u64, number: u32) {
        self.len += 1;
        if 2 * self.len > self.slots.len() {
            let larger = vec![0; (2 * self.slots.len()).max(MIN_SLOTS)];
            std::mem::replace(&mut self.slots, larger)
                .into_iter()
                .filter(|slot| *slot != 0)
                .for_each(|slot| self.place(slot));
        }
        self.place(hash >> 32 << 32 | (u64::from(number) + 1));
    }

    fn place(&mut self, slot: u64) {
        let mut at = self.home(slot);
        while self.slots[at] != 0 {
            at = self.after(at);
        }
        self.slots[at] = slot;
    }

    /// Takes out a number that is there, and moves up those that had to pass it.
    pub fn remove(&mut self, hash: u64, number: u32) {
        let mut hole = self.home(hash);
        while self.slots[hole] as u32 != number + 1 {
            hole = self.after(hole);
        }
        let (mut at, mask) = (self.after(hole), self.slots.len() - 1);
        while self.slots[at] != 0 {
            if at.wrapping_sub(self.home(self.slots[at])) & mask >= at.wrapping_sub(hole) & mask {
                (self.slots[hole], hole) = (self.slots[at], at);
            }
            at = self.after(at);
        }
        (self.slots[hole], self.len) = (0, self.len - 1);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_holds_just_what_was_put_in_and_not_taken_out(toggled in prop::collection::vec(0..60u32, 0..300)) {
            // Few hashes, some at the very end, so that runs are long and wrap around.
            let hash = |number: u32| u64::MAX - (u64::from(number % 7) << 60);
            let (mut directory, mut held) = (HashIndex::default(), [false; 60]);
            for number in toggled {
                held[number as usize] ^= true;
                if held[number as usize] { directory.insert(hash(number), number) } else { directory.remove(hash(number), number) }
                prop_assert!((0..60).map(|n| directory.find(hash(n), |own| own == n).is_some()).eq(held));
            }
        }
    }
}
