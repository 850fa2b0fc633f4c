//! One shard of the high level: every stage's state for one part of its key.

use super::operator::{self, Input, Operator, Outlook};
use super::outlet::{Outlet, Selection};
use super::{Charge, Context, Destination, Dock, Frontier, Mark, Message, Progress, Router, Work};
use crate::data::time::{END, Interval, START};
use crate::data::{Batch, Loss, Losses, Quality};
use crate::plan::{Edge, Plan, Stage, Target};

struct StageState {
    operator: Box<dyn Operator>,
    /// The edges into it, in order, each with its progress.
    inputs: Vec<(usize, Frontier)>,
    /// In terms of this stage's own windows' ends.
    losses: Losses,
    /// It has had no input from before this time.
    since: i64,
    /// How many columns its results have.
    width: usize,
    stamp: u64,
    outlet: Outlet,
    charge: Charge,
}

pub struct Shard<'p> {
    plan: &'p Plan,
    number: usize,
    context: Context,
    stages: Vec<StageState>,
    /// The stages before this one have nothing to do.
    first_busy: usize,
    emitted: Batch,
    /// Rows refused at the memory limit.
    pub discarded_rows: u64,
}

/// One stage's state from one shard, free of any table or plan.
pub struct Saved {
    fingerprint: u64,
    batches: Vec<(usize, Batch)>,
    losses: Losses,
    since: i64,
}

impl<'p> Shard<'p> {
    pub fn new(plan: &'p Plan, number: usize, context: &Context) -> Shard<'p> {
        let as_planned = |edge: &Edge| Selection { filter: edge.filter.clone(), columns: edge.columns.clone() };
        let state = |(index, stage): (usize, &Stage)| StageState {
            since: START,
            width: stage.columns.len(),
            operator: operator::build(stage, number, context),
            inputs: Vec::new(),
            losses: Losses::default(),
            stamp: 0,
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
            discarded_rows: 0,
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
        let (state, mut rows) = (&mut self.stages[stage], batch.rows());
        let columns = &batch.borrowed();
        // A stage within its share is never refused, so that one that is flooded does not blind the others.
        let context = &self.context;
        if context.may_discard && context.account.is_over() && state.operator.bytes() > context.stage_bytes {
            rows = state
                .operator
                .affordable_rows(Input::of(side, batch, columns, &rows, batch.is_partial), context.stage_bytes);
        }
        state.accept(Input::of(side, batch, columns, &rows, batch.is_partial));
        if rows.len() < batch.len {
            self.discarded_rows += (batch.len - rows.len()) as u64;
            self.lose(edge, Loss { times: batch.times, quality: Quality::LowerBound });
        }
    }

    fn advance(&mut self, progress: &Progress) {
        for (number, edge) in self.plan.edges_from(progress.origin) {
            let Target::Stage { stage, .. } = edge.target else { continue };
            if edge.is_local && progress.producer != self.number {
                continue;
            }
            let own_losses = progress.edge_losses.iter().filter(|(of, _)| *of == number).map(|(_, loss)| *loss);
            progress.losses.iter().chain(own_losses).for_each(|loss| self.lose(edge, loss));
            let state = &mut self.stages[stage];
            let input = state.inputs.partition_point(|(edge, _)| *edge < number);
            state.inputs[input].1.advance(if edge.is_local { 0 } else { progress.producer }, progress.mark);
            state.stamp = state.stamp.max(progress.stamp);
            self.first_busy = self.first_busy.min(stage);
        }
    }

    /// Marks every window of the edge's target that rows from the time of the loss could have reached.
    fn lose(&mut self, edge: &Edge, mut loss: Loss) {
        let Target::Stage { stage, .. } = edge.target else { return };
        loss.times.to = self.plan.stages[stage].reach(edge.window.value_at(loss.times.to.saturating_sub(1)));
        if edge.origin.stage().is_none() && !self.plan.stages[stage].operation.merges() {
            // Only an aggregation applies the weights. Past any other stage, sampled packets are just missing.
            loss.quality = Quality::LowerBound;
        }
        self.stages[stage].lose(loss);
    }

    /// Does a batch's worth of the work that is due. False if there is none.
    pub fn step(&mut self, dock: &mut Dock) -> bool {
        while let Some(stage) = self.stages.get_mut(self.first_busy) {
            if stage.step(self.first_busy, &mut self.emitted, dock) {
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
        self.stages.into_iter().zip(&self.plan.stages).map(|(mut state, stage)| Saved {
            fingerprint: stage.fingerprint,
            batches: state.operator.save(),
            losses: state.losses,
            since: state.since,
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
                own.iter().flat_map(|saved| saved.losses.iter()).for_each(|loss| shard.stages[index].lose(loss));
                let unfed: Vec<usize> =
                    shard.stages[index].inputs.iter().map(|(edge, _)| *edge).filter(|_| own.is_empty()).collect();
                let missed = Loss { times: Interval { from: START, to: now }, quality: Quality::LowerBound };
                unfed.into_iter().for_each(|edge| shard.lose(&plan.edges[edge], missed));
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

    fn lose(&mut self, loss: Loss) {
        // One that ends before it begins spoils no window of its own, but may be in a later row's history.
        self.losses.add(loss);
        self.outlet.lose(loss);
    }

    /// Sends results on, each with its quality.
    fn send(&mut self, emitted: &mut Batch, observed: Interval, dock: &mut Dock) {
        let end = emitted.times.to;
        emitted.quality = self.losses.quality_at(end);
        let Some(since) = emitted.columns.get(self.width).filter(|_| self.losses.len() > 0) else {
            return self.outlet.push(emitted, observed, &mut (), dock);
        };
        let qualities: Vec<Quality> =
            since.words.iter().map(|&since| self.losses.quality_since(since, end).max(emitted.quality)).collect();
        for quality in [Quality::Exact, Quality::Estimated, Quality::LowerBound]
            .into_iter()
            .filter(|quality| qualities.contains(quality))
        {
            let (mut part, mut rows) = (Batch::default(), emitted.rows());
            rows.retain(|&row| qualities[row as usize] == quality);
            part.gather(&emitted.borrowed(), &rows);
            if quality > emitted.quality {
                self.outlet.lose(Loss { times: emitted.times, quality });
            }
            self.outlet.push(&Batch { quality, times: emitted.times, ..part }, observed, &mut (), dock);
        }
    }

    fn step(&mut self, number: usize, emitted: &mut Batch, dock: &mut Dock) -> bool {
        // What a combiner has evicted goes first, which keeps it within its bound.
        if self.outlet.drain(self.outlet.published(), dock) {
            return true;
        }
        dock.meter.turn_to(Work::Stage(number));
        let mark = Mark::least(self.inputs.iter().map(|(_, frontier)| frontier.mark()));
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
