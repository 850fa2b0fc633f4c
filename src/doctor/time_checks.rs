//! The checks on the timestamps of a capture file.

use super::report::{DoctorReport, format_share};
use crate::packet::Frame;
use crate::runtime::InputClock;
use crate::types::time::{DAY, START, format_duration, round_up_to_seconds};

/// If this many consecutive packets are late, the capturing host's clock is taken to have stepped back. Fewer late
/// packets are merely out of order.
const MIN_PACKETS_FOR_CLOCK_STEP: u64 = 100;

/// Statistics about the timestamps of a file.
///
/// A packet counts as *late* if its time is before the arrival watermark. A run drops such a packet only if its window
/// has closed, which depends on the query. An *outlier* is a packet that is dated more than a day after both of its
/// neighbours.
pub struct TimestampSurvey {
    lateness_ns: i64,
    clock: InputClock,
    /// The first positive value of the input clock. While the clock is not positive, this field follows the clock.
    start_time: i64,
    last_time: Option<i64>,
    second_last_time: Option<i64>,
    packets: u64,
    /// The number of packets whose timestamp is 0, which is how a missing timestamp appears.
    untimed_packets: u64,
    outliers: u64,
    late_packets: u64,
    consecutive_late_packets: u64,
    /// The furthest that a late packet has been behind the input clock.
    max_delay_ns: i64,
    has_clock_stepped_back: bool,
}

impl TimestampSurvey {
    pub fn new(lateness_ns: i64) -> TimestampSurvey {
        TimestampSurvey {
            lateness_ns,
            clock: InputClock::INITIAL,
            start_time: START,
            last_time: None,
            second_last_time: None,
            packets: 0,
            untimed_packets: 0,
            outliers: 0,
            late_packets: 0,
            consecutive_late_packets: 0,
            max_delay_ns: 0,
            has_clock_stepped_back: false,
        }
    }

    /// Adds the next frames of the file.
    pub fn observe(&mut self, frames: &[Frame]) {
        for frame in frames {
            self.observe_time(frame.time);
        }
    }

    fn observe_time(&mut self, time: i64) {
        self.packets += 1;
        self.untimed_packets += u64::from(time == 0);
        self.clock.observe(time);
        if self.start_time <= 0 {
            self.start_time = self.clock.now;
        }

        // Both neighbours of the previous packet are known at this point.
        if let (Some(before), Some(previous)) = (self.second_last_time, self.last_time) {
            self.outliers += u64::from(previous - before.max(time) > DAY);
        }
        self.second_last_time = self.last_time;
        self.last_time = Some(time);

        let is_late = time != 0 && time < self.clock.arrival_watermark(self.lateness_ns);
        if is_late {
            self.late_packets += 1;
            self.consecutive_late_packets += 1;
            self.max_delay_ns = self.max_delay_ns.max(self.clock.now - time);
            self.has_clock_stepped_back |= self.consecutive_late_packets >= MIN_PACKETS_FOR_CLOCK_STEP;
        } else {
            self.consecutive_late_packets = 0;
        }
    }

    /// Returns the length of time that the packets cover, ignoring outliers.
    pub fn span_ns(&self) -> i64 {
        // The input clock lags one packet behind, so the last packet is added unless it looks like an outlier.
        let last_time = self.last_time.filter(|time| time.saturating_sub(self.clock.now) < DAY);
        let end_time = self.clock.now.max(last_time.unwrap_or(START));
        end_time.saturating_sub(self.start_time)
    }

    /// Adds the findings about the timestamps to `report`.
    pub fn check(&self, report: &mut DoctorReport) {
        let late = format_share(self.late_packets, self.packets);
        let max_delay = format_duration(round_up_to_seconds(self.max_delay_ns));
        if self.has_clock_stepped_back {
            report.add_problem(
                format!(
                    "Time goes back by up to {max_delay}, so {late} may arrive too late to be counted. This happens \
                     when a clock is set back, or when capture files are concatenated."
                ),
                "Add `--lateness all`, or sort the file with `reordercap`. To read several files, pass each with its \
                 own -r instead of concatenating them.",
            );
        } else if self.late_packets > 0 {
            report.add_problem(
                format!(
                    "Timestamps are out of order by up to {max_delay}, so {late} may arrive too late to be counted."
                ),
                format!("Add `--lateness {max_delay}`."),
            );
        }

        // A capture whose clock starts at 0 has one such packet, and that is not a problem.
        if self.untimed_packets > 1 {
            report.add_problem(
                format!(
                    "There is no timestamp on {}, so wireql dates them 1 January 1970.",
                    format_share(self.untimed_packets, self.packets)
                ),
                "Use queries without a time window, or add `--lateness all`.",
            );
        }

        if self.outliers > 0 {
            report.add_note(
                format!(
                    "The timestamp of {} is more than a day later than those of the neighbouring packets.",
                    format_share(self.outliers, self.packets)
                ),
                "Such a packet falls in a window of its own, and does not affect the other windows. To exclude it, add \
                 a condition on `time` to the query.",
            );
        }
    }
}
