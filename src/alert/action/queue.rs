//! A webhook or a program, and the alerts that wait for it. Several go at once, but those of one key go in order.
//!
//! In its spool a message is eight bytes that tell its key from others, and then its JSON.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use tracing::warn;

use super::notifier::{DeliveryError, Notifier};
use crate::alert::event::{AlertEvent, FieldValue};
use crate::alert::syslog::DeliveryStats;
use crate::sql::physical::ERROR;
use crate::storage::Spool;
use crate::threads::{Unpoisoned, joined};
use crate::types::time::wall_clock;

const SUBJECT_BYTES: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// No message goes ahead of one that is this many before it.
const MAX_AHEAD: usize = 1024;

#[derive(Clone, Copy)]
pub struct RetryPolicy {
    pub timeout: Duration,
    pub retries: u64,
    pub at_once: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ActionProgress {
    Waiting,
    Running,
    Done,
}

struct ActionState {
    spool: Spool,
    /// Of each message in the spool. One leaves it only when all before it have.
    progress: VecDeque<ActionProgress>,
    /// How many have left it.
    left: usize,
    delivery: DeliveryStats,
    is_overflowing: bool,
    ends_since: Option<Instant>,
}

struct ActionShared {
    name: String,
    errand: Notifier,
    terms: RetryPolicy,
    state: Mutex<ActionState>,
    changed: Condvar,
    news: SegQueue<AlertEvent>,
}

pub struct Action {
    shared: Arc<ActionShared>,
    threads: Vec<JoinHandle<()>>,
}

impl Action {
    /// Its spool is a file in `folder`, if there is one.
    pub fn start(
        name: &str,
        errand: Notifier,
        terms: RetryPolicy,
        folder: Option<&Path>,
        spool_bytes: usize,
    ) -> io::Result<Action> {
        let spool = Spool::of(&format!("action {}", name.to_ascii_lowercase()), folder, spool_bytes)?;
        let state = ActionState {
            progress: vec![ActionProgress::Waiting; spool.len()].into(),
            spool,
            left: 0,
            delivery: DeliveryStats { receiver: name.into(), ..DeliveryStats::default() },
            is_overflowing: false,
            ends_since: None,
        };
        let (changed, news) = Default::default();
        let shared =
            Arc::new(ActionShared { name: name.into(), errand, terms, state: Mutex::new(state), changed, news });
        let start =
            |shared: Arc<ActionShared>| thread::Builder::new().name("action".into()).spawn(move || shared.work());
        let threads = (0..terms.at_once).map(|_| start(shared.clone())).collect::<Result<_, _>>()?;
        Ok(Action { shared, threads })
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.shared.name.eq_ignore_ascii_case(name)
    }

    /// A clear always finds room, as it undoes what a raise has done.
    pub fn send(&self, event: &AlertEvent) {
        let message = [&event.subject.to_le_bytes()[..], event.json().as_bytes()].concat();
        let mut state = self.shared.lock();
        if state.spool.has_room(message.len()) || event.state() == Some("cleared") {
            state.spool.push(message);
            state.progress.push_back(ActionProgress::Waiting);
            self.shared.changed.notify_all();
        } else {
            state.delivery.overflowed += 1;
            if !std::mem::replace(&mut state.is_overflowing, true) {
                self.shared.tell_of_failure(None, "its spool is full, so alerts for it are being dropped");
            }
        }
    }

    /// The next message about something that it could not do.
    pub fn take_news(&self) -> Option<AlertEvent> {
        self.shared.news.pop()
    }

    pub fn delivery(&self) -> DeliveryStats {
        let state = self.shared.lock();
        DeliveryStats { waiting: state.undone(), ..state.delivery.clone() }
    }

    /// From now it retries nothing, and after one timeout it starts nothing.
    pub fn wind_down(&self) {
        self.shared.lock().ends_since = Some(Instant::now());
        self.shared.changed.notify_all();
    }

