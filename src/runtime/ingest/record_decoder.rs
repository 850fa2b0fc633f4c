//! Makes batches of the rows that are found in packets: DNS, TLS and HTTP messages, and flow records.
//!
//! Such a row has the ordinal and the draw of the frame that brought it, and so is kept or shed with that.

use super::decoder::{Burst, WorkerBatch};
use crate::exec::{BatchPool, PacketNeeds};
use crate::packet::app::{Dissector, dns_datagram};
use crate::packet::netflow::FlowRecord;
use crate::packet::schema::field;
use crate::packet::{AnomalyCounters, Source};
use crate::runtime::shedding::SLICE_NS;
use crate::sql::physical::Plan;
use crate::types::time::Interval;
use crate::types::{Batch, Completeness, Loss, Losses, Quality, Type};

/// What tells the low level when a row came and whether to keep it.
const TIMING: [usize; 4] = [field::TIME_NS, field::HORIZON, field::LAYERS, field::DRAW];

/// Some of a stretch's frames, all under one pressure.
pub struct Kept<'a> {
    pub stretch: &'a Burst<'a>,
    pub rows: &'a [u32],
    pub weight: u64,
    /// It does not apply to flows, whose exporters say how they sample.
    pub mirror_weight: u64,
    pub pressure: u64,
    /// Fills a column from the frames with these numbers.
    pub read: &'a dyn Fn(usize, &[u32], &mut Batch),
}

pub struct RecordDecoder {
    /// Each source that is read, with the columns that it takes from the frames and those that are its own.
    sources: Vec<(Source, [Vec<usize>; 2])>,
    dissector: Dissector,
    spares: BatchPool,
    batch_rows: usize,
}

/// The counts of a sampled record have been scaled, and its other fields are true of the packets that were taken.
fn grade_of(record: &FlowRecord) -> Completeness {
    let quality = if record.sampling > 1 { Quality::Estimated } else { Quality::Exact };
    Completeness { quality, one_in: record.sampling, ..Completeness::EXACT }
}

impl RecordDecoder {
    pub fn new(plan: &Plan, spares: BatchPool, batch_rows: usize) -> RecordDecoder {
        let of_source = |source: Source| {
            let mut columns = PacketNeeds::of_source(plan, source).columns;
            columns.extend(TIMING);
            let is_of_frames = |at: &usize| match source {
                Source::Flows => (field::SENSOR..field::PACKET_COLUMNS).contains(at) || *at == field::INTERFACE,
                _ => *at < field::PACKET_COLUMNS,
            };
            (source, <[Vec<usize>; 2]>::from(columns.into_iter().partition::<Vec<_>, _>(is_of_frames)))
        };
        let sources = Source::DERIVED.into_iter().filter(|source| plan.reads(*source)).map(of_source).collect();
        RecordDecoder { sources, dissector: Dissector::default(), spares, batch_rows }
    }

    pub fn may_have_rows(&self, stretch: &Burst) -> bool {
        let has_rows = |(source, _): &(Source, _)| match source {
            Source::Dns => true,
            Source::Flows => stretch.found.exports.first.is_some(),
            _ => !stretch.found.messages.list.is_empty(),
        };
        self.sources.iter().any(has_rows)
    }

    /// Notes the times for which the flows are estimates or lack records. No window that had ended is among them.
    pub fn note_grades(stretch: &Burst, horizons: &[i64], losses: &mut Losses) {
        let found = stretch.found;
        let mut note = |row: u32, start: i64, end: i64, grade: Completeness| {
            let from = (start - start.rem_euclid(SLICE_NS)).max(found.lag.behind(horizons[row as usize]));
            losses.add(Loss { times: Interval { from, to: (end.max(from) / SLICE_NS + 1) * SLICE_NS }, grade });
        };
        let sampled = found.exports.records.iter().filter(|record| record.sampling > 1);
        sampled.for_each(|record| note(record.row, record.start, record.end, grade_of(record)));
        for &row in &found.exports.wanting {
            let time = stretch.frames.list[row as usize].time;
            note(
                row,
                time - found.lag.ns.min(time),
                time,
                Completeness { quality: Quality::LowerBound, ..Completeness::EXACT },
            );
        }
    }

