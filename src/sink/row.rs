//! A borrowed view of one result row.

use crate::sql::physical::Output;
use crate::types::{Batch, ScalarRef, Type};

/// One row of one of a plan's outputs.
#[derive(Clone, Copy)]
pub struct OutputRow<'a> {
    pub output: &'a Output,
    /// The batch begins with the output's columns. Any further columns are internal, such as the keys for ordering.
    pub batch: &'a Batch,
    /// The position of the row in `batch`.
    pub index: usize,
    /// Only the rows of a cluster's aggregator have a provenance.
    pub provenance: Option<&'a RowProvenance>,
}

impl<'a> OutputRow<'a> {
    /// Returns the name, type and value of each of the output's columns.
    pub fn columns(self) -> impl Iterator<Item = (&'a str, Type, ScalarRef<'a>)> {
        let columns = self.output.columns.iter().zip(&self.batch.columns);
        columns.map(move |((name, ty), column)| (name.as_str(), *ty, column.scalar(self.index)))
    }

    /// Returns the row's value in one column of the batch.
    pub fn scalar(self, column: usize) -> ScalarRef<'a> {
        self.batch.columns[column].scalar(self.index)
    }
}

/// The fields that an aggregator adds to each row.
#[derive(Clone)]
pub struct RowProvenance {
    /// Identifies the row. A row that is emitted again after a crash has the same id, so a consumer can skip it.
    pub id: u64,
    /// The names of the sensors whose data is missing from the row's window.
    pub missing_sensors: Vec<String>,
}

impl RowProvenance {
    /// The names under which the two fields are printed.
    pub const COLUMN_NAMES: [&str; 2] = ["row_id", "missing_sensors"];
}
