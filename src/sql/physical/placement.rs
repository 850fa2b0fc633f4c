//! Where the parts of a plan run in a cluster, and what a restart needs.

use std::fmt;

use super::operation::Operation;
use super::plan::{Edge, Plan, Stage, Target};
use super::role::Role;
use super::signature::Signature;
use super::temporal::Temporal;
use crate::types::Loss;
use crate::types::time::{END, Interval, SECOND, START};

/// The times at which some window of the low level ends, in whole seconds. A cluster closes its windows at these.
pub struct WindowBoundaries(Vec<Temporal>);

impl WindowBoundaries {
    /// The last of them that is no later.
    pub fn floor(&self, time: i64) -> i64 {
        if time == START || time == END {
            return time;
        }
        let last = self.0.iter().map(|window| window.start_at(time)).max().filter(|&last| last > START);
        last.map_or(START, |last| last.saturating_sub(last.rem_euclid(SECOND)))
    }
}

impl Plan {
    pub fn runs(&self, stage: usize) -> bool {
        self.tier == Role::Whole || self.stages[stage].is_on_sensors == (self.tier == Role::Sensor)
    }

    /// Whether its rows go from the sensors to the aggregators.
    pub fn is_shipped(&self, edge: &Edge) -> bool {
        let is_on_sensors = |stage: usize| self.stages[stage].is_on_sensors;
        edge.origin.stage().is_none_or(is_on_sensors) && !edge.target.stage().is_some_and(is_on_sensors)
    }

    pub fn shipped(&self) -> impl Iterator<Item = (usize, &Edge)> {
        self.edges.iter().enumerate().filter(|(_, edge)| self.is_shipped(edge))
    }

    /// Whether its rows leave this process's engine.
    pub fn leaves(&self, edge: &Edge) -> bool {
        if self.tier == Role::Sensor { self.is_shipped(edge) } else { edge.target.stage().is_none() }
    }

    pub fn beat(&self) -> WindowBoundaries {
        let window =
            |edge: &Edge| if edge.target.stage().is_none() { Temporal::time(SECOND) } else { edge.window.clone() };
        let mut windows = Vec::new();
        self.edges_from(None)
            .for_each(|(_, edge)| _ = crate::sql::physical::position_or_push(&mut windows, window(edge)));
        WindowBoundaries(windows)
    }

    /// For each stage, whether a snapshot has its state: it reaches too far back for a replay, or is fed by one that does.
    pub fn kept_stages(&self) -> Vec<bool> {
        let reaches_far =
            |stage: &Stage| stage.is_lasting() || stage.window_ns() == END || stage.operation.has_history();
        let mut kept: Vec<bool> = self.stages.iter().map(|stage| !stage.is_on_sensors && reaches_far(stage)).collect();
        for edge in &self.edges {
            if let Some((origin, target)) = edge.origin.stage().zip(edge.target.stage()) {
                kept[target] |= kept[origin];
            }
        }
        kept
    }

    /// The end of the last window that rows can reach, of each stage and of each output. They came on the shipped
    /// edges before the times that `until` gives, and do not enter the stages that are `skipped`.
    pub fn last_touched(&self, until: impl Fn(usize) -> Option<i64>, skipped: &[bool]) -> [Vec<Option<i64>>; 2] {
        let (mut stages, mut outputs) = (vec![None; self.stages.len()], vec![None; self.outputs.len()]);
        for (number, edge) in self.edges.iter().enumerate() {
            let came =
                if self.is_shipped(edge) { until(number) } else { edge.origin.stage().and_then(|at| stages[at]) };
            let Some(time) = came else { continue };
            match edge.target {
                Target::Output(output) => outputs[output] = outputs[output].max(Some(time)),
                Target::Stage { stage, .. } if skipped.get(stage) == Some(&true) => {}
                Target::Stage { stage: at, .. } => {
                    let (stage, value) = (&self.stages[at], edge.window.value_at(time.saturating_sub(1)));
                    let last = match &stage.operation {
                        Operation::Over(analysis) if analysis.expire_ns.is_some() => END,
                        _ => stage.last_missed(Loss::of(Interval::closing(stage.reach(value)))),
                    };
                    stages[at] = stages[at].max(Some(last));
                }
            }
        }
        [stages, outputs]
    }

    /// The same on two hosts only if the rows of the one mean the same to the other.
    pub fn digest(&self, seed: u64) -> u64 {
        let mut signature = Signature::default();
        self.stages.iter().for_each(|stage| signature.add(&[&stage.fingerprint, &stage.is_on_sensors]));
        for edge in &self.edges {
            match edge.target {
                Target::Stage { stage, side } => signature.add(&[&stage, &side, &edge.combines]),
                Target::Output(at) => {
                    signature.add(&[&self.outputs[at].name.as_str(), &edge.combines]);
                    signature.add_edge(edge, &self.stages);
                }
            }
        }
        signature.fingerprint(seed)
    }

    /// What runs where and what is shipped, for `wireql explain`.
    pub fn write_placement(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kept = self.kept_stages();
        let list = |f: &mut fmt::Formatter, label: &str, is_listed: &dyn Fn(usize) -> bool| {
            let titles =
                Vec::from_iter((0..self.stages.len()).filter(|&at| is_listed(at)).map(|at| self.stage_title(at)));
            writeln!(f, "  {label:<23}{}", if titles.is_empty() { "no stage".into() } else { titles.join(", ") })
        };
        writeln!(f, "\nOn many hosts")?;
        list(f, "sensors run", &|at| self.stages[at].is_on_sensors)?;
        list(f, "aggregators replay", &|at| !self.stages[at].is_on_sensors && !kept[at])?;
        list(f, "aggregators snapshot", &|at| kept[at])?;
        for (_, edge) in self.shipped() {
            let traffic = match edge.target.stage().map(|stage| &self.stages[stage].operation) {
                Some(Operation::Top { limit, .. }) if edge.combines => {
                    format!("{limit} rows a window from each worker")
                }
                Some(_) if edge.combines => "a row for each group that it sees in a window".into(),
                _ if edge.origin.stage().is_some() => "each of those rows".into(),
                _ => "a row for EVERY packet or message that matches".into(),
            };
            writeln!(f, "  each sensor ships to {}", self.query_of(edge))?;
            writeln!(
                f,
                "      from      {}\n      traffic   {traffic}, of {} fields",
                self.source(edge),
                edge.columns.len()
            )?;
        }
        Ok(())
    }
}
