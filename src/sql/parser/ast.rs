//! The syntax tree.

use super::diagnostic::{Diagnostic, Span};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

const MAX_NAME_BYTES: usize = 255;

impl Name {
    pub fn checked(self) -> Result<Name, Diagnostic> {
        if self.text.is_empty() || self.text.len() > MAX_NAME_BYTES || self.text.contains(char::is_control) {
            return Err(Diagnostic::at(self.span, format!("a name has 1 to {MAX_NAME_BYTES} bytes of printable text")));
        }
        Ok(self)
    }

    pub fn is(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }
}

#[derive(Clone, Debug)]
pub enum Statement {
    Param {
        name: Name,
        value: Expr,
    },
    /// Gigascope's, which has no default.
    TypedParam {
        name: Name,
        ty: Type,
    },
    Table {
        name: Name,
        columns: Vec<Name>,
        file: Option<Name>,
        /// Its lines, if it is given no file.
        default: Option<String>,
    },
    Query(Box<Query>),
}

#[derive(Clone, Debug)]
pub struct Query {
    /// `None` for a bare SELECT.
    pub name: Option<Name>,
    pub is_alert: bool,
    /// Each with its value, or those in its brackets.
    pub options: Vec<(Name, Vec<Expr>)>,
    pub select: Select,
    pub clearing: Option<Clearing>,
    /// The whole statement.
    pub span: Span,
}

/// CLEAR WHEN.
#[derive(Clone, Debug)]
pub struct Clearing {
    pub span: Span,
    /// The alert's query, with the failure of that condition in place of its own.
    pub unclear: Select,
    pub period: Option<Expr>,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    /// The SELECT keyword.
    pub span: Span,
    pub with: Vec<Common>,
    pub is_distinct: bool,
    pub items: Vec<SelectItem>,
    pub from: Vec<Input>,
    pub condition: Option<Expr>,
    pub group_by: Vec<GroupItem>,
    /// WITH FILL.
    pub fill: Option<Span>,
    pub having: Option<Expr>,
    pub closing_when: Option<Expr>,
    pub windows: Vec<(Name, Over)>,
    pub qualify: Option<Expr>,
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Expr>,
}

/// A query that WITH names.
#[derive(Clone, Debug)]
pub struct Common {
    pub name: Name,
    pub columns: Vec<Name>,
    pub select: Select,
}

/// A plain key, or a ROLLUP, a CUBE or GROUPING SETS.
#[derive(Clone, Debug)]
pub struct GroupItem {
    pub keys: Vec<Aliased>,
    /// Each set has the places of its keys.
    pub sets: Vec<Vec<usize>>,
}

#[derive(Clone, Debug)]
pub enum SelectItem {
    /// `*`, or `input.*`.
    All {
        input: Option<Name>,
        span: Span,
    },
    One(Aliased),
}

#[derive(Clone, Debug)]
pub struct Aliased {
    pub expr: Expr,
    pub alias: Option<Name>,
}

/// One entry of FROM, and how it is joined to those before it.
#[derive(Clone, Debug)]
pub struct Input {
    pub reads: Reads,
    /// Its alias, or else its own name.
    pub qualifier: Name,
    /// New names for its first columns.
    pub columns: Vec<Name>,
    pub join: JoinKind,
    pub on: Option<Expr>,
    pub using: Vec<Name>,
    /// As in Gigascope, a condition on either input alone removes its rows before an outer join.
    pub filters_first: bool,
    /// A FILTER_JOIN's time column, and how far back it looks.
    pub range: Option<(Name, Expr)>,
}

#[derive(Clone, Debug)]
pub enum Reads {
    /// A stream, a query or a table.
    Named {
        interface: Option<Name>,
        name: Name,
    },
    Subquery(Box<Select>),
    /// With each term's time column, if it was written as a MERGE.
    Union {
        terms: Vec<Select>,
        merged_on: Vec<Name>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// Each row of the left that has a match, once.
    Filter,
}

impl JoinKind {
    /// Whether the rows of this side that match nothing are given too.
    pub fn keeps(self, side: usize) -> bool {
        self == JoinKind::Full || self == [JoinKind::Left, JoinKind::Right][side]
    }
}

impl Input {
    pub fn new(reads: Reads, qualifier: Name) -> Input {
        let (columns, on, using, filters_first, range) = Default::default();
        Input { reads, qualifier, columns, join: JoinKind::Inner, on, using, filters_first, range }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: Name,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    /// Inside its brackets, or after WITHIN GROUP.
    pub order_by: Vec<OrderItem>,
    pub filter: Option<Expr>,
    pub over: Option<Over>,
}

impl Call {
    pub fn plain(name: Name, arguments: Vec<Expr>) -> Call {
        Call { name, arguments, is_distinct: false, order_by: Vec::new(), filter: None, over: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Over {
    /// A window of the WINDOW clause, which has what this one leaves out.
    pub base: Option<Name>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderItem>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub is_range: bool,
    pub bounds: [Bound; 2],
    pub span: Span,
}

/// With no distance, it is UNBOUNDED.
#[derive(Clone, Debug)]
pub enum Bound {
    Preceding(Option<Box<Expr>>),
    Current,
    Following(Option<Box<Expr>>),
}

#[derive(Clone, Debug)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Value),
    Param(Name),
    Column {
        input: Option<Name>,
        name: Name,
    },
    /// The `*` of `count(*)`.
    Star,
    Call(Box<Call>),
    Cast(Box<Expr>, Type),
    Case {
        subject: Option<Box<Expr>>,
        branches: Vec<[Expr; 2]>,
        otherwise: Option<Box<Expr>>,
    },
    Concat(Box<[Expr; 2]>),
    /// The subject, the pattern, and any escape character.
    Like {
        parts: Vec<Expr>,
        ignores_case: bool,
    },
    /// IS NOT DISTINCT FROM.
    IsSame(Box<[Expr; 2]>),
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
