//! The controller in virtual time, on a model of a worker whose costs are noisy.

use super::controller::{Effort, Fills, ShedController};
use crate::types::hash;

const TICK_NS: u64 = 1_000_000;
const RING: u64 = 200_000;
const BACKLOG_NS: f64 = 2e8;
/// A million packets a second take one core.
const USUAL: Costs = Costs { reading_ns: 50.0, query_ns: 950.0, shard_ns: 100.0 };

#[derive(Clone, Copy)]
struct Costs {
    reading_ns: f64,
    query_ns: f64,
    shard_ns: f64,
}

#[derive(Default)]
struct Outcome {
    /// For each millisecond.
    pressures: Vec<u64>,
    dropped: u64,
    shed: u64,
    has_discarded: bool,
}

impl Outcome {
    fn during(&self, from: f64, to: f64) -> &[u64] {
        &self.pressures[(from * 1e3) as usize..(to * 1e3) as usize]
    }

    fn changes(&self, from: f64, to: f64) -> usize {
        self.during(from, to).windows(2).filter(|pair| pair[0] != pair[1]).count()
    }

    fn is_exact(&self, from: f64, to: f64) -> bool {
        self.during(from, to).iter().all(|&pressure| pressure == 1)
    }
}

/// `load` gives the millions of packets a second at each moment. The last second is silent, so that the ring empties.
fn simulate(seconds: u64, costs: Costs, seed: u64, load: impl Fn(f64) -> f64) -> Outcome {
    let (mut controller, mut outcome, mut effort) = (ShedController::new(0), Outcome::default(), Effort::default());
    let (mut seen, mut processed, mut waiting, mut backlog_ns) = (0, 0, 0, 0.0f64);
    for tick in 0..(seconds + 1) * 1000 {
        let arrived = if tick < seconds * 1000 { (load(tick as f64 / 1e3) * 1e3) as u64 } else { 0 };
        let dropped = (waiting + arrived).saturating_sub(RING);
        (seen, waiting, outcome.dropped) = (seen + arrived, waiting + arrived - dropped, outcome.dropped + dropped);

        // The machine's speed wanders by a fifth either way, every 100 ms.
        let slowness = 0.8 + 0.4 * hash::bucket(hash::stir(hash::start(seed), tick / 100), 1000) as f64 / 1000.0;
        let pressure = controller.pressure();
        let [reading_ns, query_ns] = [costs.reading_ns, costs.query_ns / pressure as f64].map(|ns| ns * slowness);
        let read = waiting.min((TICK_NS as f64 / (reading_ns + query_ns)) as u64);
        (waiting, processed, outcome.shed) =
            (waiting - read, processed + read / pressure, outcome.shed + read - read / pressure);
        backlog_ns += (read / pressure) as f64 * costs.shard_ns;
        let shard_ns = backlog_ns.min(TICK_NS as f64);
        outcome.has_discarded |= backlog_ns > 4.0 * BACKLOG_NS;
        backlog_ns -= shard_ns;

        effort = Effort {
            arrived: effort.arrived + arrived,
            read: effort.read + read,
            reading_ns: effort.reading_ns + (read as f64 * reading_ns) as u64,
            query_ns: effort.query_ns + (read as f64 * query_ns) as u64,
            shard_ns: effort.shard_ns + shard_ns as u64,
        };
        if controller.is_due((tick + 1) * TICK_NS) {
            let fills = Fills { capture: waiting as f64 / RING as f64, shards: (backlog_ns / BACKLOG_NS).min(1.0) };
            controller.look((tick + 1) * TICK_NS, std::mem::take(&mut effort), fills);
        }
        outcome.pressures.push(pressure);
    }
    // Nothing is late in this model.
    assert_eq!(seen, outcome.dropped + outcome.shed + processed);
    outcome
}

#[test]
fn a_step_is_shed_before_any_drop_settles_and_is_exact_soon_after() {
    for (seed, factor) in (0..20).zip([1.3, 2.0, 3.0, 4.0].into_iter().cycle()) {
        let outcome = simulate(30, USUAL, seed, |time| if (5.0..20.0).contains(&time) { factor } else { 0.5 });
        assert_eq!(outcome.dropped, 0, "at {factor}");
        assert!(outcome.is_exact(0.0, 5.0) && outcome.is_exact(23.0, 30.0), "at {factor}");
        assert!(outcome.changes(8.0, 20.0) <= 1, "{} changes at {factor}", outcome.changes(8.0, 20.0));
        assert!(outcome.during(8.0, 20.0).iter().all(|&pressure| (factor..=3.0 * factor).contains(&(pressure as f64))));
    }
}

#[test]
fn a_ramp_is_followed_up_and_down_without_turning_back() {
    for seed in 0..10 {
        let outcome = simulate(64, USUAL, seed, |time| (6.0 - (time - 30.0).abs() / 5.0).max(0.2));
        assert_eq!(outcome.dropped, 0);
        assert!(outcome.is_exact(0.0, 4.0) && outcome.is_exact(60.0, 64.0));
        assert!(
            outcome.during(8.0, 30.0).is_sorted() && outcome.during(32.0, 64.0).iter().rev().is_sorted(),
            "seed {seed}"
        );
    }
}

#[test]
fn bursts_that_the_ring_holds_are_not_shed_and_longer_ones_are() {
    let bursts = |length: f64| simulate(20, USUAL, 1, move |time| if time % 5.0 < length { 3.0 } else { 0.3 });
    assert_eq!([bursts(0.02).shed, bursts(0.02).dropped], [0, 0]);
    let long = bursts(0.5);
    assert!(long.dropped == 0 && long.shed > 0 && long.is_exact(8.5, 10.0));
}

#[test]
fn a_load_that_just_fits_is_never_shed() {
    assert_eq!(simulate(60, USUAL, 2, |_| 0.85).shed, 0);
}

#[test]
fn a_shard_that_falls_behind_sheds_too() {
    let costs = Costs { shard_ns: 10_000.0, ..USUAL };
    let outcome = simulate(30, costs, 3, |time| if time < 20.0 { 0.3 } else { 0.03 });
    assert!(!outcome.has_discarded && outcome.changes(6.0, 20.0) <= 1 && outcome.is_exact(24.0, 30.0));
    assert!(
        outcome.during(6.0, 20.0).iter().all(|pressure| (3..8).contains(pressure)),
        "{:?}",
        outcome.during(19.0, 19.01)
    );
}

#[test]
fn when_reading_alone_is_too_much_the_queries_are_not_starved_for_nothing() {
    let outcome = simulate(10, Costs { reading_ns: 1000.0, query_ns: 200.0, shard_ns: 0.0 }, 4, |_| 2.0);
    assert!(outcome.dropped > 0 && outcome.during(0.0, 10.0).iter().all(|&pressure| pressure < 8));
}
