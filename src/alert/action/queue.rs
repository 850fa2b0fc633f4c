//! The spool of one action, and the threads that deliver its messages.
//!
//! Several messages are delivered at the same time, but the messages with the same ordering key are delivered one at a
//! time and in order. For example, if the spool holds `raise A`, `clear A` and `raise B`, the two raises start at once,
//! and `clear A` starts when `raise A` has finished.
//!
//! A message is removed only from the front of the spool, so a finished message stays until all earlier messages have
//! finished too.
//!
//! # Stored format
//!
//! Each message in the spool is the event's ordering key as 8 little-endian bytes, followed by the event's JSON.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use serde_json::Value;
use tracing::warn;

use super::notifier::{DeliveryError, Notifier};
use crate::alert::delivery_stats::DeliveryStats;
use crate::alert::event::AlertEvent;
use crate::alert::field_value::FieldValue;
use crate::sql::physical::SEVERITY_ERROR;
use crate::storage::Spool;
use crate::threads::{Unpoisoned, propagate_panic};
use crate::types::time::wall_clock;

const ORDERING_KEY_BYTES: usize = size_of::<u64>();
/// The delay before the first retry. The delay doubles with each retry, up to [`MAX_RETRY_DELAY`].
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// Only this many messages at the front of the spool are considered for delivery.
const MAX_LOOKAHEAD: usize = 1024;

/// The limits on the delivery of an action's messages.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    /// The time limit for one attempt (`--action-timeout`).
    pub timeout: Duration,
    /// The maximum number of attempts after the first (`--action-retries`).
    pub retries: u64,
    /// The maximum number of messages that are delivered at the same time (`--action-limit`).
    pub concurrency: usize,
}

/// A running action, which accepts events and delivers them in the background.
pub struct ActionQueue {
    shared: Arc<ActionShared>,
    threads: Vec<JoinHandle<()>>,
}

/// The part of an action that its threads share.
struct ActionShared {
    name: String,
    notifier: Notifier,
    policy: RetryPolicy,
    state: Mutex<ActionState>,
    /// Signalled when a message is added or finished, and at shutdown.
    changed: Condvar,
    /// The `wireql_action_failed` events that the dispatcher has not collected yet.
    failure_events: SegQueue<AlertEvent>,
}

struct ActionState {
    spool: Spool,
    /// The status of each message in the spool, in the same order.
    statuses: VecDeque<MessageStatus>,
    /// The number of messages that have been removed from the spool. A message's index plus this number does not change
    /// while the message is in the spool.
    removed: usize,
    stats: DeliveryStats,
    /// Whether an overflow has been reported since the spool was last empty.
    is_overflowing: bool,
    shutdown_started: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MessageStatus {
    Waiting,
    /// A thread is delivering the message, or is waiting to retry.
    InFlight,
    /// The message was delivered, or has failed permanently.
    Finished,
}

impl ActionQueue {
    /// Opens the action's spool and starts its threads. The spool is on disk if there is a `state_directory`.
    pub fn start(
        name: &str,
        notifier: Notifier,
        policy: RetryPolicy,
        state_directory: Option<&Path>,
        spool_bytes: usize,
    ) -> io::Result<ActionQueue> {
        // The name of the spool file is a hash of this text, so the text must not change between releases.
        let spool_name = format!("action {}", name.to_ascii_lowercase());
        let spool = Spool::for_receiver(&spool_name, state_directory, spool_bytes)?;
        let state = ActionState {
            statuses: vec![MessageStatus::Waiting; spool.len()].into(),
            spool,
            removed: 0,
            stats: DeliveryStats::new(name.into()),
            is_overflowing: false,
            shutdown_started: None,
        };
        let shared = Arc::new(ActionShared {
            name: name.into(),
            notifier,
            policy,
            state: Mutex::new(state),
            changed: Condvar::new(),
            failure_events: SegQueue::new(),
        });
        let mut threads = Vec::new();
        for _ in 0..policy.concurrency {
            let shared = shared.clone();
            threads.push(thread::Builder::new().name("action".into()).spawn(move || shared.run())?);
        }
        Ok(ActionQueue { shared, threads })
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.shared.name.eq_ignore_ascii_case(name)
    }

    /// Adds the event to the spool, or drops the event if the spool is full.
    ///
    /// A clear is never dropped, because it undoes the effect of a raise, such as a blackhole route.
    pub fn send(&self, event: &AlertEvent) {
        let message = [&event.ordering_key.to_le_bytes()[..], event.to_json().as_bytes()].concat();
        let mut state = self.shared.lock();
        if state.spool.has_room_for(message.len()) || event.is_clear() {
            state.spool.push(message);
            state.statuses.push_back(MessageStatus::Waiting);
            self.shared.changed.notify_all();
            return;
        }
        state.stats.overflowed += 1;
        if !state.is_overflowing {
            state.is_overflowing = true;
            self.shared.report_failure(None, "its spool is full, so alerts for it are being dropped");
        }
    }

    /// Removes and returns the oldest `wireql_action_failed` event, if there is any.
    pub fn take_failure_event(&self) -> Option<AlertEvent> {
        self.shared.failure_events.pop()
    }

    pub fn stats(&self) -> DeliveryStats {
        let state = self.shared.lock();
        let unfinished = state.statuses.iter().filter(|status| **status != MessageStatus::Finished).count();
        DeliveryStats { waiting: unfinished as u64, ..state.stats.clone() }
    }

