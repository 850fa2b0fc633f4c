//! Reduces the memory of one window of a GROUP BY, by approximating its heap states or by dropping its lightest groups.
//!
//! Groups are dropped by the method of Misra and Gries. A group's *weight* is its row count, or the aggregate that the
//! planner chose. Its *residual* is its weight minus the *deduction* that earlier prunings have made from it. Each
//! pruning takes the median residual as its threshold, drops every group at or below the threshold, and adds the
//! threshold to the deduction of each survivor. The aggregates of the survivors are not changed.
//!
//! A key that was dropped and then reappears has lost at most the thresholds of the prunings that it did not survive.
//! Its true weight is therefore at most its weight, plus the sum of all thresholds, minus its deduction.
//!
//! For example, five groups have the weights 10, 6, 3, 2 and 1. The threshold is 3, so the groups of 10 and 6 survive,
//! each with a deduction of 3. They are missing at most 3 - 3 = 0, and are exact. A group that is created afterwards
//! has a deduction of 0, so it may be missing up to 3.

use super::aggregates::Aggregates;
use super::state_arena::StateArena;
use super::window_table::WindowTable;
use crate::exec::hash_table::Prober;
use crate::exec::memory::{Eviction, EvictionScope};
use crate::types::{Batch, Quality, Type};

/// A window with fewer groups is not pruned, because dropping half of them would lose much and free little.
const MIN_GROUPS_TO_PRUNE: usize = 32;

/// The settings of pruning for one stage.
#[derive(Clone, Copy)]
pub struct PruningPolicy {
    /// The index of the aggregate that is a group's weight, or `None` to use the row count.
    pub weight_aggregate: Option<usize>,
    /// The quality of the results of a window that has been pruned.
    pub quality: Quality,
}

impl Default for PruningPolicy {
    fn default() -> PruningPolicy {
        PruningPolicy { weight_aggregate: None, quality: Quality::LowerBound }
    }
}

/// Returns whether [`Pruner::reduce`] has a chance of freeing memory in this window.
pub fn is_reducible(window: &WindowTable) -> bool {
    window.group_count >= MIN_GROUPS_TO_PRUNE || window.is_mostly_heap_states()
}

/// Returns the index of the word that holds a group's deduction in a pruned table. It follows the aggregates' words.
pub fn deduction_word(aggregates: &Aggregates) -> usize {
    aggregates.state_words()
}

/// The parts of a GROUP BY operator that are needed to rebuild one of its windows.
pub struct Pruner<'a> {
    pub prober: &'a mut Prober,
    pub aggregates: &'a Aggregates,
    pub policy: PruningPolicy,
    pub batch_rows: usize,
}

impl Pruner<'_> {
    /// Frees some of a window's memory. Returns `None` if nothing could be freed.
    ///
    /// Where heap states take most of the memory, approximating them is better than losing groups, so that is tried
    /// first.
    pub fn reduce(&mut self, window: &mut WindowTable) -> Option<Eviction> {
        if window.is_mostly_heap_states()
            && let Some(eviction) = self.shrink_heap_states(window)
        {
            return Some(eviction);
        }
        self.drop_light_groups(window)
    }

    /// Replaces every large heap state with an approximation. Returns `None` if no state was large enough.
    fn shrink_heap_states(&self, window: &mut WindowTable) -> Option<Eviction> {
        let quality = window.table.states().map(|state| self.aggregates.shrink(state, &mut window.arena)).max()?;
        (quality != Quality::Exact).then_some(Eviction { scope: EvictionScope::Pane(window.value), quality, rows: 0 })
    }

    /// Drops the lighter half of the groups. Returns `None` if the window has too few groups.
    ///
    /// Neither a table nor an arena supports removal, so the survivors are written out as partials, a batch at a time,
    /// and merged into a new table.
    fn drop_light_groups(&mut self, window: &mut WindowTable) -> Option<Eviction> {
        let aggregates = self.aggregates;
        let weight_aggregate = self.policy.weight_aggregate;
        let deduction_word = deduction_word(aggregates);
        let was_pruned = window.is_pruned();
        let deduction = |state: &[u64]| if was_pruned { state[deduction_word] } else { 0 };
        let residual =
            |state: &[u64]| aggregates.eviction_weight(weight_aggregate, state).saturating_sub(deduction(state));
        let threshold = pruning_threshold(window.table.states().map(residual).collect())?;

        let key_count = self.prober.layout.column_count();
        let column_types: Vec<Type> =
            self.prober.layout.types().chain(aggregates.partial_types.iter().copied()).collect();
        let mut new_table = self.prober.new_table(deduction_word + 1);
        let mut new_arena = StateArena::default();
        let mut partials = Batch::default();
        while window.table.len() > 0 {
            partials.reset(column_types.iter().copied());
            let (key_columns, state_columns) = partials.columns.split_at_mut(key_count);
            let mut surviving_rows = Vec::new();
            let mut new_deductions = Vec::new();
            self.prober.drain(&mut window.table, self.batch_rows, key_columns, |words, state_offsets| {
                aggregates.write_partials(words, state_offsets, &window.arena, state_columns);
                for (row, &offset) in state_offsets.iter().enumerate() {
                    let state = &words[offset..];
                    if residual(state) > threshold {
                        surviving_rows.push(row as u32);
                    }
                    new_deductions.push(deduction(state).saturating_add(threshold));
                }
            });

            let columns = partials.column_refs();
            let (key_columns, state_columns) = columns.split_at(key_count);
            self.prober.insert(&mut new_table, key_columns, &surviving_rows, 1, |mut probed| {
                aggregates.merge(&mut probed, state_columns, &mut new_arena);
                probed.for_each_state(deduction_word, |row, [deduction]| *deduction = new_deductions[row]);
            });
        }

        let dropped_groups = window.group_count - new_table.len();
        window.group_count = new_table.len();
        window.table = new_table;
        window.arena = new_arena;
        window.pruned_weight = Some(window.pruned_weight.unwrap_or(0).saturating_add(threshold));
        Some(Eviction { scope: EvictionScope::Pane(window.value), quality: self.policy.quality, rows: dropped_groups })
    }
}

/// Returns the median of the residuals, or `None` if there are too few groups to prune.
fn pruning_threshold(mut residuals: Vec<u64>) -> Option<u64> {
    if residuals.len() < MIN_GROUPS_TO_PRUNE {
        return None;
    }
    let middle = residuals.len() / 2;
    let (_, median, _) = residuals.select_nth_unstable(middle);
    Some(*median)
}
