//! Keeps the recent rows and alerts of a run in memory, for the console.
//!
//! The output thread writes here, and the console's thread reads. The memory is bounded in one of two ways:
//!
//! - The main run keeps a limited number of rows from each window, and removes the oldest rows and alerts.
//! - An ad hoc query keeps every row until the console takes it, and is cancelled once it has produced too many.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;

use super::recent_alert::RecentAlert;
use super::result_table::ResultTable;
use crate::alert::AlertEvent;
use crate::sink::OutputRow;
use crate::sql::lookup::FileTable;
use crate::sql::physical::Plan;
use crate::sql::plan_to_json;
use crate::threads::Unpoisoned;
use crate::types::time::MILLISECOND;

/// The maximum number of rows that an ad hoc query returns.
pub const MAX_AD_HOC_ROWS: u64 = 10_000;
/// The maximum size of the rows that an ad hoc query returns, or that all the tables of the main run hold together.
const MAX_BYTES: usize = 32 << 20;
const MAX_ALERTS: usize = 500;

/// The recent rows and alerts of one run.
pub struct RecentResults {
    is_ad_hoc: bool,
    store: Mutex<ResultStore>,
}

/// The contents of [`RecentResults`], behind its lock.
#[derive(Default)]
pub struct ResultStore {
    /// The current plan, as `GET /api/plan` returns it.
    pub plan: Value,
    /// One table for each output of the plan, in the plan's order.
    pub tables: Vec<ResultTable>,
    /// The lookup tables of the current plan, for ad hoc queries.
    pub file_tables: Vec<FileTable>,
    /// The oldest alert is first.
    pub alerts: VecDeque<RecentAlert>,
    /// Whether an ad hoc query has produced more rows or bytes than it may return.
    pub is_full: bool,
    /// The text of each query, by name.
    query_texts: BTreeMap<String, Arc<str>>,
    /// The totals since the run started, including what has been removed since.
    alerts_recorded: u64,
    rows_recorded: u64,
    bytes_recorded: usize,
}

impl RecentResults {
    pub fn new(is_ad_hoc: bool) -> RecentResults {
        RecentResults { is_ad_hoc, store: Mutex::default() }
    }

    /// Locks the results. Hold the guard only briefly, because the output thread needs the lock for every row.
    pub fn lock(&self) -> MutexGuard<'_, ResultStore> {
        self.store.lock().unpoisoned()
    }

    /// Creates the tables for a new plan. A query whose name and columns have not changed keeps its rows.
    pub fn set_plan(&self, plan: &Plan) {
        let mut store = self.lock();
        let mut old_tables = std::mem::take(&mut store.tables);
        for output in &plan.outputs {
            let empty = ResultTable::for_output(output);
            let table = match old_tables.iter().position(|old| old.has_same_name_and_columns(&empty)) {
                Some(index) => old_tables.swap_remove(index),
                None => empty,
            };
            store.tables.push(table);
        }
        store.plan = plan_to_json(plan);
        store.file_tables.clone_from(&plan.file_tables);
        store.query_texts =
            plan.outputs.iter().map(|output| (output.name.clone(), output.statement.as_str().into())).collect();
    }

    /// Records a row of the plan's output with index `output_index`, if the limits allow.
    pub fn record_row(&self, output_index: usize, row: OutputRow, time_ns: i64) {
        let store = &mut *self.lock();
        let time_ms = time_ns / MILLISECOND;
        let max_table_bytes = MAX_BYTES / store.tables.len();
        let table = &mut store.tables[output_index];
        // The rows that evaluate an alert's CLEAR WHEN are internal.
        if row.output.keeps_alert_open.is_some() {
            return;
        }
        table.count_row(time_ms);
        let is_kept = if self.is_ad_hoc {
            store.is_full |= store.rows_recorded >= MAX_AD_HOC_ROWS || store.bytes_recorded >= MAX_BYTES;
            !store.is_full
        } else {
            table.admit_row()
        };
        if !is_kept {
            return;
        }
        let row_bytes = table.push(row, time_ms);
        store.rows_recorded += 1;
        store.bytes_recorded = store.bytes_recorded.saturating_add(row_bytes);
        if !self.is_ad_hoc {
            table.trim(max_table_bytes);
        }
    }

    /// Records the latest row of the alert instance with this `id`.
    pub fn record_alert_row(&self, id: &str, row: OutputRow, time_ns: i64) {
        if let Some(alert) = self.lock().find_alert(id) {
            alert.apply_row(row, time_ns / MILLISECOND);
        }
    }

    /// Records an alert event or a system event. An event updates the entry with the same id, or adds an entry.
    pub fn record_event(&self, event: &AlertEvent) {
        let mut store = self.lock();
        let instance_id = event.attribute("id");
        if let Some(alert) = instance_id.and_then(|id| store.find_alert(id)) {
            alert.apply_event(event);
            return;
        }
        store.alerts_recorded += 1;
        // The time keeps a link from leading to another notification after a restart.
        let id =
            instance_id.map_or_else(|| format!("{}-{}", event.time / MILLISECOND, store.alerts_recorded), String::from);
        let query = store.query_texts.get(&event.name).cloned().unwrap_or_default();
        store.alerts.push_back(RecentAlert::new(id, event, query));
        if store.alerts.len() > MAX_ALERTS {
            // An open alert is removed only if all the alerts are open.
            let oldest_closed = store.alerts.iter().position(|alert| !alert.is_open());
            store.alerts.remove(oldest_closed.unwrap_or(0));
        }
    }
}

impl ResultStore {
    /// Returns the number of alerts since the run started, including those that are no longer kept.
    pub fn total_alerts(&self) -> u64 {
        self.alerts_recorded
    }
    fn find_alert(&mut self, id: &str) -> Option<&mut RecentAlert> {
        self.alerts.iter_mut().rfind(|alert| alert.id == id)
    }
}
