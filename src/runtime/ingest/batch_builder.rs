//! Turns frames into batches of packets: samples them, partitions them, and reads only the fields that are in use.
//!
//! The headers have already been located by `Frame::decode`. Each field is read directly into the batch of the worker
//! that owns the packet, so passing packets between workers copies nothing.
//!
//! # Shed factors and weights
//!
//! The *shed factor* is the factor by which the query work must be reduced. Each sampling class of the plan converts it
//! to a *weight* of its own, and keeps one packet in that many. The batch builder takes the *common sample*, which
//! contains the samples of all classes, before it reads any field. The low level then samples further for each class.
//!
//! For example, if two classes have the weights 4 and 16, the batch builder keeps one frame in 4, and the low level
//! keeps a quarter of those for the second class. If any class samples by key, the batch builder keeps every frame.

use std::ops::Range;

use super::burst::Burst;
use super::field_reader::{FieldReader, sample_hash};
use super::record_decoder::{
    FrameSample, RecordDecoder, message_losses, record_flow_losses, record_flow_losses_at_end,
};
use super::worker_batch::{BurstLosses, DecodedBatch, WorkerBatch, slice_end};
use crate::exec::{BatchPool, PacketNeeds, Router};
use crate::metrics::WorkerCounters;
use crate::packet::schema::field;
use crate::packet::schema::header_readers::HEADER_FIELDS;
use crate::packet::{FIELDS, Frame, Source, layer};
use crate::runtime::settings::Settings;
use crate::runtime::shedding::ShedSpan;
use crate::sql::physical::{Plan, SheddingPlan};
use crate::types::hash::sample_predicate;
use crate::types::time::{END, Interval};
use crate::types::{Batch, Column, Completeness, Loss, Losses, Type, keep_if};

/// Turns bursts into batches for one plan. Each worker has its own builder.
pub struct BatchBuilder {
    shedding: SheddingPlan,
    needs: PacketNeeds,
    /// Whether an output receives packets or messages directly. Their arrival watermarks determine their order.
    prints_packets: bool,
    /// Assigns each frame to a worker by the hash of its partition key.
    router: Router,
    /// Whether the packets of a key that is too heavy for one worker are spread over several workers.
    pub splits_heavy_keys: bool,
    /// The fields from which the partition key is computed.
    key_fields: Vec<usize>,
    /// Scratch space for the values of `key_fields`.
    key_columns: Batch,
    field_reader: FieldReader,
    record_decoder: RecordDecoder,
    batch_pool: BatchPool,
    lateness_ns: i64,
    /// The mirror port forwards one packet in this many.
    mirror_weight: u64,
    batch_rows: usize,
    /// The rows that are in the common sample, among the frames that are being decoded.
    sampled_rows: Vec<u32>,
}

impl BatchBuilder {
    pub fn new(plan: &Plan, settings: &Settings, batch_pool: BatchPool, is_live: bool) -> BatchBuilder {
        // On a live input, the kernel has already partitioned the packets.
        let partitions = if is_live { 1 } else { settings.workers() };
        let mut key_columns = Batch::default();
        key_columns.reset([Type::Integer; field::PACKET_COLUMNS].into_iter());
        BatchBuilder {
            shedding: plan.shedding.clone(),
            needs: PacketNeeds::for_frames(plan),
            prints_packets: plan.edges_from(None).any(|(_, edge)| edge.target.stage().is_none()),
            router: Router::new(std::slice::from_ref(&plan.partition.key), partitions, settings.seed),
            splits_heavy_keys: false,
            key_fields: plan.partition.key.columns(),
            key_columns,
            field_reader: FieldReader::new(settings, is_live),
            record_decoder: RecordDecoder::new(plan, batch_pool.clone(), settings.batch_rows_for(plan)),
            batch_pool,
            lateness_ns: settings.lateness_ns,
            mirror_weight: settings.mirror_weight,
            batch_rows: settings.batch_rows_for(plan),
            sampled_rows: Vec::new(),
        }
    }

