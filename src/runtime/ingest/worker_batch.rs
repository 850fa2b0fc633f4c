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
    /// Records `losses` in the low level, and then pushes the batches into it. The packets are counted, each push is
    /// timed, and the batches are returned to `batch_pool`.
    pub fn push_to_low_level(
        self,
        counters: &mut WorkerCounters,
        losses: &BurstLosses,
        low_level: &mut LowLevel,
        output: &mut MessageBuffer,
        batch_pool: &BatchPool,
    ) {
        counters.received += self.packets;
        for loss in losses.mirror_sampling.iter() {
            low_level.record_loss(loss);
        }
        for loss in losses.flows.iter() {
            low_level.record_source_loss(Source::Flows, loss);
        }
        for &(source, loss) in &losses.messages {
            low_level.record_source_loss(source, loss);
        }
        for interval in losses.shed_intervals.iter() {
            low_level.record_shed_interval(interval);
        }
        for DecodedBatch { source, batch, shed_factor } in self.batches {
            let started = Instant::now();
            low_level.push(source, &batch, shed_factor, output);
            counters.batch_latency.record_ns(started.elapsed().as_nanos() as u64);
            batch_pool.recycle(batch);
        }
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

/// Returns the end of the 100 ms slice of packet time that contains `time`.
///
/// Losses are extended to the end of a slice, so that one entry covers many packets.
#[inline]
pub(super) fn slice_end(time: i64) -> i64 {
    (time / SLICE_NS + 1) * SLICE_NS
}
