//! The sending end of all the edges that leave one origin: filter, project, combine and route.

use std::collections::BTreeMap;

use super::router::Router;
use super::runtime_filter::RuntimeFilter;
use super::shared_aggregation::SharedAggregation;
use crate::exec::aggregate::Reduction;
use crate::exec::expr::{EvalContext, Operand, Program, select};
use crate::exec::memory::MemoryReservation;
use crate::exec::message::{Destination, Message, OutputBuffer, Progress, Watermark};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::profiler::Work;
use crate::exec::{ExecContext, build};
use crate::packet::Source;
use crate::sql::physical::{Edge, Expr, Operation, Plan, Role, Stage, Target, Temporal};
use crate::types::time::{END, Interval};
use crate::types::{Batch, Column, Loss, Losses, ScalarRef, Type};

/// Losses wait for a window to end, unless this many have gathered.
pub const MAX_WAITING_LOSSES: usize = 64;

/// What the packets' outlet does beyond a stage's. See [`super::LowLevel`].
pub trait Timing {
    /// Removes the rows that are too late for an edge, and records their loss.
    fn admit(&mut self, _edge: usize, _windows: &Windows, _rows: &mut Vec<u32>, _losses: &mut Vec<(usize, Loss)>) {}

    /// Whether [`Self::admit`] would remove any row.
    fn has_late(&self, _windows: &Windows) -> bool {
        false
    }

    /// Visits the rows in runs, each with its window if that is known without the first column.
    fn by_window(&self, _windows: &Windows, rows: &[u32], mut visit: impl FnMut(Option<i64>, &[u32])) {
        visit(None, rows);
    }
}

impl Timing for () {}

/// The edges that a batch is for: all, or those of its source, and if it is a sample those of its class.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct EdgeSelector {
    pub source: Option<Source>,
    pub class: Option<usize>,
    /// Of flow records, the way in which they have been spread over windows, if they have.
    pub spread: Option<usize>,
}

/// An edge's `window` and `admits`.
pub struct Windows {
    pub filed: Temporal,
    pub admits: Option<Temporal>,
}

/// The expressions that an edge evaluates.
pub struct Selection {
    pub filter: Vec<Expr>,
    pub columns: Vec<Expr>,
}

impl Selection {
    /// The columns that they read, with repeats.
    pub fn inputs(&self) -> Vec<usize> {
        self.filter.iter().chain(&self.columns).flat_map(Expr::columns).collect()
    }
}

enum Route {
    Only(Destination),
    ByKey(Box<Router>),
}

struct OutEdge {
    edge: usize,
    /// Its rows are whole groups of a sample of keys, and stay so, and so count only once.
    drops_weight: bool,
    filter: Vec<Operand>,
    columns: Vec<Operand>,
    windows: Windows,
    /// The stage whose sieve its rows pass, and their side.
    sieve: Option<(usize, usize)>,
    combiner: Option<Box<dyn Operator>>,
    /// Its family has taken the present batch.
    is_served: bool,
    route: Route,
}

pub struct EdgeSender {
    origin: Option<usize>,
    producer: usize,
    /// One for all the legs, so that what they share is computed once for each batch.
    program: Program,
    /// The edges that need each of its steps.
    users: Vec<Vec<usize>>,
    legs: Vec<OutEdge>,
    /// Each edge's place among them.
    places: Vec<usize>,
    /// Each edge's source, and its class for shedding.
    kinds: Vec<EdgeSelector>,
    families: Vec<SharedAggregation>,
    sieves: BTreeMap<usize, RuntimeFilter>,
    /// Everyone who waits for this origin's progress.
    listeners: Vec<Destination>,
    /// A sensor's rows cross a network, so combining is worth it however little it saves.
    may_step_aside: bool,
    published: Watermark,
    losses: Losses,
    pressures: Losses,
    edge_losses: Vec<(usize, Loss)>,
    rows: Vec<u32>,
    combined: Batch,
    charge: MemoryReservation,
}

