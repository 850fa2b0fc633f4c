//! Turns the results of a single low level and shard into typed rows, in the order in which the command prints them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::held_rows::OutputWindowKey;
use super::watermarks::OutputWatermarks;
use crate::exec::{BatchPool, Message, sort_row_subset};
use crate::extension::{Row, RowHeader};
use crate::sql::physical::{OutputOrder, Plan, Target};
use crate::types::Batch;

/// The row of a query that only filters and projects its input.
struct SelectedRow {
    arrival_watermark: i64,
    ordinal: i64,
    output_index: usize,
    row: Row,
}

pub struct RowCollector<'p> {
    plan: &'p Plan,
    headers: Vec<Arc<RowHeader>>,
    watermarks: OutputWatermarks,
    windows: BTreeMap<OutputWindowKey, Batch>,
    selected: Vec<SelectedRow>,
    /// The number of selected rows that each output has returned, for its LIMIT.
    selected_counts: Vec<u64>,
    /// The rows that are ready.
    pub rows: Vec<Row>,
}

impl<'p> RowCollector<'p> {
    pub fn new(plan: &'p Plan) -> RowCollector<'p> {
        RowCollector {
            plan,
            headers: plan.outputs.iter().map(|output| RowHeader::new(&output.name, &output.columns)).collect(),
            watermarks: OutputWatermarks::new(plan, 1),
            windows: BTreeMap::new(),
            selected: Vec::new(),
            selected_counts: vec![0; plan.outputs.len()],
            rows: Vec::new(),
        }
    }

    pub fn receive(&mut self, message: Message, batch_pool: &BatchPool) {
        let (edge, batch) = match message {
            Message::Progress(progress) => return self.watermarks.receive(&progress),
            Message::Rows { edge, batch, .. } => (edge, batch),
        };
        let Target::Output(output_index) = self.plan.edges[edge].target else { return };
        match (&self.plan.outputs[output_index].order, &batch.columns[..]) {
            (OutputOrder::ByArrival { .. }, [.., arrival_watermarks, ordinals, _times]) => {
                self.selected.extend((0..batch.len).map(|index| SelectedRow {
                    arrival_watermark: arrival_watermarks.words[index],
                    ordinal: ordinals.words[index],
                    output_index,
                    row: Row::new(&self.headers[output_index], &batch, index, None),
                }));
            }
            _ => {
                let window = self.windows.entry(OutputWindowKey { end: batch.times.to, output_index }).or_default();
                window.append(&batch.column_refs(), &batch.all_rows());
                window.completeness = window.completeness.worst(batch.completeness);
            }
        }
        batch_pool.recycle(batch);
    }

    /// Moves the selected rows and the rows of the closed windows to [`Self::rows`]. The engine must be idle.
    pub fn collect_ready_rows(&mut self) {
        self.watermarks.update(None);
        let watermark = self.watermarks.slowest.time;
        self.selected.sort_by_key(|selected| (selected.ordinal, selected.output_index));
        for SelectedRow { arrival_watermark, output_index, row, .. } in std::mem::take(&mut self.selected) {
            self.collect_windows(arrival_watermark.min(watermark));
            let count = &mut self.selected_counts[output_index];
            if matches!(self.plan.outputs[output_index].order, OutputOrder::ByArrival { limit } if *count < limit) {
                *count += 1;
                self.rows.push(row);
            }
        }
        self.collect_windows(watermark);
    }

    fn collect_windows(&mut self, watermark: i64) {
        while let Some(entry) = self.windows.first_entry().filter(|entry| entry.key().end <= watermark) {
            let (OutputWindowKey { output_index, .. }, window) = entry.remove_entry();
            let OutputOrder::ByWindow(sort_keys) = &self.plan.outputs[output_index].order else { continue };
            let indexes = sort_row_subset(&window, sort_keys, window.all_rows()).into_iter();
            self.rows.extend(indexes.map(|index| Row::new(&self.headers[output_index], &window, index as usize, None)));
        }
    }
}
