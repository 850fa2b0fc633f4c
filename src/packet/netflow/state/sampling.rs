//! Calculates a sampling rate from the parameters that an exporter states.

use crate::packet::netflow::element::Element;
use crate::packet::netflow::values::{ElementValues, SlotSet, slot_set};

/// Switches can be set to sample up to one packet in 2^24 - 1.
const MAX_RATE: f64 = ((1 << 24) - 1) as f64;
/// The routers that send `samplingInterval` allow no larger value. A larger one has had its bytes reversed.
const MAX_SAMPLING_INTERVAL: u64 = u16::MAX as u64;

/// The elements of RFC 5477 that describe a selector.
pub const SELECTOR_PARAMETERS: SlotSet = slot_set(&[
    Element::SelectorAlgorithm,
    Element::SamplingPacketInterval,
    Element::SamplingTimeInterval,
    Element::SamplingSize,
    Element::SamplingProbability,
    Element::ShortSamplingProbability,
    Element::HashSelectedMax,
]);

// The values of `selectorAlgorithm`.
const SYSTEMATIC_COUNT: u64 = 1;
const SYSTEMATIC_TIME: u64 = 2;
const N_OUT_OF_N: u64 = 3;
const UNIFORM_PROBABILITY: u64 = 4;
const PROPERTY_MATCH: u64 = 5;
const FIRST_HASH: u64 = 6;
const LAST_HASH: u64 = 8;

/// What is known about the N of 1-in-N sampling. This is part of the format of `templates.json`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sampling {
    Known(f64),
    /// Several rates could apply, and this is the lowest.
    AtLeast(f64),
    /// The exporter has not said whether it samples.
    Unknown,
    /// The record names a sampler whose rate has not been announced.
    UnknownSampler,
    /// The exporter has stated this rate, which cannot be right.
    Implausible(u64),
}

impl Sampling {
    /// Returns `None` if `rate` is 0 or not a number, which states no rate.
    pub fn from_rate(rate: f64) -> Option<Sampling> {
        let sampling =
            if rate > MAX_RATE { Sampling::Implausible(rate as u64) } else { Sampling::Known(rate.max(1.0)) };
        (rate > 0.0).then_some(sampling)
    }

    /// The rate that a flow record or an options record states. A sampling interval of 0 states none.
    #[inline(always)]
    pub fn stated_in(values: &ElementValues) -> Option<Sampling> {
        if values.has_any(SELECTOR_PARAMETERS) {
            Sampling::from_parameters(values)
        } else {
            Sampling::from_interval(values)
        }
    }

    #[inline(always)]
    fn from_interval(values: &ElementValues) -> Option<Sampling> {
        match values.get(Element::SamplingInterval)? {
            0 => None,
            interval @ 1..=MAX_SAMPLING_INTERVAL => Some(Sampling::Known(f64::from(interval as u32))),
            interval => Some(Sampling::Implausible(interval)),
        }
    }

    /// Some exporters also fill the parameters of algorithms that they do not use, so the named algorithm comes first.
    fn from_parameters(values: &ElementValues) -> Option<Sampling> {
        let by_algorithm = |algorithm| Sampling::from_rate(selector_rate(algorithm, values)?);
        let any_algorithm = [N_OUT_OF_N, SYSTEMATIC_COUNT, SYSTEMATIC_TIME, UNIFORM_PROBABILITY, FIRST_HASH];
        (values.get(Element::SelectorAlgorithm).and_then(by_algorithm))
            .or_else(|| Sampling::from_interval(values))
            .or_else(|| any_algorithm.into_iter().find_map(by_algorithm))
    }

    /// The sampling that results if the packets that one selector has chosen pass through `next`.
    pub fn followed_by(self, next: Sampling) -> Sampling {
        match (self, next) {
            (Sampling::Known(first), Sampling::Known(second)) => Sampling::from_rate(first * second).unwrap_or(self),
            (Sampling::Known(_), _) => next,
            _ => self,
        }
    }

    /// What is known about a record to which either of two rates may apply.
    pub fn or(self, other: Sampling) -> Sampling {
        match (self, other) {
            _ if self == other => self,
            (Sampling::Known(a) | Sampling::AtLeast(a), Sampling::Known(b) | Sampling::AtLeast(b)) => {
                Sampling::AtLeast(a.min(b))
            }
            (Sampling::Known(_) | Sampling::AtLeast(_), _) => other,
            _ => self,
        }
    }
}

/// The number of packets for each one that a selector chooses (RFC 5477, section 8.2.1).
fn selector_rate(algorithm: u64, values: &ElementValues) -> Option<f64> {
    let get = |element| values.get(element).map(|value| value as f64);
    let range = |min, max| Some(get(max)? - get(min)? + 1.0);
    let (selected, population) = match algorithm {
        SYSTEMATIC_COUNT => {
            let interval = get(Element::SamplingPacketInterval)?;
            (interval, interval + get(Element::SamplingPacketSpace)?)
        }
        SYSTEMATIC_TIME => {
            let interval = get(Element::SamplingTimeInterval)?;
            (interval, interval + get(Element::SamplingTimeSpace)?)
        }
        N_OUT_OF_N => (get(Element::SamplingSize)?, get(Element::SamplingPopulation)?),
        UNIFORM_PROBABILITY => {
            let short = values.get(Element::ShortSamplingProbability).map(|bits| f32::from_bits(bits as u32).into());
            let probability = values.get(Element::SamplingProbability).map(f64::from_bits).or(short)?;
            let rate = (probability > 0.0 && probability <= 1.0).then(|| probability.recip())?;
            // A probability such as 0.001 has no exact binary form.
            return Some(if (rate - rate.round()).abs() < rate * 1e-6 { rate.round() } else { rate });
        }
        // A filter keeps every packet of the flows that it selects.
        PROPERTY_MATCH => (1.0, 1.0),
        FIRST_HASH..=LAST_HASH => (
            range(Element::HashSelectedMin, Element::HashSelectedMax)?,
            range(Element::HashOutputMin, Element::HashOutputMax)?,
        ),
        _ => return None,
    };
    (selected > 0.0).then(|| population / selected)
}
