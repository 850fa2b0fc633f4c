//! Chooses the shed factor of a live worker from the fill of its buffers and the measured cost of its packets.
//!
//! The controller estimates the *load*: the fraction of a core that the arriving packets would use. Reading a packet
//! costs the same at any shed factor, while the cost of the queries is divided by the factor:
//!
//! ```text
//! load = arrival rate * (reading cost + query cost / shed factor)
//! ```
//!
//! For example, suppose that 2 million packets arrive each second, and each takes 50 ns to read and 950 ns in the
//! queries. Reading uses 0.1 of a core, and the queries would use 1.9. A target load of 0.75 leaves 0.65 for the
//! queries, so the factor is 1.9 / 0.65, rounded up to 3.
//!
//! Shedding starts only when a buffer is filling up, so a burst that the capture ring can absorb is never shed. The
//! factor rises at once but falls only after a calm second, which keeps it from oscillating.

use crate::types::time::{MILLISECOND, SECOND};

const UPDATE_PERIOD_NS: u64 = 10 * MILLISECOND as u64;
/// The time constant of the moving averages. A measurement of this age has about a third of its original weight.
const DECAY_TIME_NS: f64 = 0.25 * SECOND as f64;

/// A buffer that is at least this full is at risk of overflowing.
const HIGH_FILL: f64 = 0.3;
/// A buffer that is less full than this has caught up.
const LOW_FILL: f64 = 0.1;

/// The shed factor rises when the load would exceed this fraction of a core.
const MAX_LOAD: f64 = 0.9;
/// The load for which a new shed factor is normally chosen.
const TARGET_LOAD: f64 = 0.75;
/// The load for which a new shed factor is chosen while the capture ring has a backlog to drain.
const DRAINING_LOAD: f64 = 0.6;
/// The queries are always allowed this load. If reading alone saturates the core, further shedding gains nothing.
const MIN_QUERY_LOAD: f64 = 0.1;

/// The shed factor falls only if the new factor is at most this fraction of the current factor.
const MAX_DECREASE_RATIO: f64 = 0.8;
/// The shed factor falls only after a lower factor would have been enough for this long.
const DECREASE_DELAY_NS: u64 = SECOND as u64;
const MAX_SHED_FACTOR: u64 = 1024;

/// The work that a worker has done since the controller's last update.
#[derive(Clone, Copy, Default)]
pub struct WorkerEffort {
    /// The frames that arrived at the worker's sockets, including those that the kernel dropped.
    pub frames_arrived: u64,
    pub frames_read: u64,
    /// The time spent on work that shedding does not reduce, such as reading and preprocessing frames.
    pub reading_ns: u64,
    /// The time spent on the queries' low level, which shedding reduces.
    pub query_ns: u64,
    /// The time for which the busiest shard has worked.
    pub shard_ns: u64,
}

/// How full the buffers before and after a worker are, where 0 is empty and 1 is full.
#[derive(Clone, Copy)]
pub struct BufferFills {
    /// The fullest of the worker's capture rings in the kernel.
    pub capture: f64,
    /// The worker's backlog of messages for the shards.
    pub outbox: f64,
}

/// Exponentially decayed sums of [`WorkerEffort`]. `query_ns` and `shard_ns` are scaled up by the shed factor, to the
/// values that they would have without shedding.
#[derive(Default)]
struct DecayedEffort {
    elapsed_ns: f64,
    frames_arrived: f64,
    frames_read: f64,
    reading_ns: f64,
    query_ns: f64,
    shard_ns: f64,
}

/// A period in which a lower shed factor would have been enough at every update.
struct CalmPeriod {
    since_ns: u64,
    /// The highest factor that any update in the period needed.
    max_needed_factor: u64,
}

/// The feedback controller of one worker. It reads no clock: the caller supplies monotonic times.
pub struct ShedController {
    shed_factor: u64,
    last_update_ns: u64,
    recent: DecayedEffort,
    calm_period: Option<CalmPeriod>,
}

impl ShedController {
    pub fn new(now_ns: u64) -> ShedController {
        ShedController { shed_factor: 1, last_update_ns: now_ns, recent: DecayedEffort::default(), calm_period: None }
    }

    pub fn shed_factor(&self) -> u64 {
        self.shed_factor
    }

    pub fn is_update_due(&self, now_ns: u64) -> bool {
        now_ns >= self.last_update_ns + UPDATE_PERIOD_NS
    }

