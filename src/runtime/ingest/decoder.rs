//! Turns frames into batches of packets: sheds, partitions, and reads only the fields in use.
//!
//! Each field is read straight into the batch of the worker that owns the packet, so the exchange
//! between workers copies nothing.

use std::time::Instant;

use super::reassembly::Reassembled;
use super::record_decoder::{Kept, RecordDecoder};
use crate::exec::{BatchPool, LowLevel, OutputBuffer, PacketNeeds, Router, keeps};
use crate::metrics::WorkerCounters;
use crate::packet::schema::field;
use crate::packet::{FIELDS, Frames, Source, layer};
use crate::runtime::input_clock::{Extent, InputClock};
use crate::runtime::settings::Settings;
use crate::runtime::shedding::{Run, SLICE_NS};
use crate::sql::physical::{Plan, Shedding};
use crate::types::time::{END, Interval};
use crate::types::{Batch, Completeness, Loss, Losses, ScalarRef, Type, hash, keep_if};

/// Frames that follow each other in the input, with what is known of their place in it.
pub struct Burst<'a> {
    pub frames: Frames<'a>,
    pub extent: Extent,
    /// The input clock before the first.
    pub clock: InputClock,
    /// A number for the first, from which the others count on. Sampling chooses by it.
    pub first_number: u64,
    pub runs: &'a [Run],
    pub found: &'a Reassembled,
    pub sensor: Option<&'a str>,
    /// The frames only stand for datagrams that came to `--flows`, and are no packets to any query.
    pub is_of_exports: bool,
}

/// One worker's share of a stretch.
#[derive(Default)]
pub struct WorkerBatch {
    /// Each with the pressure that it is under.
    pub batches: Vec<(Source, Batch, u64)>,
    /// Its packets, those that no query reads included.
    pub packets: u64,
}

impl WorkerBatch {
    /// Pushes a worker's share of the packets through its low level, counting and timing them.
    pub fn aggregate(
        self,
        tally: &mut WorkerCounters,
        sampled: &Sampled,
        low: &mut LowLevel,
        dock: &mut OutputBuffer,
        spares: &BatchPool,
    ) {
        tally.received += self.packets;
        sampled.losses.iter().for_each(|loss| low.lose(loss));
        sampled.of_flows.iter().for_each(|loss| low.lose_flows(loss));
        sampled.pressures.iter().for_each(|pressure| low.press(pressure));
        for (source, batch, pressure) in self.batches {
            let start = Instant::now();
            low.push(source, &batch, pressure, dock);
            tally.batch_latency.0.saturating_record(start.elapsed().as_nanos() as u64);
            spares.give(batch);
        }
    }
}

/// What was done to a stretch: by the mirror, under pressure, and by exporters.
#[derive(Default)]
pub struct Sampled {
    pub losses: Losses,
    pub pressures: Losses,
    pub of_flows: Losses,
}

pub struct Decoder {
    shedding: Shedding,
    needs: PacketNeeds,
    router: Router,
    deriver: RecordDecoder,
    pub splits_heavy_keys: bool,
    key_fields: Vec<usize>,
    keys: Batch,
    spares: BatchPool,
    lateness_ns: i64,
    sampling_start: u64,
    mirror_weight: u64,
    batch_rows: usize,
    /// Live packets have no place in one input, so their time orders them.
    is_live: bool,
    kept: Vec<u32>,
    horizons: Vec<i64>,
}

impl Decoder {
    pub fn new(plan: &Plan, settings: &Settings, spares: BatchPool, is_live: bool) -> Decoder {
        // Live, the kernel has partitioned the packets already.
        let parts = if is_live { 1 } else { settings.workers() };
        let mut keys = Batch::default();
        keys.reset([Type::Integer; field::PACKET_COLUMNS].into_iter());
        let (kept, horizons) = Default::default();
        Decoder {
            shedding: plan.shedding.clone(),
            needs: PacketNeeds::of(plan),
            router: Router::new(std::slice::from_ref(&plan.partition.key), parts, settings.seed),
            splits_heavy_keys: false,
            key_fields: plan.partition.key.columns(),
            keys,
            deriver: RecordDecoder::new(plan, spares.clone(), settings.batch_rows),
            spares,
            lateness_ns: settings.lateness_ns,
            sampling_start: hash::start(!settings.seed),
            mirror_weight: settings.mirror_weight,
            batch_rows: settings.batch_rows,
            is_live,
            kept,
            horizons,
        }
    }

