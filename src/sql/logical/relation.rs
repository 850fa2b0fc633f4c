//! The rows of a stream or a query, held as filters and projections that have not been applied yet.
//!
//! Selections and unions are composed here and never become stages. As a result, an aggregation that reads them still
//! runs in the low level, and a column that no query reads is never computed. For example, the rows of
//!
//! ```sql
//! SELECT len * 8 AS bits FROM TCP WHERE syn UNION ALL SELECT len * 8 FROM UDP
//! ```
//!
//! are a [`Relation`] with the schema `[bits]` and two [`Branch`]es:
//!
//! | `origin` | `filter` | `columns` |
//! |---|---|---|
//! | TCP | `[syn]` | `[len * 8]` |
//! | UDP | `[]` | `[len * 8]` |
//!
//! When a stage or an output reads the relation, each branch becomes an edge of the plan.

use crate::packet::schema::field;
use crate::packet::{FIELDS, FileSchema, Stream};
use crate::sql::parser::{Diagnostic, MAX_PARSED_EXPR_DEPTH, Span};
use crate::sql::physical::{Expr, Op, Origin};
use crate::types::arithmetic::Arithmetic;
use crate::types::{Type, Value};

/// The maximum number of nodes in an expression after the aliases in it have been expanded.
pub const MAX_EXPR_NODES: usize = 20_000;
const MAX_EXPR_DEPTH: usize = 2 * MAX_PARSED_EXPR_DEPTH;
/// The maximum number of conditions in the filter of one branch.
const MAX_CONDITIONS: usize = 20_000;
const MAX_BRANCHES: usize = 1024;

/// The name of the hidden column that [`Relation::add_ordinal`] adds.
const ORDINAL_NAME: &str = "ordinal";

/// A set of rows: the union of its branches.
#[derive(Clone)]
pub struct Relation {
    pub schema: Vec<SchemaColumn>,
    pub branches: Vec<Branch>,
    /// Whether the rows arrive in windows. If so, ORDER BY and LIMIT apply to each window separately.
    pub is_windowed: bool,
}

/// The name and type of one column of a [`Relation`].
#[derive(Clone)]
pub struct SchemaColumn {
    pub name: String,
    /// Other names of a packet field, such as `sourceIP` for `srcIP`.
    aliases: &'static [&'static str],
    pub ty: Type,
    /// Whether the column is for the planner's own use. A query cannot refer to a hidden column.
    pub is_hidden: bool,
    /// See [`Stream::is_named_only`].
    pub is_named_only: bool,
}

/// The rows of a [`Relation`] that come from one stream or stage. All expressions here are over the origin's columns.
#[derive(Clone)]
pub struct Branch {
    pub origin: Origin,
    /// The conditions that a row must all pass.
    pub filter: Vec<Expr>,
    /// One expression for each column of the relation's schema.
    pub columns: Vec<Expr>,
    /// The end of the window that each row belongs to. This is set only if the origin holds rows beyond the end of
    /// their window, and can therefore emit the rows of several windows at once.
    pub window_end: Option<Expr>,
}

/// Fails if an expression is too large for the later passes, which walk it recursively.
///
/// A short text can produce a huge expression. In a chain of queries that each select `x + x AS x`, the expression
/// doubles with every query.
pub fn check_expr_size(expr: &Expr, span: Span) -> Result<(), Diagnostic> {
    if expr.size() > MAX_EXPR_NODES || expr.depth() > MAX_EXPR_DEPTH {
        let help =
            format!("an expression can have at most {MAX_EXPR_NODES} terms, nested at most {MAX_EXPR_DEPTH} deep");
        return Err(Diagnostic::new(span, "an expression is too large once its aliases are expanded").with_help(help));
    }
    Ok(())
}

impl SchemaColumn {
    pub fn new(name: String, ty: Type) -> SchemaColumn {
        SchemaColumn { name, aliases: &[], ty, is_hidden: false, is_named_only: false }
    }

