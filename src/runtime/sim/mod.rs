//! Runs the runtime without threads or sockets, for the tests and the fuzzer.
//!
//! The *simulation* runs the real live workers, rings, shards, budget shedder, merger and alerts on one thread, in
//! virtual time. A seed determines the traffic and the injected faults, so `WIREQL_SEEDS=7..8` replays any failure.
//!
//! - `world` models everything outside wireql: the traffic, the kernel, the clock, the scheduler and a syslog receiver.
//! - `simulation` takes the place of the supervisor and the threads, and holds the tests.
//! - `invariants` checks the output against the true traffic.
//! - `harness` has the parts that the fuzzer also uses.
//! - `ad_hoc_panic` is a separate test, which uses the harness with real threads.

#[cfg(test)]
mod ad_hoc_panic;
mod harness;
#[cfg(test)]
mod invariants;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod world;

pub use harness::{compile_text, decode_and_format};
