//! Finds the low-level aggregations that can share their partial tables.
//!
//! [`SharedAggregationPlan`] describes the tables that this pass builds. The pass has three steps:
//!
//! 1. It sorts the eligible edges into *pools*. The edges of a pool have the same window and are sampled alike.
//! 2. It groups the edges of each pool by their keys. Each group becomes one table.
//! 3. It arranges the tables into trees. A table with fewer keys is fed from the partials of a table with more keys, if
//!    that table already receives all the packets that the smaller table needs.

use std::cmp::Reverse;

use crate::packet::{Source, layer};
use crate::sql::physical::{
    Aggregate, AggregateKind, Edge, Operation, Origin, SharedAggregate, SharedAggregationPlan, SharedKey, SharedTable,
    SharedTableMember, SheddingPlan, Stage, position_or_push,
};
use crate::types::Type;

/// The maximum number of distinct filters in a pool. Each filter needs one bit of the filter mask.
const MAX_FILTERS: usize = 60;
/// The maximum number of distinct aggregates in a pool. Every group of a shared table stores all of them.
const MAX_AGGREGATES: usize = 8;
/// A key with at most this many bits adds few groups to a table. A table can therefore take on such a key in order to
/// feed a child table that needs it.
const NARROW_KEY_BITS: u8 = 8;
/// The maximum total width of the keys that a root table takes on for its descendants.
const MAX_EXTRA_KEY_BITS: u32 = 2 * NARROW_KEY_BITS as u32;

/// Returns the trees of shared tables that serve more than one edge.
pub fn find_shared_aggregations(
    stages: &[Stage],
    edges: &[Edge],
    shedding: &SheddingPlan,
) -> Vec<SharedAggregationPlan> {
    let mut pools: Vec<SharingPool> = Vec::new();
    for (edge_index, edge) in edges.iter().enumerate() {
        if let Some(candidate) = SharingCandidate::new(edge_index, edge, stages) {
            add_to_pools(&mut pools, candidate, edges, shedding);
        }
    }
    let trees = pools.into_iter().flat_map(|pool| arrange_tables(group_by_keys(pool.candidates), edges));
    trees.filter(|tree| tree.members().count() > 1).collect()
}

/// An edge from the frames into an aggregation that could use a shared table.
struct SharingCandidate<'a> {
    edge_index: usize,
    edge: &'a Edge,
    keys: Vec<SharedKey>,
    /// The aggregates in the form that [`partial_state_of`] returns.
    aggregates: Vec<SharedAggregate>,
}

impl<'a> SharingCandidate<'a> {
    /// Returns `None` if the edge cannot use a shared table.
    fn new(edge_index: usize, edge: &'a Edge, stages: &[Stage]) -> Option<SharingCandidate<'a>> {
        if edge.source() != Some(Source::Frames) || !edge.sends_partials || edge.lateness_window.is_some() {
            return None;
        }
        let Operation::Aggregate(grouping) = &stages[edge.target.stage()?].operation else { return None };
        // Keeping a large state in each of the more numerous shared groups would cost more than sharing saves.
        if !grouping.aggregates.iter().all(Aggregate::has_inline_state) {
            return None;
        }

        // The edge's columns are the pane, the keys, and then the arguments of each aggregate.
        let mut columns = edge.columns[1..].iter().cloned();
        let keys = grouping.keys.iter().filter_map(|&shape| Some(SharedKey { expr: columns.next()?, shape })).collect();
        let mut aggregates = Vec::new();
        for aggregate in &grouping.aggregates {
            let arguments = columns.by_ref().take(aggregate.kind.argument_count()).collect();
            aggregates.push(SharedAggregate { aggregate: partial_state_of(aggregate), arguments });
        }
        Some(SharingCandidate { edge_index, edge, keys, aggregates })
    }

    /// Whether the two candidates have the same set of keys, in any order.
    fn has_same_keys(&self, other: &SharingCandidate) -> bool {
        self.keys.iter().all(|key| other.keys.contains(key)) && other.keys.iter().all(|key| self.keys.contains(key))
    }
}

/// Clears the properties of an aggregate that do not affect its partial state, so that aggregates with the same state
/// compare as equal. For example, `avg(len)` has the same partial state as `sum(len)`.
fn partial_state_of(aggregate: &Aggregate) -> Aggregate {
    Aggregate {
        name: "",
        kind: if aggregate.kind == AggregateKind::Average { AggregateKind::Sum } else { aggregate.kind },
        result_type: Type::Integer,
        is_running: false,
        ..*aggregate
    }
}

/// Candidates that have the same window and the same sampling class, and that together stay within the limits.
struct SharingPool<'a> {
    candidates: Vec<SharingCandidate<'a>>,
    /// The distinct filters and aggregates of the candidates. This plan has no tables, and serves only for counting.
    usage: SharedAggregationPlan,
}

