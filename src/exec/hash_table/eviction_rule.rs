//! Chooses the groups that a table drops when memory is short, so that a flood cannot push out a key that is growing.
//!
//! A group's *weight* is normally its number of rows. A flood from spoofed addresses fills a table with *light* groups,
//! which are no heavier than a typical new group. The rule drops only light groups, oldest first, as long as they are a
//! fair part of the table. A scanner that sends one packet a second is therefore safe from its second packet on,
//! however many single packets arrive around it.
//!
//! If the table is nearly full of heavier groups, those groups are the cause of the shortage. The rule then also drops
//! the groups with the lowest *priority*, which the caller defines.

use super::group_table::{FORMS, GroupTable};

/// The number of groups from which each threshold is estimated.
const SAMPLE_LEN: usize = 512;
/// Only light groups are dropped if at least one group in this many is light.
const MAX_GROUPS_PER_LIGHT_GROUP: usize = 6;
/// Otherwise, one group in this many is dropped.
const GROUPS_PER_DROPPED_GROUP: usize = 4;

/// The measurements by which a group is judged.
#[derive(Clone, Copy)]
pub struct EvictionRank {
    pub weight: u64,
    pub priority: u64,
}

impl EvictionRank {
    /// Returns the rank of a group whose priority is its weight.
    pub fn from_weight(weight: u64) -> EvictionRank {
        EvictionRank { weight, priority: weight }
    }
}

/// The decision for one pass over a table. It drops between an eighth and a half of the groups.
pub struct EvictionRule {
    /// A group of at most this weight is light.
    pub light_weight: u64,
    /// For each key form, the number of light groups that are still to be dropped.
    light_to_drop: [usize; FORMS],
    /// The number of other groups that are still to be dropped, and the highest priority that they may have.
    others_to_drop: usize,
    max_dropped_priority: u64,
}

/// Returns the value that `numerator / denominator` of `values` are below, or 0 if there are no values.
fn quantile(mut values: Vec<u64>, numerator: usize, denominator: usize) -> u64 {
    let Some(last) = values.len().checked_sub(1) else { return 0 };
    let position = (values.len() * numerator / denominator.max(1)).min(last);
    *values.select_nth_unstable(position).1
}

impl EvictionRule {
    /// Examines a table. `rank_of` takes a group's state, and returns `None` for a group that is not to be judged.
    pub fn new(table: &GroupTable, rank_of: impl Fn(&[u64]) -> Option<EvictionRank>) -> EvictionRule {
        let step = table.len() / SAMPLE_LEN + 1;
        let states = |form: usize| table.form(form).states();
        let sample: Vec<EvictionRank> =
            (0..FORMS).flat_map(|form| states(form).step_by(step)).filter_map(&rank_of).collect();

        // The newest groups show what a new group weighs, which is more than 1 under sampling. The median of all groups
        // is a limit, in case the newest groups happen to be heavy.
        let largest_form = (0..FORMS).max_by_key(|&form| table.form(form).len()).unwrap_or(0);
        let newest = states(largest_form).rev().filter_map(&rank_of).take(SAMPLE_LEN);
        let new_weight = quantile(newest.map(|rank| rank.weight).collect(), 1, 4);
        let light_weight = new_weight.min(quantile(sample.iter().map(|rank| rank.weight).collect(), 1, 2));

        let mut group_count = 0;
        let light_counts: [usize; FORMS] = std::array::from_fn(|form| {
            let ranks = states(form).filter_map(&rank_of).inspect(|_| group_count += 1);
            ranks.filter(|rank| rank.weight <= light_weight).count()
        });
        let light_count: usize = light_counts.iter().sum();

        if light_count * MAX_GROUPS_PER_LIGHT_GROUP >= group_count {
            // The newest light groups stay, because they have not yet had the time to grow.
            let to_drop = (light_count * 3).div_ceil(4).min(group_count.div_ceil(2));
            let light_to_drop = light_counts.map(|count| (count * to_drop).div_ceil(light_count.max(1)));
            return EvictionRule { light_weight, light_to_drop, others_to_drop: 0, max_dropped_priority: 0 };
        }
        let others_to_drop = group_count.div_ceil(GROUPS_PER_DROPPED_GROUP) - light_count;
        let priorities = sample.iter().filter(|rank| rank.weight > light_weight).map(|rank| rank.priority).collect();
        let max_dropped_priority = quantile(priorities, others_to_drop, group_count - light_count);
        EvictionRule { light_weight, light_to_drop: light_counts, others_to_drop, max_dropped_priority }
    }

    /// Returns whether to drop a group. Call this once for each group, oldest first within each form.
    #[inline]
    pub fn drops(&mut self, form: usize, rank: EvictionRank) -> bool {
        let remaining = if rank.weight <= self.light_weight {
            &mut self.light_to_drop[form]
        } else if rank.priority <= self.max_dropped_priority {
            &mut self.others_to_drop
        } else {
            return false;
        };
        let is_dropped = *remaining > 0;
        *remaining -= usize::from(is_dropped);
        is_dropped
    }
}
