//! A set of times, as sorted intervals that neither overlap nor touch.

use serde::{Deserialize, Serialize};

use crate::types::time::Interval;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IntervalSet(Vec<Interval>);

impl IntervalSet {
    pub fn insert(&mut self, mut times: Interval) {
        if times.is_empty() {
            return;
        }
        let first = self.0.partition_point(|interval| interval.to < times.from);
        let end = self.0.partition_point(|interval| interval.from <= times.to).max(first);
        times = self.0.drain(first..end).fold(times, Interval::hull);
        self.0.insert(first, times);
    }

    pub fn remove(&mut self, times: Interval) {
        if times.is_empty() {
            return;
        }
        let outside = |interval: Interval| {
            [
                Interval { to: interval.to.min(times.from), ..interval },
                Interval { from: interval.from.max(times.to), ..interval },
            ]
        };
        self.0 = self.iter().flat_map(outside).filter(|part| !part.is_empty()).collect();
    }

    pub fn iter(&self) -> impl Iterator<Item = Interval> + '_ {
        self.0.iter().copied()
    }

    /// Returns the interval from the earliest time to the latest.
    pub fn hull(&self) -> Option<Interval> {
        Some(self.0.first()?.hull(*self.0.last()?))
    }

    /// Returns how many nanoseconds of `times` are in the set.
    pub fn overlap_ns(&self, times: Interval) -> i64 {
        self.iter().map(|interval| interval.intersection(times).length_ns()).fold(0, i64::saturating_add)
    }

    /// Returns the intervals between those of the set.
    pub fn holes(&self) -> impl Iterator<Item = Interval> + '_ {
        self.0.windows(2).map(|pair| Interval { from: pair[0].to, to: pair[1].from })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_list_of_flags(steps in prop::collection::vec((any::<bool>(), 0..30i64, 0..30i64), 0..20)) {
            let (mut set, mut flags) = (IntervalSet::default(), [false; 30]);
            for (inserts, from, to) in steps {
                if inserts { set.insert(Interval { from, to }) } else { set.remove(Interval { from, to }) }
                (from..to).for_each(|time| flags[time as usize] = inserts);
            }
            for (time, flag) in (0..).zip(flags) {
                prop_assert_eq!(set.overlap_ns(Interval { from: time, to: time + 1 }), i64::from(flag));
            }
            prop_assert!(set.holes().all(|hole| !hole.is_empty()));
        }
    }
}