    /// Adds the burst's packets, messages and flow records to `worker_batches`, and returns the times for which
    /// they do not represent all the traffic.
    ///
    /// `worker_batches` has either one entry for each worker, or a single entry that receives everything.
    pub fn decode(
        &mut self,
        burst: &Burst,
        worker_batches: &mut [WorkerBatch],
        counters: &mut WorkerCounters,
    ) -> BurstLosses {
        let mut losses = BurstLosses::default();
        if self.mirror_weight > 1 {
            losses.mirror_sampling.add(sampling_loss(0..END, self.mirror_weight));
        }
        counters.anomalies += &burst.reassembled.anomalies;
        record_flow_losses_at_end(burst, self.lateness_ns, &mut losses.flows);
        if burst.extent.is_empty() {
            return losses;
        }
        counters.seen += burst.frames.list.len() as u64;
        counters.traffic.add(
            burst.frames.list,
            &burst.reassembled.exports,
            burst.is_from_flow_socket,
            self.mirror_weight,
        );

        let fields = self.fields_to_read(burst);
        let may_have_records = self.record_decoder.may_have_rows(burst);
        self.field_reader.arrival_watermarks.clear();
        let has_exports = may_have_records && burst.reassembled.exports.first_export_row.is_some();
        let has_evictions = !burst.reassembled.messages.evictions.is_empty();
        if has_exports || has_evictions || self.prints_packets || self.may_have_stragglers(burst) {
            self.compute_arrival_watermarks(burst);
        }
        if has_exports {
            record_flow_losses(burst, &self.field_reader.arrival_watermarks, &mut losses.flows);
        }

        if has_evictions {
            losses.messages = message_losses(burst, &self.field_reader.arrival_watermarks);
        }

        let mut start = 0;
        for &ShedSpan { end: span_end, shed_factor } in burst.shed_spans {
            let weight = if shed_factor > 1 { self.shedding.common_weight(shed_factor) } else { 1 };
            if shed_factor > 1 {
                self.record_shed_flow_intervals(burst, start..span_end, shed_factor, &mut losses.shed_intervals);
                self.record_shed_packet_intervals(burst, start..span_end, shed_factor, &mut losses.shed_intervals);
            }
            while start < span_end {
                // After sampling and partitioning, this many frames leave about one full batch for each worker.
                let max_frames = self.batch_rows * worker_batches.len() * weight as usize;
                // The parts have equal lengths, because a short batch has the same fixed costs as a full one.
                let end = start + (span_end - start).div_ceil((span_end - start).div_ceil(max_frames));
                self.take_common_sample(burst, start..end, weight);
                counters.shed += (end - start - self.sampled_rows.len()) as u64;

                self.decode_packets(burst, &fields, weight, shed_factor, worker_batches, counters);
                if may_have_records {
                    self.decode_records(burst, start..end, weight, shed_factor, worker_batches, counters);
                }
                start = end;
            }
        }
        losses
    }

    /// Returns the fields that the batches of this burst need, in ascending order. [`PacketNeeds`] explains the cases.
    fn fields_to_read(&self, burst: &Burst) -> Vec<usize> {
        let mut fields = self.needs.columns.clone();
        if self.may_have_stragglers(burst) {
            fields.extend([field::TIME_NS, field::ARRIVAL_WATERMARK, field::LAYERS]);
        } else if self.needs.straddles_window_end(burst.times()) {
            fields.insert(field::TIME_NS);
        }
        if !self.shedding.is_uniform() && burst.shed_spans.iter().any(|span| span.shed_factor > 1) {
            fields.extend([field::SAMPLE_HASH, field::LAYERS]);
        }
        fields.into_iter().collect()
    }

    /// Returns false if no frame's time is before its arrival watermark.
    fn may_have_stragglers(&self, burst: &Burst) -> bool {
        let mut clock_after = burst.clock_before;
        clock_after.observe_extent(&burst.extent);
        burst.extent.earliest < clock_after.arrival_watermark(self.lateness_ns)
    }

    /// Replays the input clock over the burst, to find the arrival watermark of each frame.
    fn compute_arrival_watermarks(&mut self, burst: &Burst) {
        let mut clock = burst.clock_before;
        self.field_reader.arrival_watermarks.extend(burst.frames.list.iter().map(|frame| {
            clock.observe(frame.time);
            clock.arrival_watermark(self.lateness_ns)
        }));
    }

    /// Marks the times that the flow records in `rows` cover as sampled, because a record that is shed would have
    /// counted towards its entire duration. Windows that had closed when the record arrived are not marked.
    fn record_shed_flow_intervals(&self, burst: &Burst, rows: Range<usize>, shed_factor: u64, intervals: &mut Losses) {
        let flow_lag = burst.reassembled.flow_lag;
        for record in
            burst.reassembled.exports.records.iter().filter(|record| rows.contains(&(record.origin.row as usize)))
        {
            if let Some(&arrival_watermark) = self.field_reader.arrival_watermarks.get(record.origin.row as usize) {
                let from = record.start.max(flow_lag.delay(arrival_watermark));
                intervals.add(sampling_loss(from..slice_end(record.end.max(from)), shed_factor));
            }
        }
    }

    /// Marks the times of the frames in `rows` as sampled.
    ///
    /// Each frame marks the time up to the end of its 100 ms [slice](slice_end), but never a window that had closed
    /// when the frame arrived. The marked times are therefore the same however the input is divided into bursts.
    fn record_shed_packet_intervals(
        &self,
        burst: &Burst,
        rows: Range<usize>,
        shed_factor: u64,
        intervals: &mut Losses,
    ) {
        let arrival_watermarks = &self.field_reader.arrival_watermarks;
        let mut last_marked = 0..0;
        for (row, frame) in rows.clone().zip(&burst.frames.list[rows]) {
            // If the arrival watermarks were not computed, no frame's time is before its arrival watermark.
            let from = arrival_watermarks.get(row).map_or(frame.time, |&watermark| frame.time.max(watermark));
            if !last_marked.contains(&from) {
                last_marked = from..slice_end(from);
                intervals.add(sampling_loss(last_marked.clone(), shed_factor));
            }
        }
    }

