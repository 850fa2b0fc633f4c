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
    /// The ordering key and the JSON of the message, from which the clear is queued again if the spool has lost it.
    #[serde(default)]
    pub message: Option<(u64, String)>,
}

impl PendingClear {
    /// Returns `None` unless the event is a clear.
    pub fn from_event(action: &str, event: &AlertEvent) -> Option<PendingClear> {
        parse_clear(action, &encode(event.ordering_key, &event.to_json()))
    }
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
        let clears: Vec<_> = spool.iter().map(|message| parse_clear(action, message)).collect();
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
        let message = encode(event.ordering_key, &event.to_json());
        if !self.spool.has_room_for(message.len()) && !event.is_clear() {
            return false;
        }
        self.track(event.is_clear().then(|| parse_clear(&self.action, &message)).flatten());
        self.spool.push(message);
        true
    }

    /// Queues a clear that an earlier run has listed as pending, unless the spool still has it. Returns whether it was lost.
    pub fn restore_clear(&mut self, clear: &PendingClear) -> bool {
        let is_queued = self.pending_clears().any(|queued| queued.id == clear.id);
        let Some((ordering_key, json)) = clear.message.as_ref().filter(|_| !is_queued) else { return false };
        self.track(Some(PendingClear { action: self.action.clone(), ..clear.clone() }));
        self.spool.push(encode(*ordering_key, json));
        true
    }

    /// Marks the next message as in flight. A message that has never been tried goes before any retry.
    ///
    /// Failing clears are retried for ever, and each attempt can hang until its timeout. Once `max_clears` are in flight,
    /// the other clears therefore wait, which leaves a thread for the raises.
    pub fn start_next(&mut self, now: Instant, includes_retries: bool, max_clears: usize) -> NextMessage {
        if let Some(paused_until) = self.paused_until.filter(|&until| until > now) {
            return NextMessage::DueIn(paused_until - now);
        }
        let clears_in_flight = self.messages.iter().filter(|message| message.is_in_flight && message.clear.is_some());
        let includes_clears = clears_in_flight.count() < max_clears;
        let mut unfinished_keys = HashSet::new();
        let mut earliest: Option<(Option<Instant>, bool, usize)> = None;
        for (index, (stored, message)) in self.spool.iter().zip(&self.messages).enumerate() {
            let is_first_of_key = unfinished_keys.insert(stored.get(..ORDERING_KEY_BYTES));
            let (is_clear, is_retry) = (message.clear.is_some(), message.retry_at.is_some());
            if is_first_of_key
                && !message.is_in_flight
                && (includes_retries || !is_retry)
                && (includes_clears || !is_clear)
            {
                earliest = earliest.into_iter().chain([(message.retry_at, is_clear, index)]).min();
                if !is_retry && !is_clear {
                    break;
                }
            }
        }
        let index = match earliest {
            None => return NextMessage::None,
            Some((Some(retry_at), ..)) if retry_at > now => return NextMessage::DueIn(retry_at - now),
            Some((.., index)) => index,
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

fn encode(ordering_key: u64, json: &str) -> Vec<u8> {
    [&ordering_key.to_le_bytes()[..], json.as_bytes()].concat()
}

fn json_of(message: &[u8]) -> &[u8] {
    message.get(ORDERING_KEY_BYTES..).unwrap_or_default()
}

/// Returns `None` unless the message is a clear.
fn parse_clear(action: &str, message: &[u8]) -> Option<PendingClear> {
    let (ordering_key, json) = message.split_first_chunk()?;
    let json = str::from_utf8(json).ok()?;
    let event: Value = serde_json::from_str(json).ok()?;
    // The row of an alert without a key may have a column named `state`, but it has no `raised_at` beside it.
    if event["state"] != CLEARED || !event["raised_at"].is_string() {
        return None;
    }
    Some(PendingClear {
        action: action.into(),
        id: event["id"].as_str()?.into(),
        text: event["message"].as_str()?.into(),
        message: Some((u64::from_le_bytes(*ordering_key), json.into())),
    })
}
