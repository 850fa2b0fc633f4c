//! The rows that the merger holds until they can be emitted, and the limit on their memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::packet_queue::PacketQueue;
use crate::exec::{BatchPool, ExecContext, MemoryPool, MemoryReservation};
use crate::sql::physical::{Output, OutputOrder, Plan, Target};
use crate::types::time::SECOND;
use crate::types::{Batch, Column, Quality};

/// The estimated memory of a window besides its values, which matters when a gap in the input fills many small windows.
const WINDOW_OVERHEAD_BYTES: usize = 256;

/// The output thread writes about this many rows a second. In a live run, an output holds no more rows than the thread can
/// write during one of the output's windows, or during the minimum time below.
const ROWS_PER_SECOND: usize = 500_000;
const MIN_BACKLOG_SECONDS: usize = 4;

/// The indexes of the two queues of selected packets. The packets of alerts can overtake the others.
pub const ALERT_PACKETS: usize = 0;
const OTHER_PACKETS: usize = 1;

/// Identifies one window of one output. Windows are emitted in the order of these keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutputWindowKey {
    pub end: i64,
    pub output_index: usize,
}

/// What is held for one output.
#[derive(Clone)]
struct OutputUsage {
    bytes: usize,
    rows: usize,
    max_rows: usize,
    /// Whether rows have been dropped that no later row has been marked for.
    has_unmarked_drops: bool,
}

pub struct HeldRows {
    /// The rows of the windows that have not been emitted, unsorted.
    pub windows: BTreeMap<OutputWindowKey, Batch>,
    pub packets: [PacketQueue; 2],
    /// The size of all the rows, including those of a window that is being emitted.
    bytes: usize,
    outputs: Vec<OutputUsage>,
    is_live: bool,
    may_drop: bool,
    memory_pool: Arc<MemoryPool>,
    reservation: MemoryReservation,
}

fn held_bytes(batch: &Batch) -> usize {
    batch.allocated_bytes() + batch.columns.len() * size_of::<Column>() + WINDOW_OVERHEAD_BYTES
}

impl HeldRows {
    pub fn new(output_count: usize, context: &ExecContext) -> HeldRows {
        HeldRows {
            windows: BTreeMap::new(),
            packets: Default::default(),
            bytes: 0,
            outputs: vec![
                OutputUsage { bytes: 0, rows: 0, max_rows: usize::MAX, has_unmarked_drops: false };
                output_count
            ],
            is_live: false,
            may_drop: context.may_evict,
            memory_pool: context.memory_pool.clone(),
            reservation: MemoryReservation::new(&context.memory_pool),
        }
    }

    /// Applies the stricter limits of a live run, in which the rows of one query must not delay or displace those of others.
    pub fn limit_to_output_rate(&mut self, plan: &Plan) {
        self.is_live = true;
        for (output_index, usage) in self.outputs.iter_mut().enumerate() {
            let seconds = (plan.cadence(Target::Output(output_index)).windows.window_ns() / SECOND) as usize;
            usage.max_rows = seconds.max(MIN_BACKLOG_SECONDS).saturating_mul(ROWS_PER_SECOND);
        }
    }

    /// Returns whether an output must not hold any more. An output within its share of a quarter of the memory always may.
    fn is_full(&self, usage: &OutputUsage) -> bool {
        let limit = self.memory_pool.limit();
        let is_memory_short = if self.is_live {
            // A window grows by doubling, and the stages of other queries must still find room afterwards.
            self.bytes > limit / 8 && self.memory_pool.used() + self.bytes > limit / 2
        } else {
            self.may_drop && self.bytes > limit / 2 && self.memory_pool.is_over_limit()
        };
        usage.rows > usage.max_rows || (is_memory_short && usage.bytes > limit / 4 / self.outputs.len())
    }

    /// Keeps a batch of an output. Returns false if the output is full and the rows were dropped. The rest of their window,
    /// or else the output's next rows, then become lower bounds.
    ///
    /// A limit is needed here because a join or `WITH FILL` can emit far more than it stores, and because rows arrive
    /// whether or not the output can write them.
    pub fn add(
        &mut self,
        output_index: usize,
        output: &Output,
        source: RowSource,
        mut batch: Batch,
        pool: &BatchPool,
    ) -> bool {
        let key = OutputWindowKey { end: batch.times.to, output_index };
        if self.is_full(&self.outputs[output_index]) {
            match self.windows.get_mut(&key) {
                Some(window) => window.completeness.quality = Quality::LowerBound,
                None => self.outputs[output_index].has_unmarked_drops = true,
            }
            pool.recycle(batch);
            return false;
        }
        if std::mem::take(&mut self.outputs[output_index].has_unmarked_drops) {
            batch.completeness.quality = Quality::LowerBound;
        }

        let bytes_before = self.bytes;
        self.outputs[output_index].rows += batch.len;
        if matches!(output.order, OutputOrder::ByArrival { .. }) {
            self.bytes += held_bytes(&batch);
            let queue = if output.feeds_alert() { ALERT_PACKETS } else { OTHER_PACKETS };
            self.packets[queue].push(source.edge_index, output_index, source.producer, batch);
        } else {
            self.bytes -= self.windows.get(&key).map_or(0, held_bytes);
            let window = self.windows.entry(key).or_default();
            window.append(&batch.column_refs(), &batch.all_rows());
            window.completeness = window.completeness.worst(batch.completeness);
            self.bytes += held_bytes(window);
            pool.recycle(batch);
        }
        self.outputs[output_index].bytes += self.bytes - bytes_before;
        self.reservation.resize(self.bytes);
        true
    }

    /// Stops counting a window or a batch of packets that has been taken out.
    pub fn release(&mut self, output_index: usize, batch: &Batch) {
        self.outputs[output_index].bytes -= held_bytes(batch);
        self.outputs[output_index].rows -= batch.len;
        self.bytes -= held_bytes(batch);
        self.reservation.resize(self.bytes);
    }

    /// Returns the index of the queue that has the earliest packet, or of an empty queue if there is no packet.
    pub fn earliest_packet_queue(&self) -> usize {
        match self.packets.each_ref().map(|queue| queue.peek().map(|batch| batch.key)) {
            [Some(alert_key), other_key] if other_key.is_none_or(|key| alert_key < key) => ALERT_PACKETS,
            _ => OTHER_PACKETS,
        }
    }
}

/// Where a batch has come from.
#[derive(Clone, Copy)]
pub struct RowSource {
    pub edge_index: usize,
    pub producer: usize,
}
