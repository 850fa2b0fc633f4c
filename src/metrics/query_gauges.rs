//! Keeps the latest window of each query that has the `gauges` option, as series for `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::sink::OutputRow;
use crate::sql::physical::GaugeSpec;
use crate::threads::Unpoisoned;
use crate::types::time::SECOND;
use crate::types::{ScalarRef, Type, word_to_float};

/// A longer value of a label is cut off. Labels can come from packets.
const MAX_LABEL_CHARS: usize = 256;

/// The series of one window of one query.
#[derive(Debug, Default)]
pub struct GaugeWindow {
    pub label_names: Vec<String>,
    pub metric_names: Vec<String>,
    /// The value of each metric, by the values of the labels. A NULL has no series.
    pub rows: BTreeMap<Vec<String>, Vec<Option<f64>>>,
    /// The rows that exceeded the limit, or that had the same labels as an earlier row.
    pub dropped_rows: u64,
}

impl GaugeWindow {
    pub fn new(spec: &GaugeSpec) -> GaugeWindow {
        let names = |columns: &[(usize, String)]| columns.iter().map(|(_, name)| name.clone()).collect();
        GaugeWindow { label_names: names(&spec.labels), metric_names: names(&spec.values), ..GaugeWindow::default() }
    }

    /// Adds a row. The rows that come first in the query's order are the rows that stay within the limit.
    pub fn add(&mut self, spec: &GaugeSpec, row: OutputRow) {
        if (self.rows.len() + 1) * spec.values.len() > spec.max_series.max(spec.values.len()) {
            self.dropped_rows += 1;
            return;
        }
        let cell = |&(column, _): &(usize, String)| (row.output.columns[column].1, row.scalar(column));
        let to_label =
            |(ty, value): (Type, ScalarRef)| value.display(ty).to_string().chars().take(MAX_LABEL_CHARS).collect();
        let to_number = |(ty, value): (Type, ScalarRef)| match ty {
            Type::Float => value.as_word().map(word_to_float),
            Type::Duration => value.as_word().map(|ns| ns as f64 / SECOND as f64),
            _ => value.as_word().map(|word| word as f64),
        };
        let count_before = self.rows.len();
        let values = || spec.values.iter().map(cell).map(to_number).collect();
        self.rows.entry(spec.labels.iter().map(cell).map(to_label).collect()).or_insert_with(values);
        self.dropped_rows += u64::from(self.rows.len() == count_before);
    }
}

/// The published windows, by the names of their queries.
#[derive(Default)]
pub struct QueryGauges(Mutex<BTreeMap<String, Arc<GaugeWindow>>>);

impl QueryGauges {
    pub fn publish(&self, query: &str, window: GaugeWindow) {
        self.0.lock().unpoisoned().insert(query.into(), Arc::new(window));
    }

    /// Removes the series of the queries for which `is_kept` returns false.
    pub fn retain(&self, is_kept: impl Fn(&str) -> bool) {
        self.0.lock().unpoisoned().retain(|query, _| is_kept(query));
    }

    pub fn snapshot(&self) -> BTreeMap<String, Arc<GaugeWindow>> {
        self.0.lock().unpoisoned().clone()
    }
}
