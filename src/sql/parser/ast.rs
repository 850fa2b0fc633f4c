//! The syntax tree of GSQL.
//!
//! The node names follow those of the `sqlparser` crate where the two grammars agree. The parser has already expanded
//! some shorthand. For example, a UNION is a `SELECT *` from a union, `x NOT IN (...)` is a `Not` around an `InList`,
//! and a ROLLUP is a list of grouping sets.

use super::diagnostic::{Diagnostic, Span};
use crate::sql::lookup::TableSchema;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::{Type, Value};

const MAX_NAME_BYTES: usize = 255;

/// An identifier and its position. The type also holds a quoted string whose position is needed, such as a file name.
#[derive(Clone, Debug)]
pub struct Ident {
    /// The text as it was written, without any quotes.
    pub text: String,
    pub span: Span,
}

impl Ident {
    /// Rejects a name that is empty, is too long or contains a control character.
    pub fn validate(&self) -> Result<(), Diagnostic> {
        if self.text.is_empty() || self.text.len() > MAX_NAME_BYTES || self.text.contains(char::is_control) {
            let message = format!("a name must be 1 to {MAX_NAME_BYTES} bytes long, with no control characters");
            return Err(Diagnostic::new(self.span, message));
        }
        Ok(())
    }

    /// Whether the name equals `other`, ignoring ASCII case.
    pub fn matches(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }
}

/// A top-level statement of a query file.
#[derive(Clone, Debug)]
pub enum Statement {
    /// `PARAM name = value`, where `value` is the default.
    Param {
        name: Ident,
        value: Expr,
    },
    /// An entry of Gigascope's `PARAM { name type; }` block. The parameter has no default.
    TypedParam {
        name: Ident,
        ty: Type,
    },
    /// `TABLE name (columns) FROM 'file'`, or `TABLE name (columns) DEFAULT 'line', ...`.
    Table {
        name: Ident,
        schema: TableSchema,
        file: Option<Ident>,
        /// The lines after DEFAULT, joined into the text of a table file.
        default_rows: Option<String>,
    },
    /// `INCLUDE 'file'`.
    Include(Ident),
    Function(FunctionDefinition),
    Query(Box<Query>),
}

/// `CREATE FUNCTION name(parameters) AS body`.
#[derive(Clone, Debug)]
pub struct FunctionDefinition {
    pub name: Ident,
    pub parameters: Vec<Ident>,
    pub body: Expr,
    /// The whole statement.
    pub span: Span,
}

/// A QUERY, ALERT or STORE statement, or a bare SELECT.
#[derive(Clone, Debug)]
pub struct Query {
    /// `None` for a bare SELECT.
    pub name: Option<Ident>,
    pub is_alert: bool,
    pub is_store: bool,
    pub options: Vec<OptionAssignment>,
    pub select: Select,
    pub clear_when: Option<ClearWhen>,
    /// The whole statement.
    pub span: Span,
}

/// `name = value` or `name = (value, ...)`, in the parentheses after the name of a query or an alert.
#[derive(Clone, Debug)]
pub struct OptionAssignment {
    pub name: Ident,
    /// Exactly one value, unless the option takes a list.
    pub values: Vec<Expr>,
}

/// The `CLEAR WHEN condition [FOR period]` clause of an alert.
#[derive(Clone, Debug)]
pub struct ClearWhen {
    /// The two keywords.
    pub span: Span,
    /// A query for the rows that keep an alert open. This is a copy of the alert's query, in which the condition that
    /// raises the alert is replaced by `condition IS NOT TRUE`.
    pub not_cleared: Select,
    pub period: Option<Expr>,
}

/// A SELECT with all its clauses, including WITH, ORDER BY and LIMIT.
#[derive(Clone, Debug, Default)]
pub struct Select {
    /// The SELECT keyword.
    pub span: Span,
    pub with: Vec<Cte>,
    pub is_distinct: bool,
    pub projection: Vec<SelectItem>,
    pub from: Vec<FromItem>,
    pub where_clause: Option<Expr>,
    pub group_by: Vec<GroupByItem>,
    /// The position of WITH FILL, if the query has it.
    pub with_fill: Option<Span>,
    pub supergroup: Option<Supergroup>,
    pub having: Option<Expr>,
    pub cleaning: Option<Box<Cleaning>>,
    pub closing_when: Option<Expr>,
    pub named_windows: Vec<NamedWindow>,
    pub qualify: Option<Expr>,
    pub sample: Option<Box<Sample>>,
    pub order_by: Vec<OrderByExpr>,
    pub limit: Option<Expr>,
}

