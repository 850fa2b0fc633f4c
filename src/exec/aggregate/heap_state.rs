//! The states of aggregates that are too large for a table's slots, and the place beside it where they live.

use std::fmt::Write;

use crate::sketch::{CountMin, Counts, ExactSum, HyperLogLog, Kmv, Moments};
use crate::sql::physical::{Aggregate, AggregateKind, Hitters, Moment, Reading};
use crate::types::{Cell, Column, Quality, Type, float_to_word, hash, word_to_float};

/// The normal distribution's 97.5th percentile.
const Z_95: f64 = 1.959_963_984_540_054;
const MIN_HITTERS: usize = 1024;
/// When memory is short, a group keeps the counts of about this many values.
const SHRUNK_VALUES: usize = 1024;

// @rename Summary HeapState
pub enum Summary {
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
// @rename Recipe AggregateSpec
pub struct Recipe {
    pub aggregate: Aggregate,
    pub hash_start: u64,
}

/// The summaries of one table or group. A word of state has an entry's number, from 1.
#[derive(Default)]
// @rename Overflow StateArena
pub struct Overflow {
    summaries: Vec<Summary>,
    /// What the entries hold beyond their own size.
    held_bytes: usize,
}

impl Overflow {
    pub fn bytes(&self) -> usize {
        self.summaries.capacity() * size_of::<Summary>() + self.held_bytes
    }

    pub fn get(&self, entry: u64) -> Option<&Summary> {
        self.summaries.get((entry as usize).checked_sub(1)?)
    }

    #[inline]
    pub fn change(&mut self, entry: &mut u64, recipe: &Recipe, change: impl FnOnce(&mut Summary)) {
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

impl Summary {
    #[inline]
    fn bytes(&self) -> usize {
        match self {
            Summary::Sum(sum) => sum.bytes(),
            Summary::Best(written) => written.capacity(),
            Summary::Moments(moments) => size_of::<Moments>() + moments.bytes(),
            Summary::Counts(counts) => size_of::<Counts>() + counts.bytes(),
            Summary::CountMin(sketch) => size_of::<CountMin>() + sketch.bytes(),
            Summary::HyperLogLog(sketch) => sketch.bytes(),
            Summary::Kmv(sketch) => sketch.bytes(),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Summary::Sum(sum) => sum.write(out),
            Summary::Best(written) => out.extend(written),
            Summary::Moments(moments) => moments.write(out),
            Summary::Counts(counts) => counts.write(out),
            Summary::CountMin(sketch) => sketch.write(out),
            Summary::HyperLogLog(sketch) => sketch.write(out),
            Summary::Kmv(sketch) => sketch.write(out),
        }
    }
}

fn key_and_value(written: &[u8]) -> [Cell<'_>; 2] {
    let mut cells = Cell::read_all(written);
    [(); 2].map(|()| cells.next().unwrap_or(Cell::Null))
}

fn float(x: f64) -> Cell<'static> {
    float_to_word(x).map_or(Cell::Null, Cell::Word)
}

/// Half the width of the 95% interval.
pub fn margin(variance: f64) -> Option<i64> {
    float_to_word(Z_95 * variance.sqrt())
}

impl Recipe {
    fn empty(&self) -> Summary {
        match self.aggregate.kind {
            AggregateKind::Min | AggregateKind::Max | AggregateKind::Pick { .. } => Summary::Best(Vec::new()),
            AggregateKind::Moment(moment) => Summary::Moments(Box::new(Moments::new(match moment {
                Moment::Variance { .. } | Moment::Deviation { .. } => 2,
                Moment::Skewness => 3,
                Moment::Kurtosis { .. } => 4,
            }))),
            AggregateKind::Counted(_) | AggregateKind::Heavy(_) => Summary::Counts(Box::default()),
            AggregateKind::CountMin => Summary::CountMin(Box::new(CountMin::new(self.hash_start))),
            AggregateKind::HyperLogLog => Summary::HyperLogLog(HyperLogLog::default()),
            AggregateKind::Kmv => Summary::Kmv(Kmv::default()),
            _ => Summary::Sum(ExactSum::default()),
        }
    }

    /// How many values are counted at the least.
    #[inline]
    fn capacity(&self) -> usize {
        match self.aggregate.kind {
            AggregateKind::Heavy(Hitters::Top(k)) => MIN_HITTERS.max(10 * k),
            AggregateKind::Heavy(Hitters::Share(share)) => MIN_HITTERS.max((10.0 / share) as usize),
            AggregateKind::Heavy(Hitters::Mode) => MIN_HITTERS,
            _ => usize::MAX,
        }
    }

