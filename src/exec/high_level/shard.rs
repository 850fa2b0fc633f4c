//! One shard of the high level: routes messages to the stages, runs the stages in turn, and divides memory among them.

use super::scheduler::StageScheduler;
use super::stage_state::{FrozenStage, StageInput, StageState, new_sender};
use crate::exec::context::ExecContext;
use crate::exec::message::{Destination, EdgeLoss, Frontier, Message, MessageBuffer, Progress};
use crate::exec::profiler::Activity;
use crate::packet::Source;
use crate::sql::physical::{Edge, Plan, Target};
use crate::types::time::Interval;
use crate::types::{Batch, Completeness, Loss};

const MAX_NARROW_COLUMNS: usize = 12;

/// The state of every stage for one slice of the stage's keys.
pub struct Shard<'p> {
    pub(super) plan: &'p Plan,
    /// The shard's index among all shards.
    pub(super) index: usize,
    pub(super) context: ExecContext,
    /// One entry for each of the plan's stages, in the same order.
    pub(super) stages: Vec<StageState>,
    pub(super) scheduler: StageScheduler,
    /// The stages that the current snapshot has yet to copy.
    pub(super) frozen_stages: Vec<FrozenStage>,
    /// Scratch space for the results of a stage with few columns, and of a stage with many. A single batch would have to
    /// free and allocate columns whenever the stage changes.
    results: [Batch; 2],
    eviction_stats: EvictionStats,
    /// The rows that were discarded for lack of time, until the runtime takes the count.
    pub(super) discarded_rows: u64,
    /// Makes each throttled batch keep different rows.
    pub(super) throttled_batches: u64,
}

/// Counts the rows that a shard has left out of its results.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct EvictionStats {
    /// Whether any state was evicted, or made approximate, to stay within the memory limit.
    pub has_evicted: bool,
    /// The number of groups and rows that were evicted.
    pub evicted_rows: u64,
    /// The number of unmatched rows that outer joins did not emit, because their match may have been shed or evicted.
    pub withheld_rows: u64,
}

