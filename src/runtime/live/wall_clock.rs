//! The real-time clock, by which the kernel stamps frames, and which can be stepped.
//!
//! NTP slews the monotonic clock with it, so the two drift apart only by a step or a suspend.

use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use crate::threads::Unpoisoned;
use crate::types::time::{MILLISECOND, START, wall_clock};

/// ntpd steps the clock from 128 ms on, and slews it below that.
const MIN_STEP_NS: i64 = 100 * MILLISECOND;

#[cfg(test)]
thread_local! {
    /// A simulation's real and monotonic time.
    pub static VIRTUAL: std::cell::Cell<Option<[i64; 2]>> = const { std::cell::Cell::new(None) };
}

/// The clock read `from`, and then at once `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub from: i64,
    pub to: i64,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub now: i64,
    /// Where the last step led.
    pub since: i64,
    /// It has gone back, and the windows of its old times are still open.
    pub is_set_back: bool,
}

struct State {
    /// The real time at which the monotonic clock began.
    offset: i64,
    last: Reading,
    steps: Vec<Step>,
}

/// All threads read this one, so that none can know a new time before its step is on record.
pub struct WallClock {
    began: Instant,
    state: Mutex<State>,
}

impl WallClock {
    pub fn new() -> WallClock {
        let last = Reading { now: START, since: START, is_set_back: false };
        WallClock { began: Instant::now(), state: Mutex::new(State { offset: 0, last, steps: Vec::new() }) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unpoisoned()
    }

    pub fn read(&self) -> Reading {
        let (mut state, monotonic) = (self.lock(), || self.began.elapsed().as_nanos() as i64);
        #[cfg(test)]
        if let Some([now, monotonic]) = VIRTUAL.get() {
            return state.observe(now, monotonic);
        }
        loop {
            // A thread that is put to sleep between the readings would see a step that never was.
            let (before, now, after) = (monotonic(), wall_clock(), monotonic());
            if after - before < MIN_STEP_NS / 10 {
                return state.observe(now, before);
            }
        }
    }

    pub fn now(&self) -> i64 {
        self.read().now
    }

    pub fn take_steps(&self) -> Vec<Step> {
        std::mem::take(&mut self.lock().steps)
    }

    /// The time as the open windows have it: where it stood when it was set back, until they have been closed.
    pub fn windows_time(&self) -> i64 {
        let now = self.now();
        self.lock().steps.iter().find(|step| step.to < step.from).map_or(now, |step| step.from)
    }

    /// Notes that the windows from before the steps that were taken have been closed.
    pub fn start_over(&self) {
        let mut state = self.lock();
        state.last.is_set_back = state.steps.iter().any(|step| step.to < step.from);
    }
}

impl State {
    fn observe(&mut self, now: i64, monotonic: i64) -> Reading {
        let expected = monotonic + std::mem::replace(&mut self.offset, now - monotonic);
        if self.last.now != START && (now - expected).abs() >= MIN_STEP_NS {
            self.steps.push(Step { from: expected, to: now });
            self.last.since = now;
            self.last.is_set_back |= now < expected;
        }
        self.last.now = now;
        self.last
    }
}
