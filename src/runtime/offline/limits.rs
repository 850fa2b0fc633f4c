//! Applies `--count` and `--duration` to a file.
//!
//! The input ends at the same packet whatever the number of workers and the size of the chunks.
//!
//! Like the input clock, `--duration` ignores a single wrong timestamp. A packet at or past the deadline is always
//! removed, but the input ends only at the second such packet in a row. With a deadline of 20:
//!
//! ```text
//! packet time   18     9999      19     20        21
//! result        kept   removed   kept   removed   ends the input
//! ```

use crate::capture::Deduplicator;
use crate::packet::Frame;
use crate::runtime::input_clock::TimeExtent;
use crate::runtime::settings::Settings;
use crate::types::time::DAY;

/// The duration is counted from the first packet whose time is within this distance of the next packet's time. If the
/// duration itself is longer, it is used as the distance.
const MAX_START_GAP_NS: u64 = DAY as u64;

/// Tracks how much more of a file may be read.
pub struct InputLimits {
    /// The number of packets that `--count` still allows. This is also set to 0 when the duration ends.
    packets_left: u64,
    duration_ns: Option<i64>,
    /// The time at which the duration ends. This is `None` until two consecutive packets have fixed the start.
    deadline: Option<i64>,
    /// The time of the previous packet, while the start has not been fixed.
    candidate_start: Option<i64>,
    /// Whether the previous packet was at or past the deadline.
    was_past_deadline: bool,
}

impl InputLimits {
    pub fn new(settings: &Settings) -> InputLimits {
        InputLimits {
            packets_left: settings.max_packets.unwrap_or(u64::MAX),
            duration_ns: settings.duration_ns,
            deadline: None,
            candidate_start: None,
            was_past_deadline: false,
        }
    }

    /// Removes the frames that are beyond either limit, and returns true if a limit ends the input. `extent` has the
    /// times of `frames`.
    ///
    /// With a `deduplicator`, this also removes duplicates. A duplicate does not count towards the limits, and a frame
    /// after the end of the input does not count as a duplicate.
    pub fn apply(
        &mut self,
        frames: &mut Vec<Frame>,
        buffer: &[u8],
        extent: &TimeExtent,
        mut deduplicator: Option<&mut Deduplicator>,
    ) -> bool {
        let are_all_within_duration = self.duration_ns.is_none()
            || (!self.was_past_deadline && self.deadline.is_some_and(|deadline| extent.latest < deadline));
        if are_all_within_duration && deduplicator.is_none() {
            // Only the count applies, so no frame has to be examined.
            frames.truncate(self.packets_left.try_into().unwrap_or(usize::MAX));
            self.packets_left -= frames.len() as u64;
        } else {
            let mut is_duplicate = |frame: &Frame| {
                deduplicator.as_mut().is_some_and(|deduplicator| deduplicator.is_duplicate(frame, buffer))
            };
            frames.retain(|frame| self.packets_left > 0 && !is_duplicate(frame) && self.admit_packet(frame.time));
        }
        self.packets_left == 0
    }

    /// Counts one packet against the limits, and returns whether to keep it.
    fn admit_packet(&mut self, time: i64) -> bool {
        let is_past_deadline = self.duration_ns.is_some_and(|duration_ns| self.check_deadline(time, duration_ns));
        let has_duration_ended = is_past_deadline & self.was_past_deadline;
        self.was_past_deadline = is_past_deadline;
        self.packets_left = if has_duration_ended { 0 } else { self.packets_left - u64::from(!is_past_deadline) };
        !is_past_deadline
    }

    /// Sets the deadline if this packet confirms the start, and returns whether `time` is at or past the deadline.
    fn check_deadline(&mut self, time: i64, duration_ns: i64) -> bool {
        if self.deadline.is_none()
            && let Some(start) = self.candidate_start.replace(time)
            && start.abs_diff(time) <= MAX_START_GAP_NS.max(duration_ns as u64)
        {
            self.deadline = Some(start.saturating_add(duration_ns));
        }
        self.deadline.is_some_and(|deadline| time >= deadline)
    }
}
