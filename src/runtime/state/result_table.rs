//! The recent rows of one query. The rows are kept in columns, and are formatted only when a client asks for them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::alert::FieldValue;
use crate::sink::{OutputFormat, OutputRow, RowProvenance};
use crate::sql::physical::{Cadence, Output, RankColumn};
use crate::types::time::{MAX_PACKET_TIME, MILLISECOND, START};
use crate::types::{Batch, Loss, Quality, Type};

/// A standing query keeps only this many rows of each window.
const MAX_ROWS_PER_WINDOW: usize = 500;
/// A standing query keeps this many rows in total.
const MAX_ROWS: usize = 2000;
/// Longer text is truncated in JSON.
pub const MAX_TEXT_BYTES: usize = 1024;
/// JavaScript's numbers represent every integer up to this magnitude exactly.
const MAX_EXACT_JS_INTEGER: u64 = 1 << 53;

/// What is known about a row besides its columns.
#[derive(Clone)]
struct RowInfo {
    /// The time of the row's packet, or the end of its window or of the input, whichever is earlier.
    time_ms: i64,
    /// The end of the row's window, if the query's windows are regular.
    window_end_ms: Option<i64>,
    quality: Quality,
    /// Whether the row's window began before its query did.
    is_partial: bool,
    provenance: Option<RowProvenance>,
    /// The approximate memory that the row uses.
    bytes: usize,
}

/// Selects the heaviest rows of a window that has too many.
#[derive(Clone, Copy)]
struct RankCut {
    /// The rank of the lightest row that is kept.
    min_rank: f64,
    /// How many more rows of exactly that rank may be kept.
    remaining_ties: usize,
}

/// The columns and the recent rows of one output of the plan.
#[derive(Clone)]
pub struct ResultTable {
    output: Arc<Output>,
    cadence: Cadence,
    /// The time at which a live query started.
    started_at: i64,
    /// The rows, oldest first. Those before `first_row` have expired, and are removed in bulk.
    batch: Batch,
    row_infos: Vec<RowInfo>,
    first_row: usize,
    /// The memory of the rows that have not expired, and of those that have.
    bytes: usize,
    expired_bytes: usize,
    /// The number of rows that the query has emitted, including those that were not kept.
    total_rows: u64,
    /// Whether a window has had more rows than are kept of one window.
    has_cut_windows: bool,
    /// The end of the latest window, if the query's windows are regular.
    window_end: Option<i64>,
    rows_in_window: usize,
    rank_cut: Option<RankCut>,
    /// The latest loss that may have removed whole rows.
    latest_loss: Option<Loss>,
}

fn rank_of(batch: &Batch, index: usize, rank_column: RankColumn) -> f64 {
    let column = &batch.columns[rank_column.column];
    match (column.is_null(index), rank_column.is_lower_worse) {
        (true, _) => f64::NEG_INFINITY,
        (false, true) => -column.f64_at(index),
        (false, false) => column.f64_at(index),
    }
}

impl ResultTable {
    pub(super) fn new(output: &Output, cadence: Cadence, started_at: i64) -> ResultTable {
        let mut batch = Batch::default();
        batch.reset(output.columns.iter().map(|&(_, ty)| ty));
        ResultTable {
            output: Arc::new(output.clone()),
            cadence,
            started_at,
            batch,
            row_infos: Vec::new(),
            first_row: 0,
            bytes: 0,
            expired_bytes: 0,
            total_rows: 0,
            has_cut_windows: false,
            window_end: None,
            rows_in_window: 0,
            rank_cut: None,
            latest_loss: None,
        }
    }

    /// The name of the query. The name is empty for the internal output that evaluates an alert's `CLEAR WHEN`.
    pub fn name(&self) -> &str {
        if self.output.keeps_alert_open.is_some() { "" } else { &self.output.name }
    }