impl EdgeSender {
    pub fn new(
        plan: &Plan,
        origin: Option<usize>,
        producer: usize,
        context: &ExecContext,
        selection: impl Fn(&Edge) -> Selection,
    ) -> EdgeSender {
        let (mut program, mut listeners, sieves) = (Program::default(), Vec::new(), sieves(plan, origin, context));
        let leg = |(number, edge): (usize, &Edge)| {
            let stage = edge.target.stage().map(|stage| &plan.stages[stage]);
            let combiner = stage.filter(|_| edge.combines).map(|stage| build::build_combiner(stage, context));
            let route = match stage.filter(|_| !plan.leaves(edge)) {
                None => Route::Only(Destination::Output),
                Some(_) if edge.is_local => Route::Only(Destination::Shard(producer)),
                Some(stage) => Route::ByKey(Box::new(Router::new(&stage.shard_key, context.shards, context.seed))),
            };
            let destinations = match route {
                Route::Only(destination) => vec![destination],
                Route::ByKey(_) => (0..context.shards).map(Destination::Shard).collect(),
            };
            listeners.retain(|listener| !destinations.contains(listener));
            listeners.extend(destinations);
            let Selection { filter, columns } = selection(edge);
            let (filter, columns) = (program.add_all(&filter), program.add_all(&columns));
            let windows = Windows { filed: edge.window.clone(), admits: edge.admits.clone() };
            let sieve = if let Target::Stage { stage, side } = edge.target {
                sieves.contains_key(&stage).then_some((stage, side))
            } else {
                None
            };
            let drops_weight = origin.is_some() && plan.shedding.passages[number].keeps_keys;
            OutEdge { edge: number, drops_weight, filter, columns, windows, sieve, combiner, is_served: false, route }
        };
        let mut legs: Vec<OutEdge> = plan.edges_from(origin).map(leg).collect();
        // A sieve learns of a batch's keys before it judges the batch's rows.
        legs.sort_by_key(|leg| matches!(leg.sieve, Some((_, 0))));
        let mut places = vec![0; if origin.is_none() { plan.edges.len() } else { 0 }];
        legs.iter().enumerate().filter(|_| origin.is_none()).for_each(|(place, leg)| places[leg.edge] = place);
        let families = plan
            .families
            .iter()
            .filter(|_| origin.is_none())
            .map(|family| SharedAggregation::new(plan, family, &mut program, context))
            .collect();
        let (losses, edge_losses, rows, combined) = Default::default();
        let charge = MemoryReservation::new(&context.account);
        EdgeSender {
            origin,
            producer,
            users: program.users(legs.iter().map(|leg| (leg.edge, [&leg.filter[..], &leg.columns].concat()))),
            program,
            legs,
            places,
            kinds: (plan.edges.iter().zip(&plan.shedding.passages).filter(|_| origin.is_none()))
                .map(|(edge, passage)| EdgeSelector { source: edge.source(), class: passage.class, spread: None })
                .collect(),
            pressures: Losses::default(),
            families,
            sieves,
            listeners,
            may_step_aside: plan.tier != Role::Sensor,
            published: Watermark::FIRST,
            losses,
            edge_losses,
            rows,
            combined,
            charge,
        }
    }

