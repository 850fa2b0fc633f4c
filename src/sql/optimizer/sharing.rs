//! Finds the low-level aggregations that can share their partial tables.
//!
//! [`SharedAggregationPlan`] describes the tables that this pass builds. The pass has three steps:
//!
//! 1. It groups the eligible edges by their windows and their keys. Each group becomes one table.
//! 2. It arranges the tables into trees. A table is fed from the partials of a table with more keys or shorter windows,
//!    if that table already receives all the packets that the other needs. A query with a narrow filter therefore never
//!    forces its short windows on a busier table.
//! 3. It adds each remaining edge to a table as an indirect member, if the table's keys are enough for it.

use std::cmp::Reverse;

use crate::packet::{Source, layer};
use crate::sql::physical::{
    Aggregate, AggregateKind, Edge, Expr, MemberAggregate, Operation, Origin, SharedAggregate, SharedAggregationPlan,
    SharedKey, SharedTable, SharedTableMember, SheddingPlan, Stage, Temporal, position_or_push,
};
use crate::types::Type;

/// The maximum number of distinct filters in a tree. Each filter needs one bit of the filter mask.
const MAX_FILTERS: usize = 60;
/// The maximum number of distinct aggregates in a tree. Every group of a shared table stores all of them.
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
    let builder = TreeBuilder { edges, shedding };
    let candidates: Vec<SharingCandidate> =
        edges.iter().enumerate().filter_map(|(index, edge)| SharingCandidate::new(index, edge, stages)).collect();

    let mut trees: Vec<SharedAggregationPlan> = Vec::new();
    for group in builder.group_by_window_and_keys(&candidates) {
        let with_child = |(index, tree): (usize, &SharedAggregationPlan)| {
            let parent = builder.find_parent(tree, &group)?;
            Some((tree.tables[parent].keys.len(), index, builder.with_table(tree, Some(parent), &group)?))
        };
        match trees.iter().enumerate().filter_map(with_child).min_by_key(|(parent_keys, ..)| *parent_keys) {
            Some((_, index, tree)) => trees[index] = tree,
            None => trees.extend(builder.with_table(&SharedAggregationPlan::default(), None, &group)),
        }
    }

    let has_edge = |tree: &SharedAggregationPlan, edge: usize| tree.members().any(|member| member.edge == edge);
    for candidate in &candidates {
        let own_tree = trees.iter().position(|tree| has_edge(tree, candidate.edge_index));
        if own_tree.is_some_and(|index| trees[index].members().count() > 1) {
            continue;
        }
        let others = trees.iter().enumerate().filter(|(index, _)| Some(*index) != own_tree);
        let extended = others.filter_map(|(index, tree)| Some((index, builder.with_indirect_member(tree, candidate)?)));
        if let Some((index, tree)) = extended.min_by_key(|(_, tree)| tree.tables[0].keys.len()) {
            trees[index] = tree;
            if let Some(own_tree) = own_tree {
                trees.remove(own_tree);
            }
        }
    }
    trees.retain(|tree| tree.members().count() > 1);
    trees
}

/// An edge from the frames into an aggregation that could use a shared table. Its expressions are simplified.
struct SharingCandidate<'a> {
    edge_index: usize,
    edge: &'a Edge,
    keys: Vec<SharedKey>,
    aggregates: Vec<SharedAggregate>,
}

