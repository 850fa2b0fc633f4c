//! A worker on live interfaces. It never waits for anyone: what cannot go on is dropped and marked.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tracing::warn;

use super::load_monitor::LoadMonitor;
use super::pipeline::Pipeline;
use super::shared::{Command, LiveShared};
use crate::capture::{BLOCK_TIMEOUT, CaptureSocket, SocketCounters, wait_readable};
use crate::exec::{Destination, ExecContext, PacketNeeds, Watermark, Work};
use crate::metrics::{Load, Ticker, WorkerCounters, stats_stream};
use crate::packet::{Frames, Source};
use crate::runtime::ingest::StreamReassembly;
use crate::runtime::input_clock::InputClock;
use crate::runtime::rings::Rings;
use crate::runtime::shedding::Fills;
use crate::sql::physical::Plan;
use crate::types::time::{END, Interval, LATEST, START};

/// How often an idle worker wakes to say that time has passed.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// Nothing wakes the worker of a question when frames have come.
const RELAY_POLL: Duration = Duration::from_millis(5);
/// A frame that was captured this long ago has been handed over by the kernel.
const HANDOVER: Duration = BLOCK_TIMEOUT.saturating_mul(2);
const HANDOVER_NS: i64 = HANDOVER.as_nanos() as i64;
/// How long a stopping worker reads on from a socket that never runs dry.
const LONGEST_DRAIN: Duration = Duration::from_secs(1);

/// One interface, as one worker sees it.
struct Tap {
    socket: Option<Box<dyn CaptureSocket>>,
    clock: InputClock,
    /// When its drops were last read.
    checked: i64,
    is_orphaned: bool,
    /// It is a socket of `--flows`, and no interface.
    is_of_exports: bool,
    extractor: StreamReassembly,
}

/// The part of a worker that outlives a plan.
pub struct LiveWorker {
    number: usize,
    taps: Vec<Tap>,
    governor: LoadMonitor,
    tally: WorkerCounters,
    pace: Ticker,
}

impl LiveWorker {
    /// The sockets are those of the interfaces and then any others, each with whether it is of exports.
    pub fn new(
        number: usize,
        sockets: impl Iterator<Item = (Option<Box<dyn CaptureSocket>>, bool)>,
        crew: &LiveShared,
    ) -> LiveWorker {
        let tap = |(socket, is_of_exports)| Tap {
            socket,
            clock: InputClock::NEW,
            checked: crew.wall.now(),
            is_orphaned: false,
            is_of_exports,
            extractor: StreamReassembly::new(crew.settings),
        };
        LiveWorker {
            number,
            taps: sockets.map(tap).collect(),
            governor: LoadMonitor::new(crew),
            tally: WorkerCounters::default(),
            pace: Ticker::new(),
        }
    }