impl Select {
    /// Builds `SELECT * FROM item`.
    pub fn wildcard_from(item: FromItem) -> Select {
        let span = item.qualifier.span;
        Select {
            span,
            projection: vec![SelectItem::Wildcard { qualifier: None, span }],
            from: vec![item],
            ..Select::default()
        }
    }

    /// Builds a `SELECT *` from the UNION ALL of `terms`. `merged_on` is empty unless the union is a MERGE.
    pub fn union_all(terms: Vec<Select>, merged_on: Vec<Ident>) -> Select {
        let span = terms.first().map(|term| term.span).unwrap_or_default();
        let qualifier = Ident { text: "the union".into(), span };
        Select::wildcard_from(FromItem::new(TableFactor::Union { terms, merged_on }, qualifier))
    }
}

/// `SUPERGROUP key, ...`. There are no keys after `SUPERGROUP ALL`.
#[derive(Clone, Debug)]
pub struct Supergroup {
    /// The keyword.
    pub span: Span,
    pub keys: Vec<Expr>,
}

/// `CLEANING_WHEN when CLEANING_BY by`.
#[derive(Clone, Debug)]
pub struct Cleaning {
    pub when: Expr,
    pub by: Expr,
}

/// `SAMPLE size [BY weight] [PER key, ...]`.
#[derive(Clone, Debug)]
pub struct Sample {
    pub size: Expr,
    pub weight: Option<Expr>,
    pub keys: Vec<Expr>,
}

/// A common table expression: `name (columns) AS (select)` in a WITH clause.
#[derive(Clone, Debug)]
pub struct Cte {
    pub name: Ident,
    /// New names for the first columns of `select`.
    pub columns: Vec<Ident>,
    pub select: Select,
}

/// An entry of the SELECT list.
#[derive(Clone, Debug)]
pub enum SelectItem {
    /// `*` or `qualifier.*`.
    Wildcard {
        qualifier: Option<Ident>,
        span: Span,
    },
    Expr(ExprWithAlias),
}

/// `expr [AS alias]`, in the SELECT list or in GROUP BY.
#[derive(Clone, Debug)]
pub struct ExprWithAlias {
    pub expr: Expr,
    pub alias: Option<Ident>,
}

/// An entry of FROM, together with the join that connects it to the entries before it.
#[derive(Clone, Debug)]
pub struct FromItem {
    pub table_factor: TableFactor,
    /// The name that qualifies the entry's columns: its alias, or otherwise the name of the stream, query or table.
    pub qualifier: Ident,
    /// New names for the first columns, as in `FROM q AS alias (a, b)`.
    pub column_aliases: Vec<Ident>,
    /// `Inner` for the first entry, and for an entry after a comma or CROSS JOIN.
    pub join_kind: JoinKind,
    pub on: Option<Expr>,
    pub using: Vec<Ident>,
    /// Set for a join in Gigascope's syntax, where a condition on only one input removes that input's rows before the
    /// join. In a standard outer join, the rows of a preserved side would be returned as unmatched instead.
    pub filters_before_join: bool,
    pub filter_join_range: Option<FilterJoinRange>,
}

impl FromItem {
    /// An entry with no column aliases and no join condition.
    pub fn new(table_factor: TableFactor, qualifier: Ident) -> FromItem {
        FromItem {
            table_factor,
            qualifier,
            column_aliases: Vec::new(),
            join_kind: JoinKind::Inner,
            on: None,
            using: Vec::new(),
            filters_before_join: false,
            filter_join_range: None,
        }
    }
}

/// The arguments of Gigascope's `FILTER_JOIN(time_column, look_back)`.
#[derive(Clone, Debug)]
pub struct FilterJoinRange {
    pub time_column: Ident,
    /// How much older than the left row a matching right row can be, in the units of the time column.
    pub look_back: Expr,
}

