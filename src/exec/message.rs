//! The messages that travel between workers, shards and the output: batches of rows, and progress in event time.
//!
//! A *producer* is one worker or one shard. Each producer sends its rows first and then a [`Progress`] whose
//! [`Watermark`] covers them. A receiver combines the watermarks of all its producers in a [`Frontier`].

use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use super::profiler::Profiler;
use crate::packet::Source;
use crate::sql::physical::Plan;
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, START};
use crate::types::{Batch, Completeness, Loss, Losses};

/// A batch that has grown larger than this is freed and not pooled.
const MAX_POOLED_BATCH_BYTES: usize = 1 << 20;

/// The number of lists in a pool. The batches of one list have the same number of columns, modulo this number.
const POOLED_WIDTHS: usize = 13;

/// A producer's guarantee that it has sent everything before some point in its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Watermark {
    /// Every window that ends at or before this event time, in nanoseconds, is complete.
    pub time: i64,
    /// Every packet with a smaller ordinal has been sent, if a query selects it. An ordinal is a packet's position in
    /// the order of the input.
    pub ordinal: i64,
    /// The producer will send nothing more under this plan.
    pub is_last: bool,
    /// The span of event time that the input covers. An end that is not yet known is unbounded.
    pub observed: Interval,
}

impl Watermark {
    /// The watermark of a producer that has not yet reported any progress.
    pub const FIRST: Watermark = Watermark { time: START, ordinal: START, is_last: false, observed: Interval::ALWAYS };

    /// The watermark that marks the end of the input and closes every window.
    pub const FINAL: Watermark = Watermark { time: END, ordinal: END, is_last: true, observed: Interval::ALWAYS };

    /// Returns the watermark for rows that may arrive `lag_ns` later. A watermark that closes every window still does.
    pub fn delayed_by(self, lag_ns: i64) -> Watermark {
        Watermark {
            time: if self.time < CLOCK_STEPPED_BACK { self.time.saturating_sub(lag_ns) } else { self.time },
            ..self
        }
    }

    /// Returns the strongest guarantee that holds for all the given producers together.
    pub fn minimum(watermarks: impl IntoIterator<Item = Watermark>) -> Watermark {
        watermarks.into_iter().fold(Watermark::FINAL, |a, b| Watermark {
            time: a.time.min(b.time),
            ordinal: a.ordinal.min(b.ordinal),
            is_last: a.is_last && b.is_last,
            observed: a.observed.intersection(b.observed),
        })
    }
}

/// A loss of rows on one edge.
///
/// The cluster's log stores this type in postcard's encoding, so the order and the types of the fields must not change.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct EdgeLoss {
    /// The index of the edge in the plan.
    pub edge_index: usize,
    pub loss: Loss,
}

/// A producer's new watermark, with everything that it has lost or shed since its previous `Progress`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    /// The stage whose output this message describes, or `None` for the packet streams.
    pub origin: Option<usize>,
    /// The index of the worker or shard that sent the message.
    pub producer: usize,
    pub watermark: Watermark,
    /// The losses that affect every edge from the origin.
    pub losses: Losses,
    /// The intervals in which the worker shed load. The `one_in` of each interval is the shed factor, from which each
    /// edge derives its own sampling rate.
    pub shed_intervals: Losses,
    /// The losses that affect only one edge.
    pub edge_losses: Vec<EdgeLoss>,
    /// The reading of the runtime's clock when the low level's watermark last passed the end of a window. The engine
    /// only forwards this value, which the runtime uses to measure latency.
    pub closed_at_ns: u64,
}