    pub fn hidden(name: String, ty: Type) -> SchemaColumn {
        SchemaColumn { is_hidden: true, ..SchemaColumn::new(name, ty) }
    }

    /// Whether this is the column that [`Relation::add_ordinal`] adds.
    pub fn is_ordinal(&self) -> bool {
        self.is_hidden && self.name == ORDINAL_NAME
    }

    /// The column's name, followed by its aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name.as_str()).chain(self.aliases.iter().copied())
    }
}

impl Branch {
    /// Rewrites an expression over the relation's columns as an expression over the origin's columns.
    pub fn expand(&self, expr: &Expr) -> Expr {
        expr.substitute(&|index| self.columns[index].clone())
    }

    /// Whether the rows come directly from a stream, and not from a stage.
    pub fn reads_stream(&self) -> bool {
        self.origin.stage().is_none()
    }
}

impl Relation {
    /// All the rows and fields of a stream.
    pub fn from_stream(stream: &'static Stream) -> Relation {
        let mut schema = Vec::new();
        let mut columns = Vec::new();
        for index in stream.columns() {
            if let Some(field) = stream.field(index) {
                schema.push(SchemaColumn {
                    aliases: field.aliases,
                    is_named_only: stream.is_named_only(index),
                    ..SchemaColumn::new(field.name.into(), field.ty)
                });
                columns.push(Expr::column(index, field.ty));
            }
        }
        let branch = Branch { origin: Origin::Stream(stream), filter: Vec::new(), columns, window_end: None };
        Relation { schema, branches: vec![branch], is_windowed: false }
    }

