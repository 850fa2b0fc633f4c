//! Prints rows as CSV. The format follows RFC 4180, except that lines end with LF instead of CRLF.

use super::macros::append;
use super::printer::Printer;
use super::row::{OutputRow, RowProvenance};
use crate::sql::physical::Output;
use crate::types::{ScalarRef, Type};

pub struct CsvPrinter;

impl Printer for CsvPrinter {
    fn write_header(&mut self, output: &Output, has_provenance: bool, text: &mut String) {
        let mut names: Vec<String> = output.columns.iter().map(|(name, _)| escape_field(name)).collect();
        if has_provenance {
            names.extend(RowProvenance::COLUMN_NAMES.map(String::from));
        }
        append!(text, "{}\n", names.join(","));
    }

    fn print(&mut self, row: OutputRow, text: &mut String) {
        for (index, (_, ty, value)) in row.columns().enumerate() {
            if index > 0 {
                text.push(',');
            }
            if ty == Type::String && value != ScalarRef::Null {
                text.push_str(&escape_field(&value.display(ty).to_string()));
            } else {
                append!(text, "{}", value.display(ty));
            }
        }
        if let Some(provenance) = row.provenance {
            append!(text, ",{:016x},{}", provenance.id, provenance.missing_sensors.join(" "));
        }
        text.push('\n');
    }
}

/// Quotes a string if it contains a comma or a quote. The empty string is quoted too, to distinguish it from NULL.
///
/// A string that a spreadsheet would evaluate as a formula gets a leading apostrophe.
fn escape_field(text: &str) -> String {
    let prefix = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.is_empty() || text.contains([',', '"']) {
        format!("\"{prefix}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{prefix}{text}")
    }
}