impl Progress {
    /// Returns all the losses of each edge, including the losses that follow from the shed intervals.
    ///
    /// `mirror_weight` is the N of a packet source that delivers only 1 packet in N.
    pub fn losses_by_edge(&self, plan: &Plan, mirror_weight: u64) -> Vec<EdgeLoss> {
        let mut edge_losses = self.edge_losses.clone();

        for shed in self.shed_intervals.iter() {
            let class_weights = plan.shedding.class_weights(shed.completeness.one_in.into());
            for (edge_index, sampling) in plan.shedding.edges.iter().enumerate() {
                let Some(class) = sampling.class else { continue };
                let weight = class_weights[class];
                if weight > 1 {
                    let one_in = Completeness::for_packet_sample(weight * mirror_weight).one_in;
                    let completeness = Completeness { one_in, ..sampling.completeness_at_weight(weight) };
                    edge_losses.push(EdgeLoss { edge_index, loss: Loss { times: shed.times, completeness } });
                }
            }
        }

        for loss in self.losses.iter() {
            for (edge_index, edge) in plan.edges_from(self.origin) {
                // The monitor's rows about itself are not made from packets, so no packet loss affects them.
                if edge.source() != Some(Source::Stats) {
                    edge_losses.push(EdgeLoss { edge_index, loss });
                }
            }
        }
        edge_losses
    }
}

/// The unit of traffic on the rings between workers, shards and the output.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Message {
    /// A batch that the worker or shard `producer` sends along the edge with the index `edge`.
    Rows {
        edge: usize,
        producer: usize,
        batch: Batch,
    },
    Progress(Progress),
}

/// Tracks the watermark of a stream that has several producers, which is the minimum of their watermarks.
pub struct Frontier {
    by_producer: Vec<Watermark>,
    minimum: Watermark,
}

impl Frontier {
    pub fn new(producers: usize) -> Frontier {
        Frontier { by_producer: vec![Watermark::FIRST; producers], minimum: Watermark::FIRST }
    }

    /// Forgets the producers' watermarks.
    pub fn reset(&mut self) {
        *self = Frontier::new(self.by_producer.len());
    }

    /// Records the latest watermark of one producer.
    pub fn advance(&mut self, producer: usize, watermark: Watermark) {
        self.by_producer[producer] = watermark;
        self.minimum = Watermark::minimum(self.by_producer.iter().copied());
    }

    pub fn watermark(&self) -> Watermark {
        self.minimum
    }
}

/// The receiver of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Shard(usize),
    /// The merger, which puts the results of all shards in order.
    Output,
}

/// A bounded pool through which receivers return used batches to senders, so that the allocations are reused.
///
/// Clones share one pool, and any thread may use it. A batch is reused for the same number of columns, because it would
/// otherwise have to free or allocate some of them.
#[derive(Clone)]
pub struct BatchPool(Arc<[ArrayQueue<Batch>; POOLED_WIDTHS]>);

impl BatchPool {
    /// `capacity` is the number of batches of one width that the pool holds.
    pub fn new(capacity: usize) -> BatchPool {
        BatchPool(Arc::new(std::array::from_fn(|_| ArrayQueue::new(capacity))))
    }

    /// Returns a pooled batch, or a new batch if the pool is empty. The caller must reset it.
    pub fn take(&self, column_count: usize) -> Batch {
        self.0[column_count % POOLED_WIDTHS].pop().unwrap_or_default()
    }

    /// Returns a batch to the pool. The batch is freed if it is very large or if the pool is full.
    pub fn recycle(&self, batch: Batch) {
        if batch.allocated_bytes() <= MAX_POOLED_BATCH_BYTES {
            let _ = self.0[batch.columns.len() % POOLED_WIDTHS].push(batch);
        }
    }
}

/// Collects the messages that a low level or a shard produces, until the runtime delivers them.
///
/// The buffer also carries the two resources of the calling thread that the engine uses while it produces messages.
pub struct MessageBuffer {
    pub outgoing: Vec<(Destination, Message)>,
    pub batch_pool: BatchPool,
    pub profiler: Profiler,
}

impl MessageBuffer {
    /// Creates an empty buffer with profiling turned off.
    pub fn new(batch_pool: BatchPool) -> MessageBuffer {
        MessageBuffer { outgoing: Vec::new(), batch_pool, profiler: Profiler::default() }
    }
}
