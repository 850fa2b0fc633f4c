//! Partial key grouping, which spreads the rows of a key that is too heavy for one worker.
//!
//! The hash space is divided into buckets, and each partition owns an equal range of them. The splitter samples the
//! hashes to find the *hot* buckets. For each batch, it assigns all hot buckets to the partition with the lowest load.
//! Splitting a key is safe because the shards merge the partials of all workers.

use crate::types::hash;

/// Keys are distinguished only by their bucket, so the light keys that share a bucket with a hot key move with it.
const BUCKETS: usize = 4096;
/// One row in this many is sampled.
const SAMPLE_INTERVAL: usize = 8;
/// The hot buckets are chosen again after this many samples.
const SAMPLES_PER_ROUND: u32 = 2048;
/// A bucket is hot if it has more than this fraction of one partition's fair share of the samples.
const HOT_FRACTION: f64 = 0.1;
/// A hot bucket must also have more than this many samples, so that chance alone does not make it hot.
const MIN_HOT_SAMPLES: u32 = 8;

/// Maps key hashes to partitions, and moves the hot keys to balance the load.
pub struct HotKeySplitter {
    /// The number of samples in each bucket in the current round.
    samples_by_bucket: Vec<u32>,
    /// The number of samples in the current round.
    sample_count: u32,
    /// The buckets that were hot in the previous round.
    hot_buckets: Vec<usize>,
    /// The partition to which each bucket is currently assigned.
    partition_by_bucket: Vec<u16>,
    /// For each partition, the number of rows by which it is ahead of the least loaded partition.
    loads: Vec<usize>,
}

/// Returns the partition that owns a bucket while the bucket is not hot.
fn home_partition(bucket: usize, partition_count: usize) -> u16 {
    (bucket * partition_count / BUCKETS) as u16
}

impl HotKeySplitter {
    pub fn new(partition_count: usize) -> HotKeySplitter {
        HotKeySplitter {
            samples_by_bucket: vec![0; BUCKETS],
            sample_count: 0,
            hot_buckets: Vec::new(),
            partition_by_bucket: (0..BUCKETS).map(|bucket| home_partition(bucket, partition_count)).collect(),
            loads: vec![0; partition_count],
        }
    }

    /// Samples the key hashes of a batch, and chooses the partition that receives the batch's hot keys.
    pub fn begin_batch(&mut self, hashes: impl Iterator<Item = u64>) {
        for hash in hashes.step_by(SAMPLE_INTERVAL) {
            self.samples_by_bucket[hash::bucket(hash, BUCKETS)] += 1;
            self.sample_count += 1;
        }
        if self.sample_count >= SAMPLES_PER_ROUND {
            self.finish_round();
        }
        let least_loaded = (0..self.loads.len()).min_by_key(|&partition| self.loads[partition]).unwrap_or(0);
        for &bucket in &self.hot_buckets {
            self.partition_by_bucket[bucket] = least_loaded as u16;
        }
    }

    /// Returns the old hot buckets to their home partitions, chooses the new hot buckets, and discards the samples.
    fn finish_round(&mut self) {
        let partition_count = self.loads.len();
        for bucket in self.hot_buckets.drain(..) {
            self.partition_by_bucket[bucket] = home_partition(bucket, partition_count);
        }
        let threshold =
            ((HOT_FRACTION * f64::from(self.sample_count) / partition_count as f64) as u32).max(MIN_HOT_SAMPLES);
        self.hot_buckets.extend((0..BUCKETS).filter(|&bucket| self.samples_by_bucket[bucket] > threshold));
        self.samples_by_bucket.fill(0);
        self.sample_count = 0;
    }

    /// Returns the partition for a key hash in the current batch.
    #[inline(always)]
    pub fn partition_of(&self, hash: u64) -> usize {
        self.partition_by_bucket[hash::bucket(hash, BUCKETS)].into()
    }

    /// Records the number of rows that each partition received from the current batch.
    pub fn end_batch(&mut self, row_counts: impl Iterator<Item = usize>) {
        for (load, row_count) in self.loads.iter_mut().zip(row_counts) {
            *load += row_count;
        }
        let min_load = self.loads.iter().copied().min().unwrap_or(0);
        for load in &mut self.loads {
            *load -= min_load;
        }
    }
}
