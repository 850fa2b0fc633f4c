//! Finds the messages in the TCP streams of one input and runs the registered decoders, on any number of threads.
//!
//! Each partition of the flows has its own [`Reassembler`] and [`DecoderStates`], which must see the bursts in order.
//! A thread first classifies its burst alone, and then takes the partitions one after another. The threads therefore form a
//! pipeline: while one thread is in partition 3 with its burst, the thread with the next burst can be in partition 2.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::{Backoff, CachePadded};

use super::export_reader::Reassembled;
use crate::exec::{MemoryReservation, PacketNeeds};
use crate::packet::app::{
    ActiveDecoder, DecoderStates, FLOW_PARTITIONS, MessageSample, PacketClassifier, PacketSelector,
};
use crate::packet::schema::field;
use crate::packet::{AnomalyCounters, Frames, Reassembler, Source};
use crate::runtime::settings::Settings;
use crate::runtime::shedding::ShedSpan;
use crate::sql::physical::{Plan, SheddingPlan};
use crate::threads::Unpoisoned;

/// The unfinished TCP messages of one input may take this much memory, or less if the memory limit is small. The states of
/// the decoders may take as much again.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
const MEMORY_PER_BUFFERED_BYTE: usize = 16;

struct Partition {
    /// The number of the burst whose turn it is.
    next_burst: AtomicU64,
    state: Mutex<PartitionState>,
}

struct PartitionState {
    reassembler: Reassembler,
    decoders: DecoderStates,
    reservation: MemoryReservation,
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
            let state = PartitionState {
                reassembler: Reassembler::new(max_bytes / FLOW_PARTITIONS),
                decoders: DecoderStates::new(max_bytes / FLOW_PARTITIONS),
                reservation: MemoryReservation::new(&settings.memory_pool),
            };
            CachePadded::new(Partition { next_burst: AtomicU64::new(0), state: Mutex::new(state) })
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
            let mut state = partition.state.lock().unpoisoned();
            state.reassembler.finish(anomalies);
            state.decoders.finish(anomalies);
        }
    }
}

/// One thread's means to find the messages that one plan reads.
pub struct MessageFinder {
    /// The protocols to look for, in the order of [`Source`].
    sources: Vec<Source>,
    classifier: PacketClassifier,
    selector: PacketSelector,
    shedding: SheddingPlan,
}

impl MessageFinder {
    pub fn new(plan: &Plan, settings: &Settings) -> MessageFinder {
        let sources = Vec::from_iter(plan.derived_sources().into_iter().filter(|source| source.carrier_layers() != 0));
        let decoders = sources.iter().filter_map(|&source| {
            let Source::Decoder(definition) = source else { return None };
            let columns = PacketNeeds::for_source(plan, source).columns;
            let fields =
                columns.range(field::COLUMNS..).map(|column| &definition.schema.fields[column - field::COLUMNS]);
            Some(ActiveDecoder { definition, fields: fields.collect() })
        });
        MessageFinder {
            selector: PacketSelector::new(decoders.collect(), settings.seed),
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
        if self.sources.len() > self.selector.decoders.len() {
            reassembled.headers.load(frames, frames.list.iter());
            let headers = reassembled.headers.slice(0, frames.list.len());
            self.classifier.classify(frames, headers, &mut reassembled.dns_datagrams);
        }
        self.selector.select(frames);
        let sample_for = |span: &ShedSpan| {
            let weights =
                self.sources.iter().map(|&source| (source, self.shedding.source_weight(source, span.shed_factor)));
            (span.end, MessageSample { weights: weights.collect() })
        };
        let samples: Vec<(usize, MessageSample)> = shed_spans.iter().map(sample_for).collect();

        for (index, partition) in streams.partitions.iter().enumerate() {
            // The earlier thread has its whole burst in hand and never blocks, so the wait is short.
            let backoff = Backoff::new();
            while partition.next_burst.load(Acquire) != burst_number {
                if has_failed() {
                    return;
                }
                backoff.snooze();
            }
            let PartitionState { reassembler, decoders, reservation } = &mut *partition.state.lock().unpoisoned();
            let Reassembled { messages, anomalies, .. } = reassembled;
            let (mut segments, mut packets) =
                (&self.classifier.partitions[index][..], &self.selector.partitions[index][..]);
            for (span_end, sample) in &samples {
                let (span_segments, span_packets);
                (span_segments, segments) =
                    segments.split_at(segments.partition_point(|it| (it.row as usize) < *span_end));
                (span_packets, packets) = packets.split_at(packets.partition_point(|it| (it.row as usize) < *span_end));
                reassembler.process(&frames, span_segments, sample, messages, anomalies);
                decoders.process(&frames, &self.selector.decoders, span_packets, sample, messages, anomalies);
            }
            reservation.resize(reassembler.buffered_bytes() + decoders.bytes());
            partition.next_burst.store(burst_number + 1, Release);
        }
        reassembled.messages.list.sort_by_key(|message| message.row);
    }
}
