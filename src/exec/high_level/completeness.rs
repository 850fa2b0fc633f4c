//! Labels a stage's result rows with their completeness, and removes the rows that sampling has made wrong.
//!
//! The [parent module](super) shows how losses determine the completeness. Two kinds of row would be misleading even
//! with a label, and are removed:
//!
//! - **Partly sampled keys.** Suppose that a session spans a time when all keys were kept and a time when one key in 4
//!   was kept. A key outside the 1-in-4 sample has only some of its packets. Its row is removed, and each remaining row
//!   gets a weight of 4. The remaining keys are complete, because a smaller sample is a subset of every larger sample.
//! - **Unmatched rows of an outer join,** if rows were left out in a way that does not depend on the join key. The
//!   match may have been among those rows, so the unmatched row is *withheld*.

use crate::exec::low_level::key_sample_hash;
use crate::sql::physical::{Operation, Stage};
use crate::types::hash::sample_predicate;
use crate::types::{Batch, Completeness, Losses, keep_if};

/// Computes the completeness of one stage's results.
pub struct CompletenessTracker {
    /// The number of the stage's own result columns. A further column, if there is one, is the history start.
    result_width: usize,
    /// The indexes of the key columns by which the stage is sampled.
    sample_key: Vec<usize>,
    /// For an outer join, the index of the right side's first column. `None` for any other stage.
    outer_join_right_start: Option<usize>,
    seed: u64,
    /// The number of unmatched rows withheld since the last call of [`Self::take_withheld_rows`].
    withheld_rows: u64,
}

impl CompletenessTracker {
    pub fn new(stage: &Stage, sample_key: &[usize], seed: u64) -> CompletenessTracker {
        let outer_join_right_start = match &stage.operation {
            Operation::Join(join) if join.kind.keeps_unmatched(0) || join.kind.keeps_unmatched(1) => {
                Some(join.left_width)
            }
            _ => None,
        };
        CompletenessTracker {
            result_width: stage.columns.len(),
            sample_key: sample_key.into(),
            outer_join_right_start,
            seed,
            withheld_rows: 0,
        }
    }

    /// Splits `results` into batches whose rows have the same completeness, and passes each batch to `send`.
    ///
    /// A batch may be empty, if all of its rows were removed. The second argument of `send` is true if the batch is
    /// less complete than its window, because of a loss earlier in its rows' history.
    pub fn label(&mut self, results: &mut Batch, losses: &Losses, mut send: impl FnMut(&Batch, bool)) {
        let window_end = results.times.to;
        let window_completeness = losses.completeness_at(window_end);
        let history_starts = if losses.len() > 0 { results.columns.get(self.result_width) } else { None };

        let completeness_since = |start: i64| losses.completeness_between(start, window_end).worst(window_completeness);

        // An earlier history start can only be worse, so the two extremes show whether all rows have one completeness.
        // Usually they do and none is removed, so the batch is passed on as it is.
        let extremes = history_starts.and_then(|starts| starts.words.iter().min().zip(starts.words.iter().max()));
        let [worst, best] =
            extremes.map_or([window_completeness; 2], |(min, max)| [*min, *max].map(completeness_since));
        let may_withhold = worst.may_omit_rows && self.outer_join_right_start.is_some();
        if worst == best && worst.keys_one_in == 1 && !may_withhold {
            results.completeness = worst;
            return send(results, worst != window_completeness);
        }

        let row_completeness =
            |row: usize| history_starts.map_or(window_completeness, |starts| completeness_since(starts.words[row]));
        let mut labelled_rows: Vec<(Completeness, u32)> =
            (0..results.len).map(|row| (row_completeness(row), row as u32)).collect();
        labelled_rows.sort_unstable();

        for group in labelled_rows.chunk_by(|(a, _), (b, _)| a == b) {
            let (completeness, _) = group[0];
            let mut rows = group.iter().map(|(_, row)| *row).collect();
            self.remove_unreliable_rows(results, completeness, &mut rows);

            let mut batch = Batch::default();
            batch.gather(&results.column_refs(), &rows);
            batch.completeness = completeness;
            batch.times = results.times;
            batch.weight = completeness.keys_one_in.into();
            send(&batch, completeness != window_completeness);
        }
    }

    /// Removes from `rows` the rows of partly sampled keys, and the unmatched rows that must be withheld.
    fn remove_unreliable_rows(&mut self, results: &Batch, completeness: Completeness, rows: &mut Vec<u32>) {
        const LEFT_START: usize = 0;
        // A side's first column is its pane, which is NULL only if an outer join found no row on that side.
        let is_side_missing = |side_start: usize, row: u32| results.columns[side_start].is_null(row as usize);

        if completeness.keys_one_in > 1 {
            let is_in_sample = sample_predicate(completeness.keys_one_in.into());
            keep_if(rows, |row| {
                let side_start = match self.outer_join_right_start {
                    Some(right_start) if is_side_missing(LEFT_START, row) => right_start,
                    _ => LEFT_START,
                };
                let key = self.sample_key.iter().map(|index| &results.columns[side_start + index]);
                is_in_sample(key_sample_hash(self.seed, key, row))
            });
        }

        if completeness.may_omit_rows
            && let Some(right_start) = self.outer_join_right_start
        {
            let old_len = rows.len();
            keep_if(rows, |row| !is_side_missing(LEFT_START, row) && !is_side_missing(right_start, row));
            self.withheld_rows += (old_len - rows.len()) as u64;
        }
    }

    /// Returns the number of unmatched rows that have been withheld since the last call.
    pub fn take_withheld_rows(&mut self) -> u64 {
        std::mem::take(&mut self.withheld_rows)
    }
}
