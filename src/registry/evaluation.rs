//! The aggregates that measure a model's predictions, and the test that compares two models.

use std::collections::BTreeMap;

use super::{Extensions, RegistrationError};
use crate::extension::{Aggregate, Arguments, DataType, FixedAggregate, InvalidState, Signature, Value};

/// Up to this many pairs, Wilcoxon's test uses the exact distribution of its statistic.
const MAX_EXACT_PAIRS: usize = 50;

pub fn register(extensions: &mut Extensions) -> Result<(), RegistrationError> {
    let signature =
        |name, description| Signature::new(name, DataType::Float).description(description).heading("Learning");
    let of_labels = |name, description| {
        signature(name, description).any_parameter("predicted").any_parameter("actual").comparing_arguments()
    };
    let of_numbers = |name, description, [a, b]: [&'static str; 2]| {
        signature(name, description).parameter(a, DataType::Float).parameter(b, DataType::Float)
    };
    extensions.add_fixed_aggregate(of_labels("accuracy", "Share of the predictions that are right"), Accuracy)?;
    extensions.add_aggregate(
        of_labels("kappa", "Cohen's kappa: 1 if every prediction is right, and 0 if they are no better than chance"),
        Kappa,
    )?;
    extensions.add_fixed_aggregate(
        of_numbers("mean_error", "Mean absolute error of the predictions", ["predicted", "actual"]),
        MeanError,
    )?;
    extensions.add_aggregate(
        of_numbers(
            "wilcoxon",
            "Two-sided p-value of Wilcoxon's signed-rank test that a and b do not differ",
            ["a", "b"],
        ),
        Wilcoxon,
    )
}

struct Accuracy;

/// The state is the number of right predictions, and the number of all predictions.
impl FixedAggregate<2> for Accuracy {
    const STATE_VERSION: u32 = 1;

    fn update(&self, state: &mut [i64; 2], arguments: Arguments, _weight: u64) {
        self.merge(state, [(arguments.get(0) == arguments.get(1)).into(), 1]);
    }

    fn merge(&self, state: &mut [i64; 2], other: [i64; 2]) {
        *state = [0, 1].map(|index| state[index].wrapping_add(other[index]));
    }

    fn finish(&self, [right, count]: [i64; 2]) -> Value<'static> {
        Value::Float(right as f64 / count as f64)
    }
}

struct MeanError;

impl MeanError {
    /// The errors are summed as integers in this unit, because a sum of floats would depend on the order of the rows.
    const UNIT: f64 = 1.0 / (1u64 << 40) as f64;

    fn sum([high, low, _]: [i64; 3]) -> i128 {
        i128::from(high) << 64 | i128::from(low.cast_unsigned())
    }

    fn add(state: &mut [i64; 3], sum: i128, count: i64) {
        let sum = MeanError::sum(*state).saturating_add(sum);
        *state = [(sum >> 64) as i64, sum as i64, state[2].wrapping_add(count)];
    }
}

/// The state is the two halves of the sum, and the number of predictions. A sum that overflows gives NULL.
impl FixedAggregate<3> for MeanError {
    const STATE_VERSION: u32 = 1;

    fn update(&self, state: &mut [i64; 3], arguments: Arguments, _weight: u64) {
        MeanError::add(state, ((arguments.float(0) - arguments.float(1)).abs() / MeanError::UNIT).round() as i128, 1);
    }

    fn merge(&self, state: &mut [i64; 3], other: [i64; 3]) {
        MeanError::add(state, MeanError::sum(other), other[2]);
    }

    fn finish(&self, state: [i64; 3]) -> Value<'static> {
        match MeanError::sum(state) {
            i128::MAX => Value::Null,
            sum => Value::Float(sum as f64 * MeanError::UNIT / state[2] as f64),
        }
    }
}

struct Kappa;

impl Aggregate for Kappa {
    /// For the hash of each label, how often it was predicted, how often it was the actual label, and how often both.
    type State = BTreeMap<u64, [u64; 3]>;
    const STATE_VERSION: u32 = 1;

    fn update(&self, counts: &mut Self::State, arguments: Arguments, _weight: u64) {
        let [predicted, actual] = [0, 1].map(|position| arguments.hash(position));
        counts.entry(predicted).or_default()[0] += 1;
        let [_, actual_count, right_count] = counts.entry(actual).or_default();
        *actual_count += 1;
        *right_count += u64::from(predicted == actual);
    }

