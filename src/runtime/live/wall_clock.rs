//! Reads the real-time clock, by which the kernel stamps frames, and detects when that clock is stepped.
//!
//! NTP's gradual adjustments apply equally to the real-time clock and the monotonic clock. The offset between the two
//! clocks therefore changes only when the real-time clock is stepped, or when the machine is suspended.

use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use crate::threads::Unpoisoned;
use crate::types::time::{MILLISECOND, START, wall_clock};

/// The minimum change in the offset that counts as a step. ntpd steps the clock for an error of 128 ms or more, and
/// corrects a smaller error gradually.
const MIN_STEP_NS: i64 = 100 * MILLISECOND;
/// A pair of clock readings is repeated if it took this long or longer.
const MAX_READ_NS: i64 = MIN_STEP_NS / 10;

/// The values of the two clocks in a simulation.
#[cfg(test)]
#[derive(Clone, Copy)]
pub struct VirtualTime {
    pub real_ns: i64,
    pub monotonic_ns: i64,
}

#[cfg(test)]
thread_local! {
    /// While this is set, a [`WallClock`] reads it in place of the system's clocks.
    pub static VIRTUAL_TIME: std::cell::Cell<Option<VirtualTime>> = const { std::cell::Cell::new(None) };
}

/// A jump of the real-time clock from one time to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockStep {
    pub from: i64,
    pub to: i64,
}

impl ClockStep {
    pub fn is_backward(&self) -> bool {
        self.to < self.from
    }
}

/// The current time, with what a worker needs to know about recent steps.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub now: i64,
    /// The time just after the most recent step, or [`START`] if there has been no step.
    pub last_step_time: i64,
    /// Whether the clock has been set back, and the windows from before the step are still open.
    pub is_set_back: bool,
}

/// The wall clock of a live run.
///
/// All threads read the time through one instance, under a lock. No thread can then see a time from after a step before
/// the step has been recorded.
pub struct WallClock {
    /// The origin of the monotonic times.
    created: Instant,
    state: Mutex<WallClockState>,
}

struct WallClockState {
    /// The real time minus the monotonic time, at the last reading.
    offset_ns: i64,
    last_reading: ClockReading,
    /// The steps that the supervisor has not taken yet.
    pending_steps: Vec<ClockStep>,
}

impl WallClock {
    pub fn new() -> WallClock {
        let state = WallClockState {
            offset_ns: 0,
            last_reading: ClockReading { now: START, last_step_time: START, is_set_back: false },
            pending_steps: Vec::new(),
        };
        WallClock { created: Instant::now(), state: Mutex::new(state) }
    }

    /// Reads the clock, and records a step if there has been one since the last reading by any thread.
    pub fn read(&self) -> ClockReading {
        let mut state = self.lock();
        #[cfg(test)]
        if let Some(time) = VIRTUAL_TIME.get() {
            return state.observe(time.real_ns, time.monotonic_ns);
        }
        loop {
            let monotonic_before = self.monotonic_ns();
            let now = wall_clock();
            let monotonic_after = self.monotonic_ns();
            // If the thread was descheduled between the readings, the delay would look like a step.
            if monotonic_after - monotonic_before < MAX_READ_NS {
                return state.observe(now, monotonic_before);
            }
        }
    }

    pub fn now(&self) -> i64 {
        self.read().now
    }

    /// Returns the steps since the last call, oldest first.
    pub fn take_steps(&self) -> Vec<ClockStep> {
        std::mem::take(&mut self.lock().pending_steps)
    }

    /// Returns the current time on the timeline of the open windows.
    ///
    /// This is the same as [`WallClock::now`], unless a backward step is pending. The windows then still belong to the
    /// old timeline, and the result is the time just before that step.
    pub fn window_time(&self) -> i64 {
        let now = self.now();
        self.lock().pending_steps.iter().find(|step| step.is_backward()).map_or(now, |step| step.from)
    }

    /// Records that the windows from before the steps already taken have been closed, so the workers may read again.
    /// The clock remains set back if another backward step is pending.
    pub fn acknowledge_step_back(&self) {
        let mut state = self.lock();
        state.last_reading.is_set_back = state.pending_steps.iter().any(ClockStep::is_backward);
    }

    /// Returns the time on a clock that is never stepped, for measuring delays.
    pub fn monotonic_ns(&self) -> i64 {
        #[cfg(test)]
        if let Some(time) = VIRTUAL_TIME.get() {
            return time.monotonic_ns;
        }
        self.created.elapsed().as_nanos() as i64
    }

    fn lock(&self) -> MutexGuard<'_, WallClockState> {
        self.state.lock().unpoisoned()
    }
}

impl WallClockState {
    /// Records a pair of simultaneous readings of the two clocks.
    fn observe(&mut self, now: i64, monotonic_ns: i64) -> ClockReading {
        let expected = monotonic_ns + self.offset_ns;
        self.offset_ns = now - monotonic_ns;
        let is_first_reading = self.last_reading.now == START;
        if !is_first_reading && (now - expected).abs() >= MIN_STEP_NS {
            let step = ClockStep { from: expected, to: now };
            self.pending_steps.push(step);
            self.last_reading.last_step_time = now;
            self.last_reading.is_set_back |= step.is_backward();
        }
        self.last_reading.now = now;
        self.last_reading
    }
}
