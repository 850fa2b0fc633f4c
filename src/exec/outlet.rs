//! The sending end of all the edges that leave one origin: filter, project, combine and route.

use super::operator::{self, Input, Operator, Role};
use super::program::{Operand, Program};
use super::{Charge, Context, Destination, Dock, Mark, Message, Progress, Router};
use crate::data::time::END;
use crate::data::{Batch, Column, Loss, Losses, keep_if};
use crate::plan::{Edge, Expr, Plan, Target, Temporal};

/// Losses wait for a window to end, unless this many have gathered.
pub const MOST_WAITING_LOSSES: usize = 64;

/// What the packets' outlet does beyond a stage's. See [`super::LowLevel`].
pub trait Timing {
    /// Removes the rows that are too late for an edge, and records their loss.
    fn admit(&mut self, _edge: usize, _window: &Temporal, _rows: &mut Vec<u32>, _losses: &mut Vec<(usize, Loss)>) {}

    /// Visits the rows in runs, each with its window if that is known without the first column.
    fn by_window(&self, _window: &Temporal, rows: &[u32], mut visit: impl FnMut(Option<i64>, &[u32])) {
        visit(None, rows);
    }
}

impl Timing for () {}

/// The expressions that an edge evaluates.
pub struct Selection {
    pub filter: Vec<Expr>,
    pub columns: Vec<Expr>,
}

enum Route {
    Only(Destination),
    ByKey(Router),
}

struct Leg {
    edge: usize,
    filter: Vec<Operand>,
    columns: Vec<Operand>,
    window: Temporal,
    combiner: Option<Box<dyn Operator>>,
    route: Route,
}

pub struct Outlet {
    origin: Option<usize>,
    producer: usize,
    /// One for all the legs, so that what they share is computed once for each batch.
    program: Program,
    legs: Vec<Leg>,
    /// Everyone who waits for this origin's progress.
    listeners: Vec<Destination>,
    published: Mark,
    losses: Losses,
    edge_losses: Vec<(usize, Loss)>,
    rows: Vec<u32>,
    combined: Batch,
    charge: Charge,
}

impl Outlet {
    pub fn new(
        plan: &Plan,
        origin: Option<usize>,
        producer: usize,
        context: &Context,
        selection: impl Fn(&Edge) -> Selection,
    ) -> Outlet {
        let (mut program, mut listeners) = (Program::default(), Vec::new());
        let leg = |(number, edge): (usize, &Edge)| {
            let (route, combiner) = match edge.target {
                Target::Output(_) => (Route::Only(Destination::Output), None),
                Target::Stage { .. } if edge.is_local => (Route::Only(Destination::Shard(producer)), None),
                Target::Stage { stage, .. } => {
                    let stage = &plan.stages[stage];
                    let combiner = edge.combines.then(|| operator::build(stage, Role::Combiner, context));
                    (Route::ByKey(Router::new(&stage.shard_key, context.shards, context.seed)), combiner)
                }
            };
            let destinations = match route {
                Route::Only(destination) => vec![destination],
                Route::ByKey(_) => (0..context.shards).map(Destination::Shard).collect(),
            };
            listeners.retain(|listener| !destinations.contains(listener));
            listeners.extend(destinations);
            let Selection { filter, columns } = selection(edge);
            let (filter, columns) = (program.add_all(&filter), program.add_all(&columns));
            Leg { edge: number, filter, columns, window: edge.window.clone(), combiner, route }
        };
        let legs = plan.edges_from(origin).map(leg).collect();
        let (losses, edge_losses, rows, combined) = Default::default();
        let charge = Charge::new(&context.account);
        Outlet {
            origin,
            producer,
            program,
            legs,
            listeners,
            published: Mark::FIRST,
            losses,
            edge_losses,
            rows,
            combined,
            charge,
        }
    }

