//! The threads that deliver one action's messages.
//!
//! A raise or a reminder is retried up to `--action-retries` times. A clear undoes the effect of a raise, such as a
//! blackhole route, so it is retried until it succeeds or an operator discards it.

use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use serde_json::Value;
use tracing::{info, warn};

use super::backlog::{ActionBacklog, Attempt, NextMessage, PendingClear};
use super::notifier::{DeliveryError, Notifier};
use super::orphans::ProgramLock;
use crate::alert::delivery_stats::DeliveryStats;
use crate::alert::event::AlertEvent;
use crate::alert::field_value::FieldValue;
use crate::sql::physical::SEVERITY_ERROR;
use crate::storage::Spool;
use crate::threads::{Unpoisoned, propagate_panic};
use crate::types::time::wall_clock;

/// The delay before the first retry. The delay doubles with each retry, up to [`MAX_RETRY_DELAY`].
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// A clear has a lower limit, so that it arrives soon after its receiver has recovered.
const MAX_CLEAR_RETRY_DELAY: Duration = Duration::from_secs(15);

/// The limits on the delivery of an action's messages.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    /// The time limit for one attempt (`--action-timeout`).
    pub timeout: Duration,
    /// The maximum number of attempts after the first, except for a clear (`--action-retries`).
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
    program_lock: Option<ProgramLock>,
    state: Mutex<ActionState>,
    /// Signalled when a message is added or an attempt ends, and at shutdown.
    changed: Condvar,
    /// The `wireql_action_failed` events that the dispatcher has not collected yet.
    failure_events: SegQueue<AlertEvent>,
}

struct ActionState {
    backlog: ActionBacklog,
    stats: DeliveryStats,
    /// Whether an overflow has been reported since the spool last accepted a message.
    is_overflowing: bool,
    /// Whether the latest attempt has failed.
    is_failing: bool,
    shutdown_started: Option<Instant>,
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
        let damaged_messages = spool.damaged_messages;
        let state = ActionState {
            backlog: ActionBacklog::new(name, spool),
            stats: DeliveryStats { failed: damaged_messages, ..DeliveryStats::new(name.into()) },
            is_overflowing: false,
            is_failing: false,
            shutdown_started: None,
        };
        let lock_directory = state_directory.filter(|_| matches!(notifier, Notifier::Program { .. }));
        let lock_name = format!("program-{:08x}.lock", crc32fast::hash(spool_name.as_bytes()));
        let shared = Arc::new(ActionShared {
            program_lock: lock_directory.map(|directory| ProgramLock::create(directory.join(lock_name))).transpose()?,
            name: name.into(),
            notifier,
            policy,
            state: Mutex::new(state),
            changed: Condvar::new(),
            failure_events: SegQueue::new(),
        });
        if damaged_messages > 0 {
            shared.report_failure(None, "its spool was damaged, so a raise may have been lost", "");
        }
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

    /// Adds the event to the spool. If the spool is full, any event except a clear is dropped.
    pub fn send(&self, event: &AlertEvent) {
        let mut state = self.shared.lock();
        if state.backlog.try_push(&self.shared.notifier.complete(event)) {
            state.is_overflowing &= state.backlog.spool.len() > 1;
            self.shared.changed.notify_all();
            return;
        }
        state.stats.overflowed += 1;
        if !state.is_overflowing {
            state.is_overflowing = true;
            self.shared.report_failure(None, "its spool is full, so alerts for it are being dropped", "");
        }
    }

    /// Waits until the undelivered messages would survive a power failure.
    pub fn sync(&self) {
        self.shared.lock().backlog.spool.sync();
    }

    /// Returns the clears that have not been delivered, oldest first.
    pub fn pending_clears(&self) -> Vec<PendingClear> {
        self.shared.lock().backlog.pending_clears().cloned().collect()
    }

    /// Queues a clear that an earlier run has listed as pending, if the spool no longer has it.
    pub fn restore_clear(&self, clear: &PendingClear) {
        if self.shared.lock().backlog.restore_clear(clear) {
            info!("the action {} gets this clear, which was missing from its spool: {}", self.shared.name, clear.text);
            self.shared.changed.notify_all();
        }
    }

    /// Stops trying to deliver the clear of the alert with this id, at an operator's request.
    pub fn discard_clear(&self, id: &str) {
        let mut state = self.shared.lock();
        if state.backlog.discard_clear(id) {
            state.stats.failed += 1;
            warn!("an operator has discarded the clear of {id} for the action {}", self.shared.name);
            self.shared.changed.notify_all();
        }
    }

