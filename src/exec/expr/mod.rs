//! Evaluates expressions a column at a time.

mod kernel;
mod program;

pub use kernel::EvalContext;
pub use program::{Condition, Operand, Program, select};
