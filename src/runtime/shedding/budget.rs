//! Enforces `--budget` with a token bucket, by choosing a shed factor for each packet.
//!
//! The bucket holds credit for one second of traffic at the budgeted rate, so a burst of that size is never shed. A
//! packet at shed factor N uses 1/N of its normal credit. Packet time is divided into slices of 100 ms, and the factor
//! changes at two points:
//!
//! - At the start of a slice, the bucket is refilled. If shedding is under way, the factor is set so that the remaining
//!   credit would cover as much traffic as the previous slice had.
//! - Within a slice, the factor doubles whenever the credit falls below a floor.
//!
//! For example, with a budget of 1,000 packets a second, each slice adds credit for 100 packets. Steady traffic of
//! 4,000 packets a second empties the bucket in about a third of a second. The factor then settles near 400 / 100 = 4.
//!
//! A packet's shed factor depends only on the packets before it, never on the packet itself. This keeps the scaled
//! counts and sums unbiased.

use crate::packet::Frame;
use crate::runtime::input_clock::InputClock;
use crate::runtime::settings::Budget;
use crate::sql::physical::MAX_SAMPLING_WEIGHT;
use crate::types::time::{Interval, SECOND, START};

/// The length of the slices of packet time for which a shed factor is chosen.
pub const SLICE_NS: i64 = SECOND / 10;
const SLICES_PER_SECOND: i128 = (SECOND / SLICE_NS) as i128;
/// The credit that one packet or one bit uses at shed factor 1. Credit is a fixed-point number with this scale.
const CREDIT_PER_UNIT: u64 = 1 << 32;
/// Higher budgets are reduced to this rate, so that the arithmetic cannot overflow.
const MAX_UNITS_PER_SECOND: f64 = 1e18;
/// The number of frames that are charged in one step when the shed factor cannot change among them.
const FRAMES_PER_BLOCK: usize = 64;

/// Consecutive frames that have the same shed factor. A span starts where the previous span ends, or at frame 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShedSpan {
    /// The index after the span's last frame.
    pub end: usize,
    pub shed_factor: u64,
}

/// The token bucket for `--budget`. A *unit* is a packet or a bit, depending on the kind of budget.
///
/// All amounts are integers, so the result does not depend on how the input is divided into calls or blocks.
pub struct BudgetShedder {
    counts_bits: bool,
    credit_per_slice: i128,
    /// The end of the current slice, or [`START`] before the first.
    slice_end: i64,
    /// The units that have arrived in the current slice, whether they were kept or shed.
    offered_units: i128,
    /// The content of the bucket. A negative value is a debt that later slices repay.
    credit: i128,
    /// The shed factor doubles as soon as the credit falls below this level.
    credit_floor: i128,
    shed_factor: u64,
}

impl BudgetShedder {
    /// Creates a shedder with a full bucket.
    pub fn new(budget: Budget) -> BudgetShedder {
        let (Budget::PacketsPerSecond(units_per_second) | Budget::BitsPerSecond(units_per_second)) = budget;
        let credit_per_second = (units_per_second.min(MAX_UNITS_PER_SECOND) * CREDIT_PER_UNIT as f64) as i128;
        // Half of a slice's credit is used as a divisor, so it must not be zero.
        let credit_per_slice = (credit_per_second / SLICES_PER_SECOND).max(2);
        BudgetShedder {
            counts_bits: matches!(budget, Budget::BitsPerSecond(_)),
            credit_per_slice,
            slice_end: START,
            offered_units: 0,
            credit: credit_per_slice * SLICES_PER_SECOND,
            credit_floor: 0,
            shed_factor: 1,
        }
    }

    /// Charges the next frames of the input, and appends their shed factors to `spans`. `clock` is the input clock
    /// before the first frame.
    pub fn assign_shed_factors(&mut self, frames: &[Frame], mut clock: InputClock, spans: &mut Vec<ShedSpan>) {
        let counts_bits = self.counts_bits;
        let units_of = |frame: &Frame| if counts_bits { u64::from(frame.len) * 8 } else { 1 };
        let mut credit_per_unit = CREDIT_PER_UNIT / self.shed_factor;
        for (block_start, block) in (0..).step_by(FRAMES_PER_BLOCK).zip(frames.chunks(FRAMES_PER_BLOCK)) {
            let mut latest = clock.now;
            let mut block_units = 0;
            for frame in block {
                latest = latest.max(frame.time);
                block_units += units_of(frame);
            }

            // Fast path: the block stays within the slice and above the floor, so the shed factor cannot change.
            let block_credit = i128::from(block_units) * i128::from(credit_per_unit);
            if latest < self.slice_end && self.credit - block_credit >= self.credit_floor {
                self.charge(block_units, credit_per_unit);
                // No frame of this block can end the slice. The clock needs only the last, to pair with the next frame.
                if let Some(last) = block.last() {
                    clock.observe(last.time);
                }
                continue;
            }

            for (index, frame) in (block_start..).zip(block) {
                clock.observe(frame.time);
                if clock.now >= self.slice_end || self.credit < self.credit_floor {
                    let old_factor = self.shed_factor;
                    if clock.now >= self.slice_end {
                        self.start_slice(clock.now);
                    } else {
                        self.double_shed_factor();
                    }
                    if self.shed_factor != old_factor {
                        spans.push(ShedSpan { end: index, shed_factor: old_factor });
                    }
                    credit_per_unit = CREDIT_PER_UNIT / self.shed_factor;
                }
                self.charge(units_of(frame), credit_per_unit);
            }
        }
        spans.push(ShedSpan { end: frames.len(), shed_factor: self.shed_factor });
    }

