//! Merges the rows of all shards and workers into one order, and passes them to the sinks.
//!
//! A row comes either from a window or from a *selected packet*, which is a row of a query that only filters and
//! projects packets.
//!
//! The order is the one that a single thread would produce if it processed one packet at a time. A window's rows are
//! emitted when the watermark reaches the window's end, and a selected packet's row is emitted when the packet arrives.
//! The order therefore does not depend on the number of workers or on their timing.
//!
//! To reproduce that order, the merger compares the end of each window with the arrival watermark of each selected
//! packet. For example, with a window that ends at 10 s and a `--lateness` of 1 s:
//!
//! ```text
//! packet, input clock 10.7 s    arrival watermark  9.7 s    emitted first
//! window that ends at 10 s                                  emitted second
//! packet, input clock 11.2 s    arrival watermark 10.2 s    emitted third
//! ```
//!
//! Windows with the same end are emitted in the order of their outputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::packet_queue::{PacketArrival, PacketQueue, QueuedBatch};
use super::provenance::{ProvenanceTracker, window_row_id};
use super::sinks::Sinks;
use crate::exec::{
    BatchPool, Destination, EdgeLoss, ExecContext, Frontier, MemoryPool, MemoryReservation, Message, Progress,
    Watermark, sort_rows,
};
use crate::metrics::Ticker;
use crate::runtime::rings::{IdleWaiter, Rings};
use crate::runtime::state::RunContext;
use crate::sink::{OutputRow, RowProvenance};
use crate::sql::physical::{OutputOrder, Plan, Role, Target};
use crate::types::{Batch, Quality};

/// Identifies one window of one output. Windows are emitted in the order of these keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OutputWindowKey {
    end: i64,
    output_index: usize,
}

/// Buffers the result rows of one plan until they can be emitted in order.
pub struct OutputMerger<'a> {
    plan: &'a Plan,
    pub sinks: &'a mut Sinks,
    run: &'a RunContext,
    /// This is `None` except on an aggregator.
    pub provenance: Option<ProvenanceTracker>,
    /// True while an aggregator replays the log after a restart. Rows are then dropped, because the previous process
    /// has already emitted them.
    is_muted: bool,
    /// The mirror port forwards one packet in this many.
    mirror_weight: u64,
    /// How long after their end flows may still be exported. The data for this last part of the input is incomplete.
    flow_lag_ns: i64,

    /// The watermarks of the producers of each origin that feeds an output. The key is the index of a stage, or `None`
    /// for the low level.
    frontiers: BTreeMap<Option<usize>, Frontier>,
    /// The number of producers of each origin.
    shards: usize,
    /// The watermark up to which rows have been emitted.
    emitted_watermark: Watermark,

    /// The rows of the windows that have not been emitted, unsorted.
    windows: BTreeMap<OutputWindowKey, Batch>,
    /// The end of the most recently emitted window.
    last_window_end: Option<i64>,
    selected_packets: PacketQueue,
    /// How many more rows each output may emit before it reaches its `LIMIT`. Only outputs of selected packets are
    /// limited here, and the others have `u64::MAX`.
    pub rows_until_limit: Vec<u64>,

    /// When a low level last closed a window, in nanoseconds since the run started.
    window_closed_at_ns: u64,
    /// The value of `window_closed_at_ns` for which the latency was last recorded.
    measured_closed_at_ns: u64,

    /// The size of the rows in `windows` and `selected_packets`.
    buffered_bytes: usize,
    /// While the run is over its memory limit, a window that is larger than this accepts no more rows. A limit is
    /// needed here because a join can emit far more than it stores. This is `None` if the run may not evict.
    max_window_bytes: Option<usize>,
    memory_pool: Arc<MemoryPool>,
    reservation: MemoryReservation,
}

