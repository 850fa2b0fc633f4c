//! Name resolution: finds the column or alias that a name in an expression refers to.
//!
//! A bare name can match a column of an input, a GROUP BY alias or a SELECT alias. The clause in which the name appears
//! decides the order of precedence:
//!
//! | Clause | Order of precedence |
//! |---|---|
//! | WHERE, and the argument of an aggregate | GROUP BY alias, column |
//! | GROUP BY | Column, earlier GROUP BY alias, SELECT alias |
//! | SELECT | GROUP BY alias, column, earlier SELECT alias |
//! | HAVING, CLOSING_WHEN, QUALIFY, ORDER BY | SELECT alias, GROUP BY alias, column |
//!
//! A qualified name such as `a.len` always refers to a column. A field that must be asked for by name, such as
//! `direction`, comes last in every clause.

use std::ops::Range;
use std::sync::Arc;

use super::compile_memory::CompileMemory;
use super::definitions::Definitions;
use super::params::Params;
use super::tables::{LoadedTable, TableCatalog};
use super::user_functions::UserFunctions;
use crate::sql::logical::{GroupKey, LEFT, PlanGraph, RIGHT, Relation, SchemaColumn, placeholder};
use crate::sql::lookup::GeoIp;
use crate::sql::parser::ast::{self, Ident};
use crate::sql::parser::{Diagnostic, SourceKind};
use crate::sql::physical::{Expr, ExprNode, Temporal};
use crate::types::Type;

/// The "no column is named" error lists the available names only if there are at most this many.
const MAX_LISTED_COLUMNS: usize = 12;

/// The declarations that every query can use.
#[derive(Default)]
pub struct Globals {
    pub params: Params,
    pub tables: TableCatalog,
    pub functions: UserFunctions,
    pub definitions: Definitions,
    /// The kind of each source text.
    pub source_kinds: Vec<SourceKind>,
    pub geoip: Arc<GeoIp>,
    pub memory: CompileMemory,
    /// The value of `receives_flows()`.
    pub receives_flows: bool,
    /// The value of `now()`, which is `None` on a live capture.
    pub now: Option<i64>,
}

/// One entry of FROM, with its rows.
pub struct FromInput<'a> {
    pub syntax: &'a ast::FromItem,
    /// The last column is always the hidden ordinal. For a table, the relation has no branches.
    pub rows: Relation,
    /// Set if the input is a TABLE.
    pub table: Option<Arc<LoadedTable>>,
    /// The index of the input's first column, in the numbering that covers all the inputs.
    pub first_column: usize,
}

impl FromInput<'_> {
    /// The indexes of the input's columns, in the numbering that covers all the inputs.
    pub fn column_range(&self) -> Range<usize> {
        self.first_column..self.first_column + self.rows.width()
    }

    /// The hidden column that sorts the input's rows in order of arrival. See [`Relation::add_ordinal`].
    pub fn ordinal(&self) -> Expr {
        Expr::column(self.column_range().end - 1, Type::Integer)
    }

    /// Rewrites an expression over the columns of `self.rows` to use the numbering that covers all the inputs.
    fn to_combined_numbering(&self, expr: &Expr) -> Expr {
        expr.substitute(&|index| Expr::column(self.first_column + index, self.rows.schema[index].ty))
    }
}

/// The part of a query in which an expression appears. The clause determines which names and functions are allowed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    /// WHERE, ON and USING. Constants are also bound as if they were in this clause.
    Where,
    GroupBy,
    /// CLEANING_WHEN, which is evaluated for each row like WHERE.
    CleaningWhen,
    Select,
    /// HAVING, CLOSING_WHEN, CLEANING_BY, QUALIFY, SAMPLE and ORDER BY.
    AfterSelect,
    /// The arguments of an aggregate without OVER.
    AggregateArgument,
}

impl Clause {
    /// Whether the clause is evaluated once for each group, if the query has groups.
    pub fn is_after_grouping(self) -> bool {
        matches!(self, Clause::Select | Clause::AfterSelect)
    }
}

/// An expression that GROUP BY or SELECT has given a name.
pub struct NamedExpr {
    pub name: String,
    pub expr: Expr,
}

/// A pair of columns that USING has joined. Without a qualifier, the pair appears as the single column `merged`.
pub struct UsingColumn {
    pub left: Expr,
    pub right: Expr,
    pub merged: Expr,
}

