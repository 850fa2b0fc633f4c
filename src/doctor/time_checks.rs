//! The findings about a file's timestamps.

use super::finding::{Report, share};
use crate::packet::Frame;
use crate::runtime::InputClock;
use crate::types::time::{DAY, START, format_duration, whole_seconds_over};

/// So many packets in a row behind the input clock are no disorder, but a clock that went back.
const STEP_PACKETS: u64 = 100;

pub struct Times {
    lateness_ns: i64,
    clock: InputClock,
    /// The input clock's first value.
    began: i64,
    packets: u64,
    untimed: u64,
    /// The last two times.
    recent: [Option<i64>; 2],
    wild: u64,
    behind: u64,
    behind_in_a_row: u64,
    furthest_behind_ns: i64,
    has_stepped: bool,
}

impl Times {
    pub fn new(lateness_ns: i64) -> Times {
        let (packets, untimed, recent, wild, behind, behind_in_a_row, furthest_behind_ns, has_stepped) =
            Default::default();
        let (clock, began) = (InputClock::NEW, START);
        Times {
            lateness_ns,
            clock,
            began,
            packets,
            untimed,
            recent,
            wild,
            behind,
            behind_in_a_row,
            furthest_behind_ns,
            has_stepped,
        }
    }

    pub fn observe(&mut self, frames: &[Frame]) {
        for &Frame { time, .. } in frames {
            self.packets += 1;
            self.clock.observe(time);
            self.untimed += u64::from(time == 0);
            self.began = if self.began <= 0 { self.clock.now } else { self.began };
            if let [Some(before), Some(middle)] = self.recent {
                self.wild += u64::from(middle - before.max(time) > DAY);
            }
            self.recent = [self.recent[1], Some(time)];
            let is_behind = time != 0 && time < self.clock.horizon(self.lateness_ns);
            self.behind_in_a_row = if is_behind { self.behind_in_a_row + 1 } else { 0 };
            if is_behind {
                self.behind += 1;
                self.furthest_behind_ns = self.furthest_behind_ns.max(self.clock.now - time);
                self.has_stepped |= self.behind_in_a_row >= STEP_PACKETS;
            }
        }
    }

    /// How much time the packets cover, without the wild ones.
    pub fn span_ns(&self) -> i64 {
        let last = self.recent[1].filter(|last| last.saturating_sub(self.clock.now) < DAY);
        self.clock.now.max(last.unwrap_or(START)).saturating_sub(self.began)
    }

    pub fn report(&self, report: &mut Report) {
        let (some, furthest) =
            (share(self.behind, self.packets), format_duration(whole_seconds_over(self.furthest_behind_ns)));
        if self.has_stepped {
            report.problem(
                format!("Time goes back by up to {furthest}, as when a clock is stepped or files are joined; {some} may be late."),
                "Add `--lateness all`, or sort the file with `reordercap`. Files need no joining: give an -r for each.",
            );
        } else if self.behind > 0 {
            report.problem(
                format!("Timestamps are out of order by up to {furthest}, so {some} may be late for their windows."),
                format!("Add `--lateness {furthest}`."),
            );
        }
        // A capture that starts at 0 has one such packet.
        if self.untimed > 1 {
            report.problem(
                format!(
                    "There is no timestamp on {}, which therefore count as of 1970.",
                    share(self.untimed, self.packets)
                ),
                "Use queries that have no window, or `--lateness all`.",
            );
        }
        if self.wild > 0 {
            report.note(
                format!("The time of {} is more than a day past its neighbours'.", share(self.wild, self.packets)),
                "Each gets a window of its own and harms no other. A condition on `time` leaves them out.",
            );
        }
    }
}