/// Adds a candidate to the first suitable pool that has room, or else to a new pool. A candidate that exceeds the
/// limits on its own is not shared.
fn add_to_pools<'a>(
    pools: &mut Vec<SharingPool<'a>>,
    candidate: SharingCandidate<'a>,
    edges: &[Edge],
    shedding: &SheddingPlan,
) {
    let sampling_class = |candidate: &SharingCandidate| shedding.edges[candidate.edge_index].class;
    for pool in pools.iter_mut() {
        let first = &pool.candidates[0];
        if first.edge.window == candidate.edge.window
            && sampling_class(first) == sampling_class(&candidate)
            && let Some(usage) = usage_with(pool.usage.clone(), &candidate, edges)
        {
            pool.usage = usage;
            pool.candidates.push(candidate);
            return;
        }
    }
    if let Some(usage) = usage_with(SharedAggregationPlan::default(), &candidate, edges) {
        pools.push(SharingPool { candidates: vec![candidate], usage });
    }
}

/// Adds a candidate's filter and aggregates to the usage of a pool. Returns `None` if the result exceeds a limit.
fn usage_with(
    mut usage: SharedAggregationPlan,
    candidate: &SharingCandidate,
    edges: &[Edge],
) -> Option<SharedAggregationPlan> {
    register_filter(&mut usage, candidate, edges);
    register_aggregates(&mut usage, candidate);
    (usage.filter_edges.len() <= MAX_FILTERS && usage.aggregates.len() <= MAX_AGGREGATES).then_some(usage)
}

/// Returns the bit of the filter mask for a candidate's filter. A new filter is given the next free bit.
fn register_filter(tree: &mut SharedAggregationPlan, candidate: &SharingCandidate, edges: &[Edge]) -> usize {
    if let Some(bit) = tree.filter_edges.iter().position(|&edge| has_same_filter(&edges[edge], candidate.edge)) {
        return bit;
    }
    tree.filter_edges.push(candidate.edge_index);
    tree.filter_edges.len() - 1
}

/// Returns the index of each of a candidate's aggregates in the tree. The aggregates that are new are added.
fn register_aggregates(tree: &mut SharedAggregationPlan, candidate: &SharingCandidate) -> Vec<usize> {
    candidate.aggregates.iter().map(|aggregate| position_or_push(&mut tree.aggregates, aggregate.clone())).collect()
}

/// Groups the candidates that have the same keys. The groups with the most wide keys come first, and then those with
/// the most keys, so that each group comes after the groups that could feed it.
fn group_by_keys(candidates: Vec<SharingCandidate>) -> Vec<Vec<SharingCandidate>> {
    let mut groups: Vec<Vec<SharingCandidate>> = Vec::new();
    for candidate in candidates {
        match groups.iter_mut().find(|group| group[0].has_same_keys(&candidate)) {
            Some(group) => group.push(candidate),
            None => groups.push(vec![candidate]),
        }
    }
    groups.sort_by_key(|group| {
        let keys = &group[0].keys;
        let wide_keys = keys.iter().filter(|key| !is_narrow(key)).count();
        Reverse((wide_keys, keys.len()))
    });
    groups
}