    pub fn push(
        &mut self,
        batch: &Batch,
        takers: EdgeSelector,
        observed: Interval,
        timing: &mut impl Timing,
        dock: &mut OutputBuffer,
    ) {
        let inputs = batch.borrowed();
        let EdgeSelector { source, class, spread } = takers;
        let takes = |edge: &usize| {
            (class.is_none() || self.kinds[*edge].class == class)
                && (source.is_none() || (self.kinds[*edge].source, self.kinds[*edge].spread) == (source, spread))
        };
        self.program.run_stepwise(&inputs, EvalContext::of(batch, observed), |step| {
            dock.meter.turn_to(Work::Edges(&self.users[step]));
            takers == EdgeSelector::default() || self.users[step].iter().any(takes)
        });
        let column = |operand: &Operand| self.program.column(&inputs, *operand);
        for family in self.families.iter_mut().filter(|family| takes(&family.edges[0])) {
            dock.meter.turn_to(Work::Edges(&family.edges));
            // Late packets are counted for each query, so a batch that has one goes the long way.
            let windows = &self.legs[self.places[family.edges[0]]].windows;
            if timing.has_late(windows) || (self.may_step_aside && family.steps_aside(batch.len)) {
                continue;
            }
            let filters: Vec<&[Operand]> =
                family.classes.iter().map(|&edge| &self.legs[self.places[edge]].filter[..]).collect();
            family.classify(batch.len, filters.iter().map(|filter| filter.iter().map(column)), &mut self.rows);
            if !self.rows.is_empty() {
                timing.by_window(windows, &self.rows, |window, rows| family.accept(batch, column, window, rows));
            }
            family.edges.iter().for_each(|&edge| self.legs[self.places[edge]].is_served = true);
        }
        for leg in self.legs.iter_mut().filter(|leg| takes(&leg.edge)) {
            if std::mem::take(&mut leg.is_served) {
                continue;
            }
            dock.meter.turn_to(Work::Edges(&[leg.edge]));
            select(batch.len, leg.filter.iter().map(column), &mut self.rows);
            timing.admit(leg.edge, &leg.windows, &mut self.rows, &mut self.edge_losses);
            if self.rows.is_empty() {
                continue;
            }
            let columns: Vec<&Column> = leg.columns.iter().map(column).collect();
            let weight = if leg.drops_weight { 1 } else { batch.weight };
            // The other side's sample may be yet to come, so a sieve cannot judge this one.
            let sieve = leg.sieve.filter(|(_, side)| class.is_none() || *side != 0);
            if let Some((sieve, side)) = sieve.and_then(|(stage, side)| Some((self.sieves.get_mut(&stage)?, side))) {
                sieve.pass(side, &columns, &mut self.rows);
            }
            let Some(combiner) = &mut leg.combiner else {
                leg.route.send((leg.edge, self.producer), (batch, weight), &columns, &self.rows, dock);
                continue;
            };
            timing.by_window(&leg.windows, &self.rows, |window, rows| {
                if !(self.may_step_aside && combiner.steps_aside(rows.len())) {
                    return combiner.accept(OperatorInput {
                        window,
                        weight,
                        ..OperatorInput::of(0, batch, &columns, rows, false)
                    });
                }
                let (mut columns, mut values) = (columns.clone(), Column::default());
                if let Some(window) = window {
                    values.repeat(Type::Integer, ScalarRef::Word(window), batch.len);
                    columns[0] = &values;
                }
                leg.route.send((leg.edge, self.producer), (batch, weight), &columns, rows, dock);
            });
        }
        self.settle();
    }

    /// Sends one batch that a combiner has evicted, or holds for a window that `mark` closes.
    /// False once there is none, which is when `mark` may be published.
    pub fn drain(&mut self, mark: Watermark, dock: &mut OutputBuffer) -> bool {
        let outlook = EmitContext::at(if mark.is_last { END } else { mark.watermark });
        let batch = &mut self.combined;
        let drains = |family: &mut SharedAggregation| {
            dock.meter.turn_to(Work::Edges(&family.edges));
            family.drain(outlook, batch, &mut |edge, batch, columns, rows| {
                self.legs[self.places[edge]].route.send((edge, self.producer), (batch, 1), columns, rows, dock);
            })
        };
        if self.families.iter_mut().any(drains) {
            self.settle();
            return true;
        }
        let mut emits = |leg: &mut OutEdge| {
            leg.combiner.as_mut().is_some_and(|combiner| {
                dock.meter.turn_to(Work::Edges(&[leg.edge]));
                combiner.emit(outlook, batch)
            })
        };
        let Some(at) = self.legs.iter_mut().position(&mut emits) else { return false };
        self.rows.clear();
        self.rows.extend(0..batch.len as u32);
        let leg = &mut self.legs[at];
        leg.route.send((leg.edge, self.producer), (batch, 1), &batch.borrowed(), &self.rows, dock);
        self.settle();
        true
    }

