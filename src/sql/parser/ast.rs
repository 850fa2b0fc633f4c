//! The syntax tree of GSQL.
//!
//! The node names follow those of the `sqlparser` crate where the two grammars agree. The parser has already expanded
//! some shorthand. For example, a UNION is a `SELECT *` from a union, `x NOT IN (...)` is a `Not` around an `InList`,
//! and a ROLLUP is a list of grouping sets.

use super::diagnostic::{Diagnostic, Span};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

const MAX_NAME_BYTES: usize = 255;

/// An identifier and its position. The type also holds a quoted string whose position is needed, such as a file name.
#[derive(Clone, Debug)]
// @rename Name Ident
pub struct Name {
    /// The text as it was written, without any quotes.
    pub text: String,
    pub span: Span,
}

impl Name {
    /// Rejects a name that is empty, is too long or contains a control character.
    pub fn validate(&self) -> Result<(), Diagnostic> {
        if self.text.is_empty() || self.text.len() > MAX_NAME_BYTES || self.text.contains(char::is_control) {
            let message = format!("a name must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters");
            return Err(Diagnostic::at(self.span, message));
        }
        Ok(())
    }

    /// Whether the name equals `other`, ignoring ASCII case.
    // @rename is matches
    pub fn is(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }
}

/// A top-level statement of a query file.
#[derive(Clone, Debug)]
pub enum Statement {
    /// `PARAM name = value`, where `value` is the default.
    Param {
        name: Name,
        value: Expr,
    },
    /// An entry of Gigascope's `PARAM { name type; }` block. The parameter has no default.
    TypedParam {
        name: Name,
        ty: Type,
    },
    /// `TABLE name (columns) FROM 'file'`, or `TABLE name (columns) DEFAULT 'line', ...`.
    Table {
        name: Name,
        columns: Vec<Name>,
        file: Option<Name>,
        /// The lines after DEFAULT, joined into the text of a table file.
        default_rows: Option<String>,
    },
    Query(Box<Query>),
}

/// A QUERY statement, an ALERT statement or a bare SELECT.
#[derive(Clone, Debug)]
pub struct Query {
    /// `None` for a bare SELECT.
    pub name: Option<Name>,
    pub is_alert: bool,
    pub options: Vec<OptionAssignment>,
    pub select: Select,
    // @rename clearing clear_when
    pub clearing: Option<Clearing>,
    /// The whole statement.
    pub span: Span,
}

/// `name = value` or `name = (value, ...)`, in the parentheses after the name of a query or an alert.
#[derive(Clone, Debug)]
pub struct OptionAssignment {
    pub name: Name,
    /// Exactly one value, unless the option takes a list.
    pub values: Vec<Expr>,
}

/// The `CLEAR WHEN condition [FOR period]` clause of an alert.
#[derive(Clone, Debug)]
// @rename Clearing ClearWhen
pub struct Clearing {
    /// The two keywords.
    pub span: Span,
    /// A query for the rows that keep an alert open. This is a copy of the alert's query, in which the condition that
    /// raises the alert is replaced by `condition IS NOT TRUE`.
    // @rename unclear not_cleared
    pub unclear: Select,
    pub period: Option<Expr>,
}

/// A SELECT with all its clauses, including WITH, ORDER BY and LIMIT.
#[derive(Clone, Debug, Default)]
pub struct Select {
    /// The SELECT keyword.
    pub span: Span,
    pub with: Vec<Common>,
    pub is_distinct: bool,
    // @rename items projection
    pub items: Vec<SelectItem>,
    pub from: Vec<Input>,
    // @rename condition where_clause
    pub condition: Option<Expr>,
    pub group_by: Vec<GroupItem>,
    /// The position of WITH FILL, if the query has it.
    // @rename fill with_fill
    pub fill: Option<Span>,
    pub having: Option<Expr>,
    pub closing_when: Option<Expr>,
    // @rename windows named_windows
    pub windows: Vec<NamedWindow>,
    pub qualify: Option<Expr>,
    pub order_by: Vec<OrderItem>,
    pub limit: Option<Expr>,
}

impl Select {
    /// Builds `SELECT * FROM item`.
    pub fn wildcard_from(item: Input) -> Select {
        let span = item.qualifier.span;
        Select { span, items: vec![SelectItem::All { qualifier: None, span }], from: vec![item], ..Select::default() }
    }