impl<'p> Shard<'p> {
    /// Creates the shard with the given index, with no state.
    pub fn new(plan: &'p Plan, index: usize, context: &ExecContext) -> Shard<'p> {
        let stages = (0..plan.stages.len()).map(|stage_index| StageState::new(plan, stage_index, index, context));
        let mut shard = Shard {
            plan,
            index,
            context: context.clone(),
            stages: stages.collect(),
            scheduler: StageScheduler::new(plan),
            discarded_rows: 0,
            throttled_batches: 0,
            frozen_stages: Vec::new(),
            results: Default::default(),
            eviction_stats: EvictionStats::default(),
        };
        shard.reset_inputs();
        shard
    }

    /// Sets the watermark of every edge into a stage to its initial value.
    fn reset_inputs(&mut self) {
        for (stage_index, state) in self.stages.iter_mut().enumerate() {
            state.inputs.clear();
            self.scheduler.wake(stage_index);
        }
        for (edge_index, edge) in self.plan.edges.iter().enumerate() {
            if let Target::Stage { stage, .. } = edge.target {
                let producers = if edge.is_local { 1 } else { self.context.shards };
                self.stages[stage].inputs.push(StageInput { edge_index, frontier: Frontier::new(producers) });
            }
        }
    }

    /// Prepares a shard that [is done](Self::is_done) for more input under the same plan. The state is kept.
    pub fn resume(&mut self) {
        for (stage_index, state) in self.stages.iter_mut().enumerate() {
            state.sender = new_sender(self.plan, stage_index, self.index, &self.context);
        }
        self.reset_inputs();
    }

    /// Takes in a message. This never produces a message, so a shard can empty its ring even if other rings are full.
    pub fn receive(&mut self, message: Message, output: &mut MessageBuffer) {
        match message {
            Message::Rows { edge, batch, .. } => {
                let Some(target) = self.plan.edges[edge].target.stage() else { return };
                let state = &mut self.stages[target];
                if !state.is_frozen && state.deferred.is_empty() {
                    return self.receive_rows(edge, batch, output);
                }
                state.deferred_bytes += batch.allocated_bytes();
                state.deferred.push_back((edge, batch));
                // Two batches leave the queue for each that joins it, so the queue empties however busy the stage is.
                self.receive_deferred_batch(target, output);
                self.receive_deferred_batch(target, output);
            }
            Message::Progress(progress) => self.receive_progress(&progress),
        }
    }

    /// Passes a stage its oldest deferred batch. Returns false if there is none, or if the stage is frozen.
    fn receive_deferred_batch(&mut self, stage_index: usize, output: &mut MessageBuffer) -> bool {
        let state = &mut self.stages[stage_index];
        let Some((edge_index, batch)) = state.deferred.pop_front_if(|_| !state.is_frozen) else { return false };
        state.deferred_bytes -= batch.allocated_bytes();
        self.receive_rows(edge_index, batch, output);
        true
    }

    /// Passes a batch to the edge's target stage, after making room for the batch if eviction is allowed.
    fn receive_rows(&mut self, edge_index: usize, mut batch: Batch, output: &mut MessageBuffer) {
        let Target::Stage { stage: target, side } = self.plan.edges[edge_index].target else { return };
        output.profiler.switch_to(Activity::Stage(target));
        if let one_in @ 2.. = self.stages[target].keeps_one_in {
            self.apply_throttle(edge_index, one_in, &mut batch);
        }
        if self.context.may_evict {
            if self.context.memory_pool.is_over_limit() {
                // Check all stages, because an idle stage may be holding memory that the others are entitled to.
                for stage_index in 0..self.stages.len() {
                    self.enforce_memory_budget(stage_index, if stage_index == target { batch.len } else { 0 });
                }
            } else {
                self.enforce_memory_budget(target, batch.len);
            }
        }
        self.stages[target].accept_batch(side, &mut batch);
        self.stages[target].record_operator_evictions(&self.plan.stages[target]);
        self.count_evictions(target);
        output.batch_pool.recycle(batch);
    }

    /// Records the losses in a progress message, and advances the watermarks of the edges from its origin.
    fn receive_progress(&mut self, progress: &Progress) {
        let plan = self.plan;
        let shard_index = self.index;
        let is_relevant = |edge: &Edge| {
            let feeds_running_stage = edge.target.stage().is_some_and(|stage_index| plan.runs_stage(stage_index));
            // A local edge has only one producer, which is this shard.
            feeds_running_stage && (!edge.is_local || progress.producer == shard_index)
        };

        for EdgeLoss { edge_index, loss } in progress.losses_by_edge(plan, self.context.mirror_weight) {
            if is_relevant(&plan.edges[edge_index]) {
                self.record_edge_loss(edge_index, loss);
            }
        }

        for (edge_index, edge) in plan.edges_from(progress.origin).filter(|(_, edge)| is_relevant(edge)) {
            let Target::Stage { stage: target, .. } = edge.target else { continue };
            let state = &mut self.stages[target];
            let input_index = state.inputs.partition_point(|input| input.edge_index < edge_index);
            let lag_ns = if edge.source() == Some(Source::Flows) { self.context.flow_lag_ns } else { 0 };
            let producer = if edge.is_local { 0 } else { progress.producer };
            state.inputs[input_index].frontier.advance(producer, progress.watermark.delayed_by(lag_ns));
            if let Some(provisional) = &mut state.provisional {
                provisional.is_due = true;
            }
            state.closed_at_ns = state.closed_at_ns.max(progress.closed_at_ns);
            self.scheduler.wake(target);
        }
    }

    /// Records a loss on an edge, extended to cover every window of the target stage that the lost rows belonged to.
    pub(super) fn record_edge_loss(&mut self, edge_index: usize, loss: Loss) {
        let edge = &self.plan.edges[edge_index];
        let Some(target) = edge.target.stage() else { return };
        if loss.completeness == Completeness::EXACT {
            return;
        }
        let stage = &self.plan.stages[target];
        let last_pane = edge.window.value_at(loss.times.to.saturating_sub(1));
        let times = Interval { from: loss.times.from, to: stage.last_window_end(last_pane) };
        // Sampled input gives estimates only if the target can scale its results. Otherwise they are lower bounds.
        let completeness = self.plan.shedding.edges[edge_index].propagate(loss.completeness);
        self.stages[target].record_loss(stage, Loss { times, completeness });
    }

    /// Does one batch of the work that is due. Returns false if there is none.
    pub fn step(&mut self, output: &mut MessageBuffer) -> bool {
        self.step_any_stage(output).is_some()
    }

    /// Like [`Self::step`], and returns the index of the stage that has worked.
    pub fn step_any_stage(&mut self, output: &mut MessageBuffer) -> Option<usize> {
        loop {
            let stage_index = self.scheduler.next_stage()?;
            let has_worked = self.receive_deferred_batch(stage_index, output) || self.step_stage(stage_index, output);
            self.scheduler.end_step(stage_index, has_worked);
            if has_worked {
                return Some(stage_index);
            }
        }
    }

    fn step_stage(&mut self, stage_index: usize, output: &mut MessageBuffer) -> bool {
        let (stage, state) = (&self.plan.stages[stage_index], &mut self.stages[stage_index]);
        let results = &mut self.results[usize::from(stage.columns.len() > MAX_NARROW_COLUMNS)];
        if !self.plan.runs_stage(stage_index) || state.is_frozen || !state.step(stage_index, stage, results, output) {
            return false;
        }
        self.eviction_stats.withheld_rows += state.completeness_tracker.take_withheld_rows();
        self.count_evictions(stage_index);
        if self.context.may_evict {
            self.enforce_memory_budget(stage_index, 0);
        }
        self.receive_own_messages(output);
        true
    }

    /// Delivers the messages that this shard has addressed to itself, so that they do not cross a ring.
    fn receive_own_messages(&mut self, output: &mut MessageBuffer) {
        let this_shard = Destination::Shard(self.index);
        let messages: Vec<_> = output.outgoing.extract_if(.., |(destination, _)| *destination == this_shard).collect();
        for (_, message) in messages {
            self.receive(message, output);
        }
    }

    /// Returns whether every stage that runs in this process has published its last watermark.
    pub fn is_done(&self) -> bool {
        self.stages
            .iter()
            .enumerate()
            .all(|(index, state)| state.sender.published().is_last || !self.plan.runs_stage(index))
    }

    /// Returns how many bytes a stage may hold at present.
    ///
    /// A stage may grow into free memory, and must shrink by the excess when the pool is over its limit. But a stage is
    /// always allowed its guaranteed share, so that a flood in one query does not blind the other queries.
    fn memory_budget(&self, stage_index: usize) -> usize {
        let limit = self.context.memory_pool.limit();
        let committed = self.context.memory_pool.used() + self.context.reserved_bytes;
        // The free memory is divided, because the other shards may be about to use it too.
        let free_share = limit.saturating_sub(committed) / self.context.shards;
        let excess = committed.saturating_sub(limit);
        (self.stages[stage_index].operator.bytes() + free_share).saturating_sub(excess).max(self.context.stage_bytes)
    }

    /// Evicts from a stage if `incoming_rows` more rows could take it over its memory budget.
    fn enforce_memory_budget(&mut self, stage_index: usize, incoming_rows: usize) {
        let max_bytes = self.memory_budget(stage_index);
        let stage = &self.plan.stages[stage_index];
        self.stages[stage_index].evict_to_fit(stage, max_bytes, incoming_rows);
        self.count_evictions(stage_index);
    }

    fn count_evictions(&mut self, stage_index: usize) {
        for eviction in self.stages[stage_index].uncounted_evictions.drain(..) {
            self.eviction_stats.has_evicted = true;
            self.eviction_stats.evicted_rows += eviction.rows as u64;
        }
    }

    /// Returns the counts of evicted and withheld rows since the last call.
    pub fn take_eviction_stats(&mut self) -> EvictionStats {
        std::mem::take(&mut self.eviction_stats)
    }
}
