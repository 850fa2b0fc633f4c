//! Makes batches of the rows that packets carry: DNS, TLS and HTTP messages, and flow records.
//!
//! Each such row has a *carrier*, which is the frame that brought or completed it. The row takes its ordinal from its
//! carrier, and is kept or shed together with that frame. The exception is a message over TCP, which has a sample hash of
//! its own, so that reassembly can shed the message before its carrier is known.

use std::collections::BTreeSet;
use std::ops::Range;

use super::burst::Burst;
use super::field_reader::{FieldReader, sample_hash};
use super::worker_batch::{DecodedBatch, WorkerBatch, slice_end};
use crate::exec::{BatchPool, PacketNeeds};
use crate::packet::app::{Dissector, EvictedMessage, dns_datagram};
use crate::packet::netflow::{FlowRecord, InterfaceCounters, RecordRun, UndercountedExport};
use crate::packet::schema::field;
use crate::packet::{AnomalyCounters, Source};
use crate::runtime::shedding::SLICE_NS;
use crate::sql::physical::Plan;
use crate::types::hash::sample_predicate;
use crate::types::time::Interval;
use crate::types::{Batch, Completeness, Loss, Losses, Quality, Type};

/// The fields that the low level needs to assign a row to a window, to detect that it is late, and to sample it.
const ALWAYS_READ_FIELDS: [usize; 4] = [field::TIME_NS, field::ARRIVAL_WATERMARK, field::LAYERS, field::SAMPLE_HASH];

/// The frames that the common sample has kept from a part of a burst. They all have the same shed factor.
pub struct FrameSample<'a> {
    pub burst: &'a Burst<'a>,
    /// The indexes of all the frames from which the sample was taken.
    pub population: Range<usize>,
    /// The indexes of the kept frames in the burst, in ascending order.
    pub rows: &'a [u32],
    /// The sample has one frame in this many.
    pub weight: u64,
    /// The mirror port forwards one packet in this many. This does not apply to flow records, whose exporters report
    /// their own sampling rates.
    pub mirror_weight: u64,
    pub shed_factor: u64,
    pub field_reader: &'a FieldReader,
}

impl FrameSample<'_> {
    /// Fills the columns of `fields` with one value for each frame in `carriers`. A frame may be listed several times.
    fn read_carrier_fields(&self, fields: &[usize], carriers: &[u32], batch: &mut Batch) {
        for &field_index in fields {
            self.field_reader.read(self.burst, field_index, carriers, batch);
        }
    }
}

/// The fields that the plan needs from one source.
struct SourceFields {
    source: Source,
    /// The fields that are read from each row's carrier.
    carrier_fields: Vec<usize>,
    /// The fields that are read from the message or the flow record itself.
    record_fields: Vec<usize>,
    /// The type of each column of a batch. The columns that are not among `record_fields` are integers.
    column_types: Vec<Type>,
}

impl SourceFields {
    fn new(plan: &Plan, source: Source) -> SourceFields {
        let mut fields = PacketNeeds::for_source(plan, source).columns;
        fields.extend(ALWAYS_READ_FIELDS);
        let is_carrier_field = |index: &usize| match source {
            // A flow record has addresses, ports and times of its own, which replace those of the export packet.
            Source::Flows | Source::Counters => {
                (field::SENSOR..field::PACKET_COLUMNS).contains(index) || *index == field::INTERFACE
            }
            _ => *index < field::PACKET_COLUMNS,
        };
        let (carrier_fields, record_fields): (_, Vec<usize>) = fields.into_iter().partition(is_carrier_field);

        let mut column_types = vec![Type::Integer; field::COLUMNS];
        for &index in record_fields.iter().filter(|&&index| index < field::COLUMNS) {
            column_types[index] = field::type_of(index);
        }
        if let Source::Decoder(definition) = source {
            column_types.extend(definition.schema.fields.iter().map(|field| field.ty.to_type()));
        }
        SourceFields { source, carrier_fields, record_fields, column_types }
    }