/// A column of an input that a query can refer to.
pub struct VisibleColumn<'a> {
    /// The name or alias of the input.
    qualifier: &'a Ident,
    pub schema: &'a SchemaColumn,
    pub expr: Expr,
}

/// The meaning of a name.
pub enum Resolution<'a> {
    /// A column of an input.
    Column(Expr),
    /// An alias from GROUP BY or SELECT whose expression is already bound.
    Alias(Expr),
    /// A SELECT alias that is used in GROUP BY. SELECT is bound later, so the caller must bind the expression.
    UnboundAlias(&'a ast::Expr),
}

/// Everything that a name can refer to in one SELECT. The lists grow as the clauses are bound.
pub struct ColumnScope<'a> {
    pub globals: &'a Globals,
    graph: &'a PlanGraph,
    /// The inputs that are currently visible. An ON condition sees only the inputs up to its own.
    pub inputs: &'a [FromInput<'a>],
    pub using_columns: Vec<UsingColumn>,
    /// The SELECT list as written, so that GROUP BY can use its aliases.
    pub select_list: &'a [ast::SelectItem],
    pub group_aliases: Vec<NamedExpr>,
    /// The entries of SELECT that have been bound so far.
    pub select_aliases: Vec<NamedExpr>,
}

fn find_alias<'a>(aliases: &'a [NamedExpr], name: &Ident) -> Option<&'a Expr> {
    aliases.iter().find(|alias| name.matches(&alias.name)).map(|alias| &alias.expr)
}

