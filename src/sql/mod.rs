//! The GSQL compiler: query text in, a physical plan out.

pub mod binder;
mod compile;
mod explain;
mod logical;
pub mod lookup;
pub mod optimizer;
pub mod parser;
pub mod physical;
mod scalar;
#[cfg(test)]
mod tests;

pub use binder::functions::entries as functions;
pub use compile::{CompileOptions, compile};
