//! The rules by which an alert with a `key` raises, repeats and clears each of its keys.

use super::key_lineage::KeyLineage;
use crate::types::time::{END, SECOND};

/// The life cycle of an alert that has a `key`. Such an alert notifies once for each incident, not once for each row.
#[derive(Clone)]
pub struct LifeCycle {
    /// The indexes of the key's columns among the output's columns.
    // @rename key key_columns
    pub key: Vec<usize>,
    pub timing: Timing,
    /// The names of the inhibiting alerts, from the `unless` option. A key is not raised while one of those alerts is
    /// open for a key that covers it.
    // @rename unless inhibited_by
    pub unless: Vec<String>,
    /// The maximum number of packets in the pcap of a raised key, or `None` if the alert saves no packets.
    // @rename captured_packets max_pcap_packets
    pub captured_packets: Option<usize>,
    /// How to recognise the packets of a key. The list is empty unless the alert has the `capture` option.
    // @rename trails key_lineages
    pub trails: Vec<KeyLineage>,
}

/// The options that control when a key is raised and cleared. `docs/alerts.md` describes them for users.
#[derive(Clone, Copy)]
// @rename Timing AlertTiming
pub struct Timing {
    /// The `after` option: the number of consecutive windows in which a key must appear before it is raised.
    // @rename after raise_after_windows
    pub after: u64,
    /// The `clear` option: how long a key must be absent before it is cleared.
    pub clear_ns: i64,
    /// The `hold` option: the minimum time that a key stays open.
    pub hold_ns: i64,
    /// The `life` option: the maximum time that a key stays open. [`END`] means that there is no limit.
    // @rename life_ns max_open_ns
    pub life_ns: i64,
    /// The `remind` option: the interval between reminders. [`END`] means that no reminders are sent.
    pub remind_ns: i64,
    /// The `cap` option: the maximum number of keys that are raised in a minute.
    // @rename cap max_raises_per_minute
    pub cap: u64,
}

impl Default for Timing {
    fn default() -> Self {
        Timing { after: 1, clear_ns: 60 * SECOND, hold_ns: 0, life_ns: END, remind_ns: 600 * SECOND, cap: 100 }
    }
}