    /// Adds a row whose first argument is not NULL.
    #[inline]
    pub fn add(&self, summary: &mut Summary, arguments: &[&Column], row: usize, weight: u64) {
        let (first, kind) = (arguments[0], self.aggregate.kind);
        let count = || arguments.get(1).map_or(1, |own| own.words[row].max(0) as u64).saturating_mul(weight);
        match summary {
            // A row kept with chance 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
            Summary::Sum(sum) if matches!(kind, AggregateKind::Margin(_)) => {
                sum.add(first.number(row).powi(2).min(f64::MAX), weight * (weight - 1));
            }
            Summary::Sum(sum) => sum.add(word_to_float(first.words[row]), weight),
            Summary::Best(best) => {
                self.offer(best, [first.cell(row), arguments.get(1).map_or(Cell::Null, |value| value.cell(row))]);
            }
            Summary::Moments(moments) if first.ty == Type::Float => moments.add_float(first.number(row), weight),
            Summary::Moments(moments) => moments.add_integer(first.words[row], weight),
            Summary::Counts(_) if count() == 0 => {}
            Summary::Counts(counts) => {
                counts.add(first.cell(row), count());
                counts.prune(self.capacity());
            }
            Summary::CountMin(_) | Summary::Kmv(_) if first.ty == self.aggregate.result => {
                self.merge(summary, first.cell(row).bytes());
            }
            Summary::CountMin(sketch) => sketch.add(first.cell_by_value(row), count()),
            Summary::HyperLogLog(sketch) => sketch.add(hash::of_cell(self.hash_start, first.cell(row))),
            Summary::Kmv(sketch) => sketch.add(hash::of_cell(self.hash_start, first.cell_by_value(row))),
        }
    }

    #[inline]
    fn offer(&self, best: &mut Vec<u8>, [key, value]: [Cell; 2]) {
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
        self.aggregate.kind == AggregateKind::Counted(Reading::Distinct)
    }

    fn turn_to_sketch(&self, summary: &mut Summary) {
        if let Summary::Counts(counts) = summary {
            let mut sketch = HyperLogLog::default();
            counts.iter().for_each(|(value, _)| sketch.add(hash::of_cell(self.hash_start, value)));
            *summary = Summary::HyperLogLog(sketch);
        }
    }

    /// Only exact counts of values can grow without bound.
    pub fn shrink(&self, summary: &mut Summary) -> Quality {
        let (Summary::Counts(counts), AggregateKind::Counted(reading)) = (&mut *summary, self.aggregate.kind) else {
            return Quality::Exact;
        };
        match reading {
            _ if counts.len() <= 2 * SHRUNK_VALUES => return Quality::Exact,
            Reading::Distinct => self.turn_to_sketch(summary),
            Reading::Percentile { .. } => counts.condense(SHRUNK_VALUES),
            _ => {
                counts.prune(SHRUNK_VALUES);
                counts.shrink_to_fit();
            }
        }
        if matches!(reading, Reading::Sum | Reading::Average) { Quality::LowerBound } else { Quality::Estimated }
    }

    /// A count of distinct values ends with whether it has become a sketch.
    pub fn write(&self, summary: &Summary, out: &mut Vec<u8>) {
        summary.write(out);
        out.extend(self.counts_distinct().then_some(u8::from(matches!(summary, Summary::HyperLogLog(_)))));
    }

    pub fn merge(&self, summary: &mut Summary, mut written: &[u8]) {
        let is_sketch = self.counts_distinct() && written.split_off_last() == Some(&1);
        if is_sketch {
            self.turn_to_sketch(summary);
        }
        match summary {
            Summary::HyperLogLog(sketch) if self.counts_distinct() && !is_sketch => {
                let mut counts = Counts::default();
                counts.merge(written);
                counts.iter().for_each(|(value, _)| sketch.add(hash::of_cell(self.hash_start, value)));
            }
            Summary::Sum(sum) => sum.merge(written),
            Summary::Best(best) => self.offer(best, key_and_value(written)),
            Summary::Moments(moments) => moments.merge(written),
            Summary::Counts(counts) => {
                counts.merge(written);
                counts.prune(self.capacity());
            }
            Summary::CountMin(sketch) => sketch.merge(written),
            Summary::HyperLogLog(sketch) => sketch.merge(written),
            Summary::Kmv(sketch) => sketch.merge(written),
        }
    }

