//! A hash index over entries that are stored elsewhere, and are numbered from 0.
//!
//! The index is an array of *buckets*, each with eight 32-bit slots. The high bits of a hash choose the bucket, and one
//! vector comparison searches it. If the bucket is full, the search continues in the next bucket. A slot is 0 if it is
//! free. Otherwise its low bits hold the entry's number plus one, and its high bits hold a *tag*, which is a part of
//! the hash. The tag rejects nearly all other entries without a look at their keys.
//!
//! An entry cannot be removed. The owner rebuilds the index when it grows, or when it drops entries.

use super::word_buffer::WordBuffer;
use crate::types::simd;

const BUCKET_SLOTS: usize = 8;
const BUCKET_WORDS: usize = BUCKET_SLOTS / 2;
/// The average number of entries in a bucket of a full index. About 2% of the entries then overflow their bucket.
const MAX_ENTRIES_PER_BUCKET: usize = 5;
const MIN_BUCKETS: usize = 2;
/// The number of entries that a caller should prefetch and then look up together, so that their cache misses overlap.
pub const LOOKUP_BLOCK_LEN: usize = 128;

type Bucket = [u32; BUCKET_SLOTS];

/// The division of a hash into a bucket and a tag, for one size of index.
#[derive(Clone, Copy, Default)]
struct Geometry {
    bucket_shift: u32,
    /// The bits of a slot that hold the tag.
    tag_mask: u32,
}

impl Geometry {
    #[inline(always)]
    fn bucket(self, hash: u64) -> usize {
        (hash >> self.bucket_shift) as usize
    }

    /// The lowest bits of a hash are poorly mixed, and the highest bits choose the bucket, so the tag lies between.
    #[inline(always)]
    fn tag(self, hash: u64) -> u32 {
        (hash >> 8) as u32 & self.tag_mask
    }
}

/// Maps hashes to the numbers of entries.
#[derive(Default)]
pub struct HashIndex {
    words: WordBuffer,
    geometry: Geometry,
}

/// A borrowed index. A loop that holds a reader keeps the index's address and size in registers.
#[derive(Clone, Copy)]
pub struct IndexReader<'a> {
    buckets: &'a [Bucket],
    geometry: Geometry,
}

impl IndexReader<'_> {
    /// Starts to load the bucket of a hash into the CPU cache.
    #[inline(always)]
    pub fn prefetch(self, hash: u64) {
        simd::prefetch(self.buckets.as_ptr().wrapping_add(self.geometry.bucket(hash)));
    }

    /// Returns, without a branch, the entry that most likely has this hash. The result is usually 0 if there is none, so the
    /// caller must compare the keys. The index must not be empty.
    #[inline(always)]
    pub fn likely_entry(self, hash: u64) -> u32 {
        let Geometry { tag_mask, .. } = self.geometry;
        let bucket = &self.buckets[self.geometry.bucket(hash)];
        let matches = simd::equal_lanes(bucket, tag_mask, self.geometry.tag(hash));
        // If nothing matches, this takes the last slot, which is nearly always free and so gives entry 0.
        let slot = bucket[(matches | 1 << (BUCKET_SLOTS - 1)).trailing_zeros() as usize % BUCKET_SLOTS];
        (slot & !tag_mask).saturating_sub(1)
    }

    /// Returns the first entry that has this hash and for which `is_match` returns true.
    #[inline(always)]
    pub fn find(self, hash: u64, mut is_match: impl FnMut(u32) -> bool) -> Option<u32> {
        let Geometry { tag_mask, .. } = self.geometry;
        let mut position = self.geometry.bucket(hash);
        loop {
            // `get` fails only if the index has no buckets yet.
            let bucket = self.buckets.get(position)?;
            let mut matches = simd::equal_lanes(bucket, tag_mask, self.geometry.tag(hash));
            while matches != 0 {
                // A free slot matches the tag 0, and the slots after it are free too.
                let entry = (bucket[matches.trailing_zeros() as usize % BUCKET_SLOTS] & !tag_mask).checked_sub(1)?;
                if is_match(entry) {
                    return Some(entry);
                }
                matches &= matches - 1;
            }
            if bucket[BUCKET_SLOTS - 1] == 0 {
                return None;
            }
            position = (position + 1) & (self.buckets.len() - 1);
        }
    }
}