    pub fn push(&mut self, batch: &Batch, timing: &mut impl Timing, dock: &mut Dock) {
        let inputs = batch.borrowed();
        self.program.run(&inputs, batch.len, batch.quality);
        let column = |operand: &Operand| self.program.column(&inputs, *operand);
        for leg in &mut self.legs {
            select(batch.len, leg.filter.iter().map(column), &mut self.rows);
            timing.admit(leg.edge, &leg.window, &mut self.rows, &mut self.edge_losses);
            if self.rows.is_empty() {
                continue;
            }
            let columns: Vec<&Column> = leg.columns.iter().map(column).collect();
            let Some(combiner) = &mut leg.combiner else {
                leg.send(self.producer, batch, &columns, &self.rows, dock);
                continue;
            };
            timing.by_window(&leg.window, &self.rows, |window, rows| {
                combiner.accept(Input { window, ..Input::of(0, batch, &columns, rows, false) });
            });
        }
        self.settle();
    }

    /// Sends one batch that a combiner has evicted, or holds for a window that `mark` closes.
    /// False once there is none, which is when `mark` may be published.
    pub fn drain(&mut self, mark: Mark, dock: &mut Dock) -> bool {
        let watermark = if mark.is_last { END } else { mark.watermark };
        let batch = &mut self.combined;
        let mut emits = |leg: &mut Leg| leg.combiner.as_mut().is_some_and(|combiner| combiner.emit(watermark, batch));
        let Some(at) = self.legs.iter_mut().position(&mut emits) else { return false };
        self.rows.clear();
        self.rows.extend(0..batch.len as u32);
        self.legs[at].send(self.producer, batch, &batch.borrowed(), &self.rows, dock);
        self.settle();
        true
    }

    pub fn publish(&mut self, mark: Mark, stamp: u64, dock: &mut Dock) {
        let (losses, edge_losses) = (std::mem::take(&mut self.losses), std::mem::take(&mut self.edge_losses));
        let progress = Progress { origin: self.origin, producer: self.producer, mark, losses, edge_losses, stamp };
        dock.outgoing.extend(self.listeners.iter().map(|&listener| (listener, Message::Progress(progress.clone()))));
        self.published = mark;
        self.settle();
    }

    pub fn published(&self) -> Mark {
        self.published
    }

    /// Records a loss, to be passed on with the next progress.
    pub fn lose(&mut self, loss: Loss) {
        self.losses.add(loss);
    }

    /// Whether so many losses have gathered that they must be published even with no new watermark.
    pub fn has_losses_due(&self) -> bool {
        self.losses.len() + self.edge_losses.len() > MOST_WAITING_LOSSES
    }

    pub fn is_overdue(&self) -> bool {
        self.combiners().any(Operator::is_overdue)
    }

    fn combiners(&self) -> impl Iterator<Item = &(dyn Operator + 'static)> {
        self.legs.iter().filter_map(|leg| leg.combiner.as_deref())
    }

    fn settle(&mut self) {
        self.charge.set(self.program.bytes() + self.combiners().map(Operator::bytes).sum::<usize>());
    }
}

impl Leg {
    /// Sends rows of `columns`, which were computed from `source`.
    fn send(&mut self, producer: usize, source: &Batch, columns: &[&Column], rows: &[u32], dock: &mut Dock) {
        let mut ship = |destination: Destination, rows: &[u32]| {
            let mut batch = dock.spares.take();
            batch.gather(columns, rows);
            (batch.times, batch.weight, batch.quality) = (source.times, source.weight, source.quality);
            dock.outgoing.push((destination, Message::Rows { edge: self.edge, producer, batch }));
        };
        match &mut self.route {
            Route::Only(destination) => ship(*destination, rows),
            Route::ByKey(router) => {
                let parts = router.split(columns, source.len, rows).enumerate();
                parts
                    .filter(|(_, rows)| !rows.is_empty())
                    .for_each(|(shard, rows)| ship(Destination::Shard(shard), rows));
            }
        }
    }
}

/// The rows for which every condition is true.
fn select<'a>(len: usize, conditions: impl Iterator<Item = &'a Column>, rows: &mut Vec<u32>) {
    rows.clear();
    rows.extend(0..len as u32);
    for condition in conditions {
        keep_if(rows, |row| condition.words[row as usize] != 0);
    }
}
