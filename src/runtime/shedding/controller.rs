//! Decides how hard a live worker must shed, from how full its ring is and what its packets cost.
//!
//! It works out the share of a core that the arriving packets would take, and from that the *pressure*: the
//! queries are to do one part in so many of their work. A burst that the ring can hold is never shed.

use crate::types::time::{MILLISECOND, SECOND};

const PERIOD_NS: u64 = 10 * MILLISECOND as u64;
/// What was measured this long ago counts for a third.
const MEMORY_NS: f64 = 0.25 * SECOND as f64;
/// A ring that is fuller than the first is in danger, and one that is emptier than the second has caught up.
const STRAINED_FILL: f64 = 0.3;
const CALM_FILL: f64 = 0.1;
/// The shares of a core above which it sheds more, that it then aims for, and that let a backlog drain.
const MAX_LOAD: f64 = 0.9;
const AIMED_LOAD: f64 = 0.75;
const DRAINING_LOAD: f64 = 0.6;
/// If reading the packets alone takes all the time, it is no use to squeeze the queries into less than this.
const MIN_QUERY_LOAD: f64 = 0.1;
/// It eases only to this much of the pressure or less, and only once that would have done for so long.
const EASING: f64 = 0.8;
const PATIENCE_NS: u64 = SECOND as u64;
const MAX_PRESSURE: u64 = 1024;

/// What a worker has done since its last look.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    /// The frames that came to its sockets, dropped or not, and those that it read.
    pub arrived: u64,
    pub read: u64,
    /// The time spent on what shedding cannot spare, and on what it can.
    pub reading_ns: u64,
    pub query_ns: u64,
    /// The time that the busiest shard has worked.
    pub shard_ns: u64,
}

/// How full the kernel's ring is, and the worker's own backlog for the shards, from 0 to 1.
#[derive(Clone, Copy)]
pub struct Fills {
    pub capture: f64,
    pub shards: f64,
}

/// Sums in which the past fades. Those that shedding lessens are as they would be without it.
#[derive(Default)]
struct Recent {
    elapsed_ns: f64,
    arrived: f64,
    read: f64,
    reading_ns: f64,
    query_ns: f64,
    shard_ns: f64,
}

pub struct ShedController {
    pressure: u64,
    looked_ns: u64,
    recent: Recent,
    /// Since when a lower pressure would have done, and the highest that was wanted meanwhile.
    easier: Option<(u64, u64)>,
}

impl ShedController {
    pub fn new(now_ns: u64) -> ShedController {
        ShedController { pressure: 1, looked_ns: now_ns, recent: Recent::default(), easier: None }
    }

    pub fn pressure(&self) -> u64 {
        self.pressure
    }

    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.looked_ns + PERIOD_NS
    }

    pub fn look(&mut self, now_ns: u64, effort: Effort, fills: Fills) {
        let elapsed_ns = now_ns - std::mem::replace(&mut self.looked_ns, now_ns);
        self.recent.add(elapsed_ns, effort, self.pressure);
        let [is_strained, are_shards_strained] = [fills.capture, fills.shards].map(|fill| fill >= STRAINED_FILL);
        // A shard is often busy for a while with a closing window, which matters only if it holds the worker up.
        // In danger it cannot wait for the average to catch up with a jump in the traffic.
        let usual_rate = self.recent.arrived / self.recent.elapsed_ns;
        let rate = if is_strained { usual_rate.max(effort.arrived as f64 / elapsed_ns as f64) } else { usual_rate };
        let needed = |load| self.recent.pressure_for(rate, load, are_shards_strained);
        if (is_strained || are_shards_strained || self.pressure > 1) && needed(MAX_LOAD) > self.pressure {
            self.pressure = needed(if is_strained { DRAINING_LOAD } else { AIMED_LOAD });
        }
        let wanted = self.recent.pressure_for(usual_rate, AIMED_LOAD, true);
        let is_easier = wanted as f64 <= EASING * self.pressure as f64 && fills.capture.max(fills.shards) < CALM_FILL;
        self.easier =
            is_easier.then(|| self.easier.map_or((now_ns, wanted), |(since, most)| (since, most.max(wanted))));
        if let Some((_, most)) = self.easier.take_if(|(since, _)| now_ns - *since >= PATIENCE_NS) {
            self.pressure = most;
        }
    }
}

impl Recent {
    fn add(&mut self, elapsed_ns: u64, effort: Effort, pressure: u64) {
        let kept = (-(elapsed_ns as f64) / MEMORY_NS).exp();
        for (sum, new) in [
            (&mut self.elapsed_ns, elapsed_ns),
            (&mut self.arrived, effort.arrived),
            (&mut self.read, effort.read),
            (&mut self.reading_ns, effort.reading_ns),
            (&mut self.query_ns, effort.query_ns * pressure),
            (&mut self.shard_ns, effort.shard_ns * pressure),
        ] {
            *sum = *sum * kept + new as f64;
        }
    }

    /// The pressure at which this many frames a nanosecond would take this share of a core.
    fn pressure_for(&self, rate: f64, load: f64, counts_shards: bool) -> u64 {
        let share = |spent_ns: f64| spent_ns / self.read.max(1.0) * rate;
        let own = share(self.query_ns) / (load - share(self.reading_ns)).max(MIN_QUERY_LOAD);
        let of_shards = if counts_shards { self.shard_ns / self.elapsed_ns / load } else { 0.0 };
        (own.max(of_shards).ceil() as u64).clamp(1, MAX_PRESSURE)
    }
}
