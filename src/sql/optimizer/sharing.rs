//! Finds the aggregations of packets that can share their partial tables.
//!
//! Those with the same window and keys, which are shed alike, share one table, in which a further key, the *class*, has a bit for
//! each of their filters that a packet passes. A coarser grouping is fed from a finer one's partials, if
//! that takes all of its packets anyway. Only the workers know of this, so no stage's state depends on it.

use crate::packet::{Source, layer};
use crate::sql::physical::{
    Aggregate, AggregateKind, Edge, Expr, KeyShape, Member, Operation, Origin, SharedAggregationPlan, SharedTable,
    Shedding, Stage, Target, position_or_push,
};
use crate::types::Type;

const MAX_CLASSES: usize = 60;
/// Every group of a family has the state of all its aggregates.
const MAX_AGGREGATES: usize = 8;
/// Keys of so few bits add few groups, so a finer table can take them on for a coarser one: up to twice that in all.
const SMALL_KEY_BITS: u8 = 8;

struct Candidate<'a> {
    number: usize,
    edge: &'a Edge,
    keys: Vec<(Expr, KeyShape)>,
    aggregates: Vec<(Aggregate, Vec<Expr>)>,
}

fn is_small((_, shape): &(Expr, KeyShape)) -> bool {
    shape.bits <= SMALL_KEY_BITS && !shape.ty.may_be_long()
}

fn has_same_filter(a: &Edge, b: &Edge) -> bool {
    takes_all_of(a, b) && takes_all_of(b, a)
}

fn takes_all_of(wider: &Edge, other: &Edge) -> bool {
    let (Origin::Packets(own), Origin::Packets(others)) = (wider.origin, other.origin) else { return false };
    let has_stream =
        own == others || own.layers == layer::FRAME || (own.layers == layer::IP && others.layers != layer::FRAME);
    has_stream && wider.filter.iter().all(|condition| other.filter.contains(condition))
}

