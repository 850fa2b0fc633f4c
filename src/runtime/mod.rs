//! Threads, pinning, rings, watermarks, budgets and counters: all that drives the state machines.

mod adhoc_query;
mod checkpoints;
pub mod cores;
mod ingest;
mod input_clock;
mod live;
mod offline;
mod output;
mod rings;
mod service;
mod settings;
mod shedding;
#[cfg(any(test, fuzzing))]
mod sim;
mod state;

pub use adhoc_query::AdHocQuery;
pub use checkpoints::Checkpoints;
pub use input_clock::{Extent, InputClock};
pub use live::{Interfaces, Live, OtherSockets, run_live};
pub use offline::{Limits, run_file};
pub use output::{ActionMode, AlertDispatcher, Merger, Sinks, Uplink, finish_run};
pub use settings::{Budget, Partitioning, Settings};
#[cfg(any(test, fuzzing))]
pub use sim::{compile, dissect};
pub use state::{MAX_ANSWERS, MAX_QUESTIONS, RunContext};
