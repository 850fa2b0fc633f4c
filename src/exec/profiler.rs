//! Attributes a thread's time to the edges and stages of the plan, for `wireql explain` and the console.

use std::mem;

/// The time that has been spent on each part of a plan.
#[derive(Clone, Default)]
pub struct PlanCosts {
    /// The time spent reading and decoding packets, which all queries share.
    pub packets_ns: f64,
    /// The time spent on each edge, by edge index.
    pub edges_ns: Vec<f64>,
    /// The time spent on each stage, by stage index.
    pub stages_ns: Vec<f64>,
    /// The number of rows that each edge has carried, by edge index.
    pub edge_rows: Vec<f64>,
}

impl PlanCosts {
    /// Adds the costs in `other`, which must be for the same plan, and resets `other` to zero.
    pub fn drain_from(&mut self, other: &mut PlanCosts) {
        self.packets_ns += mem::take(&mut other.packets_ns);
        add_and_reset(&mut self.edges_ns, &mut other.edges_ns);
        add_and_reset(&mut self.stages_ns, &mut other.stages_ns);
        add_and_reset(&mut self.edge_rows, &mut other.edge_rows);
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
pub enum Activity<'a> {
    /// The thread is idle. The time is not counted.
    Waiting,
    /// The thread is reading and decoding packets.
    Packets,
    /// The thread is working for all the edges with these indexes. The time is divided equally among them.
    Edges(&'a [usize]),
    /// The thread is running the operator of the stage with this index.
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
    current: Option<Activity<'static>>,
    /// The edge indexes of the current activity, if it is `Edges`. They are copied because the activity borrows them.
    current_edges: Vec<usize>,
    pub costs: PlanCosts,
}

impl Profiler {
    pub fn new(clock: Stopwatch, edge_count: usize, stage_count: usize) -> Profiler {
        let costs = PlanCosts {
            packets_ns: 0.0,
            edges_ns: vec![0.0; edge_count],
            stages_ns: vec![0.0; stage_count],
            edge_rows: vec![0.0; edge_count],
        };
        Profiler { clock: Some(clock), costs, ..Profiler::default() }
    }

    /// Ends the current activity, and attributes the time until the next call to `activity`.
    #[inline]
    pub fn switch_to(&mut self, activity: Activity) {
        if let Some(clock) = &self.clock {
            self.record_switch(clock(), activity);
        }
    }

    /// Counts rows that were sent along an edge.
    pub fn count_rows(&mut self, edge_index: usize, row_count: usize) {
        if let Some(total) = self.costs.edge_rows.get_mut(edge_index) {
            *total += row_count as f64;
        }
    }

    fn record_switch(&mut self, now_ns: u64, next: Activity) {
        let elapsed_ns = (now_ns - self.started_ns) as f64;
        self.started_ns = now_ns;

        let ns_per_edge = elapsed_ns / self.current_edges.len() as f64;
        for edge_index in self.current_edges.drain(..) {
            self.costs.edges_ns[edge_index] += ns_per_edge;
        }
        match self.current.take() {
            Some(Activity::Packets) => self.costs.packets_ns += elapsed_ns,
            Some(Activity::Stage(stage_index)) => self.costs.stages_ns[stage_index] += elapsed_ns,
            _ => {}
        }

        match next {
            Activity::Waiting => {}
            Activity::Packets => self.current = Some(Activity::Packets),
            Activity::Edges(edge_indexes) => self.current_edges.extend(edge_indexes),
            Activity::Stage(stage_index) => self.current = Some(Activity::Stage(stage_index)),
        }
    }
}
