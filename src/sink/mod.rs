//! Rows as a table, CSV or JSON lines, saved packets, and the bounded queue behind which every sink works.

mod csv;
mod json_lines;
mod log_file;
mod packet_writer;
mod queue;
mod table;

pub use log_file::{LogFile, Rotation};
pub use packet_writer::Saver;
pub use queue::{Items, Queue, WhenFull};

use crate::sql::optimizer::Tier;
use crate::sql::physical::{Output, Plan};
use crate::types::{Batch, Cell, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// @rename Format OutputFormat
pub enum Format {
    Table,
    Csv,
    JsonLines,
}

/// One row of an output.
#[derive(Clone, Copy)]
// @rename Row OutputRow
pub struct Row<'a> {
    pub output: &'a Output,
    pub batch: &'a Batch,
    pub index: usize,
    /// Only on an aggregator.
    pub note: Option<&'a Note>,
}

// @rename Note RowProvenance
pub struct Note {
    /// The same for a row that is given again after a crash.
    pub id: u64,
    /// The sensors that its window lacks.
    pub missing: Vec<String>,
}

impl Note {
    pub const NAMES: [&str; 2] = ["row_id", "missing_sensors"];
}

impl<'a> Row<'a> {
    /// Each column's name, type and value.
    pub fn cells(self) -> impl Iterator<Item = (&'a str, Type, Cell<'a>)> {
        let columns = self.output.columns.iter().zip(&self.batch.columns);
        columns.map(move |((name, ty), column)| (name.as_str(), *ty, column.cell(self.index)))
    }
}

/// Writes rows in one format. Each method appends to `text`.
pub trait Printer: Send {
    /// What comes before any row, and even if there is none.
    fn begin(&mut self, _output: &Output, _has_notes: bool, _text: &mut String) {}

    /// Forgets what it has learned of the outputs, because a new plan has replaced them.
    fn reset(&mut self) {}

    /// Shows all the rows of a window before the first is printed.
    fn preview(&mut self, _output: &Output, _batch: &Batch) {}

    fn print(&mut self, row: Row, text: &mut String);
}

impl Format {
    pub fn header(self, plan: &Plan) -> String {
        let (mut printer, mut text) = (self.printer(), String::new());
        plan.printed().for_each(|output| printer.begin(output, plan.tier == Tier::Aggregator, &mut text));
        text
    }

    pub fn printer(self) -> Box<dyn Printer> {
        match self {
            Format::Table => Box::<table::Table>::default(),
            Format::Csv => Box::new(csv::Csv),
            Format::JsonLines => Box::<json_lines::JsonLines>::default(),
        }
    }
}

/// Appends to a string, which cannot fail.
macro_rules! append {
    ($text:expr, $($format:tt)*) => {{
        let _ = std::fmt::Write::write_fmt($text, format_args!($($format)*));
    }};
}
pub(crate) use append;
