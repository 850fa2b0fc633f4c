//! Compares the engine with a naive evaluator, on random queries and traffic.

pub mod differential;
pub mod evaluator;
pub mod generator;
