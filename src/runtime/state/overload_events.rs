//! Tells, once each, when shedding or summarising starts and when it has stopped.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_queue::SegQueue;

use crate::threads::Unpoisoned;
use crate::types::time::{END, Interval, SECOND};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Budget,
    Load,
    Memory,
}

pub struct Notice {
    pub cause: Cause,
    pub has_started: bool,
    pub time: i64,
}

/// The present episode of shedding, and that of summarising: why it began, and when it was last needed.
type Present = [Option<(Cause, i64)>; 2];

#[derive(Default)]
pub struct OverloadEvents {
    present: Mutex<Present>,
    is_any: AtomicBool,
    pub notices: SegQueue<Notice>,
}

impl Cause {
    /// An episode is over after so long without need. Memory runs short only once a window.
    fn calm_ns(self) -> i64 {
        if self == Cause::Memory { 120 * SECOND } else { 2 * SECOND }
    }
}

impl OverloadEvents {
    pub fn note(&self, cause: Cause, times: Interval) {
        self.pass(times.from);
        let present = &mut self.present.lock().unpoisoned()[usize::from(cause == Cause::Memory)];
        let (_, last) = present.get_or_insert_with(|| {
            self.notices.push(Notice { cause, has_started: true, time: times.from });
            (cause, times.to)
        });
        *last = times.to.max(*last);
        self.is_any.store(true, SeqCst);
    }

    /// Ends those that have long not been needed by this time, or at [`END`] all.
    pub fn pass(&self, time: i64) {
        if !self.is_any.load(SeqCst) {
            return;
        }
        let mut present = self.present.lock().unpoisoned();
        let is_over =
            |&mut (cause, last): &mut (Cause, i64)| time == END || time > last.saturating_add(cause.calm_ns());
        for (cause, time) in present.iter_mut().filter_map(|episode| episode.take_if(is_over)) {
            self.notices.push(Notice { cause, has_started: false, time });
        }
        self.is_any.store(present.iter().any(Option::is_some), SeqCst);
    }
}

impl Notice {
    /// Its name in syslog, and the values of `state` and `cause` there.
    pub fn fields(&self) -> [&'static str; 3] {
        let state = if self.has_started { "started" } else { "stopped" };
        match self.cause {
            Cause::Budget => ["wireql_shedding", state, "budget"],
            Cause::Load => ["wireql_shedding", state, "load"],
            Cause::Memory => ["wireql_summarising", state, "memory"],
        }
    }

    pub fn words(&self) -> &'static str {
        match (self.cause, self.has_started) {
            (Cause::Budget, true) => "shedding started, as the traffic is over --budget",
            (Cause::Load, true) => "shedding started, as the traffic is more than the workers can take",
            (Cause::Memory, true) => "summarising started, as the queries' state would be over --memory",
            (Cause::Memory, false) => "summarising stopped",
            (_, false) => "shedding stopped",
        }
    }
}