/// Resolving names.
impl<'a> ColumnScope<'a> {
    pub fn new(globals: &'a Globals, graph: &'a PlanGraph, inputs: &'a [FromInput<'a>]) -> Self {
        ColumnScope {
            globals,
            graph,
            inputs,
            using_columns: Vec::new(),
            select_list: &[],
            group_aliases: Vec::new(),
            select_aliases: Vec::new(),
        }
    }

    /// Resolves `qualifier.name`, or a bare `name`, by the precedence in the module's documentation.
    pub fn resolve(
        &self,
        qualifier: Option<&Ident>,
        name: &Ident,
        clause: Clause,
        group_keys: &[GroupKey],
    ) -> Result<Resolution<'a>, Diagnostic> {
        let is_bare = qualifier.is_none();
        let select_alias = find_alias(&self.select_aliases, name).filter(|_| is_bare && clause.is_after_grouping());
        let group_alias = find_alias(&self.group_aliases, name).filter(|_| is_bare);
        let preferred_alias = match clause {
            Clause::AfterSelect => select_alias.or(group_alias),
            Clause::GroupBy => None,
            Clause::Where | Clause::CleaningWhen | Clause::Select | Clause::AggregateArgument => group_alias,
        };
        if let Some(expr) = preferred_alias {
            return Ok(Resolution::Alias(expr.clone()));
        }

        // In `SELECT count(*) AS packets, rate(packets)`, a column named `packets` would be an error unless the query
        // groups by it. The alias of an aggregate therefore hides an ungrouped column of the same name.
        let hides_ungrouped = select_alias.is_some_and(placeholder::uses_aggregate);
        let is_grouped = |column: &VisibleColumn| {
            let indexes = column.expr.columns();
            group_keys.iter().any(|key| key.expr.columns().iter().any(|index| indexes.contains(index)))
        };
        let columns = self.visible_columns(qualifier)?;
        let find_column = |is_named_only: bool| {
            let mut matches = columns
                .iter()
                .filter(|column| column.schema.is_named_only == is_named_only)
                .filter(|column| column.schema.names().any(|column_name| name.matches(column_name)))
                .filter(|column| !hides_ungrouped || is_grouped(column));
            let first = matches.next()?;
            Some(match matches.next() {
                None => Ok(Resolution::Column(first.expr.clone())),
                Some(second) => Err(ambiguous_column_error(name, first, second)),
            })
        };
        if let Some(resolution) = find_column(false) {
            return resolution;
        }

        if let Some(expr) = group_alias.or(select_alias) {
            return Ok(Resolution::Alias(expr.clone()));
        }
        if is_bare
            && clause == Clause::GroupBy
            && let Some(expr) = self.find_in_select_list(name)
        {
            return Ok(Resolution::UnboundAlias(expr));
        }
        find_column(true).unwrap_or_else(|| Err(self.unknown_column_error(name, clause, &columns)))
    }

    /// The columns that `qualifier.*` selects, or that `*` selects if there is no qualifier.
    pub fn visible_columns(&self, qualifier: Option<&Ident>) -> Result<Vec<VisibleColumn<'a>>, Diagnostic> {
        let is_selected = |input: &FromInput| qualifier.is_none_or(|name| name.matches(&input.syntax.qualifier.text));
        if let Some(qualifier) = qualifier
            && !self.inputs.iter().any(is_selected)
        {
            let available: Vec<&str> = self.inputs.iter().map(|input| input.syntax.qualifier.text.as_str()).collect();
            return Err(Diagnostic::new(
                qualifier.span,
                format!("no input named `{}` can be used here", qualifier.text),
            )
            .with_help(format!("the inputs are: {}", available.join(", "))));
        }

        let mut columns = Vec::new();
        for input in self.inputs.iter().filter(|input| is_selected(input)) {
            for (index, schema) in input.column_range().zip(&input.rows.schema) {
                if !schema.is_hidden {
                    let expr = Expr::column(index, schema.ty);
                    columns.push(VisibleColumn { qualifier: &input.syntax.qualifier, schema, expr });
                }
            }
        }
        if qualifier.is_none() {
            for using in &self.using_columns {
                columns.retain(|column| column.expr != using.right);
                for column in columns.iter_mut().filter(|column| column.expr == using.left) {
                    column.expr = using.merged.clone();
                }
            }
        }
        Ok(columns)
    }

    /// The expression that the SELECT list names with `AS name`.
    fn find_in_select_list(&self, name: &Ident) -> Option<&'a ast::Expr> {
        self.select_list.iter().find_map(|item| match item {
            ast::SelectItem::Expr(ast::ExprWithAlias { expr, alias: Some(alias) }) if name.matches(&alias.text) => {
                Some(expr)
            }
            _ => None,
        })
    }

    /// The error for a name that matches nothing, with help for its most likely cause.
    fn unknown_column_error(&self, name: &Ident, clause: Clause, columns: &[VisibleColumn]) -> Diagnostic {
        let error = Diagnostic::new(name.span, format!("no column is named `{}`", name.text));
        let column_names: Vec<&str> = columns.iter().flat_map(|column| column.schema.names()).collect();

        if name.matches("ALL") && clause == Clause::GroupBy {
            return error.with_help("GROUP BY ALL is not supported; list the keys, or their positions in SELECT");
        }
        if self.globals.params.is_declared(name) {
            return error.with_help(format!("to use the parameter, write `${}`", name.text));
        }
        if self.find_in_select_list(name).is_some() && clause != Clause::AfterSelect {
            return error.with_help(
                "an alias from SELECT can be used only later in the SELECT list, \
                 and in GROUP BY, HAVING, QUALIFY and ORDER BY",
            );
        }
        let has_packet_fields = column_names.contains(&"destPort");
        if has_packet_fields
            && self.globals.tables.find(name).is_none()
            && let Some(help) = help_for_common_mistake(name)
        {
            return error.with_help(help);
        }

        let help = self.general_column_help(name, &column_names);
        let aliases = self.group_aliases.iter().chain(&self.select_aliases).map(|alias| alias.name.as_str());
        let candidates = column_names.into_iter().chain(aliases).chain(self.globals.tables.names());
        error.with_help(help).with_suggestion(&name.text, candidates)
    }

    /// The help for an unknown name that resembles no known name.
    fn general_column_help(&self, name: &Ident, column_names: &[&str]) -> String {
        let is_quoted = name.span.end - name.span.start > name.text.len();
        if is_quoted {
            return "double quotes enclose a name; use single quotes for a string".into();
        }
        if column_names.is_empty() {
            return "only a constant is allowed here; if this is a string, put it in single quotes".into();
        }
        if column_names.len() <= MAX_LISTED_COLUMNS {
            return format!("the available columns are: {}", column_names.join(", "));
        }
        let table_columns: Vec<&str> = self
            .inputs
            .iter()
            .filter(|input| input.table.is_some())
            .flat_map(|input| &input.rows.schema)
            .filter(|column| !column.is_hidden)
            .map(|column| column.name.as_str())
            .collect();
        if table_columns.is_empty() {
            "`wireql fields` lists a packet's fields".into()
        } else {
            format!("the columns of the joined tables are: {}", table_columns.join(", "))
        }
    }
}

