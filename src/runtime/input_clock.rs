//! The input clock: the running maximum of the smaller of each two consecutive packet times.
//!
//! One wild timestamp therefore does not move it.

use crate::packet::Frame;
use crate::types::time::{END, START};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputClock {
    pub now: i64,
    previous: i64,
}

impl InputClock {
    pub const NEW: InputClock = InputClock { now: START, previous: START };

    #[inline(always)]
    pub fn observe(&mut self, time: i64) {
        self.now = self.now.max(self.previous.min(time));
        self.previous = time;
    }

    /// Observes a whole run of packets at once.
    pub fn pass(&mut self, extent: &Extent) {
        if !extent.is_empty() {
            self.observe(extent.first);
            *self = InputClock { now: self.now.max(extent.clock.now), previous: extent.clock.previous };
        }
    }

    /// Where the input ends if no more comes.
    pub fn reached(self) -> i64 {
        self.now.max(self.previous)
    }

    /// The time by which windows have ended.
    #[inline(always)]
    pub fn horizon(self, lateness_ns: i64) -> i64 {
        self.now.saturating_sub(lateness_ns)
    }
}

/// Ordinals by which the packets of several inputs merge: their times, raised as far as keeps each input in its own order.
pub fn ordinals_by_time(frames: &[Frame], lateness_ns: i64, next: &mut i64, ordinals: &mut Vec<i64>) {
    ordinals.clear();
    for (at, frame) in frames.iter().enumerate() {
        let is_wild = frames.get(at + 1).is_some_and(|after| after.time < frame.time.saturating_sub(lateness_ns));
        let own = if is_wild { *next } else { frame.time.max(*next) };
        ordinals.push(own);
        *next = own + 1;
    }
}

/// What a run of packets does to any clock, so that runs can be measured side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    first: i64,
    pub earliest: i64,
    pub latest: i64,
    /// A new clock after just these packets.
    clock: InputClock,
}

impl Extent {
    pub fn of(frames: &[Frame]) -> Extent {
        let first = frames.first().map_or(START, |frame| frame.time);
        if let [.., before, last] = frames
            && frames.is_sorted_by_key(|frame| frame.time)
        {
            return Extent {
                first,
                earliest: first,
                latest: last.time,
                clock: InputClock { now: before.time, previous: last.time },
            };
        }
        let mut extent = Extent { first, earliest: END, latest: START, clock: InputClock::NEW };
        for frame in frames {
            extent.earliest = extent.earliest.min(frame.time);
            extent.latest = extent.latest.max(frame.time);
            extent.clock.observe(frame.time);
        }
        extent
    }

    pub fn is_empty(&self) -> bool {
        self.earliest > self.latest
    }

    /// This run followed by another.
    pub fn then(mut self, next: &Extent) -> Extent {
        if self.is_empty() {
            return *next;
        }
        self.clock.pass(next);
        Extent { earliest: self.earliest.min(next.earliest), latest: self.latest.max(next.latest), ..self }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn frames(times: &[i64]) -> Vec<Frame> {
        times.iter().map(|&time| Frame::at(time)).collect()
    }

    #[test]
    fn one_wild_time_does_not_move_it() {
        let mut clock = InputClock::NEW;
        clock.pass(&Extent::of(&frames(&[10, 11, 9_999, 12, 13])));
        assert_eq!(clock.now, 12);
    }

    proptest! {
        #[test]
        fn runs_join_as_their_packets_do(runs in prop::collection::vec(prop::collection::vec(0..50i64, 0..4), 0..5)) {
            let joined = runs.iter().fold(Extent::of(&[]), |extent, run| extent.then(&Extent::of(&frames(run))));
            prop_assert_eq!(joined, Extent::of(&frames(&runs.concat())));
        }
    }
}
