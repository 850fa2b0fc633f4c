//! The partitions of an `OVER` that continue from pane to pane, and the state that each of them keeps.

use std::ops::Range;

use smallvec::SmallVec;

use super::function::{FunctionEvaluator, FunctionState};
use crate::exec::hash_table::{EvictionRank, EvictionRule, GroupList, GroupRef, GroupTable, Prober};
use crate::sql::physical::KeyShape;
use crate::types::Column;

/// A partition's state in the table is the table's own row count, and then the partition's index plus one.
const INDEX_WORD: usize = 1;
const STATE_WORDS: usize = 2;
/// A tail of up to four inline values needs no allocation.
const INLINE_TAIL_BYTES: usize = 40;

/// The state of one partition between panes, apart from the states of its functions.
#[derive(Default)]
pub struct PartitionState {
    /// The number of rows that the partition has had.
    pub row_count: i64,
    /// The sum of the rows' weight column, or the number of rows if there is no such column.
    pub eviction_weight: u64,
    /// The most recent rows, as the encoded scalars of the tail columns, row by row.
    pub tail: SmallVec<[u8; INLINE_TAIL_BYTES]>,
    /// The event time at which the partition's latest pane ended.
    pub last_pane_end: i64,
    pub history: PartitionHistory,
}

/// Tracks a time that is no later than any row that can still affect a partition's results.
///
/// The exact time would need a timestamp for each row within the functions' lookback. Two times are kept instead:
/// `next_start` replaces `start` once enough rows have followed it to cover the lookback. So `start` may be earlier
/// than necessary, which marks a few more rows as incomplete, but it is never too late.
#[derive(Default)]
pub struct PartitionHistory {
    /// The history start of the partition's next rows.
    pub start: i64,
    /// The start of a later pane, which is the next value of `start`.
    pub next_start: i64,
    /// The number of rows that the partition had before `next_start`.
    pub rows_before_next_start: i64,
}

impl PartitionHistory {
    /// Records a pane that added `new_rows` to a partition of `earlier_rows`.
    pub fn record_pane(&mut self, pane_start: i64, earlier_rows: i64, new_rows: i64, lookback_rows: i64) {
        if new_rows >= lookback_rows {
            self.start = pane_start;
        } else if earlier_rows + new_rows - self.rows_before_next_start >= lookback_rows {
            self.start = self.next_start;
        } else {
            return;
        }
        self.next_start = pane_start;
        self.rows_before_next_start = earlier_rows;
    }
}

/// Returns the memory that a partition owns outside the lists of [`Partitions`].
fn owned_bytes(partition: &PartitionState, function_states: &[FunctionState]) -> usize {
    let tail_bytes = if partition.tail.spilled() { partition.tail.capacity() } else { 0 };
    tail_bytes + function_states.iter().map(FunctionState::owned_bytes).sum::<usize>()
}

/// The stored partitions. The hash table maps a key to an index into the two lists.
pub struct Partitions {
    prober: Prober,
    table: GroupTable,
    states: Vec<PartitionState>,
    /// The states of all the functions of the first partition, then those of the second, and so on.
    function_states: Vec<FunctionState>,
    function_count: usize,
    /// The sum of [`owned_bytes`] over all partitions.
    owned_bytes: usize,
}

