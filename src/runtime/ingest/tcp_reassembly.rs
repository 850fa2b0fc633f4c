//! Finds the DNS, TLS and HTTP messages in the TCP streams of one input, on any number of threads.
//!
//! Each partition of the flows has its own [`Reassembler`], which must see the bursts in order. A thread first
//! classifies its burst alone, and then takes the partitions one after another. The threads therefore form a pipeline:
//! while one thread is in partition 3 with its burst, the thread with the next burst can be in partition 2.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::{Backoff, CachePadded};

use super::export_reader::Reassembled;
use crate::exec::MemoryReservation;
use crate::packet::app::{FLOW_PARTITIONS, MessageSample, PacketClassifier};
use crate::packet::{AnomalyCounters, Frames, Reassembler, Source};
use crate::runtime::settings::Settings;
use crate::runtime::shedding::ShedSpan;
use crate::sql::physical::{Plan, SheddingPlan};
use crate::threads::Unpoisoned;

/// The unfinished messages of one input may take this much memory, or less if the memory limit is small.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const MEMORY_PER_BUFFERED_BYTE: usize = 16;

struct Partition {
    /// The number of the burst whose turn it is.
    next_burst: AtomicU64,
    reassembler: Mutex<(Reassembler, MemoryReservation)>,
}

/// The reassembly state of one input. It outlives a reload, and all threads that read the input share it.
pub struct TcpStreams {
    partitions: Vec<CachePadded<Partition>>,
}

impl TcpStreams {
    /// `inputs` is the number of inputs that share the memory limit.
    pub fn new(settings: &Settings, inputs: usize) -> TcpStreams {
        let max_bytes = MAX_BUFFERED_BYTES.min(settings.memory_pool.limit() / MEMORY_PER_BUFFERED_BYTE / inputs);
        let new_partition = |_| {
            let reassembler = Reassembler::new(max_bytes / FLOW_PARTITIONS);
            let reassembler = Mutex::new((reassembler, MemoryReservation::new(&settings.memory_pool)));
            CachePadded::new(Partition { next_burst: AtomicU64::new(0), reassembler })
        };
        TcpStreams { partitions: (0..FLOW_PARTITIONS).map(new_partition).collect() }
    }

    /// Returns the number of the next burst, for an input that only one thread reads.
    pub fn next_burst(&self) -> u64 {
        self.partitions[0].next_burst.load(Acquire)
    }

    /// Counts the messages that are still incomplete at the end of the input.
    pub fn finish(&self, anomalies: &mut AnomalyCounters) {
        for partition in &self.partitions {
            partition.reassembler.lock().unpoisoned().0.finish(anomalies);
        }
    }
}

/// One thread's means to find the messages that one plan reads.
pub struct MessageFinder {
    /// The protocols to look for, in the order of [`Source::DERIVED`].
    sources: Vec<Source>,
    classifier: PacketClassifier,
    shedding: SheddingPlan,
}

impl MessageFinder {
    pub fn new(plan: &Plan, settings: &Settings) -> MessageFinder {
        let is_wanted = |source: &Source| source.carrier_layers() != 0 && plan.reads_source(*source);
        let sources: Vec<Source> = Source::DERIVED.into_iter().filter(is_wanted).collect();
        MessageFinder {
            classifier: PacketClassifier::new(&sources, settings.seed),
            sources,
            shedding: plan.shedding.clone(),
        }
    }

    /// Adds the messages that a burst completes to `reassembled`, except for those that every query sheds.
    ///
    /// The bursts of an input must be numbered consecutively. This waits for the threads that have earlier bursts, unless
    /// `has_failed` returns true.
    pub fn find_messages(
        &mut self,
        streams: &TcpStreams,
        burst_number: u64,
        frames: Frames,
        shed_spans: &[ShedSpan],
        reassembled: &mut Reassembled,
        has_failed: impl Fn() -> bool,
    ) {
        if self.sources.is_empty() {
            return;
        }
        reassembled.headers.load(frames, frames.list.iter());
        self.classifier.classify(
            frames,
            reassembled.headers.slice(0, frames.list.len()),
            &mut reassembled.dns_datagrams,
        );
        let sample_for = |span: &ShedSpan| {
            let weights =
                self.sources.iter().map(|&source| (source, self.shedding.source_weight(source, span.shed_factor)));
            (span.end, MessageSample { weights: weights.collect() })
        };
        let samples: Vec<(usize, MessageSample)> = shed_spans.iter().map(sample_for).collect();

        for (partition, segments) in streams.partitions.iter().zip(&self.classifier.partitions) {
            // The earlier thread has its whole burst in hand and never blocks, so the wait is short.
            let backoff = Backoff::new();
            while partition.next_burst.load(Acquire) != burst_number {
                if has_failed() {
                    return;
                }
                backoff.snooze();
            }
            let (reassembler, reservation) = &mut *partition.reassembler.lock().unpoisoned();
            let mut segments = &segments[..];
            for (span_end, sample) in &samples {
                let in_span;
                (in_span, segments) =
                    segments.split_at(segments.partition_point(|segment| (segment.row as usize) < *span_end));
                reassembler.process(&frames, in_span, sample, &mut reassembled.messages, &mut reassembled.anomalies);
            }
            reservation.resize(reassembler.buffered_bytes());
            partition.next_burst.store(burst_number + 1, Release);
        }
        reassembled.messages.list.sort_by_key(|message| message.row);
    }
}