impl<'a> OutputMerger<'a> {
    /// Creates the merger of `plan`, and switches the sinks and the metrics over to that plan.
    ///
    /// `now` is the time at which the plan takes over. On a file, pass [`START`](crate::types::time::START).
    pub fn new(
        plan: &'a Plan,
        context: &ExecContext,
        sinks: &'a mut Sinks,
        run: &'a RunContext,
        now: i64,
    ) -> OutputMerger<'a> {
        sinks.set_plan(plan, now);
        run.metrics.reset_costs();
        run.metrics.update(|stats| stats.partition.clone_from(&plan.partition.name));
        let output_edges = plan.edges.iter().filter(|edge| plan.leaves_engine(edge));
        let row_limit = |order: &OutputOrder| match order {
            OutputOrder::ByArrival { limit } => *limit,
            OutputOrder::ByWindow(_) => u64::MAX,
        };
        OutputMerger {
            plan,
            sinks,
            run,
            provenance: (plan.role == Role::Aggregator).then(ProvenanceTracker::default),
            is_muted: false,
            mirror_weight: context.mirror_weight,
            flow_lag_ns: 0,
            frontiers: output_edges.map(|edge| (edge.origin.stage(), Frontier::new(context.shards))).collect(),
            shards: context.shards,
            emitted_watermark: Watermark::FIRST,
            windows: BTreeMap::new(),
            last_window_end: None,
            selected_packets: PacketQueue::default(),
            rows_until_limit: plan.outputs.iter().map(|output| row_limit(&output.order)).collect(),
            window_closed_at_ns: 0,
            measured_closed_at_ns: 0,
            buffered_bytes: 0,
            max_window_bytes: context.may_evict.then_some(context.memory_pool.limit() / 2),
            memory_pool: context.memory_pool.clone(),
            reservation: MemoryReservation::new(&context.memory_pool),
        }
    }

    /// Keeps the alerts' timers from running during the last `flow_lag_ns` of the input, whose flows may not all have
    /// been exported.
    pub fn with_flow_lag(self, flow_lag_ns: i64) -> OutputMerger<'a> {
        OutputMerger { flow_lag_ns, ..self }
    }

    /// The loop of the `output` thread. Returns when every producer has sent its last watermark, or the run fails.
    ///
    /// A live run calls this again for each epoch. The rows that are still buffered carry over.
    pub fn run(&mut self, rings: &Rings, mut waiter: IdleWaiter) {
        let mut metrics_ticker = Ticker::new();
        for frontier in self.frontiers.values_mut() {
            *frontier = Frontier::new(self.shards);
        }
        self.emitted_watermark = Watermark::FIRST;
        while !self.is_done() && !self.run.handle.has_failed() {
            let has_received = rings.receive(Destination::Output, |message| self.receive(message, &rings.batch_pool));
            if !has_received {
                let is_blocked = false;
                waiter.wait(is_blocked);
            }
            self.step(&rings.batch_pool, &mut metrics_ticker);
        }
        self.publish_metrics();
        self.run.handle.mark_output_done();
    }

    /// Returns whether everything up to the last watermark of every producer has been emitted.
    pub fn is_done(&self) -> bool {
        self.emitted_watermark.is_last
    }

    /// Buffers a batch of rows, or records a producer's progress. Rows are emitted only by [`OutputMerger::step`].
    pub fn receive(&mut self, message: Message, batch_pool: &BatchPool) {
        match message {
            Message::Progress(progress) => self.receive_progress(progress),
            Message::Rows { edge, producer, batch } => self.receive_rows(edge, producer, batch, batch_pool),
        }
    }

    fn receive_progress(&mut self, progress: Progress) {
        for EdgeLoss { edge_index, loss } in progress.losses_by_edge(self.plan, self.mirror_weight) {
            let edge = &self.plan.edges[edge_index];
            match (&mut self.sinks.uplink, edge.target) {
                (Some(uplink), _) if self.plan.is_shipped(edge) => uplink.record_loss(edge_index, loss),
                // The loss may have removed all of an alert's rows, so their absence must not clear the alert.
                (None, Target::Output(output_index)) if loss.completeness.quality == Quality::LowerBound => {
                    self.sinks.alerts.tracker.record_data_gap(output_index, loss.times);
                }
                _ => {}
            }
        }
        if let Some(frontier) = self.frontiers.get_mut(&progress.origin) {
            frontier.advance(progress.producer, progress.watermark);
        }
        self.window_closed_at_ns = self.window_closed_at_ns.max(progress.closed_at_ns);
    }

    fn receive_rows(&mut self, edge_index: usize, producer: usize, batch: Batch, batch_pool: &BatchPool) {
        if let Some(uplink) = &mut self.sinks.uplink {
            uplink.ship_batch(edge_index, &batch);
            batch_pool.recycle(batch);
            return;
        }
        let Target::Output(output_index) = self.plan.edges[edge_index].target else { return };
        match self.plan.outputs[output_index].order {
            OutputOrder::ByArrival { .. } => {
                self.buffered_bytes += batch.allocated_bytes();
                self.selected_packets.push(edge_index, output_index, producer, batch);
            }
            OutputOrder::ByWindow(_) => {
                self.append_to_window(output_index, &batch);
                batch_pool.recycle(batch);
            }
        }
    }

    /// Copies a batch into its window. If memory is short, the rows are dropped and the window becomes a lower bound.
    fn append_to_window(&mut self, output_index: usize, batch: &Batch) {
        let window = self.windows.entry(OutputWindowKey { end: batch.times.to, output_index }).or_default();
        if self
            .max_window_bytes
            .is_some_and(|max_bytes| window.allocated_bytes() > max_bytes && self.memory_pool.is_over_limit())
        {
            window.completeness.quality = Quality::LowerBound;
            self.run.metrics.update(|stats| stats.rows.evicted += batch.len as u64);
            return;
        }
        self.buffered_bytes -= window.allocated_bytes();
        window.append(&batch.column_refs(), &batch.all_rows());
        window.completeness = window.completeness.worst(batch.completeness);
        self.buffered_bytes += window.allocated_bytes();
    }

    /// Emits the rows that the messages so far allow, and does the periodic work of the output thread.
    pub fn step(&mut self, batch_pool: &BatchPool, metrics_ticker: &mut Ticker) {
        self.sinks.report_overload(&self.run.overload);
        if self.is_muted {
            self.discard_closed_windows();
        } else {
            self.sinks.alerts.poll();
            self.emit_ready_rows(batch_pool);
        }
        self.reservation.resize(self.buffered_bytes);
        if metrics_ticker.is_due(&self.run.metrics) {
            self.publish_metrics();
        }
    }

    pub fn publish_metrics(&mut self) {
        self.sinks.publish_metrics(self.plan, &self.run.metrics);
    }

    /// Drops rows instead of emitting them, until [`OutputMerger::unmute`] is called.
    #[cfg(feature = "cluster")]
    pub fn mute(&mut self) {
        self.is_muted = true;
    }

    /// Drops all rows up to the current watermark, and then resumes emitting.
    ///
    /// Selected packets are dropped only here, all at once. If they were dropped at earlier watermarks of the replay,
    /// that could remove a packet that the previous process still had in its buffer.
    #[cfg(feature = "cluster")]
    pub fn unmute(&mut self, batch_pool: &BatchPool) {
        self.step(batch_pool, &mut Ticker::new());
        while self.next_ready_packet(self.watermark()).is_some() {
            // The merger is still muted, so the row is not sent, and its time does not matter.
            self.emit_next_packet(0, batch_pool);
        }
        self.is_muted = false;
    }

    fn discard_closed_windows(&mut self) {
        let closed_until = self.watermark().time;
        let closed_windows = self.windows.extract_if(.., |key, _| key.end <= closed_until);
        self.buffered_bytes -= closed_windows.map(|(_, window)| window.allocated_bytes()).sum::<usize>();
    }

    /// Returns the minimum of the watermarks of all producers.
    fn watermark(&self) -> Watermark {
        Watermark::minimum(self.frontiers.values().map(Frontier::watermark))
    }

    /// Returns the end of the earliest buffered window, if `watermark` has closed that window.
    fn next_ready_window_end(&self, watermark: Watermark) -> Option<i64> {
        let (key, _) = self.windows.first_key_value()?;
        (key.end <= watermark.time).then_some(key.end)
    }

    /// Returns the earliest buffered packet, if `watermark` shows that no earlier packet or window can still arrive.
    fn next_ready_packet(&self, watermark: Watermark) -> Option<PacketArrival> {
        let packet = self.selected_packets.peek()?.next_arrival();
        let is_ready =
            watermark.is_last || (packet.ordinal < watermark.ordinal && packet.arrival_watermark <= watermark.time);
        is_ready.then_some(packet)
    }

    /// Emits every row that no future row could precede, and runs the alerts' timers in between.
    fn emit_ready_rows(&mut self, batch_pool: &BatchPool) {
        let watermark = self.watermark();
        if let Some(uplink) = &mut self.sinks.uplink {
            uplink.advance_watermark(watermark);
            self.emitted_watermark = watermark;
        }
        if watermark == self.emitted_watermark {
            return;
        }
        loop {
            let window_end = self.next_ready_window_end(watermark);
            let packet = self.next_ready_packet(watermark);
            // The alerts must observe all windows with the same end before they are evaluated for that time.
            if window_end.is_none() || window_end != self.last_window_end {
                self.advance_alerts(watermark, window_end, packet);
            }
            match (window_end, packet) {
                (None, None) => break,
                (Some(end), Some(packet)) if end <= packet.arrival_watermark => self.emit_next_window(),
                (_, Some(packet)) => self.emit_next_packet(packet.time, batch_pool),
                (Some(_), None) => self.emit_next_window(),
            }
        }
        self.sinks.flush();
        self.record_close_latency(watermark);
        if self.rows_until_limit.iter().all(|&rows| rows == 0) {
            self.run.handle.mark_limits_reached();
        }
        self.emitted_watermark = watermark;
    }

    /// Advances the alerts to the latest time for which all rows have been emitted. The arguments are the next window
    /// and the next packet that are ready.
    fn advance_alerts(&mut self, watermark: Watermark, window_end: Option<i64>, packet: Option<PacketArrival>) {
        // A packet comes after the windows that end at its arrival watermark, and before any that end later.
        let packet_position = packet.map(|packet| packet.arrival_watermark.saturating_add(1));
        let next_position = [window_end, packet_position].into_iter().flatten().min();
        let emitted_until = next_position.map_or(watermark.time, |position| position - 1);
        // A window that the end of the input has truncated must not clear an alert.
        let observed_until = watermark.observed.to.saturating_sub(self.flow_lag_ns);
        self.sinks.alerts.advance(emitted_until.min(observed_until));
    }

    /// Records the time from a low level's closing of a window until now, once for each such closing.
    fn record_close_latency(&mut self, watermark: Watermark) {
        let has_advanced = watermark.time > self.emitted_watermark.time;
        if has_advanced && self.window_closed_at_ns > self.measured_closed_at_ns {
            let latency_ns = self.run.handle.elapsed_ns().saturating_sub(self.window_closed_at_ns);
            self.sinks.close_latency.record_ns(latency_ns);
            self.measured_closed_at_ns = self.window_closed_at_ns;
        }
    }

    /// Sorts the rows of the earliest buffered window, and sends them to the sinks.
    fn emit_next_window(&mut self) {
        let Some((key, mut batch)) = self.windows.pop_first() else { return };
        self.last_window_end = Some(key.end);
        let output = &self.plan.outputs[key.output_index];
        let OutputOrder::ByWindow(sort_keys) = &output.order else { return };
        // If the input ends within a window, the window's events get the time of that end, not a time in the future.
        let time = key.end.min(self.run.handle.end_of_input());

        self.sinks.preview(output, &batch);
        let mut provenance = self.window_provenance(key, &mut batch);
        for (position, row_index) in (0..).zip(sort_rows(&batch, sort_keys)) {
            if let Some(provenance) = &mut provenance {
                provenance.id = window_row_id(&output.name, key.end, position);
            }
            let row = OutputRow { output, batch: &batch, index: row_index as usize, provenance: provenance.as_ref() };
            self.sinks.send(key.output_index, row, time);
        }
        self.buffered_bytes -= batch.allocated_bytes();
    }

    /// On an aggregator, returns the provenance that the rows of a window share, with an id of 0. If a sensor is
    /// missing from the window, `window` is marked as a lower bound.
    fn window_provenance(&self, key: OutputWindowKey, window: &mut Batch) -> Option<RowProvenance> {
        let tracker = self.provenance.as_ref()?;
        // A stage of the aggregator marks a window that lacks a sensor. But rows that the sensors have computed in full
        // pass through no such stage, so their quality does not show whether a sensor is missing.
        let may_lack_sensors = window.completeness.quality == Quality::LowerBound
            || self.plan.shipped_edges().any(|(_, edge)| edge.target == Target::Output(key.output_index));
        let missing_sensors =
            if may_lack_sensors { tracker.missing_sensors(self.plan, key.output_index, key.end) } else { Vec::new() };
        if !missing_sensors.is_empty() {
            window.completeness.quality = Quality::LowerBound;
        }
        Some(RowProvenance { id: 0, missing_sensors })
    }

    /// Removes the earliest buffered packet, and sends its row to the sinks unless the merger is muted or the output
    /// has reached its `LIMIT`.
    fn emit_next_packet(&mut self, time: i64, batch_pool: &BatchPool) {
        let Some(&QueuedBatch { key, output_index, ref batch, next_row }) = self.selected_packets.peek() else {
            return;
        };
        let row = OutputRow { output: &self.plan.outputs[output_index], batch, index: next_row, provenance: None };
        // The id is computed even for a row that is not sent, because it affects the ids of identical rows after it.
        let provenance = self.provenance.as_mut().map(|tracker| RowProvenance {
            id: tracker.packet_row_id(output_index, row, key.producer, key.ordinal),
            missing_sensors: Vec::new(),
        });
        if self.rows_until_limit[output_index] > 0 && !self.is_muted {
            self.rows_until_limit[output_index] -= 1;
            self.sinks.send(output_index, OutputRow { provenance: provenance.as_ref(), ..row }, time);
        }
        if let Some(finished_batch) = self.selected_packets.pop_row() {
            self.buffered_bytes -= finished_batch.allocated_bytes();
            batch_pool.recycle(finished_batch);
        }
    }
}
