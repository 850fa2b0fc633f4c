//! What the names in a query can refer to, and the rows of each entry of its FROM.

use std::sync::Arc;

use super::params::Params;
use super::tables::{Loaded, Tables};
use super::typing;
use crate::packet::schema::field;
use crate::sql::logical::{Graph, Named, Owner, Relation, query};
use crate::sql::lookup::GeoIp;
use crate::sql::parser::ast::{self, Name, Reads, Select};
use crate::sql::parser::{Diagnostic, SourceText, Span};
use crate::sql::physical::{Expr, Op};
use crate::types::arithmetic::Comparison;
use crate::types::{Type, Value};

const MAX_JOINED: usize = 16;

/// All that an expression can use besides its inputs.
#[derive(Default)]
pub struct Globals {
    pub params: Params,
    pub tables: Tables,
    pub geography: Arc<GeoIp>,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub globals: &'a Globals,
    pub sources: &'a [SourceText],
    /// The rows of a stream, a query, or what an enclosing WITH has named.
    pub rows_of: &'a dyn Fn(&Name) -> Result<Relation, Diagnostic>,
}

/// One entry of FROM.
pub struct Input<'a> {
    pub syntax: &'a ast::Input,
    /// A table has names, and no branches.
    pub rows: Relation,
    pub table: Option<Arc<Loaded>>,
    /// The number of its first column, as all the inputs' are numbered in one run.
    pub first: usize,
}

impl Input<'_> {
    /// Turns an expression over its own columns into one over all the inputs'.
    pub fn renumber(&self, expr: &Expr) -> Expr {
        expr.substitute(&|index| Expr::column(self.first + index, self.rows.names[index].ty))
    }

    /// See [`Relation::add_ordinal`].
    pub fn ordinal(&self) -> Expr {
        Expr::column(self.first + self.rows.names.len() - 1, Type::Integer)
    }
}

/// Every name that a query reads and does not define itself, in the order of the text.
pub fn names_read<'a>(select: &'a Select, defined: &mut Vec<&'a Name>, read: &mut Vec<&'a Name>) {
    let outer = defined.len();
    for common in &select.with {
        names_read(&common.select, defined, read);
        defined.push(&common.name);
    }
    for input in &select.from {
        match &input.reads {
            Reads::Named { name, .. } if defined.iter().any(|known| name.is(&known.text)) => {}
            Reads::Named { name, .. } => read.push(name),
            Reads::Subquery(select) => names_read(select, defined, read),
            Reads::Union { terms, .. } => terms.iter().for_each(|term| names_read(term, defined, read)),
        }
    }
    defined.truncate(outer);
}

/// Plans a query's WITH, and then its inputs.
pub fn inputs<'a>(
    graph: &mut Graph,
    owner: Owner,
    select: &'a Select,
    outer: Scope,
) -> Result<Vec<Input<'a>>, Diagnostic> {
    let mut commons: Vec<(&Name, Relation)> = Vec::new();
    let find =
        |commons: &[(&Name, Relation)], name: &Name| match commons.iter().rfind(|(known, _)| name.is(&known.text)) {
            Some((_, rows)) => Ok(rows.clone()),
            None => (outer.rows_of)(name),
        };
    for common in &select.with {
        let rows = subquery(graph, owner, &common.select, Scope { rows_of: &|name| find(&commons, name), ..outer })?;
        commons.push((&common.name, renamed(rows, &common.columns)?));
    }
    let (scope, mut inputs) = (Scope { rows_of: &|name| find(&commons, name), ..outer }, Vec::<Input>::new());
    for syntax in &select.from {
        let qualifier = &syntax.qualifier;
        if inputs.len() == MAX_JOINED {
            return Err(Diagnostic::at(qualifier.span, format!("a query may join at most {MAX_JOINED} inputs")));
        } else if inputs.iter().any(|earlier| earlier.syntax.qualifier.is(&qualifier.text)) {
            return Err(Diagnostic::at(qualifier.span, format!("two inputs are called `{}`", qualifier.text))
                .help(format!("tell them apart, as in `FROM {0} a, {0} b`", qualifier.text)));
        }
        let (rows, table) = match &syntax.reads {
            Reads::Named { interface, name } => match ((scope.rows_of)(name), scope.globals.tables.find(name)) {
                (Err(_), Some(table)) => (table.relation(), Some(table)),
                (rows, _) => (on_interface(rows?, interface.as_ref())?, None),
            },
            Reads::Subquery(select) => (subquery(graph, owner, select, scope)?, None),
            Reads::Union { terms, merged_on } => (union(graph, owner, terms, merged_on, scope)?, None),
        };
        let mut rows = renamed(rows, &syntax.columns)?;
        rows.add_ordinal();
        let first = inputs.last().map_or(0, |last| last.first + last.rows.names.len());
        inputs.push(Input { syntax, rows, table, first });
    }
    Ok(inputs)
}

