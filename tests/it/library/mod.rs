//! Tests the public Rust API, and the programs in `examples/` that use it.

mod embedding;
mod examples;
mod registration;
