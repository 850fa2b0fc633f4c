//! A set of the rows of one batch, with a bit for each row.
//!
//! Conditions are evaluated to bitmasks, so that AND, OR and NOT handle 64 rows in one instruction.

use super::simd;

const WORD_BITS: usize = 64;

/// The bits beyond the last row are always 0.
#[derive(Default)]
pub struct Bitmask {
    words: Vec<u64>,
    len: usize,
}

impl Bitmask {
    /// Gives the mask `len` rows, which are either all in the set or all outside it.
    pub fn fill(&mut self, len: usize, is_set: bool) {
        self.len = len;
        self.words.clear();
        self.words.resize(len.div_ceil(WORD_BITS), if is_set { u64::MAX } else { 0 });
        self.clear_unused_bits();
    }

    fn clear_unused_bits(&mut self) {
        if let Some(last) = self.words.last_mut() {
            *last &= u64::MAX >> (self.len.wrapping_neg() % WORD_BITS);
        }
    }

    pub fn copy_from(&mut self, other: &Bitmask) {
        self.len = other.len;
        self.words.clone_from(&other.words);
    }

    /// Gives the mask a row for each word, which is in the set if `test` is true for the word. `test` should not branch.
    #[inline(always)]
    pub fn fill_from_words(&mut self, words: &[i64], test: impl Fn(i64) -> bool) {
        self.fill(words.len(), false);
        self.insert_where(words, test);
    }

    /// Adds the rows for whose word `test` is true.
    #[inline(always)]
    pub fn insert_where(&mut self, words: &[i64], test: impl Fn(i64) -> bool) {
        let collect = |words: &[i64]| {
            words.iter().enumerate().fold(0, |bits, (index, &word)| bits | u64::from(test(word)) << index)
        };
        simd::dispatch(
            #[inline(always)]
            || {
                // A full block has a length that is known at compile time, so its loop is unrolled into vector instructions.
                let (blocks, rest) = words.as_chunks::<WORD_BITS>();
                for (bits, block) in self.words.iter_mut().zip(blocks) {
                    *bits |= collect(block);
                }
                if let Some(bits) = self.words.get_mut(blocks.len()) {
                    *bits |= collect(rest);
                }
            },
        );
    }

