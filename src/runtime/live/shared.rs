//! What the live workers and their supervisor share, whatever the plan.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, Once};

use crossbeam_queue::{ArrayQueue, SegQueue};
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use tracing::warn;

use super::wall_clock::{Step, WallClock};
use crate::alert::RecorderFeed;
use crate::capture::{CaptureSocket, Deduplicator};
use crate::metrics::Reading;
use crate::packet::Frame;
use crate::runtime::input_clock::InputClock;
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::{Run, Shedder};
use crate::runtime::state::{Cause, RunContext};
use crate::threads::Unpoisoned;
use crate::types::time::{END, Interval, SECOND, START};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Command {
    Capture,
    /// Send everything upward and leave the sockets as they are, for a new plan or a checkpoint.
    Pause,
    /// Likewise, after reading all that the kernel holds, because the last checkpoint is to be taken.
    Drain,
    /// Pause, and close every window, because the clock has gone back to before them.
    StartOver,
    Stop,
}

pub struct LiveShared<'a> {
    pub settings: &'a Settings,
    pub control: &'a RunContext,
    pub order: AtomicCell<Command>,
    pub wall: WallClock,
    /// One for all, so that a single heavy source can use the whole budget. It is locked once a block.
    shedder: Option<Mutex<Shedder>>,
    /// One for each worker, as copies are steered alike. Where they are not, as in different tunnels, all share one.
    pub duplicates: Vec<Mutex<Deduplicator>>,
    /// The frames that each worker has been sent.
    pub loads: Vec<CachePadded<AtomicU64>>,
    /// The nanoseconds that each shard has worked.
    pub shard_efforts: Vec<CachePadded<AtomicU64>>,
    /// What is left of `--count`.
    remaining: Option<AtomicU64>,
    /// For each interface, whether its sockets are of no more use.
    pub orphaned: Vec<AtomicBool>,
    /// For each worker, new sockets with the numbers of their interfaces.
    pub replacements: Vec<SegQueue<(usize, Box<dyn CaptureSocket>)>>,
    /// The times in which frames were missed before they reached a socket. The first worker passes them on.
    pub outages: SegQueue<Interval>,
    /// Every outage before this time is known, so no later window may close yet.
    pub vouched: AtomicI64,
    /// From when the capture began, or began anew, to when it was told to end.
    pub observed: AtomicCell<Interval>,
    pub told_of_offloads: Once,
    pub is_writing_checkpoint: AtomicBool,
    /// The rows of `STATS`, for the first worker.
    pub readings: ArrayQueue<Vec<Reading>>,
    pub feed: Option<Arc<RecorderFeed>>,
}

impl<'a> LiveShared<'a> {
    pub fn new(
        settings: &'a Settings,
        control: &'a RunContext,
        interfaces: usize,
        is_steered: bool,
        feed: Option<Arc<RecorderFeed>>,
    ) -> LiveShared<'a> {
        let is_by_key = is_steered && settings.live_partitioning() == Partitioning::Key;
        let tables = if is_by_key && !settings.intake.opens_tunnels { settings.workers() } else { 1 };
        let wall = WallClock::new();
        LiveShared {
            observed: AtomicCell::new(Interval { from: wall.now(), to: END }),
            settings,
            control,
            order: AtomicCell::new(Command::Capture),
            wall,
            shedder: settings.budget.map(|budget| Mutex::new(Shedder::new(budget))),
            duplicates: (0..tables).filter_map(|_| settings.duplicates()).map(Mutex::new).collect(),
            loads: settings.cores.iter().map(|_| Default::default()).collect(),
            shard_efforts: settings.cores.iter().map(|_| Default::default()).collect(),
            remaining: settings.count.map(AtomicU64::new),
            orphaned: (0..interfaces).map(|_| Default::default()).collect(),
            replacements: settings.cores.iter().map(|_| Default::default()).collect(),
            outages: SegQueue::new(),
            told_of_offloads: Once::new(),
            is_writing_checkpoint: AtomicBool::new(false),
            readings: ArrayQueue::new(1),
            feed,
            vouched: AtomicI64::new(START),
        }
    }

    /// Reports the clock's steps, and gives the first that went back.
    pub fn note_steps(&self) -> Option<Step> {
        let steps = self.wall.take_steps();
        for &Step { from, to } in &steps {
            let (seconds, way) = ((to - from).abs() as f64 / SECOND as f64, if to < from { "back" } else { "forward" });
            warn!("the clock was stepped {way} by {seconds:.1} s, so the windows around now are partial");
            self.control.metrics.edit(|stats| stats.clock_steps += 1);
            if from < to {
                self.outages.push(Interval { from, to: to + 1 });
            }
        }
        steps.into_iter().find(|step| step.to < step.from)
    }

    /// Forgets the times from before the clock was set back.
    pub fn start_over(&self) {
        if let Some((shedder, budget)) = self.shedder.as_ref().zip(self.settings.budget) {
            *shedder.lock().unpoisoned() = Shedder::new(budget);
        }
        self.control.overload.pass(END);
        self.vouched.store(START, SeqCst);
        self.wall.start_over();
        self.observed.store(Interval { from: self.wall.windows_time(), to: END });
        self.control.handle.set_end_of_input(END);
        self.outages.push(Interval { from: START, to: self.wall.now() + 1 });
    }

    /// Flows that are exported early on began before the run did. With an interface too, they are the lesser part of its traffic.
    pub fn reach_back(&self, since: i64) {
        if self.orphaned.is_empty() {
            let _ = self.observed.fetch_update(|own| (since < own.from).then_some(Interval { from: since, ..own }));
        }
    }

    pub fn end_input(&self, time: i64) {
        self.control.handle.set_end_of_input(time);
        self.observed.store(Interval { to: time, ..self.observed.load() });
    }

    /// The pressure is the budget's or the worker's own, whichever is more.
    pub fn weigh(&self, frames: &[Frame], clock: InputClock, own_pressure: u64, runs: &mut Vec<Run>) {
        runs.clear();
        match &self.shedder {
            Some(shedder) => shedder.lock().unpoisoned().weigh(frames, clock, runs),
            None => runs.push(Run { end: frames.len(), pressure: 1 }),
        }
        // The frames may have waited a while, and it is the wall clock that ends an episode.
        if runs.iter().any(|run| run.pressure > 1) {
            self.control.overload.note(Cause::Budget, Interval::closing(self.wall.now()));
        }
        runs.iter_mut().for_each(|run| run.pressure = run.pressure.max(own_pressure));
    }

    pub fn is_count_reached(&self) -> bool {
        self.remaining.as_ref().is_some_and(|remaining| remaining.load(SeqCst) == 0)
    }

    /// The frames that `--count` still has room for.
    pub fn within_count<'f>(&self, frames: &'f [Frame]) -> &'f [Frame] {
        let Some(remaining) = &self.remaining else { return frames };
        let offered = frames.len() as u64;
        let (Ok(left) | Err(left)) = remaining.fetch_update(SeqCst, SeqCst, |left| Some(left.saturating_sub(offered)));
        if left <= offered {
            self.control.handle.request_stop();
        }
        &frames[..left.min(offered) as usize]
    }
}
