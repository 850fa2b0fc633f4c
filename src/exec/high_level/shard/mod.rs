//! One shard of the high level: every stage's state for one part of its key.

mod snapshot;

use super::completeness::CompletenessTracker;
use crate::exec::exchange::{EdgeSelector, EdgeSender, Selection};
use crate::exec::memory::{Eviction, FEW_PANES, MemoryReservation, Part};
use crate::exec::message::{Destination, Frontier, Message, OutputBuffer, Progress, Watermark};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::profiler::Work;
use crate::exec::{ExecContext, build};
use crate::sql::physical::{Edge, Grouping, Operation, Plan, Stage, Target, Trigger};
use crate::types::time::{END, Interval, LATEST, START};
use crate::types::{Batch, Completeness, Loss, Losses};

struct StageState {
    operator: Box<dyn Operator>,
    /// The edges into it, in order, each with its progress.
    inputs: Vec<(usize, Frontier)>,
    /// In terms of this stage's own windows' ends.
    losses: Losses,
    /// It has had no input from before this time.
    since: i64,
    /// If it was read from a checkpoint, the times in which no process was running.
    gaps: Vec<Interval>,
    grader: CompletenessTracker,
    stamp: u64,
    outlet: EdgeSender,
    charge: MemoryReservation,
    /// What it held when it last had nothing to give up. It is not asked again until it has grown.
    stuck_bytes: usize,
}

pub struct Shard<'p> {
    plan: &'p Plan,
    number: usize,
    context: ExecContext,
    stages: Vec<StageState>,
    /// The stages before this one have nothing to do.
    first_busy: usize,
    emitted: Batch,
    relief: EvictionStats,
}

#[derive(Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct EvictionStats {
    pub has_summarised: bool,
    /// The groups and rows that have gone to keep within the memory limit.
    pub given_up: u64,
    /// The rows that outer joins have held back.
    pub withheld: u64,
}

fn outlet(plan: &Plan, stage: usize, shard: usize, context: &ExecContext) -> EdgeSender {
    let as_planned = |edge: &Edge| Selection { filter: edge.filter.clone(), columns: edge.columns.clone() };
    EdgeSender::new(plan, Some(stage), shard, context, as_planned)
}

