//! Runs plans over live interfaces, one after another as they are reloaded.
//!
//! To change plans the workers send their partials upward and pause, while the kernel's rings go on
//! filling. The shards' state is then written out, and read back into the stages that have not changed.
//! The same is done when the clock is set back, except that every window closes first.
//!
//! A checkpoint begins with the same pause, which leaves no row on its way between two stages. The workers
//! then go on at once, and each shard copies its state before it takes their next message.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use super::interfaces::Interfaces;
use super::shared::{Command, LiveShared};
use super::supervisor::{StopReason, Supervisor};
use super::worker::LiveWorker;
use crate::capture::CaptureSocket;
use crate::exec::{Destination, ExecContext, SavedState, Shard, Work};
use crate::metrics::{Stats, Ticker};
use crate::runtime::checkpoints::Checkpoints;
use crate::runtime::output::{Merger, Sinks, finish_run};
use crate::runtime::rings::{Idle, Outbox, Rings};
use crate::runtime::settings::Settings;
use crate::runtime::state::{RunContext, join_all};
use crate::sql::physical::{Plan, Role, Stage};
use crate::types::time::{END, Interval, START};

/// The state machines of one plan, which run in stints from one pause to the next.
struct PlanInstance<'a> {
    crew: &'a LiveShared<'a>,
    plan: &'a Plan,
    context: ExecContext,
    workers: &'a mut [LiveWorker],
    shards: Vec<Shard<'a>>,
    merger: Merger<'a>,
    /// Only where the plan has something to put in one.
    checkpoints: Option<&'a Checkpoints>,
}

/// The sockets that are no interface's, each with whether it is of exports.
pub type OtherSockets = Vec<(Box<dyn CaptureSocket>, bool)>;

/// What a live run has opened.
pub struct Live {
    pub interfaces: Interfaces,
    pub others: OtherSockets,
    pub checkpoints: Option<Checkpoints>,
}

/// `reload` is given the present plan, and gives the next, or `None` to keep it.
pub fn run_live(
    mut plan: Plan,
    Live { mut interfaces, others, mut checkpoints }: Live,
    reload: impl Fn(&Plan) -> Option<Plan>,
    settings: &Settings,
    mut sinks: Sinks,
    control: &RunContext,
) -> Stats {
    control.metrics.watch();
    control.metrics.edit(|stats| stats.is_live = true);
    let crew = LiveShared::new(settings, control, interfaces.len(), interfaces.are_steered(), sinks.feed());
    // Each of the others is read by one worker, which so has all of its exporters' templates.
    let mut others: Vec<_> = others.into_iter().map(|(socket, is_of_exports)| (Some(socket), is_of_exports)).collect();
    let worker = |number: usize| {
        let share = |(at, (socket, is_of_exports)): (usize, &mut (Option<_>, bool))| {
            (socket.take_if(|_| at % settings.workers() == number), *is_of_exports)
        };
        LiveWorker::new(
            number,
            interfaces.deal().map(|socket| (socket, false)).chain(others.iter_mut().enumerate().map(share)),
            &crew,
        )
    };
    let mut workers: Vec<_> = (0..settings.workers()).map(worker).collect();
    let mut supervisor = Supervisor::new(&crew, interfaces);
    let found = checkpoints.as_mut().and_then(|checkpoints| checkpoints.found.take());
    if (sinks.alerting.desk.has_inherited() && found.is_none()) || plan.tier == Role::Sensor {
        crew.outages.push(Interval { from: START, to: crew.wall.now() + 1 });
    }
    let mut saved: Option<Vec<SavedState>> = found.map(|found| found.resumed(crew.wall.now()));
    loop {
        let context = settings.context(&plan, true);
        let mut shards: Vec<_> = (0..settings.workers()).map(|number| Shard::new(&plan, number, &context)).collect();
        let now = crew.wall.windows_time();
        if let Some(saved) = saved.take() {
            Shard::restore(&mut shards, &saved, now);
        }
        let merger = Merger::new(&plan, &context, &mut sinks, control, now).lagging(settings.live_lag_ns());
        let checkpoints = checkpoints.as_ref().filter(|_| plan.stages.iter().any(Stage::is_lasting));
        let mut shift =
            PlanInstance { crew: &crew, plan: &plan, context, workers: &mut workers, shards, merger, checkpoints };
        let turn = shift.work(&mut supervisor, &reload);
        if matches!(turn, StopReason::End) || control.handle.failure().is_some() {
            break;
        }
        saved = Some(shift.shards.into_iter().flat_map(Shard::save).collect());
        drop(shift.merger);
        if let StopReason::Reload(next) = turn {
            plan = *next;
            supervisor.adopt(&plan);
        } else {
            crew.start_over();
        }
    }
    finish_run(sinks, settings, control)
}

