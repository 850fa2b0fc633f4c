//! Decides when a window has waited long enough for a sensor, and must be sealed.
//!
//! The timer's only clock is the leader's probes, which the timer receives in log order with the sensors' frames. A
//! sensor is therefore never blamed for an outage of the log, or for a leader that is behind in its reading.
//!
//! A window is *overdue* once any sensor has ended the window or, with live sensors, once the wall clock is well past
//! the window's end. A window is sealed when it has been overdue for the grace period, unless a sensor that has not
//! ended the window is still sending:
//!
//! | The sensor that is behind       | The window waits for |
//! |---------------------------------|----------------------|
//! | Is silent for the grace period  | One grace period     |
//! | Is live, and still sending      | Ten grace periods    |
//! | Reads a file, and still sending | An unlimited time    |

use std::collections::VecDeque;

use super::log_state::LogState;
use super::sensor_state::SensorState;
use crate::cluster::log::{Probe, Seal};
use crate::sql::physical::WindowBoundaries;
use crate::types::time::{END, SECOND, START};

/// The number of grace periods that a window waits for a live sensor that is behind but still sending.
const SLOW_SENSOR_GRACE_PERIODS: i64 = 10;
/// The time that a live sensor is allowed, beyond its own lag, to end a window before the window becomes overdue.
const END_FRAME_ALLOWANCE_NS: i64 = SECOND;

/// Turns probes into seals. A *probe time* is the value of a probe's [`Probe::connection_age_ns`].
pub struct GraceTimer {
    grace_ns: i64,
    window_boundaries: WindowBoundaries,
    /// The connection that the probe times refer to.
    connection_id: u64,
    /// The overdue window boundaries that have not closed, in ascending order.
    overdue: VecDeque<OverdueBoundary>,
    /// For each sensor, the time of the first probe after the sensor's latest frame, or `None` until that probe.
    silent_since_ns: Vec<Option<i64>>,
}

struct OverdueBoundary {
    /// The event time at which the windows end.
    boundary: i64,
    /// The probe time at which the boundary was first found to be overdue.
    since_ns: i64,
}

impl GraceTimer {
    pub fn new(grace_ns: i64, window_boundaries: WindowBoundaries) -> GraceTimer {
        GraceTimer {
            grace_ns,
            window_boundaries,
            connection_id: 0,
            overdue: VecDeque::new(),
            silent_since_ns: Vec::new(),
        }
    }

    /// Records that the sensor has sent a frame, which ends its silence.
    pub fn record_frame(&mut self, sensor_index: usize) {
        if let Some(silent_since_ns) = self.silent_since_ns.get_mut(sensor_index) {
            *silent_since_ns = None;
        }
    }

    /// Returns whether an open window is overdue. The leader writes probes only while this is true.
    pub fn needs_probes(&self, log_state: &LogState, wall_clock: i64) -> bool {
        self.latest_overdue_boundary(log_state, wall_clock) > log_state.closed_until
    }

    /// Advances the timer to the time of a probe. Returns the seal to write, if some windows have waited long enough.
    pub fn apply_probe(&mut self, probe: Probe, log_state: &LogState) -> Option<Seal> {
        if probe.connection_id != self.connection_id {
            // The log may have been unavailable between the two connections, so every wait starts again.
            self.connection_id = probe.connection_id;
            self.overdue.clear();
            self.silent_since_ns.clear();
        }
        let now_ns = probe.connection_age_ns;

        self.silent_since_ns.resize(log_state.sensors.len(), None);
        for silent_since_ns in &mut self.silent_since_ns {
            silent_since_ns.get_or_insert(now_ns);
        }

        while self.overdue.pop_front_if(|overdue| overdue.boundary <= log_state.closed_until).is_some() {}
        let boundary = self.latest_overdue_boundary(log_state, probe.wall_clock);
        if self.overdue.back().is_none_or(|latest| latest.boundary < boundary) {
            self.overdue.push_back(OverdueBoundary { boundary, since_ns: now_ns });
        }

        let mut until = self.latest_boundary_overdue_for(self.grace_ns, now_ns);
        for (sensor, silent_since_ns) in log_state.sensors.iter().zip(&self.silent_since_ns) {
            let is_silent = silent_since_ns.is_some_and(|since_ns| now_ns - since_ns >= self.grace_ns);
            if !is_silent {
                until = until.min(self.seal_limit_for_active_sensor(sensor, now_ns));
            }
        }
        (until > log_state.closed_until).then_some(Seal { until })
    }

    /// Returns the latest time up to which windows may be sealed while `sensor` is still sending.
    fn seal_limit_for_active_sensor(&self, sensor: &SensorState, now_ns: i64) -> i64 {
        if !sensor.is_live {
            return sensor.complete_until;
        }
        let max_wait_ns = self.grace_ns.saturating_mul(SLOW_SENSOR_GRACE_PERIODS);
        sensor.complete_until.max(self.latest_boundary_overdue_for(max_wait_ns, now_ns))
    }

    /// Returns the latest boundary that has been overdue for at least `wait_ns`, or `START` if there is none.
    fn latest_boundary_overdue_for(&self, wait_ns: i64, now_ns: i64) -> i64 {
        let latest = self.overdue.iter().rfind(|overdue| now_ns - overdue.since_ns >= wait_ns);
        latest.map_or(START, |overdue| overdue.boundary)
    }

    /// Returns the latest window boundary that the sensors should have reached by `wall_clock`.
    fn latest_overdue_boundary(&self, log_state: &LogState, wall_clock: i64) -> i64 {
        let sensors = &log_state.sensors;
        let mut time = sensors.iter().map(|sensor| sensor.complete_until).max().unwrap_or(START);

        let running_live_sensors = sensors.iter().filter(|sensor| sensor.is_live && sensor.complete_until < END);
        if let Some(max_lag_ns) = running_live_sensors.map(|sensor| sensor.lag_ns).max() {
            // The lower bound makes windows overdue even if all sensors are silent. The upper bound stops a sensor
            // whose clock is ahead from making future windows overdue.
            let expected = wall_clock.saturating_sub(max_lag_ns.max(0)).saturating_sub(END_FRAME_ALLOWANCE_NS);
            time = time.max(expected).min(wall_clock);
        }
        self.window_boundaries.floor(time)
    }
}
