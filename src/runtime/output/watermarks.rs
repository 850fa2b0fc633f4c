//! Tracks the time up to which each output may emit its rows.
//!
//! On a file and in a cluster, every output waits for the slowest output, which makes the order of the rows
//! deterministic. In a live run, an output waits only briefly, and then advances on its own watermark. The rows keep
//! their usual order while all queries keep up, and a slow query delays no other query for long.

use std::collections::{BTreeMap, BTreeSet};

use crate::exec::{Frontier, Progress, Watermark};
use crate::sql::physical::{Plan, Target};
use crate::types::time::{END, MILLISECOND, SECOND, START};

/// How long an output of a live run waits for slower outputs.
const MAX_WAIT_NS: i64 = 250 * MILLISECOND;
/// An alert with `unless` waits longer, because the rows of another alert may suppress it.
const MAX_INHIBITED_WAIT_NS: i64 = SECOND;

struct OutputWatermark {
    /// The stages that feed the output, with `None` for the low level. An alert and the output of its `CLEAR WHEN` have
    /// each other's origins too.
    origins: BTreeSet<Option<usize>>,
    max_wait_ns: i64,
    /// The output may emit the windows that end at or before this time.
    released: i64,
    /// The output's own watermark when it was first seen to be ahead of `released`, and the monotonic time of that moment.
    waiting: Option<(i64, i64)>,
}

pub struct OutputWatermarks {
    /// The watermarks of the producers of each origin that feeds an output.
    frontiers: BTreeMap<Option<usize>, Frontier>,
    outputs: Vec<OutputWatermark>,
    /// The minimum over all origins, as of the last [`Self::update`].
    pub slowest: Watermark,
    /// The latest time that any output may emit.
    pub latest_released: i64,
}

impl OutputWatermarks {
    pub fn new(plan: &Plan, shards: usize) -> OutputWatermarks {
        let alert_of = |output_index: usize| plan.outputs[output_index].keeps_alert_open.unwrap_or(output_index);
        let mut origins = vec![BTreeSet::new(); plan.outputs.len()];
        for edge in &plan.edges {
            if let Target::Output(output_index) = edge.target {
                origins[alert_of(output_index)].insert(edge.origin.stage());
            }
        }
        let outputs = (0..plan.outputs.len()).map(alert_of).map(|index| {
            let has_inhibitors =
                plan.outputs[index].life_cycle.as_ref().is_some_and(|rule| !rule.inhibited_by.is_empty());
            let max_wait_ns = if has_inhibitors { MAX_INHIBITED_WAIT_NS } else { MAX_WAIT_NS };
            OutputWatermark { origins: origins[index].clone(), max_wait_ns, released: START, waiting: None }
        });
        let output_edges = plan.edges.iter().filter(|edge| plan.leaves_engine(edge) && !plan.is_stored(edge));
        OutputWatermarks {
            frontiers: output_edges.map(|edge| (edge.origin.stage(), Frontier::new(shards))).collect(),
            outputs: outputs.collect(),
            slowest: Watermark::FIRST,
            latest_released: START,
        }
    }

    /// Forgets the producers' watermarks, for a new epoch.
    pub fn reset_producers(&mut self) {
        self.frontiers.values_mut().for_each(Frontier::reset);
    }

    pub fn receive(&mut self, progress: &Progress) {
        if let Some(frontier) = self.frontiers.get_mut(&progress.origin) {
            frontier.advance(progress.producer, progress.watermark);
        }
    }

    /// Applies the progress that has been received. `live_now_ns` is the monotonic time in a live run, and otherwise
    /// `None`. Returns whether any output has advanced ahead of the slowest output.
    pub fn update(&mut self, live_now_ns: Option<i64>) -> bool {
        self.slowest = Watermark::minimum(self.frontiers.values().map(Frontier::watermark));
        self.latest_released = self.slowest.time;
        let Some(now_ns) = live_now_ns else { return false };
        let mut has_advanced = false;
        for output in &mut self.outputs {
            let own_times = output.origins.iter().filter_map(|origin| self.frontiers.get(origin));
            let own_time = own_times.map(|frontier| frontier.watermark().time).min().unwrap_or(END);
            output.released = output.released.max(self.slowest.time);
            let is_over = |&mut (time, since_ns): &mut (i64, i64)| {
                time <= output.released || now_ns - since_ns >= output.max_wait_ns
            };
            if let Some((time, _)) = output.waiting.take_if(is_over) {
                has_advanced |= time > output.released;
                output.released = output.released.max(time);
            }
            if own_time > output.released {
                output.waiting.get_or_insert((own_time, now_ns));
            }
            self.latest_released = self.latest_released.max(output.released);
        }
        has_advanced
    }

    /// Returns the time up to which an output may emit its rows.
    pub fn released(&self, output_index: usize) -> i64 {
        self.outputs[output_index].released.max(self.slowest.time)
    }

    /// Returns the time by which all the origins of an output have ended a window after `time`.
    pub fn next_window_end(&self, plan: &Plan, output_index: usize, time: i64) -> i64 {
        let end_of =
            |origin: &Option<usize>| origin.map_or(time, |stage| plan.stages[stage].output_window.window_end_at(time));
        self.outputs[output_index].origins.iter().map(end_of).max().unwrap_or(END)
    }
}
