//! The parts of the commands that need the `cluster` feature: a sensor's connection to the log, and `wireql aggregate`.
//!
//! `cluster_disabled.rs` has the same public functions, for a build without the feature.

use std::sync::Arc;
use std::time::Duration;
use std::{panic, process};

use tracing::{error, warn};

use crate::cli::config::{Options, Period};
use crate::cli::failure::Failure;
use crate::cli::setup::service::BoundConsole;
use crate::cli::setup::validation::{ValidatedRun, validate};
use crate::cli::setup::{settings, sinks};
use crate::cli::summary;
use crate::cluster::{self, AggregatorSettings, Broker, FrameEncoder, FrameSender, FrameSpool, Peers};
use crate::log;
use crate::runtime::{RunContext, Settings, Sinks, finish_run};
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

const DEFAULT_NATS_URL: &str = "nats://127.0.0.1:4222";
const DEFAULT_CLUSTER_NAME: &str = "wireql";
const DEFAULT_SPOOL_BYTES: usize = 256 << 20;
const DEFAULT_GRACE_NS: i64 = 15 * SECOND;
const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_STUCK_AFTER: Duration = Duration::from_secs(60);

/// Returns the configuration for connecting to the cluster's log on NATS.
pub fn broker(options: &Options) -> Result<Broker, Failure> {
    if options.nats_cert.is_some() != options.nats_key.is_some() {
        return Err(Failure::usage("--nats-cert and --nats-key must be given together"));
    }
    let default_urls = [DEFAULT_NATS_URL.to_owned()];
    let urls: &[String] = if options.nats.is_empty() { &default_urls } else { &options.nats };
    let name = options.cluster.as_ref().map_or(DEFAULT_CLUSTER_NAME, |name| &name.0);
    let certificate_and_key = options.nats_cert.as_deref().zip(options.nats_key.as_deref());
    Broker::new(urls, name, options.nats_credentials.as_deref(), options.nats_ca.as_deref(), certificate_and_key)
        .map_err(Failure::usage)
}

/// Checks the options that only a sensor has.
pub fn validate_sensor(options: &Options) -> Result<(), Failure> {
    let name = settings::from_options(options)?.sensor.unwrap_or_default();
    if !options.sensors.is_empty() && !options.sensors.iter().any(|listed| listed.0 == name) {
        return Err(Failure::usage(format_args!("this sensor, {name}, is not among --sensors; name it with --sensor")));
    }
    if options.is_live() && options.seed.is_none() {
        warn!("without --seed, an attacker can predict which keys are sampled and which aggregator receives them");
    }
    Ok(())
}

/// Makes `sinks` encode a sensor's partial rows into frames, and starts the thread that appends the frames to the log.
///
/// Without a broker, as in `wireql explain`, the frames are only counted.
pub fn attach_uplink(
    broker: Option<Broker>,
    options: &Options,
    plan: &Plan,
    settings: &Settings,
    sinks: &mut Sinks,
    run: &Arc<RunContext>,
) -> Result<FrameSender, Failure> {
    let is_live = options.is_live() && broker.is_some();
    let sensor_name = settings.sensor.as_deref().unwrap_or_default();
    let cluster_name = broker.as_ref().map_or("", |broker| &broker.stream_name);
    let spool_name = format!("{cluster_name} {sensor_name}");
    let spool_bytes = options.spool.map_or(DEFAULT_SPOOL_BYTES, |size| size.bytes);
    let spool = FrameSpool::open(&spool_name, options.state_directory(), spool_bytes, run).map_err(Failure::usage)?;

    sinks.uplink = Some(Box::new(FrameEncoder::new(plan, settings, is_live, spool.clone(), run.clone())));
    FrameSender::start(broker, sensor_name, plan.digest(settings.seed), is_live, spool).map_err(Failure::runtime)
}

/// Runs `wireql aggregate`. Aggregator 0 is the leader, which reads the log and owns the outputs and the console.
pub fn aggregate(options: &Options) -> Result<(), Failure> {
    let ValidatedRun { plan, settings, .. } = validate(options)?;
    let aggregator = aggregator_settings(options)?;
    exit_on_lost_peer();
    log::start_writer_thread().map_err(Failure::runtime)?;
    let run = RunContext::new(&settings);
    run.handle.catch_signals(false).map_err(Failure::runtime)?;
    let stats_file = sinks::create_stats_file(options, &plan)?;

    let is_leader = aggregator.peers.local_index == 0;
    if !is_leader {
        cluster::run_follower(&plan, &settings, &aggregator, &run).map_err(Failure::runtime)?;
        // Only the leader prints the summary line.
        return summary::report(&run.metrics.stats(), stats_file, &Options { quiet: true, ..options.clone() });
    }

    let console = BoundConsole::bind(options)?;
    let mut sinks = sinks::open(options, &plan, &run)?;
    if let Some(console) = console {
        console.serve(options, &settings, &run)?;
    }
    if let Err(reason) = cluster::run_leader(&plan, &settings, &aggregator, &mut sinks, &run) {
        run.handle.fail(reason);
    }
    let stats = finish_run(sinks, &settings, &run);
    summary::report(&stats, stats_file, options)
}

fn aggregator_settings(options: &Options) -> Result<AggregatorSettings, Failure> {
    let mut sensors: Vec<String> = options.sensors.iter().map(|name| name.0.clone()).collect();
    sensors.sort();
    sensors.dedup();
    if sensors.is_empty() {
        return Err(Failure::usage("name the sensors that windows wait for, as in --sensors east,west"));
    }
    let peers = peers(options)?;
    Ok(AggregatorSettings {
        broker: broker(options)?,
        peers,
        sensors,
        grace_ns: options.grace.map_or(DEFAULT_GRACE_NS, |period| period.ns),
        commit_interval: options.checkpoint.map_or(DEFAULT_COMMIT_INTERVAL, Period::to_duration),
        stuck_after: options.stuck_after.map_or(DEFAULT_STUCK_AFTER, Period::to_duration),
        is_from_start: options.from_start,
        has_spools_on_disk: options.state_directory().is_some(),
    })
}

/// Returns the addresses of all aggregators and this aggregator's index. A single aggregator needs neither option.
fn peers(options: &Options) -> Result<Peers, Failure> {
    let addresses: Vec<_> = options.peers.iter().map(|address| address.0).collect();
    let local_index = match options.peer {
        Some(peer) => peer.value as usize,
        None if addresses.len() <= 1 => 0,
        None => return Err(Failure::usage("set --peer to this aggregator's position in --peers, counting from 0")),
    };
    if local_index >= addresses.len().max(1) {
        return Err(Failure::usage(format_args!(
            "--peer {local_index} is not among the {} --peers, which count from 0",
            addresses.len()
        )));
    }
    Ok(Peers { addresses, local_index })
}

/// Turns the loss of another aggregator into an error message and exit code 1.
///
/// timely reports a lost connection only by panicking in one of its own threads, so a panic hook has to recognise it.
fn exit_on_lost_peer() {
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str().is_some_and(|message| message.starts_with("timely communication error")) {
            error!("another aggregator has gone; restart all aggregators, and they will resume from their last commit");
            log::flush_briefly();
            process::exit(1);
        }
        previous_hook(panic);
    }));
}
