//! The state of one aggregate, for all groups: update it, write it as a partial, merge one, finish.
//!
//! Every state starts as zeros and merges in any order. A group's first word counts its rows, so an
//! accumulator's own first word counts only its NULL arguments, and a batch with none never touches it.

use super::heap_state::{AggregateSpec, StateArena, margin, quotient};
use crate::exec::hash_table::Hits;
use crate::sql::physical::{Aggregate, AggregateKind};
use crate::types::arithmetic::Arithmetic;
use crate::types::{Column, Quality, ScalarRef, Type, float_to_word};

/// What follows the count of NULLs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// Nothing, and no count of NULLs either. Nor has any other form, if its argument is never NULL.
    Rows,
    Count,
    /// 128 bits, so that overflow is judged only at the end.
    Sum,
    /// Of numbers with no sign, 64 bits that stop at their most.
    NaturalSum,
    /// How many rows came, whatever their weights.
    Kept,
    /// What sampling has added to the variance of a sum of integers, in 128 bits that stop at their most.
    Variance,
    /// Words that are folded into one, each first exclusive-ored with `flip` so that 0 changes nothing.
    Folded {
        fold: Fold,
        flip: u64,
    },
    /// The number of an entry in an [`StateArena`].
    Summary,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fold {
    Greatest,
    Or,
    Xor,
}

pub struct Accumulator {
    recipe: AggregateSpec,
    form: Form,
    /// Where its words begin in a group's state, and its columns among a partial's states.
    offset: usize,
    /// Where they begin after any count of NULLs.
    at: usize,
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

#[inline(always)]
fn add_saturating(words: &mut [u64; 2], term: i128) {
    add_wide(words, term.min(i128::MAX - wide(*words)));
}

impl Fold {
    #[inline(always)]
    fn each(self, hits: &mut Hits, at: usize, word: impl Fn(usize) -> u64) {
        match self {
            Fold::Greatest => hits.each(at, |row, [all]| *all = word(row).max(*all)),
            Fold::Or => hits.each(at, |row, [all]| *all |= word(row)),
            Fold::Xor => hits.each(at, |row, [all]| *all ^= word(row)),
        }
    }
}

impl Accumulator {
    pub fn new(aggregate: Aggregate, offset: usize, hash_start: u64) -> Accumulator {
        use AggregateKind::{Average, Bits, Count, Kept, Margin, Max, Min, Rows, Sum};
        let is_word = !aggregate.argument.may_be_long();
        let form = match aggregate.kind {
            Rows => Form::Rows,
            Count => Form::Count,
            Kept => Form::Kept,
            Margin(_) if aggregate.argument != Type::Float => Form::Variance,
            Sum | Average if aggregate.is_natural => Form::NaturalSum,
            Sum | Average if aggregate.argument != Type::Float => Form::Sum,
            Min if is_word => Form::Folded { fold: Fold::Greatest, flip: i64::MAX as u64 },
            Max if is_word => Form::Folded { fold: Fold::Greatest, flip: i64::MIN as u64 },
            Bits(Arithmetic::And) => Form::Folded { fold: Fold::Or, flip: u64::MAX },
            Bits(Arithmetic::Or) => Form::Folded { fold: Fold::Or, flip: 0 },
            Bits(_) => Form::Folded { fold: Fold::Xor, flip: 0 },
            _ => Form::Summary,
        };
        let at =
            offset + usize::from(!matches!(form, Form::Rows | Form::Kept | Form::Variance) && !aggregate.is_natural);
        Accumulator { recipe: AggregateSpec { aggregate, hash_start }, form, offset, at }
    }

    pub fn aggregate(&self) -> &Aggregate {
        &self.recipe.aggregate
    }

    fn counts_nulls(&self) -> bool {
        self.at > self.offset
    }

    pub fn columns(&self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.partial_types().len()
    }

    /// The types of its partial's columns, one for each word of state.
    pub fn partial_types(&self) -> &'static [Type] {
        let with_nulls: &[Type] = match self.form {
            Form::Rows | Form::Count => &[Type::Integer],
            Form::Sum | Form::Variance => &[Type::Integer; 3],
            Form::NaturalSum | Form::Kept | Form::Folded { .. } => &[Type::Integer; 2],
            Form::Summary => &[Type::Integer, Type::String],
        };
        &with_nulls[usize::from(!self.counts_nulls())..]
    }

    pub fn update(&self, hits: &mut Hits, arguments: &[&Column], weight: u64, overflow: &mut StateArena) {
        if self.form == Form::Kept {
            return hits.each(self.at, |_, [kept]| *kept += 1);
        }
        let Some(first) = arguments.first() else { return };
        let (values, at, recipe) = (&first.words[..], self.at, &self.recipe);
        if first.has_nulls() && self.counts_nulls() {
            hits.each(self.offset, |row, [nulls]| *nulls += u64::from(first.nulls[row]) * weight);
        }
        match self.form {
            Form::Rows | Form::Count | Form::Kept => {}
            Form::Variance | Form::Summary
                if weight == 1 && matches!(recipe.aggregate.kind, AggregateKind::Margin(_)) => {}
            Form::Variance => hits.each(at, |row, sum| {
                add_saturating(
                    sum,
                    i128::from(values[row]).pow(2).saturating_mul(i128::from(weight) * i128::from(weight - 1)),
                )
            }),
            Form::Sum => hits.each(at, |row, sum| add_wide(sum, i128::from(values[row]) * i128::from(weight as i64))),
            Form::NaturalSum => {
                hits.each(at, |row, [sum]| *sum = sum.saturating_add((values[row] as u64).saturating_mul(weight)))
            }
            Form::Folded { fold, flip } => {
                fold.each(hits, at, |row| if first.is_null(row) { 0 } else { values[row] as u64 ^ flip })
            }
            Form::Summary => hits.each(at, |row, [entry]| {
                if !first.is_null(row) {
                    overflow.change(entry, recipe, |summary| recipe.add(summary, arguments, row, weight));
                }
            }),
        }
    }

