//! Tracks what a restart needs in order to replay the log: where to start, and which sensors to wait for.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::log_state::LogState;
use crate::sql::physical::Plan;

const MAX_CANDIDATES: usize = 256;

/// The states from which a future replay could start.
///
/// A replay must start early enough to read every row of the windows that are open at the commit. Each commit adds its
/// own state as a candidate, and then selects the newest candidate that is early enough. For example, with one-minute
/// windows and a commit every 10 s, the selected candidate is from before the first rows of the current minute.
pub struct ReplayStarts {
    /// The oldest candidate is first.
    candidates: VecDeque<LogState>,
}

impl ReplayStarts {
    /// Creates the list from the state at which this process starts to read the log.
    pub fn new(initial: LogState) -> ReplayStarts {
        ReplayStarts { candidates: VecDeque::from([initial]) }
    }

    /// Adds `current` as a candidate, and returns the state from which to replay a commit that is made at `current`.
    pub fn select(&mut self, current: &LogState, plan: &Plan, is_in_snapshot: &[bool]) -> Option<LogState> {
        if !current.has_unfinished_chunk() {
            self.candidates.push_back(current.clone());
        }
        let is_early_enough = |start: &LogState| start.can_start_replay(current.closed_until, plan, is_in_snapshot);
        if let Some(newest_usable) = self.candidates.iter().rposition(is_early_enough) {
            self.candidates.drain(..newest_usable);
        }
        // Dropping every second candidate is safe, because an older start only makes the replay longer.
        if self.candidates.len() > MAX_CANDIDATES {
            self.candidates = self.candidates.drain(..).step_by(2).collect();
        }
        self.candidates.front().cloned()
    }
}

/// A change of `--sensors`. **This type is a stored format**, and is saved in snapshots as a JSON array.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "(u64, Vec<String>)", into = "(u64, Vec<String>)")]
pub struct RosterChange {
    /// The new list applies to the entries after this sequence number.
    after_sequence: u64,
    sensors: Vec<String>,
}

impl From<(u64, Vec<String>)> for RosterChange {
    fn from((after_sequence, sensors): (u64, Vec<String>)) -> RosterChange {
        RosterChange { after_sequence, sensors }
    }
}

impl From<RosterChange> for (u64, Vec<String>) {
    fn from(change: RosterChange) -> (u64, Vec<String>) {
        (change.after_sequence, change.sensors)
    }
}

/// The changes of the *roster*, which is the list in `--sensors`, since the start of the replay.
///
/// The list of sensors affects when windows close, but the list is not in the log. A replay must therefore change the
/// list at the same entries as the original reading did.
pub struct RosterHistory {
    /// The oldest change is first.
    changes: Vec<RosterChange>,
    /// The number of changes that have been applied to the log state.
    applied: usize,
}

impl RosterHistory {
    pub fn new(changes: Vec<RosterChange>) -> RosterHistory {
        RosterHistory { changes, applied: 0 }
    }

    /// Applies the stored changes that took effect before the entry `sequence`.
    pub fn apply_before(&mut self, sequence: u64, log_state: &mut LogState, plan: &Plan) {
        while let Some(change) = self.changes.get(self.applied)
            && change.after_sequence < sequence
        {
            log_state.set_sensors(&change.sensors, plan);
            self.applied += 1;
        }
    }

    /// Applies all the remaining changes at the end of a replay. Then switches to `sensors`, if that list differs.
    pub fn switch_to(&mut self, sensors: &[String], log_state: &mut LogState, plan: &Plan) {
        self.apply_before(u64::MAX, log_state, plan);
        if !log_state.sensors.iter().map(|sensor| &sensor.name).eq(sensors) {
            self.changes.push(RosterChange { after_sequence: log_state.sequence, sensors: sensors.to_vec() });
            self.apply_before(u64::MAX, log_state, plan);
        }
    }

    /// Discards the changes that precede `replay_start`, and returns the remaining changes for a snapshot.
    pub fn trim_to(&mut self, replay_start: &LogState) -> Vec<RosterChange> {
        self.changes.retain(|change| change.after_sequence >= replay_start.sequence);
        self.applied = self.changes.len();
        self.changes.clone()
    }
}
