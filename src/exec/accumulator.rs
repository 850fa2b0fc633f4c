//! The state of one aggregate, for all groups: update it, write it as a partial, merge one, finish.
//!
//! Every state starts as zeros and merges in any order. The table counts each group's rows, so an
//! accumulator's first word counts only its NULL arguments, and a batch with none never touches it.

use super::exact_sum::ExactSum;
use super::table::Hits;
use crate::data::{Cell, Column, Type, Value, float_to_word, word_to_float};
use crate::plan::{Aggregate, AggregateKind};

/// The normal distribution's 97.5th percentile.
const Z_95: f64 = 1.959_963_984_540_054;

/// What follows the count of NULLs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing, and no count of NULLs either.
    Rows,
    Count,
    /// 128 bits, so that overflow is judged only at the end.
    Sum,
    /// A word, exclusive-ored with this so that the wanted value is the greatest and 0 the least.
    Extreme(u64),
    /// The number of an entry in [`Overflow::sums`], from 1.
    FloatSum,
    /// The number of an entry in [`Overflow::values`], from 1.
    LongExtreme,
}

/// The states of one table that are too large for its slots.
#[derive(Default)]
pub struct Overflow {
    sums: Vec<ExactSum>,
    values: Vec<Value>,
    /// What the entries hold beyond their own size.
    held_bytes: usize,
}

impl Overflow {
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.sums) + size_of_val(&*self.values) + self.held_bytes
    }

    fn change_sum(&mut self, entry: &mut u64, change: impl FnOnce(&mut ExactSum)) {
        if *entry == 0 {
            self.sums.push(ExactSum::default());
            *entry = self.sums.len() as u64;
        }
        let sum = &mut self.sums[*entry as usize - 1];
        self.held_bytes -= sum.bytes();
        change(sum);
        self.held_bytes += sum.bytes();
    }

    fn sum(&self, entry: u64) -> Option<&ExactSum> {
        self.sums.get((entry as usize).checked_sub(1)?)
    }

    fn value(&self, entry: u64) -> Cell<'_> {
        (entry as usize).checked_sub(1).map_or(Cell::Null, |at| self.values[at].cell())
    }

    fn offer(&mut self, entry: &mut u64, ty: Type, offered: Cell, wants_greatest: bool) {
        let length = |cell: Cell| if let Cell::Long(bytes) = cell { bytes.len() } else { 0 };
        let kept = self.value(*entry);
        if offered == Cell::Null || offered == kept || (kept != Cell::Null && (offered > kept) != wants_greatest) {
            return;
        }
        self.held_bytes = self.held_bytes - length(kept) + length(offered);
        if *entry == 0 {
            self.values.push(Value::new(ty, offered));
            *entry = self.values.len() as u64;
        } else {
            self.values[*entry as usize - 1] = Value::new(ty, offered);
        }
    }
}

pub struct Accumulator {
    aggregate: Aggregate,
    state: State,
    /// Where its words begin in a group's state, and its columns among a partial's states.
    pub offset: usize,
}

#[inline(always)]
fn wide(words: [u64; 2]) -> i128 {
    i128::from(words[1] as i64) << 64 | i128::from(words[0])
}

#[inline(always)]
fn add_wide(words: &mut [u64; 2], term: i128) {
    let sum = wide(*words).wrapping_add(term);
    *words = [sum as u64, (sum >> 64) as u64];
}

impl Accumulator {
    pub fn new(aggregate: Aggregate, offset: usize) -> Accumulator {
        use AggregateKind::{Average, Count, Margin, Max, Min, Rows, Sum};
        let state = match (aggregate.kind, aggregate.argument) {
            (Rows, _) => State::Rows,
            (Count, _) => State::Count,
            (Sum | Average, Type::Float) | (Margin, _) => State::FloatSum,
            (Sum | Average, _) => State::Sum,
            (Min | Max, ty) if ty.may_be_long() => State::LongExtreme,
            (Min, _) => State::Extreme(i64::MAX as u64),
            (Max, _) => State::Extreme(i64::MIN as u64),
        };
        Accumulator { aggregate, state, offset }
    }

    pub fn takes_argument(&self) -> bool {
        self.state != State::Rows
    }

    /// The types of its partial's columns, one for each word of state.
    pub fn partial_types(&self) -> Vec<Type> {
        match self.state {
            State::Rows => Vec::new(),
            State::Count => vec![Type::Integer],
            State::Sum => vec![Type::Integer; 3],
            State::Extreme(_) => vec![Type::Integer; 2],
            State::FloatSum => vec![Type::Integer, Type::String],
            State::LongExtreme => vec![Type::Integer, self.aggregate.argument],
        }
    }

