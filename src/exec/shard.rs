//! One shard of the high level: every stage's state for one part of its key.

use super::grading::Grader;
use super::operator::{self, Input, Operator, Outlook};
use super::outlet::{Outlet, Selection};
use super::relief::{FEW_PANES, Part, Shortfall};
use super::{Charge, Context, Destination, Dock, Frontier, Mark, Message, Progress, Router, Work};
use crate::data::time::{END, Interval, START};
use crate::data::{Batch, Grade, Loss, Losses, Quality};
use crate::plan::{Edge, Operation, Plan, Stage, Target};

struct StageState {
    operator: Box<dyn Operator>,
    /// The edges into it, in order, each with its progress.
    inputs: Vec<(usize, Frontier)>,
    /// In terms of this stage's own windows' ends.
    losses: Losses,
    /// It has had no input from before this time.
    since: i64,
    grader: Grader,
    stamp: u64,
    outlet: Outlet,
    charge: Charge,
    /// What it held when it last had nothing to give up. It is not asked again until it has grown.
    stuck_bytes: usize,
}

pub struct Shard<'p> {
    plan: &'p Plan,
    number: usize,
    context: Context,
    stages: Vec<StageState>,
    /// The stages before this one have nothing to do.
    first_busy: usize,
    emitted: Batch,
    /// The groups and rows that have gone to keep within the memory limit.
    pub given_up: u64,
    has_summarised: bool,
}

/// One stage's state from one shard, free of any table or plan.
pub struct Saved {
    fingerprint: u64,
    batches: Vec<(usize, Batch)>,
    losses: Losses,
    sample_key: Vec<usize>,
    since: i64,
}