    /// Builds a `SELECT *` from the UNION ALL of `terms`. `merged_on` is empty unless the union is a MERGE.
    pub fn union_all(terms: Vec<Select>, merged_on: Vec<Name>) -> Select {
        let span = terms.first().map(|term| term.span).unwrap_or_default();
        let qualifier = Name { text: "the union".into(), span };
        Select::wildcard_from(Input::new(Reads::Union { terms, merged_on }, qualifier))
    }
}

/// A common table expression: `name (columns) AS (select)` in a WITH clause.
#[derive(Clone, Debug)]
// @rename Common Cte
pub struct Common {
    pub name: Name,
    /// New names for the first columns of `select`.
    pub columns: Vec<Name>,
    pub select: Select,
}

/// An entry of the SELECT list.
#[derive(Clone, Debug)]
pub enum SelectItem {
    /// `*` or `qualifier.*`.
    // @rename All Wildcard
    All {
        qualifier: Option<Name>,
        span: Span,
    },
    // @rename One Expr
    One(Aliased),
}

/// `expr [AS alias]`, in the SELECT list or in GROUP BY.
#[derive(Clone, Debug)]
// @rename Aliased ExprWithAlias
pub struct Aliased {
    pub expr: Expr,
    pub alias: Option<Name>,
}

/// An entry of FROM, together with the join that connects it to the entries before it.
#[derive(Clone, Debug)]
// @rename Input FromItem
pub struct Input {
    // @rename reads table_factor
    pub reads: Reads,
    /// The name that qualifies the entry's columns: its alias, or otherwise the name of the stream, query or table.
    pub qualifier: Name,
    /// New names for the first columns, as in `FROM q AS alias (a, b)`.
    // @rename columns column_aliases
    pub columns: Vec<Name>,
    /// `Inner` for the first entry, and for an entry after a comma or CROSS JOIN.
    // @rename join join_kind
    pub join: JoinKind,
    pub on: Option<Expr>,
    pub using: Vec<Name>,
    /// Set for a join in Gigascope's syntax, where a condition on only one input removes that input's rows before the
    /// join. In a standard outer join, the rows of a preserved side would be returned as unmatched instead.
    // @rename filters_first filters_before_join
    pub filters_first: bool,
    // @rename range filter_join_range
    pub range: Option<FilterJoinRange>,
}

impl Input {
    /// An entry with no column aliases and no join condition.
    pub fn new(table_factor: Reads, qualifier: Name) -> Input {
        Input {
            reads: table_factor,
            qualifier,
            columns: Vec::new(),
            join: JoinKind::Inner,
            on: None,
            using: Vec::new(),
            filters_first: false,
            range: None,
        }
    }
}

/// The arguments of Gigascope's `FILTER_JOIN(time_column, look_back)`.
#[derive(Clone, Debug)]
pub struct FilterJoinRange {
    pub time_column: Name,
    /// How much older than the left row a matching right row can be, in the units of the time column.
    pub look_back: Expr,
}

/// The source of the rows of an entry of FROM.
#[derive(Clone, Debug)]
// @rename Reads TableFactor
pub enum Reads {
    /// A stream, a query or a table. `eth0.TCP` has an interface.
    Named {
        interface: Option<Name>,
        name: Name,
    },
    Subquery(Box<Select>),
    /// UNION ALL, or Gigascope's MERGE.
    Union {
        terms: Vec<Select>,
        /// For a MERGE, the time column of each term. Empty for a UNION.
        merged_on: Vec<Name>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// Gigascope's FILTER_JOIN, a semi-join. Each left row that has a match is returned once.
    Filter,
}

impl JoinKind {
    /// Whether the join also returns the unmatched rows of `side`, which is 0 for the left and 1 for the right.
    // @rename keeps keeps_unmatched
    pub fn keeps(self, side: usize) -> bool {
        self == JoinKind::Full || self == [JoinKind::Left, JoinKind::Right][side]
    }
}

/// An entry of GROUP BY, expanded into grouping sets.
///
/// For example, `ROLLUP (a, b)` has the keys `[a, b]` and the sets `[[0, 1], [0], []]`. A plain key has the single
/// set `[0]`.
#[derive(Clone, Debug)]
// @rename GroupItem GroupByItem
pub struct GroupItem {
    pub keys: Vec<Aliased>,
    /// Each grouping set, as indexes into `keys`.
    pub sets: Vec<Vec<usize>>,
}

/// An entry of ORDER BY.
#[derive(Clone, Debug)]
// @rename OrderItem OrderByExpr
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    /// NULLs sort last by default, in either direction.
    pub nulls_first: bool,
}

