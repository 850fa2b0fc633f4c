//! A worker on live interfaces. It never waits for anyone: what cannot go on is dropped and marked.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_queue::SegQueue;

use super::budget::{Run, Shedder};
use super::clock::{Clock, Extent};
use super::decoder::{Decoder, Share, Stretch};
use super::rings::{Outbox, Rings};
use super::stats::Tally;
use super::{Control, Settings};
use crate::capture::{BLOCK_TIMEOUT, Socket, wait_readable};
use crate::data::time::{Interval, LATEST};
use crate::data::{Loss, Quality};
use crate::exec::{Context, LowLevel, Mark, Spares};
use crate::output::say;
use crate::packet::{Frame, Frames};
use crate::plan::Plan;

/// How often an idle worker wakes to say that time has passed.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A frame that was captured this long ago has been handed over by the kernel.
const HANDOVER: Duration = BLOCK_TIMEOUT.saturating_mul(2);
/// How long a stopping worker reads on from a socket that never runs dry.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);
/// Batches that each partial table may send for every block read: more than a block can add to it.
const STEPS_PER_BLOCK: usize = 8;

/// The values of [`Crew::order`].
pub const CAPTURE: u8 = 0;
/// Send everything upward and leave the sockets as they are, because the plan is changing.
pub const PAUSE: u8 = 1;
pub const STOP: u8 = 2;

/// What the live workers share, whatever the plan.
pub struct Crew<'a> {
    pub settings: &'a Settings,
    pub control: &'a Control,
    pub order: AtomicU8,
    /// One for all, so that a single heavy source can use the whole budget. It is locked once a block.
    pub shedder: Option<Mutex<Shedder>>,
    /// What is left of `--count`.
    pub remaining: Option<AtomicU64>,
    /// For each interface, whether it has gone and must be opened anew.
    pub orphaned: Vec<AtomicBool>,
    /// For each worker, new sockets with the numbers of their interfaces.
    pub replacements: Vec<SegQueue<(usize, Box<dyn Socket>)>>,
}

/// One interface, as one worker sees it.
struct Tap {
    /// In the form that [`Frames`] wants.
    name: [Option<String>; 1],
    socket: Option<Box<dyn Socket>>,
    clock: Clock,
    /// When its drops were last read.
    checked: i64,
    is_down: bool,
    is_orphaned: bool,
}

/// The part of a worker that outlives a plan.
pub struct LiveWorker {
    number: usize,
    taps: Vec<Tap>,
    pub tally: Tally,
}

/// The part that does not.
struct Pipeline<'a> {
    crew: &'a Crew<'a>,
    decoder: Decoder,
    spares: Spares,
    runs: Vec<Run>,
    low: LowLevel,
    outbox: Outbox<'a>,
    steps_per_block: usize,
}

pub fn wall_clock() -> i64 {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_nanos().min(LATEST as u128) as i64
}

impl LiveWorker {
    pub fn new(number: usize, interfaces: impl Iterator<Item = (String, Option<Box<dyn Socket>>)>) -> LiveWorker {
        let tap = |(name, socket)| Tap {
            name: [Some(name)],
            socket,
            clock: Clock::NEW,
            checked: wall_clock(),
            is_down: false,
            is_orphaned: false,
        };
        LiveWorker { number, taps: interfaces.map(tap).collect(), tally: Tally::default() }
    }

