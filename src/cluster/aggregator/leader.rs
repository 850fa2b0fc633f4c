//! What the first worker does besides: it reads the log and deals it out, seals, gives the rows, and commits.
//!
//! A commit is a pause, which leaves no row on its way. After a restart the same pause ends the replay: until then
//! nothing is told, and there the stages that no replay could rebuild are read from the snapshot.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::commit::{Commit, Records, Roster, Snapshot};
use super::grace_timer::GraceTimer;
use super::log_client::{LogClient, Writing};
use super::log_state::{LogState, Verdict};
use super::process::AggregatorSettings;
use super::worker::{AggregatorWorker, Item, LATER, Restoring};
use crate::alert::{AlertEvent, FieldValue};
use crate::cluster::log::{LogEntry, PROBE, Probe, SEAL, SENSOR, Seal, SensorFrame, entry};
use crate::exec::{Message, Watermark};
use crate::metrics::{ClusterStats, Ticker};
use crate::runtime::{Merger, RunContext};
use crate::sql::physical::{NOTICE, Plan, WARNING};
use crate::types::time::{END, LATEST, START, wall_clock};

/// How much of the log each worker is dealt in one tick.
const DEALT_BYTES: usize = 1 << 20;
const MAX_DEALT_ENTRIES: usize = 4096;
const IDLE_TICK: Duration = Duration::from_millis(100);
const MAX_STARTS: usize = 256;
const MAX_COMPLAINTS: usize = 1024;

pub struct Leader<'a> {
    pub plan: &'a Plan,
    pub terms: &'a AggregatorSettings,
    pub control: &'a RunContext,
    pub merger: Merger<'a>,
    pub scribe: LogClient,
    pub digest: u64,
    pub book: LogState,
    /// The commit that it is working its way back to.
    pub replaying: Option<(Commit, Snapshot)>,
    /// Where it stops, if it reads the log only as far as that went.
    pub last_entry: Option<u64>,
    pub state: State,
}

pub struct State {
    kept: Vec<bool>,
    sealer: GraceTimer,
    /// The books from which a replay could start, the oldest first.
    starts: VecDeque<LogState>,
    /// The changes of --sensors since the first of those, and how many a replay has come past.
    rosters: (Vec<Roster>, usize),
    /// An entry that has been taken from the scribe before its time.
    held: Option<LogEntry>,
    told: Watermark,
    /// Each shard's checkpoint, as far as they have come.
    pause: Option<Vec<Vec<u8>>>,
    next_commit: Instant,
    has_news: bool,
    is_stopping: bool,
    has_lost_output: bool,
    /// The ticks for which something may still be on its way.
    busy_ticks: usize,
    complaints: BTreeSet<String>,
    stats: ClusterStats,
    pace: Ticker,
}

impl State {
    pub fn has_lost_output(&self) -> bool {
        self.has_lost_output
    }

    pub fn new(plan: &Plan, terms: &AggregatorSettings, start: &LogState, snapshot: Option<&Snapshot>) -> State {
        State {
            kept: plan.kept_stages(),
            sealer: GraceTimer::new(terms.grace_ns, plan.beat()),
            starts: [start.clone()].into(),
            rosters: (snapshot.map_or(Vec::new(), |own| own.records.rosters.clone()), 0),
            held: None,
            told: Watermark::FIRST,
            pause: None,
            next_commit: Instant::now(),
            has_news: true,
            is_stopping: false,
            has_lost_output: false,
            busy_ticks: 0,
            complaints: BTreeSet::new(),
            stats: ClusterStats::default(),
            pace: Ticker::new(),
        }
    }
}

