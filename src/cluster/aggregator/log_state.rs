//! What the log says: which rows count, which windows have closed, and what they lack.
//!
//! It follows from the entries and their order alone, so every reading of a log gives the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cluster::log::{End, FrameContent, Listed, MAX_ROWS_BYTES, SensorFrame};
use crate::exec::Watermark;
use crate::sql::physical::Plan;
use crate::types::Loss;
use crate::types::time::{END, Interval, LATEST, START};

/// Of each sensor. Beyond these, the oldest absences are joined, and the oldest incarnations forgotten.
const MAX_ABSENCES: usize = 16;
const MAX_RETIRED: usize = 32;

/// It is stored in each commit, as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogState {
    /// Of the last entry that it has had.
    pub sequence: u64,
    /// Every window that ends by then has closed.
    pub closed: i64,
    ordinal: i64,
    observed_from: i64,
    pub sensors: Vec<SensorState>,
    /// For each edge, a time after all its rows and losses.
    reach: BTreeMap<usize, i64>,
    /// Those that the engine has yet to be told of.
    #[serde(skip)]
    pub losses: Vec<(usize, Loss)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SensorState {
    pub name: String,
    /// All that it had for the windows that end by then has come, or been given up.
    pub end: i64,
    pub is_live: bool,
    pub lag_ns: i64,
    pub absences: Vec<Interval>,
    /// Each with its next chunk, and the present one last.
    incarnations: Vec<(u64, u64)>,
    /// The log lacks some frames since its last end.
    has_gap: bool,
    ordinal: i64,
    /// Where its input ended, and its latest packet.
    ended: Option<[i64; 2]>,
    /// For each edge, a time after all the rows that it has sent; and that as it stood when it began to read its file again.
    reach: BTreeMap<usize, i64>,
    repeats_until: BTreeMap<usize, i64>,
    #[serde(skip)]
    pieces: Vec<Vec<u8>>,
}

