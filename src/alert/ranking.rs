//! Decides which keys go first when they compete for a rule's instances, or for its `cap`.
//!
//! A key's *rank* is the value of the alert's [`RankColumn`](crate::sql::physical::RankColumn) in the key's latest row.
//! A higher rank is worse.

use serde::{Deserialize, Serialize};

/// A key is *far worse* than another key if its rank is at least this many times as high.
const FAR_WORSE_FACTOR: f64 = 10.0;
/// Far worse keys may exceed the cap by one raise for this many raises of the cap.
const CAP_PER_EXTRA_RAISE: u64 = 10;

/// The lowest and the highest rank among the keys that a rule has raised in the current minute.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RaisedRanks {
    lowest: f64,
    highest: f64,
}

impl RaisedRanks {
    /// Returns `earlier` with one more raised key.
    pub fn including(earlier: Option<RaisedRanks>, rank: f64) -> RaisedRanks {
        let RaisedRanks { lowest, highest } = earlier.unwrap_or(RaisedRanks { lowest: rank, highest: rank });
        RaisedRanks { lowest: lowest.min(rank), highest: highest.max(rank) }
    }

    /// Returns whether a key may be raised although the minute has already had `raised` raises, which is at least `cap`.
    ///
    /// Light keys that came first must not hide a serious attack until the next minute. The excess is small: a tenth of
    /// the cap, and after that only a key that is far worse than every key before it.
    pub fn allows_beyond_cap(self, rank: f64, raised: u64, cap: u64) -> bool {
        let is_far_worse_than = |other: f64| other > 0.0 && rank >= FAR_WORSE_FACTOR * other;
        let has_extra_raise = raised - cap < cap.div_ceil(CAP_PER_EXTRA_RAISE);
        is_far_worse_than(self.highest) || (has_extra_raise && is_far_worse_than(self.lowest))
    }
}

/// Returns the rank that `eighths` eighths of `ranks` are below, or infinity if there are no ranks.
pub fn octile(mut ranks: Vec<f64>, eighths: usize) -> f64 {
    let position = ranks.len() * eighths / 8;
    if position < ranks.len() { *ranks.select_nth_unstable_by(position, f64::total_cmp).1 } else { f64::INFINITY }
}
