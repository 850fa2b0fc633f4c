//! The part of finding messages and flow records that needs the packets in order: reassembly, and exporters' templates.

use crate::packet::{AnomalyCounters, Collector, Exports, Frames, Messages, Reassembler, Source};
use crate::runtime::input_clock::InputClock;
use crate::runtime::settings::Settings;
use crate::sql::physical::Plan;
use crate::types::time::{END, START};

/// How far the flows' watermark is behind the packets'.
#[derive(Clone, Copy)]
pub struct Lag {
    pub ns: i64,
    /// The watermark when it began to lag, which cannot be taken back.
    pub floor: i64,
}

impl Lag {
    pub const NONE: Lag = Lag { ns: 0, floor: START };

    pub fn behind(self, horizon: i64) -> i64 {
        horizon.saturating_sub(self.ns).max(self.floor)
    }
}

/// What one stretch of frames has brought.
pub struct Reassembled {
    pub messages: Messages,
    pub exports: Exports,
    pub mishaps: AnomalyCounters,
    /// On a sensor that reads a file, each frame's.
    pub ordinals: Vec<i64>,
    pub lag: Lag,
}

impl Default for Reassembled {
    fn default() -> Reassembled {
        Reassembled {
            messages: Messages::default(),
            exports: Exports::default(),
            mishaps: AnomalyCounters::default(),
            ordinals: Vec::new(),
            lag: Lag::NONE,
        }
    }
}

impl Reassembled {
    fn clear(&mut self) {
        self.messages.clear();
        let Exports { records, first, wanting } = &mut self.exports;
        (_, _, *first, self.mishaps) = (records.clear(), wanting.clear(), None, AnomalyCounters::default());
    }
}

pub struct StreamReassembly {
    reassembler: Reassembler,
    collector: Collector,
    /// Whether exports are looked for among captured packets. Live they are not, as anyone can send one past a mirror.
    seeks_exports: bool,
    /// None until there may be flows.
    lag: Option<Lag>,
    /// When the earliest flow began, which may be before the input did.
    pub exported_since: i64,
}

impl StreamReassembly {
    pub fn new(settings: &Settings) -> StreamReassembly {
        let collector = Collector::new(settings.flow_rules.clone());
        StreamReassembly {
            reassembler: Reassembler::new(settings.seed),
            collector,
            seeks_exports: false,
            lag: None,
            exported_since: END,
        }
    }

    /// On a file, a plan that reads flows only as a part of TRAFFIC does not wait for them until it has met an export.
    pub fn adopt(&mut self, plan: &Plan, settings: &Settings, is_live: bool) {
        self.reassembler.wanted =
            Source::DERIVED.into_iter().filter(|own| own.carriers() != 0 && plan.reads(*own)).collect();
        self.seeks_exports = !is_live && plan.reads(Source::Flows);
        let lags = if is_live { settings.receives_flows } else { plan.names_flows() };
        self.lag = lags.then_some(Lag { ns: settings.flow_rules.timeout_ns, floor: START });
    }

    pub fn lag(&self) -> Lag {
        self.lag.unwrap_or(Lag::NONE)
    }

    /// Takes captured frames, given the clock before them.
    pub fn take(&mut self, frames: &Frames, clock: InputClock, found: &mut Reassembled) {
        found.clear();
        if !self.reassembler.wanted.is_empty() {
            self.reassembler.take(frames, &mut found.messages, &mut found.mishaps);
        }
        if self.seeks_exports {
            self.collector.take(frames, false, &mut found.exports, &mut found.mishaps);
        }
        if let Some(first) = found.exports.first.filter(|_| self.lag.is_none()) {
            let (rules, mut clock) = (&self.collector.rules, clock);
            frames.list[..=first as usize].iter().for_each(|frame| clock.observe(frame.time));
            self.lag = Some(Lag { ns: rules.timeout_ns, floor: clock.horizon(rules.lateness_ns) });
        }
        self.reach_back(frames, clock, &found.exports);
        found.lag = self.lag();
    }

    /// Takes what has come to the socket of `--flows`.
    pub fn take_exports(&mut self, frames: &Frames, clock: InputClock, found: &mut Reassembled) {
        found.clear();
        self.collector.take(frames, true, &mut found.exports, &mut found.mishaps);
        self.reach_back(frames, clock, &found.exports);
        found.lag = self.lag();
    }

    /// No record reaches into a window that may have closed, so how the frames were batched does not show.
    fn reach_back(&mut self, frames: &Frames, mut clock: InputClock, exports: &Exports) {
        let (lag, mut passed) = (self.lag(), 0);
        for record in &exports.records {
            if self.exported_since <= lag.behind(clock.now) {
                return;
            }
            let (row, time) = (record.row as usize, frames.list[record.row as usize].time);
            frames.list[std::mem::replace(&mut passed, row + 1)..=row]
                .iter()
                .for_each(|frame| clock.observe(frame.time));
            self.exported_since = self.exported_since.min(record.start.max(lag.behind(clock.now.max(time))));
        }
    }

    pub fn finish(&mut self, mishaps: &mut AnomalyCounters) {
        self.reassembler.finish(mishaps);
    }
}