    #[inline(always)]
    fn charge(&mut self, units: u64, credit_per_unit: u64) {
        self.offered_units += i128::from(units);
        self.credit -= i128::from(units) * i128::from(credit_per_unit);
    }

    /// Reacts to a burst within a slice. The factor doubles again after another half of a slice's credit is used.
    fn double_shed_factor(&mut self) {
        self.shed_factor = (self.shed_factor * 2).min(MAX_SAMPLING_WEIGHT);
        self.credit_floor = self.credit - self.credit_per_slice / 2;
    }

    /// Refills the bucket, and chooses the shed factor for the slice that contains `now`.
    fn start_slice(&mut self, now: i64) {
        let slice_end = now.div_euclid(SLICE_NS).saturating_add(1).saturating_mul(SLICE_NS);
        let is_first_slice = self.slice_end < 0;
        let elapsed_slices = if is_first_slice { 0 } else { i128::from((slice_end - self.slice_end) / SLICE_NS) };

        // Debt is limited to one bucket, so two seconds of credit always fill the bucket.
        let capacity = self.credit_per_slice * SLICES_PER_SECOND;
        let refill = elapsed_slices.min(2 * SLICES_PER_SECOND) * self.credit_per_slice;
        self.credit = (self.credit.max(-capacity) + refill).min(capacity);

        let half_slice_credit = self.credit_per_slice / 2;
        if self.shed_factor > 1 {
            // The new slice is assumed to have as much traffic as the previous slice. While the bucket is in debt, a
            // slice may use half of its credit, and the other half repays the debt.
            let expected_credit = self.offered_units * i128::from(CREDIT_PER_UNIT) / elapsed_slices.max(1);
            let allowed_credit = self.credit.max(half_slice_credit);
            let needed_factor = (expected_credit + allowed_credit - 1) / allowed_credit;
            self.shed_factor = needed_factor.clamp(1, MAX_SAMPLING_WEIGHT.into()) as u64;
        }
        self.credit_floor = if self.shed_factor == 1 { 0 } else { self.credit.min(0) - half_slice_credit };
        self.slice_end = slice_end;
        self.offered_units = 0;
    }
}

/// Returns the times of the first and last frame of each span in which load is shed.
pub fn shed_intervals<'a>(frames: &'a [Frame], spans: &'a [ShedSpan]) -> impl Iterator<Item = Interval> + 'a {
    let starts = [0].into_iter().chain(spans.iter().map(|span| span.end));
    starts
        .zip(spans)
        .filter(|(start, span)| span.shed_factor > 1 && *start < span.end)
        .map(|(start, span)| Interval { from: frames[start].time, to: frames[span.end - 1].time })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the shed factor of each packet. Second `i` of the input has `rates[i]` evenly spaced packets.
    fn shed_factors(budget: Budget, rates: &[i64], frames_per_call: usize) -> Vec<u64> {
        let mut frames = Vec::new();
        for (second, &rate) in (0..).zip(rates) {
            frames.extend((0..rate).map(|index| Frame::stub_at(second * SECOND + index * SECOND / rate)));
        }
        let mut shedder = BudgetShedder::new(budget);
        let mut clock = InputClock::INITIAL;
        let mut factors = Vec::new();
        for frames in frames.chunks(frames_per_call) {
            let mut spans = Vec::new();
            shedder.assign_shed_factors(frames, clock, &mut spans);
            for frame in frames {
                clock.observe(frame.time);
            }
            let offset = factors.len();
            for span in spans {
                factors.resize(offset + span.end, span.shed_factor);
            }
        }
        factors
    }

    /// Returns the expected number of packets that survive sampling at these factors.
    fn expected_kept(factors: &[u64]) -> f64 {
        factors.iter().map(|&factor| 1.0 / factor as f64).sum()
    }

    #[test]
    fn traffic_within_the_budget_is_never_shed() {
        let factors = shed_factors(Budget::PacketsPerSecond(1000.0), &[1000, 0, 1500, 200, 1000, 1000], 64);
        assert!(factors.iter().all(|&factor| factor == 1));
    }

    #[test]
    fn overload_is_limited_to_the_budget() {
        for (budget, rate) in [(Budget::PacketsPerSecond(1000.0), 1300), (Budget::BitsPerSecond(1e6), 20_000)] {
            let kept = expected_kept(&shed_factors(budget, &[rate; 20], 64));
            assert!((20_000.0..21_300.0).contains(&kept), "{kept} kept at {rate}");
        }
    }

    #[test]
    fn burst_is_limited_within_its_slice_and_shedding_stops_afterwards() {
        let factors = shed_factors(Budget::PacketsPerSecond(1000.0), &[100, 500_000, 100, 100], 64);
        assert!(expected_kept(&factors[100..500_100]) < 2500.0);
        assert!(factors[500_200..].iter().all(|&factor| factor == 1));
    }

    #[test]
    fn shed_factors_do_not_depend_on_how_the_input_is_divided() {
        let factors = |frames_per_call| {
            shed_factors(Budget::PacketsPerSecond(300.0), &[200, 5000, 900, 0, 4000], frames_per_call)
        };
        assert_eq!(factors(1), factors(777));
    }
}
