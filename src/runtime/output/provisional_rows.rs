//! Holds the provisional rows of alerts briefly, before they go to the alert tracker and nowhere else.

use std::collections::VecDeque;

use crate::sql::physical::Output;
use crate::types::Batch;
use crate::types::time::{MILLISECOND, SECOND};

/// Rows wait this long, so that a raise can choose among the windows that arrive together.
const DELAY_NS: i64 = 100 * MILLISECOND;
/// The rows of an alert with `unless` wait longer, because the rows of another alert may suppress it.
const INHIBITED_DELAY_NS: i64 = SECOND;
/// An alert's further rows are dropped. Its keys are then raised by the final rows of their windows.
const MAX_ROWS_PER_OUTPUT: usize = 65_536;

#[derive(Default)]
struct OutputQueue {
    /// When the oldest batch is due, by the monotonic clock. The later batches go with it.
    due_at_ns: i64,
    batches: VecDeque<Batch>,
    rows: usize,
}

pub struct ProvisionalRows {
    queues: Vec<OutputQueue>,
}

impl ProvisionalRows {
    pub fn new(output_count: usize) -> ProvisionalRows {
        ProvisionalRows { queues: (0..output_count).map(|_| OutputQueue::default()).collect() }
    }

    pub fn push(&mut self, output_index: usize, output: &Output, batch: Batch, now_ns: i64) {
        let queue = &mut self.queues[output_index];
        if queue.batches.is_empty() {
            let has_inhibitors = output.life_cycle.as_ref().is_some_and(|rule| !rule.inhibited_by.is_empty());
            queue.due_at_ns = now_ns + if has_inhibitors { INHIBITED_DELAY_NS } else { DELAY_NS };
        }
        if queue.rows < MAX_ROWS_PER_OUTPUT {
            queue.rows += batch.len;
            queue.batches.push_back(batch);
        }
    }

    /// Removes the batches that are due, and returns each with the index of its output.
    pub fn take_due(&mut self, now_ns: i64) -> Vec<(usize, Batch)> {
        let due_queues = self.queues.iter_mut().enumerate().filter(|(_, queue)| queue.due_at_ns <= now_ns);
        let batches = due_queues
            .flat_map(|(index, queue)| std::mem::take(queue).batches.into_iter().map(move |batch| (index, batch)));
        batches.collect()
    }
}
