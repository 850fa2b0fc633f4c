//! `wireql sensor` and `wireql aggregate`.

use std::sync::Arc;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use tracing::{error, warn};

use super::check::{Checked, checked};
use super::run;
use crate::cli::Failure;
use crate::cli::config::Options;
use crate::cli::setup::{service, sinks};
use crate::cluster::{self, AggregatorSettings, Backlog, Broker, FrameEncoder, FrameSender, Peers};
use crate::metrics::Stats;
use crate::runtime::{RunContext, Settings, Sinks, finish_run};
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

const DEFAULT_BROKER: &str = "nats://127.0.0.1:4222";
const DEFAULT_NAME: &str = "wireql";
const DEFAULT_SPOOL_BYTES: usize = 256 << 20;
const DEFAULT_GRACE_NS: i64 = 15 * SECOND;
const DEFAULT_COMMIT_NS: i64 = 10 * SECOND;
const DEFAULT_STUCK_NS: i64 = 60 * SECOND;

pub fn broker(options: &Options) -> Result<Broker, Failure> {
    let urls = if options.nats.is_empty() { &[DEFAULT_BROKER.into()][..] } else { &options.nats };
    if options.nats_cert.is_some() != options.nats_key.is_some() {
        return Err(Failure::usage("--nats-cert and --nats-key go together"));
    }
    let tls = (options.nats_ca.as_deref(), options.nats_cert.as_deref().zip(options.nats_key.as_deref()));
    let name = options.cluster.as_ref().map_or(DEFAULT_NAME, |name| &name.0);
    Broker::new(urls, name, options.nats_credentials.as_deref(), tls).map_err(Failure::usage)
}

/// Sends what leaves a sensor's engine to the log, or with none only counts it.
pub fn attach(
    broker: Option<Broker>,
    options: &Options,
    (plan, settings): (&Plan, &Settings),
    sinks: &mut Sinks,
    control: &Arc<RunContext>,
) -> Result<FrameSender, Failure> {
    let (is_live, name) = (options.is_live() && broker.is_some(), settings.sensor.as_deref().unwrap_or_default());
    let (log, bytes) = (
        broker.as_ref().map_or("", |own| &own.name),
        options.spool.as_ref().map_or(DEFAULT_SPOOL_BYTES, |size| size.0),
    );
    let backlog =
        Backlog::open(&format!("{log} {name}"), options.own_state(), bytes, control).map_err(Failure::usage)?;
    sinks.uplink = Some(Box::new(FrameEncoder::new(plan, settings, is_live, backlog.clone(), control.clone())));
    FrameSender::start(broker, (name, plan.digest(settings.seed)), is_live, backlog).map_err(Failure::running)
}

pub fn sensor(options: &Options) -> Result<(), Failure> {
    let name = crate::cli::setup::settings(options)?.sensor.unwrap_or_default();
    if !options.sensors.is_empty() && options.sensors.iter().all(|listed| listed.0 != name) {
        return Err(Failure::usage(format_args!("this sensor, {name}, is not among --sensors; name it with --sensor")));
    }
    if options.is_live() && options.seed.is_none() {
        warn!("with no --seed, a sender can know which keys are sampled and which aggregator gets them");
    }
    run::run(options)
}

/// What a sensor has shipped for a capture, in words.
pub fn traffic(stats: &Stats, file_bytes: Option<u64>) -> String {
    let (own, packets) = (stats.cluster.clone().unwrap_or_default(), stats.packets.seen.max(1) as f64);
    let share = file_bytes
        .map_or(String::new(), |all| format!(", and {:.2}% of the file", 100.0 * own.bytes as f64 / all.max(1) as f64));
    format!(
        "\nFor this capture a sensor ships {} rows in {}: {:.2} bytes a packet{share}\n",
        HumanCount(own.rows),
        HumanBytes(own.bytes),
        own.bytes as f64 / packets
    )
}

fn terms(options: &Options) -> Result<AggregatorSettings, Failure> {
    let mut sensors = Vec::from_iter(options.sensors.iter().map(|name| name.0.clone()));
    sensors.sort();
    sensors.dedup();
    let (addresses, own) =
        (Vec::from_iter(options.peers.iter().map(|address| address.0)), options.peer.as_ref().map(|own| own.0));
    let wrong = match own {
        _ if sensors.is_empty() => "name the sensors that windows wait for, as in --sensors east,west".into(),
        None if addresses.len() > 1 => "say with --peer which of the --peers this one is, counting from 0".into(),
        Some(own) if own as usize >= addresses.len().max(1) => {
            format!("--peer {own} is not among the {} --peers, which count from 0", addresses.len())
        }
        _ => String::new(),
    };
    let time =
        |period: &Option<crate::cli::config::Period>, usual: i64| period.as_ref().map_or(usual, |period| period.0);
    let duration = |period, usual| Duration::from_nanos(time(period, usual) as u64);
    wrong.is_empty().then_some(()).ok_or_else(|| Failure::usage(wrong))?;
    Ok(AggregatorSettings {
        broker: broker(options)?,
        peers: Peers { addresses, own: own.unwrap_or(0) as usize },
        sensors,
        grace_ns: time(&options.grace, DEFAULT_GRACE_NS),
        commit_every: duration(&options.checkpoint, DEFAULT_COMMIT_NS),
        stuck_after: duration(&options.stuck_after, DEFAULT_STUCK_NS),
        is_from_start: options.from_start,
        has_spools_on_disk: options.own_state().is_some(),
    })
}

pub fn aggregate(options: &Options) -> Result<(), Failure> {
    let (Checked { plan, settings }, terms) = (checked(options)?, terms(options)?);
    // timely tells of a lost peer by panicking in a thread of its own.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(words) if words.starts_with("timely communication error") => {
            error!("another aggregator has gone; start them all again, and they go on from their last commit");
            crate::log::flush_briefly();
            std::process::exit(1);
        }
        _ => report(panic),
    }));
    crate::log::start_writer_thread().map_err(Failure::running)?;
    let control = RunContext::new(&settings);
    control.handle.catch_signals(false).map_err(Failure::running)?;
    let stats_file = options.stats.as_deref().map(|path| sinks::create("--stats", path, options, &plan)).transpose()?;
    if terms.peers.own > 0 {
        cluster::follow(&plan, &settings, &terms, &control).map_err(Failure::running)?;
        return run::report(&control.metrics.stats(), stats_file, &Options { quiet: true, ..options.clone() });
    }
    let (listener, mut sinks) = (service::bind(options)?, sinks::open(options, &plan, &control)?);
    listener.map(|listener| service::serve(listener, options, &settings, &control)).transpose()?;
    cluster::lead(&plan, &settings, &terms, &mut sinks, &control).unwrap_or_else(|reason| control.handle.fail(reason));
    let stats = finish_run(sinks, &settings, &control);
    run::report(&stats, stats_file, options)
}