impl<'a> SharingCandidate<'a> {
    /// Returns `None` if the edge cannot use a shared table.
    fn new(edge_index: usize, edge: &'a Edge, stages: &[Stage]) -> Option<SharingCandidate<'a>> {
        if edge.source() != Some(Source::Frames)
            || !edge.sends_partials
            || edge.lateness_window.is_some()
            || edge.is_always_empty()
        {
            return None;
        }
        let Operation::Aggregate(grouping) = &stages[edge.target.stage()?].operation else { return None };

        // The edge's columns are the pane, the keys, and then the arguments of each aggregate.
        let mut columns = edge.columns[1..].iter().map(|column| edge.simplify(column));
        let keys = grouping.keys.iter().filter_map(|&shape| Some(SharedKey { expr: columns.next()?, shape })).collect();
        let mut aggregates = Vec::new();
        for &aggregate in &grouping.aggregates {
            let arguments = columns.by_ref().take(aggregate.kind.argument_count()).collect();
            aggregates.push(SharedAggregate { aggregate, arguments });
        }
        Some(SharingCandidate { edge_index, edge, keys, aggregates })
    }

    /// Keeping a large state in each of the more numerous shared groups would cost more than sharing saves.
    fn has_only_inline_states(&self) -> bool {
        self.aggregates.iter().all(|shared| shared.aggregate.has_inline_state())
    }

    /// Whether the two candidates have the same windows, and the same set of keys in any order.
    fn has_same_groups(&self, other: &SharingCandidate) -> bool {
        let (window, other_window) = (&self.edge.window, &other.edge.window);
        lies_within(window, other_window)
            && lies_within(other_window, window)
            && self.keys.iter().all(|key| other.keys.contains(key))
            && other.keys.iter().all(|key| self.keys.contains(key))
    }
}

/// Whether each of the `inner` windows is certain to lie within one of the `outer` windows.
fn lies_within(inner: &Temporal, outer: &Temporal) -> bool {
    inner == outer
        || inner.aligned_period_ns().zip(outer.aligned_period_ns()).is_some_and(|(inner, outer)| outer % inner == 0)
}

/// Returns the index in a tree of the aggregate that has the same partial state. A new aggregate is added.
fn register_aggregate(tree: &mut SharedAggregationPlan, shared: &SharedAggregate) -> usize {
    // These properties do not affect the partial state.
    let aggregate = Aggregate { name: "", result_type: Type::Integer, is_running: false, ..shared.aggregate };
    // The state of `avg(len)` also serves `sum(len)`.
    let as_sum = |aggregate: Aggregate| match aggregate.kind {
        AggregateKind::Average => Aggregate { kind: AggregateKind::Sum, ..aggregate },
        _ => aggregate,
    };
    let is_same =
        |other: &SharedAggregate| as_sum(other.aggregate) == as_sum(aggregate) && other.arguments == shared.arguments;
    let Some(index) = tree.aggregates.iter().position(is_same) else {
        tree.aggregates.push(SharedAggregate { aggregate, arguments: shared.arguments.clone() });
        return tree.aggregates.len() - 1;
    };
    if aggregate.kind == AggregateKind::Average {
        tree.aggregates[index].aggregate = aggregate;
    }
    index
}

fn within_limits(tree: SharedAggregationPlan) -> Option<SharedAggregationPlan> {
    (tree.filter_edges.len() <= MAX_FILTERS && tree.aggregates.len() <= MAX_AGGREGATES).then_some(tree)
}

struct TreeBuilder<'a> {
    edges: &'a [Edge],
    shedding: &'a SheddingPlan,
}

