//! GSQL text to syntax tree.

pub mod ast;
mod diagnostic;
mod expression;
mod lexer;
mod parser;
mod statement;

pub use diagnostic::{Diagnostic, Source, Span, did_you_mean};
pub use expression::{MAX_DEPTH, parse_expression};
pub use statement::parse;
