//! A worker on a file. In turn it reads chunks, aggregates its share of everyone's, and runs a shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use super::chunk_reader::{Claim, Reader};
use crate::alert::RecorderFeed;
use crate::capture::{CaptureFormat, Chunk};
use crate::exec::{BatchPool, Destination, ExecContext, LowLevel, Shard, Watermark, Work};
use crate::metrics::{Ticker, TrafficCounter, WorkerCounters};
use crate::packet::Frames;
use crate::runtime::ingest::{Burst, Decoder, Reassembled, Sampled, WorkerBatch};
use crate::runtime::rings::{Idle, Outbox, Rings};
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::Run;
use crate::runtime::state::RunContext;
use crate::sql::physical::Plan;

/// One worker's share of one chunk. Every worker gets one for every chunk, if only for its mark.
pub struct ChunkMessage {
    chunk: u64,
    share: WorkerBatch,
    sampled: Sampled,
    mark: Watermark,
}

/// What the workers on one file share.
pub struct FileShared<'a> {
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    pub context: ExecContext,
    pub control: &'a RunContext,
    pub reader: &'a Reader<'a>,
    pub rings: &'a Rings,
    /// Each has room for the reader's whole lead, so none is ever full.
    pub inboxes: Vec<ArrayQueue<ChunkMessage>>,
    pub packet_spares: BatchPool,
    pub feed: Option<Arc<RecorderFeed>>,
}

pub struct FileWorker<'a> {
    team: &'a FileShared<'a>,
    number: usize,
    chunk: Chunk,
    claim: Option<Claim>,
    format: CaptureFormat,
    runs: Vec<Run>,
    found: Reassembled,
    decoder: Decoder,
    /// Parcels that came ahead of their turn. Taking them in file order makes each mark a true one.
    early: BTreeMap<u64, ChunkMessage>,
    consumed: u64,
    low: LowLevel,
    shard: Shard<'a>,
    outbox: Outbox<'a>,
    tally: WorkerCounters,
    pulse: Option<TrafficCounter>,
}

