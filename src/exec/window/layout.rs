//! Reads and writes the batches of the window operators that keep state for each key.
//!
//! The layouts are described in the [parent module](super).

use crate::exec::aggregate::{Aggregates, Grouper, Groups};
use crate::exec::context::ExecContext;
use crate::exec::hash_table::GroupList;
use crate::exec::operator::EmitContext;
use crate::exec::saved_state::{SavedPart, side};
use crate::sql::physical::{Grouping, Stage, Temporal};
use crate::types::{Batch, Column, ScalarRef, Type};

/// The column types, aggregates and window ends of an aggregation stage.
pub(super) struct WindowLayout {
    /// The type of the window column.
    window_type: Type,
    pub grouper: Grouper,
    /// The index in a group's state of the first word that belongs to the window operator.
    first_extra_word: usize,
    /// Maps the value of the results' window column to the time at which those results are due.
    pub window_ends: Temporal,
    /// The maximum number of rows in a batch of results.
    pub batch_rows: usize,
}

impl WindowLayout {
    /// Each group gets `extra_words` words for the window operator.
    pub fn new(stage: &Stage, grouping: &Grouping, extra_words: usize, context: &ExecContext) -> WindowLayout {
        let aggregates = Aggregates::new(&grouping.aggregates, context.seed);
        WindowLayout {
            window_type: stage.columns[0].key.ty,
            first_extra_word: aggregates.state_words(),
            grouper: Grouper::new(&grouping.keys, aggregates, extra_words),
            window_ends: stage.output_window.clone(),
            batch_rows: context.batch_rows,
        }
    }

    /// Returns the window operator's words of a group's state.
    #[inline]
    pub fn extra<T: bytemuck::Pod>(&self, state: &[u64]) -> T {
        *bytemuck::from_bytes(bytemuck::cast_slice(&state[self.first_extra_word..][..size_of::<T>() / 8]))
    }

    #[inline]
    pub fn extra_mut<'a, T: bytemuck::Pod>(&self, state: &'a mut [u64]) -> &'a mut T {
        bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(&mut state[self.first_extra_word..][..size_of::<T>() / 8]))
    }

    /// Returns the end of `window` if its rows are due: the watermark has reached the end, and all of the window's
    /// panes have been added.
    pub fn end_if_due(&self, window: i64, context: EmitContext, next_pane: Option<i64>) -> Option<i64> {
        let end = self.window_ends.end_of_value(window);
        let has_all_panes = next_pane.is_none_or(|pane| window < pane);
        (end <= context.watermark && has_all_panes).then_some(end)
    }

    /// Splits the columns of an input into the keys and the columns after the keys. The pane column is skipped.
    pub fn split_keys<'a, 'c>(&self, columns: &'a [&'c Column]) -> (&'a [&'c Column], &'a [&'c Column]) {
        columns[1..].split_at(self.grouper.key_count())
    }

    /// Empties `out` and gives it the columns of the results, including the history start.
    pub fn reset_results(&self, out: &mut Batch) {
        out.reset([vec![self.window_type], self.grouper.column_types(false), vec![Type::Integer]].concat().into_iter());
    }

    /// Appends the window and the history starts of some rows of results. Returns the columns of the keys and the
    /// aggregates, to which the caller must append the same rows.
    pub fn push_results<'a>(
        &self,
        window: i64,
        history_starts: impl ExactSizeIterator<Item = i64>,
        out: &'a mut Batch,
    ) -> &'a mut [Column] {
        out.len += history_starts.len();
        let [window_column, columns @ .., history_column] = &mut out.columns[..] else { return &mut [] };
        window_column.words.resize(out.len, window);
        history_column.words.extend(history_starts);
        columns
    }

    /// Divides the groups into the parts in which they are saved.
    pub fn saved_parts(&self, groups: &Groups) -> Vec<SavedPart> {
        groups
            .table
            .ranges(self.batch_rows)
            .map(|items| SavedPart { side: side::TRIGGER_STATE, pane: 0, items })
            .collect()
    }

    /// Saves one part of the groups. `trailer_of` returns the integers that end a group's row, given its state, or
    /// `None` for a group that is not saved.
    pub fn save_part<const N: usize>(
        &self,
        groups: &Groups,
        part: &SavedPart,
        trailer_of: impl Fn(&[u64]) -> Option<[i64; N]>,
    ) -> Batch {
        let mut list = GroupList::default();
        groups.table.list_groups(part.items.clone(), &mut list);
        let words = groups.table.form(list.form).words();
        list.retain(&groups.table, |state| trailer_of(state).is_some());

        let mut saved = Batch::default();
        saved.reset([vec![self.window_type], self.grouper.column_types(true)].concat().into_iter());
        saved.len = list.len();
        // The window column is a placeholder that keeps the keys in their usual columns.
        saved.columns[0].fill_constant(self.window_type, ScalarRef::Inline(0), saved.len);
        self.grouper.write(groups, &list, true, &mut saved.columns[1..]);
        for index in 0..N {
            let trailers = list.state_offsets.iter().filter_map(|&offset| trailer_of(&words[offset..]));
            saved.columns.push(Column { words: trailers.map(|trailer| trailer[index]).collect(), ..Column::default() });
        }
        saved
    }
}