    pub fn finish(&mut self) -> DeliveryStats {
        self.threads.drain(..).for_each(|thread| joined(thread.join()));
        let state = &mut *self.shared.lock();
        state.spool.retain(state.progress.iter().map(|progress| *progress != ActionProgress::Done));
        state.spool.rewrite();
        state.delivery.clone().ended(state.undone(), state.spool.is_on_disk())
    }
}

impl ActionState {
    fn undone(&self) -> u64 {
        self.progress.iter().filter(|progress| **progress != ActionProgress::Done).count() as u64
    }

    /// The place of the first message that waits for no other.
    fn next(&self) -> Option<usize> {
        let mut busy = HashSet::new();
        let mut all = self.spool.iter().zip(&self.progress).take(MAX_AHEAD);
        all.position(|(message, &progress)| {
            progress != ActionProgress::Done
                && busy.insert(message.get(..SUBJECT_BYTES))
                && progress == ActionProgress::Waiting
        })
    }
}

impl ActionShared {
    fn lock(&self) -> MutexGuard<'_, ActionState> {
        self.state.lock().unpoisoned()
    }

    fn work(&self) {
        let mut state = self.lock();
        while state.ends_since.is_none_or(|since| since.elapsed() < self.terms.timeout) {
            let Some(at) = state.next() else {
                if state.ends_since.is_some() {
                    return;
                }
                state = self.changed.wait(state).unpoisoned();
                continue;
            };
            let json = state.spool.iter().nth(at).and_then(|message| message.get(SUBJECT_BYTES..)).unwrap_or_default();
            let (json, number) = (json.to_vec(), state.left + at);
            state.progress[at] = ActionProgress::Running;
            drop(state);
            let Some(outcome) = self.persist(&json) else { return };
            if let Err(setback) = &outcome {
                self.tell_of_failure(serde_json::from_slice(&json).ok(), &setback.reason);
            }
            state = self.lock();
            *(if outcome.is_ok() { &mut state.delivery.sent } else { &mut state.delivery.failed }) += 1;
            let at = number - state.left;
            state.progress[at] = ActionProgress::Done;
            while state.progress.pop_front_if(|progress| *progress == ActionProgress::Done).is_some() {
                state.spool.pop();
                state.left += 1;
            }
            state.is_overflowing &= !state.progress.is_empty();
            self.changed.notify_all();
        }
    }

    /// Tries until it succeeds or has no retry left. `None` if the run ends first, and the message is left for the next.
    fn persist(&self, json: &[u8]) -> Option<Result<(), DeliveryError>> {
        let (mut retries, mut pause) = (self.terms.retries, FIRST_PAUSE);
        loop {
            match self.errand.attempt(json, self.terms.timeout) {
                Err(setback) if !setback.is_final && retries > 0 => {}
                outcome => return Some(outcome),
            }
            let paused = self.changed.wait_timeout_while(self.lock(), pause, |state| state.ends_since.is_none());
            if paused.unpoisoned().0.ends_since.is_some() {
                return None;
            }
            (retries, pause) = (retries - 1, (2 * pause).min(LONGEST_PAUSE));
        }
    }

    fn tell_of_failure(&self, alert: Option<serde_json::Value>, reason: &str) {
        let field = |name: &str| alert.as_ref().and_then(|alert| alert[name].as_str());
        let what = field("message").map_or(String::new(), |message| format!(", for: {message}"));
        let sentence = format!("the action {} failed, as {reason}{what}", self.name);
        warn!("{sentence}");
        let about = [("of_alert", "alert"), ("of_id", "id"), ("of_state", "state")];
        let about = about.into_iter().filter_map(|(own, name)| Some((own, field(name)?)));
        let columns = [("action", self.name.as_str()), ("reason", reason)].into_iter().chain(about);
        let columns = columns.map(|(name, text)| (name, FieldValue::Text(text.into()))).collect();
        self.news.push(AlertEvent::news("wireql_action_failed", ERROR, wall_clock(), columns, Some(sentence)));
    }
}
