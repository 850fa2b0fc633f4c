//! The recent rows of one query, in the form that the console's API returns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use serde_json::{Value, json};

use crate::alert::FieldValue;
use crate::sink::OutputRow;
use crate::sql::physical::Output;

/// A standing query keeps only this many rows from the start of each window.
const MAX_ROWS_PER_WINDOW: usize = 500;
/// A standing query keeps this many rows in total. It also records no more than this in a second, because converting
/// further rows to JSON would only push out the rows that were just converted.
const MAX_ROWS: usize = 2000;
/// Longer text is truncated.
pub const MAX_TEXT_BYTES: usize = 1024;
/// JavaScript's numbers represent every integer up to this magnitude exactly.
const MAX_EXACT_JS_INTEGER: u64 = 1 << 53;

/// One row, converted to JSON values.
#[derive(Clone, Serialize)]
pub struct ResultRow {
    /// The end of the row's window.
    #[serde(rename = "time")]
    time_ms: i64,
    quality: &'static str,
    cells: Arc<[Value]>,
    /// The approximate memory that the cells use.
    #[serde(skip)]
    bytes: usize,
}

/// The columns and the recent rows of one output of the plan. The serialised field names are part of the API.
#[derive(Clone, Serialize)]
pub struct ResultTable {
    /// The name of the query. The name is empty for the internal output that evaluates an alert's `CLEAR WHEN`.
    pub name: String,
    columns: Vec<Value>,
    /// The number of rows that the query has emitted, including those that were not kept.
    #[serde(rename = "total")]
    total_rows: u64,
    /// Whether a window has had more rows than are kept of one window.
    has_cut_windows: bool,
    /// The oldest row is first.
    pub rows: VecDeque<ResultRow>,
    #[serde(skip)]
    bytes: usize,
    /// The end of the latest window.
    #[serde(skip)]
    window_end_ms: i64,
    #[serde(skip)]
    rows_in_window: usize,
    /// The start of the second in which rows are being counted for the rate limit.
    #[serde(skip)]
    second_start: Instant,
    #[serde(skip)]
    rows_in_second: usize,
}

impl ResultTable {
    /// Creates an empty table.
    pub(super) fn for_output(output: &Output) -> ResultTable {
        let columns = output
            .columns
            .iter()
            .zip(&output.is_temporal)
            .map(|((name, ty), is_temporal)| json!({"name": name, "type": ty.to_string(), "is_temporal": is_temporal}))
            .collect();
        ResultTable {
            name: if output.keeps_alert_open.is_some() { String::new() } else { output.name.clone() },
            columns,
            total_rows: 0,
            has_cut_windows: false,
            rows: VecDeque::new(),
            bytes: 0,
            window_end_ms: 0,
            rows_in_window: 0,
            second_start: Instant::now(),
            rows_in_second: 0,
        }
    }

    pub(super) fn has_same_name_and_columns(&self, other: &ResultTable) -> bool {
        self.name == other.name && self.columns == other.columns
    }

    /// Moves the rows into a copy of the table, and returns the copy.
    pub fn take_rows(&mut self) -> ResultTable {
        let rows = std::mem::take(&mut self.rows);
        ResultTable { rows, ..self.clone() }
    }

    /// Counts a row that the query has emitted, whether or not the row will be kept.
    pub(super) fn count_row(&mut self, window_end_ms: i64) {
        self.total_rows += 1;
        if self.window_end_ms != window_end_ms {
            self.window_end_ms = window_end_ms;
            self.rows_in_window = 0;
        }
        self.rows_in_window += 1;
    }

    /// Applies the limits for each window and each second to the row that was just counted. Returns true to keep it.
    pub(super) fn admit_row(&mut self) -> bool {
        if self.rows_in_window > MAX_ROWS_PER_WINDOW {
            self.has_cut_windows = true;
            return false;
        }
        if self.second_start.elapsed().as_secs() > 0 {
            self.second_start = Instant::now();
            self.rows_in_second = 0;
        }
        self.rows_in_second += 1;
        self.rows_in_second <= MAX_ROWS
    }

    /// Appends a row, and returns its size in bytes.
    pub(super) fn push(&mut self, row: OutputRow, time_ms: i64) -> usize {
        let cells: Arc<[Value]> = row_to_json(row).collect();
        let bytes = cells.iter().map(|cell| size_of::<Value>() + cell.as_str().map_or(0, str::len)).sum();
        self.rows.push_back(ResultRow { time_ms, quality: row.batch.completeness.quality.name(), cells, bytes });
        self.bytes += bytes;
        bytes
    }

    /// Removes the oldest rows until the table is within [`MAX_ROWS`] and `max_bytes`.
    pub(super) fn trim(&mut self, max_bytes: usize) {
        while self.rows.len() > MAX_ROWS || self.bytes > max_bytes {
            match self.rows.pop_front() {
                Some(oldest) => self.bytes -= oldest.bytes,
                None => self.bytes = 0,
            }
        }
    }
}

/// Converts a value for the console. Long text is truncated, and an integer that a browser would round becomes text.
pub fn value_to_json(value: &FieldValue) -> Value {
    let json = value.to_json();
    let text = value.as_str();
    if text.len() > MAX_TEXT_BYTES {
        format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).into()
    } else if json.as_i64().is_some_and(|integer| integer.unsigned_abs() > MAX_EXACT_JS_INTEGER) {
        text.into()
    } else {
        json
    }
}

/// Converts each column of a row with [`value_to_json`].
pub fn row_to_json(row: OutputRow) -> impl Iterator<Item = Value> {
    row.columns().map(|(_, ty, scalar)| value_to_json(&FieldValue::from_scalar(ty, scalar)))
}