    /// Returns an empty batch in which the columns of `record_fields` have their types.
    fn new_batch(&self, batch_pool: &BatchPool) -> Batch {
        let mut batch = batch_pool.take(self.column_types.len());
        batch.reset(self.column_types.iter().copied());
        batch
    }
}

/// Decodes the messages and flow records that a plan reads.
pub struct RecordDecoder {
    /// One entry for each source that the plan reads.
    sources: Vec<SourceFields>,
    dissector: Dissector,
    batch_pool: BatchPool,
    batch_rows: usize,
}

impl RecordDecoder {
    pub fn new(plan: &Plan, batch_pool: BatchPool, batch_rows: usize) -> RecordDecoder {
        let sources = plan.derived_sources().into_iter();
        let sources = sources.map(|source| SourceFields::new(plan, source)).collect();
        RecordDecoder { sources, dissector: Dissector::default(), batch_pool, batch_rows }
    }

    /// Returns false if the burst certainly has no rows for any source that the plan reads.
    pub fn may_have_rows(&self, burst: &Burst) -> bool {
        self.sources.iter().any(|fields| match fields.source {
            Source::Dns if !burst.reassembled.dns_datagrams.is_empty() => true,
            Source::Flows | Source::Counters => burst.reassembled.exports.first_export_row.is_some(),
            _ => !burst.reassembled.messages.list.is_empty(),
        })
    }

    /// Adds batches of the rows that `sample` carries to `output`. The rows and any malformed messages are counted in
    /// `anomalies`.
    pub fn decode(&mut self, sample: &FrameSample, output: &mut WorkerBatch, anomalies: &mut AnomalyCounters) {
        for source_index in 0..self.sources.len() {
            let source = self.sources[source_index].source;
            let first_new_batch = output.batches.len();
            match source {
                Source::Flows => self.decode_flow_records(source_index, sample, output),
                Source::Counters => self.decode_interface_counters(source_index, sample, output),
                _ => self.decode_messages(source_index, sample, output, anomalies),
            }
            let new_rows = output.batches[first_new_batch..].iter().map(|decoded| decoded.batch.len).sum();
            anomalies.add_rows(source, new_rows);
        }
    }

    /// Makes one batch of the messages of one source that `sample` carries, in the order of their carriers.
    fn decode_messages(
        &mut self,
        source_index: usize,
        sample: &FrameSample,
        output: &mut WorkerBatch,
        anomalies: &mut AnomalyCounters,
    ) {
        let fields = &self.sources[source_index];
        let source = fields.source;
        let Burst { frames, reassembled, .. } = sample.burst;
        let is_in_sample = sample_predicate(sample.weight);
        let all_messages = &reassembled.messages.list;
        let [first, end] = [sample.population.start, sample.population.end]
            .map(|row| all_messages.partition_point(|message| (message.row as usize) < row));
        let mut tcp_messages = all_messages[first..end]
            .iter()
            .filter(|message| message.source == source && is_in_sample(message.sample_hash))
            .peekable();
        let hash_of_frame = |row: u32| sample_hash(sample.burst, sample.field_reader.sample_hash_start, row);
        let all_datagrams = if source == Source::Dns { &reassembled.dns_datagrams[..] } else { &[] };
        let is_sampled = |&row: &u32| sample.population.contains(&(row as usize)) && is_in_sample(hash_of_frame(row));
        let mut datagrams = all_datagrams.iter().copied().filter(is_sampled).peekable();
        if datagrams.peek().is_none() && tcp_messages.peek().is_none() {
            return;
        }

        let mut batch = fields.new_batch(&self.batch_pool);
        let max_rows = end - first + all_datagrams.len();
        let (mut carriers, mut sample_hashes) = (Vec::with_capacity(max_rows), Vec::with_capacity(max_rows));
        let mut add_message = |row: u32, sample_hash: u64, content| match self.dissector.dissect(
            source,
            content,
            &fields.record_fields,
            &mut batch.columns,
        ) {
            Ok(()) => {
                carriers.push(row);
                sample_hashes.push(sample_hash as i64);
            }
            Err(anomaly) => anomalies.add(source, anomaly, 1),
        };
        // The TCP messages and the datagrams are both sorted by row, so they are merged in one pass.
        for next_datagram in datagrams.map(Some).chain([None]) {
            while let Some(message) = tcp_messages.next_if(|message| next_datagram.is_none_or(|row| message.row < row))
            {
                add_message(message.row, message.sample_hash, reassembled.messages.content(message));
            }
            if let Some(row) = next_datagram
                && let Some(content) = dns_datagram(frames, row)
            {
                add_message(row, hash_of_frame(row), content);
            }
        }
        if carriers.is_empty() {
            self.batch_pool.recycle(batch);
            return;
        }

        sample.read_carrier_fields(&fields.carrier_fields, &carriers, &mut batch);
        batch.columns[field::SAMPLE_HASH].words.copy_from_slice(&sample_hashes);
        batch.len = carriers.len();
        batch.times = sample.burst.times();
        batch.weight = sample.weight * sample.mirror_weight;
        batch.completeness = Completeness::for_packet_sample(batch.weight);
        output.batches.push(DecodedBatch { source, batch, shed_factor: sample.shed_factor });
    }

