//! What the samples show about the traffic of an incident's target: its rates, its recent packets and its normal packets.

use std::collections::{BTreeMap, VecDeque};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::rate_series::{RateSeries, Volume};
use super::sample::Sample;
use super::sampler::SampledSecond;
use crate::sql::physical::SubjectRole;

/// The start of an attack is looked for in this many seconds before its first alert, and earlier only if it fills them all.
const MAX_LEAD_SECONDS: i64 = 12;
/// A second belongs to the attack if it has at least this share of the highest packet rate.
const ATTACK_SHARE_OF_PEAK: f64 = 0.2;
/// Old seconds are dropped from the recent samples while this many samples remain, or when they are too old.
const MIN_RECENT_SAMPLES: usize = 1000;
const MAX_RECENT_SECONDS: i64 = 75;
const MAX_NORMAL_SAMPLES: usize = 4096;
/// A flow record adds to the rates of at most this many seconds.
const MAX_SPREAD_SECONDS: i64 = 300;

/// The link's samples in recent seconds, by the second.
pub type SampleHistory = BTreeMap<i64, SampledSecond>;

impl Volume {
    fn add(&mut self, sample: &Sample, share: f64) {
        self.packets += f64::from(sample.packets) * share;
        self.bytes += f64::from(sample.packets) * f64::from(sample.length) * share;
    }
}

/// The serialised names are stored in `incidents.json`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TrafficTotals {
    /// The traffic in one second.
    pub current: Volume,
    pub peak: Volume,
    pub total: Volume,
    /// The first and the last Unix second of the attack, or `None` if no packet has been sampled.
    pub seen: Option<(i64, i64)>,
}

/// Samples, each with a rate in packets per second. The rate is negative for a sample that is to be subtracted.
pub type RatedSamples = Vec<(Sample, f64)>;

#[derive(Default)]
pub struct Evidence {
    /// The samples of the latest seconds that had any, oldest first.
    recent: VecDeque<(i64, Vec<Sample>)>,
    /// Samples from before the attack.
    normal: RatedSamples,
    /// The traffic in each recent second. A flow record is spread over its seconds.
    by_second: BTreeMap<i64, Volume>,
    /// The seconds before those of `by_second`.
    earlier_rates: RateSeries,
    /// How many seconds back a flow record has reached. The rates of those seconds may still grow.
    unsettled_seconds: i64,
}

impl Evidence {
    /// Finds the start of the attack in `history`, and learns what the target's traffic was like before it. The first alert
    /// was raised in `raised_second`. The seconds for which `was_attacked` is true are not normal.
    pub fn gather(
        history: &SampleHistory,
        (target, role): (IpNet, SubjectRole),
        raised_second: i64,
        was_attacked: impl Fn(i64) -> bool,
        totals: &mut TrafficTotals,
    ) -> Evidence {
        let packets_in = |sampled: &SampledSecond| {
            sampled.of_target(target, role).map(|sample| f64::from(sample.packets)).sum::<f64>()
        };
        let leading: Vec<(i64, f64)> = history
            .range(raised_second - MAX_LEAD_SECONDS..)
            .map(|(&second, sampled)| (second, packets_in(sampled)))
            .collect();
        let peak = leading.iter().map(|&(_, packets)| packets).fold(0.0, f64::max);
        // The quietest second is the victim's normal rate, unless the attack fills all of these seconds.
        let quietest = leading.iter().map(|&(_, packets)| packets).fold(peak, f64::min);
        let normal_rate = if quietest < peak / 2.0 { quietest } else { 0.0 };
        let busy_rate = normal_rate + ATTACK_SHARE_OF_PEAK * (peak - normal_rate);
        let first_busy = leading.iter().find(|&&(_, packets)| packets > 0.0 && packets >= busy_rate);
        let mut start = first_busy.map_or(raised_second, |&(second, _)| second);
        if quietest > 0.0 && quietest >= peak / 2.0 {
            // The alert is late, perhaps because it was silenced, and the attack so far must not be taken for normal traffic.
            let earlier =
                history.range(..start).rev().take_while(|&(_, sampled)| packets_in(sampled) >= quietest / 2.0);
            start = earlier.last().map_or(start, |(&second, _)| second);
        }

        let mut evidence = Evidence::default();
        // The second before the start may hold the first packets of the attack.
        let normal_seconds = || history.range(..start - 1).filter(|&(&second, _)| !was_attacked(second));
        let span = normal_seconds()
            .next()
            .map_or(1, |(&first, _)| (first..start - 1).filter(|&second| !was_attacked(second)).count());
        let normal: Vec<Sample> = normal_seconds().flat_map(|(_, sampled)| sampled.of_target(target, role)).collect();
        let step = normal.len().div_ceil(MAX_NORMAL_SAMPLES).max(1);
        let rate = |sample: &Sample| f64::from(sample.packets) * step as f64 / span as f64;
        evidence.normal = normal.iter().step_by(step).map(|sample| (*sample, rate(sample))).collect();

        *totals = TrafficTotals::default();
        for (&second, sampled) in history.range(start..) {
            evidence.add_second(second, sampled.of_target(target, role).collect(), totals);
        }
        evidence
    }