    /// Adds a stretch's packets to each worker's share, and gives the times that were sampled.
    pub fn decode(&mut self, stretch: &Burst, shares: &mut [WorkerBatch], tally: &mut WorkerCounters) -> Sampled {
        let mut sampled = Sampled::default();
        if self.mirror_weight > 1 {
            sampled.losses.add(Loss {
                times: Interval { from: 0, to: END },
                grade: Completeness::of_packets(self.mirror_weight),
            });
        }
        tally.mishaps += &stretch.found.mishaps;
        if stretch.extent.is_empty() {
            return sampled;
        }
        tally.seen += stretch.frames.list.len() as u64;
        let (columns, derives) = (self.prepare(stretch), self.deriver.may_have_rows(stretch));
        if derives {
            RecordDecoder::note_grades(stretch, &self.horizons, &mut sampled.of_flows);
        }
        let mut start = 0;
        for &Run { end, pressure } in stretch.runs {
            let weight = if pressure > 1 { self.shedding.common_weight(pressure) } else { 1 };
            if pressure > 1 {
                self.note_pressed(stretch, start..end, pressure, &mut sampled.pressures);
            }
            while start < end {
                let stop = end.min(start + self.batch_rows * shares.len() * weight as usize);
                self.sample(stretch, start..stop, weight);
                tally.shed += (stop - start - self.kept.len()) as u64;
                self.partition(stretch, &columns, [weight * self.mirror_weight, pressure], shares, tally);
                if derives {
                    let read = |at, rows: &[u32], batch: &mut Batch| {
                        stretch.read(at, rows, &self.horizons, (self.is_live, self.sampling_start), batch)
                    };
                    let kept = Kept {
                        stretch,
                        rows: &self.kept,
                        weight,
                        mirror_weight: self.mirror_weight,
                        pressure,
                        read: &read,
                    };
                    self.deriver.derive(
                        &kept,
                        &mut shares[stretch.first_number as usize % shares.len()],
                        &mut tally.mishaps,
                    );
                }
                start = stop;
            }
        }
        sampled
    }

    /// The columns that this stretch must have. It also works out the horizons, if any will be read.
    fn prepare(&mut self, stretch: &Burst) -> Vec<usize> {
        let mut columns = self.needs.columns.clone();
        let mut clock = stretch.clock;
        clock.pass(&stretch.extent);
        if stretch.extent.earliest < clock.horizon(self.lateness_ns) {
            columns.extend([field::TIME_NS, field::HORIZON, field::LAYERS]);
        } else if self.needs.straddles(stretch.times()) {
            columns.insert(field::TIME_NS);
        }
        if !self.shedding.is_uniform() && stretch.runs.iter().any(|run| run.pressure > 1) {
            columns.extend([field::DRAW, field::LAYERS]);
        }
        self.horizons.clear();
        if columns.contains(&field::HORIZON) || self.deriver.may_have_rows(stretch) {
            clock = stretch.clock;
            self.horizons.extend(stretch.frames.list.iter().map(|frame| {
                clock.observe(frame.time);
                clock.horizon(self.lateness_ns)
            }));
        }
        columns.into_iter().collect()
    }

    /// Each packet marks the rest of its slice, and never a window that had ended when it came.
    /// So the marks are the same however the input was cut.
    fn note_pressed(&self, stretch: &Burst, range: std::ops::Range<usize>, pressure: u64, pressures: &mut Losses) {
        let mut marked = 0..0;
        // A flow record that is shed would have counted for the time that it lasted.
        let lag = stretch.found.lag;
        let exported = stretch.found.exports.records.iter().filter(|record| range.contains(&(record.row as usize)));
        for (record, &horizon) in exported.filter_map(|record| Some((record, self.horizons.get(record.row as usize)?)))
        {
            let from = record.start.max(lag.behind(horizon));
            pressures.add(Loss {
                times: Interval { from, to: (record.end.max(from) / SLICE_NS + 1) * SLICE_NS },
                grade: Completeness::of_packets(pressure),
            });
        }
        for (at, frame) in range.clone().zip(&stretch.frames.list[range]) {
            // There are no horizons if no frame is behind its own.
            let from = self.horizons.get(at).map_or(frame.time, |&horizon| frame.time.max(horizon));
            if !marked.contains(&from) {
                marked = from..(from / SLICE_NS + 1) * SLICE_NS;
                pressures
                    .add(Loss { times: Interval { from, to: marked.end }, grade: Completeness::of_packets(pressure) });
            }
        }
    }

