//! wireql is a network monitor that runs standing SQL queries over packets.
//!
//! A program can use this crate in two ways, which `docs/library.md` describes:
//!
//! - [`Compiler`] and [`Engine`] run queries over the program's own frames or rows, on the program's own thread.
//! - [`main_with`] runs the whole `wireql` command, with the functions, aggregates, streams and sinks that the program has
//!   registered in [`Extensions`].
//!
//! # For contributors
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
mod engine;
#[cfg(any(test, fuzzing))]
mod fuzzing;

#[cfg(feature = "cluster")]
mod cluster;
mod console;
mod doctor;

mod runtime;

mod metrics;
mod registry;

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

mod learn;
mod packet;
mod sketch;

mod extension;
mod log;
mod tls;

mod threads;
mod types;

pub use cli::{main, main_with};
pub use engine::{CompileError, Compiler, Engine, InputError, Queries, Statistics};
pub use extension::{
    Aggregate, Arguments, DataType, DecodeError, FixedAggregate, InvalidState, Packet, Quality, Row, RowWriter,
    Selection, Signature, Sink, StreamDecoder, StreamSchema, Transport, Value,
};
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
pub use registry::{Extensions, RegistrationError};
