//! GSQL text to syntax tree.

pub mod ast;
mod call;
mod cursor;
mod diagnostic;
mod expression;
mod from;
mod gigascope;
mod lexer;
mod select;
mod statement;

pub use call::{interval, type_named};
pub use diagnostic::{Diagnostic, SourceText, Span, did_you_mean};
pub use expression::{MAX_DEPTH, parse_expression};
pub use select::MAX_GROUPING_SETS;
pub use statement::parse;
