//! `--count` and `--duration` on a file, which cut it at the same packet however it is read.

use crate::capture::Deduplicator;
use crate::packet::Frame;
use crate::runtime::input_clock::Extent;
use crate::runtime::settings::Settings;
use crate::types::time::DAY;

/// A time that is further than this from the next is not counted from.
const WILD_NS: u64 = DAY as u64;

pub struct Limits {
    packets_left: u64,
    duration_ns: Option<i64>,
    /// The time at which the duration is up, once two packets in a row have agreed on a start.
    deadline: Option<i64>,
    previous: Option<i64>,
    was_past_deadline: bool,
}

impl Limits {
    pub fn new(settings: &Settings) -> Limits {
        let (packets_left, duration_ns) = (settings.count.unwrap_or(u64::MAX), settings.duration_ns);
        Limits { packets_left, duration_ns, deadline: None, previous: None, was_past_deadline: false }
    }

    /// Removes the frames that are beyond either limit, and with `duplicates` the copies before those.
    /// True if a limit ends the input.
    pub fn cut(
        &mut self,
        frames: &mut Vec<Frame>,
        buffer: &[u8],
        extent: &Extent,
        mut duplicates: Option<&mut Deduplicator>,
    ) -> bool {
        let is_in_time = self.duration_ns.is_none()
            || (!self.was_past_deadline && self.deadline.is_some_and(|deadline| extent.latest < deadline));
        if is_in_time && duplicates.is_none() {
            frames.truncate(self.packets_left.try_into().unwrap_or(usize::MAX));
            self.packets_left -= frames.len() as u64;
        } else {
            let mut is_copy = |frame: &Frame| duplicates.as_mut().is_some_and(|known| known.is_copy(frame, buffer));
            frames.retain(|frame| self.packets_left > 0 && !is_copy(frame) && self.admits(frame.time));
        }
        self.packets_left == 0
    }

    fn admits(&mut self, time: i64) -> bool {
        let is_past = self.duration_ns.is_some_and(|duration| self.is_past_deadline(time, duration));
        // As with the input clock it takes two in a row, so one wild time does not end the run.
        let has_ended = is_past & std::mem::replace(&mut self.was_past_deadline, is_past);
        self.packets_left = if has_ended { 0 } else { self.packets_left - u64::from(!is_past) };
        !is_past
    }

    fn is_past_deadline(&mut self, time: i64, duration: i64) -> bool {
        if self.deadline.is_none() {
            let start =
                self.previous.replace(time).filter(|start| start.abs_diff(time) <= WILD_NS.max(duration as u64));
            self.deadline = start.map(|start| start.saturating_add(duration));
        }
        self.deadline.is_some_and(|deadline| time >= deadline)
    }
}
