//! What travels between workers, shards and the output: batches, and progress in time.

use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use super::profiler::Profiler;
use crate::packet::Source;
use crate::sql::physical::Plan;
use crate::types::time::{END, Interval, START};
use crate::types::{Batch, Completeness, Loss, Losses};

/// A producer's promise about all that it will still send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Watermark {
    /// Every window that ends by this time is complete.
    pub watermark: i64,
    /// Every selected packet with a lesser ordinal has been sent.
    pub ordinal: i64,
    /// Nothing more follows under this plan.
    pub is_last: bool,
    /// The times that the input covers, as far as its ends are known.
    pub observed: Interval,
}

impl Watermark {
    pub const FIRST: Watermark =
        Watermark { watermark: START, ordinal: START, is_last: false, observed: Interval::ALWAYS };
    /// The end of input, which is just the last watermark.
    pub const FINAL: Watermark = Watermark { watermark: END, ordinal: END, is_last: true, observed: Interval::ALWAYS };

    /// What holds of several producers together.
    pub fn least(marks: impl IntoIterator<Item = Watermark>) -> Watermark {
        marks.into_iter().fold(Watermark::FINAL, |a, b| Watermark {
            watermark: a.watermark.min(b.watermark),
            ordinal: a.ordinal.min(b.ordinal),
            is_last: a.is_last && b.is_last,
            observed: a.observed.within(b.observed),
        })
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    /// The stage whose rows it speaks of, or `None` for the packets.
    pub origin: Option<usize>,
    pub producer: usize,
    pub mark: Watermark,
    /// What was lost since this producer's last progress.
    pub losses: Losses,
    /// When a worker was under pressure, which is each one's `one_in`. What that does differs by edge.
    pub pressures: Losses,
    /// The losses that concern only one edge, with its number.
    pub edge_losses: Vec<(usize, Loss)>,
    /// When the low level passed the watermark, by the runtime's clock. It is only carried along.
    pub stamp: u64,
}

impl Progress {
    /// What its losses and pressures mean for each edge from its origin.
    pub fn by_edge(&self, plan: &Plan, mirror_weight: u64) -> Vec<(usize, Loss)> {
        let mut all = self.edge_losses.clone();
        for Loss { times, grade } in self.pressures.iter() {
            let weights = plan.shedding.weights(grade.one_in.into());
            for (number, passage) in plan.shedding.passages.iter().enumerate() {
                let Some(weight) = passage.class.map(|class| weights[class]).filter(|&weight| weight > 1) else {
                    continue;
                };
                let one_in = Completeness::of_packets(weight * mirror_weight).one_in;
                all.push((number, Loss { times, grade: Completeness { one_in, ..passage.sampled(weight) } }));
            }
        }
        for loss in self.losses.iter() {
            let edges = plan.edges_from(self.origin).filter(|(_, edge)| edge.source() != Some(Source::Monitor));
            all.extend(edges.map(|(number, _)| (number, loss)));
        }
        all
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Message {
    Rows { edge: usize, producer: usize, batch: Batch },
    Progress(Progress),
}

/// The progress of one stream: the least of its producers'.
pub struct Frontier {
    marks: Vec<Watermark>,
    least: Watermark,
}

impl Frontier {
    pub fn new(producers: usize) -> Frontier {
        Frontier { marks: vec![Watermark::FIRST; producers], least: Watermark::FIRST }
    }

    pub fn advance(&mut self, producer: usize, mark: Watermark) {
        self.marks[producer] = mark;
        self.least = Watermark::least(self.marks.iter().copied());
    }

    pub fn mark(&self) -> Watermark {
        self.least
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Shard(usize),
    Output,
}

/// The way back for emptied batches.
#[derive(Clone)]
pub struct BatchPool(Arc<ArrayQueue<Batch>>);

impl BatchPool {
    pub fn new(capacity: usize) -> BatchPool {
        BatchPool(Arc::new(ArrayQueue::new(capacity)))
    }

    pub fn take(&self) -> Batch {
        self.0.pop().unwrap_or_default()
    }

    pub fn give(&self, batch: Batch) {
        const LARGEST_KEPT_BYTES: usize = 1 << 20;
        if batch.bytes() <= LARGEST_KEPT_BYTES {
            let _ = self.0.push(batch);
        }
    }
}

/// Where a state machine leaves its messages for the runtime to carry.
pub struct OutputBuffer {
    pub outgoing: Vec<(Destination, Message)>,
    pub spares: BatchPool,
    pub meter: Profiler,
}

impl OutputBuffer {
    pub fn new(spares: BatchPool) -> OutputBuffer {
        OutputBuffer { outgoing: Vec::new(), spares, meter: Profiler::default() }
    }
}
