//! The rows of a stream or query, as a filter and projection not yet carried out.
//!
//! Selections compose here without ever becoming stages. So an aggregation over a selection over
//! packets still runs in the low level, and a column that nobody reads is never computed.

use super::{Expr, Origin};
use crate::packet::{FIELDS, Stream};

#[derive(Clone)]
pub struct Relation {
    pub origin: Origin,
    /// Conditions on the origin's columns, all of which must hold.
    pub filter: Vec<Expr>,
    pub columns: Vec<Named>,
}

#[derive(Clone)]
pub struct Named {
    pub name: String,
    aliases: &'static [&'static str],
    /// Over the origin's columns.
    pub expr: Expr,
}

impl Named {
    pub fn new(name: String, expr: Expr) -> Named {
        Named { name, aliases: &[], expr }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name.as_str()).chain(self.aliases.iter().copied())
    }
}

impl Relation {
    pub fn of_stream(stream: &'static Stream) -> Relation {
        let columns = FIELDS.iter().enumerate().map(|(index, field)| Named {
            name: field.name.into(),
            aliases: field.aliases,
            expr: Expr::column(index, field.ty),
        });
        Relation { origin: Origin::Packets(stream), filter: Vec::new(), columns: columns.collect() }
    }

    /// Turns an expression over this relation's columns into one over its origin's.
    pub fn resolve(&self, expr: &Expr) -> Expr {
        expr.substitute(&|index| self.columns[index].expr.clone())
    }

    /// Keeps only the rows for which a condition on the origin's columns holds.
    pub fn keep(&mut self, condition: &Expr) {
        self.filter.extend(condition.conjuncts());
    }
}
