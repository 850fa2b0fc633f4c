//! Makes a sensor's frames from the rows and the marks that leave its engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sender::Backlog;
use crate::cluster::log::{End, FrameContent, Listed, MAX_BATCHES, PIECE_BYTES, SensorFrame, entry, rows};
use crate::exec::Watermark;
use crate::runtime::{RunContext, Settings, Uplink};
use crate::sql::physical::{Plan, WindowBoundaries};
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, START, wall_clock};
use crate::types::{Batch, Loss, Losses, hash};

const PULSE_EVERY: Duration = Duration::from_millis(500);
/// Beyond this, each edge's losses are joined into one.
const MAX_LOSSES: usize = 4096;

pub struct FrameEncoder {
    backlog: Arc<Backlog>,
    control: Arc<RunContext>,
    beat: WindowBoundaries,
    /// The next frame, but for its content.
    head: SensorFrame,
    packed: Vec<u8>,
    listed: Vec<Listed>,
    losses: BTreeMap<usize, Losses>,
    reach: i64,
    /// When it last thought of a pulse, and the packets that had been seen by then.
    pulsed: (Instant, u64),
    is_starting_over: bool,
}

impl FrameEncoder {
    pub fn new(
        plan: &Plan,
        settings: &Settings,
        is_live: bool,
        backlog: Arc<Backlog>,
        control: Arc<RunContext>,
    ) -> FrameEncoder {
        control.metrics.watch();
        let lag_ns = if settings.receives_flows { settings.flow_rules.timeout_ns } else { 0 };
        let head = SensorFrame {
            plan: plan.digest(settings.seed),
            sensor: settings.sensor.clone().unwrap_or_default(),
            incarnation: hash::random_seed(),
            live_since: is_live.then(wall_clock),
            lag_ns: settings.lateness_ns.saturating_add(lag_ns),
            window: START,
            chunk: 0,
            content: FrameContent::Pulse,
        };
        let (packed, listed, losses, is_starting_over) = Default::default();
        let (beat, pulsed) = (plan.beat(), (Instant::now(), 0));
        let mut packer = FrameEncoder {
            backlog,
            control,
            beat,
            head,
            packed,
            listed,
            losses,
            reach: START,
            pulsed,
            is_starting_over,
        };
        packer.send(FrameContent::Pulse);
        packer
    }

    fn send(&mut self, content: FrameContent) {
        let bytes = entry::encode(&SensorFrame { content, ..self.head.clone() });
        self.backlog.push(bytes);
        self.head.chunk += 1;
    }

    /// A file waits for room in the spool, and a capture never does.
    fn has_room(&self, bytes: usize) -> bool {
        let may_wait = || {
            self.head.live_since.is_none()
                && self.control.handle.failure().is_none()
                && !self.control.handle.is_interrupted()
        };
        while !self.backlog.has_room(bytes) && may_wait() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.backlog.has_room(bytes)
    }

    fn send_rows(&mut self) {
        let mut listed = std::mem::take(&mut self.listed);
        if listed.is_empty() {
            return;
        }
        let body = entry::compress(&std::mem::take(&mut self.packed));
        let (rows, has_room) = (listed.iter().map(|own| u64::from(own.rows)).sum::<u64>(), self.has_room(body.len()));
        self.backlog.count(|stats| *(if has_room { &mut stats.rows } else { &mut stats.dropped_rows }) += rows);
        if !has_room {
            return listed.iter().for_each(|own| self.lose(own.edge, Loss::of(own.times)));
        }
        self.reach = listed.iter().map(|own| own.times.to).filter(|&to| to < END).fold(self.reach, i64::max);
        let last = (body.len().max(1) - 1) / PIECE_BYTES;
        for (piece, body) in body.chunks(PIECE_BYTES).enumerate() {
            let listed = if piece == last { std::mem::take(&mut listed) } else { Vec::new() };
            self.send(FrameContent::Rows { piece: piece as u32, body: body.into(), listed });
        }
    }

    fn send_end(&mut self, until: i64, Watermark { ordinal, observed, .. }: Watermark) {
        self.send_rows();
        let losses = std::mem::take(&mut self.losses);
        let losses = losses.iter().flat_map(|(edge, own)| own.iter().map(|loss| (*edge, loss))).collect();
        let latest = self.control.handle.end_of_input();
        self.send(FrameContent::End(End { until, ordinal, observed, latest, reach: self.reach, losses }));
        self.head.window = until;
    }

    /// It keeps its windows from being sealed, so a file's is sent only while that is being read.
    fn pulse(&mut self) {
        let seen = self.control.metrics.stats().packets.seen;
        let has_read = std::mem::replace(&mut self.pulsed, (Instant::now(), seen)).1 != seen;
        if (has_read || self.head.live_since.is_some()) && self.backlog.is_empty() {
            self.send(FrameContent::Pulse);
        }
    }
}

impl Uplink for FrameEncoder {
    fn take(&mut self, edge: usize, batch: &Batch) {
        rows::pack(batch, &mut self.packed);
        self.listed.push(Listed { edge, times: batch.times, rows: batch.len as u32 });
        if self.packed.len() >= PIECE_BYTES || self.listed.len() == MAX_BATCHES {
            self.send_rows();
        }
    }

    fn lose(&mut self, edge: usize, loss: Loss) {
        self.losses.entry(edge).or_default().add(loss);
        if self.losses.values().map(Losses::len).sum::<usize>() > MAX_LOSSES.max(2 * self.losses.len()) {
            for own in self.losses.values_mut() {
                std::mem::take(own).iter().reduce(Loss::spanning).into_iter().for_each(|all| own.add(all));
            }
        }
    }

    fn reach(&mut self, mark: Watermark) {
        let was_starting_over = std::mem::replace(&mut self.is_starting_over, mark.watermark == CLOCK_STEPPED_BACK);
        // A sensor that is cut short has flushed its windows, but may come back: the others must not close them for good.
        let is_leaving = self.is_starting_over || (mark.watermark == END && self.control.handle.is_cut_short());
        if is_leaving && !was_starting_over {
            let observed = Interval { to: END, ..mark.observed };
            self.send_end(self.head.window, Watermark { ordinal: START, observed, ..mark });
            (self.head.incarnation, self.head.window, self.head.chunk) = (hash::random_seed(), START, 0);
            (self.head.live_since, self.reach) = (self.head.live_since.map(|_| wall_clock()), START);
        } else if !is_leaving {
            let until = self.beat.floor(mark.watermark);
            // With no room, a later end will stand for this one too.
            if until > self.head.window && (self.has_room(0) || until == END) {
                self.send_end(until, mark);
            } else if self.pulsed.0.elapsed() >= PULSE_EVERY {
                self.pulse();
            }
        }
    }
}