    pub(super) fn is_for_same_query(&self, other: &ResultTable) -> bool {
        self.name() == other.name()
            && (&self.output.statement, &self.output.columns) == (&other.output.statement, &other.output.columns)
    }

    /// Moves the rows into a copy of the table, and returns the copy.
    pub fn take_rows(&mut self) -> ResultTable {
        let copy = self.clone();
        self.first_row = self.batch.len;
        self.bytes = 0;
        self.remove_expired_rows();
        copy
    }

    /// Starts a window. Its rows are inspected now, so that the heaviest rows can be kept instead of the first rows.
    pub(super) fn begin_window(&mut self, window: &Batch, end: i64) {
        self.window_end = Some(end).filter(|&end| self.cadence.is_regular && end <= MAX_PACKET_TIME);
        self.rows_in_window = 0;
        self.rank_cut = self.output.rank_column.filter(|_| window.len > MAX_ROWS_PER_WINDOW).map(|rank_column| {
            let mut ranks = Vec::from_iter((0..window.len).map(|index| rank_of(window, index, rank_column)));
            let (heavier, &mut min_rank, _) =
                ranks.select_nth_unstable_by(MAX_ROWS_PER_WINDOW - 1, |a, b| b.total_cmp(a));
            RankCut { min_rank, remaining_ties: 1 + heavier.iter().filter(|&&rank| rank == min_rank).count() }
        });
    }

    /// Counts a row that the query has emitted, whether or not the row will be kept.
    pub(super) fn count_row(&mut self) {
        self.total_rows += 1;
        self.rows_in_window += 1;
    }

    /// Applies the limit for each window to the row that was just counted. Returns true to keep it.
    pub(super) fn admit_row(&mut self, row: OutputRow) -> bool {
        let is_kept = match self.rank_cut.as_mut().zip(self.output.rank_column) {
            Some((cut, rank_column)) => {
                let rank = rank_of(row.batch, row.index, rank_column);
                let is_kept_tie = rank == cut.min_rank && cut.remaining_ties > 0;
                cut.remaining_ties -= usize::from(is_kept_tie);
                rank > cut.min_rank || is_kept_tie
            }
            None => self.rows_in_window <= MAX_ROWS_PER_WINDOW || !self.output.is_windowed(),
        };
        self.has_cut_windows |= !is_kept;
        is_kept
    }

    /// Appends a row, and returns its size in bytes.
    pub(super) fn push(&mut self, row: OutputRow, time_ms: i64) -> usize {
        let mut bytes = size_of::<RowInfo>();
        for (column, (_, ty, value)) in self.batch.columns.iter_mut().zip(row.columns()) {
            column.push(value);
            bytes += size_of::<Value>() + if ty == Type::String { value.as_bytes().len() } else { 0 };
        }
        self.batch.len += 1;
        let is_partial =
            self.window_end.is_some_and(|end| self.cadence.windows.window_start_at(end - 1) < self.started_at);
        let window_end_ms = self.window_end.map(|end| end / MILLISECOND);
        let quality = row.batch.completeness.quality;
        self.row_infos.push(RowInfo {
            time_ms,
            window_end_ms,
            quality,
            is_partial,
            provenance: row.provenance.cloned(),
            bytes,
        });
        self.bytes += bytes;
        bytes
    }

    /// Expires the oldest rows until the table is within [`MAX_ROWS`] and `max_bytes`.
    pub(super) fn trim(&mut self, max_bytes: usize) {
        while self.batch.len - self.first_row > MAX_ROWS || self.bytes > max_bytes {
            self.bytes -= self.row_infos[self.first_row].bytes;
            self.expired_bytes += self.row_infos[self.first_row].bytes;
            self.first_row += 1;
        }
        if self.expired_bytes > self.bytes {
            self.remove_expired_rows();
        }
    }

