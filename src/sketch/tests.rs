//! Each sketch's stated error, measured over seeds, and that any split merges to the same result.

use proptest::prelude::*;

use super::*;
use crate::types::{Map, ScalarRef, float_to_word, hash, word_to_float};

/// Consecutive numbers, as addresses and ports are, under a seed.
fn hashes(seed: u64, values: std::ops::Range<i64>) -> impl Iterator<Item = u64> {
    values.map(move |value| hash::of_cell(hash::start(seed), ScalarRef::Word(value)))
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

fn root_mean_square(errors: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = errors.len() as f64;
    (errors.map(|error| error * error).sum::<f64>() / count).sqrt()
}

/// Value n comes about 1/n as often as the first, among a long tail. Gives the values and their true counts.
fn zipf(seed: u64) -> (Vec<i64>, Map<i64, u64>) {
    let values: Vec<i64> = hashes(seed, 0..300_000).map(|h| 1e6f64.powf(h as f64 / u64::MAX as f64) as i64).collect();
    let mut counts = Map::default();
    values.iter().for_each(|&value| *counts.entry(value).or_default() += 1);
    (values, counts)
}

#[test]
fn hyperloglog_is_typically_within_its_error_at_every_size_and_tiny_for_a_small_set() {
    let sketch = |seed, values| {
        hashes(seed, values).fold(HyperLogLog::default(), |mut sketch, hash| {
            sketch.add(hash);
            sketch
        })
    };
    for (size, most) in [(1, 0.0), (1000, 0.001), (1100, 0.012), (10_000, 0.012), (40_000, 0.014), (300_000, 0.015)] {
        let error =
            root_mean_square((0..40u32).map(|seed| sketch(seed.into(), 0..size).estimate() as f64 / size as f64 - 1.0));
        assert!(error <= most, "{error} at {size}");
    }
    assert_eq!([3, 300_000].map(|size| written(|out| sketch(0, 0..size).write(out)).len()), [12, 8192]);
    for (split, size) in [(5, 9), (900, 1500), (10, 9000), (8990, 9000)] {
        let mut merged = sketch(0, 0..split);
        merged.merge(&written(|out| sketch(0, split / 2..size).write(out)));
        assert_eq!(written(|out| merged.write(out)), written(|out| sketch(0, 0..size).write(out)));
    }
}

#[test]
fn kmv_gives_sizes_and_overlaps_within_its_error_and_small_ones_exactly() {
    let sketch = |seed, values| {
        let mut sketch = Kmv::default();
        hashes(seed, values).for_each(|hash| sketch.add(hash));
        written(|out| sketch.write(out))
    };
    assert_eq!(Kmv::compare(&sketch(0, 0..750), &sketch(0, 250..1000)), (1000.0, 0.5));
    let trials: Vec<_> =
        (0..60).map(|seed| Kmv::compare(&sketch(seed, 0..75_000), &sketch(seed, 25_000..100_000))).collect();
    assert!(root_mean_square(trials.iter().map(|(size, _)| size / 100_000.0 - 1.0)) < 0.027);
    assert!(root_mean_square(trials.iter().map(|(_, share)| share - 0.5)) < 0.014);
    let mut merged = Kmv::read(&sketch(0, 0..6000));
    merged.merge(&sketch(0, 3000..9000));
    assert_eq!(written(|out| merged.write(out)), sketch(0, 0..9000));
}

#[test]
fn count_min_is_never_low_and_seldom_high_by_more_than_its_bound() {
    let (values, counts) = zipf(1);
    let sketch = |values: &[i64]| {
        let mut sketch = CountMin::new(7);
        values.iter().for_each(|&value| sketch.add(ScalarRef::Word(value), 1));
        written(|out| sketch.write(out))
    };
    let (whole, mut merged) = (sketch(&values), CountMin::new(7));
    [&values[..100], &values[100..200], &values[200..]].iter().for_each(|part| merged.merge(&sketch(part)));
    assert!(written(|out| merged.write(out)) == whole);
    let excess = |(&value, &count): (&i64, &u64)| {
        CountMin::frequency(&whole, ScalarRef::Word(value)).unwrap().checked_sub(count).unwrap()
    };
    let over = counts.iter().map(excess).filter(|&excess| excess as f64 > 0.0014 * values.len() as f64).count();
    assert!(over * 100 < counts.len(), "{over}");
    assert_eq!(
        [5, 6].map(|value| CountMin::frequency(&sketch(&[5, 5, 9]), ScalarRef::Word(value))),
        [Some(2), Some(0)]
    );
}

#[test]
fn heavy_hitters_are_low_by_no_more_than_their_bound_through_any_merges() {
    for (seed, parts) in [(1, 1), (2, 7), (3, 500)] {
        let ((values, counts), mut merged) = (zipf(seed), Counts::default());
        for part in values.chunks(values.len() / parts) {
            let mut sketch = Counts::default();
            for &value in part {
                sketch.add(ScalarRef::Word(value), 1);
                sketch.prune(1000);
            }
            merged.merge(&written(|out| sketch.write(out)));
            merged.prune(1000);
        }
        let kept: Map<i64, u64> = merged.iter().map(|(value, count)| (value.word().unwrap(), count)).collect();
        assert!(kept.len() <= 2000 && merged.total == 300_000);
        assert!(
            counts
                .iter()
                .all(|(value, &count)| (count.saturating_sub(300)..=count).contains(kept.get(value).unwrap_or(&0)))
        );
        assert_eq!(merged.commonest()[0].0, ScalarRef::Word(1));
    }
}

#[test]
fn coarse_quantiles_are_within_one_percent_in_little_space() {
    let (mut values, mut sketch) = (zipf(4).0, Counts::default());
    values.iter().for_each(|&value| sketch.add(ScalarRef::Word(float_to_word(coarsen(value as f64)).unwrap()), 1));
    values.sort();
    for place in (0..values.len()).step_by(997) {
        let estimate = word_to_float(sketch.ranked([place as u64])[0].word().unwrap());
        assert!((estimate / values[place] as f64 - 1.0).abs() <= 0.008);
    }
    assert!(sketch.len() < 1000);
}

fn moments(values: &[f64]) -> Moments {
    let mut moments = Moments::new(4);
    values.iter().for_each(|&x| moments.add_float(x, 1));
    moments
}

#[test]
fn moments_lose_nothing_to_a_large_mean() {
    let mut far = Moments::new(4);
    [2, 4, 4, 4, 5, 5, 7, 9].iter().for_each(|x| far.add_integer(1_700_000_000_000_000_000 + x, 1));
    let [count, variance, skewness, kurtosis] = far.describe();
    assert!([count, variance, kurtosis] == [8.0, 4.0, 2.78125] && (skewness - 0.65625).abs() < 1e-15);
    assert!((moments(&[1e150, 3e150]).describe()[1] / 1e300 - 1.0).abs() < 1e-15);
    assert_eq!(moments(&[0.1; 7]).describe()[1], 0.0);
}

proptest! {
    #[test]
    fn coarsening_any_float_is_within_its_error(x: f64) {
        prop_assert!((coarsen(x) - x).abs() <= x.abs() / 128.0);
    }

    #[test]
    fn moments_are_the_same_bits_in_any_order_and_split(
        mut values in prop::collection::vec(prop_oneof![-1e9..1e9f64, (0..2000).prop_map(f64::from), any::<f64>()], 2..20), split: prop::sample::Index,
    ) {
        let whole = moments(&values).describe();
        values.reverse();
        let (a, b) = values.split_at(split.index(values.len()));
        let mut merged = moments(a);
        merged.merge(&written(|out| moments(b).write(out)));
        prop_assert_eq!(merged.describe().map(float_to_word), whole.map(float_to_word));
    }
}
