//! `wireql explain`: prints the plan. With a capture file, also measures the cost of each query.

use std::collections::BTreeMap;
use std::sync::mpsc;

use indicatif::{HumanBytes, HumanCount};

use super::cluster;
use crate::cli::config::Options;
use crate::cli::failure::Failure;
use crate::cli::setup::validation::{ValidatedRun, validate};
use crate::cli::setup::{sinks, source};
use crate::cli::stdout::print;
use crate::exec::PlanCosts;
use crate::metrics::Stats;
use crate::runtime::{self, RunContext, Settings};
use crate::sink::append;
use crate::sql::physical::{Origin, Plan, Role};

/// The processor time that a query used for the complete capture.
#[derive(Clone, Copy, Default)]
struct LevelCosts {
    low_level_ns: f64,
    high_level_ns: f64,
}

impl LevelCosts {
    fn total_ns(self) -> f64 {
        self.low_level_ns + self.high_level_ns
    }
}

pub fn explain(options: &Options) -> Result<(), Failure> {
    // If the options describe a cluster, the plan is shown as a sensor would run it.
    let is_cluster = !options.sensors.is_empty() || options.split_by.is_some();
    let options = Options { role: if is_cluster { Role::Sensor } else { Role::Standalone }, ..options.clone() };
    let ValidatedRun { plan, settings, datasets } = validate(&options)?;
    print(&plan)?;
    if options.read.is_empty() || !datasets.is_empty() { Ok(()) } else { measure(&options, plan, settings) }
}

/// Runs the plan on the capture file with profiling, and prints the costs. The run emits no rows and no alerts.
fn measure(options: &Options, mut plan: Plan, mut settings: Settings) -> Result<(), Failure> {
    for output in &mut plan.outputs {
        output.is_printed = false;
        output.saves_packets = false;
        output.severity = None;
        output.store = None;
    }
    plan.sends_alerts = false;
    // With a single worker, the measurements include no time spent waiting for other workers.
    settings.cores.truncate(1);
    settings.is_profiled = true;
    settings.keeps_traffic_stats = false;

    let run = RunContext::new(&settings);
    let (warning_sender, _warning_receiver) = mpsc::channel();
    run.handle.catch_signals(false).map_err(Failure::runtime)?;
    let file = source::open_files(options, &settings, &run, &warning_sender)?;
    let file_bytes = file.size;
    // The default options name no output, so none of the user's files or receivers is opened.
    let mut sinks = sinks::open(&Options::default(), &plan, &run)?;
    let frame_sender = if plan.role == Role::Sensor {
        Some(cluster::attach_uplink(None, options, &plan, &settings, &mut sinks, &run)?)
    } else {
        None
    };

    let stats = runtime::run_file(&plan, file, &warning_sender, &settings, sinks, &run);
    print(format_cost_table(&plan, &run.metrics.costs(), stats.packets.seen))?;
    if let Some(frame_sender) = frame_sender {
        frame_sender.finish();
        print(format_sensor_traffic(&run.metrics.stats(), file_bytes))?;
    }
    match stats.failure {
        Some(reason) => Err(Failure::runtime(reason)),
        None => Ok(()),
    }
}

/// Adds up the costs of each query's edges and stages, and returns the queries from most to least expensive.
fn costs_by_query<'a>(plan: &'a Plan, costs: &PlanCosts) -> Vec<(&'a str, LevelCosts)> {
    let mut by_query: BTreeMap<&str, LevelCosts> = BTreeMap::new();
    for (edge, cost_ns) in plan.edges.iter().zip(&costs.edges_ns) {
        let query = by_query.entry(plan.query_name(edge)).or_default();
        if matches!(edge.origin, Origin::Stage(_)) {
            query.high_level_ns += cost_ns;
        } else {
            query.low_level_ns += cost_ns;
        }
    }
    for (stage, cost_ns) in plan.stages.iter().zip(&costs.stages_ns) {
        by_query.entry(&stage.query).or_default().high_level_ns += cost_ns;
    }
    let mut sorted: Vec<_> = by_query.into_iter().collect();
    sorted.sort_by(|(_, a), (_, b)| b.total_ns().total_cmp(&a.total_ns()));
    sorted
}

/// Formats the cost per packet of decoding, of each query, and of everything together.
fn format_cost_table(plan: &Plan, costs: &PlanCosts, packets: u64) -> String {
    let mut rows = vec![("(read and decode)", LevelCosts { low_level_ns: costs.packets_ns, high_level_ns: 0.0 })];
    rows.extend(costs_by_query(plan, costs));
    let total = LevelCosts {
        low_level_ns: rows.iter().map(|(_, cost)| cost.low_level_ns).sum(),
        high_level_ns: rows.iter().map(|(_, cost)| cost.high_level_ns).sum(),
    };
    rows.push(("(all)", total));

    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut text = format!("\nCost on one core, in ns for each of {} packets\n", HumanCount(packets));
    append!(&mut text, "  {:width$}  low level  high level  share\n", "query");
    for (name, cost) in rows {
        let low_level = cost.low_level_ns / packets.max(1) as f64;
        let high_level = cost.high_level_ns / packets.max(1) as f64;
        let percent = 100.0 * cost.total_ns() / total.total_ns().max(1.0);
        append!(&mut text, "  {name:width$}  {low_level:9.2}  {high_level:10.2}  {percent:4.0}%\n");
    }
    text
}

/// Describes how much data a sensor would send to the cluster's log for this capture.
fn format_sensor_traffic(stats: &Stats, file_bytes: Option<u64>) -> String {
    let sent = stats.cluster.clone().unwrap_or_default();
    let bytes_per_packet = sent.bytes as f64 / stats.packets.seen.max(1) as f64;
    let share_of_file = match file_bytes {
        Some(file_bytes) => format!(", and {:.2}% of the file", 100.0 * sent.bytes as f64 / file_bytes.max(1) as f64),
        None => String::new(),
    };
    format!(
        "\nFor this capture a sensor ships {} rows in {}: {bytes_per_packet:.2} bytes a packet{share_of_file}\n",
        HumanCount(sent.rows),
        HumanBytes(sent.bytes),
    )
}
