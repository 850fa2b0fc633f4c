//! The rules by which an alert with a `key` raises, repeats and clears each of its keys.

use super::key_lineage::KeyLineage;
use crate::types::time::{END, SECOND};

/// The life cycle of an alert that has a `key`. Such an alert notifies once for each incident, not once for each row.
#[derive(Clone)]
pub struct LifeCycle {
    /// The indexes of the key's columns among the output's columns.
    pub key_columns: Vec<usize>,
    pub timing: AlertTiming,
    /// The names of the inhibiting alerts, from the `unless` option. A key is not raised while one of those alerts is
    /// open for a key that covers it.
    pub inhibited_by: Vec<String>,
    /// The maximum number of packets in the pcap of a raised key, or `None` if the alert saves no packets.
    pub max_pcap_packets: Option<usize>,
    /// Whether the alert has the `capture` option. Otherwise, only the keys that a route selects have a pcap.
    pub captures_by_default: bool,
    /// How to recognise the packets of a key. The list is empty unless some keys are captured.
    pub key_lineages: Vec<KeyLineage>,
    /// `None` if the alert selects no number that could rank its keys.
    pub rank_column: Option<RankColumn>,
}

/// The selected number that shows how bad a key's incident is, such as its packet rate.
#[derive(Clone, Copy)]
pub struct RankColumn {
    /// The index of the column among the output's columns.
    pub column: usize,
    /// True for an alert such as `HAVING packets < 10`.
    pub is_lower_worse: bool,
}

/// The options that control when a key is raised and cleared. `docs/alerts.md` describes them for users.
#[derive(Clone, Copy)]
pub struct AlertTiming {
    /// The `after` option: the number of consecutive windows in which a key must appear before it is raised.
    pub raise_after_windows: u64,
    /// The `clear` option: how long a key must be absent before it is cleared.
    pub clear_ns: i64,
    /// The `hold` option: the minimum time that a key stays open.
    pub hold_ns: i64,
    /// The `life` option: the maximum time that a key stays open. [`END`] means that there is no limit.
    pub max_open_ns: i64,
    /// The `remind` option: the interval between reminders. [`END`] means that no reminders are sent.
    pub remind_ns: i64,
    /// The `cap` option: the maximum number of keys that are raised in a minute.
    pub max_raises_per_minute: u64,
}

impl Default for AlertTiming {
    fn default() -> Self {
        AlertTiming {
            raise_after_windows: 1,
            clear_ns: 60 * SECOND,
            hold_ns: 0,
            max_open_ns: END,
            remind_ns: 600 * SECOND,
            max_raises_per_minute: 100,
        }
    }
}