impl Leader<'_> {
    /// One tick, with all that goes before and after it.
    pub fn step(&mut self, member: &mut AggregatorWorker) {
        let is_paused = self.state.pause.is_some();
        if self.replaying.is_some() && self.control.handle.is_stop_requested() {
            member.broadcast(LATER, || Item::Quit);
            return self.tick(member);
        }
        let has_dealt = !is_paused && self.deal(member);
        self.tick(member);
        if let Some(checkpoints) = self.state.pause.take_if(|own| own.len() == member.count()) {
            self.end_pause(member, checkpoints);
        } else if !is_paused {
            self.advance(member);
        }
        let state = &mut self.state;
        state.busy_ticks =
            if has_dealt || is_paused { self.plan.stages.len() + 3 } else { state.busy_ticks.saturating_sub(1) };
        self.post();
        if self.state.busy_ticks == 0 && self.state.pause.is_none() {
            std::thread::park_timeout(IDLE_TICK);
        }
    }

    fn tick(&mut self, member: &mut AggregatorWorker) {
        let mut damaged = 0;
        member.tick(|item, spares| match item {
            Item::Output(mut message) => {
                // A pause is no end of input to the selected packets, which go on waiting for their turn.
                if let Message::Progress(progress) = &mut message {
                    progress.mark.is_last &= progress.mark.watermark == END;
                }
                self.merger.receive(message, spares);
            }
            Item::Paused(checkpoint) => self.state.pause.get_or_insert_default().push(checkpoint),
            Item::Relief(relief) => self.control.note_relief(relief, || self.book.closed.clamp(0, LATEST)),
            Item::Stop => self.control.handle.request_stop(),
            Item::Advance(None, _) => damaged += 1,
            _ => {}
        });
        (0..damaged).for_each(|_| self.refuse("a sensor", "the rows of one of its frames are damaged".into()));
        self.control.overload.pass(self.book.closed);
        self.merger.tend(&member.dock.spares, &mut self.state.pace);
    }

    /// Takes entries from the log, and sends their chunks to the workers in turn. False if there were none.
    fn deal(&mut self, member: &mut AggregatorWorker) -> bool {
        let (before, mut bytes) = (self.book.sequence, 0);
        let last = self.replaying.as_ref().map(|(commit, _)| commit.sequence).or(self.last_entry).unwrap_or(u64::MAX);
        for _ in 0..MAX_DEALT_ENTRIES {
            let is_full =
                bytes >= DEALT_BYTES * member.count() || self.book.sequence >= last || self.book.closed == END;
            let next = || self.state.held.take().or_else(|| self.scribe.entries.try_recv().ok());
            let Some(entry) = (!is_full).then(next).flatten() else { break };
            self.enrol_before(entry.sequence);
            self.book.sequence = entry.sequence.min(last);
            if entry.sequence > last {
                self.state.held = Some(entry);
            } else {
                bytes += entry.bytes.len();
                self.take(entry, member);
            }
        }
        self.book.sequence != before
    }

    /// A replay must wait for the sensors that the first reading did.
    fn enrol_before(&mut self, sequence: u64) {
        let (rosters, passed) = &mut self.state.rosters;
        while let Some((_, names)) = rosters.get(*passed).filter(|(after, _)| *after < sequence) {
            self.book.enrol(names, self.plan);
            *passed += 1;
        }
    }

    fn take(&mut self, LogEntry { sequence, subject, bytes }: LogEntry, member: &mut AggregatorWorker) {
        let (kind, name) = subject.split_once('.').unwrap_or((&subject, ""));
        match kind {
            SENSOR => self.take_frame(name, (sequence, &bytes), member),
            SEAL => match entry::decode::<Seal>(&bytes) {
                Ok(seal) => self.state.stats.seals += u64::from(self.book.seal(seal.until, self.plan)),
                Err(wrong) => self.refuse("a seal", format!("it {wrong}")),
            },
            PROBE => {
                let own = entry::decode::<Probe>(&bytes).ok().filter(|probe| probe.writer == self.scribe.id);
                if let Some(seal) = own.and_then(|probe| self.state.sealer.take(probe, &self.book)) {
                    self.scribe.write(Writing::Seal(seal));
                }
            }
            _ => {}
        }
    }

    fn take_frame(&mut self, name: &str, (sequence, bytes): (u64, &[u8]), member: &mut AggregatorWorker) {
        let place = self.book.sensors.iter().position(|own| own.name == name);
        let (sensor, frame) = match (place, entry::decode::<SensorFrame>(bytes)) {
            (Some(sensor), Ok(frame)) if frame.plan == self.digest && frame.sensor == name => (sensor, frame),
            (place, read) => {
                let reason = match (place, read) {
                    (_, Err(wrong)) => format!("its frame {wrong}"),
                    (_, Ok(frame)) if frame.plan != self.digest => entry::other_plan("it has", frame.plan, self.digest),
                    (None, _) => "it is not among --sensors".into(),
                    _ => "its frame has another's name".into(),
                };
                return self.refuse(&format!("sensor {}", name.escape_debug()), reason);
            }
        };
        let stats = &mut self.state.stats;
        match self.book.take(sensor, frame, self.plan) {
            Verdict::Repeated => return stats.repeated_frames += 1,
            Verdict::Refused(reason) => return self.refuse(&format!("sensor {name}"), reason.into()),
            Verdict::Noted => {}
            Verdict::Rows(mut chunk) => {
                for (own, counts) in chunk.listed.iter().zip(&mut chunk.counts) {
                    *(if *counts { &mut stats.rows } else { &mut stats.dropped_rows }) += u64::from(own.rows);
                    let is_kept =
                        || self.plan.edges[own.edge].target.stage().is_some_and(|stage| self.state.kept[stage]);
                    *counts = *counts && !(self.replaying.is_some() && is_kept());
                }
                self.state.has_news = true;
                if chunk.counts.contains(&true) {
                    member.send((stats.frames % member.count() as u64) as usize, sequence, Item::Chunk(chunk));
                }
            }
        }
        (stats.frames, stats.bytes) = (stats.frames + 1, stats.bytes + bytes.len() as u64);
        self.state.sealer.hear(sensor);
    }

    /// Each reason is told once.
    fn refuse(&mut self, whom: &str, reason: String) {
        self.state.stats.refused_frames += 1;
        let (words, complaints) = (format!("{whom} is refused: {reason}"), &mut self.state.complaints);
        if self.replaying.is_none() && complaints.len() < MAX_COMPLAINTS && complaints.insert(words.clone()) {
            self.announce("refused", whom.trim_start_matches("sensor "), words);
        }
    }

    fn announce(&mut self, state: &str, sensor: &str, words: String) {
        let severity = if state == "back" { NOTICE } else { WARNING };
        if severity == WARNING {
            warn!("{words}");
        } else {
            info!("{words}");
        }
        let news = AlertEvent::news(
            "wireql_sensor",
            severity,
            wall_clock(),
            vec![("sensor", FieldValue::Text(sensor.into()))],
            Some(words),
        );
        self.merger.sinks.alerting.tell(&AlertEvent { facts: vec![("state", FieldValue::Word(state.into()))], ..news });
    }

    /// Sends the book's mark after the rows that were dealt before it, which are now being exchanged. It may begin a pause.
    fn advance(&mut self, member: &mut AggregatorWorker) {
        let (book, state) = (&mut self.book, &mut self.state);
        let mut mark = book.mark();
        state.has_news |= mark != state.told || !book.losses.is_empty();
        let pauses = match &self.replaying {
            Some((commit, _)) => book.sequence >= commit.sequence || mark.is_last,
            None => {
                let is_read = self.last_entry.is_some_and(|last| book.sequence >= last);
                state.is_stopping = mark.is_last || is_read || self.control.handle.is_stop_requested();
                let is_due = state.has_news && Instant::now() >= state.next_commit && !self.scribe.is_writing();
                state.is_stopping || (is_due && self.last_entry.is_none())
            }
        };
        if let Some([_, latest]) = book.ending() {
            self.control.handle.set_end_of_input(latest);
        }
        if pauses || mark != state.told || !book.losses.is_empty() {
            let (losses, absences) = (std::mem::take(&mut book.losses), book.sensors.iter());
            let absences = absences.map(|own| (own.name.clone(), own.absences.clone())).collect();
            self.merger.provenance.get_or_insert_default().sensors = absences;
            self.merger.sinks.alerting.is_replay = !book.sensors.iter().any(|own| own.is_live);
            (state.told, mark.is_last) = (mark, pauses);
            member.broadcast(LATER, || Item::Advance(Some(mark), losses.clone()));
            state.pause = pauses.then(Vec::new);
        }
    }

    fn end_pause(&mut self, member: &mut AggregatorWorker, checkpoints: Vec<Vec<u8>>) {
        if let Some((commit, Snapshot { records, shards })) = self.replaying.take() {
            self.merger.unmute(&member.dock.spares);
            self.merger.sinks.alerting.desk.recall(records.alerts, self.book.closed.max(0));
            self.merger.allowances.iter_mut().zip(records.allowances).for_each(|(own, left)| *own = left);
            self.enrol_before(u64::MAX);
            if !self.book.sensors.iter().map(|own| &own.name).eq(&self.terms.sensors) {
                self.state.rosters.0.push((self.book.sequence, self.terms.sensors.clone()));
                self.enrol_before(u64::MAX);
            }
            let restoring = Restoring { checkpoints: shards, now: commit.closed, is_of_all_stages: false };
            return member.broadcast(LATER, || Item::Resume(Some(restoring.clone())));
        }
        let is_stopping = self.state.is_stopping;
        if self.last_entry.is_none() {
            self.commit(checkpoints);
        }
        self.state.next_commit = Instant::now() + self.terms.commit_every;
        member.broadcast(LATER, || if is_stopping { Item::Quit } else { Item::Resume(None) });
    }

    /// Only what has left the process, or waits on disk, may be committed.
    fn commit(&mut self, shards: Vec<Vec<u8>>) {
        let (sinks, state, book) = (&mut *self.merger.sinks, &mut self.state, &self.book);
        let patience = if state.is_stopping { Duration::from_secs(5) } else { Duration::from_millis(200) };
        let (began, is_written) = (Instant::now(), sinks.settle());
        while !self.terms.has_spools_on_disk && sinks.alerting.has_waiting() && began.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(2));
        }
        if !is_written && !std::mem::replace(&mut state.has_lost_output, true) {
            warn!("some output has not been written, so nothing more is committed, and the next start gives it again");
        }
        // If it can use no frame at all, it is likelier to be wrong itself, and the right queries will want them.
        let is_at_odds = state.stats.refused_frames > 0 && state.stats.frames == 0;
        if !is_written || is_at_odds || (!self.terms.has_spools_on_disk && sinks.alerting.has_waiting()) {
            return;
        }
        if !book.is_amid_chunk() {
            state.starts.push_back(book.clone());
        }
        let latest = state.starts.iter().rposition(|start| start.is_start_for(book.closed, self.plan, &state.kept));
        state.starts.drain(..latest.unwrap_or(0));
        if state.starts.len() > MAX_STARTS {
            state.starts = state.starts.drain(..).step_by(2).collect();
        }
        let Some(start) = state.starts.front().cloned() else { return };
        state.rosters.0.retain(|(after, _)| *after >= start.sequence);
        state.rosters.1 = state.rosters.0.len();
        let records = Records {
            start,
            rosters: state.rosters.0.clone(),
            alerts: sinks.alerting.desk.remember(),
            allowances: self.merger.allowances.clone(),
        };
        let commit = Commit { plan: self.digest, sequence: book.sequence, closed: book.closed, parts: Vec::new() };
        self.scribe.write(Writing::Commit(commit, Snapshot { records, shards }.into()));
        state.has_news = false;
    }

    fn post(&mut self) {
        let is_reading = self.replaying.is_none() && self.last_entry.is_none();
        self.scribe.want_probes(is_reading && self.state.sealer.wants_probes(&self.book, wall_clock()));
        let standing = self
            .book
            .sensors
            .iter()
            .map(|own| (own.name.clone(), own.end < self.book.closed && self.book.closed > START));
        for (name, is_missing) in Vec::from_iter(standing) {
            let was_missing = self.state.stats.missing.insert(name.clone(), is_missing).unwrap_or(false);
            match (was_missing, is_missing) {
                _ if self.replaying.is_some() => {}
                (false, true) => self.announce(
                    "missing",
                    &name,
                    format!("sensor {name} is missing, and windows are sealed without it"),
                ),
                (true, false) => self.announce("back", &name, format!("sensor {name} is back")),
                _ => {}
            }
        }
        self.control.metrics.count_cluster(|stats| {
            *stats = ClusterStats { commits: stats.commits, trouble: stats.trouble.take(), ..self.state.stats.clone() };
        });
    }
}
