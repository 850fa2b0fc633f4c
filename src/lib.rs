//! wireql is a network monitor that runs standing SQL queries over packets.
//!
//! The product is the `wireql` command, and [`main`] is the crate's entire public interface.
//!
//! `sql` compiles all the queries into one plan, which runs in two levels. Each *worker* reads frames from `capture`,
//! decodes them with `packet`, and filters and partially aggregates them. Each *shard* merges the workers' partial
//! results for a slice of the keys, and runs the rest of the plan. `exec` implements both levels as state machines,
//! and `runtime` owns the threads that drive them. The result rows go to `sink` and `alert`.
//!
//! Start with `docs/architecture.md`, which names the entry points and follows a packet from capture to alert.
//!
//! The modules below are grouped in layers, from the top down. A module imports only from the layers below its own,
//! which `tests/it/project/layers.rs` checks.

#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod cli;
#[cfg(any(test, fuzzing))]
mod fuzzing;

#[cfg(feature = "cluster")]
mod cluster;
mod console;
mod doctor;

mod runtime;

mod metrics;

mod alert;

mod dataset;
mod history;
mod parquet_file;
mod sink;

mod bgp;
mod capture;
mod exec;
mod incident;

mod sql;

mod storage;

mod packet;
mod sketch;

mod log;
mod tls;

mod threads;
mod types;

pub use cli::main;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
