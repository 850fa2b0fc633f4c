//! The input clock, which measures how far an input has advanced in packet time.
//!
//! The clock is the running maximum of the smaller of each two consecutive packet times. It therefore takes two
//! packets in a row to move the clock, and a single timestamp from the far future cannot close every open window:
//!
//! ```text
//! packet time   10   11   9999   12   13
//! input clock    -   10     11   12   12
//! ```
//!
//! The *arrival watermark* is the input clock minus `--lateness`. A packet is late if its window ends at or before the
//! arrival watermark at which the packet arrived.

use crate::packet::Frame;
use crate::types::time::{END, START};

/// The input clock of one file or socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputClock {
    /// The value of the clock, which never decreases.
    pub now: i64,
    /// The time of the most recent packet, which counts once the next packet confirms it.
    previous: i64,
    /// Packets cannot advance the clock beyond this time. In a series of files, this is the start of the next file, which
    /// is certain to have packets of that time.
    pub limit: i64,
}

impl InputClock {
    /// The clock before any packet.
    pub const INITIAL: InputClock = InputClock { now: START, previous: START, limit: END };

    /// Advances the clock over one packet.
    #[inline(always)]
    pub fn observe(&mut self, time: i64) {
        self.now = self.now.max(self.previous.min(time).min(self.limit));
        self.previous = time;
    }

    /// Advances the clock over a sequence of packets, with the same result as observing each packet in turn.
    pub fn observe_extent(&mut self, extent: &TimeExtent) {
        if !extent.is_empty() {
            self.observe(extent.first);
            self.now = self.now.max(extent.clock.now.min(self.limit));
            self.previous = extent.clock.previous;
        }
    }

    /// Returns the time at which the input ends if no more packets arrive. The last packet counts without confirmation.
    pub fn end_time(self) -> i64 {
        self.now.max(self.previous)
    }

    /// Returns the arrival watermark: every window that ends by this time is closed to further packets.
    #[inline(always)]
    pub fn arrival_watermark(self, lateness_ns: i64) -> i64 {
        self.now.saturating_sub(lateness_ns)
    }
}

/// Replaces `ordinals` with one ordinal for each frame, by which the packets of several inputs can be merged.
///
/// A frame's ordinal is its time, raised as far as needed to keep the ordinals of this input strictly increasing. For
/// example, the times 10, 10, 9, 15 become 10, 11, 12, 15. `next_ordinal` is the lowest ordinal that is still unused,
/// and carries over from one call to the next.
pub fn ordinals_by_time(frames: &[Frame], lateness_ns: i64, next_ordinal: &mut i64, ordinals: &mut Vec<i64>) {
    ordinals.clear();
    for (index, frame) in frames.iter().enumerate() {
        // The time of a frame that is far ahead of its successor is ignored, as it would raise every later ordinal.
        let is_outlier = frames.get(index + 1).is_some_and(|next| next.time < frame.time.saturating_sub(lateness_ns));
        let ordinal = if is_outlier { *next_ordinal } else { frame.time.max(*next_ordinal) };
        ordinals.push(ordinal);
        *next_ordinal = ordinal + 1;
    }
}

/// A summary of the times in a sequence of packets, which is enough to advance any [`InputClock`] over the sequence.
///
/// Workers can therefore summarise their chunks of a file in parallel, and apply the summaries in order afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeExtent {
    /// The time of the first packet in input order.
    first: i64,
    /// The minimum packet time, or [`END`] if there are no packets.
    pub earliest: i64,
    /// The maximum packet time, or [`START`] if there are no packets.
    pub latest: i64,
    /// The state of a new clock that has observed only these packets.
    clock: InputClock,
}

impl TimeExtent {
    pub fn from_frames(frames: &[Frame]) -> TimeExtent {
        let first = frames.first().map_or(START, |frame| frame.time);
        // Frames are usually in order of time, and then the two ends of the list determine the result.
        if let [.., second_last, last] = frames
            && frames.is_sorted_by_key(|frame| frame.time)
        {
            let clock = InputClock { now: second_last.time, previous: last.time, limit: END };
            return TimeExtent { first, earliest: first, latest: last.time, clock };
        }
        let mut extent = TimeExtent { first, earliest: END, latest: START, clock: InputClock::INITIAL };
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

    /// Returns the extent of these packets followed by the packets of `next`.
    pub fn followed_by(mut self, next: &TimeExtent) -> TimeExtent {
        if self.is_empty() {
            return *next;
        }
        self.clock.observe_extent(next);
        TimeExtent { earliest: self.earliest.min(next.earliest), latest: self.latest.max(next.latest), ..self }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn extent_of_times(times: &[i64]) -> TimeExtent {
        let frames: Vec<Frame> = times.iter().map(|&time| Frame::stub_at(time)).collect();
        TimeExtent::from_frames(&frames)
    }

    #[test]
    fn single_outlier_does_not_move_the_clock() {
        let mut clock = InputClock::INITIAL;
        clock.observe_extent(&extent_of_times(&[10, 11, 9_999, 12, 13]));
        assert_eq!(clock.now, 12);
    }

    proptest! {
        #[test]
        fn combined_extents_equal_the_extent_of_all_packets(
            sequences in prop::collection::vec(prop::collection::vec(0..50i64, 0..4), 0..5),
        ) {
            let mut combined = extent_of_times(&[]);
            for times in &sequences {
                combined = combined.followed_by(&extent_of_times(times));
            }
            prop_assert_eq!(combined, extent_of_times(&sequences.concat()));
        }
    }
}
