//! The rows that the merger holds until they can be emitted, and the limit on their memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::packet_queue::PacketQueue;
use crate::exec::{BatchPool, ExecContext, MemoryPool, MemoryReservation};
use crate::sql::physical::{Output, OutputOrder};
use crate::types::{Batch, Column, Quality};

/// The estimated memory of a window besides its values, which matters when a gap in the input fills many small windows.
const WINDOW_OVERHEAD_BYTES: usize = 256;

/// The indexes of the two queues of selected packets. The packets of alerts can overtake the others.
pub const ALERT_PACKETS: usize = 0;
const OTHER_PACKETS: usize = 1;

/// Identifies one window of one output. Windows are emitted in the order of these keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutputWindowKey {
    pub end: i64,
    pub output_index: usize,
}

pub struct HeldRows {
    /// The rows of the windows that have not been emitted, unsorted.
    pub windows: BTreeMap<OutputWindowKey, Batch>,
    pub packets: [PacketQueue; 2],
    /// The size of all the rows, including those of a window that is being emitted.
    bytes: usize,
    /// For each output, whether rows have been dropped that no later row has been marked for.
    has_unmarked_drops: Vec<bool>,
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
            has_unmarked_drops: vec![false; output_count],
            may_drop: context.may_evict,
            memory_pool: context.memory_pool.clone(),
            reservation: MemoryReservation::new(&context.memory_pool),
        }
    }

    /// Keeps a batch of an output. Returns false if memory is short and the rows were dropped. The rest of their window,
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
        // The last quarter of the memory is kept for alerts.
        let max_bytes = self.memory_pool.limit() / 4 * if output.feeds_alert() { 3 } else { 2 };
        if self.may_drop && self.bytes > max_bytes && self.memory_pool.is_over_limit() {
            match self.windows.get_mut(&key) {
                Some(window) => window.completeness.quality = Quality::LowerBound,
                None => self.has_unmarked_drops[output_index] = true,
            }
            pool.recycle(batch);
            return false;
        }
        if std::mem::take(&mut self.has_unmarked_drops[output_index]) {
            batch.completeness.quality = Quality::LowerBound;
        }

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
        self.reservation.resize(self.bytes);
        true
    }

    /// Stops counting a window or a batch of packets that has been taken out.
    pub fn release(&mut self, batch: &Batch) {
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
