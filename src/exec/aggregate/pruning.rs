//! Reduces the memory of a table of groups, by approximating its heap states or by dropping its lightest groups.
//!
//! A group's *weight* is its row count, or the aggregate that the planner chose. An [`EvictionRule`] decides which
//! groups are dropped. From the first pruning on, a light row with a new key is not given a group either, unless an
//! [`AdmissionFilter`] has seen the key recently. A flood of keys that occur once then hardly enters the table.
//!
//! # The error bound
//!
//! The bound is that of Manku and Motwani's lossy counting. The table has a *bound*, which is the maximum weight that a
//! key without a group can have lost. A new group stores the bound at its creation as its *missing weight*, so its true
//! weight is at most its weight plus its missing weight.
//!
//! - Dropping a group raises the bound to that sum, if the sum is greater.
//! - The filter rejects a key at most once in a generation, so each generation adds the weight of one light row.
//!
//! The groups that existed before the first pruning have a missing weight of 0, so those that survive are exact.

use super::admission::AdmissionFilter;
use super::groups::{Grouper, Groups};
use super::pruned_state::Pruning;
use super::state_arena::StateArena;
use crate::exec::hash_table::{EvictionRank, EvictionRule};
use crate::exec::memory::{Eviction, EvictionScope};
use crate::types::{Quality, hash};

/// A table with fewer groups and fewer bytes is not pruned, because dropping groups would lose much and free little.
const MIN_GROUPS_TO_PRUNE: usize = 32;
const MIN_BYTES_TO_PRUNE: usize = 256 << 10;
/// Under memory pressure, a state with more than twice this many values is reduced to about this many.
const VALUES_AFTER_SHRINKING: usize = 1024;
/// The further steps for a table whose few groups are too large even then, such as groups with hundreds of aggregates.
const VALUES_AFTER_FURTHER_SHRINKING: [usize; 2] = [256, 64];
/// The admission filter gets one byte for this many bytes that the table had when it was first pruned.
const TABLE_BYTES_PER_FILTER_BYTE: usize = 6;

impl Groups {
    /// Returns whether [`Grouper::reduce`] has a chance of freeing memory.
    pub fn is_reducible(&self) -> bool {
        self.len() >= MIN_GROUPS_TO_PRUNE || self.is_mostly_heap_states()
    }

    fn has_few_large_groups(&self) -> bool {
        self.len() < MIN_GROUPS_TO_PRUNE && self.arena.bytes() >= MIN_BYTES_TO_PRUNE
    }

    /// Returns the number of rows that have been denied a group since the last call.
    pub fn take_rejected_rows(&mut self) -> usize {
        self.pruning.as_mut().map_or(0, |pruning| std::mem::take(&mut pruning.rejected_rows))
    }
}

/// How one table is pruned.
pub struct PruningPolicy<W> {
    /// Returns the weight of a group, given its state.
    pub weight_of: W,
    /// Whether a group's weight is its row count, so that an admission filter can be used.
    pub weighs_rows: bool,
    /// The results that a pruning affects, and the quality that they keep if groups are dropped.
    pub scope: EvictionScope,
    pub quality: Quality,
}