    /// Captures under one plan, until it is ordered to pause or stop.
    pub fn run(&mut self, crew: &Crew, plan: &Plan, context: &Context, rings: &Rings) {
        let spares = Spares::new(STEPS_PER_BLOCK);
        let mut pipeline = Pipeline {
            crew,
            decoder: Decoder::new(plan, crew.settings, spares.clone(), true),
            spares,
            runs: Vec::new(),
            low: LowLevel::new(plan, self.number, context),
            outbox: Outbox::new(rings),
            steps_per_block: STEPS_PER_BLOCK * plan.edges_from(None).count(),
        };
        while crew.order.load(SeqCst) == CAPTURE && crew.control.failure().is_none() {
            self.accept_replacements(&mut pipeline);
            self.round(&mut pipeline, HEARTBEAT);
        }
        let mut last = Mark { is_last: true, ..self.mark(crew) };
        if crew.order.load(SeqCst) == STOP {
            self.drain_sockets(&mut pipeline);
            last = Mark::FINAL;
        }
        pipeline.low.advance(last, || crew.control.stamp());
        while crew.control.failure().is_none() {
            if !pipeline.outbox.flush() {
                std::thread::sleep(Duration::from_micros(200));
            } else if !pipeline.low.step(&mut pipeline.outbox.dock) {
                break;
            }
        }
        self.tally.note_late(plan, &pipeline.low.late);
    }

    /// Reads a block from each socket and sends on what is due, or sleeps if there is nothing to do.
    /// False if every socket was empty.
    fn round(&mut self, pipeline: &mut Pipeline, longest_sleep: Duration) -> bool {
        let mut has_read = false;
        for (tap, orphaned) in self.taps.iter_mut().zip(&pipeline.crew.orphaned) {
            if tap.poll(self.number, pipeline, &mut self.tally) {
                has_read = true;
            } else if self.number == 0
                && !tap.is_orphaned
                && tap.socket.as_ref().is_some_and(|socket| socket.is_orphaned())
            {
                tap.is_orphaned = true;
                orphaned.store(true, SeqCst);
            }
        }
        pipeline.low.advance(self.mark(pipeline.crew), || pipeline.crew.control.stamp());
        if let Some(sleep) = pipeline.pump(&mut self.tally).filter(|_| !has_read) {
            let sockets = self.taps.iter().filter_map(|tap| tap.socket.as_ref());
            wait_readable(sockets.map(|socket| socket.descriptor()), sleep.min(longest_sleep));
        }
        has_read
    }

    fn mark(&self, crew: &Crew) -> Mark {
        let mark = |tap: &Tap| Mark {
            watermark: tap.clock.horizon(crew.settings.lateness_ns),
            ordinal: tap.clock.now,
            is_last: false,
        };
        Mark::least(self.taps.iter().map(mark))
    }

    fn accept_replacements(&mut self, pipeline: &mut Pipeline) {
        while let Some((interface, socket)) = pipeline.crew.replacements[self.number].pop() {
            let tap = &mut self.taps[interface];
            while tap.poll(self.number, pipeline, &mut self.tally) {}
            (tap.socket, tap.is_orphaned) = (Some(socket), false);
            // The new interface may have had traffic before it was noticed.
            let missed = Interval { from: tap.clock.horizon(pipeline.crew.settings.lateness_ns), to: wall_clock() };
            pipeline.low.lose(Loss { times: missed, quality: Quality::LowerBound });
        }
    }

    /// Reads what the kernel had captured when the order to stop came.
    fn drain_sockets(&mut self, pipeline: &mut Pipeline) {
        self.taps.iter_mut().filter_map(|tap| tap.socket.as_mut()).for_each(|socket| socket.close_intake());
        let closed = Instant::now();
        loop {
            let waited = closed.elapsed();
            let has_read = self.round(pipeline, HANDOVER.saturating_sub(waited));
            if waited > if has_read { LONGEST_DRAIN } else { HANDOVER } {
                return;
            }
        }
    }
}

