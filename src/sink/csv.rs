//! CSV, as in RFC 4180 but with plain line feeds.

use super::{OutputRow, Printer, RowProvenance, append};
use crate::sql::physical::Output;
use crate::types::{ScalarRef, Type};

pub struct Csv;

impl Printer for Csv {
    fn begin(&mut self, output: &Output, has_notes: bool, text: &mut String) {
        let notes = RowProvenance::NAMES.into_iter().filter(|_| has_notes).map(String::from);
        let names: Vec<String> = output.columns.iter().map(|(name, _)| field(name)).chain(notes).collect();
        append!(text, "{}\n", names.join(","));
    }

    fn print(&mut self, row: OutputRow, text: &mut String) {
        for (at, (_, ty, cell)) in row.cells().enumerate() {
            text.extend((at > 0).then_some(','));
            if ty == Type::String && cell != ScalarRef::Null {
                text.push_str(&field(&cell.display(ty).to_string()));
            } else {
                append!(text, "{}", cell.display(ty));
            }
        }
        row.note.into_iter().for_each(|note| append!(text, ",{:016x},{}", note.id, note.missing.join(" ")));
        text.push('\n');
    }
}

/// Quotes what needs it, the empty string too, which would otherwise read as NULL.
fn field(text: &str) -> String {
    // A spreadsheet would run these as a formula.
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    if text.is_empty() || text.contains([',', '"']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
