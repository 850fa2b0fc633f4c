//! Tests the shed controller in virtual time, against a model of a worker whose costs are noisy.

use super::controller::{BufferFills, ShedController, WorkerEffort};
use crate::types::hash;

/// The model advances in ticks of one millisecond.
const TICK_NS: u64 = 1_000_000;
const TICKS_PER_SECOND: u64 = 1000;
const CAPTURE_RING_FRAMES: u64 = 200_000;
/// The worker's outbox is full when the shard has this much work waiting.
const FULL_OUTBOX_NS: f64 = 2e8;
/// At these costs, a million packets a second use exactly one core.
const TYPICAL_COSTS: PacketCosts = PacketCosts { reading_ns: 50.0, query_ns: 950.0, shard_ns: 100.0 };

/// The time that one packet takes in each part of the model.
#[derive(Clone, Copy)]
struct PacketCosts {
    reading_ns: f64,
    query_ns: f64,
    shard_ns: f64,
}

/// The record of one simulated run. The methods take times in seconds.
#[derive(Default)]
struct ControllerTrace {
    /// The shed factor at each tick.
    shed_factors: Vec<u64>,
    dropped: u64,
    shed: u64,
    /// Whether the shard fell so far behind that a real worker would have discarded rows.
    has_discarded_rows: bool,
}

impl ControllerTrace {
    fn factors(&self, from: f64, to: f64) -> &[u64] {
        &self.shed_factors[(from * 1e3) as usize..(to * 1e3) as usize]
    }

    fn factor_changes(&self, from: f64, to: f64) -> usize {
        self.factors(from, to).windows(2).filter(|pair| pair[0] != pair[1]).count()
    }

    fn is_exact(&self, from: f64, to: f64) -> bool {
        self.factors(from, to).iter().all(|&factor| factor == 1)
    }
}

/// Returns a multiplier for the worker's costs, which varies by 20% either way and changes every 100 ms.
fn cost_noise(seed: u64, tick: u64) -> f64 {
    0.8 + 0.4 * hash::bucket(hash::mix(hash::initial_state(seed), tick / 100), 1000) as f64 / 1000.0
}

/// Runs the model for `seconds`, plus one second without traffic so that the ring empties.
///
/// `mpps_at` returns the traffic rate, in millions of packets a second, at a time in seconds.
fn simulate(seconds: u64, costs: PacketCosts, seed: u64, mpps_at: impl Fn(f64) -> f64) -> ControllerTrace {
    let mut controller = ShedController::new(0);
    let mut trace = ControllerTrace::default();
    let mut effort = WorkerEffort::default();
    let mut seen = 0;
    let mut processed = 0;
    let mut frames_in_ring = 0;
    let mut shard_backlog_ns = 0.0f64;
    for tick in 0..(seconds + 1) * TICKS_PER_SECOND {
        // Packets arrive in the capture ring.
        let arrived = if tick < seconds * TICKS_PER_SECOND { (mpps_at(tick as f64 / 1e3) * 1e3) as u64 } else { 0 };
        let dropped = (frames_in_ring + arrived).saturating_sub(CAPTURE_RING_FRAMES);
        seen += arrived;
        frames_in_ring = frames_in_ring + arrived - dropped;
        trace.dropped += dropped;

        // The worker reads as many packets as it can in one tick.
        let shed_factor = controller.shed_factor();
        let noise = cost_noise(seed, tick);
        let reading_ns = costs.reading_ns * noise;
        let query_ns = costs.query_ns / shed_factor as f64 * noise;
        let read = frames_in_ring.min((TICK_NS as f64 / (reading_ns + query_ns)) as u64);
        let kept = read / shed_factor;
        frames_in_ring -= read;
        processed += kept;
        trace.shed += read - kept;

        // The shard works on its backlog for up to one tick.
        shard_backlog_ns += kept as f64 * costs.shard_ns;
        let shard_ns = shard_backlog_ns.min(TICK_NS as f64);
        trace.has_discarded_rows |= shard_backlog_ns > 4.0 * FULL_OUTBOX_NS;
        shard_backlog_ns -= shard_ns;

        effort.frames_arrived += arrived;
        effort.frames_read += read;
        effort.reading_ns += (read as f64 * reading_ns) as u64;
        effort.query_ns += (read as f64 * query_ns) as u64;
        effort.shard_ns += shard_ns as u64;
        let now_ns = (tick + 1) * TICK_NS;
        if controller.is_update_due(now_ns) {
            let fills = BufferFills {
                capture: frames_in_ring as f64 / CAPTURE_RING_FRAMES as f64,
                outbox: (shard_backlog_ns / FULL_OUTBOX_NS).min(1.0),
            };
            controller.update(now_ns, std::mem::take(&mut effort), fills);
        }
        trace.shed_factors.push(shed_factor);
    }
    // The model has no late packets, so these three outcomes account for every packet.
    assert_eq!(seen, trace.dropped + trace.shed + processed);
    trace
}