/// Creates a table for each group, as a child of the table with the fewest keys that can feed it. A group that no table
/// can feed becomes the root of a new tree.
fn arrange_tables(groups: Vec<Vec<SharingCandidate>>, edges: &[Edge]) -> Vec<SharedAggregationPlan> {
    let mut trees: Vec<SharedAggregationPlan> = Vec::new();
    for group in groups {
        let best_parent = trees
            .iter_mut()
            .filter_map(|tree| find_parent(tree, &group, edges).map(|parent| (tree, parent)))
            .min_by_key(|(tree, parent)| tree.tables[*parent].keys.len());
        if let Some((tree, parent)) = best_parent {
            add_table(tree, Some(parent), &group, edges);
        } else {
            let mut tree = SharedAggregationPlan::default();
            add_table(&mut tree, None, &group, edges);
            trees.push(tree);
        }
    }
    trees
}

/// Returns the index of the last table in a tree that can feed the group.
///
/// The parent must have all the group's wide keys, and must receive every packet that the group needs. The parent and
/// its ancestors take on any narrow keys that they lack, up to [`MAX_EXTRA_KEY_BITS`] in the root.
fn find_parent(tree: &SharedAggregationPlan, group: &[SharingCandidate], edges: &[Edge]) -> Option<usize> {
    let keys = &group[0].keys;
    let root = &tree.tables[0];
    let existing_extra_keys = &root.keys[root.member_key_count..];
    let new_extra_keys = keys.iter().filter(|key| !root.keys.contains(key));
    let extra_key_bits: u32 = new_extra_keys.chain(existing_extra_keys).map(|key| u32::from(key.shape.bits)).sum();
    if extra_key_bits > MAX_EXTRA_KEY_BITS {
        return None;
    }
    tree.tables.iter().rposition(|table| {
        let receives_packets_of = |candidate: &SharingCandidate| {
            table.members.iter().any(|member| accepts_superset(&edges[member.edge], candidate.edge))
        };
        keys.iter().all(|key| is_narrow(key) || table.keys.contains(key)) && group.iter().all(receives_packets_of)
    })
}

/// Adds a table for a group of candidates to a tree, and adds the table's keys to all its ancestors.
fn add_table(tree: &mut SharedAggregationPlan, parent: Option<usize>, group: &[SharingCandidate], edges: &[Edge]) {
    let mut table = SharedTable { parent, ..SharedTable::default() };
    for candidate in group {
        table.members.push(SharedTableMember {
            edge: candidate.edge_index,
            filter_bit: register_filter(tree, candidate, edges),
            key_indexes: candidate.keys.iter().map(|key| position_or_push(&mut table.keys, key.clone())).collect(),
            aggregate_indexes: register_aggregates(tree, candidate),
        });
    }
    table.member_key_count = table.keys.len();

    let mut next_ancestor = parent;
    while let Some(index) = next_ancestor {
        let ancestor = &mut tree.tables[index];
        for key in &table.keys {
            position_or_push(&mut ancestor.keys, key.clone());
        }
        next_ancestor = ancestor.parent;
    }
    tree.tables.push(table);
}

fn is_narrow(key: &SharedKey) -> bool {
    key.shape.bits <= NARROW_KEY_BITS && !key.shape.ty.may_hold_bytes()
}

fn has_same_filter(first: &Edge, second: &Edge) -> bool {
    accepts_superset(first, second) && accepts_superset(second, first)
}

/// Whether `wider` is certain to accept every packet that `narrower` accepts. The stream of `wider` must contain the
/// stream of `narrower`, and its conditions must be a subset of the conditions of `narrower`.
fn accepts_superset(wider: &Edge, narrower: &Edge) -> bool {
    let (Origin::Stream(wider_stream), Origin::Stream(narrower_stream)) = (wider.origin, narrower.origin) else {
        return false;
    };
    let contains_stream = wider_stream == narrower_stream
        || wider_stream.layers == layer::FRAME
        || (wider_stream.layers == layer::IP && narrower_stream.layers != layer::FRAME);
    contains_stream && wider.filter.iter().all(|condition| narrower.filter.contains(condition))
}
