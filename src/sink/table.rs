//! Aligned columns, for a person at a terminal.
//!
//! Rows cannot wait for those that follow, so a window sets the widths by its own rows, and the
//! heading comes again when they have grown or the query has changed.

use std::collections::HashMap;

use super::{OutputRow, Printer, append};
use crate::sql::physical::{Order, Output};
use crate::types::{Batch, Type};

/// A longer value pushes its neighbours aside, and does not widen every row.
const MAX_WIDTH: usize = 48;

#[derive(Default)]
pub struct TablePrinter {
    /// By the output's name.
    widths: HashMap<String, Vec<usize>>,
    /// The output whose heading stands above the next row.
    headed: Option<String>,
    has_printed: bool,
}

/// Selected packets come one by one, so their columns start with room for usual values.
fn first_widths(output: &Output) -> Vec<usize> {
    let usual = |ty: Type| match (&output.order, ty) {
        (Order::Windows(_), _) => 0,
        (_, Type::Boolean) => 5,
        (_, Type::Address | Type::Prefix | Type::String) => 15,
        (_, Type::Timestamp) => 30,
        _ => 10,
    };
    output.columns.iter().map(|(name, ty)| name.chars().count().max(usual(*ty))).collect()
}

fn shown(row: OutputRow) -> Vec<String> {
    row.cells().map(|(_, ty, cell)| cell.display(ty).to_string()).collect()
}

fn line(output: &Output, widths: &[usize], cells: impl IntoIterator<Item = impl AsRef<str>>, text: &mut String) {
    for (at, ((cell, &width), (_, ty))) in cells.into_iter().zip(widths).zip(&output.columns).enumerate() {
        let (gap, cell, width) = (if at == 0 { "" } else { "  " }, cell.as_ref(), width.min(MAX_WIDTH));
        if ty.is_number() { append!(text, "{gap}{cell:>width$}") } else { append!(text, "{gap}{cell:<width$}") }
    }
    text.truncate(text.trim_end_matches(' ').len());
    text.push('\n');
}

impl TablePrinter {
    /// True if any column had to grow.
    fn widen(&mut self, output: &Output, cells: &[String]) -> bool {
        let widths = self.widths.entry(output.name.clone()).or_insert_with(|| first_widths(output));
        let mut grown = false;
        for (width, cell) in widths.iter_mut().zip(cells) {
            let wanted = cell.chars().count().min(MAX_WIDTH);
            grown |= wanted > *width;
            *width = wanted.max(*width);
        }
        grown
    }
}

impl Printer for TablePrinter {
    fn reset(&mut self) {
        (self.widths, self.headed) = Default::default();
    }

    fn preview(&mut self, output: &Output, batch: &Batch) {
        for index in 0..batch.len {
            if self.widen(output, &shown(OutputRow { output, batch, index, note: None })) {
                self.headed = None;
            }
        }
    }

    fn print(&mut self, row: OutputRow, text: &mut String) {
        let (output, cells) = (row.output, shown(row));
        let has_grown = self.widen(output, &cells);
        let widths = &self.widths[&output.name];
        if has_grown || self.headed.as_ref() != Some(&output.name) {
            append!(text, "{}{}\n", if self.has_printed { "\n" } else { "" }, output.name);
            line(output, widths, output.columns.iter().map(|(name, _)| name), text);
            line(output, widths, widths.iter().map(|&width| "-".repeat(width.min(MAX_WIDTH))), text);
            (self.headed, self.has_printed) = (Some(output.name.clone()), true);
        }
        line(output, widths, cells, text);
    }
}