impl<'a> FileWorker<'a> {
    pub fn new(team: &'a FileShared<'a>, number: usize) -> FileWorker<'a> {
        FileWorker {
            team,
            number,
            chunk: Chunk::default(),
            claim: None,
            format: team.reader.format(),
            runs: Vec::new(),
            found: Reassembled::default(),
            decoder: Decoder::new(team.plan, team.settings, team.packet_spares.clone(), false),
            early: BTreeMap::new(),
            consumed: 0,
            low: LowLevel::new(team.plan, number, &team.context),
            shard: Shard::new(team.plan, number, &team.context),
            outbox: Outbox::new(team.rings),
            tally: WorkerCounters::default(),
            pulse: team.settings.has_pulse.then(|| TrafficCounter::new(false, [0; 2])),
        }
    }

    pub fn run(mut self, mut idle: Idle) {
        let (team, mut pace) = (self.team, Ticker::new());
        self.outbox.dock.meter = team.settings.meter(team.plan);
        while team.control.handle.failure().is_none() {
            // These two come first and never wait, because other workers wait on them.
            let mut is_busy = self.dispatch();
            is_busy |= team
                .rings
                .receive(Destination::Shard(self.number), |message| self.shard.receive(message, &mut self.outbox.dock));
            let has_room = self.outbox.flush();
            if has_room && self.low.is_done() && self.shard.is_done() {
                break;
            }
            // Work that frees memory goes before work that takes more.
            let dock = &mut self.outbox.dock;
            is_busy |= has_room && (self.shard.step(dock) || self.low.step(dock) || self.consume() || self.claim());
            team.control.note_relief(self.shard.take_relief(), || team.reader.time());
            if pace.is_due(&team.control.metrics) {
                self.post(false);
            }
            if !team.control.overload.notices.is_empty() {
                team.rings.wake(Destination::Output);
            }
            if team.context.account.is_over() && !team.context.may_summarise {
                team.control.handle.fail(format!(
                    "the queries' state has passed the default limit of {:.1} MiB; give --memory, within which the heavy keys are kept, or use shorter windows",
                    team.context.account.limit() as f64 / f64::from(1 << 20)
                ));
            }
            self.outbox.dock.meter.turn_to(Work::Waiting);
            if is_busy { idle.reset() } else { idle.wait(!has_room) }
        }
        team.control.note_relief(self.shard.take_relief(), || team.reader.time());
        self.post(true);
    }

    fn post(&mut self, is_last: bool) {
        let FileShared { control, plan, .. } = self.team;
        control.metrics.post(self.number, self.tally.with(plan, &self.low), is_last);
        control.metrics.post_costs(&mut self.outbox.dock.meter.costs, is_last);
        self.pulse.iter_mut().for_each(|pulse| pulse.post(&control.traffic, is_last));
    }

    fn claim(&mut self) -> bool {
        if self.claim.is_some() {
            return false;
        }
        self.outbox.dock.meter.turn_to(Work::Packets);
        self.claim = self.team.reader.claim(&mut self.chunk, &self.format);
        self.claim.is_some()
    }

    /// If its chunk's turn has come, settles it and sends each worker its share.
    fn dispatch(&mut self) -> bool {
        let team = self.team;
        let Some(claim) = self.claim.take_if(|claim| team.reader.is_turn_of(claim)) else { return false };
        self.outbox.dock.meter.turn_to(Work::Packets);
        let placed = team.reader.settle(&claim, &mut self.chunk, &mut self.format, &mut self.runs, &mut self.found);
        team.rings.wake_shards();

        let frames =
            Frames { list: &self.chunk.frames, buffer: self.chunk.buffer(), interfaces: self.format.interfaces() };
        team.feed.iter().for_each(|feed| feed.offer(frames, Some(claim.index)));
        let stretch = Burst {
            frames,
            extent: placed.extent,
            clock: placed.clock_before,
            first_number: placed.first_ordinal,
            runs: &self.runs,
            found: &self.found,
            sensor: team.settings.sensor.as_deref(),
            is_of_exports: false,
        };
        let mut shares: Vec<WorkerBatch> = team.inboxes.iter().map(|_| WorkerBatch::default()).collect();
        let mut sampled = match placed.partitioning {
            Partitioning::RoundRobin => {
                self.decoder.decode(&stretch, &mut shares[self.number..=self.number], &mut self.tally)
            }
            partitioning => {
                self.decoder.splits_heavy_keys = partitioning == Partitioning::PartialKey;
                self.decoder.decode(&stretch, &mut shares, &mut self.tally)
            }
        };
        if let Some(pulse) = &mut self.pulse {
            pulse.take(frames, [placed.extent.earliest, placed.extent.latest]);
            pulse.note_lost(self.tally.lost(&self.low), placed.extent.latest.max(0));
        }
        for (worker, share) in shares.into_iter().enumerate() {
            // Each worker's progress reaches every shard, so one of them can tell of the sampling for all.
            let parcel =
                ChunkMessage { chunk: claim.index, share, sampled: std::mem::take(&mut sampled), mark: placed.mark };
            if team.inboxes[worker].push(parcel).is_err() {
                team.control
                    .handle
                    .fail("a worker was sent more chunks than the lead allows; please report this".into());
            }
            team.rings.wake(Destination::Shard(worker));
        }
        true
    }

    /// Aggregates its share of the next chunk, if that has come.
    fn consume(&mut self) -> bool {
        let team = self.team;
        self.early.extend(std::iter::from_fn(|| team.inboxes[self.number].pop()).map(|parcel| (parcel.chunk, parcel)));
        let Some(ChunkMessage { share, sampled, mark, .. }) = self.early.remove(&self.consumed) else { return false };
        share.aggregate(&mut self.tally, &sampled, &mut self.low, &mut self.outbox.dock, &team.packet_spares);
        self.low.advance(mark, || team.control.handle.stamp());
        team.reader.chooser.note(self.number, self.low.reduction());
        self.consumed += 1;
        if team.reader.note_consumed(self.number, self.consumed) {
            team.rings.wake_shards();
        }
        true
    }
}
