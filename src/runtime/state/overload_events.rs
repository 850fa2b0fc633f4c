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
// @rename Cause OverloadCause
pub enum Cause {
    /// Load was shed because the traffic exceeded `--budget`.
    Budget,
    /// Load was shed because a live worker could not keep up.
    Load,
    /// Keys were evicted because the queries' state reached the memory limit.
    Memory,
}

impl Cause {
    /// Returns the time without a report after which an episode is over.
    fn quiet_period_ns(self) -> i64 {
        match self {
            Cause::Budget | Cause::Load => 2 * SECOND,
            // Memory runs short only once in each window, so the period must be longer than a typical window.
            Cause::Memory => 120 * SECOND,
        }
    }
}

/// The start or the end of an episode.
pub struct OverloadNotice {
    pub cause: Cause,
    /// True for the start of an episode, and false for its end.
    // @rename has_started is_start
    pub has_started: bool,
    /// The time of the episode's first report, or of its last.
    pub time: i64,
}

struct Episode {
    /// The cause of the first report. A shedding episode may continue for the other cause of shedding.
    cause: Cause,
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
    // @rename note record
    pub fn note(&self, cause: Cause, times: Interval) {
        self.pass(times.from);
        let mut episodes = self.episodes.lock().unpoisoned();
        let slot = match cause {
            Cause::Budget | Cause::Load => &mut episodes.shedding,
            Cause::Memory => &mut episodes.eviction,
        };
        match slot {
            Some(episode) => episode.last_report_time = episode.last_report_time.max(times.to),
            None => {
                self.notices.push(OverloadNotice { cause, has_started: true, time: times.from });
                *slot = Some(Episode { cause, last_report_time: times.to });
            }
        }
        self.has_open_episode.store(true, SeqCst);
    }

    /// Ends the episodes whose quiet period has passed by `now`. A time of [`END`] ends every episode.
    // @rename pass end_quiet_episodes
    pub fn pass(&self, now: i64) {
        if !self.has_open_episode.load(SeqCst) {
            return;
        }
        let mut episodes = self.episodes.lock().unpoisoned();
        let OpenEpisodes { shedding, eviction } = &mut *episodes;
        for slot in [shedding, eviction] {
            if let Some(Episode { cause, last_report_time }) = slot.take_if(|episode| episode.is_over(now)) {
                self.notices.push(OverloadNotice { cause, has_started: false, time: last_report_time });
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
    /// Returns the name of the system event in syslog, then the values of its `state` and `cause` fields.
    // @rename fields syslog_fields
    pub fn fields(&self) -> [&'static str; 3] {
        let state = if self.has_started { "started" } else { "stopped" };
        match self.cause {
            Cause::Budget => ["wireql_shedding", state, "budget"],
            Cause::Load => ["wireql_shedding", state, "load"],
            Cause::Memory => ["wireql_summarising", state, "memory"],
        }
    }

    /// Returns the message for standard error.
    // @rename words log_message
    pub fn words(&self) -> &'static str {
        match (self.cause, self.has_started) {
            (Cause::Budget, true) => "shedding started, as the traffic is over --budget",
            (Cause::Load, true) => "shedding started, as the traffic is more than the workers can take",
            (Cause::Budget | Cause::Load, false) => "shedding stopped",
            (Cause::Memory, true) => "summarising started, as the queries' state would be over --memory",
            (Cause::Memory, false) => "summarising stopped",
        }
    }
}