    /// Adds the measurements since the last update, and adjusts the shed factor.
    pub fn update(&mut self, now_ns: u64, effort: WorkerEffort, fills: BufferFills) {
        let elapsed_ns = now_ns - self.last_update_ns;
        self.last_update_ns = now_ns;
        self.recent.add(elapsed_ns, effort, self.shed_factor);
        let latest_rate = effort.frames_arrived as f64 / elapsed_ns as f64;
        self.increase_if_overloaded(latest_rate, fills);
        self.decrease_if_calm(now_ns, fills);
    }

    /// `latest_rate` is the arrival rate since the previous update, in frames per nanosecond.
    fn increase_if_overloaded(&mut self, latest_rate: f64, fills: BufferFills) {
        let is_capture_behind = fills.capture >= HIGH_FILL;
        let are_shards_behind = fills.outbox >= HIGH_FILL;
        // While the capture ring is filling, there is no time to wait for the average to follow a jump in the traffic.
        let average_rate = self.recent.arrival_rate();
        let rate = if is_capture_behind { average_rate.max(latest_rate) } else { average_rate };
        // A shard is often busy for a while with a closing window. Its load counts only if it holds the worker up.
        let factor_for = |load| self.recent.shed_factor_for(rate, load, are_shards_behind);
        let may_increase = is_capture_behind || are_shards_behind || self.shed_factor > 1;
        if may_increase && factor_for(MAX_LOAD) > self.shed_factor {
            self.shed_factor = factor_for(if is_capture_behind { DRAINING_LOAD } else { TARGET_LOAD });
        }
    }

    fn decrease_if_calm(&mut self, now_ns: u64, fills: BufferFills) {
        // The shards always count here, so that a decrease cannot overload them.
        let includes_shards = true;
        let needed_factor = self.recent.shed_factor_for(self.recent.arrival_rate(), TARGET_LOAD, includes_shards);
        let is_calm = needed_factor as f64 <= MAX_DECREASE_RATIO * self.shed_factor as f64
            && fills.capture.max(fills.outbox) < LOW_FILL;
        if !is_calm {
            self.calm_period = None;
            return;
        }
        let period = self.calm_period.get_or_insert(CalmPeriod { since_ns: now_ns, max_needed_factor: needed_factor });
        period.max_needed_factor = period.max_needed_factor.max(needed_factor);
        if now_ns - period.since_ns >= DECREASE_DELAY_NS {
            self.shed_factor = period.max_needed_factor;
            self.calm_period = None;
        }
    }
}

impl DecayedEffort {
    /// Adds an effort that was measured over `elapsed_ns` at `shed_factor`.
    fn add(&mut self, elapsed_ns: u64, effort: WorkerEffort, shed_factor: u64) {
        let decay = (-(elapsed_ns as f64) / DECAY_TIME_NS).exp();
        let accumulate = |sum: &mut f64, value: u64| *sum = *sum * decay + value as f64;
        accumulate(&mut self.elapsed_ns, elapsed_ns);
        accumulate(&mut self.frames_arrived, effort.frames_arrived);
        accumulate(&mut self.frames_read, effort.frames_read);
        accumulate(&mut self.reading_ns, effort.reading_ns);
        accumulate(&mut self.query_ns, effort.query_ns * shed_factor);
        accumulate(&mut self.shard_ns, effort.shard_ns * shed_factor);
    }

    /// Returns the average arrival rate, in frames per nanosecond.
    fn arrival_rate(&self) -> f64 {
        self.frames_arrived / self.elapsed_ns
    }

    /// Returns the lowest shed factor that keeps the worker within `target_load` at `rate` frames per nanosecond. With
    /// `includes_shards`, the factor also keeps the busiest shard within that load.
    fn shed_factor_for(&self, rate: f64, target_load: f64, includes_shards: bool) -> u64 {
        let load_of = |spent_ns: f64| spent_ns / self.frames_read.max(1.0) * rate;
        let allowed_query_load = (target_load - load_of(self.reading_ns)).max(MIN_QUERY_LOAD);
        let worker_factor = load_of(self.query_ns) / allowed_query_load;
        let shard_factor = if includes_shards { self.shard_ns / self.elapsed_ns / target_load } else { 0.0 };
        (worker_factor.max(shard_factor).ceil() as u64).clamp(1, MAX_SHED_FACTOR)
    }
}