/// The source of the rows of an entry of FROM.
#[derive(Clone, Debug)]
pub enum TableFactor {
    /// A stream, a query or a table. `eth0.TCP` has an interface.
    Named {
        interface: Option<Ident>,
        name: Ident,
    },
    Subquery(Box<Select>),
    /// UNION ALL, or Gigascope's MERGE.
    Union {
        terms: Vec<Select>,
        /// For a MERGE, the time column of each term. Empty for a UNION.
        merged_on: Vec<Ident>,
    },
}

/// How an entry of FROM is joined to the entries before it.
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
    pub fn keeps_unmatched(self, side: usize) -> bool {
        self == JoinKind::Full || self == [JoinKind::Left, JoinKind::Right][side]
    }
}

/// An entry of GROUP BY, expanded into grouping sets.
///
/// For example, `ROLLUP (a, b)` has the keys `[a, b]` and the sets `[[0, 1], [0], []]`. A plain key has the single
/// set `[0]`.
#[derive(Clone, Debug)]
pub struct GroupByItem {
    pub keys: Vec<ExprWithAlias>,
    /// Each grouping set, as indexes into `keys`.
    pub sets: Vec<Vec<usize>>,
}

/// An entry of ORDER BY.
#[derive(Clone, Debug)]
pub struct OrderByExpr {
    pub expr: Expr,
    pub descending: bool,
    /// NULLs sort last by default, in either direction.
    pub nulls_first: bool,
}

/// A call of a scalar function, an aggregate or a window function.
#[derive(Clone, Debug)]
pub struct FunctionCall {
    pub name: Ident,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    /// The ORDER BY that follows the arguments, or that is in WITHIN GROUP.
    pub order_by: Vec<OrderByExpr>,
    pub filter: Option<Expr>,
    pub over: Option<WindowSpec>,
}

impl FunctionCall {
    /// A call without DISTINCT, ORDER BY, FILTER or OVER.
    pub fn new(name: Ident, arguments: Vec<Expr>) -> FunctionCall {
        FunctionCall { name, arguments, is_distinct: false, order_by: Vec::new(), filter: None, over: None }
    }
}

/// `name AS (window)` in the WINDOW clause.
#[derive(Clone, Debug)]
pub struct NamedWindow {
    pub name: Ident,
    pub window: WindowSpec,
}

/// The window after OVER, or in the WINDOW clause.
#[derive(Clone, Debug, Default)]
pub struct WindowSpec {
    /// The name of a window in the WINDOW clause, which supplies the parts that this window omits.
    pub base_window: Option<Ident>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderByExpr>,
    pub frame: Option<WindowFrame>,
}

/// The ROWS or RANGE clause of a window.
#[derive(Clone, Debug)]
pub struct WindowFrame {
    /// True for RANGE, and false for ROWS.
    pub is_range: bool,
    pub start_bound: WindowFrameBound,
    pub end_bound: WindowFrameBound,
    pub span: Span,
}

/// The start or the end of a window frame. A distance of `None` stands for UNBOUNDED.
#[derive(Clone, Debug)]
pub enum WindowFrameBound {
    Preceding(Option<Box<Expr>>),
    CurrentRow,
    Following(Option<Box<Expr>>),
}

/// An expression and its position.
#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

/// The operator at the root of an expression, with its operands.
#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Value),
    /// `$name`.
    Param(Ident),
    /// `name` or `qualifier.name`. The binder decides whether the name is a column, an alias or a table.
    Column {
        qualifier: Option<Ident>,
        name: Ident,
    },
    /// The `*` of `count(*)`.
    Wildcard,
    Call(Box<FunctionCall>),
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
    IsNotDistinctFrom(Box<[Expr; 2]>),
    /// `-a`.
    Negate(Box<Expr>),
    /// `~a`.
    BitwiseNot(Box<Expr>),
    /// `NOT a` or `!a`.
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// An arithmetic or bitwise operator with two operands.
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// `value BETWEEN low AND high`, with the operands in that order.
    Between(Box<[Expr; 3]>),
    /// `value IN (members)`. A prefix or a table without parentheses is a list of one member.
    InList(Box<Expr>, Vec<Expr>),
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
