//! The settings of `wireql aggregate`.

use std::time::Duration;

use super::peers::Peers;
use crate::cluster::log::Broker;

/// The settings that apply only to an aggregator.
pub struct AggregatorSettings {
    pub broker: Broker,
    pub peers: Peers,
    /// The names of the sensors that every window waits for, in sorted order.
    pub sensors: Vec<String>,
    /// How long an overdue window waits for a silent sensor, from `--grace`.
    pub grace_ns: i64,
    /// The minimum time between commits, from `--checkpoint`.
    pub commit_interval: Duration,
    /// The process exits if its workers complete no tick for this long.
    pub stuck_after: Duration,
    /// Whether to read the log from its first entry to its current last entry, without writing to the log.
    pub is_from_start: bool,
    /// Whether undelivered alert messages are kept on disk, where they survive a restart.
    pub has_spools_on_disk: bool,
}
