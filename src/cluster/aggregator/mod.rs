//! The aggregators' side of a cluster: reads the log, runs the high level, and emits the rows and alerts.
//!
//! There are one or more aggregator processes, each with `--threads` workers. Every worker runs one shard of the high
//! level. Worker 0 of the first process is also the *leader*, and only the leader uses the log and the sinks.
//!
//! A chunk of rows takes this path:
//!
//! 1. The [`log_client`] thread reads the chunk's frames from the log.
//! 2. The [`leader`] applies the frames to the [`log_state`], which decides whether each batch counts. The leader then
//!    sends the chunk, still compressed, to one of the workers.
//! 3. That [`worker`] unpacks the chunk, and sends each row through the [`exchange`] to the shard that owns its key.
//! 4. When the log state closes a window, the leader broadcasts a watermark. The shards send the window's rows to the
//!    leader, which merges them and writes them to the sinks.
//!
//! The other modules support these steps:
//!
//! - [`process`] starts a process and its threads, and [`peers`] connects the processes to each other.
//! - [`grace_timer`] decides when to seal a window, and [`sensor_events`] reports sensors that are missing or refused.
//! - [`snapshot`] stores the state for a restart, and [`replay`] chooses the entry from which a restart reads the log.

mod exchange;
mod grace_timer;
mod leader;
mod log_client;
mod log_state;
mod message;
mod peers;
mod process;
mod replay;
mod sensor_events;
mod sensor_state;
mod settings;
mod snapshot;
mod worker;

#[cfg(any(test, fuzzing))]
pub use log_state::{AcceptedChunk, FrameOutcome, LogState};
pub use peers::Peers;
pub use process::{run_follower, run_leader};
pub use settings::AggregatorSettings;
