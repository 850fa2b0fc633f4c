//! The counters behind the `cap` option, which limits how many instances a rule raises per minute.

use serde::{Deserialize, Serialize};

use crate::types::time::{SECOND, START};

const MINUTE: i64 = 60 * SECOND;

/// The form in which the cluster log stores a [`RateLimitWindow`]: its fields in order, as a JSON array.
type StoredWindow = (i64, u64, u64);

/// One rule's counters for one minute of event time.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "StoredWindow", into = "StoredWindow")]
pub struct RateLimitWindow {
    /// The end of the minute, inclusive.
    pub end: i64,
    /// The number of instances that were raised in the minute.
    pub raised: u64,
    /// The number of instances that were rate-limited in the minute, and that no event has reported yet.
    pub rate_limited: u64,
}

impl RateLimitWindow {
    /// A window that ends before any row, so that the first raise starts a new window.
    pub const INITIAL: RateLimitWindow = RateLimitWindow { end: START, raised: 0, rate_limited: 0 };

    /// Returns empty counters for the minute that contains `time`.
    ///
    /// A row has the time at which its query window ends. A row with the time 12:01:00 therefore describes traffic
    /// from before 12:01:00, and belongs to the minute that ends then.
    pub fn containing(time: i64) -> RateLimitWindow {
        let minute = time.saturating_sub(1).div_euclid(MINUTE);
        RateLimitWindow { end: (minute + 1).saturating_mul(MINUTE), raised: 0, rate_limited: 0 }
    }
}

impl From<StoredWindow> for RateLimitWindow {
    fn from((end, raised, rate_limited): StoredWindow) -> RateLimitWindow {
        RateLimitWindow { end, raised, rate_limited }
    }
}

impl From<RateLimitWindow> for StoredWindow {
    fn from(window: RateLimitWindow) -> StoredWindow {
        (window.end, window.raised, window.rate_limited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minute_includes_its_end() {
        assert_eq!(RateLimitWindow::containing(MINUTE).end, MINUTE);
        assert_eq!(RateLimitWindow::containing(MINUTE + 1).end, 2 * MINUTE);
    }

    #[test]
    fn a_window_is_stored_as_an_array() {
        let window: RateLimitWindow = serde_json::from_str("[60,2,3]").unwrap();
        assert_eq!((window.end, window.raised, window.rate_limited), (60, 2, 3));
        assert_eq!(serde_json::to_string(&window).unwrap(), "[60,2,3]");
    }
}