    /// Makes batches of the flow records that `sample` carries.
    ///
    /// A batch has one completeness for all its rows, so sampled and unsampled records never share a batch.
    fn decode_flow_records(&self, source_index: usize, sample: &FrameSample, output: &mut WorkerBatch) {
        let fields = &self.sources[source_index];
        let all_records = &sample.burst.reassembled.exports.records;
        let quality = |run: &RecordRun| run.summary.completeness.quality;
        for similar_runs in carried_runs(sample).chunk_by(|a, b| quality(a) == quality(b)) {
            let mut similar_records = Vec::new();
            similar_runs.iter().for_each(|run| similar_records.extend(&all_records[run.records.clone()]));
            for batch_records in similar_records.chunks(self.batch_rows) {
                let batch = self.flow_batch(fields, sample, batch_records);
                output.batches.push(DecodedBatch { source: Source::Flows, batch, shed_factor: sample.shed_factor });
            }
        }
    }

    /// Makes one batch of the interface counters that `sample` carries.
    fn decode_interface_counters(&self, source_index: usize, sample: &FrameSample, output: &mut WorkerBatch) {
        let all_rows = sample.burst.reassembled.exports.interface_counters.iter();
        let rows: Vec<&InterfaceCounters> =
            all_rows.filter(|row| sample.rows.binary_search(&row.origin.row).is_ok()).collect();
        if rows.is_empty() {
            return;
        }
        let fields = &self.sources[source_index];
        let mut batch = fields.new_batch(&self.batch_pool);
        let carriers: Vec<u32> = rows.iter().map(|row| row.origin.row).collect();
        sample.read_carrier_fields(&fields.carrier_fields, &carriers, &mut batch);
        for &field_index in &fields.record_fields {
            InterfaceCounters::read_column(field_index, &rows, &mut batch.columns[field_index]);
        }
        batch.len = rows.len();
        batch.weight = sample.weight;
        batch.times = sample.burst.times();
        batch.completeness = Completeness::for_packet_sample(sample.weight);
        output.batches.push(DecodedBatch { source: Source::Counters, batch, shed_factor: sample.shed_factor });
    }

    /// Returns a batch with one row for each of `records`.
    fn flow_batch(&self, fields: &SourceFields, sample: &FrameSample, records: &[&FlowRecord]) -> Batch {
        let mut batch = fields.new_batch(&self.batch_pool);
        let carriers: Vec<u32> = records.iter().map(|record| record.origin.row).collect();
        sample.read_carrier_fields(&fields.carrier_fields, &carriers, &mut batch);
        for &field_index in &fields.record_fields {
            sample.burst.reassembled.exports.read_column(field_index, records, &mut batch.columns[field_index]);
        }
        // Windows stay open for flow records for longer than for packets.
        let flow_lag = sample.burst.reassembled.flow_lag;
        for arrival_watermark in &mut batch.columns[field::ARRIVAL_WATERMARK].words {
            *arrival_watermark = flow_lag.delay(*arrival_watermark);
        }

        batch.len = records.len();
        batch.weight = sample.weight;
        let Loss { times, completeness } = FlowRecord::summarise(records.iter().copied());
        batch.times = times;
        batch.completeness = Completeness::for_packet_sample(sample.weight).worst(completeness);
        batch
    }
}

