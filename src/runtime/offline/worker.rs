//! The loop of a `worker-N` thread on a file, which alternates between reading chunks, its low level and its shard.
//!
//! The step numbers in this file refer to the hand-over that the [parent module](super) describes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;

use super::chunk_reader::{ChunkReader, ClaimedChunk, ResolvedChunk};
use super::handover::ChunkWorkspace;
use crate::alert::RecorderFeed;
use crate::exec::{Activity, BatchPool, Destination, ExecContext, LowLevel, Shard, Watermark};
use crate::metrics::{LostPackets, Ticker, TrafficCounter, WorkerCounters};
use crate::packet::Frames;
use crate::runtime::ingest::{BatchBuilder, Burst, BurstLosses, MessageFinder, TcpStreams, WorkerBatch};
use crate::runtime::rings::{IdleWaiter, Outbox, Rings};
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::state::RunContext;
use crate::sql::physical::Plan;

/// Every worker sends batches to every worker, so the pool of emptied batches grows with the square of their number.
const POOLED_BATCHES_PER_WORKER_PAIR: usize = 8;
const MAX_POOLED_BATCHES: usize = 8192;
const BYTES_PER_MIB: f64 = (1 << 20) as f64;

/// One worker's part of one chunk. Every worker gets a message for every chunk, if only for the watermark.
pub struct ChunkMessage {
    chunk_index: u64,
    packets: WorkerBatch,
    losses: BurstLosses,
    /// The watermark that holds once this chunk and all earlier chunks have been consumed.
    watermark: Watermark,
}

/// The state that the workers on one file share.
pub struct FileShared<'a> {
    plan: &'a Plan,
    settings: &'a Settings,
    pub context: ExecContext,
    run: &'a RunContext,
    reader: &'a ChunkReader<'a>,
    tcp_streams: TcpStreams,
    pub rings: &'a Rings,
    /// One inbox for each worker. An inbox has room for as many chunks as the read-ahead limit, so it is never full.
    inboxes: Vec<ArrayQueue<ChunkMessage>>,
    /// Returns batches of packets to the decoders after a low level has consumed them.
    batch_pool: BatchPool,
    /// Receives the frames, if alert pcaps are being recorded.
    recorder_feed: Option<Arc<RecorderFeed>>,
}

impl<'a> FileShared<'a> {
    pub fn new(
        plan: &'a Plan,
        settings: &'a Settings,
        run: &'a RunContext,
        reader: &'a ChunkReader<'a>,
        rings: &'a Rings,
        recorder_feed: Option<Arc<RecorderFeed>>,
    ) -> FileShared<'a> {
        let is_live = false;
        let workers = settings.workers();
        FileShared {
            plan,
            settings,
            context: settings.exec_context(plan, is_live),
            run,
            reader,
            tcp_streams: TcpStreams::new(settings, 1),
            rings,
            inboxes: (0..workers).map(|_| ArrayQueue::new(reader.read_ahead_chunks as usize)).collect(),
            batch_pool: BatchPool::new((POOLED_BATCHES_PER_WORKER_PAIR * workers.pow(2)).min(MAX_POOLED_BATCHES)),
            recorder_feed,
        }
    }
}

/// Returns why the run must fail, if the queries' state is over the memory limit and the run is not allowed to evict.
pub fn memory_limit_failure(context: &ExecContext) -> Option<String> {
    (context.memory_pool.is_over_limit() && !context.may_evict).then(|| {
        let limit_mib = context.memory_pool.limit() as f64 / BYTES_PER_MIB;
        format!(
            "the queries' state has exceeded the default limit of {limit_mib:.1} MiB; give --memory to set a limit \
             at which wireql evicts the lightest keys instead of failing, or use shorter windows"
        )
    })
}

/// The state of one worker thread.
pub struct FileWorker<'a> {
    shared: &'a FileShared<'a>,
    /// The index of this worker, which is also the index of its shard.
    index: usize,
    /// The chunk in `workspace`, while that chunk is waiting for its turn.
    claimed: Option<ClaimedChunk>,
    workspace: ChunkWorkspace,
    message_finder: MessageFinder,
    batch_builder: BatchBuilder,
    /// The messages that have been taken from the inbox but not yet consumed, by the index of their chunk.
    reorder_buffer: BTreeMap<u64, ChunkMessage>,
    /// The number of chunks consumed, which is also the index of the next chunk to consume.
    consumed_chunks: u64,
    low_level: LowLevel,
    shard: Shard<'a>,
    outbox: Outbox<'a>,
    counters: WorkerCounters,
    traffic: Option<TrafficCounter>,
}

