//! Operations on the inputs of a SELECT: listing them, renaming their columns, and combining them in a union.

use crate::packet::schema::field;
use crate::sql::binder::typing::{self, SpannedExpr};
use crate::sql::logical::{PlanGraph, Relation, SchemaColumn};
use crate::sql::parser::ast::{Ident, Select, TableFactor};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Expr, Op};
use crate::types::arithmetic::Comparison;
use crate::types::{Type, Value};

/// The names of the streams, queries and tables that `select` reads at any depth, in the order of the text. Names that
/// its own WITH clauses define are not included.
pub fn external_inputs(select: &Select) -> Vec<&Ident> {
    let mut external = Vec::new();
    collect_external_inputs(select, &mut Vec::new(), &mut external);
    external
}

/// The recursive step of [`external_inputs`], which appends the names to `external`.
///
/// `with_names` holds the names that the enclosing WITH clauses define.
fn collect_external_inputs<'a>(select: &'a Select, with_names: &mut Vec<&'a Ident>, external: &mut Vec<&'a Ident>) {
    let outer_count = with_names.len();
    for with_query in &select.with {
        collect_external_inputs(&with_query.select, with_names, external);
        with_names.push(&with_query.name);
    }
    for input in &select.from {
        match &input.table_factor {
            TableFactor::Named { name, .. } => {
                if !with_names.iter().any(|with_name| name.matches(&with_name.text)) {
                    external.push(name);
                }
            }
            TableFactor::Subquery(subquery) => collect_external_inputs(subquery, with_names, external),
            TableFactor::Union { terms, .. } => {
                for term in terms {
                    collect_external_inputs(term, with_names, external);
                }
            }
        }
    }
    with_names.truncate(outer_count);
}

/// Applies a list of column aliases, as in `FROM q AS t (a, b)`, to the first columns of `rows`.
pub fn rename_columns(rows: &mut Relation, names: &[Ident]) -> Result<(), Diagnostic> {
    if let Some(extra) = names.get(rows.width()) {
        return Err(Diagnostic::new(extra.span, format!("too many column names: the input has only {}", rows.width())));
    }
    for (column, name) in rows.schema.iter_mut().zip(names) {
        *column = SchemaColumn::new(name.text.clone(), column.ty);
    }
    Ok(())
}

/// Keeps only the packets from one interface, as in `FROM eth0.TCP`.
///
/// A pcap file does not record an interface name, so its packets match any interface.
pub fn restrict_to_interface(rows: &mut Relation, interface: &Ident) -> Result<(), Diagnostic> {
    if !rows.reads_only_streams() {
        return Err(Diagnostic::new(interface.span, "an interface name can be used only with a stream of packets"));
    }
    let column = Expr::column(field::INTERFACE, Type::String);
    let name = Expr::constant(Value::string(&interface.text));
    let has_name = Expr::predicate(Op::Compare(Comparison::Equal), [column.clone(), name]);
    let condition = Expr::predicate(Op::Or, [has_name, typing::is_null(column)]);
    // The condition is over the packet's fields, not the relation's columns, so it goes directly into each branch.
    for branch in &mut rows.branches {
        branch.filter.push(condition.clone());
    }
    Ok(())
}

/// Checks that the column which a MERGE names for one of its inputs exists and is temporal.
pub fn check_merge_column(graph: &PlanGraph, rows: &Relation, name: &Ident) -> Result<(), Diagnostic> {
    let index = rows.schema.iter().position(|column| column.names().any(|column_name| name.matches(column_name)));
    if index.and_then(|index| graph.temporal(rows, &rows.column(index))).is_none() {
        let message = format!("MERGE needs a column that grows with time, and `{}` is not such a column", name.text);
        return Err(Diagnostic::new(name.span, message));
    }
    Ok(())
}

/// Combines the SELECTs of a UNION ALL into one relation. The first SELECT determines the column names.
pub struct UnionBuilder {
    rows: Relation,
    term_count: usize,
    /// For each branch of `rows`, the SELECT that it came from.
    branch_spans: Vec<Span>,
}

impl UnionBuilder {
    pub fn new() -> UnionBuilder {
        let rows = Relation { schema: Vec::new(), branches: Vec::new(), is_windowed: true };
        UnionBuilder { rows, term_count: 0, branch_spans: Vec::new() }
    }

    /// Adds the rows of the SELECT at `span`.
    pub fn add(&mut self, term: Relation, span: Span) -> Result<(), Diagnostic> {
        if self.term_count == 0 {
            self.rows.schema = term.schema.clone();
        } else if term.width() != self.rows.width() {
            let message = format!(
                "each SELECT in a union needs the same number of columns, but this has {} and the first has {}",
                term.width(),
                self.rows.width(),
            );
            return Err(Diagnostic::new(span, message));
        }
        self.term_count += 1;
        self.branch_spans.extend(std::iter::repeat_n(span, term.branches.len()));
        self.rows.append(term, span)
    }

    /// Converts each column to a type that suits all the SELECTs, and returns the union.
    pub fn finish(self) -> Result<Relation, Diagnostic> {
        let UnionBuilder { mut rows, branch_spans, .. } = self;
        for (index, column) in rows.schema.iter_mut().enumerate() {
            let operands: Vec<SpannedExpr> = rows
                .branches
                .iter()
                .zip(&branch_spans)
                .map(|(branch, &span)| SpannedExpr { expr: branch.columns[index].clone(), span })
                .collect();
            let converted = typing::unify(&operands, &format!("the union's column `{}`", column.name))?;
            column.ty = converted[0].ty();
            for (branch, expr) in rows.branches.iter_mut().zip(converted) {
                branch.columns[index] = expr;
            }
        }
        Ok(rows)
    }
}
