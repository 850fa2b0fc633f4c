//! One worker of an aggregator, which runs a shard of the high level and unpacks its share of the chunks.
//!
//! In each [tick](super::exchange), a worker handles the messages that it has received, and then runs its shard until
//! the shard is idle. The messages that result are delivered at the end of the next tick.

use std::collections::{BTreeMap, BTreeSet};

use super::exchange::{AFTER_ALL_ENTRIES, ExchangeMessage, TickExchange};
use super::log_state::AcceptedChunk;
use super::message::{LEADER, RestoreRequest, WorkerMessage};
use super::peers::WorkerChannels;
use crate::cluster::log::rows;
use crate::exec::{
    BatchPool, Checkpoint, Destination, EdgeLoss, EvictionStats, ExecContext, Message, MessageBuffer, Progress, Router,
    Shard, Watermark,
};
use crate::sql::physical::Plan;
use crate::types::time::Interval;
use crate::types::{Batch, Loss};

const MAX_POOLED_BATCHES: usize = 64;

/// A shard, with its connection to the other workers.
pub struct AggregatorWorker<'p> {
    plan: &'p Plan,
    context: ExecContext,
    /// For each stage, whether snapshots include the stage's state.
    is_in_snapshot: Vec<bool>,
    shard: Shard<'p>,
    output: MessageBuffer,
    /// A router for each stage that receives rows from the sensors, by stage index.
    routers: BTreeMap<usize, Router>,
    /// The latest watermark from the leader.
    watermark: Watermark,
    is_paused: bool,
    has_quit: bool,
    exchange: TickExchange,
}

