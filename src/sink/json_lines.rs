//! JSON lines: one flat object a row.

use std::collections::HashMap;

use super::{OutputRow, Printer, RowProvenance, append};
use crate::sql::binder::made_unique;
use crate::sql::physical::Output;
use crate::types::{Quality, ScalarRef, Type};

#[derive(Default)]
pub struct JsonLines {
    /// By the output's name: the start of its lines, and the keys of its columns, its quality and its note.
    templates: HashMap<String, (String, Vec<String>)>,
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn template(output: &Output) -> (String, Vec<String>) {
    let columns = output.columns.iter().map(|(name, _)| name.clone());
    let keys = made_unique(
        ["query".into()]
            .into_iter()
            .chain(columns)
            .chain(["quality"].into_iter().chain(RowProvenance::NAMES).map(String::from))
            .collect(),
    );
    (
        format!("{{\"query\":{}", quoted(&output.name)),
        keys[1..].iter().map(|key| format!(",{}:", quoted(key))).collect(),
    )
}

impl Printer for JsonLines {
    fn reset(&mut self) {
        self.templates.clear();
    }

    fn print(&mut self, row: OutputRow, text: &mut String) {
        if !self.templates.contains_key(&row.output.name) {
            self.templates.insert(row.output.name.clone(), template(row.output));
        }
        let (start, keys) = &self.templates[&row.output.name];
        text.push_str(start);
        for ((_, ty, cell), key) in row.cells().zip(keys) {
            text.push_str(key);
            match (ty, cell) {
                (_, ScalarRef::Null) => text.push_str("null"),
                (Type::Boolean | Type::Integer | Type::Float, _) => append!(text, "{}", cell.display(ty)),
                (Type::String, _) => text.push_str(&quoted(&cell.display(ty).to_string())),
                _ => append!(text, "\"{}\"", cell.display(ty)),
            }
        }
        let Some([quality, id, missing]) = keys.last_chunk() else { return };
        if row.batch.grade.quality != Quality::Exact {
            append!(text, "{quality}\"{}\"", row.batch.grade.quality.name());
        }
        if let Some(note) = row.note {
            append!(text, "{id}\"{:016x}\"", note.id);
            if !note.missing.is_empty() {
                append!(text, "{missing}{}", serde_json::Value::from(&note.missing[..]));
            }
        }
        text.push_str("}\n");
    }
}