impl TreeBuilder<'_> {
    /// Returns the bit of the filter mask for a candidate's filter. A new filter is given the next free bit.
    fn register_filter(&self, tree: &mut SharedAggregationPlan, candidate: &SharingCandidate) -> usize {
        let class_of = |edge_index: usize| self.shedding.edges[edge_index].class;
        let is_same = |&edge_index: &usize| {
            let edge = &self.edges[edge_index];
            class_of(edge_index) == class_of(candidate.edge_index)
                && accepts_superset(edge, candidate.edge)
                && accepts_superset(candidate.edge, edge)
        };
        tree.filter_edges
            .iter()
            .position(is_same)
            .unwrap_or_else(|| position_or_push(&mut tree.filter_edges, candidate.edge_index))
    }

    /// Groups the candidates that can have a table together. The groups with the most wide keys come first, then those
    /// with the shortest windows, and then those with the most keys, so that each group comes after the groups that
    /// could feed it.
    fn group_by_window_and_keys<'c>(
        &self,
        candidates: &'c [SharingCandidate<'c>],
    ) -> Vec<Vec<&'c SharingCandidate<'c>>> {
        // Each group comes with its filters and its aggregates so far.
        let mut groups: Vec<(Vec<&SharingCandidate>, SharedAggregationPlan)> = Vec::new();
        for candidate in candidates.iter().filter(|candidate| candidate.has_only_inline_states()) {
            let usage_with = |usage: &SharedAggregationPlan| {
                let mut usage = usage.clone();
                self.register_filter(&mut usage, candidate);
                for aggregate in &candidate.aggregates {
                    register_aggregate(&mut usage, aggregate);
                }
                within_limits(usage)
            };
            let mut similar = groups.iter_mut().filter(|(group, _)| group[0].has_same_groups(candidate));
            if let Some((new_usage, (group, usage))) = similar.find_map(|entry| Some((usage_with(&entry.1)?, entry))) {
                group.push(candidate);
                *usage = new_usage;
            } else {
                groups.extend(usage_with(&SharedAggregationPlan::default()).map(|usage| (vec![candidate], usage)));
            }
        }
        let mut groups: Vec<_> = groups.into_iter().map(|(group, _)| group).collect();
        groups.sort_by_cached_key(|group| {
            let keys = &group[0].keys;
            (
                Reverse(keys.iter().filter(|key| !is_narrow(key)).count()),
                group[0].edge.window.window_ns(),
                Reverse(keys.len()),
            )
        });
        groups
    }

    /// Whether a table receives every packet that a candidate needs, in windows that lie within the candidate's windows.
    fn covers(&self, table: &SharedTable, candidate: &SharingCandidate) -> bool {
        lies_within(&table.window, &candidate.edge.window)
            && table.members.iter().any(|member| accepts_superset(&self.edges[member.edge], candidate.edge))
    }

    /// Returns the index of the last table in a tree that can feed the group.
    ///
    /// The parent must have all the group's wide keys. The parent and its ancestors take on any narrow keys that they
    /// lack, up to [`MAX_EXTRA_KEY_BITS`] in the root.
    fn find_parent(&self, tree: &SharedAggregationPlan, group: &[&SharingCandidate]) -> Option<usize> {
        let keys = &group[0].keys;
        let root = &tree.tables[0];
        let existing_extra_keys = &root.keys[root.member_key_count..];
        let new_extra_keys = keys.iter().filter(|key| !root.keys.contains(key));
        let extra_key_bits: u32 = new_extra_keys.chain(existing_extra_keys).map(|key| u32::from(key.shape.bits)).sum();
        if extra_key_bits > MAX_EXTRA_KEY_BITS {
            return None;
        }
        tree.tables.iter().rposition(|table| {
            keys.iter().all(|key| is_narrow(key) || table.keys.contains(key))
                && group.iter().all(|candidate| self.covers(table, candidate))
        })
    }

    /// Returns a tree with one more table, for a group of candidates, or `None` if that tree exceeds a limit. The
    /// table's keys are added to all its ancestors.
    fn with_table(
        &self,
        tree: &SharedAggregationPlan,
        parent: Option<usize>,
        group: &[&SharingCandidate],
    ) -> Option<SharedAggregationPlan> {
        let mut tree = tree.clone();
        let (mut keys, mut members) = (Vec::new(), Vec::new());
        for candidate in group {
            let key_column = |key: &SharedKey| Expr::column(position_or_push(&mut keys, key.clone()), key.shape.ty);
            members.push(SharedTableMember {
                edge: candidate.edge_index,
                filter_bit: self.register_filter(&mut tree, candidate),
                keys: candidate.keys.iter().map(key_column).collect(),
                aggregates: candidate
                    .aggregates
                    .iter()
                    .map(|shared| MemberAggregate::Shared(register_aggregate(&mut tree, shared)))
                    .collect(),
                is_indirect: false,
            });
        }

        let mut next_ancestor = parent;
        while let Some(index) = next_ancestor {
            let ancestor = &mut tree.tables[index];
            for key in &keys {
                position_or_push(&mut ancestor.keys, key.clone());
            }
            next_ancestor = ancestor.parent;
        }
        let window = group[0].edge.window.clone();
        tree.tables.push(SharedTable { window, parent, member_key_count: keys.len(), keys, members });
        within_limits(tree)
    }

    /// Returns a tree in which the candidate is an indirect member of the last table that can serve it, if there is one.
    fn with_indirect_member(
        &self,
        tree: &SharedAggregationPlan,
        candidate: &SharingCandidate,
    ) -> Option<SharedAggregationPlan> {
        // A child can get any further rows from its parent, and has fewer partials to pass on.
        let is_fed = |table: &SharedTable| {
            let mut ancestry = std::iter::successors(Some(table), |table| Some(&tree.tables[table.parent?]));
            lies_within(&table.window, &candidate.edge.window) && ancestry.any(|table| self.covers(table, candidate))
        };
        tree.tables.iter().enumerate().rev().filter(|(_, table)| is_fed(table)).find_map(|(index, table)| {
            let key_column = |(index, key): (usize, &SharedKey)| (key.expr.clone(), Expr::column(index, key.shape.ty));
            let table_keys: Vec<(Expr, Expr)> = table.keys.iter().enumerate().map(key_column).collect();
            let over_keys = |expr: &Expr| expr.in_terms_of(&table_keys).ok();
            let keys = candidate.keys.iter().map(|key| over_keys(&key.expr)).collect::<Option<_>>()?;

            let mut tree = tree.clone();
            let source_of = |shared: &SharedAggregate| match shared.aggregate {
                aggregate if aggregate.has_inline_state() => {
                    Some(MemberAggregate::Shared(register_aggregate(&mut tree, shared)))
                }
                aggregate if aggregate.kind.ignores_duplicates() => {
                    Some(MemberAggregate::OfKeys(aggregate, over_keys(&shared.arguments[0])?))
                }
                _ => None,
            };
            let aggregates = candidate.aggregates.iter().map(source_of).collect::<Option<_>>()?;
            let filter_bit = self.register_filter(&mut tree, candidate);
            let member =
                SharedTableMember { edge: candidate.edge_index, filter_bit, keys, aggregates, is_indirect: true };
            tree.tables[index].members.push(member);
            within_limits(tree)
        })
    }
}

fn is_narrow(key: &SharedKey) -> bool {
    key.shape.bits <= NARROW_KEY_BITS && !key.shape.ty.may_hold_bytes()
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