/// Returns the runs of flow records whose carriers are in `sample`, in order.
fn carried_runs<'a>(sample: &FrameSample<'a>) -> Vec<&'a RecordRun> {
    let runs = &sample.burst.reassembled.exports.runs;
    let (Some(&first_row), Some(&last_row)) = (sample.rows.first(), sample.rows.last()) else { return Vec::new() };
    let later_runs = runs[runs.partition_point(|run| run.row < first_row)..].iter();
    later_runs.take_while(|run| run.row <= last_row).filter(|run| sample.rows.binary_search(&run.row).is_ok()).collect()
}

/// Adds to `losses` the times for which the burst's flow records are estimates, or for which records are missing.
///
/// Each loss is widened to entire slices, but never includes a window that had closed when the export arrived.
pub fn record_flow_losses(burst: &Burst, arrival_watermarks: &[i64], losses: &mut Losses) {
    let exports = &burst.reassembled.exports;
    let flow_lag = burst.reassembled.flow_lag;
    let open_since = |carrier: u32| flow_lag.delay(arrival_watermarks[carrier as usize]);
    for run in exports.runs.iter().filter(|run| run.summary.completeness.quality != Quality::Exact) {
        losses.add(widen_to_slices(run.summary, open_since(run.row)));
    }
    for export in &exports.undercounted {
        if let Some(carrier) = export.row {
            losses.add(widen_to_slices(undercount_loss(burst, export), open_since(carrier)));
        }
    }
}

/// Like [`record_flow_losses`], for the exports that the end of the input has cut short. The burst may be empty.
pub fn record_flow_losses_at_end(burst: &Burst, lateness_ns: i64, losses: &mut Losses) {
    for export in burst.reassembled.exports.undercounted.iter().filter(|export| export.row.is_none()) {
        let mut clock = burst.clock_before;
        clock.observe_extent(&burst.extent);
        let open_since = burst.reassembled.flow_lag.delay(clock.arrival_watermark(lateness_ns));
        losses.add(widen_to_slices(undercount_loss(burst, export), open_since));
    }
}

/// An export that could not be read or scaled may have described flows from as far back as the flow timeout.
fn undercount_loss(burst: &Burst, &UndercountedExport { time, is_minor_loss, .. }: &UndercountedExport) -> Loss {
    let from = time - burst.reassembled.flow_lag.duration_ns.min(time);
    Loss::measured(Interval { from, to: time + 1 }, is_minor_loss)
}

fn widen_to_slices(loss: Loss, open_since: i64) -> Loss {
    let from = (loss.times.from - loss.times.from.rem_euclid(SLICE_NS)).max(open_since);
    Loss { times: Interval { from, to: slice_end((loss.times.to - 1).max(from)) }, ..loss }
}

/// Returns the losses of the unfinished messages that reassembly has evicted during the burst.
pub fn message_losses(burst: &Burst, arrival_watermarks: &[i64]) -> Vec<(Source, Loss)> {
    let mut losses = Vec::new();
    let evictions = &burst.reassembled.messages.evictions;
    let sources: BTreeSet<Source> = evictions.iter().flat_map(EvictedMessage::possible_sources).collect();
    for source in sources {
        let mut source_losses = Losses::default();
        for eviction in evictions.iter().filter(|eviction| eviction.possible_sources().any(|evicted| evicted == source))
        {
            let from = burst.frames.list[eviction.row as usize].time.max(arrival_watermarks[eviction.row as usize]);
            source_losses.add(Loss::unrecoverable(Interval { from, to: slice_end(eviction.deadline_ns.max(from)) }));
        }
        losses.extend(source_losses.iter().map(|loss| (source, loss)));
    }
    losses
}
