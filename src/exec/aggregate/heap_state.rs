//! The states of aggregates that are too large for a table's slots, and the place beside it where they live.

use std::fmt::Write;

use crate::sketch::{CountMin, Counts, ExactSum, HyperLogLog, Kmv, Moments};
use crate::sql::physical::{Aggregate, AggregateKind, CountsOutput, HeavyHitters, Moment};
use crate::types::{Column, Quality, ScalarRef, Type, float_to_word, hash, word_to_float};

/// The normal distribution's 97.5th percentile.
const Z_95: f64 = 1.959_963_984_540_054;
const MIN_HITTERS: usize = 1024;
/// When memory is short, a group keeps the counts of about this many values.
const SHRUNK_VALUES: usize = 1024;

pub enum HeapState {
    Sum(ExactSum),
    /// The best key so far and any value that came with it, as written cells.
    Best(Vec<u8>),
    Moments(Box<Moments>),
    Counts(Box<Counts>),
    CountMin(Box<CountMin>),
    HyperLogLog(HyperLogLog),
    Kmv(Kmv),
}

/// An aggregate, and the start of the hashes in its sketches.
#[derive(Clone, Copy)]
pub struct AggregateSpec {
    pub aggregate: Aggregate,
    pub hash_start: u64,
}

/// The summaries of one table or group. A word of state has an entry's number, from 1.
#[derive(Default)]
pub struct StateArena {
    summaries: Vec<HeapState>,
    /// What the entries hold beyond their own size.
    held_bytes: usize,
}

impl StateArena {
    pub fn bytes(&self) -> usize {
        self.summaries.capacity() * size_of::<HeapState>() + self.held_bytes
    }

    pub fn get(&self, entry: u64) -> Option<&HeapState> {
        self.summaries.get((entry as usize).checked_sub(1)?)
    }

    #[inline]
    pub fn change(&mut self, entry: &mut u64, recipe: &AggregateSpec, change: impl FnOnce(&mut HeapState)) {
        if *entry == 0 {
            // A group that has one to itself seldom needs the four that a list would start with.
            self.summaries.reserve_exact(usize::from(self.summaries.len() < 4));
            self.summaries.push(recipe.empty());
            *entry = self.summaries.len() as u64;
            self.held_bytes += self.summaries[*entry as usize - 1].bytes();
        }
        let summary = &mut self.summaries[*entry as usize - 1];
        self.held_bytes -= summary.bytes();
        change(summary);
        self.held_bytes += summary.bytes();
    }
}

impl HeapState {
    #[inline]
    fn bytes(&self) -> usize {
        match self {
            HeapState::Sum(sum) => sum.bytes(),
            HeapState::Best(written) => written.capacity(),
            HeapState::Moments(moments) => size_of::<Moments>() + moments.bytes(),
            HeapState::Counts(counts) => size_of::<Counts>() + counts.bytes(),
            HeapState::CountMin(sketch) => size_of::<CountMin>() + sketch.bytes(),
            HeapState::HyperLogLog(sketch) => sketch.bytes(),
            HeapState::Kmv(sketch) => sketch.bytes(),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            HeapState::Sum(sum) => sum.write(out),
            HeapState::Best(written) => out.extend(written),
            HeapState::Moments(moments) => moments.write(out),
            HeapState::Counts(counts) => counts.write(out),
            HeapState::CountMin(sketch) => sketch.write(out),
            HeapState::HyperLogLog(sketch) => sketch.write(out),
            HeapState::Kmv(sketch) => sketch.write(out),
        }
    }
}

fn key_and_value(written: &[u8]) -> [ScalarRef<'_>; 2] {
    let mut cells = ScalarRef::read_all(written);
    [(); 2].map(|()| cells.next().unwrap_or(ScalarRef::Null))
}

fn float(x: f64) -> ScalarRef<'static> {
    float_to_word(x).map_or(ScalarRef::Null, ScalarRef::Word)
}

/// Half the width of the 95% interval.
pub fn margin(variance: f64) -> Option<i64> {
    float_to_word(Z_95 * variance.sqrt())
}

