//! The live workers, rings, shards, shedder, merger and alerts on one thread and in virtual time. A seed chooses the traffic,
//! the stalls, the clock's steps, the reloads and the receiver's outages. `WIREQL_SEEDS=7..8` replays one.

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use super::harness;
use crate::alert::{AlertTracker, MessageStyle, Syslog};
use crate::capture::{CaptureSocket, FrameConsumer, SocketCounters};
use crate::exec::{Destination, SavedState, Shard};
use crate::metrics::{Stats, Ticker};
use crate::packet::{CaptureRecord, Frame, LinkType};
use crate::runtime::live::{Command, LiveShared, LiveWorker, VIRTUAL, shard_round};
use crate::runtime::output::{ActionMode, AlertDispatcher, Merger, Sinks, finish_run};
use crate::runtime::rings::{Outbox, Rings};
use crate::runtime::settings::{Budget, Settings};
use crate::runtime::state::RunContext;
use crate::sink::{LogFile, OutputFormat, WhenFull};
use crate::sql::physical::Plan;
use crate::types::hash;
use crate::types::time::{MILLISECOND, SECOND};

const WORKERS: usize = 3;
const TICK_NS: i64 = 20 * MILLISECOND;
const TICKS: u64 = 2500;
const KERNEL_FRAMES: usize = 400;
const FLOODER: u8 = 200;
/// The alert's threshold and its wait, as in the queries.
const FLOOD_PACKETS: u64 = 300;
const CLEAR_SECONDS: i64 = 3;

const QUERIES: &str = "QUERY total: SELECT time, count(*) AS n FROM IP GROUP BY time WITH FILL;
    QUERY sources: SELECT time, srcIP, count(*) AS n FROM IP GROUP BY time, srcIP;
    QUERY pairs: SELECT a.time, a.srcIP, a.n + b.n AS n FROM sources a JOIN sources b ON a.time = b.time + 1 AND a.srcIP = b.srcIP;
    ALERT flood (key = (srcIP), clear = 3s): SELECT time, srcIP, n FROM sources WHERE n > 300;";
const RELOADED: &str = "QUERY other: SELECT time, destIP FROM IP GROUP BY time, destIP HAVING false";

/// The frames that wait in one worker's ring in the kernel, each a time and a source; and those that found it full.
type Ring = (VecDeque<(i64, u8)>, u64);

#[derive(Clone, Default)]
struct Kernel(Arc<Mutex<Ring>>);

impl CaptureSocket for Kernel {
    fn descriptors(&self) -> Vec<std::os::fd::RawFd> {
        Vec::new()
    }

    fn read(&mut self, take: FrameConsumer) -> bool {
        let (waiting, mut buffer, mut frames) = (&mut self.0.lock().unwrap().0, Vec::new(), Vec::new());
        for (time, source) in waiting.drain(..waiting.len().min(64)) {
            let start = buffer.len() as u32;
            buffer.extend([0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 127, 0, 0, source, 127, 0, 0, 1]);
            Frame::decode(
                CaptureRecord { time, start, caplen: 20, len: 20, link: LinkType::from_number(101), interface: 0 },
                &buffer,
                &mut frames,
            );
        }
        if !buffer.is_empty() {
            take(&mut frames, &buffer, &[]);
        }
        !buffer.is_empty()
    }

    fn take_counts(&mut self) -> SocketCounters {
        SocketCounters { arrived: 0, dropped: std::mem::take(&mut self.0.lock().unwrap().1) }
    }

    fn fill(&self) -> f64 {
        self.0.lock().unwrap().0.len() as f64 / KERNEL_FRAMES as f64
    }

    fn is_orphaned(&self) -> bool {
        false
    }

    fn close_intake(&mut self) {}
}

/// All that is not wireql.
struct World<'a> {
    draws: u64,
    /// One bit for each kind of fault.
    faults: u64,
    tick: u64,
    now: i64,
    kernels: [Kernel; WORKERS],
    /// The tick until which each worker, then each shard, and then the output does nothing.
    stalls: [u64; 2 * WORKERS + 1],
    flood_until: u64,
    /// The packets of each second and source.
    truth: BTreeMap<(i64, u8), u64>,
    receiver: (&'a Path, Option<UnixDatagram>),
    received: Vec<Value>,
}

const STALLS: u64 = 1;
const STEPS: u64 = 2;
const RELOADS: u64 = 4;
const BUDGET: u64 = 8;
const OUTAGES: u64 = 16;