impl<'p> Shard<'p> {
    pub fn new(plan: &'p Plan, number: usize, context: &ExecContext) -> Shard<'p> {
        let stages = (0..plan.stages.len()).map(|index| StageState::new(plan, index, number, context)).collect();
        let (emitted, relief) = Default::default();
        let mut shard = Shard { plan, number, context: context.clone(), stages, first_busy: 0, emitted, relief };
        shard.await_inputs();
        shard
    }

    fn await_inputs(&mut self) {
        self.stages.iter_mut().for_each(|state| state.inputs.clear());
        for (index, edge) in self.plan.edges.iter().enumerate() {
            if let Target::Stage { stage, .. } = edge.target {
                self.stages[stage]
                    .inputs
                    .push((index, Frontier::new(if edge.is_local { 1 } else { self.context.shards })));
            }
        }
        self.first_busy = 0;
    }

    /// Lets a shard that is done go on under the same plan, with all that it holds.
    pub fn resume(&mut self) {
        for (index, state) in self.stages.iter_mut().enumerate() {
            state.outlet = outlet(self.plan, index, self.number, &self.context);
        }
        self.await_inputs();
    }

    /// Takes a message in. This never makes another, so a shard can always empty its ring.
    pub fn receive(&mut self, message: Message, dock: &mut OutputBuffer) {
        match message {
            Message::Rows { edge, batch, .. } => {
                self.accept(&self.plan.edges[edge], &batch, dock);
                dock.spares.give(batch);
            }
            Message::Progress(progress) => self.advance(&progress),
        }
    }

    fn accept(&mut self, edge: &Edge, batch: &Batch, dock: &mut OutputBuffer) {
        let Target::Stage { stage, side } = edge.target else { return };
        dock.meter.turn_to(Work::Stage(stage));
        if self.context.may_summarise {
            // One that has had no rows for a while may be holding what the others were promised.
            let all = if self.context.account.is_over() { 0..self.stages.len() } else { stage..stage + 1 };
            all.for_each(|other| self.make_room(other, if other == stage { batch.len } else { 0 }));
        }
        self.stages[stage].accept(OperatorInput::of(side, batch, &batch.borrowed(), &batch.rows(), batch.is_partial));
    }

    /// A stage may grow into what is free. One within its share never gives way, so a flood in one does not blind the others.
    fn make_room(&mut self, number: usize, coming: usize) {
        let (state, stage, ExecContext { account, stage_bytes, reserved_bytes, shards, .. }) =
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
        let loss = |&Eviction { part, quality, rows }: &Eviction| {
            let times = match part {
                Part::Pane(value) => Interval { from: pane.end_of(value).saturating_sub(1), to: stage.reach(value) },
                Part::Ending(end) => Interval::closing(end),
                Part::History => {
                    Interval { from: state.outlet.published().watermark, to: pane.end_at(state.mark().watermark) }
                }
            };
            Loss { times, grade: Completeness { quality, hides_rows: rows > 0, ..Completeness::EXACT } }
        };
        let mut losses: Vec<Loss> = shortfalls.iter().map(loss).collect();
        if losses.len() > FEW_PANES {
            // A mark for each of thousands of windows would cost more than the windows.
            losses = losses.into_iter().reduce(Loss::spanning).into_iter().collect();
        }
        losses.into_iter().for_each(|loss| state.lose(stage, loss));
        self.relief.given_up += shortfalls.iter().map(|shortfall| shortfall.rows as u64).sum::<u64>();
        self.relief.has_summarised |= !shortfalls.is_empty();
    }

    /// What it has had to give up since the last call.
    pub fn take_relief(&mut self) -> EvictionStats {
        std::mem::take(&mut self.relief)
    }

    fn advance(&mut self, progress: &Progress) {
        let (plan, own) = (self.plan, self.number);
        let is_for_it = |edge: &Edge| {
            edge.target.stage().is_some_and(|stage| plan.runs(stage)) && (!edge.is_local || progress.producer == own)
        };
        let losses = progress.by_edge(plan, self.context.mirror_weight).into_iter();
        losses.filter(|(edge, _)| is_for_it(&plan.edges[*edge])).for_each(|(edge, loss)| self.lose(edge, loss));
        for (number, edge) in plan.edges_from(progress.origin).filter(|(_, edge)| is_for_it(edge)) {
            let Target::Stage { stage, .. } = edge.target else { continue };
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
        let Some(stage) = edge.target.stage().filter(|_| grade != Completeness::EXACT) else { return };
        let to = self.plan.stages[stage].reach(edge.window.value_at(times.to.saturating_sub(1)));
        self.stages[stage].lose(
            &self.plan.stages[stage],
            Loss { times: Interval { to, ..times }, grade: self.plan.shedding.passages[number].pass(grade) },
        );
    }

    /// Does a batch's worth of the work that is due. False if there is none.
    pub fn step(&mut self, dock: &mut OutputBuffer) -> bool {
        while let Some(stage) = self.stages.get_mut(self.first_busy) {
            if self.plan.runs(self.first_busy)
                && stage.step(self.first_busy, &self.plan.stages[self.first_busy], &mut self.emitted, dock)
            {
                self.relief.withheld += std::mem::take(&mut stage.grader.withheld);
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
        self.stages.iter().enumerate().all(|(at, stage)| stage.outlet.published().is_last || !self.plan.runs(at))
    }
}

impl StageState {
    fn new(plan: &Plan, index: usize, shard: usize, context: &ExecContext) -> StageState {
        let stage = &plan.stages[index];
        StageState {
            since: START,
            gaps: Vec::new(),
            grader: CompletenessTracker::new(stage, &plan.shedding.keys[index], context.seed),
            operator: build::build(stage, shard, context),
            inputs: Vec::new(),
            losses: Losses::default(),
            stamp: 0,
            stuck_bytes: 0,
            outlet: outlet(plan, index, shard, context),
            charge: MemoryReservation::new(&context.account),
        }
    }

    fn accept(&mut self, input: OperatorInput) {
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

    fn send(&mut self, emitted: &mut Batch, observed: Interval, dock: &mut OutputBuffer) {
        self.grader.grade(emitted, &self.losses, |rows, is_worse| {
            if is_worse {
                self.outlet.lose(Loss { times: rows.times, grade: rows.grade });
            }
            if rows.len > 0 {
                self.outlet.push(rows, EdgeSelector::default(), observed, &mut (), dock);
            }
        });
    }

    /// For the rates of a window that an earlier process began: times that are as long as those that all of them observed.
    fn observed(&self, stage: &Stage, end: i64, own: Interval) -> Interval {
        let Some(last) = self.gaps.last() else { return own };
        let start = stage.window_start(end.min(LATEST));
        let missed = self.gaps.iter().map(|gap| gap.to.min(end).saturating_sub(gap.from.max(start)).max(0));
        if start < last.to { Interval { from: missed.fold(start, i64::saturating_add), ..own } } else { own }
    }

    fn mark(&self) -> Watermark {
        Watermark::least(self.inputs.iter().map(|(_, frontier)| frontier.mark()))
    }

    fn step(&mut self, number: usize, stage: &Stage, emitted: &mut Batch, dock: &mut OutputBuffer) -> bool {
        // What a combiner has evicted goes first, which keeps it within its bound.
        if self.outlet.drain(self.outlet.published(), dock) {
            return true;
        }
        dock.meter.turn_to(Work::Stage(number));
        let mark @ Watermark { ordinal, .. } = self.mark();
        let mark =
            Watermark { ordinal: END, observed: mark.observed.within(Interval { from: self.since, to: END }), ..mark };
        let outlook = EmitContext {
            watermark: mark.watermark,
            ordinal,
            observed: self.observed(stage, mark.watermark, mark.observed),
            losses: &self.losses,
        };
        let has_rows = self.operator.emit(outlook, emitted);
        self.charge.set(self.operator.bytes());
        if has_rows {
            let observed = self.observed(stage, emitted.times.to, mark.observed);
            // A window in which no process ran was not empty, and must not be filled as if it had been.
            let is_filled =
                matches!(&stage.operation, Operation::Aggregate(Grouping { life: Trigger::Running { .. }, .. }));
            if !is_filled || self.gaps.is_empty() || observed.from < emitted.times.to {
                self.send(emitted, observed, dock);
            }
        } else if mark == self.outlet.published() && !self.outlet.has_losses_due() {
            return false;
        } else if !self.outlet.drain(mark, dock) {
            self.outlet.publish(mark, self.stamp, dock);
            self.losses.forget_through(mark.watermark);
        }
        true
    }
}
