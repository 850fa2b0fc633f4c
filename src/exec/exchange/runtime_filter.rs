//! The low level's half of a FILTER_JOIN: it stops the left's packets whose key the right has not had lately.
//!
//! Keys share buckets, so it passes some that the join above will turn away. It stops none that has a match.

use crate::sql::physical::{JoinKind, JoinSpec};
use crate::types::time::START;
use crate::types::{Column, hash, keep_if};

const BUCKETS: usize = 1 << 17;

pub struct RuntimeFilter {
    key_count: usize,
    /// The least that the right's value may be over the left's.
    least: i64,
    seed: u64,
    /// The right's latest value in each. It is empty until the first rows come.
    latest: Vec<i64>,
}

impl RuntimeFilter {
    pub fn of(joining: &JoinSpec) -> Option<RuntimeFilter> {
        let band = joining.band.filter(|_| joining.kind == JoinKind::Filter)?;
        Some(RuntimeFilter {
            key_count: joining.keys.len(),
            least: band.least,
            seed: hash::random_seed(),
            latest: Vec::new(),
        })
    }

    /// Notes the right's rows, or thins out the left's.
    pub fn pass(&mut self, side: usize, columns: &[&Column], rows: &mut Vec<u32>) {
        let (keys, values) = (&columns[1..=self.key_count], &columns[1 + self.key_count].words);
        if self.latest.is_empty() {
            // After a reload the join above knows of earlier rows, so at first any key may have been seen.
            self.latest = vec![values.iter().copied().max().unwrap_or(START); BUCKETS];
        }
        let bucket = |row: u32| {
            hash::bucket(keys.iter().fold(self.seed, |hash, key| hash::of_cell(hash, key.cell(row as usize))), BUCKETS)
        };
        if side == 0 {
            return keep_if(rows, |row| self.latest[bucket(row)] >= values[row as usize].saturating_add(self.least));
        }
        for &row in &*rows {
            let latest = &mut self.latest[bucket(row)];
            *latest = values[row as usize].max(*latest);
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.latest)
    }
}