    /// Merges partials, given the columns of all their states.
    pub fn merge(&self, hits: &mut Hits, partials: &[&Column], overflow: &mut StateArena) {
        let (at, recipe) = (self.at, &self.recipe);
        let word = |column: usize, row: usize| partials[column].words[row] as u64;
        if self.counts_nulls() {
            hits.each(self.offset, |row, [nulls]| *nulls += word(self.offset, row));
        }
        match self.form {
            Form::Rows | Form::Count => {}
            Form::Sum => hits.each(at, |row, sum| add_wide(sum, wide([word(at, row), word(at + 1, row)]))),
            Form::Variance => hits.each(at, |row, sum| add_saturating(sum, wide([word(at, row), word(at + 1, row)]))),
            Form::NaturalSum | Form::Kept => hits.each(at, |row, [sum]| *sum = sum.saturating_add(word(at, row))),
            Form::Folded { fold, .. } => fold.each(hits, at, |row| word(at, row)),
            Form::Summary => hits.each(at, |row, [entry]| {
                if let ScalarRef::Long(written) = partials[at].cell(row) {
                    overflow.change(entry, recipe, |summary| recipe.merge(summary, written));
                }
            }),
        }
    }

    /// The word that a partial has folded its values into.
    pub fn folded(&self, partials: &[&Column], row: usize) -> i64 {
        partials[self.at].words[row] ^ if let Form::Folded { flip, .. } = self.form { flip as i64 } else { 0 }
    }

    /// A sum's or a maximum's value, as a measure of how heavy its group is.
    pub fn heft(&self, state: &[u64]) -> u64 {
        match self.form {
            Form::Sum => wide([state[self.at], state[self.at + 1]]).clamp(0, u64::MAX.into()) as u64,
            Form::Folded { flip, .. } => ((state[self.at] ^ flip) as i64).max(0) as u64,
            _ => state[self.at],
        }
    }

    /// Makes a group's state small and approximate, if it is large. Gives what that leaves of its result.
    pub fn shrink(&self, state: &[u64], overflow: &mut StateArena) -> Quality {
        let mut quality = Quality::Exact;
        if self.form == Form::Summary && state[self.at] != 0 {
            overflow.change(&mut { state[self.at] }, &self.recipe, |summary| quality = self.recipe.shrink(summary));
        }
        quality
    }

    /// Appends the given states to its own among the columns of a partial's states.
    pub fn write_partial(&self, words: &[u64], states: &[usize], overflow: &StateArena, partials: &mut [Column]) {
        let mut written = Vec::new();
        for (at, &ty) in (self.offset..).zip(self.partial_types()) {
            let (column, entries) = (&mut partials[at], states.iter().map(|state| words[state + at]));
            if ty == Type::Integer {
                column.extend(entries.map(|word| Some(word as i64)));
                continue;
            }
            for summary in entries.map(|entry| overflow.get(entry)) {
                written.clear();
                summary.inspect(|summary| self.recipe.write(summary, &mut written));
                column.push(summary.map_or(ScalarRef::Null, |_| ScalarRef::Long(&written)));
            }
        }
    }

    /// Appends the results of the given states.
    pub fn finish(&self, words: &[u64], states: &[usize], overflow: &StateArena, out: &mut Column) {
        let (Aggregate { kind, result, .. }, at) = (self.recipe.aggregate, self.at);
        let count = |state: &usize| words[*state] - if self.counts_nulls() { words[state + self.offset] } else { 0 };
        match self.form {
            Form::Rows | Form::Count => out.extend(states.iter().map(|state| count(state).try_into().ok())),
            Form::Sum | Form::NaturalSum => out.extend(states.iter().map(|state| {
                let (sum, count) = (
                    wide([words[state + at], if self.form == Form::Sum { words[state + at + 1] } else { 0 }]),
                    count(state),
                );
                quotient(sum, if kind == AggregateKind::Average { count } else { 1 }, result).filter(|_| count > 0)
            })),
            Form::Kept => {
                out.extend(states.iter().map(|state| float_to_word(words[state + at] as f64 / words[*state] as f64)))
            }
            Form::Variance => {
                out.extend(states.iter().map(|state| margin(wide([words[state + at], words[state + at + 1]]) as f64)))
            }
            Form::Folded { flip, .. } => {
                out.extend(states.iter().map(|state| (count(state) > 0).then(|| (words[state + at] ^ flip) as i64)))
            }
            Form::Summary => {
                states.iter().for_each(|state| self.recipe.finish(overflow.get(words[state + at]), count(state), out))
            }
        }
    }
}