    fn remove_expired_rows(&mut self) {
        let old = std::mem::take(&mut self.batch);
        self.batch.gather(&old.column_refs(), &old.all_rows()[self.first_row..]);
        self.row_infos.drain(..self.first_row);
        (self.first_row, self.expired_bytes) = (0, 0);
    }

    /// Records a loss in the query's input. Only a loss that can remove whole rows matters, because each row that remains
    /// has a quality of its own.
    pub(super) fn record_loss(&mut self, loss: Loss) {
        let is_before_start = loss.times.from == START && self.started_at > START;
        if (loss.completeness.may_omit_rows || loss.completeness.may_hide_incident()) && !is_before_start {
            self.latest_loss = Some(loss);
        }
    }

    /// Describes the latest loss as the API does, or returns null. The time is null if the window has no end.
    pub fn describe_loss(&self) -> Value {
        let describe = |loss: Loss| {
            let time_ms = (0..MAX_PACKET_TIME).contains(&loss.times.to).then_some(loss.times.to / MILLISECOND);
            json!({"time": time_ms, "quality": loss.completeness.quality.name()})
        };
        self.latest_loss.map_or(Value::Null, describe)
    }

    fn rows(&self) -> impl Iterator<Item = (OutputRow<'_>, &RowInfo)> {
        self.row_infos.iter().enumerate().skip(self.first_row).map(|(index, info)| {
            (OutputRow { output: &self.output, batch: &self.batch, index, provenance: info.provenance.as_ref() }, info)
        })
    }

    /// Returns the table in the form of `GET /api/rows/N`.
    pub fn to_json(&self, max_text_bytes: usize) -> Value {
        let Output { columns, is_temporal, rank_column, has_order_by, .. } = &*self.output;
        let describe_column = |((name, ty), is_temporal): (&(String, Type), &bool)| json!({"name": name, "type": ty.to_string(), "is_temporal": is_temporal});
        let rows = self.rows().map(|(row, info)| {
            let cells = Vec::from_iter(row_to_json(row, max_text_bytes));
            json!({
                "time": info.time_ms,
                "window_end": info.window_end_ms,
                "quality": info.quality.name(),
                "is_partial": info.is_partial,
                "cells": cells,
            })
        });
        json!({
            "name": self.name(),
            "columns": Vec::from_iter(columns.iter().zip(is_temporal).map(describe_column)),
            "total": self.total_rows,
            "has_cut_windows": self.has_cut_windows,
            "has_order_by": has_order_by,
            "ranked_by": rank_column.map(|rank| &columns[rank.column].0),
            "latest_loss": self.describe_loss(),
            "rows": Vec::from_iter(rows),
        })
    }

    /// Returns the rows as `--format csv` prints them.
    pub fn to_csv(&self, has_header: bool) -> String {
        let (mut printer, mut text) = (OutputFormat::Csv.printer(), String::new());
        if has_header {
            let has_provenance = self.rows().any(|(row, _)| row.provenance.is_some());
            printer.write_header(&self.output, has_provenance, &mut text);
        }
        self.rows().for_each(|(row, _)| printer.print(row, &mut text));
        text
    }
}

/// Converts a value for the console. Long text is truncated, and an integer that a browser would round becomes text.
pub fn value_to_json(value: &FieldValue, max_text_bytes: usize) -> Value {
    let json = value.to_json();
    let text = value.as_str();
    if text.len() > max_text_bytes {
        format!("{}…", &text[..text.floor_char_boundary(max_text_bytes)]).into()
    } else if json.as_i64().is_some_and(|integer| integer.unsigned_abs() > MAX_EXACT_JS_INTEGER) {
        text.into()
    } else {
        json
    }
}

/// Converts each column of a row with [`value_to_json`].
pub fn row_to_json(row: OutputRow, max_text_bytes: usize) -> impl Iterator<Item = Value> {
    row.columns().map(move |(_, ty, scalar)| value_to_json(&FieldValue::from_scalar(ty, scalar), max_text_bytes))
}
