//! Decides which rows a live shard discards when it cannot empty its ring in time.
//!
//! The rule follows CoDel. A burst, such as the partials of a closing window, may delay messages for a moment. Only a
//! delay that persists shows that the shard is overloaded. The shard then discards the rows of the lowest priority, and of
//! one more priority for each further interval. It never discards the highest priority that the plan uses.

use std::collections::BTreeSet;

use crate::sql::physical::{Plan, Priority};
use crate::types::time::MILLISECOND;

/// A message that has waited longer than this is delayed.
const TARGET_DELAY_NS: i64 = 300 * MILLISECOND;
const INTERVAL_NS: i64 = 500 * MILLISECOND;

pub struct QueueDelayControl {
    /// The priorities that the plan uses, lowest first.
    priorities: Vec<Priority>,
    /// Every message since this time has been delayed.
    delayed_since_ns: Option<i64>,
}

impl QueueDelayControl {
    pub fn new(plan: &Plan) -> QueueDelayControl {
        let priorities: BTreeSet<Priority> = plan.shedding.edges.iter().map(|edge| edge.priority).collect();
        QueueDelayControl { priorities: priorities.into_iter().collect(), delayed_since_ns: None }
    }

    /// Records the delay of a message that has left the ring, and returns the lowest priority that is to be processed.
    pub fn observe(&mut self, queued_at_ns: i64, now_ns: i64) -> Priority {
        if now_ns - queued_at_ns <= TARGET_DELAY_NS {
            self.delayed_since_ns = None;
            return Priority::Low;
        }
        let intervals = (now_ns - *self.delayed_since_ns.get_or_insert(now_ns)) / INTERVAL_NS;
        self.priorities.get(intervals as usize).or(self.priorities.last()).copied().unwrap_or(Priority::Low)
    }

    /// Records that the ring is empty.
    pub fn observe_empty(&mut self) {
        self.delayed_since_ns = None;
    }

    /// Returns whether the delay has lasted long enough that the workers should shed load.
    pub fn is_overloaded(&self, now_ns: i64) -> bool {
        self.delayed_since_ns.is_some_and(|since_ns| now_ns - since_ns >= INTERVAL_NS / 2)
    }
}
