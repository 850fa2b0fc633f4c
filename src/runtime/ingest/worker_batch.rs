//! The output of the decoder: the batches for one worker, and the losses that sampling has caused.

use std::time::Instant;

use crate::exec::{BatchPool, LowLevel, MessageBuffer};
use crate::metrics::WorkerCounters;
use crate::packet::Source;
use crate::runtime::shedding::SLICE_NS;
use crate::types::{Batch, Loss, Losses};

/// A batch of packets, messages or flow records.
pub struct DecodedBatch {
    pub source: Source,
    /// The batch has a column for every field, at the field's index. The columns that the plan does not read are empty.
    pub batch: Batch,
    /// The shed factor of the frames that the rows came from. The low level uses it to take each class's own sample.
    pub shed_factor: u64,
}

/// One worker's part of a burst.
#[derive(Default)]
pub struct WorkerBatch {
    pub batches: Vec<DecodedBatch>,
    /// The number of packets that were partitioned to the worker, including the packets that no query reads.
    pub packets: u64,
}

impl WorkerBatch {
    /// Pushes batches into the low level until `max_rows` rows have been pushed, and returns whether none remain.
    /// Otherwise the caller must let the low level send its results, and then call this again.
    ///
    /// The packets are counted, each push is timed, and the batches are returned to `batch_pool`.
    pub fn push_to_low_level(
        &mut self,
        max_rows: usize,
        counters: &mut WorkerCounters,
        low_level: &mut LowLevel,
        output: &mut MessageBuffer,
        batch_pool: &BatchPool,
    ) -> bool {
        counters.received += std::mem::take(&mut self.packets);
        let mut rows = 0;
        let has_room = |decoded: &&DecodedBatch| {
            rows += decoded.batch.len;
            rows <= max_rows
        };
        let count = self.batches.iter().take_while(has_room).count().max(1).min(self.batches.len());
        for DecodedBatch { source, batch, shed_factor } in self.batches.drain(..count) {
            let started = Instant::now();
            low_level.push(source, &batch, shed_factor, output);
            counters.batch_latency.record_ns(started.elapsed().as_nanos() as u64);
            batch_pool.recycle(batch);
        }
        self.batches.is_empty()
    }
}

/// The times for which a burst does not represent all the traffic. The rows of those times are not exact.
#[derive(Default)]
pub struct BurstLosses {
    /// Sampling by the mirror port, which applies to all times.
    pub(super) mirror_sampling: Losses,
    /// The times at which load was shed. The `one_in` of each entry is the shed factor, which the low level converts to
    /// a sampling rate for each edge.
    pub(super) shed_intervals: Losses,
    /// The times for which an exporter sampled its traffic, or for which flow records could not be read.
    pub(super) flows: Losses,
    /// The times in which a message over TCP could have been completed, had it not been evicted.
    pub(super) messages: Vec<(Source, Loss)>,
}

impl BurstLosses {
    /// Records the losses in the low level. This must happen before the burst's batches are pushed.
    pub fn record_in(self, low_level: &mut LowLevel) {
        for loss in self.mirror_sampling.iter() {
            low_level.record_loss(loss);
        }
        for loss in self.flows.iter() {
            low_level.record_source_loss(Source::Flows, loss);
        }
        for (source, loss) in self.messages {
            low_level.record_source_loss(source, loss);
        }
        for interval in self.shed_intervals.iter() {
            low_level.record_shed_interval(interval);
        }
    }
}

/// Returns the end of the 100 ms slice of packet time that contains `time`.
///
/// Losses are extended to the end of a slice, so that one entry covers many packets.
#[inline]
pub(super) fn slice_end(time: i64) -> i64 {
    (time / SLICE_NS + 1) * SLICE_NS
}
