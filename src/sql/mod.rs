//! The GSQL compiler, which turns query text into a plan that the engine can run.
//!
//! [`compile()`] is the entry point. A query passes through these modules:
//!
//! | Module | Job |
//! |---|---|
//! | [`parser`] | Turns the text into a syntax tree. |
//! | [`binder`] | Resolves the names in each expression and checks its types. |
//! | [`planner`] | Turns each SELECT into stages and edges, using the building blocks in [`logical`]. |
//! | [`optimizer`] | Decides how the stages are partitioned, shared and sampled under overload. |
//! | [`physical`] | Defines the resulting plan. |
//! | [`explain`] | Prints a plan as text or JSON. |
//!
//! [`scalar`] implements the scalar functions, and [`lookup`] loads TABLE files and GeoIP databases.

pub mod binder;
mod compile;
mod explain;
mod logical;
pub mod lookup;
pub mod optimizer;
pub mod parser;
pub mod physical;
mod planner;
pub mod scalar;
#[cfg(test)]
mod tests;

pub use binder::Definitions;
pub use binder::functions::function_docs;
pub use compile::{CompileOptions, compile, load_includes, reads_input};
pub use explain::plan_to_json;
