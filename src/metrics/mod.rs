//! Counters and statistics, for `--stats`, `/metrics`, the `STATS` stream and the console.

mod definitions;
pub mod prometheus;
mod registry;
mod stats;
pub mod stats_stream;
mod traffic;
mod worker_counters;

pub use definitions::metrics;
pub use registry::{Board, Pace};
pub use stats::{Alerts, ClusterStats, InterfaceStats, MERGED, Outcomes, Packets, Stats};
pub use stats_stream::{Reading, Readings};
pub use traffic::{History, Pulse, Talker, Traffic};
pub use worker_counters::{Latencies, Load, Tally};
