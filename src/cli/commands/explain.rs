//! `wireql explain`: the plan, and with a capture what each query costs.

use std::collections::BTreeMap;
use std::sync::mpsc;

use indicatif::HumanCount;

use super::check::{Checked, checked};
use super::cluster;
use crate::cli::config::Options;
use crate::cli::setup::{sinks, source};
use crate::cli::{Failure, print};
use crate::exec::Costs;
use crate::runtime::{self, RunContext, Settings};
use crate::sink::append;
use crate::sql::physical::{Origin, Plan, Role};

pub fn explain(options: &Options) -> Result<(), Failure> {
    let is_of_cluster = !options.sensors.is_empty() || options.split_by.is_some();
    let options = &Options { tier: if is_of_cluster { Role::Sensor } else { Role::Whole }, ..options.clone() };
    let Checked { plan, settings } = checked(options)?;
    print(&plan)?;
    if options.read.is_empty() { Ok(()) } else { measure(options, plan, settings) }
}

/// One worker runs the plan, so that none waits for another, and no row or alert leaves.
fn measure(options: &Options, mut plan: Plan, mut settings: Settings) -> Result<(), Failure> {
    for output in &mut plan.outputs {
        (output.is_printed, output.is_saved, output.severity) = (false, false, None);
    }
    plan.sends_alerts = false;
    settings.cores.truncate(1);
    (settings.is_metered, settings.has_pulse) = (true, false);
    let (control, (remarks, _remarked)) = (RunContext::new(&settings), mpsc::channel());
    control.handle.catch_signals(false).map_err(Failure::running)?;
    let file = source::open_files(options, &settings, &control, &remarks)?;
    let (mut sinks, size) = (sinks::open(&Options::default(), &plan, &control)?, file.size);
    let attach = || cluster::attach(None, options, (&plan, &settings), &mut sinks, &control);
    let sender = (plan.tier == Role::Sensor).then(attach).transpose()?;
    let stats = runtime::run_file(&plan, file, &remarks, &settings, sinks, &control);
    print(table(&plan, &control.metrics.costs(), stats.packets.seen))?;
    if let Some(sender) = sender {
        sender.finish();
        print(cluster::traffic(&control.metrics.stats(), size))?;
    }
    stats.failure.map_or(Ok(()), |reason| Err(Failure::running(reason)))
}

fn table(plan: &Plan, costs: &Costs, packets: u64) -> String {
    let mut levels: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
    for (edge, cost) in plan.edges.iter().zip(&costs.edges) {
        levels.entry(plan.query_of(edge)).or_default()[usize::from(matches!(edge.origin, Origin::Stage(_)))] += cost;
    }
    for (stage, cost) in plan.stages.iter().zip(&costs.stages) {
        levels.entry(&stage.query).or_default()[1] += cost;
    }
    let mut lines: Vec<_> = levels.into_iter().collect();
    lines.sort_by(|(_, [a, b]), (_, [c, d])| (c + d).total_cmp(&(a + b)));
    lines.insert(0, ("(read and decode)", [costs.packets, 0.0]));
    let all = [0, 1].map(|level| lines.iter().map(|(_, costs)| costs[level]).sum::<f64>());
    lines.push(("(all)", all));

    let width = lines.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let mut text = format!("\nCost on one core, in ns for each of {} packets\n", HumanCount(packets));
    append!(&mut text, "  {:width$}  low level  high level  share\n", "query");
    for (name, [low, high]) in lines {
        let share = 100.0 * (low + high) / (all[0] + all[1]).max(1.0);
        let [low, high] = [low, high].map(|cost| cost / packets.max(1) as f64);
        append!(&mut text, "  {name:width$}  {low:9.2}  {high:10.2}  {share:4.0}%\n");
    }
    text
}