    /// Keeps one frame in `weight`.
    fn sample(&mut self, stretch: &Burst, range: std::ops::Range<usize>, weight: u64) {
        let (start, keeps) = (self.sampling_start, keeps(weight));
        self.kept.clear();
        self.kept.extend(range.start as u32..range.end as u32);
        if weight > 1 {
            keep_if(&mut self.kept, |row| keeps(stretch.draw(start, row)));
        }
    }

    fn partition(
        &mut self,
        stretch: &Burst,
        columns: &[usize],
        [weight, pressure]: [u64; 2],
        shares: &mut [WorkerBatch],
        tally: &mut WorkerCounters,
    ) {
        let (frames, needed, mut all_layers) =
            (stretch.frames.list, if stretch.is_of_exports { 0 } else { self.needs.layers }, 0);
        let mut is_wanted = |row: u32| {
            all_layers |= frames[row as usize].layers;
            frames[row as usize].layers & needed != 0
        };
        let parts = if shares.len() == 1 {
            self.router.keep_labels(&self.kept, is_wanted)
        } else {
            self.key_fields
                .iter()
                .for_each(|&at| (FIELDS[at].read)(&stretch.frames, &self.kept, &mut self.keys.columns[at]));
            self.router.split_labels(&self.keys.borrowed(), &self.kept, self.splits_heavy_keys, &mut is_wanted)
        };
        if all_layers & (layer::UNDECODED | layer::MERGED) != 0 {
            for frame in self.kept.iter().map(|&row| &frames[row as usize]) {
                frame.fault.into_iter().for_each(|fault| tally.faults[fault as usize] += 1);
                tally.merged += u64::from(frame.layers & layer::MERGED != 0);
            }
        }
        for (share, part) in shares.iter_mut().zip(parts) {
            share.packets += part.offered as u64;
            let rows = part.rows();
            if !rows.is_empty() {
                let mut batch = self.spares.take();
                batch.reset([Type::Integer; field::PACKET_COLUMNS].into_iter());
                (batch.len, batch.times, batch.weight) = (rows.len(), stretch.times(), weight);
                batch.grade = Completeness::of_packets(weight);
                columns.iter().for_each(|&at| {
                    stretch.read(at, rows, &self.horizons, (self.is_live, self.sampling_start), &mut batch)
                });
                share.batches.push((Source::Frames, batch, pressure));
            }
        }
    }
}

impl Burst<'_> {
    pub fn times(&self) -> Interval {
        Interval { from: self.extent.earliest, to: self.extent.latest + 1 }
    }

    /// The hash of a frame's number.
    #[inline(always)]
    fn draw(&self, start: u64, row: u32) -> u64 {
        hash::finish(hash::stir(hash::stir(start, self.first_number + u64::from(row)), start))
    }

    fn read(
        &self,
        at: usize,
        rows: &[u32],
        horizons: &[i64],
        (is_live, sampling_start): (bool, u64),
        batch: &mut Batch,
    ) {
        let column = &mut batch.columns[at];
        match at {
            field::DRAW => column.words.extend(rows.iter().map(|&row| self.draw(sampling_start, row) as i64)),
            field::HORIZON => column.words.extend(rows.iter().map(|&row| horizons[row as usize])),
            field::SENSOR => column.repeat(
                Type::String,
                self.sensor.map_or(ScalarRef::Null, |name| ScalarRef::Long(name.as_bytes())),
                rows.len(),
            ),
            field::ORDINAL if !self.found.ordinals.is_empty() => {
                column.words.extend(rows.iter().map(|&row| self.found.ordinals[row as usize]))
            }
            field::ORDINAL if is_live => {
                column.words.extend(rows.iter().map(|&row| self.frames.list[row as usize].time))
            }
            field::ORDINAL => column.words.extend(rows.iter().map(|&row| self.first_number as i64 + i64::from(row))),
            _ => field::read(at, &self.frames, rows, column),
        }
    }
}