    /// Appends the result for a group that has had `count` values.
    pub fn finish(&self, summary: Option<&Summary>, count: u64, out: &mut Column) {
        let (kind, mut bytes) = (self.aggregate.kind, Vec::new());
        out.push(match (summary, kind) {
            (None, AggregateKind::Counted(Reading::Distinct | Reading::Entropy)) => Cell::Word(0),
            (None, AggregateKind::Margin(_) | AggregateKind::HyperLogLog) => Cell::Word(0),
            (None, _) => Cell::Null,
            (Some(Summary::Sum(sum)), AggregateKind::Margin(_)) => margin(sum.round()).map_or(Cell::Null, Cell::Word),
            (Some(Summary::Sum(sum)), AggregateKind::Average) => float(sum.round() / count as f64),
            (Some(Summary::Sum(sum)), _) => float(sum.round()),
            (Some(Summary::Best(best)), _) => key_and_value(best)[kind.arguments() - 1],
            (Some(Summary::Moments(moments)), AggregateKind::Moment(moment)) => float(describe(moments, moment)),
            (Some(Summary::Counts(counts)), AggregateKind::Counted(reading)) => self.read(counts, reading),
            (Some(Summary::Counts(counts)), AggregateKind::Heavy(Hitters::Mode)) => self.read(counts, Reading::Mode),
            (Some(Summary::Counts(counts)), AggregateKind::Heavy(hitters)) => {
                bytes = self.list(counts, hitters).into_bytes();
                Cell::Long(&bytes)
            }
            (Some(Summary::HyperLogLog(sketch)), _) => Cell::Word(sketch.estimate() as i64),
            (Some(sketch), _) => {
                sketch.write(&mut bytes);
                Cell::Long(&bytes)
            }
        });
    }

    fn read<'a>(&self, counts: &'a Counts, reading: Reading) -> Cell<'a> {
        let Aggregate { argument, result, .. } = self.aggregate;
        let number = |word: i64| if argument == Type::Float { word_to_float(word) } else { word as f64 };
        let words = || counts.iter().filter_map(|(value, _)| value.word());
        match reading {
            Reading::Distinct => Cell::Word(counts.len() as i64),
            Reading::Entropy => float(counts.entropy()),
            Reading::Mode => {
                counts.iter().min_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0))).map_or(Cell::Null, |(value, _)| value)
            }
            Reading::Sum | Reading::Average if argument == Type::Float => {
                let mut sum = ExactSum::default();
                words().for_each(|word| sum.add(word_to_float(word), 1));
                float(sum.round() / if reading == Reading::Average { counts.len() as f64 } else { 1.0 })
            }
            Reading::Sum | Reading::Average => {
                let count = if reading == Reading::Average { counts.len() as u64 } else { 1 };
                quotient(words().map(i128::from).sum(), count, result).map_or(Cell::Null, Cell::Word)
            }
            Reading::Percentile { fraction, interpolates: false, descends } => {
                // Counting from the top keeps 0.7 of 10 from being taken for a little over 7.
                let above = (counts.total as f64 - fraction * counts.total as f64) as u64;
                let place = counts.total.saturating_sub(above).saturating_sub(1);
                counts.ranked([if descends { counts.total.saturating_sub(place + 1) } else { place }])[0]
            }
            Reading::Percentile { fraction, descends, .. } => {
                let place = if descends { 1.0 - fraction } else { fraction } * counts.total.saturating_sub(1) as f64;
                let [Cell::Word(low), Cell::Word(high)] = counts.ranked([place as u64, place.ceil() as u64]) else {
                    return Cell::Null;
                };
                if result == Type::Float {
                    float(number(low) + (number(high) - number(low)) * place.fract())
                } else {
                    Cell::Word(low.saturating_add_unsigned((high.abs_diff(low) as f64 * place.fract()) as u64))
                }
            }
        }
    }

    fn list(&self, counts: &Counts, hitters: Hitters) -> String {
        let mut commonest = counts.commonest();
        if let Hitters::Share(share) = hitters {
            // Each pruning took as much from every count, and there were more than `capacity` of them.
            let kept = commonest.iter().fold(0u64, |sum, (_, count)| sum.saturating_add(*count));
            let error = counts.total.saturating_sub(kept) / self.capacity() as u64;
            commonest.retain(|(_, count)| count.saturating_add(error) as f64 >= share * counts.total as f64);
        } else if let Hitters::Top(k) = hitters {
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
