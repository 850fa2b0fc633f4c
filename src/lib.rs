//! wireql runs standing SQL queries over packets.
//!
//! The product is the `wireql` command, and [`main`] is the whole public interface. Start with `docs/architecture.md`.
//! The modules are listed from the top layer down, and a module imports only from the modules listed after it.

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

mod sink;

mod exec;

mod sql;

mod capture;

mod storage;

mod packet;
mod sketch;

mod log;
mod threads;
mod tls;
mod types;

pub use cli::main;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