impl Grouper {
    /// Frees some of the memory of a window's groups. Returns `None` if nothing could be freed. This moves the groups.
    ///
    /// Where heap states take most of the memory, approximating them is better than losing groups, so that is tried
    /// first.
    pub fn reduce(
        &self,
        groups: &mut Groups,
        policy: PruningPolicy<impl Fn(&[u64], &StateArena) -> u64>,
    ) -> Option<Eviction> {
        if groups.is_mostly_heap_states()
            && let Some(quality) = self.shrink_heap_states(groups)
        {
            return Some(Eviction { scope: policy.scope, quality, rows: 0 });
        }
        if groups.len() < if groups.has_few_large_groups() { 2 } else { MIN_GROUPS_TO_PRUNE } {
            return None;
        }
        let (old_len, old_bytes) = (groups.len(), groups.bytes());
        let old_pruning = groups.pruning.take();
        let rank_of = |state: &[u64], arena: &StateArena| {
            let weight = (policy.weight_of)(state, arena);
            let missing_weight = old_pruning.as_ref().map_or(0, |pruning| pruning.max_missing_weight(state));
            EvictionRank { weight, priority: weight.saturating_add(missing_weight) }
        };

        let mut rule = EvictionRule::new(&groups.table, |state| Some(rank_of(state, &groups.arena)));
        let mut bound = old_pruning.as_ref().map_or(0, |pruning| pruning.bound());
        self.retain(groups, |form, state, arena| {
            let rank = rank_of(state, arena);
            let is_dropped = rule.drops(form, rank);
            bound = bound.max(if is_dropped { rank.priority } else { 0 });
            !is_dropped
        });

        let mut pruning = old_pruning.unwrap_or_else(|| {
            groups.table.add_state_word();
            Box::new(Pruning {
                missing_word: self.state_words,
                base_bound: 0,
                light_weight: 0,
                filter: policy.weighs_rows.then(|| AdmissionFilter::new(old_bytes / TABLE_BYTES_PER_FILTER_BYTE)),
                seed: hash::random_seed(),
                rejected_rows: 0,
            })
        });
        pruning.base_bound = bound;
        pruning.light_weight = rule.light_weight;
        if let Some(filter) = &mut pruning.filter {
            // The budget may have shrunk, and the filter must not take the place of the groups that it protects.
            if filter.bytes() > old_bytes / 2 {
                *filter = AdmissionFilter::new(filter.bytes() / 2);
            }
            filter.swaps = 0;
        }
        groups.pruning = Some(pruning);
        Some(Eviction { scope: policy.scope, quality: policy.quality, rows: old_len - groups.len() })
    }

    /// Replaces every large heap state with an approximation. Returns the quality that remains, or `None` if no state
    /// was large enough.
    pub fn shrink_heap_states(&self, groups: &mut Groups) -> Option<Quality> {
        let further_steps = if groups.has_few_large_groups() { &VALUES_AFTER_FURTHER_SHRINKING[..] } else { &[] };
        let Groups { table, arena, .. } = groups;
        [VALUES_AFTER_SHRINKING].iter().chain(further_steps).find_map(|&kept_values| {
            let quality = table.states_mut().map(|state| self.aggregates.shrink(state, arena, kept_values)).max()?;
            (quality != Quality::Exact).then_some(quality)
        })
    }

    /// Reduces long-lived groups if they may exceed `max_bytes`. Returns `None` if no information was lost. This moves
    /// the groups.
    ///
    /// `weight_of` returns `None` for a group that must not be dropped. No admission filter is used, because a missing
    /// first row would move the start of a session or of a running total.
    pub fn evict_long_lived(
        &self,
        groups: &mut Groups,
        max_bytes: usize,
        weight_of: impl Fn(&[u64]) -> Option<u64>,
    ) -> Option<Eviction> {
        if groups.bytes() <= max_bytes {
            return None;
        }
        let quality = self.shrink_heap_states(groups);
        let old_len = groups.len();
        let rank_of = |state: &[u64]| weight_of(state).map(EvictionRank::from_weight);
        // The target is well below the limit, so that the next eviction is not needed soon.
        while groups.bytes() > max_bytes / 4 * 3 {
            let len_before = groups.len();
            let mut rule = EvictionRule::new(&groups.table, rank_of);
            self.retain(groups, |form, state, _| rank_of(state).is_none_or(|rank| !rule.drops(form, rank)));
            if groups.len() == len_before {
                break;
            }
        }
        match old_len - groups.len() {
            0 => quality.map(|quality| Eviction { scope: EvictionScope::History, quality, rows: 0 }),
            dropped => Some(Eviction::dropped(EvictionScope::History, dropped)),
        }
    }
}