    pub fn update(&self, hits: &mut Hits, argument: &Column, weight: u64, overflow: &mut Overflow) {
        let (values, at) = (&argument.words[..], self.offset + 1);
        if argument.has_nulls() {
            hits.each(self.offset, |row, [nulls]| *nulls += u64::from(argument.nulls[row]) * weight);
        }
        match self.state {
            State::Rows | State::Count => {}
            State::Sum => hits.each(at, |row, sum| add_wide(sum, i128::from(values[row]) * i128::from(weight as i64))),
            State::Extreme(flip) => hits.each(at, |row, [best]| {
                *best = (*best).max(if argument.is_null(row) { 0 } else { values[row] as u64 ^ flip });
            }),
            State::FloatSum if self.aggregate.kind != AggregateKind::Margin => {
                hits.each(at, |row, [entry]| {
                    overflow.change_sum(entry, |sum| sum.add(word_to_float(values[row]), weight))
                });
            }
            // A row kept with chance 1/w adds w(w-1)x² to an unbiased estimate of the sum's variance.
            State::FloatSum if weight > 1 => hits.each(at, |row, [entry]| {
                let x = if argument.ty == Type::Float { word_to_float(values[row]) } else { values[row] as f64 };
                overflow.change_sum(entry, |sum| sum.add((x * x).min(f64::MAX), weight * (weight - 1)));
            }),
            State::FloatSum => {}
            State::LongExtreme => self.offer_all(hits, argument, overflow),
        }
    }

    fn offer_all(&self, hits: &mut Hits, offers: &Column, overflow: &mut Overflow) {
        let wants_greatest = self.aggregate.kind == AggregateKind::Max;
        hits.each(self.offset + 1, |row, [entry]| overflow.offer(entry, offers.ty, offers.cell(row), wants_greatest));
    }

    /// Merges partials, given the columns of all their states.
    pub fn merge(&self, hits: &mut Hits, partials: &[&Column], overflow: &mut Overflow) {
        let at = self.offset + 1;
        let word = |column: usize, row: usize| partials[column].words[row] as u64;
        if self.takes_argument() {
            hits.each(self.offset, |row, [nulls]| *nulls += word(self.offset, row));
        }
        match self.state {
            State::Rows | State::Count => {}
            State::Sum => hits.each(at, |row, sum| add_wide(sum, wide([word(at, row), word(at + 1, row)]))),
            State::Extreme(_) => hits.each(at, |row, [best]| *best = (*best).max(word(at, row))),
            State::FloatSum => hits.each(at, |row, [entry]| {
                if let Cell::Long(written) = partials[at].cell(row) {
                    overflow.change_sum(entry, |sum| sum.merge(written));
                }
            }),
            State::LongExtreme => self.offer_all(hits, partials[at], overflow),
        }
    }

    /// Writes the given states into its own among the columns of a partial's states.
    pub fn write_partial(&self, words: &[u64], states: &[usize], overflow: &Overflow, partials: &mut [Column]) {
        let mut written = Vec::new();
        for (at, ty) in (self.offset..).zip(self.partial_types()) {
            let (column, entries) = (&mut partials[at], states.iter().map(|state| words[state + at]));
            match self.state {
                _ if ty == Type::Integer => column.fill(ty, entries.map(|word| Some(word as i64))),
                State::LongExtreme => entries.for_each(|entry| column.push(overflow.value(entry))),
                _ => entries.for_each(|entry| {
                    written.clear();
                    overflow.sum(entry).inspect(|sum| sum.write(&mut written));
                    column.push(Cell::Long(&written));
                }),
            }
        }
    }

    pub fn result_type(&self) -> Type {
        self.aggregate.result().unwrap_or_default()
    }

    pub fn finish(&self, words: &[u64], states: &[usize], overflow: &Overflow, out: &mut Column) {
        let (ty, at, kind) = (self.result_type(), self.offset + 1, self.aggregate.kind);
        let count = |state: &usize| words[*state] - if self.takes_argument() { words[state + self.offset] } else { 0 };
        let nonempty =
            states.iter().map(|state| (count(state) > 0).then(|| (&words[state + at..], count(state) as f64)));
        let float_sum = |entry: u64| overflow.sum(entry).map_or(0.0, ExactSum::round);
        match self.state {
            State::Rows | State::Count => out.fill(ty, states.iter().map(|state| count(state).try_into().ok())),
            State::Sum => out.fill(
                ty,
                nonempty.map(|state| {
                    let (sum, count) = state.map(|(words, count)| (wide([words[0], words[1]]), count))?;
                    if kind == AggregateKind::Average { float_to_word(sum as f64 / count) } else { sum.try_into().ok() }
                }),
            ),
            State::Extreme(flip) => out.fill(ty, nonempty.map(|state| Some((state?.0[0] ^ flip) as i64))),
            State::FloatSum if kind == AggregateKind::Margin => {
                out.fill(ty, states.iter().map(|state| float_to_word(Z_95 * float_sum(words[state + at]).sqrt())));
            }
            State::FloatSum => out.fill(
                ty,
                nonempty.map(|state| {
                    let (words, count) = state?;
                    float_to_word(float_sum(words[0]) / if kind == AggregateKind::Average { count } else { 1.0 })
                }),
            ),
            State::LongExtreme => states.iter().for_each(|state| out.push(overflow.value(words[state + at]))),
        }
    }
}
