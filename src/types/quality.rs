//! How complete a row is, and the record of when packets were shed or lost.

use super::time::{END, Interval};

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Quality {
    Exact,
    /// Packets were sampled, and counts and sums are scaled to match; or light keys were given up.
    Estimated,
    /// Packets were lost in a way that no scaling corrects.
    LowerBound,
}

impl Quality {
    pub fn name(self) -> &'static str {
        match self {
            Quality::Exact => "exact",
            Quality::Estimated => "estimated",
            Quality::LowerBound => "lower_bound",
        }
    }
}

/// What has been done to some rows' input. Of two grades, the worse in each respect holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Completeness {
    pub quality: Quality,
    /// One packet in so many was kept, at the worst moment.
    pub one_in: u32,
    /// Likewise of the keys, all of whose packets were then kept.
    pub keys_one_in: u32,
    /// Rows were left out on purpose and not by that hash, so a missing one means nothing.
    pub hides_rows: bool,
}

impl Completeness {
    pub const EXACT: Completeness =
        Completeness { quality: Quality::Exact, one_in: 1, keys_one_in: 1, hides_rows: false };

    pub fn of_packets(weight: u64) -> Completeness {
        Completeness { keys_one_in: 1, hides_rows: weight > 1, ..Completeness::of_keys(weight) }
    }

    pub fn of_keys(weight: u64) -> Completeness {
        let (quality, one_in) =
            (if weight > 1 { Quality::Estimated } else { Quality::Exact }, weight.try_into().unwrap_or(u32::MAX));
        Completeness { quality, one_in, keys_one_in: one_in, hides_rows: false }
    }

    pub fn worst(self, other: Completeness) -> Completeness {
        Completeness {
            quality: self.quality.max(other.quality),
            one_in: self.one_in.max(other.one_in),
            keys_one_in: self.keys_one_in.max(other.keys_one_in),
            hides_rows: self.hides_rows | other.hides_rows,
        }
    }
}

/// The rows that come to be during `times` are no better than `grade`.
///
/// `times` may be empty, and still grow into later windows: a late packet is known of only from
/// `from`, when its own window had ended at `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Loss {
    pub times: Interval,
    pub grade: Completeness,
}

impl Loss {
    /// One that covers both.
    pub fn spanning(self, other: Loss) -> Loss {
        let times = Interval { from: self.times.from.min(other.times.from), to: self.times.to.max(other.times.to) };
        Loss { times, grade: self.grade.worst(other.grade) }
    }

    /// Packets or rows are gone, and nothing can make up for them.
    pub fn of(times: Interval) -> Loss {
        Loss { times, grade: Completeness { quality: Quality::LowerBound, ..Completeness::EXACT } }
    }
}

/// A set of losses in which neighbours of one kind are joined.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Losses(Vec<Loss>);

impl Losses {
    pub const NONE: &Losses = &Losses(Vec::new());

    pub fn add(&mut self, loss: Loss) {
        // Losses arrive nearly in order, and a join that is missed costs only space.
        let absorbs = |old: &&mut Loss| {
            let (Interval { from, to }, is_as_bad) = (old.times, old.grade.worst(loss.grade) == old.grade);
            (old.grade == loss.grade && from <= loss.times.to && loss.times.from <= to)
                || (is_as_bad && from <= loss.times.from && loss.times.to <= to)
        };
        match self.0.iter_mut().rev().take(8).find(absorbs) {
            Some(Loss { times, .. }) => {
                *times = Interval { from: times.from.min(loss.times.from), to: times.to.max(loss.times.to) }
            }
            None => self.0.push(loss),
        }
    }

    /// The grade of the rows of the window that ends at `end`.
    pub fn grade_at(&self, end: i64) -> Completeness {
        self.grade_since(end.saturating_sub(1), end)
    }

    /// The grade of a row that draws on all the windows from `since` to the one that ends at `end`.
    pub fn grade_since(&self, since: i64, end: i64) -> Completeness {
        let spoiling = self.iter().filter(|loss| loss.times.from < end && since < loss.times.to);
        spoiling.fold(Completeness::EXACT, |grade, loss| grade.worst(loss.grade))
    }

    /// Drops what can touch no window that is still open, but for each loss that is in some way worse than all after it.
    pub fn forget_through(&mut self, watermark: i64) {
        let mut past: Vec<Loss> =
            self.0.extract_if(.., |loss| loss.times.from.max(loss.times.to) <= watermark).collect();
        past.sort_by_key(|loss| std::cmp::Reverse(loss.times.to));
        let mut later = Completeness::EXACT;
        // Once the clock has gone back, the old times must not spoil the new.
        past.retain(|loss| {
            let before = later;
            later = before.worst(loss.grade);
            later != before && watermark < END - 1
        });
        self.0.splice(..0, past.into_iter().rev());
    }

    pub fn iter(&self) -> impl Iterator<Item = Loss> + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