impl World<'_> {
    fn below(&mut self, bound: u64) -> u64 {
        self.draws += 1;
        hash::bucket(hash::stir(hash::start(self.draws), 1), bound as usize) as u64
    }

    fn strikes(&mut self, fault: u64, one_in: u64) -> bool {
        self.faults & fault != 0 && self.below(one_in) == 0
    }

    fn pass_time(&mut self) {
        self.tick += 1;
        if self.strikes(STEPS, 700) {
            // A step back goes to seconds that have not been, so that each has one true count.
            let earliest = self.truth.keys().next().map_or(self.now, |(second, _)| second * SECOND).min(self.now);
            self.now = if self.below(2) == 0 {
                self.now + (1 + self.below(20) as i64) * SECOND
            } else {
                earliest - 1000 * SECOND
            };
        }
        if self.below(400) == 0 {
            self.flood_until = self.tick + self.below(400);
        }
        for at in 0..if self.tick > TICKS {
            0
        } else if self.tick < self.flood_until {
            20
        } else {
            8
        } {
            let (time, source) = (self.now + at * TICK_NS / 20, if at < 8 { self.below(60) as u8 } else { FLOODER });
            *self.truth.entry((time / SECOND, source)).or_default() += 1;
            // Steering is only for speed, so here it is at random.
            let worker = self.below(WORKERS as u64) as usize;
            let (waiting, dropped) = &mut *self.kernels[worker].0.lock().unwrap();
            if waiting.len() < KERNEL_FRAMES { waiting.push_back((time, source)) } else { *dropped += 1 }
        }
        self.now += TICK_NS;
        VIRTUAL.set(Some([self.now, self.tick as i64 * TICK_NS]));
        if self.strikes(STALLS, 200) {
            self.stalls[self.below(self.stalls.len() as u64) as usize] = self.tick + self.below(500);
        }
        self.listen();
        if self.strikes(OUTAGES, 300) {
            let was_there = std::fs::remove_file(self.receiver.0).is_ok();
            self.receiver.1 = (!was_there).then(|| self.bind());
        }
    }

    fn bind(&self) -> UnixDatagram {
        let socket = UnixDatagram::bind(self.receiver.0).unwrap();
        socket.set_nonblocking(true).map(|()| socket).unwrap()
    }

    fn listen(&mut self) {
        let mut buffer = [0; 4096];
        while let Some(length) = self.receiver.1.as_ref().and_then(|socket| socket.recv(&mut buffer).ok()) {
            let start = buffer.iter().position(|&byte| byte == b'{').unwrap();
            self.received.push(serde_json::from_slice(&buffer[start..length]).unwrap());
        }
    }

    fn runs(&self, thread: usize) -> bool {
        self.stalls[thread] <= self.tick
    }
}

/// Runs one plan as `run_live` does, but for taking its threads in turn. Gives the order that ended it, and its state.
fn shift(
    world: &mut World,
    crew: &LiveShared,
    plan: &Plan,
    workers: &mut [LiveWorker],
    sinks: &mut Sinks,
    saved: Option<Vec<SavedState>>,
) -> (Command, Vec<SavedState>) {
    let (context, (rings, ..)) = (crew.settings.context(plan, true), Rings::new(WORKERS));
    let mut shards = Vec::from_iter((0..WORKERS).map(|number| Shard::new(plan, number, &context)));
    let now = crew.wall.windows_time();
    saved.into_iter().for_each(|saved| Shard::restore(&mut shards, &saved, now));
    let (mut merger, mut pace) = (Merger::new(plan, &context, sinks, crew.control, now), Ticker::new());
    let mut pipelines =
        Vec::from_iter(workers.iter_mut().map(|worker| (worker.begin(crew, plan, &context, &rings), false)));
    let (mut outboxes, mut order) = ([(); WORKERS].map(|()| Outbox::new(&rings)), Command::Capture);
    let mut are_done = [false; 2 * WORKERS];
    while are_done.contains(&false) || !merger.is_done() {
        world.pass_time();
        assert!(world.tick < 4 * TICKS, "it is stuck");
        if order == Command::Capture {
            let (now, is_read) = (crew.wall.now(), world.kernels.iter().all(|kernel| kernel.fill() == 0.0));
            if let Some(step) = crew.note_steps() {
                crew.end_input(step.from);
                order = Command::StartOver;
            } else if world.tick > TICKS && is_read && world.stalls.iter().all(|&until| until + 2 < world.tick) {
                crew.end_input(now);
                order = Command::Stop;
            } else {
                crew.vouched.store(now, SeqCst);
                order = if world.strikes(RELOADS, 300) { Command::Pause } else { order };
            }
        }
        for (at, (worker, (pipeline, has_ended))) in workers.iter_mut().zip(&mut pipelines).enumerate() {
            if !world.runs(at) || are_done[at] || (order == Command::Capture && crew.wall.read().is_set_back) {
                continue;
            } else if order == Command::Capture {
                worker.round(pipeline, Duration::ZERO);
                assert!(pipeline.outbox.fill() < 8.0, "its backlog has no bound");
                continue;
            } else if !std::mem::replace(has_ended, true) {
                worker.end(pipeline, order);
            }
            are_done[at] = pipeline.send_last();
            if are_done[at] {
                worker.account_for(pipeline);
            }
        }
        for (at, (shard, outbox)) in
            shards.iter_mut().zip(&mut outboxes).enumerate().filter(|(at, _)| world.runs(WORKERS + at))
        {
            (0..40).for_each(|_| are_done[WORKERS + at] = shard_round(shard, at, &rings, outbox).is_done);
        }
        if world.runs(2 * WORKERS) {
            rings.receive(Destination::Output, |message| merger.receive(message, &rings.spares));
            merger.tend(&rings.spares, &mut pace);
        }
    }
    merger.post();
    (order, shards.into_iter().flat_map(Shard::save).collect())
}