impl AggregateSpec {
    fn empty(&self) -> HeapState {
        match self.aggregate.kind {
            AggregateKind::Min | AggregateKind::Max | AggregateKind::Pick { .. } => HeapState::Best(Vec::new()),
            AggregateKind::Moment(moment) => HeapState::Moments(Box::new(Moments::new(match moment {
                Moment::Variance { .. } | Moment::Deviation { .. } => 2,
                Moment::Skewness => 3,
                Moment::Kurtosis { .. } => 4,
            }))),
            AggregateKind::Counted(_) | AggregateKind::Heavy(_) => HeapState::Counts(Box::default()),
            AggregateKind::CountMin => HeapState::CountMin(Box::new(CountMin::new(self.hash_start))),
            AggregateKind::HyperLogLog => HeapState::HyperLogLog(HyperLogLog::default()),
            AggregateKind::Kmv => HeapState::Kmv(Kmv::default()),
            _ => HeapState::Sum(ExactSum::default()),
        }
    }

    /// How many values are counted at the least.
    #[inline]
    fn capacity(&self) -> usize {
        match self.aggregate.kind {
            AggregateKind::Heavy(HeavyHitters::Top(k)) => MIN_HITTERS.max(10 * k),
            AggregateKind::Heavy(HeavyHitters::Share(share)) => MIN_HITTERS.max((10.0 / share) as usize),
            AggregateKind::Heavy(HeavyHitters::Mode) => MIN_HITTERS,
            _ => usize::MAX,
        }
    }

    /// Adds a row whose first argument is not NULL.
    #[inline]
    pub fn add(&self, summary: &mut HeapState, arguments: &[&Column], row: usize, weight: u64) {
        let (first, kind) = (arguments[0], self.aggregate.kind);
        let count = || arguments.get(1).map_or(1, |own| own.words[row].max(0) as u64).saturating_mul(weight);
        match summary {
            // A row kept with chance 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
            HeapState::Sum(sum) if matches!(kind, AggregateKind::Margin(_)) => {
                sum.add(first.number(row).powi(2).min(f64::MAX), weight * (weight - 1));
            }
            HeapState::Sum(sum) => sum.add(word_to_float(first.words[row]), weight),
            HeapState::Best(best) => {
                self.offer(best, [first.cell(row), arguments.get(1).map_or(ScalarRef::Null, |value| value.cell(row))]);
            }
            HeapState::Moments(moments) if first.ty == Type::Float => moments.add_float(first.number(row), weight),
            HeapState::Moments(moments) => moments.add_integer(first.words[row], weight),
            HeapState::Counts(_) if count() == 0 => {}
            HeapState::Counts(counts) => {
                counts.add(first.cell(row), count());
                counts.prune(self.capacity());
            }
            HeapState::CountMin(_) | HeapState::Kmv(_) if first.ty == self.aggregate.result => {
                self.merge(summary, first.cell(row).bytes());
            }
            HeapState::CountMin(sketch) => sketch.add(first.cell_by_value(row), count()),
            HeapState::HyperLogLog(sketch) => sketch.add(hash::of_cell(self.hash_start, first.cell(row))),
            HeapState::Kmv(sketch) => sketch.add(hash::of_cell(self.hash_start, first.cell_by_value(row))),
        }
    }

    #[inline]
    fn offer(&self, best: &mut Vec<u8>, [key, value]: [ScalarRef; 2]) {
        let wants_greatest =
            matches!(self.aggregate.kind, AggregateKind::Max | AggregateKind::Pick { wants_greatest: true });
        let [best_key, best_value] = key_and_value(best);
        let order = if wants_greatest { best_key.cmp(&key) } else { key.cmp(&best_key) };
        if best.is_empty() || order.then(value.cmp(&best_value)).is_lt() {
            best.clear();
            key.write(best);
            value.write(best);
        }
    }

    fn counts_distinct(&self) -> bool {
        self.aggregate.kind == AggregateKind::Counted(CountsOutput::Distinct)
    }

    fn turn_to_sketch(&self, summary: &mut HeapState) {
        if let HeapState::Counts(counts) = summary {
            let mut sketch = HyperLogLog::default();
            counts.iter().for_each(|(value, _)| sketch.add(hash::of_cell(self.hash_start, value)));
            *summary = HeapState::HyperLogLog(sketch);
        }
    }

