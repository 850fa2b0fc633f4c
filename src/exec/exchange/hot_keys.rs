//! Partial key grouping: finds the keys that are too heavy for one worker, and sends their rows to the least loaded.

use crate::types::hash;

/// Keys are told apart only this far. The light ones that share a heavy one's bucket move with it.
const BUCKETS: usize = 4096;
const ROWS_PER_SAMPLE: usize = 8;
const SAMPLES_PER_VERDICT: u32 = 2048;
/// A bucket is heavy with more than this share of what each worker should get.
const HEAVY_SHARE: f64 = 0.1;
/// And with enough samples not to be chance.
const MIN_SAMPLES: u32 = 8;

pub struct HotKeySplitter {
    samples: Vec<u32>,
    sampled: u32,
    heavy: Vec<usize>,
    owners: Vec<u16>,
    /// The rows that each part has had beyond the least loaded.
    loads: Vec<usize>,
}

impl HotKeySplitter {
    pub fn new(parts: usize) -> HotKeySplitter {
        let owners = (0..BUCKETS).map(|bucket| (bucket * parts / BUCKETS) as u16).collect();
        HotKeySplitter { samples: vec![0; BUCKETS], sampled: 0, heavy: Vec::new(), owners, loads: vec![0; parts] }
    }

    /// Learns from a batch's hashes, and chooses where its heavy keys go.
    pub fn prepare(&mut self, hashes: impl Iterator<Item = u64>) {
        for hash in hashes.step_by(ROWS_PER_SAMPLE) {
            self.samples[hash::bucket(hash, BUCKETS)] += 1;
            self.sampled += 1;
        }
        let parts = self.loads.len();
        if self.sampled >= SAMPLES_PER_VERDICT {
            let most = ((HEAVY_SHARE * f64::from(self.sampled) / parts as f64) as u32).max(MIN_SAMPLES);
            self.heavy.drain(..).for_each(|bucket| self.owners[bucket] = (bucket * parts / BUCKETS) as u16);
            self.heavy.extend((0..BUCKETS).filter(|&bucket| self.samples[bucket] > most));
            self.samples.fill(0);
            self.sampled = 0;
        }
        let least_loaded = (0..parts).min_by_key(|&part| self.loads[part]).unwrap_or(0);
        self.heavy.iter().for_each(|&bucket| self.owners[bucket] = least_loaded as u16);
    }

    #[inline(always)]
    pub fn part(&self, hash: u64) -> usize {
        self.owners[hash::bucket(hash, BUCKETS)].into()
    }

    /// Takes the rows that each part got.
    pub fn note(&mut self, rows: impl Iterator<Item = usize>) {
        self.loads.iter_mut().zip(rows).for_each(|(load, rows)| *load += rows);
        let least = self.loads.iter().copied().min().unwrap_or(0);
        self.loads.iter_mut().for_each(|load| *load -= least);
    }
}
