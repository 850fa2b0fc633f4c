//! Aggregations of packets that share their partial tables.

use super::expr::Expr;
use super::operation::Aggregate;
use super::plan::KeyShape;

/// A table of packets, and those that are derived from it.
#[derive(Clone, Default)]
pub struct SharedAggregationPlan {
    /// For each bit of the class, an edge that has that filter.
    pub classes: Vec<usize>,
    pub aggregates: Vec<(Aggregate, Vec<Expr>)>,
    /// Each comes after its parent.
    pub tables: Vec<SharedTable>,
}

#[derive(Clone, Default)]
pub struct SharedTable {
    pub parent: Option<usize>,
    pub keys: Vec<(Expr, KeyShape)>,
    pub members: Vec<Member>,
    /// How many of the keys are its members' own.
    pub own_keys: usize,
}

/// An edge whose partials come from a shared table.
#[derive(Clone)]
pub struct Member {
    pub edge: usize,
    pub class: usize,
    /// The places of its keys among the table's, and of its aggregates among the family's.
    pub keys: Vec<usize>,
    pub aggregates: Vec<usize>,
}

impl SharedAggregationPlan {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.tables.iter().flat_map(|table| &table.members)
    }
}