fn subquery(graph: &mut Graph, owner: Owner, select: &Select, scope: Scope) -> Result<Relation, Diagnostic> {
    Ok(query::plan(graph, Owner { span: select.span, ..owner }, select, None, scope)?.rows)
}

fn renamed(mut rows: Relation, names: &[Name]) -> Result<Relation, Diagnostic> {
    if let Some(extra) = names.get(rows.names.len()) {
        return Err(Diagnostic::at(extra.span, format!("there are only {} columns to name", rows.names.len())));
    }
    rows.names.iter_mut().zip(names).for_each(|(named, name)| *named = Named::new(name.text.clone(), named.ty));
    Ok(rows)
}

/// `eth0.TCP`. A pcap file names no interface, so its packets are on whichever is asked for.
fn on_interface(mut rows: Relation, interface: Option<&Name>) -> Result<Relation, Diagnostic> {
    let Some(interface) = interface else { return Ok(rows) };
    if !rows.is_of_packets() {
        return Err(Diagnostic::at(interface.span, "only a stream of packets is on an interface"));
    }
    let own = Expr::column(field::INTERFACE, Type::String);
    let is_named =
        Expr::test(Op::Compare(Comparison::Equal), [own.clone(), Expr::constant(Value::string(&interface.text))]);
    let condition = Expr::test(Op::Or, [is_named, Expr::test(Op::IsNull, [own])]);
    rows.branches.iter_mut().for_each(|branch| branch.filter.push(condition.clone()));
    Ok(rows)
}

fn union(
    graph: &mut Graph,
    owner: Owner,
    terms: &[Select],
    merged_on: &[Name],
    scope: Scope,
) -> Result<Relation, Diagnostic> {
    let mut all = Relation { names: Vec::new(), branches: Vec::new(), is_windowed: true };
    let mut spans: Vec<Span> = Vec::new();
    for (number, term) in terms.iter().enumerate() {
        let rows = subquery(graph, owner, term, scope)?;
        if let Some(name) = merged_on.get(number) {
            let column = rows.names.iter().position(|named| named.names().any(|known| name.is(known)));
            if column.and_then(|at| graph.temporal(&rows, &rows.column(at))).is_none() {
                return Err(Diagnostic::at(
                    name.span,
                    format!("MERGE needs a column that grows with time, and `{}` is none", name.text),
                ));
            }
        }
        if number == 0 {
            all.names = rows.names.clone();
        } else if rows.names.len() != all.names.len() {
            return Err(Diagnostic::at(
                term.span,
                format!("this gives {} columns, and the first of the union {}", rows.names.len(), all.names.len()),
            ));
        }
        spans.extend(rows.branches.iter().map(|_| term.span));
        all.unite(rows, term.span)?;
    }
    for (at, named) in all.names.iter_mut().enumerate() {
        let exprs = all.branches.iter().zip(&spans).map(|(branch, &span)| (branch.columns[at].clone(), span)).collect();
        let exprs = typing::unify(exprs, &format!("the union's column `{}`", named.name))?;
        named.ty = exprs[0].ty();
        all.branches.iter_mut().zip(exprs).for_each(|(branch, expr)| branch.columns[at] = expr);
    }
    Ok(all)
}
