//! The parts of a SELECT that need a stage: group keys, aggregates, windows and OVER calls.
//!
//! The binder collects these values while it binds expressions, and the planner turns them into stages.

use crate::sql::parser::Span;
use crate::sql::physical::{Aggregate, Expr, Hop, WindowFunctionKind};
use crate::types::Type;

/// An expression in GROUP BY.
pub struct GroupKey {
    /// The key's alias, or the column's name if the key is a plain column.
    pub name: Option<String>,
    pub expr: Expr,
}

/// A call of an aggregate function without OVER.
#[derive(Clone, PartialEq)]
pub struct AggregateCall {
    pub aggregate: Aggregate,
    pub arguments: Vec<Expr>,
}

/// A call of `hop`, `session` or `rows` in GROUP BY.
///
/// A tumbling window needs no such record, because it is an ordinary expression of the row's time. The windows of
/// these three kinds cannot be computed from a single row.
#[derive(Clone, PartialEq)]
pub struct WindowCall {
    pub kind: WindowKind,
    /// The row's time, as a timestamp.
    pub time: Expr,
    /// For a count window, the value that orders rows with the same time.
    pub arrival_order: Option<Expr>,
    pub span: Span,
}

/// The function that defines a [`WindowCall`], with its constant arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum WindowKind {
    /// `hop(size, step)`.
    Hop(Hop),
    /// `session(gap)`.
    Session { gap_ns: i64 },
    /// `rows(n)`.
    Count { rows: u64 },
}

/// A call of a function with OVER.
#[derive(Clone, PartialEq)]
pub struct OverCall {
    pub name: &'static str,
    pub kind: WindowFunctionKind,
    pub result_type: Type,
    pub arguments: Vec<Expr>,
    /// For a model, its arguments as the query writes them.
    pub argument_texts: Vec<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderKey>,
}

/// An entry in the ORDER BY of an OVER clause or of an aggregate.
#[derive(Clone, PartialEq)]
pub struct OrderKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl WindowCall {
    /// The expressions that the call reads from each row.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        std::iter::once(&self.time).chain(&self.arrival_order)
    }

    /// Whether the two calls define the same windows, wherever they appear in the text.
    pub fn is_same_window(&self, other: &WindowCall) -> bool {
        self.kind == other.kind && self.time == other.time && self.arrival_order == other.arrival_order
    }
}

impl OverCall {
    /// The call's arguments, partition keys and sort keys.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let sort_keys = self.order_by.iter().map(|key| &key.expr);
        self.arguments.iter().chain(&self.partition_by).chain(sort_keys)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let sort_keys = self.order_by.iter_mut().map(|key| &mut key.expr);
        self.arguments.iter_mut().chain(&mut self.partition_by).chain(sort_keys)
    }
}
