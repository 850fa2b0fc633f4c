//! Runs plans over live interfaces, one after another as they are reloaded.
//!
//! To change plans the workers send their partials upward and pause, while the kernel's rings go on
//! filling. The shards' state is then written out, and read back into the stages that have not changed.
//! The same is done when the clock is set back, except that every window closes first.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::control::join_all;
use super::crew::{Crew, Order};
use super::episodes::Cause;
use super::live_worker::LiveWorker;
use super::merger::Merger;
use super::refund::Refund;
use super::rings::{Idle, Outbox, Rings};
use super::spreader::Spreader;
use super::wall_clock::Step;
use super::{Control, Interfaces, Partitioning, Settings, Sinks, Stats, cores};
use crate::capture::{BLOCK_TIMEOUT, Screen, Steering};
use crate::data::time::{END, Interval, SECOND, START};
use crate::exec::{Destination, Saved, Shard};
use crate::output::say;
use crate::plan::Plan;

/// The interfaces are checked at least this often, and more often if windows would have to wait for it.
const LONGEST_CHECK_NS: i64 = SECOND / 2;

/// An automatic run relieves no worker that has fewer frames a second than this.
const LEAST_SPILLED_RATE: f64 = 50_000.0;

/// The thread that watches the interfaces, the clock and the signals, and gives the orders.
struct Supervisor<'a> {
    crew: &'a Crew<'a>,
    interfaces: Interfaces,
    deadline: Option<Duration>,
    /// When the interfaces were last checked, by either clock.
    checked: (i64, Instant),
    steps: u64,
    spreader: Spreader,
    refund: Refund,
    /// Operators may leave some in the state's folder at any time.
    takes_requests: bool,
}

/// `reload` is given the present plan, and gives the next, or `None` to keep it.
pub fn run_live(
    mut plan: Plan,
    mut interfaces: Interfaces,
    reload: impl Fn(&Plan) -> Option<Plan>,
    settings: &Settings,
    mut sinks: Sinks,
    control: &Control,
) -> Stats {
    let crew = Crew::new(settings, control, interfaces.len(), interfaces.are_steered());
    let mut workers: Vec<_> = (0..settings.workers()).map(|n| LiveWorker::new(n, interfaces.deal(), &crew)).collect();
    let deadline = settings.duration_ns.map(|ns| control.elapsed() + Duration::from_nanos(ns as u64));
    let spreader = Spreader::new(settings.workers());
    let checked = (crew.wall.now(), Instant::now());
    let mut supervisor = Supervisor {
        crew: &crew,
        interfaces,
        deadline,
        checked,
        steps: 0,
        spreader,
        refund: Refund::default(),
        takes_requests: sinks.alerting.desk.has_store(),
    };
    if sinks.alerting.desk.has_inherited() {
        crew.outages.push(Interval { from: START, to: crew.wall.now() + 1 });
    }
    let mut stats = Stats::new();
    let mut saved: Option<Vec<Saved>> = None;
    loop {
        let context = settings.context(&plan, true);
        let mut shards: Vec<Shard> =
            (0..settings.workers()).map(|number| Shard::new(&plan, number, &context)).collect();
        if let Some(saved) = saved.take() {
            Shard::restore(&mut shards, &saved, crew.wall.now());
        }
        let (rings, idles, merger_idle) = Rings::new(settings.workers());
        crew.order.store(Order::Capture);
        let next = thread::scope(|scope| {
            let (plan, context, rings, crew) = (&plan, &context, &rings, &crew);
            let merger = Merger::new(plan, context, &mut sinks, control);
            let mut threads =
                vec![control.spawn(scope, "output".into(), || merger.run(rings, merger_idle, crew.wall.now()))];
            for (number, ((worker, shard), idle)) in workers.iter_mut().zip(&mut shards).zip(idles).enumerate() {
                let run_shard = move || run_shard(shard, number, rings, idle, crew);
                threads.push(control.spawn(scope, format!("shard-{number}"), run_shard));
                threads.push(control.spawn(scope, format!("worker-{number}"), move || {
                    cores::pin(settings.cores[number]);
                    worker.run(crew, plan, context, rings);
                }));
            }
            let (order, next) = supervisor.watch(rings, || reload(plan));
            crew.order.store(order);
            while !control.take_ending() {
                control.tick();
            }
            rings.wake_all();
            join_all(threads);
            next
        });
        workers.iter_mut().zip(&shards).for_each(|(worker, shard)| worker.tally.note_shard(shard));
        if crew.order.load() == Order::Stop || control.failure().is_some() {
            break;
        }
        saved = Some(shards.into_iter().flat_map(Shard::save).collect());
        if let Some(next) = next {
            plan = next;
            supervisor.interfaces.screen(settings.screen(&plan));
            let spills = supervisor.interfaces.steering().spills.clone();
            supervisor.interfaces.steer(Steering { spills, ..Settings::steering(&plan) });
            stats.plan_version += 1;
            say(format_args!("reloaded the queries, as version {}", stats.plan_version));
        } else {
            crew.start_over();
            control.set_end_of_input(END);
            crew.outages.push(Interval { from: START, to: crew.wall.now() + 1 });
        }
    }
    stats.partitioning = supervisor.partitioning();
    (stats.interfaces, stats.clock_steps) = (supervisor.interfaces.into_stats(), supervisor.steps);
    stats.finish(&plan, workers.into_iter().map(|worker| worker.tally).collect(), sinks, settings, control);
    stats
}