impl<'a> Candidate<'a> {
    fn of(number: usize, edge: &'a Edge, stages: &[Stage]) -> Option<Candidate<'a>> {
        use AggregateKind::{Average, Sum};
        let (Some(Source::Frames), Target::Stage { stage, .. }) = (edge.source(), edge.target) else { return None };
        let Operation::Aggregate(grouping) = &stages[stage].operation else { return None };
        let mut columns = edge.columns[1..].iter().cloned();
        let keys = grouping.keys.iter().filter_map(|&shape| Some((columns.next()?, shape))).collect();
        // An average's partial is that of the sum.
        let state_of = |aggregate: &Aggregate| Aggregate {
            name: "",
            kind: if aggregate.kind == Average { Sum } else { aggregate.kind },
            result: Type::Integer,
            is_running: false,
            ..*aggregate
        };
        let aggregates = grouping
            .aggregates
            .iter()
            .map(|aggregate| (state_of(aggregate), columns.by_ref().take(aggregate.kind.arguments()).collect()));
        // A large state in each of the finer groups would cost more than sharing saves.
        let can_share = edge.combines && edge.admits.is_none() && grouping.aggregates.iter().all(Aggregate::is_small);
        can_share.then(|| Candidate { number, edge, keys, aggregates: aggregates.collect() })
    }
}

/// The families that have more than one member.
pub fn find(stages: &[Stage], edges: &[Edge], shedding: &Shedding) -> Vec<SharedAggregationPlan> {
    let is_alike = |a: &Candidate, b: &Candidate| {
        a.edge.window == b.edge.window && shedding.passages[a.number].class == shedding.passages[b.number].class
    };
    let mut pools: Vec<(SharedAggregationPlan, Vec<Candidate>)> = Vec::new();
    for candidate in edges.iter().enumerate().filter_map(|(number, edge)| Candidate::of(number, edge, stages)) {
        let with = |pool: &SharedAggregationPlan| {
            let mut pool = SharedAggregationPlan { tables: Vec::new(), ..pool.clone() };
            pool.enrol(&candidate, edges);
            (pool.classes.len() <= MAX_CLASSES && pool.aggregates.len() <= MAX_AGGREGATES).then_some(pool)
        };
        let fitting = pools
            .iter_mut()
            .filter(|(_, all)| is_alike(&all[0], &candidate))
            .find_map(|pool| Some((with(&pool.0)?, pool)));
        match fitting {
            Some((grown, (pool, all))) => {
                *pool = grown;
                all.push(candidate);
            }
            None => pools.extend(with(&SharedAggregationPlan::default()).map(|pool| (pool, vec![candidate]))),
        }
    }
    let families = pools.into_iter().flat_map(|(_, candidates)| arrange(candidates, edges));
    families.filter(|family| family.members().count() > 1).collect()
}

/// Groups edges by their keys, and hangs each group from the coarsest table that can feed it.
fn arrange(candidates: Vec<Candidate>, edges: &[Edge]) -> Vec<SharedAggregationPlan> {
    let mut groups: Vec<Vec<Candidate>> = Vec::new();
    for candidate in candidates {
        let has_keys_of = |a: &Candidate, b: &Candidate| b.keys.iter().all(|key| a.keys.contains(key));
        match groups.iter_mut().find(|group| has_keys_of(&group[0], &candidate) && has_keys_of(&candidate, &group[0])) {
            Some(group) => group.push(candidate),
            None => groups.push(vec![candidate]),
        }
    }
    groups.sort_by_key(|group| {
        std::cmp::Reverse((group[0].keys.iter().filter(|key| !is_small(key)).count(), group[0].keys.len()))
    });
    let mut families: Vec<SharedAggregationPlan> = Vec::new();
    for group in groups {
        let parents =
            families.iter().enumerate().filter_map(|(at, family)| Some((at, family.parent_for(&group, edges)?)));
        let (at, parent) = match parents.min_by_key(|&(at, parent)| families[at].tables[parent].keys.len()) {
            Some((at, parent)) => (at, Some(parent)),
            None => (families.len(), None),
        };
        families.resize_with(families.len().max(at + 1), SharedAggregationPlan::default);
        families[at].add_table(parent, &group, edges);
    }
    families
}

impl SharedAggregationPlan {
    /// Gives its class, and the places of its aggregates.
    fn enrol(&mut self, candidate: &Candidate, edges: &[Edge]) -> (usize, Vec<usize>) {
        let class =
            self.classes.iter().position(|&known| has_same_filter(&edges[known], candidate.edge)).unwrap_or_else(
                || {
                    self.classes.push(candidate.number);
                    self.classes.len() - 1
                },
            );
        (class, candidate.aggregates.iter().map(|call| position_or_push(&mut self.aggregates, call.clone())).collect())
    }

    fn parent_for(&self, group: &[Candidate], edges: &[Edge]) -> Option<usize> {
        let (keys, root) = (&group[0].keys, &self.tables[0]);
        let added = keys.iter().filter(|key| !root.keys.contains(key)).chain(&root.keys[root.own_keys..]);
        let has_room = added.map(|(_, shape)| u32::from(shape.bits)).sum::<u32>() <= 2 * u32::from(SMALL_KEY_BITS);
        self.tables.iter().rposition(|table| {
            let takes = |candidate: &Candidate| {
                table.members.iter().any(|member| takes_all_of(&edges[member.edge], candidate.edge))
            };
            has_room && keys.iter().all(|key| is_small(key) || table.keys.contains(key)) && group.iter().all(takes)
        })
    }

    fn add_table(&mut self, parent: Option<usize>, group: &[Candidate], edges: &[Edge]) {
        let mut table = SharedTable { parent, ..SharedTable::default() };
        for candidate in group {
            let (class, aggregates) = self.enrol(candidate, edges);
            let keys = candidate.keys.iter().map(|key| position_or_push(&mut table.keys, key.clone())).collect();
            table.members.push(Member { edge: candidate.number, class, keys, aggregates });
        }
        let mut above = parent;
        while let Some(ancestor) = above.map(|at| &mut self.tables[at]) {
            table.keys.iter().for_each(|key| _ = position_or_push(&mut ancestor.keys, key.clone()));
            above = ancestor.parent;
        }
        self.tables.push(SharedTable { own_keys: table.keys.len(), ..table });
    }
}