/// A call of a scalar function, an aggregate or a window function.
#[derive(Clone, Debug)]
// @rename Call FunctionCall
pub struct Call {
    pub name: Name,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    /// The ORDER BY that follows the arguments, or that is in WITHIN GROUP.
    pub order_by: Vec<OrderItem>,
    pub filter: Option<Expr>,
    pub over: Option<Over>,
}

impl Call {
    /// A call without DISTINCT, ORDER BY, FILTER or OVER.
    pub fn new(name: Name, arguments: Vec<Expr>) -> Call {
        Call { name, arguments, is_distinct: false, order_by: Vec::new(), filter: None, over: None }
    }
}

/// `name AS (window)` in the WINDOW clause.
#[derive(Clone, Debug)]
pub struct NamedWindow {
    pub name: Name,
    pub window: Over,
}

/// The window after OVER, or in the WINDOW clause.
#[derive(Clone, Debug, Default)]
// @rename Over WindowSpec
pub struct Over {
    /// The name of a window in the WINDOW clause, which supplies the parts that this window omits.
    // @rename base base_window
    pub base: Option<Name>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderItem>,
    pub frame: Option<Frame>,
}

/// The ROWS or RANGE clause of a window.
#[derive(Clone, Debug)]
// @rename Frame WindowFrame
pub struct Frame {
    /// True for RANGE, and false for ROWS.
    pub is_range: bool,
    pub start_bound: Bound,
    pub end_bound: Bound,
    pub span: Span,
}

/// The start or the end of a window frame. A distance of `None` stands for UNBOUNDED.
#[derive(Clone, Debug)]
// @rename Bound WindowFrameBound
pub enum Bound {
    Preceding(Option<Box<Expr>>),
    // @rename Current CurrentRow
    Current,
    Following(Option<Box<Expr>>),
}

/// An expression and its position.
#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Value),
    /// `$name`.
    Param(Name),
    /// `name` or `qualifier.name`. The binder decides whether the name is a column, an alias or a table.
    Column {
        qualifier: Option<Name>,
        name: Name,
    },
    /// The `*` of `count(*)`.
    // @rename Star Wildcard
    Star,
    Call(Box<Call>),
    Cast(Box<Expr>, Type),
    /// `CASE [operand] WHEN ... THEN ... [ELSE else_result] END`.
    Case {
        operand: Option<Box<Expr>>,
        branches: Vec<CaseWhen>,
        else_result: Option<Box<Expr>>,
    },
    /// `a || b`.
    Concat(Box<[Expr; 2]>),
    /// LIKE, or ILIKE if `ignores_case`.
    Like {
        /// The string, the pattern and, if there is an ESCAPE clause, the escape character.
        operands: Vec<Expr>,
        ignores_case: bool,
    },
    /// `a IS NOT DISTINCT FROM b`, which also represents `a IS TRUE` and `a IS FALSE`.
    // @rename IsSame IsNotDistinctFrom
    IsSame(Box<[Expr; 2]>),
    /// `-a`.
    Negate(Box<Expr>),
    /// `~a`.
    // @rename Complement BitwiseNot
    Complement(Box<Expr>),
    /// `NOT a` or `!a`.
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// An arithmetic or bitwise operator with two operands.
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// `value BETWEEN low AND high`, with the operands in that order.
    Between(Box<[Expr; 3]>),
    /// `value IN (members)`. A prefix or a table without parentheses is a list of one member.
    // @rename In InList
    In(Box<Expr>, Vec<Expr>),
    /// All the terms of `a AND b AND ...`.
    And(Vec<Expr>),
    /// All the terms of `a OR b OR ...`.
    Or(Vec<Expr>),
}

/// `WHEN condition THEN result` in a CASE expression.
#[derive(Clone, Debug)]
pub struct CaseWhen {
    /// If the CASE has an operand, this is the value that the operand is compared with.
    pub condition: Expr,
    pub result: Expr,
}