#[test]
fn step_in_traffic_is_shed_at_a_stable_factor_without_drops() {
    for (seed, mpps) in (0..20).zip([1.3, 2.0, 3.0, 4.0].into_iter().cycle()) {
        let trace = simulate(30, TYPICAL_COSTS, seed, |time| if (5.0..20.0).contains(&time) { mpps } else { 0.5 });
        assert_eq!(trace.dropped, 0, "at {mpps}");
        assert!(trace.is_exact(0.0, 5.0), "at {mpps}");
        assert!(trace.is_exact(23.0, 30.0), "at {mpps}");
        let changes = trace.factor_changes(8.0, 20.0);
        assert!(changes <= 1, "{changes} changes at {mpps}");
        assert!(trace.factors(8.0, 20.0).iter().all(|&factor| (mpps..=3.0 * mpps).contains(&(factor as f64))));
    }
}

#[test]
fn shed_factor_follows_a_ramp_without_oscillating() {
    for seed in 0..10 {
        let trace = simulate(64, TYPICAL_COSTS, seed, |time| (6.0 - (time - 30.0).abs() / 5.0).max(0.2));
        assert_eq!(trace.dropped, 0);
        assert!(trace.is_exact(0.0, 4.0));
        assert!(trace.is_exact(60.0, 64.0));
        assert!(trace.factors(8.0, 30.0).is_sorted(), "seed {seed}");
        assert!(trace.factors(32.0, 64.0).iter().rev().is_sorted(), "seed {seed}");
    }
}

#[test]
fn only_bursts_that_exceed_the_ring_are_shed() {
    let simulate_bursts = |burst_seconds: f64| {
        simulate(20, TYPICAL_COSTS, 1, move |time| if time % 5.0 < burst_seconds { 3.0 } else { 0.3 })
    };
    let short = simulate_bursts(0.02);
    assert_eq!(short.shed, 0);
    assert_eq!(short.dropped, 0);

    let long = simulate_bursts(0.5);
    assert_eq!(long.dropped, 0);
    assert!(long.shed > 0);
    assert!(long.is_exact(8.5, 10.0));
}

#[test]
fn load_that_just_fits_is_never_shed() {
    assert_eq!(simulate(60, TYPICAL_COSTS, 2, |_| 0.85).shed, 0);
}

#[test]
fn slow_shard_causes_shedding() {
    let costs = PacketCosts { shard_ns: 10_000.0, ..TYPICAL_COSTS };
    let trace = simulate(30, costs, 3, |time| if time < 20.0 { 0.3 } else { 0.03 });
    assert!(!trace.has_discarded_rows);
    assert!(trace.factor_changes(6.0, 20.0) <= 1);
    assert!(trace.is_exact(24.0, 30.0));
    assert!(trace.factors(6.0, 20.0).iter().all(|factor| (3..8).contains(factor)), "{:?}", trace.factors(19.0, 19.01));
}

#[test]
fn queries_are_not_starved_when_reading_alone_saturates_the_core() {
    let costs = PacketCosts { reading_ns: 1000.0, query_ns: 200.0, shard_ns: 0.0 };
    let trace = simulate(10, costs, 4, |_| 2.0);
    assert!(trace.dropped > 0);
    assert!(trace.factors(0.0, 10.0).iter().all(|&factor| factor < 8));
}
