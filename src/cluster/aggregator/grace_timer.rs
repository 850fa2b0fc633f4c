//! Decides when windows have waited long enough for a sensor. Its only clock is that of the probes in the log, so
//! neither an outage of the log nor a reader that is behind counts against anyone.

use std::collections::VecDeque;

use super::log_state::{LogState, SensorState};
use crate::cluster::log::{Probe, Seal};
use crate::sql::physical::WindowBoundaries;
use crate::types::time::{SECOND, START};

/// A live sensor that goes on sending, and yet is behind, is waited for so many times as long.
const GRACES_FOR_THE_SLOW: i64 = 10;

pub struct GraceTimer {
    grace_ns: i64,
    beat: WindowBoundaries,
    spell: u64,
    /// From when each time was due to close, in order.
    due: VecDeque<(i64, i64)>,
    /// When each sensor was last heard; with none, since the last probe.
    heard: Vec<Option<i64>>,
}

impl GraceTimer {
    pub fn new(grace_ns: i64, beat: WindowBoundaries) -> GraceTimer {
        GraceTimer { grace_ns, beat, spell: 0, due: VecDeque::new(), heard: Vec::new() }
    }

    pub fn hear(&mut self, sensor: usize) {
        self.heard.get_mut(sensor).into_iter().for_each(|heard| *heard = None);
    }

    /// The last end that some sensor has reached. Live, the wall clock bounds one that is ahead, and stands in if all are silent.
    fn lead(&self, book: &LogState, wall_clock: i64) -> i64 {
        let furthest = book.sensors.iter().map(|own| own.end).max().unwrap_or(START);
        let live = book.sensors.iter().filter(|own| own.is_live && own.end < i64::MAX);
        self.beat.floor(match live.map(|own| own.lag_ns).max() {
            Some(lag_ns) => {
                furthest.max(wall_clock.saturating_sub(lag_ns.max(0)).saturating_sub(SECOND)).min(wall_clock)
            }
            None => furthest,
        })
    }

    pub fn wants_probes(&self, book: &LogState, wall_clock: i64) -> bool {
        self.lead(book, wall_clock) > book.closed
    }

    pub fn take(&mut self, probe: Probe, book: &LogState) -> Option<Seal> {
        let (now, longest) = (probe.open_ns, self.grace_ns.saturating_mul(GRACES_FOR_THE_SLOW));
        if std::mem::replace(&mut self.spell, probe.spell) != probe.spell {
            (self.due, self.heard) = Default::default();
        }
        self.heard.resize(book.sensors.len(), None);
        self.heard.iter_mut().for_each(|heard| _ = heard.get_or_insert(now));
        let lead = self.lead(book, probe.wall_clock);
        while self.due.pop_front_if(|(_, time)| *time <= book.closed).is_some() {}
        if self.due.back().is_none_or(|&(_, last)| last < lead) {
            self.due.push_back((now, lead));
        }
        let due_for =
            |wait: i64| self.due.iter().rfind(|(since, _)| now - since >= wait).map_or(START, |(_, time)| *time);
        let allows = |(own, heard): (&SensorState, &Option<i64>)| match heard {
            Some(heard) if now - heard >= self.grace_ns => i64::MAX,
            _ => own.end.max(if own.is_live { due_for(longest) } else { START }),
        };
        let until = book.sensors.iter().zip(&self.heard).map(allows).fold(due_for(self.grace_ns), i64::min);
        (until > book.closed).then_some(Seal { until })
    }
}