    /// Only exact counts of values can grow without bound.
    pub fn shrink(&self, summary: &mut HeapState) -> Quality {
        let (HeapState::Counts(counts), AggregateKind::Counted(reading)) = (&mut *summary, self.aggregate.kind) else {
            return Quality::Exact;
        };
        match reading {
            _ if counts.len() <= 2 * SHRUNK_VALUES => return Quality::Exact,
            CountsOutput::Distinct => self.turn_to_sketch(summary),
            CountsOutput::Percentile { .. } => counts.condense(SHRUNK_VALUES),
            _ => {
                counts.prune(SHRUNK_VALUES);
                counts.shrink_to_fit();
            }
        }
        if matches!(reading, CountsOutput::Sum | CountsOutput::Average) {
            Quality::LowerBound
        } else {
            Quality::Estimated
        }
    }

    /// A count of distinct values ends with whether it has become a sketch.
    pub fn write(&self, summary: &HeapState, out: &mut Vec<u8>) {
        summary.write(out);
        out.extend(self.counts_distinct().then_some(u8::from(matches!(summary, HeapState::HyperLogLog(_)))));
    }

    pub fn merge(&self, summary: &mut HeapState, mut written: &[u8]) {
        let is_sketch = self.counts_distinct() && written.split_off_last() == Some(&1);
        if is_sketch {
            self.turn_to_sketch(summary);
        }
        match summary {
            HeapState::HyperLogLog(sketch) if self.counts_distinct() && !is_sketch => {
                let mut counts = Counts::default();
                counts.merge(written);
                counts.iter().for_each(|(value, _)| sketch.add(hash::of_cell(self.hash_start, value)));
            }
            HeapState::Sum(sum) => sum.merge(written),
            HeapState::Best(best) => self.offer(best, key_and_value(written)),
            HeapState::Moments(moments) => moments.merge(written),
            HeapState::Counts(counts) => {
                counts.merge(written);
                counts.prune(self.capacity());
            }
            HeapState::CountMin(sketch) => sketch.merge(written),
            HeapState::HyperLogLog(sketch) => sketch.merge(written),
            HeapState::Kmv(sketch) => sketch.merge(written),
        }
    }

    /// Appends the result for a group that has had `count` values.
    pub fn finish(&self, summary: Option<&HeapState>, count: u64, out: &mut Column) {
        let (kind, mut bytes) = (self.aggregate.kind, Vec::new());
        out.push(match (summary, kind) {
            (None, AggregateKind::Counted(CountsOutput::Distinct | CountsOutput::Entropy)) => ScalarRef::Word(0),
            (None, AggregateKind::Margin(_) | AggregateKind::HyperLogLog) => ScalarRef::Word(0),
            (None, _) => ScalarRef::Null,
            (Some(HeapState::Sum(sum)), AggregateKind::Margin(_)) => {
                margin(sum.round()).map_or(ScalarRef::Null, ScalarRef::Word)
            }
            (Some(HeapState::Sum(sum)), AggregateKind::Average) => float(sum.round() / count as f64),
            (Some(HeapState::Sum(sum)), _) => float(sum.round()),
            (Some(HeapState::Best(best)), _) => key_and_value(best)[kind.arguments() - 1],
            (Some(HeapState::Moments(moments)), AggregateKind::Moment(moment)) => float(describe(moments, moment)),
            (Some(HeapState::Counts(counts)), AggregateKind::Counted(reading)) => self.read(counts, reading),
            (Some(HeapState::Counts(counts)), AggregateKind::Heavy(HeavyHitters::Mode)) => {
                self.read(counts, CountsOutput::Mode)
            }
            (Some(HeapState::Counts(counts)), AggregateKind::Heavy(hitters)) => {
                bytes = self.list(counts, hitters).into_bytes();
                ScalarRef::Long(&bytes)
            }
            (Some(HeapState::HyperLogLog(sketch)), _) => ScalarRef::Word(sketch.estimate() as i64),
            (Some(sketch), _) => {
                sketch.write(&mut bytes);
                ScalarRef::Long(&bytes)
            }
        });
    }