    pub fn derive(&mut self, kept: &Kept, share: &mut WorkerBatch, mishaps: &mut AnomalyCounters) {
        for at in 0..self.sources.len() {
            let (source, first) = (self.sources[at].0, share.batches.len());
            if source == Source::Flows {
                self.of_records(at, kept, share)
            } else {
                self.of_messages(at, kept, share, mishaps)
            }
            mishaps.add_rows(source, share.batches[first..].iter().map(|(_, batch, _)| batch.len).sum());
        }
    }

    fn empty_batch(&self, own_columns: &[usize]) -> Batch {
        let mut batch = self.spares.take();
        batch.reset([Type::Integer; field::COLUMNS].into_iter());
        own_columns.iter().for_each(|&at| batch.columns[at].reset(field::type_of(at)));
        batch
    }

    fn of_messages(&mut self, at: usize, kept: &Kept, share: &mut WorkerBatch, mishaps: &mut AnomalyCounters) {
        let (&(source, [ref of_frames, ref own]), Burst { frames, found, .. }) = (&self.sources[at], kept.stretch);
        let (mut batch, mut carriers) = (self.empty_batch(own), Vec::new());
        let mut take = |row, content| match self.dissector.dissect(source, content, own, &mut batch.columns) {
            Ok(()) => carriers.push(row),
            Err(mishap) => mishaps.add(source, mishap, 1),
        };
        let first = found.messages.list.partition_point(|message| Some(&message.row) < kept.rows.first());
        let mut over_tcp = found.messages.list[first..].iter().filter(|message| message.source == source).peekable();
        for &row in kept.rows {
            while let Some(message) = over_tcp.next_if(|message| message.row <= row) {
                if message.row == row {
                    take(row, found.messages.content(message));
                }
            }
            (source == Source::Dns)
                .then(|| dns_datagram(frames, row))
                .flatten()
                .into_iter()
                .for_each(|content| take(row, content));
        }
        if carriers.is_empty() {
            return self.spares.give(batch);
        }
        of_frames.iter().for_each(|&at| (kept.read)(at, &carriers, &mut batch));
        (batch.len, batch.times, batch.weight) =
            (carriers.len(), kept.stretch.times(), kept.weight * kept.mirror_weight);
        batch.grade = Completeness::of_packets(batch.weight);
        share.batches.push((source, batch, kept.pressure));
    }

    fn of_records(&self, at: usize, kept: &Kept, share: &mut WorkerBatch) {
        let ([of_frames, own], found) = (&self.sources[at].1, kept.stretch.found);
        let all = &found.exports.records;
        let [first, end] = [kept.rows.first().copied(), kept.rows.last().map(|last| last + 1)]
            .map(|row| all.partition_point(|record| Some(record.row) < row));
        let of_frames_kept = all[first..end]
            .chunk_by(|a, b| a.row == b.row)
            .filter(|same| kept.rows.binary_search(&same[0].row).is_ok());
        let records: Vec<&FlowRecord> = of_frames_kept.flatten().collect();
        for records in records
            .chunk_by(|a, b| (a.sampling > 1) == (b.sampling > 1))
            .flat_map(|alike| alike.chunks(self.batch_rows))
        {
            let (mut batch, carriers) =
                (self.empty_batch(own), Vec::from_iter(records.iter().map(|record| record.row)));
            of_frames.iter().for_each(|&at| (kept.read)(at, &carriers, &mut batch));
            own.iter().for_each(|&at| FlowRecord::read(at, records, &mut batch.columns[at]));
            batch.columns[field::HORIZON].words.iter_mut().for_each(|horizon| *horizon = found.lag.behind(*horizon));
            let span = |all: Interval, own: &&FlowRecord| Interval {
                from: all.from.min(own.start),
                to: all.to.max(own.end + 1),
            };
            batch.times = records.iter().fold(Interval { from: i64::MAX, to: 0 }, span);
            (batch.len, batch.weight) = (records.len(), kept.weight);
            batch.grade = records
                .iter()
                .fold(Completeness::of_packets(kept.weight), |grade, record| grade.worst(grade_of(record)));
            share.batches.push((Source::Flows, batch, kept.pressure));
        }
    }
}
