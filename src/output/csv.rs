//! CSV, as in RFC 4180 but with plain line feeds.

use super::{Printer, Row, append};
use crate::data::{Cell, Type};
use crate::plan::Output;

pub struct Csv;

impl Printer for Csv {
    fn begin(&mut self, output: &Output, text: &mut String) {
        let names: Vec<String> = output.columns.iter().map(|(name, _)| field(name)).collect();
        append!(text, "{}\n", names.join(","));
    }

    fn print(&mut self, row: Row, text: &mut String) {
        for (at, (_, ty, cell)) in row.cells().enumerate() {
            text.extend((at > 0).then_some(','));
            if ty == Type::String && cell != Cell::Null {
                text.push_str(&field(&cell.display(ty).to_string()));
            } else {
                append!(text, "{}", cell.display(ty));
            }
        }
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
