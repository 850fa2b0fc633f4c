//! Attributes a thread's time to the edges and stages of the plan, for `wireql explain` and the console.

use std::mem;

/// The time that has been spent on each part of a plan.
#[derive(Clone, Default)]
// @rename Costs PlanCosts
pub struct Costs {
    /// The time spent reading and decoding packets, which all queries share.
    // @rename packets packets_ns
    pub packets: f64,
    /// The time spent on each edge, by edge id.
    // @rename edges edges_ns
    pub edges: Vec<f64>,
    /// The time spent on each stage, by stage id.
    // @rename stages stages_ns
    pub stages: Vec<f64>,
    /// The number of rows that each edge has carried, by edge id.
    // @rename rows edge_rows
    pub rows: Vec<f64>,
}

impl Costs {
    /// Adds the costs in `other`, which must be for the same plan, and resets `other` to zero.
    // @rename take_from drain_from
    pub fn take_from(&mut self, other: &mut Costs) {
        self.packets += mem::take(&mut other.packets);
        add_and_reset(&mut self.edges, &mut other.edges);
        add_and_reset(&mut self.stages, &mut other.stages);
        add_and_reset(&mut self.rows, &mut other.rows);
    }
}

/// Adds each of `amounts` to the total at the same index, and sets the amount to zero.
fn add_and_reset(totals: &mut Vec<f64>, amounts: &mut [f64]) {
    totals.resize(totals.len().max(amounts.len()), 0.0);
    for (total, amount) in totals.iter_mut().zip(amounts) {
        *total += mem::take(amount);
    }
}

/// The part of the plan that a thread is working on.
#[derive(Clone, Copy)]
// @rename Work Activity
pub enum Work<'a> {
    /// The thread is idle. The time is not counted.
    Waiting,
    /// The thread is reading and decoding packets.
    Packets,
    /// The thread is working for all the edges with these ids. The time is divided equally among them.
    Edges(&'a [usize]),
    /// The thread is running the operator of the stage with this id.
    Stage(usize),
}

/// A function that reads a monotonic clock, in nanoseconds.
pub type Stopwatch = Box<dyn Fn() -> u64 + Send>;

/// Measures the time that one thread spends on each [`Activity`]. The default profiler has no clock and measures
/// nothing.
#[derive(Default)]
pub struct Profiler {
    clock: Option<Stopwatch>,
    /// The reading of the clock when the current activity began.
    started_ns: u64,
    /// The current activity, if it is `Packets` or `Stage`.
    current: Option<Work<'static>>,
    /// The edge ids of the current activity, if it is `Edges`. The ids are copied because the activity borrows them.
    current_edges: Vec<usize>,
    pub costs: Costs,
}

impl Profiler {
    pub fn new(clock: Stopwatch, edge_count: usize, stage_count: usize) -> Profiler {
        let costs = Costs {
            packets: 0.0,
            edges: vec![0.0; edge_count],
            stages: vec![0.0; stage_count],
            rows: vec![0.0; edge_count],
        };
        Profiler { clock: Some(clock), costs, ..Profiler::default() }
    }

    /// Ends the current activity, and attributes the time until the next call to `activity`.
    #[inline]
    // @rename turn_to switch_to
    pub fn turn_to(&mut self, activity: Work) {
        if let Some(clock) = &self.clock {
            self.record_switch(clock(), activity);
        }
    }

    /// Counts rows that were sent along an edge.
    pub fn count_rows(&mut self, edge_id: usize, row_count: usize) {
        if let Some(total) = self.costs.rows.get_mut(edge_id) {
            *total += row_count as f64;
        }
    }

    fn record_switch(&mut self, now_ns: u64, next: Work) {
        let elapsed_ns = (now_ns - self.started_ns) as f64;
        self.started_ns = now_ns;

        let ns_per_edge = elapsed_ns / self.current_edges.len() as f64;
        for edge_id in self.current_edges.drain(..) {
            self.costs.edges[edge_id] += ns_per_edge;
        }
        match self.current.take() {
            Some(Work::Packets) => self.costs.packets += elapsed_ns,
            Some(Work::Stage(stage_id)) => self.costs.stages[stage_id] += elapsed_ns,
            _ => {}
        }

        match next {
            Work::Waiting => {}
            Work::Packets => self.current = Some(Work::Packets),
            Work::Edges(edge_ids) => self.current_edges.extend(edge_ids),
            Work::Stage(stage_id) => self.current = Some(Work::Stage(stage_id)),
        }
    }
}
