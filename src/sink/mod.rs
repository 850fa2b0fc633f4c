//! Rows as a table, CSV or JSON lines, saved packets, and the bounded queue behind which every sink works.

mod csv;
mod json_lines;
mod log_file;
mod packet_writer;
mod queue;
mod table;

pub use log_file::{LogFile, Rotation};
pub use packet_writer::PacketWriter;
pub use queue::{Items, SinkQueue, WhenFull};

use crate::sql::physical::{Output, Plan, Role};
use crate::types::{Batch, ScalarRef, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Table,
    Csv,
    JsonLines,
}

/// One row of an output.
#[derive(Clone, Copy)]
pub struct OutputRow<'a> {
    pub output: &'a Output,
    pub batch: &'a Batch,
    pub index: usize,
    /// Only on an aggregator.
    pub note: Option<&'a RowProvenance>,
}

pub struct RowProvenance {
    /// The same for a row that is given again after a crash.
    pub id: u64,
    /// The sensors that its window lacks.
    pub missing: Vec<String>,
}

impl RowProvenance {
    pub const NAMES: [&str; 2] = ["row_id", "missing_sensors"];
}

impl<'a> OutputRow<'a> {
    /// Each column's name, type and value.
    pub fn cells(self) -> impl Iterator<Item = (&'a str, Type, ScalarRef<'a>)> {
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

    fn print(&mut self, row: OutputRow, text: &mut String);
}

impl OutputFormat {
    pub fn header(self, plan: &Plan) -> String {
        let (mut printer, mut text) = (self.printer(), String::new());
        plan.printed().for_each(|output| printer.begin(output, plan.tier == Role::Aggregator, &mut text));
        text
    }

    pub fn printer(self) -> Box<dyn Printer> {
        match self {
            OutputFormat::Table => Box::<table::TablePrinter>::default(),
            OutputFormat::Csv => Box::new(csv::Csv),
            OutputFormat::JsonLines => Box::<json_lines::JsonLines>::default(),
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
