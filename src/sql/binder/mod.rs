//! The binder, which resolves the names in a query and checks its types.
//!
//! To *bind* an expression is to turn its syntax tree (`ast::Expr`) into a typed `Expr` in which each column is an
//! index. The columns of all the inputs of a SELECT are numbered consecutively: in `FROM a, b`, if `a` has three
//! columns then the first column of `b` has index 3. A value that a later stage computes, such as an aggregate, is
//! bound to a [placeholder](super::logical::placeholder) column.
//!
//! The files, from the entry points down:
//!
//! | File | Job |
//! |---|---|
//! | [`clauses`] | Binds all the clauses of one SELECT, and returns a [`BoundSelect`] for the planner. |
//! | [`options`] | Reads the options in parentheses after a query's name. |
//! | [`constants`] | Evaluates constant expressions, including the values of `--param`. |
//! | [`functions`] | Defines and documents the functions that need more than a fixed signature. |
//! | [`expression`] | Binds one expression. |
//! | [`scope`] | Finds the column or alias that a name refers to. |
//! | [`params`], [`tables`] | Hold the PARAM and TABLE declarations. |
//! | [`user_functions`] | Holds the CREATE FUNCTION definitions, and inlines their calls. |
//! | [`typing`], [`patterns`] | Check operand types, and build the typed expressions. |
//! | [`compile_memory`] | Compiles the patterns, within the memory limit. |

mod clauses;
mod compile_memory;
mod constants;
mod definitions;
mod expression;
pub mod functions;
mod options;
mod params;
mod patterns;
mod sampling;
mod scope;
mod tables;
pub mod typing;
mod unique_names;
mod user_functions;

pub use clauses::{BoundSelect, bind_select};
pub use compile_memory::CompileMemory;
pub use constants::{declare_param, evaluate_constant};
pub use definitions::Definitions;
pub use expression::ColumnUse;
pub use options::{DEFAULT_CAPTURED_PACKETS, EarlyOption, FoldOption, GaugeOption, MAX_CAPTURED_PACKETS, QueryOptions};
pub use sampling::BoundSample;
pub use scope::{ColumnScope, FromInput, Globals};
pub use tables::{LoadedTable, TableDeclaration};
pub use unique_names::make_names_unique;
