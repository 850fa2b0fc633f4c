//! The aggregator's side: reads the log and runs the high level.

mod commit;
mod grace_timer;
mod leader;
mod log_client;
mod log_state;
mod peers;
mod process;
mod worker;

pub use commit::Commit;
#[cfg(any(test, fuzzing))]
pub use log_state::{LogState, Verdict};
pub use peers::Peers;
pub use process::{AggregatorSettings, follow, lead};
