//! Chooses the narrowest Flowspec rules that cover an attack, and measures what else they would drop.
//!
//! The attack is the victim's recent traffic minus its normal traffic. Each rule starts from the heaviest protocol that is not
//! covered yet, and takes every further condition that loses almost none of that protocol's attack packets.

use ipnet::IpNet;

use crate::bgp::FlowRule;
use crate::incident::evidence::{RatedSamples, histogram};
use crate::incident::sample::Sample;
use crate::types::address;

/// Fewer samples of the attack cannot justify a rule.
const MIN_SAMPLES: usize = 40;
/// With fewer samples of the normal traffic, the collateral share is unknown.
const MIN_NORMAL_SAMPLES: usize = 10;
const MAX_RULES: usize = 4;
/// No further rule is added once this share of the attack is covered.
const FULL_COVERAGE: f64 = 0.97;
/// A condition must keep this share of the packets that the rule matches without it.
const MIN_KEPT_SHARE: f64 = 0.98;
const MAX_PORTS: usize = 4;
/// A range of lengths that is wider than this says little about the attack.
const MAX_LENGTH_SPREAD: u16 = 1100;
/// The IPv4 and IPv6 lengths of the source prefixes that are tried, narrowest first.
const SOURCE_LENGTHS: [(u8, u8); 3] = [(32, 128), (24, 48), (16, 32)];
const SYN: u8 = 0x02;

/// Adds one condition to a rule, if nearly all the samples satisfy it.
type Narrowing = fn(&mut FlowRule, &[(Sample, f64)]);

pub struct FlowspecProposal {
    pub rules: Vec<FlowRule>,
    pub coverage: f64,
    pub collateral: Option<f64>,
}

pub fn packet_rate(samples: &[(Sample, f64)]) -> f64 {
    samples.iter().map(|&(_, rate)| rate).sum()
}

/// A flow record of many packets is as good as many samples.
fn sample_count(attack: &[(Sample, f64)]) -> usize {
    let recent = attack.iter().filter(|&&(_, rate)| rate > 0.0);
    recent.map(|(sample, _)| if sample.has_exact_length { 1 } else { MIN_SAMPLES }).sum()
}

pub fn has_enough_samples(attack: &[(Sample, f64)]) -> bool {
    sample_count(attack) >= MIN_SAMPLES && packet_rate(attack) > 0.0
}

fn byte_rate(samples: &[(Sample, f64)]) -> f64 {
    samples.iter().map(|(sample, rate)| rate * f64::from(sample.length)).sum()
}

pub fn unmatched<'a>(samples: &[(Sample, f64)], rules: impl Iterator<Item = &'a FlowRule> + Clone) -> RatedSamples {
    samples.iter().filter(|(sample, _)| !rules.clone().any(|rule| sample.matches(rule))).copied().collect()
}

/// The share of `all` that is not in `rest`, as measured by `rate`.
fn matched_share(all: &[(Sample, f64)], rest: &[(Sample, f64)], rate: fn(&[(Sample, f64)]) -> f64) -> f64 {
    if rate(all) > 0.0 { (1.0 - rate(rest) / rate(all)).clamp(0.0, 1.0) } else { 1.0 }
}

/// The share of the attack that the rules match: the lower of the shares by packets and by bytes. The bytes are ignored if the
/// attack hardly adds any, because the normal traffic's own variation would then decide.
fn coverage(attack: &[(Sample, f64)], rules: &[FlowRule], normal: &[(Sample, f64)]) -> f64 {
    let rest = unmatched(attack, rules.iter());
    let by_bytes = if byte_rate(attack) > byte_rate(normal) { matched_share(attack, &rest, byte_rate) } else { 1.0 };
    matched_share(attack, &rest, packet_rate).min(by_bytes)
}

/// Returns the proposals from the most rules to the fewest. A later rule may only cover a variation of the normal traffic, so
/// the earlier ones can be acceptable without it. The list is empty if no rule is narrower than a blackhole.
pub fn propose(victim: IpNet, attack: &[(Sample, f64)], normal: &[(Sample, f64)]) -> Vec<FlowspecProposal> {
    let mut rules = Vec::new();
    while rules.len() < MAX_RULES && (rules.is_empty() || coverage(attack, &rules, normal) < FULL_COVERAGE) {
        let Some(rule) = narrowest_rule(victim, &unmatched(attack, rules.iter())) else { break };
        rules.push(rule);
    }
    (1..=rules.len()).rev().map(|count| measure(rules[..count].to_vec(), attack, normal)).collect()
}

