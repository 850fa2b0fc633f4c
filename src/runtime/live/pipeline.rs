//! The part of a live worker that lasts for one plan: from a block of frames to the rings.

use std::sync::Mutex;
use std::time::Duration;

use tracing::warn;

use super::shared::LiveShared;
use crate::capture::Deduplicator;
use crate::exec::{BatchPool, ExecContext, LowLevel};
use crate::metrics::{MERGED, TrafficCounter, WorkerCounters};
use crate::packet::{Frame, Frames, Source};
use crate::runtime::ingest::{Burst, Decoder, Reassembled, WorkerBatch};
use crate::runtime::input_clock::{Extent, InputClock};
use crate::runtime::rings::{Outbox, Rings};
use crate::runtime::shedding::Run;
use crate::sql::physical::Plan;
use crate::threads::Unpoisoned;
use crate::types::Loss;
use crate::types::time::Interval;

/// Batches that each partial table may send for every block read: more than a block can add to it.
const STEPS_PER_BLOCK: usize = 8;

pub struct Pipeline<'a> {
    pub crew: &'a LiveShared<'a>,
    pub plan: &'a Plan,
    pub rings: &'a Rings,
    duplicates: Option<&'a Mutex<Deduplicator>>,
    decoder: Decoder,
    spares: BatchPool,
    runs: Vec<Run>,
    pub found: Reassembled,
    pulse: Option<TrafficCounter>,
    pub low: LowLevel,
    pub outbox: Outbox<'a>,
    steps_per_block: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        crew: &'a LiveShared<'a>,
        plan: &'a Plan,
        context: &ExecContext,
        rings: &'a Rings,
        worker: usize,
        tally: &WorkerCounters,
    ) -> Pipeline<'a> {
        let spares = BatchPool::new(STEPS_PER_BLOCK);
        let mut pipeline = Pipeline {
            crew,
            plan,
            rings,
            duplicates: crew.duplicates.get(worker).or(crew.duplicates.first()),
            decoder: Decoder::new(plan, crew.settings, spares.clone(), true),
            spares,
            runs: Vec::new(),
            found: Reassembled::default(),
            pulse: crew.settings.has_pulse.then(|| TrafficCounter::new(true, [tally.shed, tally.dropped])),
            low: LowLevel::new(plan, worker, context),
            outbox: Outbox::new(rings),
            steps_per_block: STEPS_PER_BLOCK * plan.edges_from(None).count(),
        };
        pipeline.outbox.dock.meter = crew.settings.meter(plan);
        pipeline
    }

    /// Sends all that is left, as far as the rings have room. True if that was all.
    pub fn send_last(&mut self) -> bool {
        while self.outbox.flush() {
            if !self.low.step(&mut self.outbox.dock) {
                return true;
            }
        }
        false
    }

    pub fn lose(&mut self, times: Interval) {
        self.low.lose(Loss::of(times));
    }

    pub fn post(&mut self, tally: &WorkerCounters, is_last: bool) {
        let control = self.crew.control;
        control.metrics.post_costs(&mut self.outbox.dock.meter.costs, is_last);
        if let Some(pulse) = &mut self.pulse {
            pulse.note_lost(tally.lost(&self.low), self.crew.wall.now());
            pulse.post(&control.traffic, is_last);
        }
    }

    /// Leaves the frames that count as seen. `unread` is from their tap's clock to the wall clock, before they were read.
    pub fn prepare(&mut self, frames: &mut Vec<Frame>, buffer: &[u8], unread: Interval, tally: &mut WorkerCounters) {
        self.crew.settings.intake.apply(frames, 0, buffer);
        if let Some(duplicates) = self.duplicates {
            let mut duplicates = duplicates.lock().unpoisoned();
            frames.retain(|frame| !duplicates.is_copy(frame, buffer));
            tally.duplicates += std::mem::take(&mut duplicates.dropped);
        }
        // A frame from the future was stamped before the clock was set back. It is filed before those that wait
        // behind it, which it would otherwise make late, and so in a window that the step has marked.
        if frames.iter().any(|frame| frame.time > unread.to) {
            let now = self.crew.wall.now();
            let filed = unread.from.max(self.crew.observed.load().from).min(now);
            frames.iter_mut().filter(|frame| frame.time > now).for_each(|frame| frame.time = filed);
        }
    }

    pub fn take(
        &mut self,
        (frames, is_of_exports): (Frames, bool),
        clock: &mut InputClock,
        (worker, pressure): (usize, u64),
        tally: &mut WorkerCounters,
    ) {
        let list = frames.list;
        self.crew.weigh(list, *clock, pressure, &mut self.runs);
        // The worker's number in the high bits keeps its draws apart from the others'.
        let (extent, first_number) = (Extent::of(list), (worker as u64) << 52 | tally.seen);
        let stretch = Burst {
            frames,
            extent,
            clock: *clock,
            first_number,
            runs: &self.runs,
            found: &self.found,
            sensor: self.crew.settings.sensor.as_deref(),
            is_of_exports,
        };
        let mut shares = [WorkerBatch::default()];
        let sampled = self.decoder.decode(&stretch, &mut shares, tally);
        if tally.merged > 0 {
            self.crew.told_of_offloads.call_once(|| warn!("some packets were {MERGED}"));
        }
        self.pulse.iter_mut().for_each(|pulse| pulse.take(frames, [extent.earliest, extent.latest]));
        clock.pass(&extent);
        let [share] = shares;
        let was_punctual = self.low.late.packets == 0;
        share.aggregate(tally, &sampled, &mut self.low, &mut self.outbox.dock, &self.spares);
        self.pulse
            .iter_mut()
            .filter(|_| !extent.is_empty())
            .for_each(|pulse| pulse.note_lost(tally.lost(&self.low), extent.latest));
        if was_punctual && self.low.late.packets > 0 {
            warn!("worker {worker} is getting packets whose window has closed; see --lateness");
        }
    }

    /// Sends a little of what is due, so that a closing window never holds up capture.
    /// Gives how long the worker could sleep, or `None` if more is ready to go.
    pub fn pump(&mut self, tally: &mut WorkerCounters) -> Option<Duration> {
        let mut steps = 0;
        loop {
            let has_room = self.outbox.flush();
            // A loss is noted before the next step, which may publish the watermark that it belongs to.
            self.outbox.discard_excess(|edge, batch| {
                let may_go = self.plan.edges[edge].source() != Some(Source::Monitor);
                if may_go {
                    tally.discarded_rows += batch.len as u64;
                    self.low.lose(Loss::of(batch.times));
                }
                may_go
            });
            if (!has_room || steps >= self.steps_per_block) && !self.low.is_overdue() {
                return (!has_room).then_some(Duration::from_millis(1));
            }
            if !self.low.step(&mut self.outbox.dock) {
                return Some(Duration::MAX);
            }
            steps += 1;
        }
    }
}
