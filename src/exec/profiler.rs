//! Shares out a thread's time among the edges and stages that it works for. It is off unless it is given a clock.

/// Nanoseconds spent.
#[derive(Clone, Default)]
pub struct Costs {
    /// On reading and decoding packets, for all the queries.
    pub packets: f64,
    pub edges: Vec<f64>,
    pub stages: Vec<f64>,
    /// Not a time: the rows that each edge has carried.
    pub rows: Vec<f64>,
}

impl Costs {
    /// Adds those of the same plan, and leaves them at 0.
    pub fn take_from(&mut self, other: &mut Costs) {
        self.packets += std::mem::take(&mut other.packets);
        for (all, more) in [
            (&mut self.edges, &mut other.edges),
            (&mut self.stages, &mut other.stages),
            (&mut self.rows, &mut other.rows),
        ] {
            all.resize(all.len().max(more.len()), 0.0);
            all.iter_mut().zip(more).for_each(|(sum, more)| *sum += std::mem::take(more));
        }
    }
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    Waiting,
    Packets,
    /// They pay equal shares.
    Edges(&'a [usize]),
    Stage(usize),
}

pub type Stopwatch = Box<dyn Fn() -> u64 + Send>;

#[derive(Default)]
pub struct Profiler {
    clock: Option<Stopwatch>,
    since: u64,
    /// The present work, but for its edges.
    work: Option<Work<'static>>,
    edges: Vec<usize>,
    pub costs: Costs,
}

impl Profiler {
    pub fn new(clock: Stopwatch, edges: usize, stages: usize) -> Profiler {
        let costs = Costs { packets: 0.0, edges: vec![0.0; edges], stages: vec![0.0; stages], rows: vec![0.0; edges] };
        Profiler { clock: Some(clock), costs, ..Profiler::default() }
    }

    /// The time from now on is spent on this.
    #[inline]
    pub fn turn_to(&mut self, work: Work) {
        if let Some(clock) = &self.clock {
            self.settle(clock(), work);
        }
    }

    pub fn count(&mut self, edge: usize, rows: usize) {
        self.costs.rows.get_mut(edge).into_iter().for_each(|sum| *sum += rows as f64);
    }

    fn settle(&mut self, now: u64, next: Work) {
        let spent = (now - std::mem::replace(&mut self.since, now)) as f64;
        let share = spent / self.edges.len() as f64;
        self.edges.drain(..).for_each(|edge| self.costs.edges[edge] += share);
        match self.work.take() {
            Some(Work::Packets) => self.costs.packets += spent,
            Some(Work::Stage(stage)) => self.costs.stages[stage] += spent,
            _ => {}
        }
        match next {
            Work::Waiting => {}
            Work::Packets => self.work = Some(Work::Packets),
            Work::Edges(edges) => self.edges.extend(edges),
            Work::Stage(stage) => self.work = Some(Work::Stage(stage)),
        }
    }
}
