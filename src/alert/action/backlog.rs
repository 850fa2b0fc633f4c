//! The undelivered messages of one action, and the choice of the message to try next.
//!
//! Several messages are delivered at the same time, but the messages with the same ordering key are delivered one at a
//! time and in order. For example, if the spool holds `raise A`, `clear A` and `raise B`, the two raises start at once,
//! and `clear A` starts when `raise A` has finished. A message that waits for a retry occupies no thread, so a failing
//! clear delays only the later messages of its own key.
//!
//! # Stored format
//!
//! Each message in the spool is the event's ordering key as 8 little-endian bytes, followed by the event's JSON.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::alert::event::{AlertEvent, CLEARED};
use crate::storage::Spool;

const ORDERING_KEY_BYTES: usize = size_of::<u64>();

/// A clear that an action has not yet accepted. The serialised field names are stored in `alerts.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingClear {
    pub action: String,
    /// The id of the alert instance.
    pub id: String,
    /// The text of the event.
    pub text: String,
}

/// The delivery state of one message in the spool.
struct QueuedMessage {
    /// Identifies the message while its index changes. The numbers increase through the queue.
    number: u64,
    clear: Option<PendingClear>,
    is_in_flight: bool,
    failures: u64,
    retry_at: Option<Instant>,
    /// Whether a `wireql_action_failed` event has reported the message.
    is_reported: bool,
}

/// A message that a thread is trying to deliver.
pub struct Attempt {
    number: u64,
    pub json: Vec<u8>,
    pub is_clear: bool,
    pub earlier_failures: u64,
    pub is_reported: bool,
}

pub enum NextMessage {
    Ready(Attempt),
    /// No message can start before this time has passed, unless the backlog changes.
    DueIn(Duration),
    None,
}

pub struct ActionBacklog {
    action: String,
    pub spool: Spool,
    /// One entry for each message in the spool, in the same order.
    messages: VecDeque<QueuedMessage>,
    next_number: u64,
    /// The receiver has asked, with `Retry-After`, to get no message before this time.
    paused_until: Option<Instant>,
}

impl ActionBacklog {
    pub fn new(action: &str, spool: Spool) -> ActionBacklog {
        let clears: Vec<_> = spool.iter().map(|message| parse_clear(action, json_of(message))).collect();
        let mut backlog = ActionBacklog {
            action: action.into(),
            spool,
            messages: VecDeque::new(),
            next_number: 0,
            paused_until: None,
        };
        for clear in clears {
            backlog.track(clear);
        }
        backlog
    }

    fn track(&mut self, clear: Option<PendingClear>) {
        let number = self.next_number;
        self.next_number += 1;
        let message =
            QueuedMessage { number, clear, is_in_flight: false, failures: 0, retry_at: None, is_reported: false };
        self.messages.push_back(message);
    }

    /// Appends an event, and returns whether it was accepted. A clear is accepted even if the spool is full.
    pub fn try_push(&mut self, event: &AlertEvent) -> bool {
        let message = [&event.ordering_key.to_le_bytes()[..], event.to_json().as_bytes()].concat();
        if !self.spool.has_room_for(message.len()) && !event.is_clear() {
            return false;
        }
        self.track(event.is_clear().then(|| parse_clear(&self.action, json_of(&message))).flatten());
        self.spool.push(message);
        true
    }

    /// Marks the next message as in flight. A message that has never been tried goes before any retry.
    pub fn start_next(&mut self, now: Instant, includes_retries: bool) -> NextMessage {
        if let Some(paused_until) = self.paused_until.filter(|&until| until > now) {
            return NextMessage::DueIn(paused_until - now);
        }
        let mut unfinished_keys = HashSet::new();
        let mut earliest: Option<(Option<Instant>, usize)> = None;
        for (index, (stored, message)) in self.spool.iter().zip(&self.messages).enumerate() {
            let is_first_of_key = unfinished_keys.insert(stored.get(..ORDERING_KEY_BYTES));
            if is_first_of_key && !message.is_in_flight && (includes_retries || message.retry_at.is_none()) {
                earliest = earliest.into_iter().chain([(message.retry_at, index)]).min();
                if message.retry_at.is_none() {
                    break;
                }
            }
        }
        let index = match earliest {
            None => return NextMessage::None,
            Some((Some(retry_at), _)) if retry_at > now => return NextMessage::DueIn(retry_at - now),
            Some((_, index)) => index,
        };
        let message = &mut self.messages[index];
        message.is_in_flight = true;
        NextMessage::Ready(Attempt {
            number: message.number,
            json: json_of(self.spool.iter().nth(index).unwrap_or_default()).to_vec(),
            is_clear: message.clear.is_some(),
            earlier_failures: message.failures,
            is_reported: message.is_reported,
        })
    }

    fn index_of(&self, attempt: &Attempt) -> Option<usize> {
        self.messages.binary_search_by_key(&attempt.number, |message| message.number).ok()
    }

    /// Removes the message of an attempt. Returns false if an operator has discarded the message in the meantime.
    pub fn remove(&mut self, attempt: &Attempt) -> bool {
        self.index_of(attempt).inspect(|&index| self.remove_at(index)).is_some()
    }

    fn remove_at(&mut self, index: usize) {
        self.messages.remove(index);
        self.spool.remove(index);
    }

    pub fn schedule_retry(&mut self, attempt: &Attempt, retry_at: Instant, is_reported: bool) {
        if let Some(index) = self.index_of(attempt) {
            let message = &mut self.messages[index];
            message.is_in_flight = false;
            message.failures += 1;
            message.retry_at = Some(retry_at);
            message.is_reported |= is_reported;
        }
    }

    pub fn pause_until(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
    }

    pub fn pending_clears(&self) -> impl Iterator<Item = &PendingClear> {
        self.messages.iter().filter_map(|message| message.clear.as_ref())
    }

    /// Removes the clear of the alert instance with this id, and returns whether there was one.
    pub fn discard_clear(&mut self, id: &str) -> bool {
        let has_id = |message: &QueuedMessage| message.clear.as_ref().is_some_and(|clear| clear.id == id);
        self.messages.iter().position(has_id).inspect(|&index| self.remove_at(index)).is_some()
    }
}

fn json_of(message: &[u8]) -> &[u8] {
    message.get(ORDERING_KEY_BYTES..).unwrap_or_default()
}

/// Returns `None` unless the JSON is that of a clear.
fn parse_clear(action: &str, json: &[u8]) -> Option<PendingClear> {
    let event: Value = serde_json::from_slice(json).ok()?;
    // The row of an alert without a key may have a column named `state`, but it has no `raised_at` beside it.
    if event["state"] != CLEARED || !event["raised_at"].is_string() {
        return None;
    }
    Some(PendingClear {
        action: action.into(),
        id: event["id"].as_str()?.into(),
        text: event["message"].as_str()?.into(),
    })
}