impl Tap {
    /// Takes in one block if one is ready; if not, lets the wall clock move the input clock.
    fn poll(&mut self, worker: usize, pipeline: &mut Pipeline, tally: &mut Tally) -> bool {
        // Read before the socket is: a heartbeat must not overtake a frame that came meanwhile.
        let before = wall_clock();
        let mut has_read = false;
        if let Some(socket) = &mut self.socket {
            let (name, clock) = (&self.name, &mut self.clock);
            has_read = socket.read(&mut |list, buffer| {
                pipeline.take(Frames { list, buffer, interfaces: name }, clock, worker, tally)
            });
            let drops = socket.take_drops();
            if drops > 0 && !pipeline.crew.is_count_reached() {
                if tally.dropped == 0 {
                    say(format_args!("warning: worker {worker} is not keeping up, and the kernel is dropping packets"));
                }
                tally.seen += drops;
                tally.dropped += drops;
                pipeline.low.lose(Loss {
                    times: Interval { from: self.checked, to: wall_clock() },
                    quality: Quality::LowerBound,
                });
            }
            self.checked = before;
            let error = if has_read { None } else { socket.take_error() };
            self.report(worker, has_read, error);
        }
        if !has_read {
            self.clock.now = self.clock.now.max(before - HANDOVER.as_nanos() as i64);
        }
        has_read
    }

    /// Every worker hears of a link's trouble, so the first speaks for all.
    fn report(&mut self, worker: usize, has_read: bool, error: Option<std::io::Error>) {
        let name = self.name[0].as_deref().unwrap_or_default();
        match error {
            Some(error) if worker == 0 && !self.is_down => {
                say(format_args!("warning: {name}: {error}; capture resumes when it is back"));
                self.is_down = true;
            }
            None if has_read && std::mem::take(&mut self.is_down) => say(format_args!("{name} has traffic again")),
            _ => {}
        }
    }
}

impl Crew<'_> {
    fn is_count_reached(&self) -> bool {
        self.remaining.as_ref().is_some_and(|remaining| remaining.load(SeqCst) == 0)
    }

    /// The frames that `--count` still has room for.
    fn within_count<'f>(&self, frames: &'f [Frame]) -> &'f [Frame] {
        let Some(remaining) = &self.remaining else { return frames };
        let offered = frames.len() as u64;
        let (Ok(left) | Err(left)) = remaining.fetch_update(SeqCst, SeqCst, |left| Some(left.saturating_sub(offered)));
        if left <= offered {
            self.control.request_stop();
        }
        &frames[..left.min(offered) as usize]
    }
}

impl Pipeline<'_> {
    fn take(&mut self, frames: Frames, clock: &mut Clock, worker: usize, tally: &mut Tally) {
        let list = self.crew.within_count(frames.list);
        self.runs.clear();
        match &self.crew.shedder {
            Some(shedder) => shedder.lock().unwrap_or_else(PoisonError::into_inner).weigh(list, *clock, &mut self.runs),
            None => self.runs.push(Run { end: list.len(), weight: 1 }),
        }
        // The worker's number in the high bits keeps its draws apart from the others'.
        let (extent, first_number) = (Extent::of(list), (worker as u64) << 52 | tally.seen);
        let stretch =
            Stretch { frames: Frames { list, ..frames }, extent, clock: *clock, first_number, runs: &self.runs };
        let mut shares = [Share::default()];
        let losses = self.decoder.decode(&stretch, &mut shares, tally);
        clock.pass(&extent);
        let [share] = shares;
        let was_punctual = self.low.late.packets == 0;
        tally.aggregate(share, &losses, &mut self.low, &mut self.outbox.dock, &self.spares);
        if was_punctual && self.low.late.packets > 0 {
            say(format_args!("warning: worker {worker} is getting packets whose window has closed; see --lateness"));
        }
    }

    /// Sends a little of what is due, so that a closing window never holds up capture.
    /// Gives how long the worker could sleep, or `None` if more is ready to go.
    fn pump(&mut self, tally: &mut Tally) -> Option<Duration> {
        let mut steps = 0;
        loop {
            let has_room = self.outbox.flush();
            // A loss is noted before the next step, which may publish the watermark that it belongs to.
            self.outbox.discard_excess(|batch| {
                tally.discarded_rows += batch.len as u64;
                self.low.lose(Loss { times: batch.times, quality: Quality::LowerBound });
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