struct Outcome {
    rows: Vec<Value>,
    events: Vec<Value>,
    stats: Stats,
}

fn simulate(seed: u64) -> Outcome {
    let (folder, faults, now) = (tempfile::tempdir().unwrap(), seed % 32, 1_700_000_040 * SECOND);
    let path = |name: &str| folder.path().join(name);
    let (kernels, stalls, truth, received) = Default::default();
    let socket = path("syslog");
    let mut world = World {
        draws: seed << 32,
        faults,
        tick: 0,
        now,
        kernels,
        stalls,
        flood_until: 0,
        truth,
        receiver: (&socket, None),
        received,
    };
    world.receiver.1 = Some(world.bind());
    VIRTUAL.set(Some([now, 0]));
    hash::FIXED_SEED.set(Some(seed));
    let budget = (faults & BUDGET != 0).then_some(Budget::PacketsPerSecond(600.0));
    let settings = Settings { batch_rows: 1, table_groups: 4, budget, seed, ..harness::settings(WORKERS) };
    let control = RunContext::new(&settings);
    let receiver = format!("unix://{}?body=json", socket.display()).parse().unwrap();
    let syslog = Syslog::connect(
        &[receiver],
        MessageStyle::new(syslog_fmt::Facility::Local0, 1),
        WhenFull::Refuse,
        None,
        1 << 20,
    )
    .unwrap();
    let [rows, events] =
        ["rows", "events"].map(|name| LogFile::open(&path(name), String::new(), Default::default()).ok());
    let alerting =
        AlertDispatcher::new(AlertTracker::default(), (syslog, ActionMode::Off), None, events, WhenFull::Wait).unwrap();
    let mut sinks = Sinks::new(OutputFormat::JsonLines, alerting, rows, None, WhenFull::Wait, control.clone()).unwrap();
    let plans = [QUERIES.into(), format!("{QUERIES}{RELOADED}")].map(|text| super::harness::compile(&text).unwrap());

    let crew = LiveShared::new(&settings, &control, 1, false, None);
    let worker =
        |at: usize| LiveWorker::new(at, [(Some(Box::new(world.kernels[at].clone()) as _), false)].into_iter(), &crew);
    let (mut workers, mut saved, mut version) = (Vec::from_iter((0..WORKERS).map(worker)), None, 0);
    loop {
        let (order, state) = shift(&mut world, &crew, &plans[version % 2], &mut workers, &mut sinks, saved);
        saved = Some(state);
        match order {
            Command::Pause => version += 1,
            Command::StartOver => crew.start_over(),
            _ => break,
        }
    }
    assert_eq!(settings.account.used(), 0, "memory is still charged");
    if world.receiver.1.is_none() {
        world.receiver.1 = Some(world.bind());
    }
    while sinks.alerting.has_waiting() {
        world.listen();
        std::thread::yield_now();
    }
    let stats = std::thread::scope(|scope| {
        let finishing = scope.spawn(|| finish_run(sinks, &settings, &control));
        while !finishing.is_finished() {
            world.listen();
        }
        finishing.join().unwrap()
    });
    world.listen();
    let lines = |name| {
        std::fs::read_to_string(path(name)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let outcome = Outcome { rows: lines("rows"), events: lines("events"), stats };
    check_rows(&outcome, &world);
    check_alerts(&outcome, &world);
    outcome
}

/// Every packet is accounted for, and a row says how complete it is.
fn check_rows(Outcome { rows, stats, .. }: &Outcome, World { truth, faults, .. }: &World) {
    let packets = &stats.packets;
    assert_eq!(
        [packets.seen, packets.dropped + packets.shed + packets.late + packets.processed],
        [truth.values().sum::<u64>(); 2]
    );
    let of = |second: i64, sources: std::ops::RangeInclusive<u8>| {
        truth.range((second, *sources.start())..=(second, *sources.end())).map(|(_, n)| n).sum::<u64>()
    };
    let mut given = BTreeMap::new();
    for row in rows {
        let (second, n, quality) = (row["time"].as_i64().unwrap(), row["n"].as_u64().unwrap(), row["quality"].as_str());
        let source = row["srcIP"].as_str().map(|address| address.rsplit('.').next().unwrap().parse::<u8>().unwrap());
        let own = |second| of(second, source.map_or(0..=u8::MAX, |source| source..=source));
        let expected = own(second) + if row["query"] == "pairs" { own(second - 1) } else { 0 };
        match quality {
            None => assert_eq!(n, expected, "{row}"),
            Some("estimated") => assert!(faults & BUDGET != 0, "{row}"),
            // What was sampled and then lost in part, or stamped before the clock went back, may read high.
            Some(_) => assert!(
                faults & (STALLS | STEPS) != 0 && (n <= expected || faults & (BUDGET | STEPS) != 0),
                "{row} of {expected}"
            ),
        }
        assert!(given.insert((row["query"].to_string(), second, source), quality).is_none(), "{row} came twice");
    }
    // No loss is silent: a second either has its total, or was never begun; and with no fault it has all its rows.
    for &(second, source) in truth.keys() {
        assert!(
            faults & STEPS != 0 || given.contains_key(&("\"total\"".into(), second, None)),
            "second {second} has no total"
        );
        let has_pair = given.contains_key(&("\"pairs\"".into(), second, Some(source)));
        assert!(faults & (STALLS | STEPS | BUDGET) != 0 || has_pair == truth.contains_key(&(second - 1, source)));
    }
    let seconds = Vec::from_iter(rows.iter().map(|row| row["time"].as_i64()));
    assert!(faults & STEPS != 0 || seconds.is_sorted(), "the windows left out of order");
}

/// Each raise has one clear, none comes while the flood goes on, and the receiver has them in order or they are counted.
fn check_alerts(Outcome { events, stats, rows }: &Outcome, World { truth, faults, received, .. }: &World) {
    let mut open = None;
    for event in events.iter().filter(|event| event["alert"] == "flood") {
        match event["state"].as_str().unwrap() {
            "raised" => assert_eq!(open.replace(&event["id"]), None, "{event}"),
            "ongoing" => assert_eq!(open, Some(&event["id"])),
            _ => {
                assert_eq!(open.take(), Some(&event["id"]));
                let end = event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
                let mut calm =
                    (end - CLEAR_SECONDS..end).map(|second| truth.get(&(second, FLOODER)).copied().unwrap_or(0));
                assert!(faults & BUDGET != 0 || calm.all(|n| n <= FLOOD_PACKETS), "{event}");
            }
        }
    }
    let totals = Vec::from_iter(rows.iter().filter(|row| row["query"] == "total").rev().skip(1).take(8));
    let is_calm = |row: &&Value| row["quality"].is_null() && row["n"].as_u64() <= Some(400);
    assert!(open.is_none() || !totals.iter().all(is_calm), "it is still open after eight calm seconds");
    let has_flood = truth.values().any(|&n| n > FLOOD_PACKETS);
    assert!(faults & (STALLS | STEPS | BUDGET) != 0 || has_flood != events.is_empty());
    let (delivery, mut told) = (&stats.syslog[0], events.iter());
    assert_eq!(delivery.sent + delivery.failed + delivery.overflowed, events.len() as u64);
    assert!(
        received
            .iter()
            .all(|own| told.any(|event| ["alert", "time", "state"].iter().all(|name| event[name] == own[name])))
    );
    assert!(faults & OUTAGES != 0 || received.len() == events.len());
}

#[test]
fn the_invariants_hold_through_every_mix_of_faults() {
    let seeds = std::env::var("WIREQL_SEEDS").unwrap_or("0..32".into());
    let (first, end) =
        seeds.split_once("..").map(|(first, end)| (first.parse::<u64>().unwrap(), end.parse().unwrap())).unwrap();
    let (mut met, mut failed) = ([0; 5], Vec::new());
    for seed in first..end {
        let run = std::thread::Builder::new().name(format!("seed {seed}")).spawn(move || simulate(seed));
        let Ok(Outcome { stats, events, .. }) = run.unwrap().join() else {
            failed.push(seed);
            continue;
        };
        let counts =
            [stats.packets.dropped, stats.packets.shed, stats.rows.discarded, stats.clock_steps, events.len() as u64];
        met.iter_mut().zip(counts).for_each(|(all, own)| *all += own);
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(end - first < 32 || !met.contains(&0), "some fault never came: {met:?}");
}

#[test]
fn a_seed_gives_the_same_run() {
    let [first, second] = [15, 15].map(simulate);
    assert!(
        first.rows == second.rows
            && first.events == second.events
            && first.stats.rows.discarded == second.stats.rows.discarded
    );
}

#[test]
fn rare_meetings_of_faults_keep_the_invariants() {
    // Drops after a step back; frames stamped before one; a step during a reload; and reloads in quick succession.
    for seed in [47, 67, 71, 141] {
        simulate(seed);
    }
}