impl<'a> FileWorker<'a> {
    pub fn new(shared: &'a FileShared<'a>, index: usize) -> FileWorker<'a> {
        let is_live = false;
        FileWorker {
            shared,
            index,
            claimed: None,
            workspace: ChunkWorkspace::new(shared.reader.format()),
            message_finder: MessageFinder::new(shared.plan, shared.settings),
            batch_builder: BatchBuilder::new(shared.plan, shared.settings, shared.batch_pool.clone(), is_live),
            reorder_buffer: BTreeMap::new(),
            consumed_chunks: 0,
            low_level: LowLevel::new(shared.plan, index, &shared.context),
            shard: Shard::new(shared.plan, index, &shared.context),
            outbox: Outbox::new(shared.rings),
            counters: WorkerCounters::default(),
            traffic: shared.settings.keeps_traffic_stats.then(|| TrafficCounter::new(is_live, LostPackets::default())),
        }
    }

    /// Runs until the low level and the shard have sent their last messages, or the run fails.
    pub fn run(mut self, mut waiter: IdleWaiter) {
        let FileShared { plan, settings, run, rings, .. } = *self.shared;
        let mut metrics_ticker = Ticker::new();
        self.outbox.output.profiler = settings.new_profiler(plan);
        self.outbox.delays_progress = self.shared.reader.is_seekable();
        while !run.handle.has_failed() {
            // Other workers wait for these two steps, so they come first, and run even if the outbox is blocked.
            let mut is_busy = self.resolve_and_distribute();
            is_busy |= self.receive_shard_messages();

            let is_flushed = self.outbox.flush();
            if is_flushed && self.low_level.is_done() && self.shard.is_done() {
                break;
            }
            is_busy |= is_flushed && self.step();

            self.record_evictions();
            if metrics_ticker.is_due(&run.metrics) {
                let is_last = false;
                self.publish_metrics(is_last);
            }
            if !run.overload.notices.is_empty() {
                rings.wake(Destination::Output);
            }
            if let Some(reason) = memory_limit_failure(&self.shared.context) {
                run.handle.fail(reason);
            }

            self.outbox.output.profiler.switch_to(Activity::Waiting);
            if is_busy { waiter.reset() } else { waiter.wait(!is_flushed) }
        }
        self.record_evictions();
        let is_last = true;
        self.publish_metrics(is_last);
    }

    /// Passes the messages in this worker's ring to its shard. Returns whether there were any.
    fn receive_shard_messages(&mut self) -> bool {
        let destination = Destination::Shard(self.index);
        self.shared.rings.receive(destination, |message| self.shard.receive(message, &mut self.outbox.output))
    }

    /// Does one piece of work, and prefers work that frees memory to work that uses more. Returns false if there was
    /// nothing to do.
    fn step(&mut self) -> bool {
        self.shard.step(&mut self.outbox.output)
            || self.low_level.step(&mut self.outbox.output)
            || self.consume_next_chunk()
            || self.claim_chunk()
    }

    /// Steps 1 and 2: claims and speculatively parses the next chunk. Returns whether a new chunk was claimed.
    fn claim_chunk(&mut self) -> bool {
        if self.claimed.is_some() {
            return false;
        }
        self.outbox.output.profiler.switch_to(Activity::Packets);
        self.claimed = self.shared.reader.claim(&mut self.workspace);
        self.claimed.is_some()
    }

    /// Steps 3 to 6: resolves the claimed chunk, and sends each worker its packets. Returns false if no chunk is
    /// claimed, or if the chunk's turn has not come.
    fn resolve_and_distribute(&mut self) -> bool {
        let FileShared { reader, rings, .. } = *self.shared;
        let Some(claimed) = self.claimed.take_if(|claimed| reader.is_turn_of(claimed)) else { return false };
        self.outbox.output.profiler.switch_to(Activity::Packets);
        let resolved = reader.resolve(&claimed, &mut self.workspace);
        // The worker that holds the next chunk may be asleep.
        rings.wake_shards();

        self.find_messages(claimed.index, resolved.watermark.is_last);
        if let Some(feed) = &self.shared.recorder_feed {
            feed.offer(self.workspace.frames(), Some(claimed.index));
        }
        let mut worker_batches: Vec<WorkerBatch> = self.shared.inboxes.iter().map(|_| WorkerBatch::default()).collect();
        let losses = self.decode_chunk(&resolved, &mut worker_batches);
        if let Some(traffic) = &mut self.traffic {
            let extent = &resolved.extent;
            traffic.record_frames(self.workspace.frames(), extent.earliest, extent.latest);
            traffic.record_flows(&self.workspace.reassembled.exports.records, self.workspace.frames().list);
            traffic.record_lost(self.counters.lost_packets(&self.low_level), extent.latest.max(0));
        }
        self.send_to_workers(claimed.index, worker_batches, losses, resolved.watermark);
        true
    }

    /// Adds the TCP messages that the resolved chunk completes to the workspace.
    fn find_messages(&mut self, chunk_index: u64, is_last: bool) {
        let FileShared { tcp_streams, run, .. } = self.shared;
        let ChunkWorkspace { chunk, format, shed_spans, reassembled } = &mut self.workspace;
        let frames = Frames { list: &chunk.frames, buffer: chunk.buffer(), interfaces: format.interfaces() };
        self.message_finder
            .find_messages(tcp_streams, chunk_index, frames, shed_spans, reassembled, || run.handle.has_failed());
        if is_last {
            tcp_streams.finish(&mut reassembled.anomalies);
        }
    }

    /// Reads the fields of the resolved chunk into `worker_batches`, which has one entry for each worker.
    fn decode_chunk(&mut self, resolved: &ResolvedChunk, worker_batches: &mut [WorkerBatch]) -> BurstLosses {
        let burst = Burst {
            frames: self.workspace.frames(),
            extent: resolved.extent,
            clock_before: resolved.clock_before,
            first_packet_number: resolved.first_packet_number,
            shed_spans: &self.workspace.shed_spans,
            reassembled: &self.workspace.reassembled,
            sensor: self.shared.settings.sensor.as_deref(),
            is_from_flow_socket: false,
        };
        burst.offer_to(&self.shared.run.sampler, self.shared.settings.mirror_weight, false);
        let receivers = match resolved.partitioning {
            // Each worker keeps all the packets of the chunks that it has read.
            Partitioning::RoundRobin => &mut worker_batches[self.index..=self.index],
            partitioning => {
                self.batch_builder.splits_heavy_keys = partitioning == Partitioning::PartialKey;
                worker_batches
            }
        };
        self.batch_builder.decode(&burst, receivers, &mut self.counters)
    }

    /// Puts a message in the inbox of every worker, including this one.
    fn send_to_workers(
        &self,
        chunk_index: u64,
        worker_batches: Vec<WorkerBatch>,
        mut losses: BurstLosses,
        watermark: Watermark,
    ) {
        for (worker, packets) in worker_batches.into_iter().enumerate() {
            // Only the first worker gets the losses. That is enough, because its progress reaches every shard.
            let message = ChunkMessage { chunk_index, packets, losses: std::mem::take(&mut losses), watermark };
            if self.shared.inboxes[worker].push(message).is_err() {
                let reason = "a worker was sent more chunks than the read-ahead limit allows; please report this bug";
                self.shared.run.handle.fail(reason.into());
            }
            self.shared.rings.wake(Destination::Shard(worker));
        }
    }

    /// Step 7: pushes this worker's packets of the next chunk into the low level, or some of them if their results could
    /// be very large. Returns false if the message for that chunk has not arrived.
    fn consume_next_chunk(&mut self) -> bool {
        let shared = self.shared;
        while let Some(message) = shared.inboxes[self.index].pop() {
            self.reorder_buffer.insert(message.chunk_index, message);
        }
        let Some(message) = self.reorder_buffer.get_mut(&self.consumed_chunks) else { return false };

        std::mem::take(&mut message.losses).record_in(&mut self.low_level);
        let is_consumed = message.packets.push_to_low_level(
            shared.settings.max_unsent_rows(shared.plan),
            &mut self.counters,
            &mut self.low_level,
            &mut self.outbox.output,
            &shared.batch_pool,
        );
        if !is_consumed {
            return true;
        }
        let watermark = message.watermark;
        self.reorder_buffer.remove(&self.consumed_chunks);
        self.low_level.advance(watermark, || shared.run.handle.elapsed_ns());
        shared.reader.partitioning_policy.record_reduction(self.index, self.low_level.reduction());

        self.consumed_chunks += 1;
        let is_worker_waiting = shared.reader.record_consumed(self.index, self.consumed_chunks);
        if is_worker_waiting {
            shared.rings.wake_shards();
        }
        true
    }

    fn record_evictions(&mut self) {
        let FileShared { run, reader, .. } = *self.shared;
        run.record_evictions(self.shard.take_eviction_stats(), || reader.input_time());
    }

    /// Publishes the counters, the profile and the traffic statistics. The call waits for their locks only if `is_last`
    /// is set.
    fn publish_metrics(&mut self, is_last: bool) {
        let FileShared { run, plan, .. } = *self.shared;
        run.metrics.publish_worker(self.index, self.counters.including_low_level(plan, &self.low_level), is_last);
        run.metrics.publish_costs(&mut self.outbox.output.profiler.costs, is_last);
        if let Some(traffic) = &mut self.traffic {
            traffic.publish(&run.traffic, is_last);
        }
    }
}