    fn save(&self, counts: &Self::State, out: &mut Vec<u8>) {
        out.extend(counts.iter().flat_map(|(&label, &[a, b, c])| [label, a, b, c]).flat_map(u64::to_le_bytes));
    }

    fn merge(&self, counts: &mut Self::State, saved: &[u8]) -> Result<(), InvalidState> {
        let (words, []) = saved.as_chunks::<8>() else { return Err(InvalidState) };
        let (entries, []) = words.as_chunks::<4>() else { return Err(InvalidState) };
        for [label, saved_counts @ ..] in entries.iter().map(|entry| entry.map(u64::from_le_bytes)) {
            let own = counts.entry(label).or_default();
            *own = [0, 1, 2].map(|index| own[index].saturating_add(saved_counts[index]));
        }
        Ok(())
    }

    fn finish(&self, counts: &Self::State) -> Value<'static> {
        let sum = |term: fn([f64; 3]) -> f64| {
            counts.values().map(|counts| term(counts.map(|count| count as f64))).sum::<f64>()
        };
        let total = sum(|[predicted, ..]| predicted);
        let by_chance = sum(|[predicted, actual, _]| predicted * actual) / (total * total);
        Value::Float((sum(|[.., right]| right) / total - by_chance) / (1.0 - by_chance))
    }

    fn heap_bytes(counts: &Self::State) -> usize {
        400 + 64 * counts.len()
    }
}

struct Wilcoxon;

impl Aggregate for Wilcoxon {
    /// The difference within each pair.
    type State = Vec<f64>;
    const STATE_VERSION: u32 = 1;

    fn update(&self, differences: &mut Vec<f64>, arguments: Arguments, _weight: u64) {
        differences.push(arguments.float(0) - arguments.float(1));
    }

    fn save(&self, differences: &Vec<f64>, out: &mut Vec<u8>) {
        out.extend(differences.iter().flat_map(|difference| difference.to_le_bytes()));
    }

    fn merge(&self, differences: &mut Vec<f64>, saved: &[u8]) -> Result<(), InvalidState> {
        let (words, []) = saved.as_chunks() else { return Err(InvalidState) };
        differences.extend(words.iter().map(|word| f64::from_le_bytes(*word)));
        Ok(())
    }

    fn finish(&self, differences: &Vec<f64>) -> Value<'static> {
        if differences.is_empty() { Value::Null } else { Value::Float(signed_rank_p_value(differences)) }
    }

    fn heap_bytes(differences: &Vec<f64>) -> usize {
        differences.capacity() * size_of::<f64>()
    }
}

/// Equal pairs are left out, and tied differences share the mean of their ranks. The ranks are doubled to keep them whole.
fn signed_rank_p_value(differences: &[f64]) -> f64 {
    let mut sorted = Vec::from_iter(differences.iter().copied().filter(|&difference| difference != 0.0));
    sorted.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    let mut ranks = Vec::new();
    for tied in sorted.chunk_by(|a, b| a.abs() == b.abs()) {
        ranks.resize(ranks.len() + tied.len(), 2 * ranks.len() + tied.len() + 1);
    }
    let total: usize = ranks.iter().sum();
    let positive: usize =
        ranks.iter().zip(&sorted).filter(|(_, difference)| **difference > 0.0).map(|(rank, _)| rank).sum();
    let statistic = positive.min(total - positive);

    if ranks.len() > MAX_EXACT_PAIRS {
        let variance: f64 = ranks.iter().map(|&rank| (rank as f64).powi(2) / 4.0).sum();
        return libm::erfc((total as f64 / 2.0 - statistic as f64) / (2.0 * variance).sqrt());
    }
    // Each rank is positive with the probability 1/2. This is the distribution of the sum of the positive ranks.
    let mut probabilities = vec![0.0; statistic + 1];
    probabilities[0] = 1.0;
    for rank in ranks {
        for sum in (0..=statistic).rev() {
            probabilities[sum] =
                (probabilities[sum] + sum.checked_sub(rank).map_or(0.0, |rest| probabilities[rest])) / 2.0;
        }
    }
    (2.0 * probabilities.iter().sum::<f64>()).min(1.0)
}