impl Partitions {
    pub fn new(keys: &[KeyShape], function_count: usize) -> Partitions {
        let prober = Prober::new(keys);
        let table = prober.new_table(STATE_WORDS);
        Partitions { prober, table, states: Vec::new(), function_states: Vec::new(), function_count, owned_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes()
            + self.states.capacity() * size_of::<PartitionState>()
            + self.function_states.capacity() * size_of::<FunctionState>()
            + self.owned_bytes
    }

    fn function_range(&self, index: usize) -> Range<usize> {
        index * self.function_count..(index + 1) * self.function_count
    }

    /// Returns the index of each row's partition. A new partition has a row count of 0. The rows must have different
    /// keys, and be in ascending order.
    pub fn locate(&mut self, key_columns: &[&Column], rows: &[u32], functions: &[FunctionEvaluator]) -> Vec<usize> {
        let groups = self.prober.locate(&mut self.table, key_columns, rows);
        let index_of = |group: GroupRef| {
            let index_word = &mut self.table.state_mut(group)[INDEX_WORD];
            if *index_word == 0 {
                self.states.push(PartitionState::default());
                self.function_states.extend(functions.iter().map(FunctionEvaluator::new_state));
                *index_word = self.states.len() as u64;
            }
            *index_word as usize - 1
        };
        groups.into_iter().map(index_of).collect()
    }

    /// Calls `update` on a partition and on the states of its functions.
    pub fn update(&mut self, index: usize, update: impl FnOnce(&mut PartitionState, &mut [FunctionState])) {
        let functions = self.function_range(index);
        let (partition, function_states) = (&mut self.states[index], &mut self.function_states[functions]);
        self.owned_bytes -= owned_bytes(partition, function_states);
        update(partition, function_states);
        self.owned_bytes += owned_bytes(partition, function_states);
    }

    /// Divides the partitions into ranges for [`Self::read`].
    pub fn ranges(&self, max_len: usize) -> impl Iterator<Item = Range<usize>> {
        self.table.ranges(max_len)
    }

    /// Appends the keys of some partitions to `key_columns`, and returns their states in the same order.
    pub fn read(
        &self,
        positions: Range<usize>,
        key_columns: &mut [Column],
    ) -> Vec<(&PartitionState, &[FunctionState])> {
        let mut list = GroupList::default();
        self.table.list_groups(positions, &mut list);
        self.prober.read_keys(&self.table, list.form, &list.state_offsets, key_columns);
        let indexes = list.iter().map(|group| self.table.state(group)[INDEX_WORD] as usize - 1);
        indexes.map(|index| (&self.states[index], &self.function_states[self.function_range(index)])).collect()
    }

    /// Keeps the partitions for which `is_kept(key form, partition)` returns true, and returns the number of the others.
    pub fn retain(&mut self, mut is_kept: impl FnMut(usize, &PartitionState) -> bool) -> usize {
        let mut keeps = vec![false; self.states.len()];
        self.prober.retain(&mut self.table, |form, state| {
            let index = state[INDEX_WORD] as usize - 1;
            keeps[index] = is_kept(form, &self.states[index]);
            keeps[index]
        });

        // The lists are compacted in place, and the table is then given the new indexes.
        let mut new_index_words = vec![0u32; keeps.len()];
        let mut kept = 0;
        for (index, &is_kept) in keeps.iter().enumerate() {
            let functions = self.function_range(index);
            if !is_kept {
                self.owned_bytes -= owned_bytes(&self.states[index], &self.function_states[functions]);
                continue;
            }
            self.states.swap(kept, index);
            for (target, source) in self.function_range(kept).zip(functions) {
                self.function_states.swap(target, source);
            }
            kept += 1;
            new_index_words[index] = kept as u32;
        }
        for state in self.table.states_mut() {
            state[INDEX_WORD] = new_index_words[state[INDEX_WORD] as usize - 1].into();
        }
        self.states.truncate(kept);
        self.states.shrink_to_fit();
        self.function_states.truncate(kept * self.function_count);
        self.function_states.shrink_to_fit();
        keeps.len() - kept
    }

    /// Drops the lightest partitions if the partitions exceed `max_bytes`, and returns their number.
    pub fn evict(&mut self, max_bytes: usize) -> usize {
        let mut dropped = 0;
        if self.bytes() > max_bytes {
            // The target is well below the limit, so that the next eviction is not needed soon.
            while self.bytes() > max_bytes / 4 * 3 && !self.states.is_empty() {
                let rank_of = |partition: &PartitionState| EvictionRank::from_weight(partition.eviction_weight);
                let mut rule =
                    EvictionRule::new(&self.table, |state| Some(rank_of(&self.states[state[INDEX_WORD] as usize - 1])));
                dropped += self.retain(|form, partition| !rule.drops(form, rank_of(partition)));
            }
        }
        dropped
    }
}