    fn read<'a>(&self, counts: &'a Counts, reading: CountsOutput) -> ScalarRef<'a> {
        let Aggregate { argument, result, .. } = self.aggregate;
        let number = |word: i64| if argument == Type::Float { word_to_float(word) } else { word as f64 };
        let words = || counts.iter().filter_map(|(value, _)| value.word());
        match reading {
            CountsOutput::Distinct => ScalarRef::Word(counts.len() as i64),
            CountsOutput::Entropy => float(counts.entropy()),
            CountsOutput::Mode => counts
                .iter()
                .min_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)))
                .map_or(ScalarRef::Null, |(value, _)| value),
            CountsOutput::Sum | CountsOutput::Average if argument == Type::Float => {
                let mut sum = ExactSum::default();
                words().for_each(|word| sum.add(word_to_float(word), 1));
                float(sum.round() / if reading == CountsOutput::Average { counts.len() as f64 } else { 1.0 })
            }
            CountsOutput::Sum | CountsOutput::Average => {
                let count = if reading == CountsOutput::Average { counts.len() as u64 } else { 1 };
                quotient(words().map(i128::from).sum(), count, result).map_or(ScalarRef::Null, ScalarRef::Word)
            }
            CountsOutput::Percentile { fraction, interpolates: false, descends } => {
                // Counting from the top keeps 0.7 of 10 from being taken for a little over 7.
                let above = (counts.total as f64 - fraction * counts.total as f64) as u64;
                let place = counts.total.saturating_sub(above).saturating_sub(1);
                counts.ranked([if descends { counts.total.saturating_sub(place + 1) } else { place }])[0]
            }
            CountsOutput::Percentile { fraction, descends, .. } => {
                let place = if descends { 1.0 - fraction } else { fraction } * counts.total.saturating_sub(1) as f64;
                let [ScalarRef::Word(low), ScalarRef::Word(high)] = counts.ranked([place as u64, place.ceil() as u64])
                else {
                    return ScalarRef::Null;
                };
                if result == Type::Float {
                    float(number(low) + (number(high) - number(low)) * place.fract())
                } else {
                    ScalarRef::Word(low.saturating_add_unsigned((high.abs_diff(low) as f64 * place.fract()) as u64))
                }
            }
        }
    }

    fn list(&self, counts: &Counts, hitters: HeavyHitters) -> String {
        let mut commonest = counts.commonest();
        if let HeavyHitters::Share(share) = hitters {
            // Each pruning took as much from every count, and there were more than `capacity` of them.
            let kept = commonest.iter().fold(0u64, |sum, (_, count)| sum.saturating_add(*count));
            let error = counts.total.saturating_sub(kept) / self.capacity() as u64;
            commonest.retain(|(_, count)| count.saturating_add(error) as f64 >= share * counts.total as f64);
        } else if let HeavyHitters::Top(k) = hitters {
            commonest.truncate(k);
        }
        commonest.iter().fold(String::new(), |mut text, (value, count)| {
            let comma = if text.is_empty() { "" } else { ", " };
            let _ = write!(text, "{comma}{}={count}", value.display(self.aggregate.argument));
            text
        })
    }
}

/// A sum of words over a count, as a float or as a word that is whole.
#[inline]
pub fn quotient(sum: i128, count: u64, result: Type) -> Option<i64> {
    match (result, count) {
        (Type::Float, _) => float_to_word(sum as f64 / count as f64),
        (_, 1) => sum.try_into().ok(),
        _ => sum.checked_div(count.into())?.try_into().ok(),
    }
}

/// Where there are too few values, a division by zero leaves no number.
fn describe(moments: &Moments, moment: Moment) -> f64 {
    let [n, variance, skewness, kurtosis] = moments.describe();
    let variance = |is_sample: bool| if is_sample { variance * n / (n - 1.0) } else { variance };
    match moment {
        Moment::Variance { is_sample } => variance(is_sample),
        Moment::Deviation { is_sample } => variance(is_sample).sqrt(),
        Moment::Skewness => skewness * (n * (n - 1.0)).sqrt() / (n - 2.0),
        Moment::Kurtosis { is_sample: true } => {
            ((n + 1.0) * (kurtosis - 3.0) + 6.0) * (n - 1.0) / ((n - 2.0) * (n - 3.0))
        }
        Moment::Kurtosis { is_sample: false } => kurtosis - 3.0,
    }
}