    /// Stops all retries. The threads continue to start waiting messages for the length of one timeout.
    pub fn begin_shutdown(&self) {
        self.shared.lock().shutdown_started = Some(Instant::now());
        self.shared.changed.notify_all();
    }

    /// Waits for the threads, leaves only the unfinished messages in the spool, and returns the final counters.
    ///
    /// The shutdown must have begun.
    pub fn finish(&mut self) -> DeliveryStats {
        for thread in self.threads.drain(..) {
            propagate_panic(thread.join());
        }
        let state = &mut *self.shared.lock();
        state.spool.retain(state.statuses.iter().map(|status| *status != MessageStatus::Finished));
        state.spool.rewrite_file();
        state.stats.at_exit(&state.spool)
    }
}

impl ActionState {
    /// Returns the index of the first waiting message that has no unfinished predecessor with the same ordering key.
    fn next_ready(&self) -> Option<usize> {
        let mut unfinished_keys = HashSet::new();
        for (index, (message, &status)) in self.spool.iter().zip(&self.statuses).take(MAX_LOOKAHEAD).enumerate() {
            if status == MessageStatus::Finished {
                continue;
            }
            let is_first_of_key = unfinished_keys.insert(message.get(..ORDERING_KEY_BYTES));
            if is_first_of_key && status == MessageStatus::Waiting {
                return Some(index);
            }
        }
        None
    }

    /// Marks the message at `index` as in flight, and returns its JSON.
    fn start_message(&mut self, index: usize) -> Vec<u8> {
        self.statuses[index] = MessageStatus::InFlight;
        let message = self.spool.iter().nth(index).unwrap_or_default();
        message.get(ORDERING_KEY_BYTES..).unwrap_or_default().to_vec()
    }

    /// Marks the message at `index` as finished, and removes the finished messages from the front of the spool.
    fn finish_message(&mut self, index: usize) {
        self.statuses[index] = MessageStatus::Finished;
        while self.statuses.pop_front_if(|status| *status == MessageStatus::Finished).is_some() {
            self.spool.pop();
            self.removed += 1;
        }
        if self.statuses.is_empty() {
            self.is_overflowing = false;
        }
    }
}

impl ActionShared {
    fn lock(&self) -> MutexGuard<'_, ActionState> {
        self.state.lock().unpoisoned()
    }

    /// The body of each of the action's threads, which delivers one message at a time until shutdown.
    fn run(&self) {
        let mut state = self.lock();
        while state.shutdown_started.is_none_or(|started| started.elapsed() < self.policy.timeout) {
            let Some(index) = state.next_ready() else {
                if state.shutdown_started.is_some() {
                    return;
                }
                state = self.changed.wait(state).unpoisoned();
                continue;
            };
            let json = state.start_message(index);
            // Other threads can remove earlier messages while the lock is released, which changes the index.
            let position = state.removed + index;
            drop(state);

            let Some(result) = self.deliver_with_retries(&json) else { return };
            if let Err(error) = &result {
                self.report_failure(serde_json::from_slice(&json).ok(), &error.reason);
            }

            state = self.lock();
            match result {
                Ok(()) => state.stats.sent += 1,
                Err(_) => state.stats.failed += 1,
            }
            let index = position - state.removed;
            state.finish_message(index);
            self.changed.notify_all();
        }
    }

    /// Tries to deliver a message until an attempt succeeds, fails permanently, or is the last retry.
    ///
    /// Returns `None` if a shutdown prevents a retry. The message then stays in the spool for the next run.
    fn deliver_with_retries(&self, json: &[u8]) -> Option<Result<(), DeliveryError>> {
        let mut retries_left = self.policy.retries;
        let mut delay = FIRST_RETRY_DELAY;
        loop {
            let result = self.notifier.notify(json, self.policy.timeout);
            let is_retryable = result.as_ref().is_err_and(|error| error.is_retryable);
            if !is_retryable || retries_left == 0 {
                return Some(result);
            }
            let (state, _) = self
                .changed
                .wait_timeout_while(self.lock(), delay, |state| state.shutdown_started.is_none())
                .unpoisoned();
            if state.shutdown_started.is_some() {
                return None;
            }
            retries_left -= 1;
            delay = (2 * delay).min(MAX_RETRY_DELAY);
        }
    }

    /// Logs a failure, and queues a `wireql_action_failed` event. `undelivered` is the message that failed, if any.
    fn report_failure(&self, undelivered: Option<Value>, reason: &str) {
        let member = |name: &str| undelivered.as_ref().and_then(|json| json[name].as_str());
        let suffix = member("message").map(|message| format!(", for: {message}")).unwrap_or_default();
        let text = format!("the action {} failed, as {reason}{suffix}", self.name);
        warn!("{text}");

        let mut columns =
            vec![("action", FieldValue::Text(self.name.clone())), ("reason", FieldValue::Text(reason.into()))];
        for (column, member_name) in [("of_alert", "alert"), ("of_id", "id"), ("of_state", "state")] {
            if let Some(value) = member(member_name) {
                columns.push((column, FieldValue::Text(value.into())));
            }
        }
        self.failure_events.push(AlertEvent::system_event(
            "wireql_action_failed",
            SEVERITY_ERROR,
            wall_clock(),
            columns,
            Some(text),
        ));
    }
}
