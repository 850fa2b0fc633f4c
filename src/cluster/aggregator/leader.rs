//! The extra duties of worker 0: it applies the log's entries, distributes the chunks, emits the rows, and commits.
//!
//! # Pauses
//!
//! A commit needs a moment at which no row is in transit between workers. The leader arranges this with a *pause*:
//!
//! 1. The leader stops reading the log, and broadcasts a watermark that has `is_last` set.
//! 2. Each shard processes all of its input, passes the flag on, and sends its checkpoint to the leader.
//! 3. When the leader has every checkpoint, it flushes the sinks, queues the commit, and broadcasts `Resume`.
//!
//! A replay also ends with a pause, at the entry that the last commit covers. The output is muted until then. In step 3
//! the leader writes no commit, and instead loads the alerts and the long-lived stages from the snapshot.

use std::mem;
use std::time::{Duration, Instant};

use tracing::warn;

use super::exchange::AFTER_ALL_ENTRIES;
use super::grace_timer::GraceTimer;
use super::log_client::{LogClient, WriteRequest};
use super::log_state::{AcceptedChunk, FrameOutcome, LogState};
use super::message::{RestoreRequest, WorkerMessage};
use super::replay::{ReplayStarts, RosterHistory};
use super::sensor_events::{self, RefusalReporter};
use super::settings::AggregatorSettings;
use super::snapshot::{ClusterSnapshot, LeaderSnapshot, RecoveryPoint};
use super::worker::AggregatorWorker;
use crate::cluster::log::{Commit, LogEntry, Probe, Seal, SensorFrame, entry, subject};
use crate::exec::{Message, Watermark};
use crate::metrics::{ClusterStats, Ticker};
use crate::runtime::{OutputMerger, RunContext};
use crate::sql::physical::Plan;
use crate::types::time::{END, MAX_PACKET_TIME, START, wall_clock};

// The limits on the log entries that the leader applies in one tick.
const MAX_TICK_BYTES_PER_WORKER: usize = 1 << 20;
const MAX_TICK_ENTRIES: usize = 4096;

/// The ticks in which a row is unpacked, routed and merged. A row also needs up to one tick for each stage.
const EXTRA_TICKS_IN_TRANSIT: usize = 3;
/// The time between ticks when there is no work. A new log entry wakes the leader early.
const IDLE_TICK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a commit waits for alert messages that are queued only in memory.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(200);
/// Replaces [`DELIVERY_TIMEOUT`] for the last commit before the process exits.
const FINAL_DELIVERY_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The part of the log that a leader reads.
pub struct ReadRange {
    /// The state from which the reading starts.
    pub start: LogState,
    /// The commit up to which the entries are a replay, if there is a commit for the same plan.
    pub replay_target: Option<RecoveryPoint>,
    /// With `--from-start`, the sequence number of the last entry to read. The leader then writes nothing to the log.
    pub final_sequence: Option<u64>,
}

/// The state of the leader. The leader's own shard is in a separate [`AggregatorWorker`].
pub struct Leader<'a> {
    plan: &'a Plan,
    plan_digest: u64,
    /// For each stage, whether snapshots include the stage's state.
    is_in_snapshot: Vec<bool>,
    settings: &'a AggregatorSettings,
    run: &'a RunContext,
    merger: OutputMerger<'a>,

    log_client: LogClient,
    log_state: LogState,
    grace_timer: GraceTimer,
    /// An entry that has been received, but lies beyond the end of the replay or beyond `final_sequence`.
    deferred_entry: Option<LogEntry>,
    /// See [`ReadRange::final_sequence`].
    final_sequence: Option<u64>,
    /// The commit at which the replay ends, or `None` if no replay is in progress.
    replay_target: Option<RecoveryPoint>,
    replay_starts: ReplayStarts,
    roster_history: RosterHistory,

    /// The log's watermark when it was last broadcast.
    last_watermark: Watermark,
    /// During a pause, the checkpoints that have arrived so far. `None` at all other times.
    pause_checkpoints: Option<Vec<Vec<u8>>>,
    /// Whether the workers quit at the end of the current pause.
    is_stopping: bool,
    next_commit_time: Instant,
    has_uncommitted_changes: bool,
    /// Whether a sink has failed to write some rows or events.
    has_lost_output: bool,
    /// The number of further ticks during which rows may still be in transit. The leader does not sleep until then.
    busy_ticks: usize,

    refusals: RefusalReporter,
    stats: ClusterStats,
    metrics_ticker: Ticker,
}

