//! Corrects sFlow's stated sampling rate with the counters in each flow sample.
//!
//! A switch limits how many samples it processes, and a flood reaches that limit. The switch then reports the samples
//! that it has lost in `drops`, or only reveals them in `sample_pool`, which counts all the packets that it could have
//! sampled. The samples that remain must stand for more packets.

use std::net::IpAddr;

use super::budget::{BoundedMap, StateBudget};
use super::sampling::Sampling;

/// One sample stands for at most this many lost samples, so that a burst is not attributed to one innocent packet.
const MAX_LOST_PER_SAMPLE: f64 = 100.0;
/// At most this many lost samples are carried over to later samples.
const MAX_CARRIED_SAMPLES: f64 = 10_000.0;
/// The pool is compared with the stated rate over roughly this many recent samples.
const COMPARED_SAMPLES: f64 = 256.0;
/// The pool contradicts the stated rate if it exceeds it by this many standard deviations.
const SIGNIFICANCE: f64 = 5.0;

/// A pool that has grown by more samples than this at once has been reset, and only seems to have wrapped.
const MAX_SAMPLES_BY_POOL: f64 = 2000.0;
/// The data source under which the samples of all the sources of an agent are followed.
const ALL_SOURCES: u64 = u64::MAX;

/// The cumulative counters in a flow sample.
#[derive(Clone, Copy)]
pub struct SamplerCounters {
    pub sequence: u32,
    pub pool: u32,
    pub drops: u32,
}

/// The agent, the sub-agent, and the type and index of the data source.
type SourceKey = (IpAddr, u32, u64);

#[derive(Clone, Copy)]
pub(super) struct SourceState {
    previous: SamplerCounters,
    /// The lost samples that no sample has stood for yet.
    carried: f64,
    /// The number of recent samples, and the number that the pool implies for the same time.
    samples: f64,
    samples_by_pool: f64,
    /// Whether the pool has ever stood still. Its next increase then covers many samples, and proves no loss.
    is_pool_periodic: bool,
    /// For [`ALL_SOURCES`]: whether the pool has ever failed to grow a little from one sample to the next.
    has_separate_pools: bool,
}

#[derive(Default)]
pub struct SflowSources(pub(super) BoundedMap<SourceKey, SourceState>);

impl SflowSources {
    /// Returns the number of packets for which a sample stands. `rate` is the number if no samples were lost.
    pub fn weigh(
        &mut self,
        key: SourceKey,
        counters: SamplerCounters,
        rate: f64,
        uses_pool: bool,
        budget: &mut StateBudget,
    ) -> Sampling {
        let initial = SourceState {
            previous: counters,
            carried: 0.0,
            samples: 0.0,
            samples_by_pool: 0.0,
            is_pool_periodic: false,
            has_separate_pools: false,
        };
        let increase = |now: u32, before: u32| f64::from(now.wrapping_sub(before) as i32);
        // Some agents have one pool for all their ports. Its increase since the agent's previous sample then applies.
        let mut shared_pool = None;
        match self.0.get_mut(&(key.0, key.1, ALL_SOURCES)) {
            Some(agent) => {
                let pool = increase(counters.pool, std::mem::replace(&mut agent.previous, counters).pool);
                agent.has_separate_pools |= !(pool > 0.0 && pool < MAX_SAMPLES_BY_POOL * rate);
                shared_pool = (!agent.has_separate_pools).then_some(pool);
            }
            None => drop(self.0.replace((key.0, key.1, ALL_SOURCES), initial, budget)),
        }
        let Some(state) = self.0.get_mut(&key) else {
            self.0.replace(key, initial, budget);
            return Sampling::Known(rate);
        };
        let sequence = increase(counters.sequence, state.previous.sequence);
        let pool = shared_pool.unwrap_or_else(|| increase(counters.pool, state.previous.pool));
        let drops = increase(counters.drops, state.previous.drops);
        if sequence < 0.0 || drops < 0.0 || pool > (MAX_SAMPLES_BY_POOL + drops + sequence) * rate {
            // The agent has restarted, or the sample has been overtaken by a later one.
            *state = initial;
            return Sampling::Known(rate);
        }
        state.previous = counters;

        // A gap in the sequence is a lost datagram, which is reported separately.
        let by_pool = pool / sequence.max(1.0) / rate;
        state.is_pool_periodic |= pool == 0.0 && sequence > 0.0;
        let uses_pool = uses_pool && pool > 0.0 && !state.is_pool_periodic;
        // Some agents calculate the pool from the number of samples.
        let is_pool_measured = uses_pool && by_pool != 1.0;
        if drops > 0.0 {
            // Some agents report the drops of all their interfaces in each data source.
            state.carried += if is_pool_measured { by_pool - 1.0 } else { drops };
        } else if uses_pool {
            let decay = 1.0 - 1.0 / COMPARED_SAMPLES;
            state.samples = state.samples * decay + 1.0;
            state.samples_by_pool = state.samples_by_pool * decay + by_pool;
            if state.samples_by_pool > state.samples + SIGNIFICANCE * (state.samples.sqrt() + 1.0) {
                state.carried += by_pool - 1.0;
            }
        }

        let lost = state.carried.clamp(0.0, MAX_LOST_PER_SAMPLE);
        state.carried = (state.carried - lost).clamp(-MAX_LOST_PER_SAMPLE, MAX_CARRIED_SAMPLES);
        let weight = (rate * (1.0 + lost)).round();
        if state.carried > 0.0 { Sampling::AtLeast(weight) } else { Sampling::Known(weight) }
    }
}