    pub fn add_second(&mut self, second: i64, samples: Vec<Sample>, totals: &mut TrafficTotals) {
        for sample in &samples {
            totals.total.add(sample, 1.0);
            let (first, seconds) = (i64::from(sample.first_second), i64::from(sample.seconds));
            self.unsettled_seconds = self.unsettled_seconds.max((second - first).min(MAX_SPREAD_SECONDS));
            for covered in first.max(first + seconds - MAX_SPREAD_SECONDS)..first + seconds {
                self.by_second.entry(covered).or_default().add(sample, sample.share_of_second(covered - first));
            }
        }
        if !samples.is_empty() {
            self.recent.push_back((second, samples));
        }
        while self.recent.iter().skip(1).map(|(_, samples)| samples.len()).sum::<usize>() >= MIN_RECENT_SAMPLES {
            self.recent.pop_front();
        }
        self.update_totals(second + 1, totals);
    }

    /// Updates the rates, now that the seconds before `now_second` have been added.
    pub fn update_totals(&mut self, now_second: i64, totals: &mut TrafficTotals) {
        self.recent.retain(|&(second, _)| second >= now_second - MAX_RECENT_SECONDS);
        for (second, volume) in self.by_second.extract_if(..now_second - 1 - MAX_SPREAD_SECONDS, |_, _| true) {
            self.earlier_rates.add(second, volume);
        }
        let highest_since = |first: i64| {
            self.by_second.range(first..now_second).fold(Volume::default(), |max, (_, &volume)| max.max(volume))
        };
        totals.current = highest_since(now_second - 1 - self.unsettled_seconds);
        totals.peak = totals.peak.max(highest_since(i64::MIN));
        let is_busy = |(_, volume): &(&i64, &Volume)| volume.packets >= ATTACK_SHARE_OF_PEAK * totals.peak.packets;
        let mut busy = self.by_second.range(..now_second).filter(is_busy).map(|(&second, _)| second);
        if let Some(first) = busy.next() {
            let last = busy.next_back().unwrap_or(first);
            totals.seen =
                Some(totals.seen.map_or((first, last), |(earlier, later)| (earlier.min(first), later.max(last))));
        }
    }

    /// Returns the rates since the start of the attack.
    pub fn rates(&self) -> RateSeries {
        let mut rates = self.earlier_rates.clone();
        self.by_second.iter().for_each(|(&second, &volume)| rates.add(second, volume));
        rates
    }

    pub fn recent_samples(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.recent.iter().flat_map(|(_, samples)| samples)
    }

    /// The traffic of a victim from before the attack.
    pub fn normal(&self, victim: IpNet) -> RatedSamples {
        self.normal.iter().filter(|(sample, _)| victim.contains(&sample.destination)).copied().collect()
    }

    /// The traffic of a victim since `first_second`, minus its normal traffic.
    pub fn excess(&self, victim: IpNet, first_second: i64) -> RatedSamples {
        let recent = || self.recent.iter().filter(|&&(second, _)| second >= first_second);
        let samples =
            || recent().flat_map(|(_, samples)| samples).filter(|sample| victim.contains(&sample.destination));
        let from = samples().map(|sample| sample.first_second).min().unwrap_or(0);
        let to = samples().map(|sample| sample.first_second.saturating_add(sample.seconds.into())).max().unwrap_or(1);
        let rated = samples().map(|sample| (*sample, f64::from(sample.packets) / f64::from((to - from).max(1))));
        rated.chain(self.normal(victim).into_iter().map(|(sample, rate)| (sample, -rate))).collect()
    }
}

/// Returns each value of `key` with the sum of its weights, heaviest first.
pub fn histogram<K: Ord>(items: impl Iterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut sums: BTreeMap<K, f64> = BTreeMap::new();
    for (key, weight) in items {
        *sums.entry(key).or_default() += weight;
    }
    let mut sorted = Vec::from_iter(sums);
    sorted.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    sorted
}
