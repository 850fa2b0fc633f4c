//! Vectorised evaluation of expressions.
//!
//! `step` compiles any number of expressions into one list of steps, and a [`Program`] runs the steps that a batch
//! needs. A step that computes a column runs a *kernel*, which is a loop that applies one operator to whole columns. A
//! condition is computed as a [`Bitmask`](crate::types::Bitmask) instead. [`Condition`] is a program for an operator that filters its own
//! results.

mod kernel;
mod program;
mod range_set;
mod step;

pub use kernel::EvalContext;
pub use program::{Condition, Program, ProgramInput, select_rows};
pub use step::{ConditionId, Operand};