/// Properties of the inputs and their columns.
impl<'a> ColumnScope<'a> {
    /// The input that has the column `index`, and the column's index within that input. `None` for a placeholder.
    fn locate(&self, index: usize) -> Option<(&'a FromInput<'a>, usize)> {
        let input = self.inputs.iter().find(|input| input.column_range().contains(&index))?;
        Some((input, index - input.first_column))
    }

    /// Like [`Self::locate`], for an expression that is a plain column.
    fn locate_expr(&self, expr: &Expr) -> Option<(&'a FromInput<'a>, usize)> {
        let ExprNode::Column(index) = expr.node() else { return None };
        self.locate(*index)
    }

    /// The column's name, if `expr` is a plain column of an input.
    pub fn column_name(&self, expr: &Expr) -> Option<&'a str> {
        let (input, index) = self.locate_expr(expr)?;
        Some(&input.rows.schema[index].name)
    }

    /// The expression with which an earlier query computes `expr`, if `expr` is a plain column of an input. Any other
    /// expression is returned unchanged.
    pub fn definition<'e>(&'e self, expr: &'e Expr) -> &'e Expr {
        if let Some((input, index)) = self.locate_expr(expr)
            && let Some(branch) = input.rows.branches.first()
        {
            return &branch.columns[index];
        }
        expr
    }

    /// How `expr` grows with time. Returns `None` unless all the columns in `expr` belong to the same input.
    pub fn temporal(&self, expr: &Expr) -> Option<Temporal> {
        let columns = expr.columns();
        let (input, _) = self.locate(*columns.first()?)?;
        if !columns.iter().all(|index| input.column_range().contains(index)) {
            return None;
        }
        let within_input = expr.substitute(&|index| input.rows.column(index - input.first_column));
        self.graph.temporal(&input.rows, &within_input)
    }

    /// The time of each row, as a timestamp. The time comes from the first input that has a temporal column and that
    /// no outer join can fill with NULLs.
    pub fn row_time(&self) -> Option<Expr> {
        for (position, input) in self.inputs.iter().enumerate() {
            let later_inputs = &self.inputs[position + 1..];
            let can_be_null = input.syntax.join_kind.keeps_unmatched(LEFT)
                || later_inputs.iter().any(|later| later.syntax.join_kind.keeps_unmatched(RIGHT));
            if !can_be_null && let Some((column, temporal)) = self.graph.time_column(&input.rows) {
                return Some(temporal.timestamp_expr(input.to_combined_numbering(&column)));
            }
        }
        None
    }

    /// An expression that sorts the rows in order of arrival: the ordinal if the only input, apart from tables, reads
    /// a stream directly, and otherwise the row's time, if it has one.
    pub fn arrival_order(&self) -> Expr {
        let streams: Vec<&FromInput> = self.inputs.iter().filter(|input| input.table.is_none()).collect();
        if let [only] = streams[..]
            && only.rows.reads_only_streams()
        {
            return only.ordinal();
        }
        self.row_time().or(streams.first().map(|first| first.ordinal())).unwrap_or(Expr::integer(0))
    }
}

fn ambiguous_column_error(name: &Ident, first: &VisibleColumn, second: &VisibleColumn) -> Diagnostic {
    let column = &name.text;
    Diagnostic::new(name.span, format!("more than one input has a column `{column}`"))
        .with_help(format!("write `{}.{column}` or `{}.{column}`", first.qualifier.text, second.qualifier.text))
}

/// Help for words that users know from other tools or from the built-in detectors, but that are not packet fields.
fn help_for_common_mistake(name: &Ident) -> Option<&'static str> {
    match name.text.to_ascii_lowercase().as_str() {
        "port" | "sport" | "dport" => Some("the ports are `srcPort` and `destPort`"),
        "tcp" | "udp" | "icmp" => {
            Some("test the protocol number, as in `protocol = 6`, or read the protocol's stream, as in `FROM TCP`")
        }
        "home" => Some("declare the table with `TABLE home (prefix);`, and pass its file with `--table home=FILE`"),
        _ => None,
    }
}