    /// Captures under one plan, until it is ordered to pause or stop.
    pub fn run(&mut self, crew: &LiveShared, plan: &Plan, context: &ExecContext, rings: &Rings) {
        let mut pipeline = self.begin(crew, plan, context, rings);
        let heartbeat = if crew.control.handle.is_ad_hoc { RELAY_POLL } else { HEARTBEAT };
        while crew.order.load() == Command::Capture && crew.control.handle.failure().is_none() {
            if crew.wall.read().is_set_back {
                // The frames of the new times wait in the kernel until the old windows have closed.
                crew.control.handle.wake_supervisor();
                std::thread::sleep(Duration::from_millis(1));
                continue;
            }
            self.accept_replacements(&mut pipeline);
            self.take_readings(&mut pipeline);
            self.round(&mut pipeline, heartbeat);
        }
        let order = crew.order.load();
        if matches!(order, Command::Drain | Command::Stop) {
            self.accept_replacements(&mut pipeline);
            self.drain_sockets(&mut pipeline);
        }
        self.end(&mut pipeline, order);
        while crew.control.handle.failure().is_none() && !pipeline.send_last() {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.account_for(&mut pipeline);
    }

    pub fn begin<'a>(
        &mut self,
        crew: &'a LiveShared<'a>,
        plan: &'a Plan,
        context: &ExecContext,
        rings: &'a Rings,
    ) -> Pipeline<'a> {
        self.taps.iter_mut().for_each(|tap| tap.extractor.adopt(plan, crew.settings, true));
        Pipeline::new(crew, plan, context, rings, self.number, &self.tally)
    }

    /// Gives the low level its last mark under this plan.
    pub fn end(&mut self, pipeline: &mut Pipeline, order: Command) {
        let crew = pipeline.crew;
        let last = match order {
            Command::Stop => {
                self.taps.iter_mut().for_each(|tap| tap.extractor.finish(&mut self.tally.mishaps));
                Watermark::FINAL
            }
            Command::StartOver => {
                let reached = self.mark(pipeline).ordinal;
                pipeline.lose(Interval { from: reached, to: LATEST });
                self.taps.iter_mut().for_each(|tap| (tap.clock, tap.checked) = (InputClock::NEW, crew.wall.now()));
                // Only the window that is the whole input stays open.
                Watermark { watermark: END - 1, ..Watermark::FINAL }
            }
            _ => Watermark { is_last: true, ..self.mark(pipeline) },
        };
        pipeline.low.advance(Watermark { observed: crew.observed.load(), ..last }, || crew.control.handle.stamp());
    }

    pub fn account_for(&mut self, pipeline: &mut Pipeline) {
        let Pipeline { crew, plan, .. } = *pipeline;
        pipeline.post(&self.tally, true);
        self.tally = self.tally.with(plan, &pipeline.low);
        crew.control.metrics.post(self.number, self.tally.clone(), true);
    }

    /// The time up to which it has had every packet.
    pub fn reached(&self) -> i64 {
        self.taps.iter().map(|tap| tap.clock.now).min().unwrap_or(START)
    }

    fn take_readings(&mut self, pipeline: &mut Pipeline) {
        let crew = pipeline.crew;
        let Some(readings) = (self.number == 0).then(|| crew.readings.pop()).flatten() else { return };
        if pipeline.plan.reads(Source::Monitor) {
            let columns = PacketNeeds::of_source(pipeline.plan, Source::Monitor).columns;
            let (time, horizon) = (crew.wall.now().max(self.reached()), self.mark(pipeline).watermark);
            let batch = stats_stream::batch(&readings, &columns, crew.settings.sensor.as_deref(), time, horizon);
            pipeline.low.push(Source::Monitor, &batch, 1, &mut pipeline.outbox.dock);
        }
    }

    /// Reads a block from each socket and sends on what is due, or sleeps if there is nothing to do.
    /// False if every socket was empty.
    pub fn round(&mut self, pipeline: &mut Pipeline, longest_sleep: Duration) -> bool {
        let (mut has_read, woken) = (false, Instant::now());
        for (at, tap) in self.taps.iter_mut().enumerate() {
            if tap.poll(self.number, pipeline, &mut self.governor, &mut self.tally) {
                has_read = true;
            } else if self.number == 0
                && !tap.is_orphaned
                && tap.socket.as_ref().is_some_and(|socket| socket.is_orphaned())
            {
                tap.is_orphaned = true;
                pipeline.crew.orphaned[at].store(true, SeqCst);
            }
        }
        pipeline.crew.loads[self.number].store(self.tally.seen, SeqCst);
        let mark = self.mark(pipeline);
        pipeline.low.advance(mark, || pipeline.crew.control.handle.stamp());
        let (began, sleep) = (Instant::now(), pipeline.pump(&mut self.tally));
        self.governor.effort.query_ns += began.elapsed().as_nanos() as u64;
        let sockets = self.taps.iter().filter_map(|tap| tap.socket.as_ref());
        let fills = || Fills {
            capture: sockets.clone().map(|socket| socket.fill()).fold(0.0, f64::max),
            shards: pipeline.outbox.fill(),
        };
        self.governor.review(pipeline.crew, fills);
        let (board, busy_ns) =
            (&pipeline.crew.control.metrics, self.tally.load.busy_ns + woken.elapsed().as_nanos() as u64);
        self.tally.load.busy_ns = busy_ns;
        if self.pace.is_due(board) {
            let (pressure, shard_fill) =
                (self.governor.pressure(), pipeline.rings.fill(Destination::Shard(self.number)));
            self.tally.load = Load { busy_ns, pressure, capture_fill: fills().capture, shard_fill };
            board.post(self.number, self.tally.with(pipeline.plan, &pipeline.low), false);
            pipeline.post(&self.tally, false);
        }
        pipeline.outbox.dock.meter.turn_to(Work::Waiting);
        if let Some(sleep) = sleep.filter(|_| !has_read) {
            wait_readable(sockets.flat_map(|socket| socket.descriptors()), sleep.min(longest_sleep));
        }
        has_read
    }

    /// How far it has come. The first worker also speaks for the interfaces themselves.
    fn mark(&self, pipeline: &mut Pipeline) -> Watermark {
        let (crew, mut vouched) = (pipeline.crew, END);
        if self.number == 0 {
            vouched = crew.vouched.load(SeqCst);
            while let Some(times) = crew.outages.pop() {
                pipeline.lose(times);
                crew.control.packet_tap.lose(0, 1);
            }
        }
        let mark = |tap: &Tap| Watermark {
            watermark: tap.extractor.lag().behind(tap.clock.horizon(crew.settings.lateness_ns)).min(vouched),
            ordinal: tap.clock.now,
            is_last: false,
            observed: crew.observed.load(),
        };
        Watermark::least(self.taps.iter().map(mark))
    }

    fn accept_replacements(&mut self, pipeline: &mut Pipeline) {
        while let Some((interface, socket)) = pipeline.crew.replacements[self.number].pop() {
            let tap = &mut self.taps[interface];
            tap.socket.iter_mut().for_each(|old| old.close_intake());
            while tap.poll(self.number, pipeline, &mut self.governor, &mut self.tally) {}
            (tap.socket, tap.is_orphaned) = (Some(socket), false);
            // Frames have been waiting in the new socket, and the heartbeat has not waited for them.
            pipeline.lose(Interval { from: tap.checked - HANDOVER_NS, to: tap.checked + 1 });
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
    fn poll(
        &mut self,
        worker: usize,
        pipeline: &mut Pipeline,
        governor: &mut LoadMonitor,
        tally: &mut WorkerCounters,
    ) -> bool {
        // Read before the socket is: a heartbeat must not overtake a frame that came meanwhile.
        let (crew, mut has_read, mut newest) = (pipeline.crew, false, START);
        let before = crew.wall.read();
        if let Some(socket) = &mut self.socket {
            let (began, pressure, effort, mut query_ns) =
                (Instant::now(), governor.pressure(), &mut governor.effort, 0);
            pipeline.outbox.dock.meter.turn_to(Work::Packets);
            has_read = socket.read(&mut |list, buffer, interfaces| {
                effort.read += list.len() as u64;
                newest = list.last().map_or(START, |frame| frame.time);
                if !self.is_of_exports {
                    pipeline.prepare(list, buffer, Interval { from: self.clock.now, to: before.now }, tally);
                }
                let frames = Frames { list: crew.within_count(list), buffer, interfaces };
                crew.control.packet_tap.offer(worker, self.is_of_exports, frames);
                if self.is_of_exports {
                    self.extractor.take_exports(&frames, self.clock, &mut pipeline.found);
                    crew.reach_back(self.extractor.exported_since);
                } else {
                    crew.feed.iter().for_each(|feed| feed.offer(frames, None));
                    self.extractor.take(&frames, self.clock, &mut pipeline.found);
                }
                let prepared = Instant::now();
                pipeline.take((frames, self.is_of_exports), &mut self.clock, (worker, pressure), tally);
                query_ns += prepared.elapsed().as_nanos() as u64;
            });
            let SocketCounters { arrived, dropped: drops } = socket.take_counts();
            (effort.arrived, effort.query_ns) = (effort.arrived + arrived, effort.query_ns + query_ns);
            effort.reading_ns += if has_read { began.elapsed().as_nanos() as u64 - query_ns } else { 0 };
            if drops > 0 && !crew.is_count_reached() {
                if tally.dropped == 0 {
                    warn!("worker {worker} is not keeping up, and the kernel is dropping packets");
                }
                crew.control.packet_tap.lose(worker, drops);
                tally.seen += drops;
                tally.dropped += drops;
                let reach = if self.is_of_exports { self.extractor.lag().ns } else { 0 };
                pipeline
                    .lose(Interval { from: self.checked.min(before.now).saturating_sub(reach), to: crew.wall.now() });
            }
            self.checked = before.now;
        }
        // A ring that never empties moves the clock even if the filter leaves nothing of it. And just
        // after a step, the kernel may still hold frames with the old times.
        let reached = if has_read { newest.min(before.now) } else { before.now }.saturating_sub(HANDOVER_NS);
        let is_of_old_times = newest > before.now.saturating_add(HANDOVER_NS);
        if reached >= before.since && !is_of_old_times {
            self.clock.now = self.clock.now.max(reached);
        }
        has_read
    }
}
