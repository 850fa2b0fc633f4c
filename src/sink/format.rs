//! The choice of output format.

use super::csv::CsvPrinter;
use super::json_lines::JsonLinesPrinter;
use super::printer::Printer;
use super::table::TablePrinter;
use crate::sql::physical::{Plan, Role};

/// The value of `--format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Table,
    Csv,
    JsonLines,
    /// A binary format, which a [`ParquetSink`](super::ParquetSink) writes. Its printer is never given a row.
    Parquet,
}

impl OutputFormat {
    /// Returns the text with which the output of `plan` begins. The text is empty for every format except CSV.
    pub fn header(self, plan: &Plan) -> String {
        let mut printer = self.printer();
        let has_provenance = plan.role == Role::Aggregator;
        let mut text = String::new();
        for output in plan.printed_outputs() {
            printer.write_header(output, has_provenance, &mut text);
        }
        text
    }

    /// Creates a printer for this format.
    pub fn printer(self) -> Box<dyn Printer> {
        match self {
            OutputFormat::Table => Box::new(TablePrinter::default()),
            OutputFormat::Csv => Box::new(CsvPrinter),
            OutputFormat::JsonLines | OutputFormat::Parquet => Box::new(JsonLinesPrinter::default()),
        }
    }
}
