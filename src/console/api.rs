//! What the API says of the run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::metrics::{History, Stats, metrics};
use crate::runtime::RunContext;
use crate::types::time::{MILLISECOND, wall_clock};

const LISTED_ALERTS: usize = 200;

/// The part of the state that `wireql top` shows.
#[derive(Default, Serialize, Deserialize)]
pub struct StatusSnapshot {
    pub source: String,
    pub is_live: bool,
    pub has_ended: bool,
    /// In milliseconds.
    pub now: i64,
    pub traffic: History,
    /// Each metric's values by their label.
    pub metrics: BTreeMap<String, BTreeMap<String, f64>>,
}

impl StatusSnapshot {
    pub fn of(control: &RunContext, stats: &Stats, source: &str) -> StatusSnapshot {
        let now = wall_clock();
        StatusSnapshot {
            source: source.into(),
            is_live: stats.is_live,
            has_ended: stats.has_ended,
            now: now / MILLISECOND,
            traffic: control.traffic.history(Some(now).filter(|_| stats.is_live)),
            metrics: metrics(stats)
                .into_iter()
                .map(|own| (own.name.into(), own.series.into_iter().collect()))
                .collect(),
        }
    }
}

/// What makes it unhealthy, and then what is only worth knowing: a receiver that is away is no reason to restart the monitor.
pub fn troubles(control: &RunContext, stats: &Stats) -> [Vec<String>; 2] {
    let stuck =
        control.metrics.stuck().into_iter().filter(|_| stats.is_live).map(|thread| format!("{thread} is stuck"));
    let down = stats.interfaces.iter().filter_map(|own| Some(format!("{} {}", own.name, own.trouble?)));
    let away =
        stats.syslog.iter().filter(|own| own.is_failing).map(|own| format!("{} cannot be reached", own.receiver));
    let of_cluster = stats.cluster.iter().flat_map(|own| {
        let missing = own.missing.iter().filter(|(_, is_missing)| **is_missing);
        missing.map(|(name, _)| format!("sensor {name} is missing")).chain(own.trouble.clone())
    });
    [stuck.chain(down).chain(stats.failure.clone()).collect(), away.chain(of_cluster).collect()]
}

pub fn state(control: &RunContext, source: &str) -> Value {
    let (stats, costs) = (control.metrics.stats(), control.metrics.costs());
    let [troubles, warnings] = troubles(control, &stats);
    // An open alert stays in the list, however many have come since.
    let alerts: Vec<_> = {
        let pages = control.recent_results.pages();
        let listed = pages.incidents.iter().rev().enumerate().filter(|(at, own)| *at < LISTED_ALERTS || own.is_open());
        listed.map(|(_, own)| own.clone()).collect()
    };
    let mut state = json!({
        "troubles": troubles,
        "warnings": warnings,
        "cores": Vec::from_iter(stats.workers.iter().map(|worker| worker.core)),
        "plan_version": stats.plan_version,
        "costs": {"packets": costs.packets, "edges": costs.edges, "stages": costs.stages, "rows": costs.rows},
        "alerts": alerts,
    });
    if let (Value::Object(state), Value::Object(glance)) =
        (&mut state, json!(StatusSnapshot::of(control, &stats, source)))
    {
        state.extend(glance);
    }
    state
}

pub fn rows(control: &RunContext, number: &str) -> Option<Value> {
    let sheet = control.recent_results.pages().sheets.get(number.parse::<usize>().ok()?).cloned();
    sheet.map(|sheet| json!(sheet))
}

pub fn alert(control: &RunContext, id: &str) -> Option<Value> {
    let incident = control.recent_results.pages().incidents.iter().rfind(|own| own.id == id).cloned()?;
    let mut whole = json!(incident);
    (whole["points"], whole["query"]) = (json!(*incident.points), json!(&*incident.query));
    Some(whole)
}