fn measure(rules: Vec<FlowRule>, attack: &[(Sample, f64)], normal: &[(Sample, f64)]) -> FlowspecProposal {
    // To drop a connection's SYN is to lose all its packets, whatever their flags and lengths.
    let affected = |rule: &FlowRule| match rule.tcp_flags {
        Some(flags) if flags & SYN != 0 => FlowRule { tcp_flags: None, length: None, ..rule.clone() },
        _ => rule.clone(),
    };
    let spared = unmatched(normal, Vec::from_iter(rules.iter().map(affected)).iter());
    let collateral = (normal.len() >= MIN_NORMAL_SAMPLES).then(|| matched_share(normal, &spared, packet_rate));
    FlowspecProposal { coverage: coverage(attack, &rules, normal), rules, collateral }
}

fn narrowest_rule(victim: IpNet, attack: &[(Sample, f64)]) -> Option<FlowRule> {
    // A class is weighed by both packets and bytes, so that a vector of few but large packets gets its turn.
    let mean_length = (byte_rate(attack) / packet_rate(attack)).abs().max(1.0);
    let weight = |&(sample, rate): &(Sample, f64)| rate * (1.0 + f64::from(sample.length) / mean_length);
    let classes = histogram(attack.iter().map(|rated| ((rated.0.protocol, rated.0.is_later_fragment), weight(rated))));
    let &((protocol, is_later_fragment), _) = classes.first().filter(|&&(_, weight)| weight > 0.0)?;
    let mut rule = FlowRule { protocol: Some(protocol?), is_later_fragment, ..FlowRule::new(victim) };
    let is_in_class =
        |(sample, _): &&(Sample, f64)| sample.matches(&rule) && sample.is_later_fragment == is_later_fragment;
    let mut matched: RatedSamples = attack.iter().filter(is_in_class).copied().collect();
    if sample_count(&matched) < MIN_SAMPLES / 4 {
        return None;
    }

    let narrowings: [Narrowing; 5] = [
        |rule, samples| rule.source_ports = common_values(samples, MAX_PORTS, |sample| Some(sample.ports?[0])),
        |rule, samples| rule.destination_ports = common_values(samples, MAX_PORTS, |sample| Some(sample.ports?[1])),
        |rule, samples| rule.tcp_flags = common_values(samples, 1, Sample::matched_flags).pop(),
        |rule, samples| rule.source = common_source(samples),
        |rule, samples| rule.length = length_range(samples),
    ];
    for narrow in narrowings {
        narrow(&mut rule, &matched);
        matched.retain(|(sample, _)| sample.matches(&rule));
    }
    Some(rule)
}

/// Returns at most `max_values` values that nearly all the packets have, in ascending order, or else no value.
fn common_values<K: Ord>(samples: &[(Sample, f64)], max_values: usize, key: impl Fn(&Sample) -> Option<K>) -> Vec<K> {
    let mut missing = MIN_KEPT_SHARE * packet_rate(samples);
    let rates = histogram(samples.iter().filter_map(|(sample, rate)| Some((key(sample)?, *rate))));
    let mut values = Vec::new();
    for (value, rate) in rates.into_iter().take(max_values) {
        values.push(value);
        missing -= rate;
        if missing <= 0.0 {
            values.sort();
            return values;
        }
    }
    Vec::new()
}

fn common_source(samples: &[(Sample, f64)]) -> Option<IpNet> {
    let at_length = |(ipv4, ipv6)| {
        common_values(samples, 1, |sample| Some(address::subnet(sample.source.into(), ipv4, ipv6))).pop()
    };
    SOURCE_LENGTHS.into_iter().find_map(at_length)
}

/// Returns the lengths of the packets without the rarest at both ends, unless the samples have only mean lengths.
fn length_range(samples: &[(Sample, f64)]) -> Option<(u16, u16)> {
    if samples.iter().any(|(sample, rate)| *rate > 0.0 && !sample.has_exact_length) {
        return None;
    }
    let mut rates = histogram(samples.iter().map(|(sample, rate)| (sample.length, *rate)));
    rates.sort_by_key(|&(length, _)| length);
    let tail_rate = (1.0 - MIN_KEPT_SHARE) / 2.0 * packet_rate(samples);
    let after_tail = |rates: &mut dyn Iterator<Item = &(u16, f64)>| {
        let mut skipped = 0.0;
        let is_beyond_tail = |&&(_, rate): &&(u16, f64)| {
            skipped += rate;
            skipped > tail_rate
        };
        rates.filter(is_beyond_tail).map(|&(length, _)| length).next()
    };
    let (min, max) = (after_tail(&mut rates.iter())?, after_tail(&mut rates.iter().rev())?);
    (min <= max && max - min <= MAX_LENGTH_SPREAD).then_some((min, max))
}
