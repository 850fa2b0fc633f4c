//! `GET /api/catalog`: describes what a query can read, for the editor's completion and for the views that write GSQL.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::error::ApiError;
use super::state::ConsoleState;
use crate::dataset::Dataset;
use crate::packet::Stream;
use crate::packet::schema::field::Field;
use crate::sql;
use crate::sql::lookup::FileTable;
use crate::types::time::MILLISECOND;

pub async fn catalog(State(console): State<Arc<ConsoleState>>) -> Result<Json<Value>, ApiError> {
    console.run_blocking(describe).await.map(Json)
}

/// `GET /api/customers`: returns the names in the table `customers`, in order, or null if the run has no such table.
pub async fn customers(State(console): State<Arc<ConsoleState>>) -> Result<Json<Option<BTreeSet<String>>>, ApiError> {
    let list_names = |console: &ConsoleState| {
        let tables = console.run.recent_results.lock().file_tables.clone();
        let table = tables.iter().find(|table| table.name == "customers")?;
        let names = &table.contents.columns.iter().find(|column| column.name == "name")?.values;
        let rows = (0..names.len()).filter(|&row| !names.is_null(row));
        Some(rows.map(|row| names.scalar(row).display(names.ty).to_string()).collect())
    };
    console.run_blocking(list_names).await.map(Json)
}

fn describe(console: &ConsoleState) -> Value {
    let ad_hoc = &console.ad_hoc;
    let definitions = &ad_hoc.compile_options.definitions;
    let datasets = ad_hoc.open_datasets();
    let tables = console.run.recent_results.lock().file_tables.clone();
    let functions = sql::function_docs(definitions);
    let functions = functions.iter().map(|it| json!({"names": it.names, "usage": it.usage, "doc": it.doc}));
    let packets = match ad_hoc.check_packets_are_available() {
        Err(_) => None,
        Ok(()) => Some(if ad_hoc.files.is_empty() { "live" } else { "capture" }),
    };
    json!({
        "packets": packets,
        "has_history": ad_hoc.history.is_some(),
        "history_error": datasets.as_ref().err(),
        "has_asn_database": ad_hoc.has_asn_database,
        "streams": Vec::from_iter(definitions.all_streams().map(describe_stream)),
        "stores": Vec::from_iter(datasets.iter().flatten().map(describe_dataset)),
        "tables": Vec::from_iter(tables.iter().map(describe_table)),
        "functions": Vec::from_iter(functions),
    })
}

fn describe_stream(stream: &Stream) -> Value {
    let describe_field = |field: &Field| json!({"name": field.name, "type": field.ty.to_string(), "doc": field.doc});
    let fields = stream.columns().filter_map(|column| stream.field(column)).map(describe_field);
    json!({"name": stream.name, "doc": stream.doc, "fields": Vec::from_iter(fields)})
}

fn describe_dataset(dataset: &Dataset) -> Value {
    let (schema, manifest) = (&dataset.schema, dataset.manifest());
    let fields = schema.columns.iter().map(|(name, ty)| json!({"name": name, "type": ty.to_string()}));
    let covered = manifest.into_iter().flat_map(|manifest| manifest.covered.iter());
    json!({
        "name": schema.name,
        "fields": Vec::from_iter(fields),
        "period": schema.period_ns / MILLISECOND,
        "covered": Vec::from_iter(covered.map(|times| [times.from / MILLISECOND, times.to / MILLISECOND])),
        "has_rows": manifest.is_none_or(|manifest| manifest.has_rows()),
    })
}

fn describe_table(table: &FileTable) -> Value {
    let columns = table.contents.columns.iter().filter(|column| column.error.is_none());
    let fields = columns.map(|column| json!({"name": column.name, "type": column.values.ty.to_string()}));
    json!({"name": table.name, "fields": Vec::from_iter(fields)})
}
