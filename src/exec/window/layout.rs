//! Reads and writes the batches of the window operators that keep state for each key.
//!
//! The layouts are described in the [parent module](super).

use crate::exec::aggregate::Aggregates;
use crate::exec::context::ExecContext;
use crate::exec::hash_table::push_key;
use crate::exec::operator::EmitContext;
use crate::sql::physical::{Grouping, Stage, Temporal};
use crate::types::{Batch, Column, ScalarRef, Type};

/// The column types, aggregates and window ends of an aggregation stage.
pub(super) struct WindowLayout {
    /// The types of the window column and of the key columns.
    leading_types: Vec<Type>,
    pub aggregates: Aggregates,
    /// Maps the value of the results' window column to the time at which those results are due.
    pub window_ends: Temporal,
    /// The maximum number of rows in a batch of results.
    pub batch_rows: usize,
}

impl WindowLayout {
    pub fn new(stage: &Stage, grouping: &Grouping, context: &ExecContext) -> WindowLayout {
        WindowLayout {
            leading_types: stage.columns[..=grouping.keys.len()].iter().map(|column| column.key.ty).collect(),
            aggregates: Aggregates::new(&grouping.aggregates, context.seed),
            window_ends: stage.output_window.clone(),
            batch_rows: context.batch_rows,
        }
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
        columns[1..].split_at(self.leading_types.len() - 1)
    }

    /// Empties `out` and gives it the columns of the results, including the history start.
    pub fn reset_results(&self, out: &mut Batch) {
        let leading_types = self.leading_types.iter().copied();
        let types: Vec<Type> = leading_types.chain(self.aggregates.result_types()).chain([Type::Integer]).collect();
        out.reset(types.into_iter());
    }

    /// Starts a row of results. Returns the aggregates' columns, to each of which the caller must append a value.
    pub fn push_result<'a>(&self, window: i64, key: &[u8], history_start: i64, out: &'a mut Batch) -> &'a mut [Column] {
        self.push_row(window, key, &[history_start], out)
    }

    /// Returns an empty batch for saved state, with `trailer_len` integer columns after the partial aggregates.
    pub fn new_saved_batch(&self, trailer_len: usize) -> Batch {
        let trailer_types = vec![Type::Integer; trailer_len];
        let types = [&self.leading_types[..], &self.aggregates.partial_types, &trailer_types].concat();
        let mut batch = Batch::default();
        batch.reset(types.into_iter());
        batch
    }

    /// Starts a row of saved state. Returns the partial aggregates' columns, which the caller must append to.
    pub fn push_saved<'a>(&self, key: &[u8], trailer: &[i64], out: &'a mut Batch) -> &'a mut [Column] {
        // The window column is a placeholder that keeps the keys in their usual columns.
        self.push_row(0, key, trailer, out)
    }

    /// Appends the window, the key and the trailing integers of a row, and returns the columns between them.
    fn push_row<'a>(&self, window: i64, key: &[u8], trailer: &[i64], out: &'a mut Batch) -> &'a mut [Column] {
        out.len += 1;
        let (leading_columns, rest) = out.columns.split_at_mut(self.leading_types.len());
        leading_columns[0].push(ScalarRef::Inline(window));
        push_key(key, &mut leading_columns[1..]);

        let (aggregate_columns, trailer_columns) = rest.split_at_mut(rest.len() - trailer.len());
        for (column, &word) in trailer_columns.iter_mut().zip(trailer) {
            column.push(ScalarRef::Inline(word));
        }
        aggregate_columns
    }
}