impl Supervisor<'_> {
    /// Watches over the capture until the workers need a new order. A pause comes with the next plan.
    fn watch(&mut self, rings: &Rings, reload: impl Fn() -> Option<Plan>) -> (Order, Option<Plan>) {
        let (crew, control) = (self.crew, self.crew.control);
        let period = Duration::from_nanos((crew.settings.lateness_ns / 4).min(LONGEST_CHECK_NS) as u64);
        loop {
            let is_over = control.is_stop_requested()
                || control.failure().is_some()
                || self.deadline.is_some_and(|end| control.elapsed() >= end);
            // Read before the steps are, so that none can lie between.
            let now = crew.wall.now();
            if let Some(step) = self.note_steps() {
                crew.end_input(step.from);
                return (Order::StartOver, None);
            }
            if is_over || self.checked.1.elapsed() >= period {
                self.interfaces.check(crew, self.checked.0);
                crew.vouched.store(now, SeqCst);
                if !is_over {
                    self.spread();
                }
                self.checked = (now, Instant::now());
            }
            if is_over {
                crew.end_input(now);
                return (Order::Stop, None);
            }
            if let Some(next) = control.take_reload_request().then(&reload).flatten() {
                self.widen_for(&next);
                return (Order::Pause, Some(next));
            }
            control.episodes.pass(now);
            if self.takes_requests || !control.episodes.notices.is_empty() {
                rings.wake(Destination::Output);
            }
            self.refund.consider(&crew.settings.account);
            control.tick();
        }
    }

    /// The next plan must not be left with frames that were cut or turned away for this one, so all come whole for a moment.
    fn widen_for(&mut self, next: &Plan) {
        if *self.interfaces.present_screen() != self.crew.settings.screen(next)
            && self.interfaces.screen(Screen::default())
        {
            thread::sleep(3 * BLOCK_TIMEOUT);
        }
    }

    /// Evens out the workers' loads since the last check.
    fn spread(&mut self) {
        let least_frames = match self.crew.settings.live_partitioning() {
            Partitioning::Auto => LEAST_SPILLED_RATE * self.checked.1.elapsed().as_secs_f64(),
            Partitioning::PartialKey => 0.0,
            Partitioning::Key | Partitioning::RoundRobin => return,
        };
        let counts = self.crew.loads.iter().map(|load| load.load(SeqCst)).collect();
        let spills = self.spreader.judge(counts, least_frames).to_vec();
        self.interfaces.steer(Steering { spills, ..*self.interfaces.steering() });
    }

    fn partitioning(&self) -> &'static str {
        match self.crew.settings.live_partitioning() {
            _ if !self.interfaces.are_steered() => "source",
            Partitioning::Auto if self.interfaces.steering().spills.is_empty() => Partitioning::Key.name(),
            Partitioning::Auto => Partitioning::PartialKey.name(),
            asked => asked.name(),
        }
    }

    /// Reports the clock's steps, and gives the first that went back.
    fn note_steps(&mut self) -> Option<Step> {
        let steps = self.crew.wall.take_steps();
        for &Step { from, to } in &steps {
            let (seconds, way) = ((to - from).abs() as f64 / SECOND as f64, if to < from { "back" } else { "forward" });
            say(format_args!(
                "warning: the clock was stepped {way} by {seconds:.1} s, so the windows around now are partial"
            ));
            self.steps += 1;
            if from < to {
                self.crew.outages.push(Interval { from, to: to + 1 });
            }
        }
        steps.into_iter().find(|step| step.to < step.from)
    }
}

fn run_shard(shard: &mut Shard, number: usize, rings: &Rings, mut idle: Idle, crew: &Crew) {
    let mut outbox = Outbox::new(rings);
    while crew.control.failure().is_none() {
        let began = Instant::now();
        let has_received =
            rings.receive(Destination::Shard(number), |message| shard.receive(message, &mut outbox.dock));
        let has_room = outbox.flush();
        let is_done = has_room && shard.is_done();
        let is_busy = (has_room && !is_done && shard.step(&mut outbox.dock)) || has_received;
        crew.shard_efforts[number].fetch_add(began.elapsed().as_nanos() as u64, SeqCst);
        if shard.take_summarised() {
            crew.control.episodes.note(Cause::Memory, Interval::closing(crew.wall.now()));
        }
        match (is_done, is_busy) {
            (true, _) => return,
            (_, true) => idle.reset(),
            _ => idle.wait(!has_room),
        }
    }
}
