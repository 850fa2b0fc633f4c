//! One aggregator process: finds where to go on from, meets the others, and runs its workers. timely cannot recover, so
//! a lost peer or a worker that is stuck ends the process, and whatever started it starts it again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use tracing::{error, info, warn};

use super::commit::Snapshot;
use super::leader::{Leader, State};
use super::log_client;
use super::log_client::LogClient;
use super::log_state::LogState;
use super::peers::Peers;
use super::worker::{AggregatorWorker, Item, LATER, Restoring};
use crate::cluster::log::Broker;
use crate::exec::ExecContext;
use crate::runtime::{Merger, RunContext, Settings, Sinks};
use crate::sql::physical::Plan;
use crate::types::time::{END, START, wall_clock};

const LOOK_EVERY: Duration = Duration::from_millis(100);

pub struct AggregatorSettings {
    pub broker: Broker,
    pub peers: Peers,
    /// In order of name.
    pub sensors: Vec<String>,
    pub grace_ns: i64,
    pub commit_every: Duration,
    pub stuck_after: Duration,
    /// It reads the log from its start to its present end, and writes nothing to it.
    pub is_from_start: bool,
    pub has_spools_on_disk: bool,
}

/// Runs the first process, which alone has sinks and uses the log.
pub fn lead(
    plan: &Plan,
    settings: &Settings,
    terms: &AggregatorSettings,
    sinks: &mut Sinks,
    control: &Arc<RunContext>,
) -> Result<(), String> {
    control.metrics.watch();
    control.metrics.count_cluster(|_| {});
    let looked =
        log_client::look_up(&terms.broker, !terms.is_from_start, control).map_err(|trouble| trouble.to_string())?;
    let Some((mut found, last_entry)) = looked else { return Ok(()) };
    if terms.is_from_start && last_entry == 0 {
        return Err(format!("the log `{}` has no entries", terms.broker.name));
    }
    let digest = plan.digest(settings.seed);
    if found.as_ref().is_some_and(|(commit, _)| commit.closed == END) {
        info!("this log's input has ended, and all its rows have been given; --from-start gives them again");
        return run(plan, settings, terms, control, |member, _| {
            member.broadcast(LATER, || Item::Quit);
            Box::new(|member| member.tick(|_, _| {}))
        });
    }
    let of_other_plan = found.take_if(|(commit, _)| commit.plan != digest);
    let mut book = match (&found, &of_other_plan) {
        (Some((_, snapshot)), _) => snapshot.records.start.clone(),
        (_, Some((commit, _))) => LogState::new(commit.sequence, commit.closed),
        _ => LogState::new(0, START),
    };
    if found.is_none() {
        book.enrol(&terms.sensors, plan);
    }
    let scribe =
        LogClient::start(terms.broker.clone(), book.sequence, control.clone()).map_err(|error| error.to_string())?;
    let mut writing = None;
    let ran = run(plan, settings, terms, control, |member, context| {
        let now = if sinks.alerting.desk.has_inherited() { wall_clock() } else { START };
        let mut merger = Merger::new(plan, context, sinks, control, now);
        let mut restoring = Restoring { checkpoints: Vec::new(), now: book.closed, is_of_all_stages: false };
        if let Some((_, Snapshot { records, shards })) = of_other_plan {
            info!("the queries have changed since the last commit, so any windows that were open are lower bounds");
            merger.sinks.alerting.desk.recall(records.alerts, book.closed.max(0));
            (restoring.checkpoints, restoring.is_of_all_stages) = (shards, true);
        } else if found.is_some() {
            merger.mute();
        }
        if book.closed > START {
            member.broadcast(0, || Item::Resume(Some(restoring.clone())));
        }
        let (state, last_entry) = (
            State::new(plan, terms, &book, found.as_ref().map(|(_, snapshot)| snapshot)),
            terms.is_from_start.then_some(last_entry),
        );
        let leader = writing.insert(Leader {
            plan,
            terms,
            control,
            merger,
            scribe,
            digest,
            book,
            replaying: found,
            last_entry,
            state,
        });
        Box::new(move |member| leader.step(member))
    });
    if let Some(mut leader) = writing {
        leader.merger.post();
        while leader.scribe.is_writing() {
            thread::sleep(Duration::from_millis(2));
        }
        if leader.state.has_lost_output() {
            return Err("some output was not written".into());
        }
    }
    ran
}

/// Runs any other.
pub fn follow(
    plan: &Plan,
    settings: &Settings,
    terms: &AggregatorSettings,
    control: &RunContext,
) -> Result<(), String> {
    run(plan, settings, terms, control, |_, _| {
        Box::new(|member| {
            if control.handle.is_stop_requested() {
                member.send(0, LATER, Item::Stop);
            }
            member.tick(|_, _| {});
        })
    })
}

type Step<'a> = Box<dyn FnMut(&mut AggregatorWorker) + 'a>;

/// The calling thread is the process's first worker, and takes the steps that `begin` gives.
fn run<'a>(
    plan: &Plan,
    settings: &Settings,
    AggregatorSettings { peers, stuck_after, .. }: &AggregatorSettings,
    control: &RunContext,
    begin: impl FnOnce(&mut AggregatorWorker, &ExecContext) -> Step<'a>,
) -> Result<(), String> {
    if !peers.addresses.iter().map(SocketAddr::ip).all(|address| address.is_loopback()) {
        warn!("the aggregators' own sockets have neither authentication nor encryption; keep others from them");
    }
    let connected = peers.connect(plan.digest(settings.seed), settings.workers(), control);
    let Some((channels, _network)) = connected.map_err(|error| error.to_string())? else { return Ok(()) };
    let own = settings.context(plan, true);
    let context = &ExecContext { shards: own.shards * peers.addresses.len().max(1), ..own };
    let ticked = AtomicCell::new(Some(Instant::now()));
    thread::scope(|scope| {
        let mut channels = channels.into_iter().zip(&settings.cores);
        let Some((first, _)) = channels.next() else { return };
        for (number, (channels, &core)) in (1..).zip(channels) {
            let work = move || {
                control.handle.pin(core);
                let mut member = AggregatorWorker::new(channels, plan, context);
                while !member.has_quit {
                    member.tick(|_, _| {});
                }
                member.finish();
            };
            control.handle.spawn(scope, format!("worker-{number}"), work);
        }
        let watchdog = control.handle.spawn(scope, "watchdog".into(), || watch(&ticked, *stuck_after, control));
        let mut member = AggregatorWorker::new(first, plan, context);
        let mut step = begin(&mut member, context);
        while !member.has_quit {
            step(&mut member);
            ticked.store(Some(Instant::now()));
        }
        member.finish();
        ticked.store(None);
        watchdog.iter().for_each(|watchdog| watchdog.thread().unpark());
    });
    Ok(())
}

fn watch(ticked: &AtomicCell<Option<Instant>>, stuck_after: Duration, control: &RunContext) {
    while let Some(last) = ticked.load() {
        let stuck =
            (last.elapsed() > stuck_after).then_some("the aggregators have made no progress within --stuck-after");
        if let Some(reason) = control.handle.failure().or(stuck) {
            error!("{reason}; start them all again, and they go on from their last commit");
            crate::log::flush_briefly();
            std::process::exit(1);
        }
        thread::park_timeout(LOOK_EVERY);
    }
}
