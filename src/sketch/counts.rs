//! How often each value came: exactly, or for the heavy hitters only (Misra and Gries).

use crate::types::{Map, ScalarRef};

/// What an allocation costs beyond its bytes.
const ALLOCATION_BYTES: usize = 16;
/// The bits of a float's fraction that [`coarsen`] drops, of 52.
const DROPPED_BITS: u32 = 46;

#[derive(Default)]
pub struct Counts {
    words: Map<i64, u64>,
    longs: Map<Box<[u8]>, u64>,
    long_bytes: usize,
    /// All that was counted, what has been pruned included.
    pub total: u64,
}

/// The nearest float of 7 significant bits, which is within 0.8%. Whole numbers up to 128 are kept.
/// Counting these makes a sketch of quantiles with at most 64 entries for each doubling.
#[inline]
pub fn coarsen(x: f64) -> f64 {
    let rounded = f64::from_bits((x.to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS << DROPPED_BITS);
    if rounded.is_normal() { rounded } else { x }
}

impl Counts {
    #[inline]
    pub fn add(&mut self, value: ScalarRef, count: u64) {
        let known = match value {
            ScalarRef::Null => return,
            ScalarRef::Word(word) => self.words.entry(word).or_default(),
            ScalarRef::Long(bytes) => match self.longs.get_mut(bytes) {
                Some(known) => known,
                None => {
                    self.long_bytes += bytes.len() + ALLOCATION_BYTES;
                    self.longs.entry(bytes.into()).or_default()
                }
            },
        };
        (*known, self.total) = (known.saturating_add(count), self.total.saturating_add(count));
    }

    pub fn len(&self) -> usize {
        self.words.len() + self.longs.len()
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (ScalarRef<'_>, u64)> {
        let longs = self.longs.iter().map(|(bytes, &count)| (ScalarRef::Long(bytes), count));
        self.words.iter().map(|(&word, &count)| (ScalarRef::Word(word), count)).chain(longs)
    }

    /// Keeps it within twice `capacity`. No count is then low by more than `total / capacity`.
    #[inline]
    pub fn prune(&mut self, capacity: usize) {
        if self.len() <= capacity.saturating_mul(2) {
            return;
        }
        let mut counts: Vec<u64> = self.iter().map(|(_, count)| count).collect();
        let cut = *counts.select_nth_unstable_by(capacity, |a, b| b.cmp(a)).1;
        let lessen = |count: &mut u64| std::mem::replace(count, count.saturating_sub(cut)) > cut;
        self.words.retain(|_, count| lessen(count));
        self.longs.retain(|_, count| lessen(count));
        self.long_bytes = self.longs.keys().map(|bytes| bytes.len() + ALLOCATION_BYTES).sum();
    }

    pub fn shrink_to_fit(&mut self) {
        self.words.shrink_to_fit();
        self.longs.shrink_to_fit();
    }

    /// Puts the values in order into this many runs of equal count, each of which becomes its middle value.
    /// No rank then moves by more than one run.
    pub fn condense(&mut self, runs: usize) {
        let (mut sorted, mut condensed): (Vec<_>, _) = (self.iter().collect(), Counts::default());
        sorted.sort_unstable();
        let (run, mut passed) = (self.total.div_ceil(runs as u64).max(1), 0u64);
        for (value, count) in sorted {
            passed = passed.saturating_add(count);
            let due = if passed == self.total {
                passed
            } else {
                (passed.saturating_add(run / 2) / run * run).min(self.total)
            };
            if due > condensed.total {
                condensed.add(value, due - condensed.total);
            }
        }
        *self = condensed;
    }

    /// The total, the number of words, and then each value and its count.
    pub fn write(&self, out: &mut Vec<u8>) {
        [self.total, self.words.len() as u64].iter().for_each(|&n| ScalarRef::Word(n as i64).write(out));
        for (value, count) in self.iter() {
            value.write(out);
            ScalarRef::Word(count as i64).write(out);
        }
    }

    pub fn merge(&mut self, written: &[u8]) {
        let mut cells = ScalarRef::read_all(written);
        let mut number = || cells.next().and_then(ScalarRef::word).unwrap_or(0) as u64;
        let total = self.total.saturating_add(number());
        // They come in the order of their hashes, which would crowd into a table that had yet to grow.
        self.words.reserve((number() as usize).min(written.len()).saturating_sub(self.words.len() / 2));
        while let Some((value, ScalarRef::Word(count))) = cells.next().zip(cells.next()) {
            self.add(value, count as u64);
        }
        self.total = total;
    }

    /// The values at these places, counted from 0, among all in order.
    pub fn ranked<const N: usize>(&self, places: [u64; N]) -> [ScalarRef<'_>; N] {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_unstable();
        places.map(|place| {
            let mut passed = 0;
            let reaches = |(_, count): &&(ScalarRef, u64)| {
                passed = count.saturating_add(passed);
                passed > place
            };
            sorted.iter().find(reaches).map_or(ScalarRef::Null, |(value, _)| *value)
        })
    }

    /// The commonest first, and among equals the least.
    pub fn commonest(&self) -> Vec<(ScalarRef<'_>, u64)> {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_unstable_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        sorted
    }

    /// In bits.
    pub fn entropy(&self) -> f64 {
        let mut counts: Vec<u64> = self.iter().map(|(_, count)| count).collect();
        // A fixed order gives a fixed rounding.
        counts.sort_unstable();
        let total = self.total as f64;
        // What has been pruned is taken to have been all different.
        let pruned = counts.iter().fold(self.total, |left, &count| left.saturating_sub(count));
        let parts = counts.into_iter().map(|count| (count, count)).chain((pruned > 0).then_some((pruned, 1)));
        parts.map(|(all, each)| all as f64 / total * (total / each as f64).log2()).sum()
    }

    pub fn bytes(&self) -> usize {
        self.words.capacity() * 20 + self.longs.capacity() * 29 + self.long_bytes
    }
}