/// A borrowed index that can also be changed.
pub struct IndexWriter<'a> {
    buckets: &'a mut [Bucket],
    geometry: Geometry,
}

impl IndexWriter<'_> {
    #[inline(always)]
    pub fn reader(&self) -> IndexReader<'_> {
        IndexReader { buckets: self.buckets, geometry: self.geometry }
    }

    /// Adds an entry that is not yet in the index. Its number must be less than [`HashIndex::capacity`].
    #[inline(always)]
    pub fn insert(&mut self, hash: u64, entry: u32) {
        let mut position = self.geometry.bucket(hash);
        loop {
            let bucket = &mut self.buckets[position];
            let free_slots = simd::equal_lanes(bucket, u32::MAX, 0);
            if free_slots != 0 {
                bucket[free_slots.trailing_zeros() as usize % BUCKET_SLOTS] = self.geometry.tag(hash) | (entry + 1);
                return;
            }
            position = (position + 1) & (self.buckets.len() - 1);
        }
    }
}

fn bucket_count_for(capacity: usize) -> usize {
    capacity.div_ceil(MAX_ENTRIES_PER_BUCKET).next_power_of_two().max(MIN_BUCKETS)
}

impl HashIndex {
    /// Returns the size of an index that has room for `capacity` entries.
    pub fn bytes_for(capacity: usize) -> usize {
        bucket_count_for(capacity) * size_of::<Bucket>()
    }

    #[inline(always)]
    pub fn reader(&self) -> IndexReader<'_> {
        IndexReader { buckets: bytemuck::cast_slice(&self.words), geometry: self.geometry }
    }

    #[inline(always)]
    pub fn writer(&mut self) -> IndexWriter<'_> {
        IndexWriter { buckets: bytemuck::cast_slice_mut(&mut self.words), geometry: self.geometry }
    }

    /// Returns the number of entries that the index has room for.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.words.len() / BUCKET_WORDS * MAX_ENTRIES_PER_BUCKET
    }

    pub fn bytes(&self) -> usize {
        self.words.bytes()
    }

    /// Removes every entry, and keeps the memory.
    pub fn clear(&mut self) {
        self.words.fill(0);
    }

    /// Replaces the index with one that has room for `capacity` entries, and that holds an entry for each of `hashes`.
    #[inline(always)]
    pub fn rebuild(&mut self, capacity: usize, mut hashes: impl Iterator<Item = u64>) {
        let bucket_count = bucket_count_for(capacity);
        if bucket_count * BUCKET_WORDS == self.words.len() {
            self.clear();
        } else {
            // The old index is freed first, because the hashes come from the entries.
            self.words = WordBuffer::default();
            self.words = WordBuffer::zeroed(bucket_count * BUCKET_WORDS);
        }
        self.geometry = Geometry {
            bucket_shift: u64::BITS - bucket_count.ilog2(),
            tag_mask: u32::MAX.unbounded_shl((bucket_count * BUCKET_SLOTS).ilog2()),
        };

        let mut writer = self.writer();
        let mut block = [0; LOOKUP_BLOCK_LEN];
        let mut next_entry = 0;
        loop {
            let mut block_len = 0;
            for (stored, hash) in block.iter_mut().zip(&mut hashes) {
                writer.reader().prefetch(hash);
                *stored = hash;
                block_len += 1;
            }
            for &hash in &block[..block_len] {
                writer.insert(hash, next_entry);
                next_entry += 1;
            }
            if block_len < LOOKUP_BLOCK_LEN {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::hash;

    fn assert_finds_every_entry(hashes: &[u64]) {
        let mut index = HashIndex::default();
        assert_eq!(index.reader().find(1, |_| true), None);
        index.rebuild(hashes.len(), hashes.iter().copied());
        for (entry, &hash) in (0..).zip(hashes) {
            assert_eq!(index.reader().find(hash, |candidate| candidate == entry), Some(entry));
            assert_eq!(index.reader().find(hash, |_| false), None);
        }
    }

    #[test]
    fn a_full_index_finds_every_entry() {
        let hashes: Vec<u64> = (0..5 << 10).map(|key| hash::finish(hash::mix(7, key))).collect();
        assert_finds_every_entry(&hashes);
    }

    #[test]
    fn equal_hashes_overflow_into_the_following_buckets_and_wrap_around() {
        assert_finds_every_entry(&[0; 40]);
        assert_finds_every_entry(&[u64::MAX; 40]);
    }
}
