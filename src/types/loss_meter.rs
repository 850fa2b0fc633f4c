//! Decides whether a loss of input is too small to hide an incident.
//!
//! An alert does not clear while its rows may be missing. Without this distinction, one bad frame or one unreadable
//! export a minute would keep every alert open for ever.

use super::time::SECOND;

/// The time constant of the two sums, which therefore cover about the last minute.
const DECAY_SECONDS: f64 = 60.0;
/// A loss of up to this many items is minor, provided that more items than that have been received.
const MAX_MINOR_ITEMS: f64 = 30.0;
/// A loss of up to this many items is minor even on an input that is otherwise silent.
const MAX_MINOR_ITEMS_OF_SILENT_INPUT: f64 = 5.0;
/// A larger loss is minor if it is at most this fraction of the input.
const MAX_MINOR_FRACTION: f64 = 0.01;

/// The recent numbers of lost and of received items of one input. An item is a packet, a message or a flow export.
#[derive(Clone, Copy, Default)]
pub struct LossMeter {
    lost: f64,
    received: f64,
    decayed_at_ns: i64,
}

impl LossMeter {
    /// Adds the items since the last call, and returns whether the `lost` items are a minor loss.
    pub fn record(&mut self, now_ns: i64, lost: u64, received: u64) -> bool {
        let elapsed_ns = now_ns.abs_diff(self.decayed_at_ns);
        if elapsed_ns >= SECOND as u64 {
            let decay = (-(elapsed_ns as f64) / SECOND as f64 / DECAY_SECONDS).exp();
            *self = LossMeter { lost: self.lost * decay, received: self.received * decay, decayed_at_ns: now_ns };
        }
        self.lost += lost as f64;
        self.received += received as f64;

        let allowance = |received: f64| MAX_MINOR_ITEMS.max(MAX_MINOR_FRACTION * received);
        let is_mostly_received = self.lost <= MAX_MINOR_ITEMS_OF_SILENT_INPUT.max(self.received);
        // A short outage is small within a minute, but it can hide all of a short window.
        let is_outage = lost as f64 > allowance(self.received / DECAY_SECONDS);
        self.lost <= allowance(self.received) && is_mostly_received && !is_outage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the verdict on the last loss of ten minutes in which `lost` items are lost every `period` seconds.
    fn is_minor(lost: u64, period: i64, received_per_second: u64) -> bool {
        let mut meter = LossMeter::default();
        let verdicts = (1..=600).map(|second| {
            meter.record(second * SECOND, if second % period == 0 { lost } else { 0 }, received_per_second)
        });
        verdicts.fold(false, |_, verdict| verdict)
    }

    #[test]
    fn a_trickle_is_minor_and_an_outage_or_a_blind_input_is_not() {
        assert!(is_minor(1, 60, 0));
        assert!(is_minor(1, 5, 10));
        assert!(is_minor(100, 1, 100_000));
        assert!(!is_minor(1, 5, 0));
        assert!(!is_minor(5_000, 1, 100_000));
        assert!(!is_minor(50_000, 600, 100_000));
    }
}