    /// All the rows and columns of a history store or a file. The usual time fields can be asked for by name.
    pub fn from_file(file: &FileSchema, index: usize) -> Relation {
        let time_field = |index: usize| Expr::column(index, field::type_of(index));
        let (mut schema, mut columns) = (Vec::new(), Vec::new());
        for (position, (name, ty)) in file.columns.iter().enumerate() {
            let is_named_only = file.quality_column == Some(position);
            schema.push(SchemaColumn { is_named_only, ..SchemaColumn::new(name.clone(), *ty) });
            columns.push(match ty {
                _ if position != file.time_column => Expr::column(field::COLUMNS + position, *ty),
                // The rounding changes no value. It tells the planner how long each row's window is.
                Type::Timestamp if file.period_ns > 1 => time_field(field::TIMESTAMP).floor_to_ns(file.period_ns),
                Type::Timestamp => time_field(field::TIMESTAMP),
                _ => time_field(field::TIME_NS).with_arithmetic(
                    Arithmetic::Divide,
                    Value::integer(file.time_unit_ns),
                    *ty,
                ),
            });
        }
        for (index, field) in FIELDS[..field::LEN].iter().enumerate() {
            if !file.columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(field.name)) {
                schema.push(SchemaColumn { is_named_only: true, ..SchemaColumn::new(field.name.into(), field.ty) });
                columns.push(time_field(index));
            }
        }
        let branch =
            Branch { origin: Origin::Stream(file.stream(index)), filter: Vec::new(), columns, window_end: None };
        Relation { schema, branches: vec![branch], is_windowed: false }
    }

    /// All the rows and columns that a stage emits.
    pub fn from_stage(stage: usize, schema: Vec<SchemaColumn>) -> Relation {
        let columns = schema.iter().enumerate().map(|(index, column)| Expr::column(index, column.ty)).collect();
        let branch = Branch { origin: Origin::Stage(stage), filter: Vec::new(), columns, window_end: None };
        Relation { schema, branches: vec![branch], is_windowed: true }
    }

    /// The number of columns, including hidden columns.
    pub fn width(&self) -> usize {
        self.schema.len()
    }

    /// An expression that refers to one of the relation's columns.
    pub fn column(&self, index: usize) -> Expr {
        Expr::column(index, self.schema[index].ty)
    }

    pub fn columns(&self) -> impl Iterator<Item = Expr> {
        (0..self.width()).map(|index| self.column(index))
    }

    /// Whether every branch reads a stream directly, with no stage in between.
    pub fn reads_only_streams(&self) -> bool {
        self.branches.iter().all(Branch::reads_stream)
    }

    /// Keeps only the rows for which `condition`, an expression over the relation's columns, is true.
    pub fn add_filter(&mut self, condition: &Expr) {
        for branch in &mut self.branches {
            let conditions = branch.expand(condition).conjuncts();
            branch.filter.extend(conditions);
        }
    }

    /// Returns the same rows with new columns, which `exprs` computes from the current columns.
    pub fn project(&self, schema: Vec<SchemaColumn>, exprs: &[Expr]) -> Relation {
        let project_branch = |branch: &Branch| Branch {
            origin: branch.origin,
            filter: branch.filter.clone(),
            columns: exprs.iter().map(|expr| branch.expand(expr)).collect(),
            window_end: branch.window_end.clone(),
        };
        Relation { schema, branches: self.branches.iter().map(project_branch).collect(), is_windowed: self.is_windowed }
    }

    /// Appends a hidden column and returns a reference to it. `expr_for` returns the column's expression for a branch,
    /// over the columns of that branch's origin.
    pub fn add_hidden_column(&mut self, name: &str, ty: Type, expr_for: impl Fn(&Branch) -> Expr) -> Expr {
        for branch in &mut self.branches {
            let expr = expr_for(branch);
            branch.columns.push(expr);
        }
        self.schema.push(SchemaColumn::hidden(name.into(), ty));
        self.column(self.width() - 1)
    }

    /// Appends a packet field as a hidden column and returns a reference to it. Every branch must read packets.
    pub fn add_packet_field(&mut self, field: usize, ty: Type) -> Expr {
        self.add_hidden_column("", ty, |_| Expr::column(field, ty))
    }

    /// Appends a hidden column that sorts the rows in order of arrival, and returns a reference to it. The value is
    /// the ordinal for a packet, and the end of the row's window for a row from a stage.
    pub fn add_ordinal(&mut self) -> Expr {
        self.add_hidden_column(ORDINAL_NAME, Type::Integer, |branch| match (branch.origin, &branch.window_end) {
            (Origin::Stream(_), _) => Expr::column(field::ORDINAL, Type::Integer),
            (Origin::Stage(_), Some(window_end)) => window_end.clone(),
            (Origin::Stage(_), None) => Expr::apply(Op::WindowEnd, Vec::new(), Type::Integer),
        })
    }

    /// Whether the rows of several windows can arrive together. If so, the column that [`Self::add_ordinal`] adds
    /// identifies each row's window.
    pub fn mixes_windows(&self) -> bool {
        self.is_windowed && self.branches.iter().any(|branch| branch.window_end.is_some())
    }

    /// Sets [`Branch::window_end`] on the relation that a new stage emits.
    pub fn with_window_end(mut self, window_end: Option<Expr>) -> Relation {
        for branch in &mut self.branches {
            branch.window_end = window_end.clone();
        }
        self
    }

    /// Adds the rows of `other`, which must have the same number of columns.
    pub fn append(&mut self, other: Relation, span: Span) -> Result<(), Diagnostic> {
        self.branches.extend(other.branches);
        self.is_windowed &= other.is_windowed;
        if self.branches.len() > MAX_BRANCHES {
            return Err(Diagnostic::new(span, format!("a union can combine at most {MAX_BRANCHES} SELECTs")));
        }
        Ok(())
    }

    /// Fails if an expression or a filter has grown too large.
    pub fn check_size(&self, span: Span) -> Result<(), Diagnostic> {
        for branch in &self.branches {
            for expr in branch.filter.iter().chain(&branch.columns) {
                check_expr_size(expr, span)?;
            }
        }
        if self.branches.iter().any(|branch| branch.filter.len() > MAX_CONDITIONS) {
            return Err(Diagnostic::new(span, format!("this query has more than {MAX_CONDITIONS} conditions")));
        }
        Ok(())
    }
}
