//! The layout of the partial tables that several low-level aggregations share within a worker.
//!
//! Aggregations that have the same window and the same keys can count each packet once, in one table, even if their
//! filters and their priorities differ. The shared table has one extra key, the *filter mask*, with a bit for each
//! filter that the packet passes. Each aggregation then takes the groups whose mask has its bit set.
//!
//! A table with fewer keys or longer windows can in turn be fed from the partials of another table, instead of from
//! packets:
//!
//! ```text
//! packets ──▶ table 0, by (srcIP, destIP) ──▶ table 1, by (srcIP)
//!                  │                               │
//!                  ▼                               ▼
//!             its members' edges              its members' edges
//! ```
//!
//! An *indirect* member derives its keys from the table's keys, as `prefix(destIP, 24)` does from `destIP`, and merges
//! the table's partials in the edge's own table. Such a member can also have an aggregate like
//! `approx_count_distinct(destIP)`, which needs only each group's key and not its packets.
//!
//! Each member edge delivers the same partials as it would with a table of its own, so sharing is invisible to the
//! stages and does not affect their saved state.

use super::expr::Expr;
use super::operation::{Aggregate, KeyShape};
use super::temporal::Temporal;

/// A tree of shared tables. The root table is fed by packets, and each other table by the partials of its parent.
#[derive(Clone, Default)]
pub struct SharedAggregationPlan {
    /// For each bit of the filter mask, the index of an edge that has the corresponding filter. Edges that are sampled
    /// differently never share a bit, so each can be left out of a batch while load is shed.
    pub filter_edges: Vec<usize>,
    /// The distinct aggregates of all the members. Every table computes all of them.
    pub aggregates: Vec<SharedAggregate>,
    /// The tables, starting with the root. Each table comes after its parent.
    pub tables: Vec<SharedTable>,
}

/// One table of a [`SharedAggregationPlan`].
#[derive(Clone)]
pub struct SharedTable {
    /// The windows of the table's first member. Each window of the parent lies within one of these windows.
    pub window: Temporal,
    /// The index of the table that feeds this table, or `None` for the root.
    pub parent: Option<usize>,
    /// The keys of the table's members, followed by any further keys that its descendants need.
    pub keys: Vec<SharedKey>,
    /// How many of `keys` belong to the table's own members.
    pub member_key_count: usize,
    pub members: Vec<SharedTableMember>,
}

/// A key of a shared table.
#[derive(Clone, PartialEq)]
pub struct SharedKey {
    /// The key's value, over the fields of a packet.
    pub expr: Expr,
    pub shape: KeyShape,
}

/// An aggregate that the shared tables compute.
#[derive(Clone, PartialEq)]
pub struct SharedAggregate {
    pub aggregate: Aggregate,
    /// The aggregate's arguments, over the fields of a packet.
    pub arguments: Vec<Expr>,
}

/// An edge that takes its partials from a shared table.
#[derive(Clone)]
pub struct SharedTableMember {
    /// The index of the edge in the plan.
    pub edge: usize,
    /// The bit of the filter mask that stands for the edge's filter.
    pub filter_bit: usize,
    /// The edge's keys, as expressions in which column `i` is key `i` of the table.
    pub keys: Vec<Expr>,
    pub aggregates: Vec<MemberAggregate>,
    /// Whether the partials are merged again in the edge's own table, because that table has far fewer groups.
    pub is_indirect: bool,
}

/// Where a member gets the state of one of its aggregates.
#[derive(Clone)]
pub enum MemberAggregate {
    /// The state is that of the aggregate with this index in [`SharedAggregationPlan::aggregates`].
    Shared(usize),
    /// The aggregate ignores duplicates, and its argument is this expression over the table's keys.
    OfKeys(Aggregate, Expr),
}

impl SharedAggregationPlan {
    /// Returns the members of all the tables.
    pub fn members(&self) -> impl Iterator<Item = &SharedTableMember> {
        self.tables.iter().flat_map(|table| &table.members)
    }
}
