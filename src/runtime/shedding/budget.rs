//! `--budget`: decides, from the packets before each one, what share of packets to keep.
//!
//! The budget is a bucket that holds one second of traffic, so bursts within it are never shed.
//! When it runs dry, the queries do one part in `pressure` of their work. The pressure on a packet never
//! depends on the packet itself, which is what keeps the scaled counts and sums unbiased.

use crate::packet::Frame;
use crate::runtime::input_clock::InputClock;
use crate::runtime::settings::Budget;
use crate::sql::physical::MAX_WEIGHT;
use crate::types::time::{Interval, SECOND, START};

/// The pressure is chosen anew for each slice of capture time.
pub const SLICE_NS: i64 = SECOND / 10;
const SLICES_PER_SECOND: i128 = (SECOND / SLICE_NS) as i128;
/// The credit for one packet or bit.
const UNIT: u64 = 1 << 32;
/// So many frames are taken at once, if nothing changes among them.
const BLOCK: usize = 64;

/// The packets before `end`, and after the run before it, are under one pressure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub end: usize,
    pub pressure: u64,
}

/// Amounts are whole numbers, so that it makes no difference how many packets are taken at once.
pub struct Shedder {
    counts_bits: bool,
    per_slice: i128,
    slice_end: i64,
    /// What has come in this slice, kept or not.
    offered: i128,
    credit: i128,
    /// If the credit falls below this inside a slice, the pressure doubles at once.
    floor: i128,
    pressure: u64,
}

impl Shedder {
    pub fn new(budget: Budget) -> Shedder {
        let (Budget::PacketsPerSecond(rate) | Budget::BitsPerSecond(rate)) = budget;
        let per_slice = ((rate.min(1e18) * UNIT as f64) as i128 / SLICES_PER_SECOND).max(2);
        let (counts_bits, credit) = (matches!(budget, Budget::BitsPerSecond(_)), per_slice * SLICES_PER_SECOND);
        Shedder { counts_bits, per_slice, slice_end: START, offered: 0, credit, floor: 0, pressure: 1 }
    }

    /// Weighs the next frames of the input, given the clock before them.
    pub fn weigh(&mut self, frames: &[Frame], mut clock: InputClock, runs: &mut Vec<Run>) {
        let counts_bits = self.counts_bits;
        let cost = |frame: &Frame| if counts_bits { u64::from(frame.len) * 8 } else { 1 };
        let mut share = UNIT / self.pressure;
        for (first, block) in (0..).step_by(BLOCK).zip(frames.chunks(BLOCK)) {
            let (latest, costs) =
                block.iter().fold((clock.now, 0), |(latest, sum), frame| (latest.max(frame.time), sum + cost(frame)));
            if latest < self.slice_end && self.credit - i128::from(costs) * i128::from(share) >= self.floor {
                self.spend(costs, share);
                // Within a slice it matters only what the next frame follows.
                block.last().into_iter().for_each(|last| clock.observe(last.time));
                continue;
            }
            for (at, frame) in (first..).zip(block) {
                clock.observe(frame.time);
                if clock.now >= self.slice_end || self.credit < self.floor {
                    let pressure = self.pressure;
                    self.reconsider(clock.now);
                    runs.extend((self.pressure != pressure).then_some(Run { end: at, pressure }));
                    share = UNIT / self.pressure;
                }
                self.spend(cost(frame), share);
            }
        }
        runs.push(Run { end: frames.len(), pressure: self.pressure });
    }

    #[inline(always)]
    fn spend(&mut self, cost: u64, share: u64) {
        self.offered += i128::from(cost);
        self.credit -= i128::from(cost) * i128::from(share);
    }

    fn reconsider(&mut self, now: i64) {
        if now < self.slice_end {
            self.pressure = (self.pressure * 2).min(MAX_WEIGHT);
            self.floor = self.credit - self.per_slice / 2;
            return;
        }
        let end = now.div_euclid(SLICE_NS).saturating_add(1).saturating_mul(SLICE_NS);
        let slices = if self.slice_end < 0 { 0 } else { i128::from((end - self.slice_end) / SLICE_NS) };
        let full = self.per_slice * SLICES_PER_SECOND;
        self.credit = (self.credit.max(-full) + slices.min(2 * SLICES_PER_SECOND) * self.per_slice).min(full);
        if self.pressure > 1 {
            // The next slice is taken to bring what the last did. A debt is paid off at half the budget.
            let (expected, allowed) =
                (self.offered * i128::from(UNIT) / slices.max(1), self.credit.max(self.per_slice / 2));
            self.pressure = ((expected + allowed - 1) / allowed).clamp(1, MAX_WEIGHT.into()) as u64;
        }
        self.floor = if self.pressure == 1 { 0 } else { self.credit.min(0) - self.per_slice / 2 };
        (self.slice_end, self.offered) = (end, 0);
    }
}

/// The times of each run that is under pressure.
pub fn times_pressed<'a>(frames: &'a [Frame], runs: &'a [Run]) -> impl Iterator<Item = Interval> + 'a {
    let starts = [0].into_iter().chain(runs.iter().map(|run| run.end));
    let pressed = starts.zip(runs).filter(|(start, run)| run.pressure > 1 && *start < run.end);
    pressed.map(|(start, run)| Interval { from: frames[start].time, to: frames[run.end - 1].time })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each packet's weight, for seconds of evenly spaced traffic at the given rates.
    fn weights(budget: Budget, rates: &[i64], piece: usize) -> Vec<u64> {
        let times =
            (0..).zip(rates).flat_map(|(second, &rate)| (0..rate).map(move |n| second * SECOND + n * SECOND / rate));
        let frames: Vec<_> = times.map(Frame::at).collect();
        let (mut shedder, mut clock, mut weights) = (Shedder::new(budget), InputClock::NEW, Vec::new());
        for frames in frames.chunks(piece) {
            let (mut runs, first) = (Vec::new(), weights.len());
            shedder.weigh(frames, clock, &mut runs);
            frames.iter().for_each(|frame| clock.observe(frame.time));
            runs.iter().for_each(|run| weights.resize(first + run.end, run.pressure));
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
