//! Compiles a set of query files into a single plan.
//!
//! [`compile`], in [`driver`], runs the steps in order. [`catalog`] names the queries and finds the dependencies
//! between them, [`outputs`] decides whose rows leave the engine, and [`checks`] tests the queries against the kind of
//! run that the [`CompileOptions`] describe.

mod alert_rank;
mod catalog;
mod checks;
mod driver;
mod gauges;
mod includes;
mod options;
mod outputs;
mod stores;

pub use driver::{compile, reads_input};
pub use includes::load_includes;
pub use options::CompileOptions;