    /// Gives the mask `len` rows, and puts the rows whose flag is set in the set. `flags` may be empty.
    pub fn fill_from_flags(&mut self, len: usize, flags: &[bool]) {
        /// Multiplying by this gathers the lowest bit of each of eight bytes in the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        self.fill(len, false);
        let (blocks, rest) = bytemuck::cast_slice::<bool, u8>(flags).as_chunks::<WORD_BITS>();
        for (bits, block) in self.words.iter_mut().zip(blocks) {
            let bytes = block.as_chunks().0.iter().map(|flags| u64::from_le_bytes(*flags).wrapping_mul(GATHER) >> 56);
            *bits = bytes.enumerate().fold(0, |bits, (index, byte)| bits | byte << (8 * index));
        }
        if let Some(bits) = self.words.get_mut(blocks.len()) {
            *bits = rest.iter().enumerate().fold(0, |bits, (index, &flag)| bits | u64::from(flag) << index);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.words.iter().fold(0, |any, bits| any | bits) == 0
    }

    pub fn count(&self) -> usize {
        simd::dispatch(
            #[inline(always)]
            || self.words.iter().map(|bits| bits.count_ones() as usize).sum(),
        )
    }

    pub fn contains_all(&self, other: &Bitmask) -> bool {
        self.words.iter().zip(&other.words).fold(0, |missing, (bits, other)| missing | (other & !bits)) == 0
    }

    #[inline(always)]
    pub fn contains(&self, row: usize) -> bool {
        self.words[row / WORD_BITS] >> (row % WORD_BITS) & 1 == 1
    }

    /// Replaces each word with `combine(word, other's word)`. The masks must have the same length.
    #[inline(always)]
    pub fn combine(&mut self, other: &Bitmask, combine: impl Fn(u64, u64) -> u64) {
        for (bits, &other) in self.words.iter_mut().zip(&other.words) {
            *bits = combine(*bits, other);
        }
        self.clear_unused_bits();
    }

    pub fn invert(&mut self) {
        for bits in &mut self.words {
            *bits = !*bits;
        }
        self.clear_unused_bits();
    }

    pub fn intersect(&mut self, other: &Bitmask) {
        self.combine(other, |bits, other| bits & other);
    }

    pub fn unite(&mut self, other: &Bitmask) {
        self.combine(other, |bits, other| bits | other);
    }

    pub fn subtract(&mut self, other: &Bitmask) {
        self.combine(other, |bits, other| bits & !other);
    }

    /// Keeps the rows for which `is_kept` returns true. The cost depends only on the number of rows in the set.
    #[inline(always)]
    pub fn retain(&mut self, mut is_kept: impl FnMut(usize) -> bool) {
        for (block, bits) in self.words.iter_mut().enumerate() {
            let (mut remaining, mut kept) = (*bits, 0);
            while remaining != 0 {
                let index = remaining.trailing_zeros();
                kept |= u64::from(is_kept(block * WORD_BITS + index as usize)) << index;
                remaining &= remaining - 1;
            }
            *bits = kept;
        }
    }

    /// Replaces `rows` with the rows in the set, in ascending order.
    pub fn write_rows(&self, rows: &mut Vec<u32>) {
        /// For each byte, the positions of its set bits.
        static POSITIONS: [[u8; 8]; 256] = {
            let mut positions = [[0; 8]; 256];
            let mut index = 0;
            while index < 256 * 8 {
                let (byte, bit) = (index / 8, index % 8);
                if byte >> bit & 1 == 1 {
                    positions[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u8;
                }
                index += 1;
            }
            positions
        };
        simd::dispatch(
            #[inline(always)]
            || {
                // Each byte writes eight rows without a branch, and the next byte overwrites those that are not in the set.
                rows.resize(self.count() + 8, 0);
                let (rows_slice, mut count) = (&mut rows[..], 0);
                for (block, &bits) in self.words.iter().enumerate().filter(|(_, bits)| **bits != 0) {
                    for (index, byte) in bits.to_le_bytes().into_iter().enumerate() {
                        let first_row = (block * WORD_BITS + 8 * index) as u32;
                        let positions = &POSITIONS[usize::from(byte)];
                        for (row, &position) in rows_slice[count..count + 8].iter_mut().zip(positions) {
                            *row = first_row + u32::from(position);
                        }
                        count += byte.count_ones() as usize;
                    }
                }
                rows.truncate(count);
            },
        );
    }

    /// Replaces the word of each row with `update(word, ones)`. `ones` is -1 for a row in the set, and otherwise 0.
    #[inline(always)]
    pub fn update_words(&self, words: &mut [i64], update: impl Fn(i64, i64) -> i64) {
        let update_block = |words: &mut [i64], bits: u64| {
            for (index, word) in words.iter_mut().enumerate() {
                *word = update(*word, -((bits >> index & 1) as i64));
            }
        };
        simd::dispatch(
            #[inline(always)]
            || {
                let (blocks, rest) = words.as_chunks_mut::<WORD_BITS>();
                for (block, &bits) in blocks.iter_mut().zip(&self.words) {
                    update_block(block, bits);
                }
                update_block(rest, self.words.get(blocks.len()).copied().unwrap_or(0));
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_conversion_agrees_with_the_flags(flags in prop::collection::vec(any::<bool>(), 0..300)) {
            let expected: Vec<u32> = (0..).zip(&flags).filter(|(_, flag)| **flag).map(|(row, _)| row).collect();
            let (mut mask, mut rows) = (Bitmask::default(), vec![9; 5]);
            mask.fill_from_flags(flags.len(), &flags);
            mask.write_rows(&mut rows);
            prop_assert_eq!(&rows, &expected);

            let mut words = vec![0; flags.len()];
            mask.update_words(&mut words, |_, ones| ones & 5);
            mask.fill_from_words(&words, |word| word == 5);
            mask.write_rows(&mut rows);
            prop_assert_eq!(&rows, &expected);

            mask.fill(flags.len(), true);
            mask.retain(|row| flags[row]);
            mask.write_rows(&mut rows);
            prop_assert_eq!(&rows, &expected);
        }
    }
}
