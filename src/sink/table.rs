//! Prints rows in aligned columns, for a person at a terminal.
//!
//! Rows are printed as they are produced, so the widths cannot depend on later windows. Each window widens the columns
//! to fit its own rows, and columns never shrink. The heading is repeated when a column has grown, or when the previous
//! row was from a different query.

use std::collections::HashMap;

use super::macros::append;
use super::printer::Printer;
use super::row::OutputRow;
use crate::sql::physical::{Output, OutputOrder};
use crate::types::{Batch, Type};

/// The maximum width of a column. A longer value shifts the rest of its own row, instead of widening every row.
const MAX_WIDTH: usize = 48;

#[derive(Default)]
pub struct TablePrinter {
    /// The widths of each output's columns in characters, by the output's name.
    widths: HashMap<String, Vec<usize>>,
    /// The name of the output whose heading was printed last, or `None` if the next row needs a heading in any case.
    current_heading: Option<String>,
    has_printed: bool,
}

impl Printer for TablePrinter {
    fn reset(&mut self) {
        self.widths = HashMap::new();
        self.current_heading = None;
    }

    fn preview(&mut self, output: &Output, batch: &Batch) {
        for index in 0..batch.len {
            let values = format_values(OutputRow { output, batch, index, provenance: None });
            if self.widen(output, &values) {
                self.current_heading = None;
            }
        }
    }

    fn print(&mut self, row: OutputRow, text: &mut String) {
        let output = row.output;
        let values = format_values(row);
        let has_grown = self.widen(output, &values);
        if has_grown || self.current_heading.as_ref() != Some(&output.name) {
            self.write_heading(output, text);
        }
        write_line(output, &self.widths[&output.name], values, text);
    }
}

impl TablePrinter {
    /// Widens the output's columns to fit one row's values, and returns whether any column grew.
    fn widen(&mut self, output: &Output, values: &[String]) -> bool {
        let widths = self.widths.entry(output.name.clone()).or_insert_with(|| initial_widths(output));
        let mut has_grown = false;
        for (width, value) in widths.iter_mut().zip(values) {
            let needed = value.chars().count().min(MAX_WIDTH);
            if needed > *width {
                *width = needed;
                has_grown = true;
            }
        }
        has_grown
    }

    /// Writes the name of the query, the names of its columns, and a line of dashes.
    fn write_heading(&mut self, output: &Output, text: &mut String) {
        if self.has_printed {
            text.push('\n');
        }
        let widths = &self.widths[&output.name];
        append!(text, "{}\n", output.name);
        write_line(output, widths, output.columns.iter().map(|(name, _)| name), text);
        write_line(output, widths, widths.iter().map(|&width| "-".repeat(width.min(MAX_WIDTH))), text);
        self.current_heading = Some(output.name.clone());
        self.has_printed = true;
    }
}

/// Returns the widths of an output's columns before its first row.
///
/// The rows of a query on single packets cannot be previewed. Their columns start wide enough for typical values, so
/// that the heading is not repeated for many of the first rows.
fn initial_widths(output: &Output) -> Vec<usize> {
    let typical_width = |ty: Type| match (&output.order, ty) {
        (OutputOrder::ByWindow(_), _) => 0,
        (_, Type::Boolean) => "false".len(),
        (_, Type::Address | Type::Prefix | Type::String) => "255.255.255.255".len(),
        (_, Type::Timestamp) => "2023-11-14T22:15:20.000000000Z".len(),
        _ => "4294967295".len(),
    };
    output.columns.iter().map(|(name, ty)| name.chars().count().max(typical_width(*ty))).collect()
}

fn format_values(row: OutputRow) -> Vec<String> {
    row.columns().map(|(_, ty, value)| value.display(ty).to_string()).collect()
}

/// Writes one line, without trailing spaces. Numeric columns are aligned to the right, and all others to the left.
fn write_line(output: &Output, widths: &[usize], values: impl IntoIterator<Item = impl AsRef<str>>, text: &mut String) {
    for (index, ((value, &width), (_, ty))) in values.into_iter().zip(widths).zip(&output.columns).enumerate() {
        if index > 0 {
            text.push_str("  ");
        }
        let value = value.as_ref();
        let width = width.min(MAX_WIDTH);
        if ty.is_number() {
            append!(text, "{value:>width$}");
        } else {
            append!(text, "{value:<width$}");
        }
    }
    text.truncate(text.trim_end_matches(' ').len());
    text.push('\n');
}