impl<'p> Shard<'p> {
    pub fn new(plan: &'p Plan, number: usize, context: &Context) -> Shard<'p> {
        let as_planned = |edge: &Edge| Selection { filter: edge.filter.clone(), columns: edge.columns.clone() };
        let state = |(index, stage): (usize, &Stage)| StageState {
            since: START,
            grader: Grader::new(stage, &plan.shedding.keys[index], context.seed),
            operator: operator::build(stage, number, context),
            inputs: Vec::new(),
            losses: Losses::default(),
            stamp: 0,
            stuck_bytes: 0,
            outlet: Outlet::new(plan, Some(index), number, context, as_planned),
            charge: Charge::new(&context.account),
        };
        let mut stages: Vec<StageState> = plan.stages.iter().enumerate().map(state).collect();
        for (index, edge) in plan.edges.iter().enumerate() {
            if let Target::Stage { stage, .. } = edge.target {
                stages[stage].inputs.push((index, Frontier::new(if edge.is_local { 1 } else { context.shards })));
            }
        }
        Shard {
            plan,
            number,
            context: context.clone(),
            stages,
            first_busy: 0,
            emitted: Batch::default(),
            given_up: 0,
            has_summarised: false,
        }
    }

    /// Takes a message in. This never makes another, so a shard can always empty its ring.
    pub fn receive(&mut self, message: Message, dock: &mut Dock) {
        match message {
            Message::Rows { edge, batch, .. } => {
                self.accept(&self.plan.edges[edge], &batch, dock);
                dock.spares.give(batch);
            }
            Message::Progress(progress) => self.advance(&progress),
        }
    }

    fn accept(&mut self, edge: &Edge, batch: &Batch, dock: &mut Dock) {
        let Target::Stage { stage, side } = edge.target else { return };
        dock.meter.turn_to(Work::Stage(stage));
        if self.context.may_summarise {
            // One that has had no rows for a while may be holding what the others were promised.
            let all = if self.context.account.is_over() { 0..self.stages.len() } else { stage..stage + 1 };
            all.for_each(|other| self.make_room(other, if other == stage { batch.len } else { 0 }));
        }
        self.stages[stage].accept(Input::of(side, batch, &batch.borrowed(), &batch.rows(), batch.is_partial));
    }

    /// A stage may grow into what is free. One within its share never gives way, so a flood in one does not blind the others.
    fn make_room(&mut self, number: usize, coming: usize) {
        let (state, stage, Context { account, stage_bytes, reserved_bytes, shards, .. }) =
            (&mut self.stages[number], &self.plan.stages[number], &self.context);
        // The other shards may be about to take their part of it too.
        let (wanted, limit) = (account.used() + reserved_bytes, account.limit());
        let most = (state.operator.bytes() + limit.saturating_sub(wanted) / shards)
            .saturating_sub(wanted.saturating_sub(limit))
            .max(*stage_bytes);
        if state.operator.peak_bytes(coming) <= most {
            state.stuck_bytes = 0;
            return;
        } else if state.operator.bytes() < state.stuck_bytes / 4 * 5 {
            return;
        }
        let mut shortfalls = Vec::new();
        state.operator.give_up(most, coming, &mut shortfalls);
        state.charge.set(state.operator.bytes());
        state.stuck_bytes = if shortfalls.is_empty() { state.operator.bytes() } else { 0 };
        let pane = if let Operation::Aggregate(grouping) = &stage.operation { &grouping.pane } else { &stage.closes };
        let loss = |&Shortfall { part, quality, rows }: &Shortfall| {
            let times = match part {
                Part::Pane(value) => Interval { from: pane.end_of(value).saturating_sub(1), to: stage.reach(value) },
                Part::Ending(end) => Interval::closing(end),
                Part::History => {
                    Interval { from: state.outlet.published().watermark, to: pane.end_at(state.mark().watermark) }
                }
            };
            Loss { times, grade: Grade { quality, hides_rows: rows > 0, ..Grade::EXACT } }
        };
        let mut losses: Vec<Loss> = shortfalls.iter().map(loss).collect();
        if losses.len() > FEW_PANES {
            // A mark for each of thousands of windows would cost more than the windows.
            let span = |a: Loss, b: Loss| Loss {
                times: Interval { from: a.times.from.min(b.times.from), to: a.times.to.max(b.times.to) },
                grade: a.grade.worst(b.grade),
            };
            losses = losses.into_iter().reduce(span).into_iter().collect();
        }
        losses.into_iter().for_each(|loss| state.lose(stage, loss));
        self.given_up += shortfalls.iter().map(|shortfall| shortfall.rows as u64).sum::<u64>();
        self.has_summarised |= !shortfalls.is_empty();
    }

    /// Whether it has had to give something up since the last call.
    pub fn take_summarised(&mut self) -> bool {
        std::mem::take(&mut self.has_summarised)
    }

    /// The rows that outer joins have held back.
    pub fn withheld(&self) -> u64 {
        self.stages.iter().map(|stage| stage.grader.withheld).sum()
    }

    fn advance(&mut self, progress: &Progress) {
        for Loss { times, grade } in progress.pressures.iter() {
            let (shedding, mirror_weight) = (&self.plan.shedding, self.context.mirror_weight);
            let weights = shedding.weights(grade.one_in.into());
            for (number, passage) in shedding.passages.iter().enumerate() {
                let weight = passage.class.map_or(1, |class| weights[class]);
                let one_in = Grade::of_packets(weight * if weight > 1 { mirror_weight } else { 1 }).one_in;
                self.lose(number, Loss { times, grade: Grade { one_in, ..passage.sampled(weight) } });
            }
        }
        for (number, edge) in self.plan.edges_from(progress.origin) {
            let Target::Stage { stage, .. } = edge.target else { continue };
            if edge.is_local && progress.producer != self.number {
                continue;
            }
            let own_losses = progress.edge_losses.iter().filter(|(of, _)| *of == number).map(|(_, loss)| *loss);
            progress.losses.iter().chain(own_losses).for_each(|loss| self.lose(number, loss));
            let state = &mut self.stages[stage];
            let input = state.inputs.partition_point(|(edge, _)| *edge < number);
            state.inputs[input].1.advance(if edge.is_local { 0 } else { progress.producer }, progress.mark);
            state.stamp = state.stamp.max(progress.stamp);
            self.first_busy = self.first_busy.min(stage);
        }
    }

    /// Marks every window of the edge's target that rows from the time of the loss could have reached.
    fn lose(&mut self, number: usize, Loss { times, grade }: Loss) {
        let edge = &self.plan.edges[number];
        let Some(stage) = edge.target.stage().filter(|_| grade != Grade::EXACT) else { return };
        let to = self.plan.stages[stage].reach(edge.window.value_at(times.to.saturating_sub(1)));
        self.stages[stage].lose(
            &self.plan.stages[stage],
            Loss { times: Interval { to, ..times }, grade: self.plan.shedding.passages[number].pass(grade) },
        );
    }

    /// Does a batch's worth of the work that is due. False if there is none.
    pub fn step(&mut self, dock: &mut Dock) -> bool {
        while let Some(stage) = self.stages.get_mut(self.first_busy) {
            if stage.step(self.first_busy, &mut self.emitted, dock) {
                if self.context.may_summarise {
                    self.make_room(self.first_busy, 0);
                }
                let own = Destination::Shard(self.number);
                let kept: Vec<_> = dock.outgoing.extract_if(.., |(destination, _)| *destination == own).collect();
                kept.into_iter().for_each(|(_, message)| self.receive(message, dock));
                return true;
            }
            self.first_busy += 1;
        }
        false
    }

    pub fn is_done(&self) -> bool {
        self.stages.iter().all(|stage| stage.outlet.published().is_last)
    }

    /// Writes out the state of a shard that is done, for the next plan.
    pub fn save(self) -> impl Iterator<Item = Saved> {
        self.stages.into_iter().zip(&self.plan.stages).zip(&self.plan.shedding.keys).map(|((mut state, stage), key)| {
            Saved {
                sample_key: key.clone(),
                fingerprint: stage.fingerprint,
                batches: state.operator.save(),
                losses: state.losses,
                since: state.since,
            }
        })
    }

    /// Reads state back into the stages that have its fingerprint, sharding it by their own keys.
    /// Any other stage has missed the packets before `now`, and its first windows say so.
    pub fn restore(shards: &mut [Shard], saved: &[Saved], now: i64) {
        let Some(Shard { plan, context, .. }) = shards.first() else { return };
        let (plan, seed) = (*plan, context.seed);
        for (index, stage) in plan.stages.iter().enumerate() {
            let own: Vec<&Saved> = saved.iter().filter(|saved| saved.fingerprint == stage.fingerprint).collect();
            let mut router = Router::new(&stage.shard_key, shards.len(), seed);
            for (side, batch) in own.iter().flat_map(|saved| &saved.batches).filter(|(_, batch)| batch.len > 0) {
                let columns = &batch.borrowed();
                let parts = router.split(columns, batch.len, &batch.rows());
                for (shard, rows) in shards.iter_mut().zip(parts) {
                    shard.stages[index].accept(Input::of(*side, batch, columns, rows, true));
                }
            }
            for shard in shards.iter_mut() {
                shard.stages[index].since = own.first().map_or(now, |saved| saved.since.min(now));
                for mut loss in own.iter().flat_map(|saved| saved.losses.iter()) {
                    // How much a summarised key may lack is not saved, and the keys of a sample are not those of the new plan.
                    let is_summary = loss.grade.hides_rows && loss.grade.one_in == 1;
                    if is_summary || (loss.grade.keys_one_in > 1 && own[0].sample_key != plan.shedding.keys[index]) {
                        loss.grade =
                            Grade { quality: Quality::LowerBound, keys_one_in: 1, hides_rows: true, ..loss.grade };
                    }
                    shard.stages[index].lose(stage, loss);
                }
                let unfed: Vec<usize> =
                    shard.stages[index].inputs.iter().map(|(edge, _)| *edge).filter(|_| own.is_empty()).collect();
                let missed = Loss::of(Interval { from: START, to: now });
                unfed.into_iter().for_each(|edge| shard.lose(edge, missed));
            }
        }
    }
}

impl StageState {
    fn accept(&mut self, input: Input) {
        if !input.rows.is_empty() {
            self.operator.accept(input);
            self.charge.set(self.operator.bytes());
        }
    }