impl<'a> Leader<'a> {
    /// Creates a leader. `log_client` must start reading after the entry of `range.start`.
    pub fn new(
        plan: &'a Plan,
        plan_digest: u64,
        settings: &'a AggregatorSettings,
        run: &'a RunContext,
        merger: OutputMerger<'a>,
        log_client: LogClient,
        range: ReadRange,
    ) -> Leader<'a> {
        let ReadRange { start, replay_target, final_sequence } = range;
        let roster_changes = replay_target.as_ref().map(|target| target.snapshot.leader.roster_changes.clone());
        Leader {
            plan,
            plan_digest,
            is_in_snapshot: plan.snapshot_stages(),
            settings,
            run,
            merger,
            log_client,
            log_state: start.clone(),
            grace_timer: GraceTimer::new(settings.grace_ns, plan.window_boundaries()),
            deferred_entry: None,
            final_sequence,
            replay_target,
            replay_starts: ReplayStarts::new(start),
            roster_history: RosterHistory::new(roster_changes.unwrap_or_default()),
            last_watermark: Watermark::FIRST,
            pause_checkpoints: None,
            is_stopping: false,
            next_commit_time: Instant::now(),
            has_uncommitted_changes: true,
            has_lost_output: false,
            busy_ticks: 0,
            refusals: RefusalReporter::default(),
            stats: ClusterStats::default(),
            metrics_ticker: Ticker::new(),
        }
    }

    /// Runs one tick of `worker`, with all the work that the leader does before and after the tick.
    pub fn step(&mut self, worker: &mut AggregatorWorker) {
        if self.is_replaying() && self.run.handle.is_stop_requested() {
            // A replay has emitted nothing, so there is nothing to commit.
            worker.broadcast(AFTER_ALL_ENTRIES, &WorkerMessage::Quit);
            self.tick(worker);
            return;
        }

        let was_paused = self.pause_checkpoints.is_some();
        let has_read_entries = !was_paused && self.apply_entries(worker);
        self.tick(worker);

        let worker_count = worker.worker_count();
        if let Some(checkpoints) = self.pause_checkpoints.take_if(|checkpoints| checkpoints.len() == worker_count) {
            match self.replay_target.take() {
                Some(target) => self.finish_replay(target, worker),
                None => self.commit_and_resume(checkpoints, worker),
            }
        } else if !was_paused {
            self.broadcast_progress(worker);
        }

        self.update_probing();
        self.update_missing_sensors();
        self.publish_stats();

        self.busy_ticks = if has_read_entries || was_paused {
            self.plan.stages.len() + EXTRA_TICKS_IN_TRANSIT
        } else {
            self.busy_ticks.saturating_sub(1)
        };
        if self.busy_ticks == 0 && self.pause_checkpoints.is_none() {
            std::thread::park_timeout(IDLE_TICK_INTERVAL);
        }
    }

    /// Publishes the final metrics and waits for the last commit. Fails if a sink has lost output.
    pub fn finish(mut self) -> Result<(), String> {
        self.merger.publish_metrics();
        while self.log_client.has_pending_writes() {
            std::thread::sleep(POLL_INTERVAL);
        }
        if self.has_lost_output { Err("some output was not written".into()) } else { Ok(()) }
    }

    fn is_replaying(&self) -> bool {
        self.replay_target.is_some()
    }

    /// Runs the worker's tick, handles the messages for the leader, and emits the rows that are complete.
    fn tick(&mut self, worker: &mut AggregatorWorker) {
        let mut corrupt_chunks = 0;
        worker.tick_with_leader(|message, batch_pool| match message {
            WorkerMessage::Output(mut message) => {
                // The merger must not take a pause for the end of the input. At the end of the input, the merger
                // releases all selected packets, although a sensor could still send an earlier packet.
                if let Message::Progress(progress) = &mut message {
                    progress.watermark.is_last &= progress.watermark.time == END;
                }
                self.merger.receive(message, batch_pool);
            }
            WorkerMessage::Paused(checkpoint) => self.pause_checkpoints.get_or_insert_default().push(checkpoint),
            WorkerMessage::Evictions(evictions) => {
                self.run.record_evictions(evictions, || self.log_state.closed_until.clamp(0, MAX_PACKET_TIME));
            }
            WorkerMessage::StopRequested => self.run.handle.request_stop(),
            WorkerMessage::Advance { watermark: None, .. } => corrupt_chunks += 1,
            _ => {}
        });
        for _ in 0..corrupt_chunks {
            self.refuse("a sensor", "the rows of one of its frames are damaged");
        }
        self.run.overload.end_quiet_episodes(self.log_state.closed_until);
        self.merger.step(worker.batch_pool(), &mut self.metrics_ticker);
    }

    /// Applies the entries that have arrived, up to the limits for one tick. Returns whether the position in the log
    /// advanced.
    fn apply_entries(&mut self, worker: &mut AggregatorWorker) -> bool {
        let stop_sequence = match &self.replay_target {
            Some(target) => target.commit.sequence,
            None => self.final_sequence.unwrap_or(u64::MAX),
        };
        let max_bytes = MAX_TICK_BYTES_PER_WORKER * worker.worker_count();
        let initial_sequence = self.log_state.sequence;
        let mut bytes = 0;

        for _ in 0..MAX_TICK_ENTRIES {
            if bytes >= max_bytes || self.log_state.sequence >= stop_sequence || self.log_state.closed_until == END {
                break;
            }
            let Some(entry) = self.deferred_entry.take().or_else(|| self.log_client.try_next_entry()) else { break };
            self.roster_history.apply_before(entry.sequence, &mut self.log_state, self.plan);
            if entry.sequence > stop_sequence {
                // The entry at `stop_sequence` has been deleted from the log, as the parts of old snapshots are.
                self.log_state.sequence = stop_sequence;
                self.deferred_entry = Some(entry);
            } else {
                self.log_state.sequence = entry.sequence;
                bytes += entry.payload.len();
                self.apply_entry(&entry, worker);
            }
        }
        self.log_state.sequence != initial_sequence
    }

    fn apply_entry(&mut self, entry: &LogEntry, worker: &mut AggregatorWorker) {
        let (kind, sensor_name) = entry.subject.split_once('.').unwrap_or((&entry.subject, ""));
        match kind {
            subject::SENSOR => self.apply_frame(sensor_name, entry, worker),
            subject::SEAL => self.apply_seal(&entry.payload),
            subject::PROBE => self.apply_probe(&entry.payload),
            // Commits and snapshot parts are read only at start-up.
            _ => {}
        }
    }

    fn apply_seal(&mut self, payload: &[u8]) {
        match entry::decode::<Seal>(payload) {
            Ok(seal) => {
                if self.log_state.apply_seal(seal.until, self.plan) {
                    self.stats.seals += 1;
                }
            }
            Err(error) => self.refuse("a seal", &format!("it {error}")),
        }
    }

    /// Passes a probe of this process to the grace timer. A resulting seal has no effect until it is read back.
    fn apply_probe(&mut self, payload: &[u8]) {
        if let Ok(probe) = entry::decode::<Probe>(payload)
            && probe.writer_id == self.log_client.writer_id
            && let Some(seal) = self.grace_timer.apply_probe(probe, &self.log_state)
        {
            self.log_client.write(WriteRequest::Seal(seal));
        }
    }

    fn apply_frame(&mut self, sensor_name: &str, entry: &LogEntry, worker: &mut AggregatorWorker) {
        let (sensor_index, frame) = match self.decode_frame(sensor_name, &entry.payload) {
            Ok(decoded) => decoded,
            Err(reason) => {
                self.refuse(&format!("sensor {}", sensor_name.escape_debug()), &reason);
                return;
            }
        };
        match self.log_state.apply_frame(sensor_index, frame, self.plan) {
            FrameOutcome::Duplicate => {
                self.stats.repeated_frames += 1;
                return;
            }
            FrameOutcome::Refused(reason) => {
                self.refuse(&format!("sensor {sensor_name}"), reason);
                return;
            }
            FrameOutcome::Applied => {}
            FrameOutcome::Rows(chunk) => self.dispatch_chunk(entry.sequence, chunk, worker),
        }
        self.stats.frames += 1;
        self.stats.bytes += entry.payload.len() as u64;
        self.grace_timer.record_frame(sensor_index);
    }

    /// Decodes and checks a frame. Returns the sensor's index and the frame, or the reason for refusing the frame.
    fn decode_frame(&self, sensor_name: &str, payload: &[u8]) -> Result<(usize, SensorFrame), String> {
        let frame: SensorFrame = entry::decode(payload).map_err(|error| format!("its frame {error}"))?;
        if frame.plan_digest != self.plan_digest {
            return Err(entry::plan_mismatch_message("it has", frame.plan_digest, self.plan_digest));
        }
        let Some(sensor_index) = self.log_state.sensors.iter().position(|sensor| sensor.name == sensor_name) else {
            return Err("it is not among --sensors".into());
        };
        if frame.sensor != sensor_name {
            return Err("its frame has another's name".into());
        }
        Ok((sensor_index, frame))
    }

    /// Counts the rows of a chunk, and sends the chunk to be unpacked. The workers take turns.
    fn dispatch_chunk(&mut self, sequence: u64, mut chunk: AcceptedChunk, worker: &mut AggregatorWorker) {
        for (batch, is_accepted) in chunk.batches.iter().zip(&mut chunk.is_batch_accepted) {
            if !*is_accepted {
                self.stats.dropped_rows += u64::from(batch.row_count);
                continue;
            }
            self.stats.rows += u64::from(batch.row_count);
            // A replay skips the rows for the stages that will be loaded from the snapshot.
            let target_stage = self.plan.edges[batch.edge].target.stage();
            if self.is_replaying() && target_stage.is_some_and(|stage| self.is_in_snapshot[stage]) {
                *is_accepted = false;
            }
        }
        self.has_uncommitted_changes = true;
        if chunk.is_batch_accepted.contains(&true) {
            let receiver = (self.stats.frames % worker.worker_count() as u64) as usize;
            worker.send(receiver, sequence, WorkerMessage::Chunk(chunk));
        }
    }

    /// Counts a refused entry. The refusal is reported, except in a replay, where an earlier process has reported it.
    fn refuse(&mut self, source: &str, reason: &str) {
        self.stats.refused_frames += 1;
        if !self.is_replaying() {
            self.refusals.report(self.merger.sinks, source, reason);
        }
    }

    /// Broadcasts the log's watermark and the new losses, and starts a pause if a pause is due.
    ///
    /// The chunks that precede the watermark were unpacked in the tick that has just ended. Their rows and the
    /// watermark are therefore delivered in the same tick, and the watermark is ordered last.
    fn broadcast_progress(&mut self, worker: &mut AggregatorWorker) {
        let watermark = self.log_state.watermark();
        let has_progress = watermark != self.last_watermark || !self.log_state.pending_losses.is_empty();
        self.has_uncommitted_changes |= has_progress;

        let starts_pause = if let Some(target) = &self.replay_target {
            self.log_state.sequence >= target.commit.sequence || watermark.is_last
        } else {
            let has_read_final_entry = self.final_sequence.is_some_and(|last| self.log_state.sequence >= last);
            self.is_stopping = watermark.is_last || has_read_final_entry || self.run.handle.is_stop_requested();
            self.is_stopping || self.is_commit_due()
        };
        if let Some(input_end) = self.log_state.input_end() {
            self.run.handle.set_end_of_input(input_end.last_packet_time);
        }
        if !has_progress && !starts_pause {
            return;
        }

        self.share_sensor_status_with_merger();
        self.last_watermark = watermark;
        let advance = WorkerMessage::Advance {
            watermark: Some(Watermark { is_last: starts_pause, ..watermark }),
            losses: mem::take(&mut self.log_state.pending_losses),
        };
        worker.broadcast(AFTER_ALL_ENTRIES, &advance);
        self.pause_checkpoints = starts_pause.then(Vec::new);
    }

    fn is_commit_due(&self) -> bool {
        self.may_write_to_log()
            && self.has_uncommitted_changes
            && Instant::now() >= self.next_commit_time
            && !self.log_client.has_pending_writes()
    }

    fn may_write_to_log(&self) -> bool {
        self.final_sequence.is_none()
    }

    /// Updates the absences from which `missing_sensors` is computed, and disables actions if all sensors read files.
    fn share_sensor_status_with_merger(&mut self) {
        let sensors = &self.log_state.sensors;
        let absences = sensors.iter().map(|sensor| (sensor.name.clone(), sensor.absences.clone())).collect();
        self.merger.provenance.get_or_insert_default().sensor_absences = absences;
        self.merger.sinks.alerts.is_replay = !sensors.iter().any(|sensor| sensor.is_live);
    }

    /// Ends the pause at the end of a replay: unmutes the output, and restores the state from the snapshot.
    fn finish_replay(&mut self, target: RecoveryPoint, worker: &mut AggregatorWorker) {
        let ClusterSnapshot { leader: saved, shard_checkpoints } = target.snapshot;
        self.merger.unmute(worker.batch_pool());
        self.merger.sinks.alerts.tracker.restore(saved.alerts, self.log_state.closed_until.max(0));
        for (remaining_rows, saved_rows) in self.merger.rows_until_limit.iter_mut().zip(saved.remaining_rows) {
            *remaining_rows = saved_rows;
        }
        self.roster_history.switch_to(&self.settings.sensors, &mut self.log_state, self.plan);

        let request =
            RestoreRequest { shard_checkpoints, resume_time: target.commit.closed_until, includes_all_stages: false };
        worker.broadcast(AFTER_ALL_ENTRIES, &WorkerMessage::Resume(Some(request)));
    }

    /// Ends an ordinary pause: commits if possible, and then resumes or stops the workers.
    fn commit_and_resume(&mut self, shard_checkpoints: Vec<Vec<u8>>, worker: &mut AggregatorWorker) {
        if self.may_write_to_log() && self.flush_output() && !self.has_refused_every_frame() {
            self.queue_commit(shard_checkpoints);
        }
        self.next_commit_time = Instant::now() + self.settings.commit_interval;
        let message = if self.is_stopping { WorkerMessage::Quit } else { WorkerMessage::Resume(None) };
        worker.broadcast(AFTER_ALL_ENTRIES, &message);
    }

    /// Flushes the sinks. Returns whether all output has either left the process or been spooled on disk.
    ///
    /// A commit is safe only in that case, because a restart never repeats committed output.
    fn flush_output(&mut self) -> bool {
        let timeout = if self.is_stopping { FINAL_DELIVERY_TIMEOUT } else { DELIVERY_TIMEOUT };
        let started = Instant::now();
        let is_written = self.merger.sinks.wait_until_written();
        while self.has_messages_only_in_memory() && started.elapsed() < timeout {
            std::thread::sleep(POLL_INTERVAL);
        }
        if !is_written && !self.has_lost_output {
            self.has_lost_output = true;
            warn!("some output could not be written, so commits have stopped; the next start emits that output again");
        }
        is_written && !self.has_messages_only_in_memory()
    }

    /// Returns whether a restart would lose alert messages that have not yet been delivered.
    fn has_messages_only_in_memory(&self) -> bool {
        !self.settings.has_spools_on_disk && self.merger.sinks.alerts.has_undelivered_messages()
    }

    /// If every frame is refused, the aggregators probably have the wrong queries. They must not commit, so that a
    /// restart with the right queries can still read those frames.
    fn has_refused_every_frame(&self) -> bool {
        self.stats.refused_frames > 0 && self.stats.frames == 0
    }

    /// Builds a commit and its snapshot, and passes them to the log client.
    fn queue_commit(&mut self, shard_checkpoints: Vec<Vec<u8>>) {
        let Some(replay_start) = self.replay_starts.select(&self.log_state, self.plan, &self.is_in_snapshot) else {
            return;
        };
        let roster_changes = self.roster_history.trim_to(&replay_start);
        let leader = LeaderSnapshot {
            replay_start,
            roster_changes,
            alerts: self.merger.sinks.alerts.tracker.snapshot(),
            remaining_rows: self.merger.rows_until_limit.clone(),
        };
        let commit = Commit {
            plan_digest: self.plan_digest,
            sequence: self.log_state.sequence,
            closed_until: self.log_state.closed_until,
            snapshot_parts: Vec::new(),
        };
        let recovery_point = RecoveryPoint { commit, snapshot: ClusterSnapshot { leader, shard_checkpoints } };
        self.log_client.write(WriteRequest::Commit(Box::new(recovery_point)));
        self.has_uncommitted_changes = false;
    }

    /// Turns probes on while a window is overdue, and off at all other times.
    fn update_probing(&self) {
        let may_seal = !self.is_replaying() && self.may_write_to_log();
        self.log_client.set_probing(may_seal && self.grace_timer.needs_probes(&self.log_state, wall_clock()));
    }

    /// Records which sensors were missing from the last closed window, and reports each change.
    fn update_missing_sensors(&mut self) {
        let closed_until = self.log_state.closed_until;
        for sensor in &self.log_state.sensors {
            let is_missing = sensor.complete_until < closed_until && closed_until > START;
            let was_missing = self.stats.missing.insert(sensor.name.clone(), is_missing).unwrap_or(false);
            if is_missing == was_missing || self.is_replaying() {
                continue;
            }
            if is_missing {
                sensor_events::report_missing(self.merger.sinks, &sensor.name);
            } else {
                sensor_events::report_back(self.merger.sinks, &sensor.name);
            }
        }
    }

    /// Copies the leader's counters to the metrics registry, and keeps the two fields that the log client updates.
    fn publish_stats(&self) {
        self.run.metrics.update_cluster(|published| {
            *published = ClusterStats {
                commits: published.commits,
                log_error: published.log_error.take(),
                ..self.stats.clone()
            };
        });
    }
}
