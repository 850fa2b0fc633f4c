//! Merges batches of selected packets into the order in which the packets arrived.
//!
//! A *selected packet* is a row of a query that has no window, such as `SELECT * FROM TCP WHERE ...`. Each producer
//! sends such rows in batches that are already sorted, so a heap of batches is enough to merge them.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use crate::types::Batch;

/// When a selected packet arrived. These values are the last three columns of its batch, in this order.
#[derive(Clone, Copy, Default)]
pub struct PacketArrival {
    pub arrival_watermark: i64,
    pub ordinal: i64,
    pub time: i64,
}

impl PacketArrival {
    fn from_row(batch: &Batch, row: usize) -> PacketArrival {
        let Some([arrival_watermarks, ordinals, times]) = batch.columns.last_chunk() else {
            return PacketArrival::default();
        };
        PacketArrival {
            arrival_watermark: arrival_watermarks.words[row],
            ordinal: ordinals.words[row],
            time: times.words[row],
        }
    }
}

/// The sort key of a batch's next row. The fields are compared in order, so the last three only break ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MergeKey {
    pub ordinal: i64,
    edge_index: usize,
    /// The worker that sent the batch. On an aggregator, this is the index of the sensor.
    pub producer: usize,
    /// The position of the batch among all the batches that the queue has received.
    sequence: u64,
}

/// A batch that still has rows to be emitted.
pub struct QueuedBatch {
    pub key: MergeKey,
    pub output_index: usize,
    pub batch: Batch,
    /// The first row that has not been emitted.
    pub next_row: usize,
}

impl QueuedBatch {
    pub fn next_arrival(&self) -> PacketArrival {
        PacketArrival::from_row(&self.batch, self.next_row)
    }
}

/// The order is reversed, so that the batch with the smallest key is at the top of a [`BinaryHeap`].
impl Ord for QueuedBatch {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl PartialOrd for QueuedBatch {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for QueuedBatch {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for QueuedBatch {}

/// The selected packets of all outputs that have not been emitted yet.
#[derive(Default)]
pub struct PacketQueue {
    batches: BinaryHeap<QueuedBatch>,
    received_batches: u64,
}

impl PacketQueue {
    /// Adds a batch, which must have at least one row.
    pub fn push(&mut self, edge_index: usize, output_index: usize, producer: usize, batch: Batch) {
        self.received_batches += 1;
        let ordinal = PacketArrival::from_row(&batch, 0).ordinal;
        let key = MergeKey { ordinal, edge_index, producer, sequence: self.received_batches };
        self.batches.push(QueuedBatch { key, output_index, batch, next_row: 0 });
    }

    /// Returns the batch whose next row is the earliest packet.
    pub fn peek(&self) -> Option<&QueuedBatch> {
        self.batches.peek()
    }

    /// Removes the earliest packet. If that packet was the last row of its batch, the batch is returned for reuse.
    pub fn pop_row(&mut self) -> Option<Batch> {
        let mut first = self.batches.peek_mut()?;
        first.next_row += 1;
        if first.next_row < first.batch.len {
            // Dropping `first` moves the batch to the position of its new key.
            first.key.ordinal = first.next_arrival().ordinal;
            None
        } else {
            Some(PeekMut::pop(first).batch)
        }
    }
}
