//! The columns of a shared table's partials: the window, the table's keys, the filter mask, the row count, and then the
//! states of the aggregates of all the queries.

use std::ops::Range;

use crate::sql::physical::SharedTable;

pub const WINDOW_COLUMN: usize = 0;
pub const FIRST_KEY_COLUMN: usize = 1;

#[derive(Clone, Copy)]
pub struct TableLayout {
    /// The index of the filter mask, both in the table's input and in its partials.
    pub mask_column: usize,
}

impl TableLayout {
    pub fn new(table: &SharedTable) -> TableLayout {
        TableLayout { mask_column: FIRST_KEY_COLUMN + table.keys.len() }
    }

    pub fn row_count_column(self) -> usize {
        self.mask_column + 1
    }

    /// Converts indexes among the state columns, of which the row count is the first, to indexes among all columns.
    pub fn state_columns(self, indexes: Range<usize>) -> Range<usize> {
        self.row_count_column() + indexes.start..self.row_count_column() + indexes.end
    }
}