    fn lose(&mut self, stage: &Stage, loss: Loss) {
        // One that ends before it begins spoils no window of its own, but may be in a later row's history.
        self.losses.add(loss);
        self.outlet.lose(Loss { times: Interval { to: stage.last_missed(loss), ..loss.times }, ..loss });
    }

    fn send(&mut self, emitted: &mut Batch, observed: Interval, dock: &mut Dock) {
        self.grader.grade(emitted, &self.losses, |rows, is_worse| {
            if is_worse {
                self.outlet.lose(Loss { times: rows.times, grade: rows.grade });
            }
            if rows.len > 0 {
                self.outlet.push(rows, None, observed, &mut (), dock);
            }
        });
    }

    fn mark(&self) -> Mark {
        Mark::least(self.inputs.iter().map(|(_, frontier)| frontier.mark()))
    }

    fn step(&mut self, number: usize, emitted: &mut Batch, dock: &mut Dock) -> bool {
        // What a combiner has evicted goes first, which keeps it within its bound.
        if self.outlet.drain(self.outlet.published(), dock) {
            return true;
        }
        dock.meter.turn_to(Work::Stage(number));
        let mark = self.mark();
        let mark =
            Mark { ordinal: END, observed: mark.observed.within(Interval { from: self.since, to: END }), ..mark };
        let outlook = Outlook { watermark: mark.watermark, observed: mark.observed, losses: &self.losses };
        let has_rows = self.operator.emit(outlook, emitted);
        self.charge.set(self.operator.bytes());
        if has_rows {
            self.send(emitted, mark.observed, dock);
        } else if mark == self.outlet.published() && !self.outlet.has_losses_due() {
            return false;
        } else if !self.outlet.drain(mark, dock) {
            self.outlet.publish(mark, self.stamp, dock);
            self.losses.forget_through(mark.watermark);
        }
        true
    }
}
