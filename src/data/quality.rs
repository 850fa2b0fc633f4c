//! How complete a row is, and the record of when packets were shed or lost.

use super::time::{END, Interval};

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quality {
    Exact,
    /// Packets were sampled, and counts and sums are scaled to match.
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

/// The rows that come to be during `times` are no better than `quality`.
///
/// `times` may be empty, and still grow into later windows: a late packet is known of only from
/// `from`, when its own window had ended at `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub times: Interval,
    pub quality: Quality,
}

/// A set of losses in which neighbours of one kind are joined.
#[derive(Clone, Debug, Default)]
pub struct Losses(Vec<Loss>);

impl Losses {
    pub const NONE: &Losses = &Losses(Vec::new());

    pub fn add(&mut self, loss: Loss) {
        // Losses arrive nearly in order, and a join that is missed costs only space.
        let touches = |old: &&mut Loss| {
            old.quality == loss.quality && old.times.from <= loss.times.to && loss.times.from <= old.times.to
        };
        match self.0.iter_mut().rev().take(8).find(touches) {
            Some(Loss { times, .. }) => {
                *times = Interval { from: times.from.min(loss.times.from), to: times.to.max(loss.times.to) }
            }
            None => self.0.push(loss),
        }
    }

    /// The quality of the rows of the window that ends at `end`.
    pub fn quality_at(&self, end: i64) -> Quality {
        let spoiling = self.iter().filter(|loss| loss.times.from < end && end <= loss.times.to);
        spoiling.map(|loss| loss.quality).max().unwrap_or(Quality::Exact)
    }

    /// The quality of a row that draws on all the windows from `since` to the one that ends at `end`.
    pub fn quality_since(&self, since: i64, end: i64) -> Quality {
        let spoiling = self.iter().filter(|loss| loss.times.from < end && since < loss.times.to);
        spoiling.map(|loss| loss.quality).max().unwrap_or(Quality::Exact)
    }

    /// Drops what can touch no window that is still open, but for the latest loss of each kind.
    pub fn forget_through(&mut self, watermark: i64) {
        let is_past = |loss: &Loss| loss.times.from.max(loss.times.to) <= watermark;
        let latest = |quality| self.iter().filter(|l| l.quality == quality && is_past(l)).max_by_key(|l| l.times.to);
        // Once the clock has gone back, the old times must not spoil the new.
        let kept =
            [Quality::Estimated, Quality::LowerBound].map(|quality| latest(quality).filter(|_| watermark < END - 1));
        self.0.retain(|loss| !is_past(loss));
        self.0.splice(..0, kept.into_iter().flatten());
    }

    pub fn iter(&self) -> impl Iterator<Item = Loss> + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
