//! Prints each row as one flat JSON object on its own line.
//!
//! ```text
//! {"query":"top_talkers","srcIP":"192.0.2.7","packets":750,"quality":"estimated"}
//! ```

use std::collections::HashMap;

use serde_json::Value;

use super::macros::append;
use super::printer::Printer;
use super::row::{OutputRow, RowProvenance};
use crate::sql::binder::make_names_unique;
use crate::sql::physical::Output;
use crate::types::{Quality, ScalarRef, Type};

#[derive(Default)]
pub struct JsonLinesPrinter {
    /// The template of each output that has had a row, by the output's name.
    templates: HashMap<String, LineTemplate>,
}

/// The parts of a line that are the same for every row of an output, encoded once.
struct LineTemplate {
    /// The start of the line, such as `{"query":"top_talkers"`.
    prefix: String,
    /// The text before each value, such as `,"packets":`. The keys of the output's columns are followed by the keys for
    /// the quality, the row id, the missing sensors and the mark of a provisional row.
    keys: Vec<String>,
}

impl LineTemplate {
    fn new(output: &Output) -> LineTemplate {
        // If a name is repeated, the later key gets a suffix. A column named `query` therefore becomes `query_2`.
        let mut names = vec!["query".to_owned()];
        names.extend(output.columns.iter().map(|(name, _)| name.clone()));
        names.push("quality".into());
        names.extend(RowProvenance::COLUMN_NAMES.map(String::from));
        names.push("provisional".into());
        LineTemplate {
            prefix: format!("{{\"query\":{}", json_string(&output.name)),
            keys: make_names_unique(names).iter().skip(1).map(|name| format!(",{}:", json_string(name))).collect(),
        }
    }
}

impl Printer for JsonLinesPrinter {
    fn reset(&mut self) {
        self.templates.clear();
    }

    fn print(&mut self, row: OutputRow, text: &mut String) {
        // The entry API would clone the name for every row.
        if !self.templates.contains_key(&row.output.name) {
            self.templates.insert(row.output.name.clone(), LineTemplate::new(row.output));
        }
        let template = &self.templates[&row.output.name];
        text.push_str(&template.prefix);
        for ((_, ty, value), key) in row.columns().zip(&template.keys) {
            text.push_str(key);
            match (ty, value) {
                (_, ScalarRef::Null) => text.push_str("null"),
                (Type::Boolean | Type::Integer | Type::Float, _) => append!(text, "{}", value.display(ty)),
                (Type::String, _) => text.push_str(&json_string(&value.display(ty).to_string())),
                // The remaining types, such as addresses and timestamps, contain nothing that needs escaping.
                _ => append!(text, "\"{}\"", value.display(ty)),
            }
        }

        let Some([quality_key, id_key, missing_sensors_key, provisional_key]) = template.keys.last_chunk() else {
            return;
        };
        let quality = row.batch.completeness.quality;
        if quality != Quality::Exact {
            append!(text, "{quality_key}\"{}\"", quality.name());
        }
        if row.batch.completeness.is_provisional {
            append!(text, "{provisional_key}true");
        }
        if let Some(provenance) = row.provenance {
            append!(text, "{id_key}\"{:016x}\"", provenance.id);
            if !provenance.missing_sensors.is_empty() {
                append!(text, "{missing_sensors_key}{}", Value::from(provenance.missing_sensors.as_slice()));
            }
        }
        text.push_str("}\n");
    }
}

/// Returns `text` as a JSON string, with its quotes.
fn json_string(text: &str) -> String {
    Value::from(text).to_string()
}
