//! ADWIN (Bifet and Gavaldà), which detects a change in the mean of a model's errors.
//!
//! The detector keeps a window of recent values, and drops the older part of the window whenever that part has a different
//! mean from the rest. The values are summarised in buckets whose sizes double with their age.

use serde::{Deserialize, Serialize};

use super::statistics::Moments;

const FALSE_ALARM_PROBABILITY: f64 = 0.002;
/// The size of the smallest bucket. The window is tested whenever such a bucket is full.
const BLOCK_VALUES: f64 = 32.0;
const BUCKETS_PER_SIZE: usize = 4;
/// This many buckets hold several million values.
pub const MAX_BUCKETS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct Adwin {
    /// The full buckets, oldest first.
    buckets: Vec<Moments>,
    block: Moments,
    /// The sum of `buckets`.
    window: Moments,
}

impl Adwin {
    pub fn window(&self) -> Moments {
        self.window
    }

    /// Adds a value, and returns whether the mean has been found to have risen.
    pub fn add(&mut self, value: f64) -> bool {
        self.block.add(value);
        if self.block.count < BLOCK_VALUES {
            return false;
        }
        let previous_mean = self.window.mean;
        self.buckets.push(std::mem::take(&mut self.block));
        self.merge_buckets();
        let mut has_changed = false;
        loop {
            self.window = self.buckets.iter().copied().fold(Moments::default(), Moments::merged);
            let differs = self.has_differing_parts();
            if !differs && self.buckets.len() <= MAX_BUCKETS {
                return has_changed && self.window.mean > previous_mean;
            }
            has_changed |= differs;
            self.buckets.remove(0);
        }
    }

    /// Merges the two oldest buckets of each size that has too many.
    fn merge_buckets(&mut self) {
        let mut newest = self.buckets.len() - 1;
        while let Some(oldest) = newest.checked_sub(BUCKETS_PER_SIZE)
            && self.buckets[oldest].count == self.buckets[newest].count
        {
            let next = self.buckets.remove(oldest + 1);
            self.buckets[oldest] = self.buckets[oldest].merged(next);
            newest = oldest;
        }
    }

    fn has_differing_parts(&self) -> bool {
        let total = self.window;
        let log_term = (2.0 * total.count.ln() / FALSE_ALARM_PROBABILITY).ln();
        let mut older = Moments::default();
        self.buckets.iter().take(self.buckets.len().saturating_sub(1)).any(|&bucket| {
            older = older.merged(bucket);
            let newer_count = total.count - older.count;
            let difference = (older.mean - total.mean).abs() * total.count / newer_count;
            let scale = log_term * (1.0 / older.count + 1.0 / newer_count);
            difference > (2.0 * scale * total.variance()).sqrt() + scale * 2.0 / 3.0
        })
    }
}
