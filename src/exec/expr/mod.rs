//! Vectorised evaluation of expressions.
//!
//! A [`Program`] compiles any number of expressions into one list of steps. Each step runs a *kernel*, which is a loop
//! that applies one operator to whole columns. [`select_rows`] turns boolean result columns into a list of row indexes,
//! and [`Condition`] combines the two for an operator that filters its own results.

mod kernel;
mod program;

pub use kernel::EvalContext;
pub use program::{Condition, Operand, Program, select_rows};
