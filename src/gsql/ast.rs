//! The syntax tree.

use super::Span;
use crate::data::Value;
use crate::data::arithmetic::{Arithmetic, Comparison};

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

impl Name {
    pub fn is(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }
}

#[derive(Debug)]
pub enum Statement {
    Param { name: Name, value: Expr },
    Query(Box<Query>),
}

#[derive(Debug)]
pub struct Query {
    /// `None` for a bare SELECT.
    pub name: Option<Name>,
    pub is_alert: bool,
    pub options: Vec<(Name, Expr)>,
    pub select: Select,
}

#[derive(Debug)]
pub struct Select {
    /// The SELECT keyword.
    pub span: Span,
    pub items: Vec<SelectItem>,
    pub from: Vec<Input>,
    /// WHERE and every ON, which mean the same in an inner join.
    pub conditions: Vec<Expr>,
    pub group_by: Vec<Aliased>,
    pub having: Option<Expr>,
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Expr>,
}

#[derive(Debug)]
pub enum SelectItem {
    /// `*`, or `input.*`.
    All {
        input: Option<Name>,
        span: Span,
    },
    One(Aliased),
}

#[derive(Debug)]
pub struct Aliased {
    pub expr: Expr,
    pub alias: Option<Name>,
}

/// A stream or query in FROM.
#[derive(Debug)]
pub struct Input {
    pub name: Name,
    pub alias: Option<Name>,
}

impl Input {
    pub fn qualifier(&self) -> &Name {
        self.alias.as_ref().unwrap_or(&self.name)
    }
}

#[derive(Debug)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Literal(Value),
    Param(Name),
    Column {
        input: Option<Name>,
        name: Name,
    },
    /// The `*` of `count(*)`.
    Star,
    Call(Name, Vec<Expr>),
    Negate(Box<Expr>),
    Complement(Box<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// The value, and its lower and upper bound.
    Between(Box<[Expr; 3]>),
    In(Box<Expr>, Vec<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
}
