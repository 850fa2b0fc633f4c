//! Passes the printed rows to the registered sinks that `--sink` names, each on its own thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tracing::warn;

use super::queue::{QueuedItems, SinkQueue, WhenFull};
use super::row::OutputRow;
use crate::extension::{Row, RowHeader, Sink};
use crate::sql::physical::Plan;

/// The rows are queued in lists of at most this many.
const MAX_BUFFERED_ROWS: usize = 256;
const QUEUE_CAPACITY: usize = 1024;

struct RunningSink {
    name: String,
    queue: SinkQueue<Arc<Vec<Row>>, io::Result<()>>,
    has_dropped_rows: bool,
}

#[derive(Default)]
pub struct RegisteredSinks {
    sinks: Vec<RunningSink>,
    /// One header for each output of the current plan.
    headers: Vec<Arc<RowHeader>>,
    buffer: Vec<Row>,
    /// The rows that did not fit in a queue, or that a sink failed to write. A row counts once for each such sink.
    lost_rows: Arc<AtomicU64>,
}

impl RegisteredSinks {
    /// Starts the thread of a sink. The thread returns the sink's first error.
    pub fn start(&mut self, name: &str, mut sink: Box<dyn Sink>, when_full: WhenFull) -> io::Result<()> {
        let (own_name, lost_rows) = (name.to_owned(), self.lost_rows.clone());
        let queue = SinkQueue::start("sink", QUEUE_CAPACITY, when_full, move |lists: QueuedItems<Arc<Vec<Row>>>| {
            let mut result = Ok(());
            let mut is_failing = false;
            for rows in lists {
                let written = sink.write(&rows);
                if let Err(error) = &written {
                    lost_rows.fetch_add(rows.len() as u64, SeqCst);
                    if !is_failing {
                        warn!("the sink {own_name} cannot write its rows: {error}");
                    }
                }
                is_failing = written.is_err();
                result = result.and(written);
            }
            let finished = sink.finish();
            // The error's kind is not kept, because a broken pipe would be taken for a closed standard output.
            result.and(finished).map_err(|error| io::Error::other(format!("the sink {own_name} has failed: {error}")))
        })?;
        self.sinks.push(RunningSink { name: name.into(), queue, has_dropped_rows: false });
        Ok(())
    }

    pub fn set_plan(&mut self, plan: &Plan) {
        self.headers = plan.outputs.iter().map(|output| RowHeader::new(&output.name, &output.columns)).collect();
    }

    pub fn write(&mut self, output_index: usize, row: OutputRow) {
        if self.sinks.is_empty() {
            return;
        }
        let id = row.provenance.map(|provenance| provenance.id);
        self.buffer.push(Row::new(&self.headers[output_index], row.batch, row.index, id));
        if self.buffer.len() == MAX_BUFFERED_ROWS {
            self.flush();
        }
    }

    /// Queues the buffered rows, without waiting for them to be written.
    pub fn flush(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let rows = Arc::new(std::mem::take(&mut self.buffer));
        for sink in &mut self.sinks {
            if !sink.queue.push(rows.clone()) {
                self.lost_rows.fetch_add(rows.len() as u64, SeqCst);
                if !std::mem::replace(&mut sink.has_dropped_rows, true) {
                    warn!("the sink {} is too slow, so rows are being dropped", sink.name);
                }
            }
        }
    }

    /// Returns the counter of the rows that a sink has not written.
    pub fn lost_rows(&self) -> Arc<AtomicU64> {
        self.lost_rows.clone()
    }

    /// Waits until the queued rows have been written. Returns false if any row has been lost.
    #[cfg(feature = "cluster")]
    pub fn wait_until_written(&self) -> bool {
        self.sinks.iter().all(|sink| sink.queue.wait_until_drained()) && self.lost_rows.load(SeqCst) == 0
    }

    /// Waits for every sink to finish, and returns the first error.
    pub fn finish(self) -> io::Result<()> {
        Vec::from_iter(self.sinks.into_iter().map(|sink| sink.queue.finish())).into_iter().collect()
    }
}