pub enum Verdict {
    /// The log has had it already.
    Repeated,
    Refused(&'static str),
    Noted,
    Rows(AcceptedChunk),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AcceptedChunk {
    pub sensor: usize,
    pub body: Vec<u8>,
    pub listed: Vec<Listed>,
    /// Whether each batch counts.
    pub counts: Vec<bool>,
}

fn raise(reach: &mut BTreeMap<usize, i64>, edge: usize, time: i64) {
    reach.entry(edge).and_modify(|known| *known = time.max(*known)).or_insert(time);
}

impl LogState {
    pub fn new(sequence: u64, closed: i64) -> LogState {
        let (sensors, reach, losses) = Default::default();
        LogState { sequence, closed, ordinal: closed, observed_from: END, sensors, reach, losses }
    }

    /// From now on it waits for just these.
    pub fn enrol(&mut self, names: &[String], plan: &Plan) {
        let mut known = std::mem::take(&mut self.sensors);
        let sensor = |name: &String| match known.iter().position(|own| own.name == *name) {
            Some(at) => known.swap_remove(at),
            None => {
                SensorState { name: name.clone(), end: self.closed, ordinal: self.closed, ..SensorState::default() }
            }
        };
        self.sensors = names.iter().map(sensor).collect();
        self.close(START, plan);
    }

    /// Where the input ended, and its latest packet, once all windows have closed.
    pub fn ending(&self) -> Option<[i64; 2]> {
        let ends = self.sensors.iter().map(|own| own.ended.unwrap_or([own.end; 2]));
        (self.closed == END).then(|| ends.fold([START, 0], |all, own| [all[0].max(own[0]), all[1].max(own[1])]))
    }

    pub fn mark(&self) -> Watermark {
        // Empty windows are filled from the first time that is told, so none is until all sensors have given theirs.
        let from = if self.closed == START || self.observed_from == END { self.closed } else { self.observed_from };
        let observed = Interval { from, to: self.ending().map_or(END, |[to, _]| to) };
        Watermark { watermark: self.closed, ordinal: self.ordinal, is_last: self.closed == END, observed }
    }

    /// Whether a reading that starts after its entry, with it, rebuilds all that is open at `closed` and not in a snapshot.
    pub fn is_start_for(&self, closed: i64, plan: &Plan, kept: &[bool]) -> bool {
        // A selected packet waits for its turn as long as it could have been late.
        let lag_ns = self.sensors.iter().map(|own| own.lag_ns).max().unwrap_or(0);
        let until = |edge: usize| {
            let is_selection = plan.edges[edge].source().is_some() && plan.edges[edge].target.stage().is_none();
            Some(self.reach.get(&edge)?.saturating_add(if is_selection { lag_ns } else { 0 }))
        };
        let [stages, outputs] = plan.last_touched(until, kept);
        stages.into_iter().chain(outputs).flatten().all(|last| last <= closed)
    }

    /// A copy of it would lack the pieces of a chunk.
    pub fn is_amid_chunk(&self) -> bool {
        self.sensors.iter().any(|own| !own.pieces.is_empty())
    }

    /// What has closed stays as it was given.
    fn lose(&mut self, edge: usize, mut loss: Loss) {
        loss.times.from = loss.times.from.max(self.closed);
        // One that has no end is told again with each of its sensor's.
        if loss.times.to < LATEST {
            raise(&mut self.reach, edge, loss.times.to);
        }
        self.losses.push((edge, loss));
    }

    fn note_absence(&mut self, sensor: usize, times: Interval) {
        let (absences, from) = (&mut self.sensors[sensor].absences, times.from.max(self.closed));
        match absences.last_mut().filter(|last| from <= last.to) {
            Some(last) => *last = Interval { from: last.from.min(from), to: last.to.max(times.to) },
            None => absences.push(Interval { from, ..times }),
        }
        if absences.len() > MAX_ABSENCES {
            absences[0].from = absences.remove(0).from;
        }
    }

    /// A sensor's rows of these times will never count.
    fn miss(&mut self, sensor: usize, times: Interval, plan: &Plan) {
        if times.from.max(self.closed) < times.to {
            self.note_absence(sensor, times);
            let times = Interval { to: times.to.min(LATEST), ..times };
            plan.shipped().for_each(|(edge, _)| self.lose(edge, Loss::of(times)));
        }
    }

    fn close(&mut self, sealed: i64, plan: &Plan) {
        let ended = self.sensors.iter().map(|own| own.end).min().unwrap_or(START);
        let closed = ended.max(sealed);
        if closed > self.closed {
            // A file's traffic ends with it, but a tap's goes on.
            let last = self.sensors.iter().map(|own| own.ended.map_or(own.end, |[to, _]| to)).fold(START, i64::max);
            for at in 0..self.sensors.len() {
                if let Some([from, _]) = self.sensors[at].ended.filter(|_| self.sensors[at].is_live) {
                    self.miss(at, Interval { from, to: if closed == END { last } else { closed } }, plan);
                }
            }
            let present = self.sensors.iter().filter(|own| own.end >= closed).map(|own| own.ordinal);
            (self.closed, self.ordinal) = (closed, self.ordinal.max(present.min().unwrap_or(closed)).max(closed));
        }
    }

    /// False if those windows had closed already.
    pub fn seal(&mut self, until: i64, plan: &Plan) -> bool {
        let is_first = until > self.closed;
        (0..self.sensors.len()).for_each(|at| self.miss(at, Interval { from: self.sensors[at].end, to: until }, plan));
        self.close(until, plan);
        is_first
    }

    pub fn take(&mut self, sensor: usize, frame: SensorFrame, plan: &Plan) -> Verdict {
        let own = &mut self.sensors[sensor];
        match own.incarnations.iter().position(|(known, _)| *known == frame.incarnation) {
            None if own.ended.is_some() && frame.live_since.is_none() => {
                return Verdict::Refused("its input has ended already; give all of a sensor's files to one run");
            }
            None => self.welcome(sensor, &frame, plan),
            Some(at) if frame.chunk < own.incarnations[at].1 => return Verdict::Repeated,
            Some(at) if at + 1 == own.incarnations.len() => {}
            Some(_) if own.end >= self.closed && own.ended.is_none() => {
                return Verdict::Refused("another process has taken its name");
            }
            // That one has gone again.
            Some(at) => {
                own.incarnations[at..].rotate_left(1);
                (own.has_gap, own.end, own.ended) = (true, own.end.min(self.closed), None);
            }
        }
        let own = &mut self.sensors[sensor];
        let next = own.incarnations.last_mut().map(|(_, next)| std::mem::replace(next, frame.chunk.saturating_add(1)));
        if next != Some(frame.chunk) {
            (own.has_gap, own.pieces) = (true, Vec::new());
        }
        match frame.content {
            FrameContent::Pulse => {}
            FrameContent::End(end) => self.take_end(sensor, end, plan),
            FrameContent::Rows { piece, body, listed } => {
                let is_next = piece as usize == own.pieces.len();
                if !is_next || own.pieces.iter().map(Vec::len).sum::<usize>() > MAX_ROWS_BYTES {
                    (own.has_gap, own.pieces) = (true, Vec::new());
                } else if listed.is_empty() {
                    own.pieces.push(body);
                } else {
                    let body = std::mem::take(&mut own.pieces)
                        .into_iter()
                        .chain([body])
                        .reduce(|all, more| [all, more].concat());
                    let counts = listed.iter().map(|batch| self.counts(sensor, frame.window, batch, plan)).collect();
                    return Verdict::Rows(AcceptedChunk { sensor, body: body.unwrap_or_default(), listed, counts });
                }
            }
        }
        Verdict::Noted
    }

    /// A capture has missed what came while it was down. A file is read again, and what it gives twice must count once.
    fn welcome(&mut self, sensor: usize, frame: &SensorFrame, plan: &Plan) {
        let own = &mut self.sensors[sensor];
        own.incarnations.drain(..own.incarnations.len().saturating_sub(MAX_RETIRED));
        own.incarnations.push((frame.incarnation, 0));
        (own.is_live, own.lag_ns, own.pieces) = (frame.live_since.is_some(), frame.lag_ns, Vec::new());
        own.repeats_until = if own.is_live { BTreeMap::new() } else { own.reach.clone() };
        if let Some(since) = frame.live_since {
            // Its last end is in the future if its clock was set back, or if it had ended for good.
            let (end, has_ended) = (std::mem::replace(&mut own.end, self.closed), own.ended.take().is_some());
            let times = if has_ended {
                Interval { from: START, to: since }
            } else {
                Interval { from: end.min(since), to: end.max(since) }
            };
            own.ordinal = self.closed;
            self.miss(sensor, times, plan);
            self.observe_from(since);
        }
    }

    fn observe_from(&mut self, time: i64) {
        self.observed_from = self.observed_from.min(time.max(self.closed));
    }

    fn take_end(&mut self, sensor: usize, end: End, plan: &Plan) {
        let own = &mut self.sensors[sensor];
        let unsure =
            std::mem::take(&mut own.has_gap).then_some(Interval { from: own.end, to: end.until.max(end.reach) });
        (own.end, own.ordinal) = (own.end.max(end.until), own.ordinal.max(end.ordinal));
        own.ended = own.ended.or((end.until == END).then_some([end.observed.to, end.latest]));
        unsure.into_iter().for_each(|times| self.miss(sensor, times, plan));
        let is_shipped = |(edge, _): &(usize, Loss)| plan.edges.get(*edge).is_some_and(|edge| plan.is_shipped(edge));
        end.losses.into_iter().filter(is_shipped).for_each(|(edge, loss)| self.lose(edge, loss));
        if end.observed.from > START {
            self.observe_from(end.observed.from);
        }
        self.close(START, plan);
    }

    fn counts(
        &mut self,
        sensor: usize,
        window: i64,
        &Listed { edge: number, times, .. }: &Listed,
        plan: &Plan,
    ) -> bool {
        let own = &mut self.sensors[sensor];
        let Some(edge) = plan.edges.get(number).filter(|edge| plan.is_shipped(edge)) else {
            own.has_gap = true;
            return false;
        };
        let is_late = window < self.closed && edge.window.end_at(times.from) <= self.closed;
        let began = if edge.combines { edge.window.start_at(times.from) } else { times.from };
        let is_repeat = own.repeats_until.get(&number).is_some_and(|&until| began < until);
        if !is_late && !is_repeat {
            raise(&mut own.reach, number, times.to);
            raise(&mut self.reach, number, times.to);
            return true;
        }
        // Before its end, the rows either came the first time or are known to be missing.
        let times = Interval { from: times.from.max(own.end).max(self.closed), ..times };
        if times.from < times.to {
            self.note_absence(sensor, times);
            self.lose(number, Loss::of(times));
        }
        false
    }
}
