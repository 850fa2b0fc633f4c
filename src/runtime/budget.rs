//! `--budget`: decides, from the packets before each one, what share of packets to keep.
//!
//! The budget is a bucket that holds one second of traffic, so bursts within it are never shed.
//! When it runs dry, one packet in `weight` is kept and counts for `weight`. A packet's weight never
//! depends on the packet itself, which is what keeps the scaled counts and sums unbiased.

use super::clock::Clock;
use crate::data::time::{SECOND, START};
use crate::packet::Frame;

/// The weight is chosen anew for each slice of capture time.
pub const SLICE_NS: i64 = SECOND / 10;
const SLICES_PER_SECOND: f64 = (SECOND / SLICE_NS) as f64;
/// Low enough that no weighted sum can overflow its 128 bits.
const MAX_WEIGHT: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    PacketsPerSecond(f64),
    BitsPerSecond(f64),
}

/// The packets before `end`, and after the run before it, share a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub end: usize,
    pub weight: u64,
}

pub struct Shedder {
    counts_bits: bool,
    per_slice: f64,
    slice_end: i64,
    /// What has come in this slice, kept or not.
    offered: f64,
    credit: f64,
    /// If the credit falls below this inside a slice, the weight doubles at once.
    floor: f64,
    weight: u64,
}

impl Shedder {
    pub fn new(budget: Budget) -> Shedder {
        let (Budget::PacketsPerSecond(credit) | Budget::BitsPerSecond(credit)) = budget;
        let (counts_bits, per_slice) = (matches!(budget, Budget::BitsPerSecond(_)), credit / SLICES_PER_SECOND);
        Shedder { counts_bits, per_slice, slice_end: START, offered: 0.0, credit, floor: 0.0, weight: 1 }
    }

    /// Weighs the next frames of the input, given the clock before them.
    pub fn weigh(&mut self, frames: &[Frame], mut clock: Clock, runs: &mut Vec<Run>) {
        let mut share = 1.0 / self.weight as f64;
        for (at, frame) in frames.iter().enumerate() {
            clock.observe(frame.time);
            if clock.now >= self.slice_end || self.credit < self.floor {
                let weight = self.weight;
                self.reconsider(clock.now);
                runs.extend((self.weight != weight).then_some(Run { end: at, weight }));
                share = 1.0 / self.weight as f64;
            }
            let cost = if self.counts_bits { f64::from(frame.len) * 8.0 } else { 1.0 };
            self.offered += cost;
            self.credit -= cost * share;
        }
        runs.push(Run { end: frames.len(), weight: self.weight });
    }

    fn reconsider(&mut self, now: i64) {
        if now < self.slice_end {
            self.weight = (self.weight * 2).min(MAX_WEIGHT);
            self.floor = self.credit - self.per_slice / 2.0;
            return;
        }
        let end = now.div_euclid(SLICE_NS).saturating_add(1).saturating_mul(SLICE_NS);
        let slices = if self.slice_end < 0 { 0.0 } else { ((end - self.slice_end) / SLICE_NS) as f64 };
        let full = self.per_slice * SLICES_PER_SECOND;
        self.credit = (self.credit.max(-full) + slices * self.per_slice).min(full);
        if self.weight > 1 {
            // The next slice is taken to bring what the last did. A debt is paid off at half the budget.
            let expected = std::mem::take(&mut self.offered) / slices.max(1.0);
            self.weight = ((expected / self.credit.max(self.per_slice / 2.0)).ceil() as u64).clamp(1, MAX_WEIGHT);
        }
        self.floor = if self.weight == 1 { 0.0 } else { self.credit.min(0.0) - self.per_slice / 2.0 };
        (self.slice_end, self.offered) = (end, 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each packet's weight, for seconds of evenly spaced traffic at the given rates.
    fn weights(budget: Budget, rates: &[i64], piece: usize) -> Vec<u64> {
        let times =
            (0..).zip(rates).flat_map(|(second, &rate)| (0..rate).map(move |n| second * SECOND + n * SECOND / rate));
        let frames: Vec<_> = times.map(Frame::at).collect();
        let (mut shedder, mut clock, mut weights) = (Shedder::new(budget), Clock::NEW, Vec::new());
        for frames in frames.chunks(piece) {
            let (mut runs, first) = (Vec::new(), weights.len());
            shedder.weigh(frames, clock, &mut runs);
            frames.iter().for_each(|frame| clock.observe(frame.time));
            runs.iter().for_each(|run| weights.resize(first + run.end, run.weight));
        }
        weights
    }

    fn kept(weights: &[u64]) -> f64 {
        weights.iter().map(|&weight| 1.0 / weight as f64).sum()
    }

    #[test]
    fn traffic_within_the_budget_is_never_shed() {
        assert!(
            weights(Budget::PacketsPerSecond(1000.0), &[1000, 0, 1500, 200, 1000, 1000], 64).iter().all(|&w| w == 1)
        );
    }

    #[test]
    fn overload_is_held_to_the_budget() {
        for (budget, rate) in [(Budget::PacketsPerSecond(1000.0), 1300), (Budget::BitsPerSecond(1e6), 20_000)] {
            let kept = kept(&weights(budget, &[rate; 20], 64));
            assert!((20_000.0..21_300.0).contains(&kept), "{kept} kept at {rate}");
        }
    }

    #[test]
    fn a_burst_is_cut_within_its_slice_and_then_forgotten() {
        let weights = weights(Budget::PacketsPerSecond(1000.0), &[100, 500_000, 100, 100], 64);
        assert!(kept(&weights[100..500_100]) < 2500.0);
        assert!(weights[500_200..].iter().all(|&weight| weight == 1));
    }

    #[test]
    fn weights_do_not_depend_on_how_the_input_is_cut() {
        let cut = |piece| weights(Budget::PacketsPerSecond(300.0), &[200, 5000, 900, 0, 4000], piece);
        assert_eq!(cut(1), cut(777));
    }
}
