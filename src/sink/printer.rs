//! The interface that every output format implements.

use super::row::OutputRow;
use crate::sql::physical::Output;
use crate::types::Batch;

/// Formats rows as text. A printer does no I/O: each method that produces text appends it to `text`.
pub trait Printer: Send {
    /// Writes the text that precedes an output's rows, and that is written even if there are no rows.
    ///
    /// `has_provenance` is true if the rows will have a [`RowProvenance`](super::row::RowProvenance).
    fn write_header(&mut self, _output: &Output, _has_provenance: bool, _text: &mut String) {}

    /// Discards any state about the outputs, because a new plan has replaced them.
    fn reset(&mut self) {}

    /// Inspects all rows of a window before the first row is printed, for example to choose the widths of columns.
    fn preview(&mut self, _output: &Output, _batch: &Batch) {}

    /// Writes one row, including the final newline.
    fn print(&mut self, row: OutputRow, text: &mut String);
}