    pub fn publish(&mut self, mark: Watermark, stamp: u64, dock: &mut OutputBuffer) {
        let (losses, edge_losses) = (std::mem::take(&mut self.losses), std::mem::take(&mut self.edge_losses));
        let pressures = std::mem::take(&mut self.pressures);
        let progress =
            Progress { origin: self.origin, producer: self.producer, mark, losses, pressures, edge_losses, stamp };
        dock.outgoing.extend(self.listeners.iter().map(|&listener| (listener, Message::Progress(progress.clone()))));
        self.published = mark;
        self.settle();
    }

    pub fn published(&self) -> Watermark {
        self.published
    }

    /// Records a loss, to be passed on with the next progress.
    pub fn lose(&mut self, loss: Loss) {
        self.losses.add(loss);
    }

    /// Likewise one of a single edge.
    pub fn lose_on(&mut self, edge: usize, loss: Loss) {
        self.edge_losses.push((edge, loss));
    }

    /// From now on an edge takes only the records that have been spread in this way.
    pub fn set_spread(&mut self, edge: usize, spread: usize) {
        self.kinds[edge].spread = Some(spread);
    }

    /// Records a time under pressure, to be passed on with the next progress.
    pub fn press(&mut self, pressure: Loss) {
        self.pressures.add(pressure);
    }

    /// Whether so many losses have gathered that they must be published even with no new watermark.
    pub fn has_losses_due(&self) -> bool {
        self.losses.len() + self.pressures.len() + self.edge_losses.len() > MAX_WAITING_LOSSES
    }

    pub fn is_overdue(&self) -> bool {
        self.combiners().any(Operator::is_overdue)
    }

    fn combiners(&self) -> impl Iterator<Item = &(dyn Operator + 'static)> {
        let shared =
            self.families.iter().flat_map(SharedAggregation::combiners).map(|combiner| combiner as &dyn Operator);
        self.legs.iter().filter_map(|leg| leg.combiner.as_deref()).chain(shared)
    }

    pub fn reduction(&self) -> Reduction {
        let add =
            |all: Reduction, own: Reduction| Reduction { rows: all.rows + own.rows, groups: all.groups + own.groups };
        self.combiners().map(Operator::reduction).fold(Reduction::default(), add)
    }

    fn settle(&mut self) {
        let held = self.combiners().map(Operator::bytes).chain(self.sieves.values().map(RuntimeFilter::bytes));
        self.charge.set(self.program.bytes() + held.sum::<usize>());
    }
}

/// The sieves of the filter joins whose two sides are packets that are sure to meet in one worker.
fn sieves(plan: &Plan, origin: Option<usize>, context: &ExecContext) -> BTreeMap<usize, RuntimeFilter> {
    let has_frames_alone = |stage| {
        plan.edges.iter().all(|edge| edge.target.stage() != Some(stage) || edge.source() == Some(Source::Frames))
    };
    let of_stage = |(number, stage): (usize, &Stage)| {
        let Operation::Join(joining) = &stage.operation else { return None };
        let meet = (context.shards == 1 && has_frames_alone(number)) || (stage.is_colocated && context.is_partitioned);
        RuntimeFilter::of(joining)
            .filter(|_| meet && origin.is_none() && plan.runs(number))
            .map(|sieve| (number, sieve))
    };
    plan.stages.iter().enumerate().filter_map(of_stage).collect()
}

impl Route {
    /// Sends rows of `columns`, which were computed from `source`.
    fn send(
        &mut self,
        (edge, producer): (usize, usize),
        (source, weight): (&Batch, u64),
        columns: &[&Column],
        rows: &[u32],
        dock: &mut OutputBuffer,
    ) {
        dock.meter.count(edge, rows.len());
        let mut ship = |destination: Destination, rows: &[u32]| {
            let mut batch = dock.spares.take();
            batch.gather(columns, rows);
            (batch.times, batch.weight, batch.grade) = (source.times, weight, source.grade);
            batch.is_partial = source.is_partial;
            dock.outgoing.push((destination, Message::Rows { edge, producer, batch }));
        };
        match self {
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