impl<'p> AggregatorWorker<'p> {
    /// Creates a worker. Call this on the thread that will run the worker.
    pub fn new(channels: WorkerChannels, plan: &'p Plan, context: &ExecContext) -> AggregatorWorker<'p> {
        let exchange = TickExchange::new(channels);
        let routers = plan
            .shipped_edges()
            .filter_map(|(_, edge)| edge.target.stage())
            .map(|stage| (stage, Router::new(&plan.stages[stage].shard_key, context.shards, context.seed)))
            .collect();
        AggregatorWorker {
            plan,
            context: context.clone(),
            is_in_snapshot: plan.snapshot_stages(),
            shard: Shard::new(plan, exchange.worker_index(), context),
            output: MessageBuffer::new(BatchPool::new(MAX_POOLED_BATCHES)),
            routers,
            watermark: Watermark::FIRST,
            is_paused: false,
            has_quit: false,
            exchange,
        }
    }

    /// Returns the number of workers in all processes together.
    pub fn worker_count(&self) -> usize {
        self.context.shards
    }

    /// Returns whether the worker has received [`WorkerMessage::Quit`].
    pub fn has_quit(&self) -> bool {
        self.has_quit
    }

    pub fn batch_pool(&self) -> &BatchPool {
        &self.output.batch_pool
    }

    /// Sends a message to one worker. `log_position` orders the message among the other messages of this tick.
    pub fn send(&mut self, receiver: usize, log_position: u64, message: WorkerMessage) {
        self.exchange.send(receiver, log_position, message);
    }

    /// Sends a copy of a message to every worker, including this worker.
    pub fn broadcast(&mut self, log_position: u64, message: &WorkerMessage) {
        for receiver in 0..self.worker_count() {
            self.send(receiver, log_position, message.clone());
        }
    }

    /// Runs one tick, and discards any messages for the leader.
    pub fn tick(&mut self) {
        self.tick_with_leader(|_, _| {});
    }

    /// Runs one tick, and passes the messages that concern the leader to `to_leader`.
    pub fn tick_with_leader(&mut self, mut to_leader: impl FnMut(WorkerMessage, &BatchPool)) {
        for ExchangeMessage { order, message, .. } in self.exchange.end_tick() {
            match message {
                WorkerMessage::Chunk(chunk) => self.distribute_chunk(order.log_position, chunk),
                WorkerMessage::Shard(message) => self.shard.receive(message, &mut self.output),
                WorkerMessage::Resume(restore_request) => self.resume(restore_request),
                WorkerMessage::Quit => self.has_quit = true,
                WorkerMessage::Advance { watermark, ref losses } => {
                    self.watermark = watermark.unwrap_or(self.watermark);
                    for progress in self.progress_of_sensors(losses) {
                        // Some edges lead from the sensors directly to an output, so the leader needs the progress too.
                        if self.exchange.worker_index() == LEADER {
                            to_leader(WorkerMessage::Output(Message::Progress(progress.clone())), self.batch_pool());
                        }
                        self.shard.receive(Message::Progress(progress), &mut self.output);
                    }
                    to_leader(message, self.batch_pool());
                }
                WorkerMessage::Output(_)
                | WorkerMessage::Paused(_)
                | WorkerMessage::Evictions(_)
                | WorkerMessage::StopRequested => to_leader(message, self.batch_pool()),
            }
        }
        if !self.is_paused {
            self.run_shard();
        }
    }

    /// Converts the current watermark into the progress messages that a shard expects from the low level.
    ///
    /// A shard waits for progress from one producer for each shard, for each origin of its rows. The log's watermark
    /// already covers all sensors, so the watermark is repeated for every producer. Only producer 0 reports the losses.
    fn progress_of_sensors(&self, losses: &[EdgeLoss]) -> Vec<Progress> {
        let origins: BTreeSet<_> = self.plan.shipped_edges().map(|(_, edge)| edge.origin.stage()).collect();
        let mut messages = Vec::new();
        for origin in origins {
            let is_from_origin = |loss: &EdgeLoss| self.plan.edges[loss.edge_index].origin.stage() == origin;
            for producer in 0..self.worker_count() {
                let edge_losses =
                    if producer == 0 { losses.iter().copied().filter(is_from_origin).collect() } else { Vec::new() };
                messages.push(Progress {
                    origin,
                    producer,
                    watermark: self.watermark,
                    losses: Default::default(),
                    shed_intervals: Default::default(),
                    edge_losses,
                    closed_at_ns: 0,
                });
            }
        }
        messages
    }

    /// Unpacks a chunk and forwards its accepted batches. If the chunk is corrupt, those batches are reported as lost.
    fn distribute_chunk(&mut self, log_position: u64, chunk: AcceptedChunk) {
        let headers = chunk.batches.iter().zip(chunk.is_batch_accepted);
        let Some(batches) = rows::unpack(&chunk.body, &chunk.batches, self.plan) else {
            let accepted = headers.filter(|&(_, is_accepted)| is_accepted);
            let losses = accepted
                .map(|(header, _)| EdgeLoss { edge_index: header.edge, loss: Loss::unrecoverable(header.times) })
                .collect();
            self.broadcast(log_position, &WorkerMessage::Advance { watermark: None, losses });
            return;
        };
        for ((header, is_accepted), batch) in headers.zip(batches) {
            if is_accepted {
                self.route_batch(log_position, header.edge, chunk.sensor_index, batch);
            }
        }
    }

    /// Sends each row of a sensor's batch to the shard that owns the row's key. This is the only exchange on the way
    /// into the high level. A batch whose edge leads to an output goes to the leader instead.
    fn route_batch(&mut self, log_position: u64, edge: usize, sensor_index: usize, batch: Batch) {
        let target_stage = self.plan.edges[edge].target.stage();
        let Some(router) = target_stage.and_then(|stage| self.routers.get_mut(&stage)) else {
            let rows = Message::Rows { edge, producer: sensor_index, batch };
            self.exchange.send(LEADER, log_position, WorkerMessage::Output(rows));
            return;
        };

        let columns = batch.column_refs();
        for (shard_index, row_indexes) in router.split(&columns, batch.len, &batch.all_rows()).enumerate() {
            if row_indexes.is_empty() {
                continue;
            }
            let mut part = self.output.batch_pool.take(columns.len());
            part.gather(&columns, row_indexes);
            part.times = batch.times;
            part.weight = batch.weight;
            part.completeness = batch.completeness;
            part.is_partial = batch.is_partial;
            let rows = Message::Rows { edge, producer: sensor_index, batch: part };
            self.exchange.send(shard_index, log_position, WorkerMessage::Shard(rows));
        }
    }

    /// Runs the shard until it is idle, and sends its output. Pauses if the shard has finished its part of a pause.
    fn run_shard(&mut self) {
        while self.shard.step(&mut self.output) {}
        for (destination, message) in std::mem::take(&mut self.output.outgoing) {
            match destination {
                Destination::Shard(index) => self.send(index, AFTER_ALL_ENTRIES, WorkerMessage::Shard(message)),
                Destination::Output => self.send(LEADER, AFTER_ALL_ENTRIES, WorkerMessage::Output(message)),
            }
        }
        let evictions = self.shard.take_eviction_stats();
        if evictions != EvictionStats::default() {
            self.send(LEADER, AFTER_ALL_ENTRIES, WorkerMessage::Evictions(evictions));
        }
        if self.watermark.is_last && self.shard.is_done() {
            self.pause();
        }
    }

    /// Sends the shard's checkpoint to the leader, and stops running the shard.
    ///
    /// The shard must not run again until all shards have paused. Its next progress message would have `is_last`
    /// cleared, so a shard that was still waiting for other producers would never finish.
    fn pause(&mut self) {
        self.shard.resume();
        let stages = self.shard.snapshot(|stage| self.is_in_snapshot[stage]);
        let checkpoint = Checkpoint { seed: self.context.seed, observed: Interval::ALWAYS, stages };
        self.send(LEADER, AFTER_ALL_ENTRIES, WorkerMessage::Paused(checkpoint.to_bytes()));
        self.is_paused = true;
    }

    fn resume(&mut self, restore_request: Option<RestoreRequest>) {
        self.is_paused = false;
        self.watermark.is_last = false;
        if let Some(request) = restore_request {
            self.restore(request);
        }
    }

    /// Loads this shard's keys from a snapshot. A checkpoint that is unreadable or has a different seed is skipped.
    fn restore(&mut self, request: RestoreRequest) {
        let mut saved_stages = Vec::new();
        for bytes in &request.shard_checkpoints {
            if let Ok(checkpoint) = Checkpoint::from_bytes(bytes)
                && checkpoint.seed == self.context.seed
            {
                saved_stages.extend(checkpoint.stages);
            }
        }
        let is_selected = |stage: usize| request.includes_all_stages || self.is_in_snapshot[stage];
        Shard::restore_stages(std::slice::from_mut(&mut self.shard), &saved_stages, request.resume_time, is_selected);
    }

    /// Waits for the workers of all processes to finish, so that no process mistakes this exit for a lost peer.
    pub fn finish(self) {
        self.exchange.close();
    }
}
