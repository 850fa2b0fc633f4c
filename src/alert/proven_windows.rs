//! Counts the consecutive windows in which provisional rows have satisfied an alert, for its `after` option.
//!
//! Unlike final rows, provisional rows arrive in no particular order of windows, and a window can arrive many times.

use std::collections::{BTreeMap, BTreeSet};

use super::instance::AlertKey;
use crate::sql::physical::Temporal;

/// Further keys are raised by their final rows.
const MAX_KEYS: usize = 10_000;

#[derive(Default)]
pub struct ProvenWindows {
    /// The ends of the windows of each key.
    ends_by_key: BTreeMap<AlertKey, BTreeSet<i64>>,
    /// The time at which [`Self::forget_before`] next has work to do.
    next_sweep_at: i64,
}

impl ProvenWindows {
    /// Records a window, and returns whether the key now has `required` consecutive windows.
    pub fn add(&mut self, key: AlertKey, window_end: i64, windows: &Temporal, required: u64) -> bool {
        if required <= 1 {
            return true;
        }
        if self.ends_by_key.len() >= MAX_KEYS && !self.ends_by_key.contains_key(&key) {
            return false;
        }
        let ends = self.ends_by_key.entry(key).or_default();
        ends.insert(window_end);
        let count_from = |step_ns: i64| {
            (1..required as i64).take_while(|steps| ends.contains(&(window_end + steps * step_ns))).count()
        };
        (1 + count_from(windows.window_ns()) + count_from(-windows.window_ns())) as u64 >= required
    }

    /// Forgets the windows that can no longer be part of `required` consecutive windows, now that all windows up to `now`
    /// have closed.
    pub fn forget_before(&mut self, now: i64, windows: &Temporal, required: u64) {
        if now >= self.next_sweep_at {
            self.next_sweep_at = windows.window_end_at(now);
            let oldest_end = now.saturating_sub(windows.window_ns().saturating_mul(required as i64));
            self.ends_by_key.retain(|_, ends| {
                ends.retain(|&end| end > oldest_end);
                !ends.is_empty()
            });
        }
    }
}