impl PlanInstance<'_> {
    /// Goes on through checkpoints, until the plan's state must be written out or the run is over.
    fn work(&mut self, supervisor: &mut Supervisor, reload: &impl Fn(&Plan) -> Option<Plan>) -> StopReason {
        let (crew, plan, checkpoints, mut is_checkpoint) = (self.crew, self.plan, self.checkpoints, false);
        loop {
            let due = checkpoints.map_or(END, |checkpoints| checkpoints.next_after(crew.wall.now()));
            let turn = self.stint(Command::Capture, is_checkpoint, |rings| {
                let turn = supervisor.watch(plan, rings, due, || reload(plan));
                // The last checkpoint must have the open windows before they are flushed.
                let is_last = matches!(turn, StopReason::End) && checkpoints.is_some();
                crew.order.store(if is_last { Command::Drain } else { turn.order() });
                turn
            });
            match turn {
                _ if crew.control.handle.failure().is_some() => return StopReason::End,
                StopReason::Checkpoint => is_checkpoint = true,
                StopReason::End if checkpoints.is_some() => {
                    return self.stint(Command::Stop, true, |_| StopReason::End);
                }
                turn => return turn,
            }
        }
    }

    /// Runs all the threads until `watch` has given them another order, and they have carried it out.
    fn stint(&mut self, order: Command, is_checkpoint: bool, watch: impl FnOnce(&Rings) -> StopReason) -> StopReason {
        let PlanInstance { crew, plan, checkpoints, .. } = *self;
        let (settings, control, context, merger) = (crew.settings, crew.control, &self.context, &mut self.merger);
        let (rings, idles, merger_idle) = Rings::new(settings.workers());
        let observed = crew.observed.load();
        let observed = Interval {
            to: self
                .workers
                .iter()
                .map(LiveWorker::reached)
                .min()
                .unwrap_or(START)
                .clamp(observed.from, observed.to.max(observed.from)),
            ..observed
        };
        crew.order.store(order);
        thread::scope(|scope| {
            let (rings, (copies, copied)) = (&rings, mpsc::channel());
            let mut threads =
                vec![control.handle.spawn(scope, "output".into(), move || merger.run(rings, merger_idle))];
            for (number, ((worker, shard), idle)) in
                self.workers.iter_mut().zip(&mut self.shards).zip(idles).enumerate()
            {
                let copies = is_checkpoint.then(|| copies.clone());
                threads.push(control.handle.spawn(scope, format!("shard-{number}"), move || {
                    if let Some(copies) = copies {
                        shard.resume();
                        let _ = copies.send(shard.snapshot(|stage| plan.stages[stage].is_lasting()));
                    }
                    run_shard(shard, number, rings, idle, (crew, plan));
                }));
                threads.push(control.handle.spawn(scope, format!("worker-{number}"), move || {
                    control.handle.pin(settings.cores[number]);
                    worker.run(crew, plan, context, rings);
                }));
            }
            drop(copies);
            if let Some(checkpoints) = checkpoints.filter(|_| is_checkpoint) {
                crew.is_writing_checkpoint.store(true, SeqCst);
                let write = move || {
                    checkpoints.write(copied, settings.seed, observed, control);
                    crew.is_writing_checkpoint.store(false, SeqCst);
                };
                threads.push(control.handle.spawn(scope, "checkpoint".into(), write));
            }
            let turn = watch(rings);
            while !control.handle.take_ending() {
                control.tick();
            }
            rings.wake_all();
            join_all(threads);
            turn
        })
    }
}

fn run_shard(shard: &mut Shard, number: usize, rings: &Rings, mut idle: Idle, (crew, plan): (&LiveShared, &Plan)) {
    let (mut outbox, mut pace) = (Outbox::new(rings), Ticker::new());
    outbox.dock.meter = crew.settings.meter(plan);
    while crew.control.handle.failure().is_none() {
        if pace.is_due(&crew.control.metrics) {
            crew.control.metrics.note_shard_alive(number);
            crew.control.metrics.post_costs(&mut outbox.dock.meter.costs, false);
        }
        let began = Instant::now();
        let Round { has_room, is_done, is_busy } = shard_round(shard, number, rings, &mut outbox);
        crew.shard_efforts[number].fetch_add(began.elapsed().as_nanos() as u64, SeqCst);
        crew.control.note_relief(shard.take_relief(), || crew.wall.now());
        outbox.dock.meter.turn_to(Work::Waiting);
        match (is_done, is_busy) {
            (true, _) => return,
            (_, true) => idle.reset(),
            _ => idle.wait(!has_room),
        }
    }
}

pub struct Round {
    has_room: bool,
    pub is_done: bool,
    is_busy: bool,
}

/// Empties a shard's ring, and lets it do a batch's worth if what it has sent has gone.
pub fn shard_round(shard: &mut Shard, number: usize, rings: &Rings, outbox: &mut Outbox) -> Round {
    let has_received = rings.receive(Destination::Shard(number), |message| shard.receive(message, &mut outbox.dock));
    let has_room = outbox.flush();
    let is_done = has_room && shard.is_done();
    Round { has_room, is_done, is_busy: (has_room && !is_done && shard.step(&mut outbox.dock)) || has_received }
}
