//! Counters and statistics, for `--stats`, `/metrics`, the `STATS` stream and the console.

mod definitions;
pub mod prometheus;
mod registry;
mod stats;
pub mod stats_stream;
mod traffic;
mod worker_counters;

pub use definitions::metrics;
pub use registry::{MetricsRegistry, Ticker};
pub use stats::{AlertStats, ClusterStats, InterfaceStats, MERGED, Outcomes, PacketStats, Stats};
pub use stats_stream::{Reading, Readings};
pub use traffic::{History, Talker, TrafficCounter, TrafficStats};
pub use worker_counters::{Latencies, Load, WorkerCounters};