    /// Replaces `sampled_rows` with a sample of one in `weight` of `rows`.
    fn take_common_sample(&mut self, burst: &Burst, rows: Range<usize>, weight: u64) {
        let hash_start = self.field_reader.sample_hash_start;
        let is_in_sample = sample_predicate(weight);
        self.sampled_rows.clear();
        self.sampled_rows.extend(rows.start as u32..rows.end as u32);
        if weight > 1 {
            keep_if(&mut self.sampled_rows, |row| is_in_sample(sample_hash(burst, hash_start, row)));
        }
    }

    /// Partitions the sampled frames, and reads `fields` into a new batch for each worker. A frame that belongs to no
    /// query's stream is left out, and no empty batch is made. `weight` is the weight of the common sample.
    fn decode_packets(
        &mut self,
        burst: &Burst,
        fields: &[usize],
        weight: u64,
        shed_factor: u64,
        worker_batches: &mut [WorkerBatch],
        counters: &mut WorkerCounters,
    ) {
        let frames = burst.frames.list;
        let relevant_layers = if burst.is_from_flow_socket { 0 } else { self.needs.layers };
        // The pass that partitions the frames also collects their layers, so the rare frames that must be counted below
        // need a second pass only when there are any.
        let mut layers_seen = 0;
        let mut is_relevant = |row: u32| {
            layers_seen |= frames[row as usize].layers;
            frames[row as usize].layers & relevant_layers != 0
        };
        let partitions = if worker_batches.len() == 1 {
            self.router.route_all_to_first(&self.sampled_rows, is_relevant)
        } else {
            for &field_index in &self.key_fields {
                let column = &mut self.key_columns.columns[field_index];
                (FIELDS[field_index].read)(&burst.frames, &self.sampled_rows, column);
            }
            let key_columns = self.key_columns.column_refs();
            self.router.split_labelled(&key_columns, &self.sampled_rows, self.splits_heavy_keys, &mut is_relevant)
        };
        if layers_seen & (layer::UNDECODED | layer::MERGED) != 0 {
            count_undecoded_and_merged(frames, &self.sampled_rows, counters);
        }

        for (worker_batch, partition) in worker_batches.iter_mut().zip(partitions) {
            worker_batch.packets += partition.total_rows as u64;
            let rows = partition.rows();
            if !rows.is_empty() {
                let mut batch = self.batch_pool.take(field::PACKET_COLUMNS);
                // The columns that are read are overwritten, and so need not be emptied and filled with zeros first.
                batch.columns.resize_with(field::PACKET_COLUMNS, Column::default);
                for (index, column) in batch.columns.iter_mut().enumerate() {
                    if !(HEADER_FIELDS.contains(&index) && fields.contains(&index)) {
                        column.reset(Type::Integer);
                    }
                }
                batch.len = rows.len();
                batch.times = burst.times();
                batch.weight = weight * self.mirror_weight;
                batch.completeness = Completeness::for_packet_sample(batch.weight);
                self.field_reader.read_all(burst, fields, rows, &mut batch);
                worker_batch.batches.push(DecodedBatch { source: Source::Frames, batch, shed_factor });
            }
        }
    }

    /// Makes batches of the messages and flow records that the sampled frames carry.
    ///
    /// These rows are not partitioned by key. They all go to one worker, chosen by the burst's first packet number.
    fn decode_records(
        &mut self,
        burst: &Burst,
        population: Range<usize>,
        weight: u64,
        shed_factor: u64,
        worker_batches: &mut [WorkerBatch],
        counters: &mut WorkerCounters,
    ) {
        let sample = FrameSample {
            burst,
            population,
            rows: &self.sampled_rows,
            weight,
            mirror_weight: self.mirror_weight,
            shed_factor,
            field_reader: &self.field_reader,
        };
        let worker = burst.first_packet_number as usize % worker_batches.len();
        self.record_decoder.decode(&sample, &mut worker_batches[worker], &mut counters.anomalies);
    }
}

/// Returns the loss of keeping one packet in `one_in` during `times`.
fn sampling_loss(times: Range<i64>, one_in: u64) -> Loss {
    Loss { times: Interval { from: times.start, to: times.end }, completeness: Completeness::for_packet_sample(one_in) }
}

/// Counts the frames in `rows` that could not be decoded, and the frames that a receive offload has merged.
fn count_undecoded_and_merged(frames: &[Frame], rows: &[u32], counters: &mut WorkerCounters) {
    for frame in rows.iter().map(|&row| &frames[row as usize]) {
        if let Some(error) = frame.error {
            counters.decode_errors[error as usize] += 1;
        }
        counters.merged += u64::from(frame.layers & layer::MERGED != 0);
    }
}
