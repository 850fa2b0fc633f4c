//! A deterministic simulation of the live runtime, and the harness that it shares with the fuzzer.

mod harness;
#[cfg(test)]
mod simulation;

pub use harness::{compile, dissect};
