//! Turns a stream of overload reports into one notice when an overload starts and one when it stops.
//!
//! Workers and shards report every time that they shed load or evict keys, which may be many times a second. Reports
//! that follow each other closely form an *episode*. Shedding and eviction have separate episodes. The released
//! messages and syslog names call eviction "summarising".

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_queue::SegQueue;

use crate::threads::Unpoisoned;
use crate::types::time::{END, Interval, SECOND};

/// The reason for an overload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OverloadCause {
    /// Load was shed because the traffic exceeded `--budget`.
    Budget,
    /// Load was shed because a live worker could not keep up.
    Load,
    /// Keys were evicted because the queries' state reached the memory limit.
    Memory,
}

impl OverloadCause {
    /// Returns the value of a system event's `cause` field.
    pub fn name(self) -> &'static str {
        match self {
            OverloadCause::Budget => "budget",
            OverloadCause::Load => "load",
            OverloadCause::Memory => "memory",
        }
    }

    /// Returns the time without a report after which an episode is over.
    fn quiet_period_ns(self) -> i64 {
        match self {
            OverloadCause::Budget | OverloadCause::Load => 2 * SECOND,
            // Memory runs short only once in each window, so the period must be longer than a typical window.
            OverloadCause::Memory => 120 * SECOND,
        }
    }
}

/// The start or the end of an episode.
pub struct OverloadNotice {
    pub cause: OverloadCause,
    /// True for the start of an episode, and false for its end.
    pub is_start: bool,
    /// For a start, the time of the episode's first report. For an end, the time of its last report.
    pub time: i64,
}

struct Episode {
    /// The cause of the first report. A shedding episode may continue for the other cause of shedding.
    cause: OverloadCause,
    last_report_time: i64,
}

#[derive(Default)]
struct OpenEpisodes {
    shedding: Option<Episode>,
    eviction: Option<Episode>,
}

/// Tracks the overload episodes of a run.
#[derive(Default)]
pub struct OverloadEvents {
    episodes: Mutex<OpenEpisodes>,
    /// Lets callers skip the lock in the usual case that there is no overload.
    has_open_episode: AtomicBool,
    /// The notices that the output thread has yet to log and send.
    pub notices: SegQueue<OverloadNotice>,
}

impl OverloadEvents {
    /// Reports an overload during `times`. The report starts an episode or extends the open episode.
    pub fn record(&self, cause: OverloadCause, times: Interval) {
        self.end_quiet_episodes(times.from);
        let mut episodes = self.episodes.lock().unpoisoned();
        let slot = match cause {
            OverloadCause::Budget | OverloadCause::Load => &mut episodes.shedding,
            OverloadCause::Memory => &mut episodes.eviction,
        };
        match slot {
            Some(episode) => episode.last_report_time = episode.last_report_time.max(times.to),
            None => {
                self.notices.push(OverloadNotice { cause, is_start: true, time: times.from });
                *slot = Some(Episode { cause, last_report_time: times.to });
            }
        }
        self.has_open_episode.store(true, SeqCst);
    }

    /// Ends the episodes whose quiet period has passed by `now`. A time of [`END`] ends every episode.
    pub fn end_quiet_episodes(&self, now: i64) {
        if !self.has_open_episode.load(SeqCst) {
            return;
        }
        let mut episodes = self.episodes.lock().unpoisoned();
        let OpenEpisodes { shedding, eviction } = &mut *episodes;
        for slot in [shedding, eviction] {
            if let Some(Episode { cause, last_report_time }) = slot.take_if(|episode| episode.is_over(now)) {
                self.notices.push(OverloadNotice { cause, is_start: false, time: last_report_time });
            }
        }
        self.has_open_episode.store(episodes.shedding.is_some() || episodes.eviction.is_some(), SeqCst);
    }
}

impl Episode {
    fn is_over(&self, now: i64) -> bool {
        now == END || now > self.last_report_time.saturating_add(self.cause.quiet_period_ns())
    }
}

impl OverloadNotice {
    /// Returns the name of the notice's system event.
    pub fn event_name(&self) -> &'static str {
        match self.cause {
            OverloadCause::Budget | OverloadCause::Load => "wireql_shedding",
            OverloadCause::Memory => "wireql_summarising",
        }
    }

    /// Returns the value of the system event's `state` field.
    pub fn state_name(&self) -> &'static str {
        if self.is_start { "started" } else { "stopped" }
    }

    /// Returns the message for standard error.
    pub fn log_message(&self) -> &'static str {
        match (self.cause, self.is_start) {
            (OverloadCause::Budget, true) => "shedding started, as the traffic is over --budget",
            (OverloadCause::Load, true) => "shedding started, as the traffic is more than the workers can take",
            (OverloadCause::Budget | OverloadCause::Load, false) => "shedding stopped",
            (OverloadCause::Memory, true) => "summarising started, as the queries' state would be over --memory",
            (OverloadCause::Memory, false) => "summarising stopped",
        }
    }
}
