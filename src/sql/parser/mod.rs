//! The GSQL parser, which turns query text into the syntax tree that [`ast`] defines.
//!
//! [`parse`] is the entry point. The lexer splits the whole text into tokens, and a recursive-descent parser then reads
//! them. `cursor.rs` defines the `Parser` type, and each part of the grammar adds its `parse_` methods in a file of its
//! own. Parsing stops at the first error, which is returned as a [`Diagnostic`]. The parser checks only syntax: names
//! and types are checked by the binder.
//!
//! # Grammar
//!
//! `[x]` is optional, `{x}` is repeated zero or more times, and `x, ...` is a comma-separated list of at least one `x`.
//! Keywords and names are case-insensitive.
//!
//! ```text
//! statement.rs
//!   file       = [statement] {; [statement]}
//!   statement  = PARAM name = expr
//!              | TABLE name [columns] [FROM 'file' | DEFAULT 'line', ...]
//!              | INCLUDE string
//!              | CREATE FUNCTION name '(' [name, ...] ')' AS expr
//!              | [(QUERY | ALERT) name ['(' option, ... ')'] :] query [CLEAR WHEN expr [FOR expr]]
//!   option     = name = (expr | '(' [expr, ...] ')')
//!   columns    = '(' name, ... ')'
//!
//! select.rs
//!   query      = [WITH cte, ...] term {UNION [ALL | DISTINCT] term} [ORDER BY sort_key, ...] [LIMIT expr]
//!   cte        = name [columns] AS '(' query ')'
//!   term       = '(' query ')'
//!              | SELECT [DISTINCT] item, ... FROM joins [WHERE expr] [GROUP BY grouping, ...] [WITH FILL]
//!                [SUPERGROUP [BY] (ALL | expr, ...)] [HAVING expr] [CLEANING_WHEN expr CLEANING_BY expr]
//!                [CLOSING_WHEN expr] [WINDOW (name AS window), ...] [QUALIFY expr]
//!                [SAMPLE count [BY expr] [PER expr, ...]]
//!   item       = * | name.* | expr [[AS] name]
//!   sort_key   = expr [ASC | DESC] [NULLS (FIRST | LAST)]
//!
//! from.rs
//!   joins      = from_item {, from_item | CROSS JOIN from_item | join from_item (ON expr | USING columns)}
//!   join       = [INNER | (LEFT | RIGHT | FULL) [OUTER]] JOIN
//!   from_item  = ([interface.]name | '(' query ')') [[AS] name [columns]]
//!
//! group_by.rs
//!   grouping   = keys | (ROLLUP | CUBE | GROUPING SETS) '(' keys, ... ')'
//!   keys       = expr [[AS] name] | '(' [(expr [[AS] name]), ...] ')'
//!
//! call.rs
//!   call       = name '(' [DISTINCT] [* | expr, ...] [ORDER BY sort_key, ...] ')'
//!                [WITHIN GROUP '(' ORDER BY sort_key, ... ')'] [FILTER '(' [WHERE] expr ')'] [OVER (name | window)]
//!   window     = '(' [name] [PARTITION BY expr, ...] [ORDER BY sort_key, ...] [frame] ')'
//!   frame      = (ROWS | RANGE) (bound | BETWEEN bound AND bound)
//!   bound      = CURRENT ROW | (UNBOUNDED | expr) (PRECEDING | FOLLOWING)
//! ```
//!
//! `expression.rs` parses `expr` and lists the operators by precedence. `special_forms.rs` adds CASE, CAST, EXTRACT and
//! the TIMESTAMP and INTERVAL literals. `gigascope.rs` adds the syntax that comes from Gigascope.

pub mod ast;
mod call;
mod cursor;
mod diagnostic;
mod expression;
mod from;
mod gigascope;
mod group_by;
mod keywords;
mod lexer;
mod select;
mod source;
mod special_forms;
mod statement;
mod table;

pub use diagnostic::{Diagnostic, Span, did_you_mean};
pub use expression::{MAX_PARSED_EXPR_DEPTH, parse_expression};
pub use group_by::MAX_GROUPING_SETS;
pub use source::{SourceKind, SourceText};
pub use special_forms::{parse_interval_ns, type_from_name};
pub use statement::parse;