    /// Removes and returns the oldest `wireql_action_failed` event, if there is any.
    pub fn take_failure_event(&self) -> Option<AlertEvent> {
        self.shared.failure_events.pop()
    }

    pub fn stats(&self) -> DeliveryStats {
        let state = self.shared.lock();
        let pending_clears = state.backlog.pending_clears().count() as u64;
        DeliveryStats { pending_clears, ..state.stats.while_running(&state.backlog.spool) }
    }

    /// Stops all retries. The threads continue to start new messages for the length of one timeout.
    pub fn begin_shutdown(&self) {
        self.shared.lock().shutdown_started = Some(Instant::now());
        self.shared.changed.notify_all();
    }

    /// Waits for the threads, compacts the spool file, and returns the final counters. The shutdown must have begun.
    pub fn finish(&mut self) -> DeliveryStats {
        for thread in self.threads.drain(..) {
            propagate_panic(thread.join());
        }
        if let Some(program_lock) = &self.shared.program_lock {
            program_lock.remove();
        }
        let state = &mut *self.shared.lock();
        state.backlog.spool.rewrite_file();
        if !state.backlog.spool.is_on_disk() {
            for clear in state.backlog.pending_clears() {
                warn!(
                    "the action {} never got this clear, which only --state would keep: {}",
                    clear.action, clear.text
                );
            }
        }
        state.stats.at_exit(&state.backlog.spool)
    }
}

impl ActionShared {
    fn lock(&self) -> MutexGuard<'_, ActionState> {
        self.state.lock().unpoisoned()
    }

    /// The body of each of the action's threads, which makes one attempt at a time until shutdown.
    fn run(&self) {
        if let Some(program_lock) = &self.program_lock {
            program_lock.wait_for_orphans(self.policy.timeout);
        }
        let max_clears = (self.policy.concurrency - 1).max(1);
        let mut state = self.lock();
        while state.shutdown_started.is_none_or(|started| started.elapsed() < self.policy.timeout) {
            let is_shutting_down = state.shutdown_started.is_some();
            state = match state.backlog.start_next(Instant::now(), !is_shutting_down, max_clears) {
                NextMessage::Ready(attempt) => {
                    drop(state);
                    let result = self.notifier.notify(&attempt.json, self.policy.timeout);
                    let mut state = self.lock();
                    self.end_attempt(&mut state, &attempt, result);
                    self.changed.notify_all();
                    state
                }
                _ if is_shutting_down => return,
                NextMessage::DueIn(delay) => self.changed.wait_timeout(state, delay).unpoisoned().0,
                NextMessage::None => self.changed.wait(state).unpoisoned(),
            };
        }
    }

    /// Removes a message that has been delivered or has failed for good, or else schedules its retry.
    fn end_attempt(&self, state: &mut ActionState, attempt: &Attempt, result: Result<(), DeliveryError>) {
        let was_failing = std::mem::replace(&mut state.is_failing, result.is_err());
        let Err(error) = result else {
            state.stats.sent += u64::from(state.backlog.remove(attempt));
            return;
        };
        if let Some(pause) = error.retry_after {
            state.backlog.pause_until(Instant::now() + pause);
        }
        let is_exhausted = !error.is_retryable || attempt.earlier_failures >= self.policy.retries;
        if is_exhausted && !attempt.is_clear {
            state.backlog.remove(attempt);
            state.stats.failed += 1;
            self.report_failure(serde_json::from_slice(&attempt.json).ok(), &error.reason, "");
            return;
        }
        if is_exhausted && !attempt.is_reported {
            let advice = "; the clear is retried until it succeeds, or until `wireql alerts discard` removes it";
            self.report_failure(serde_json::from_slice(&attempt.json).ok(), &error.reason, advice);
        }
        if !is_exhausted && !was_failing {
            info!("the action {} will be tried again, as {}", self.name, error.reason);
        }
        let max_delay = if attempt.is_clear { MAX_CLEAR_RETRY_DELAY } else { MAX_RETRY_DELAY };
        let delay = FIRST_RETRY_DELAY.saturating_mul(1 << attempt.earlier_failures.min(16)).min(max_delay);
        state.backlog.schedule_retry(attempt, Instant::now() + delay, is_exhausted);
    }

    /// Logs a failure, and queues a `wireql_action_failed` event. `undelivered` is the message that failed, if any.
    fn report_failure(&self, undelivered: Option<Value>, reason: &str, advice: &str) {
        let member = |name: &str| undelivered.as_ref().and_then(|json| json[name].as_str());
        let suffix = member("message").map(|message| format!(", for: {message}")).unwrap_or_default();
        let text = format!("the action {} failed, as {reason}{advice}{suffix}", self.name);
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
