//! Runs plans over live interfaces, one after another as they are reloaded.
//!
//! To change plans the workers send their partials upward and pause, while the kernel's rings go on
//! filling. The shards' state is then written out, and read back into the stages that have not changed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::budget::Shedder;
use super::control::join_all;
use super::live_worker::{CAPTURE, Crew, LiveWorker, PAUSE, STOP, wall_clock};
use super::merger::Merger;
use super::rings::{Idle, Outbox, Rings};
use super::{Control, Settings, Sinks, Stats, cores};
use crate::capture::{OpenError, Opener, Socket};
use crate::exec::{Destination, Saved, Shard};
use crate::output::say;
use crate::plan::Plan;

/// How often an interface that has gone is looked for.
const INTERFACE_CHECK: Duration = Duration::from_millis(500);

struct Interface {
    name: String,
    /// Until the workers take them.
    sockets: Vec<Box<dyn Socket>>,
}

/// The open interfaces, and the means to open them again.
pub struct Capture {
    opener: Opener,
    interfaces: Vec<Interface>,
}

impl Capture {
    /// The error comes with the name of its interface.
    pub fn open(opener: Opener, names: &[String]) -> Result<Capture, (String, OpenError)> {
        let open = |name: &String| {
            Ok(Interface { name: name.clone(), sockets: opener.open(name).map_err(|error| (name.clone(), error))? })
        };
        let interfaces = names.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Capture { opener, interfaces })
    }

    fn reopen_orphaned(&self, crew: &Crew) {
        for (number, interface) in self.interfaces.iter().enumerate() {
            // One that cannot be opened yet, because it is still gone or down, is tried again later.
            if crew.orphaned[number].load(SeqCst)
                && let Ok(sockets) = self.opener.open(&interface.name)
            {
                crew.orphaned[number].store(false, SeqCst);
                crew.replacements.iter().zip(sockets).for_each(|(queue, socket)| queue.push((number, socket)));
                say(format_args!("{} was made anew, and is being captured again", interface.name));
            }
        }
    }
}

/// `reload` is given the present plan, and gives the next, or `None` to keep it.
pub fn run_live(
    mut plan: Plan,
    mut capture: Capture,
    reload: impl Fn(&Plan) -> Option<Plan>,
    settings: &Settings,
    mut sinks: Sinks,
    control: &Control,
) -> Stats {
    let crew = Crew {
        settings,
        control,
        order: AtomicU8::new(CAPTURE),
        shedder: settings.budget.map(|budget| Mutex::new(Shedder::new(budget))),
        remaining: settings.count.map(AtomicU64::new),
        orphaned: capture.interfaces.iter().map(|_| Default::default()).collect(),
        replacements: settings.cores.iter().map(|_| Default::default()).collect(),
    };
    let worker = |number| {
        let own = |interface: &mut Interface| {
            (interface.name.clone(), (!interface.sockets.is_empty()).then(|| interface.sockets.remove(0)))
        };
        LiveWorker::new(number, capture.interfaces.iter_mut().map(own))
    };
    let mut workers: Vec<LiveWorker> = (0..settings.workers()).map(worker).collect();
    let deadline = settings.duration_ns.map(|ns| control.elapsed() + Duration::from_nanos(ns as u64));
    let mut stats = Stats::new();
    let mut saved: Option<Vec<Saved>> = None;
    loop {
        let context = settings.context(&plan, true);
        let mut shards: Vec<Shard> =
            (0..settings.workers()).map(|number| Shard::new(&plan, number, &context)).collect();
        if let Some(saved) = saved.take() {
            Shard::restore(&mut shards, &saved, wall_clock());
        }
        let (rings, idles, merger_idle) = Rings::new(settings.workers());
        crew.order.store(CAPTURE, SeqCst);
        let next =
            thread::scope(|scope| {
                let (plan, context, rings, crew) = (&plan, &context, &rings, &crew);
                let merger = Merger::new(plan, context, &mut sinks, control);
                let mut threads = vec![control.spawn(scope, "output".into(), || merger.run(rings, merger_idle))];
                for (number, ((worker, shard), idle)) in workers.iter_mut().zip(&mut shards).zip(idles).enumerate() {
                    threads.push(control.spawn(scope, format!("shard-{number}"), move || {
                        run_shard(shard, number, rings, idle, control)
                    }));
                    threads.push(control.spawn(scope, format!("worker-{number}"), move || {
                        cores::pin(settings.cores[number]);
                        worker.run(crew, plan, context, rings);
                    }));
                }
                let next = supervise(crew, &capture, deadline, || reload(plan));
                while !control.take_ending() {
                    control.tick();
                }
                rings.wake_all();
                join_all(threads);
                next.filter(|_| control.failure().is_none())
            });
        workers.iter_mut().zip(&shards).for_each(|(worker, shard)| worker.tally.discarded_rows += shard.discarded_rows);
        let Some(next) = next else { break };
        saved = Some(shards.into_iter().flat_map(Shard::save).collect());
        plan = next;
        stats.plan_version += 1;
        say(format_args!("reloaded the queries, as version {}", stats.plan_version));
    }
    stats.finish(&plan, workers.into_iter().map(|worker| worker.tally).collect(), sinks, settings, control);
    stats
}

/// Watches over the capture until it must stop, or until there is a next plan.
fn supervise(
    crew: &Crew,
    capture: &Capture,
    deadline: Option<Duration>,
    reload: impl Fn() -> Option<Plan>,
) -> Option<Plan> {
    let (control, mut checked) = (crew.control, Instant::now());
    while !control.is_stop_requested()
        && control.failure().is_none()
        && deadline.is_none_or(|end| control.elapsed() < end)
    {
        if control.take_reload_request()
            && let Some(next) = reload()
        {
            crew.order.store(PAUSE, SeqCst);
            return Some(next);
        }
        if checked.elapsed() > INTERFACE_CHECK {
            capture.reopen_orphaned(crew);
            checked = Instant::now();
        }
        control.tick();
    }
    control.set_end_of_input(wall_clock());
    crew.order.store(STOP, SeqCst);
    None
}

fn run_shard(shard: &mut Shard, number: usize, rings: &Rings, mut idle: Idle, control: &Control) {
    let (mut outbox, mut has_warned) = (Outbox::new(rings), false);
    while control.failure().is_none() {
        if shard.discarded_rows > 0 && !std::mem::replace(&mut has_warned, true) {
            say(format_args!("warning: the queries' state is over --memory, so shard {number} is refusing new groups"));
        }
        let has_received = rings.receive(Destination::Shard(number), |message| shard.receive(message, &outbox.dock));
        let has_room = outbox.flush();
        if has_room && shard.is_done() {
            return;
        }
        if (has_room && shard.step(&mut outbox.dock)) || has_received { idle.reset() } else { idle.wait(!has_room) }
    }
}
