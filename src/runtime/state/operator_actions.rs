//! The actions that an operator takes in the console, and the queue that carries them to the output thread.

use std::net::IpAddr;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde::Deserialize;

use crate::threads::Unpoisoned;

/// An action that the output thread has not started by this time is cancelled, so that it cannot happen by surprise later.
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// The serialised names are part of the API. A misspelt `values` must not silence every key, so unknown fields are refused.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum OperatorAction {
    /// Marks an open alert or incident as being handled.
    Acknowledge {
        id: String,
    },
    /// Clears an open alert.
    Clear {
        id: String,
    },
    Silence {
        alert: String,
        #[serde(default)]
        values: Vec<String>,
        seconds: u32,
    },
    Unsilence {
        alert: String,
        #[serde(default)]
        values: Vec<String>,
    },
    /// Announces the routes of a mitigation that is pending or withdrawn.
    Approve {
        id: String,
        /// The state that the operator has seen. The action is refused if someone else has changed it since.
        expected_state: Option<String>,
    },
    Withdraw {
        id: String,
    },
}

/// An action, and who has asked for it.
#[derive(Deserialize)]
pub struct ActionRequest {
    #[serde(flatten)]
    pub action: OperatorAction,
    /// The name that the operator has given. The token is shared, so the name is not authenticated.
    pub user: String,
    #[serde(default)]
    pub comment: String,
    /// The address from which the request came.
    #[serde(skip)]
    pub client: Option<IpAddr>,
}

/// A sentence that says what was done, or why nothing was.
pub type ActionOutcome = Result<String, String>;

#[derive(Default)]
struct Waiting {
    requests: Vec<(u64, ActionRequest, mpsc::Sender<ActionOutcome>)>,
    next_number: u64,
}

#[derive(Default)]
pub struct OperatorActionQueue(Mutex<Waiting>);

impl OperatorActionQueue {
    /// Queues a request, and blocks until it has been applied or cancelled.
    pub fn submit(&self, request: ActionRequest) -> ActionOutcome {
        let (sender, outcome) = mpsc::channel();
        let mut waiting = self.0.lock().unpoisoned();
        let number = waiting.next_number;
        waiting.next_number += 1;
        waiting.requests.push((number, request, sender));
        drop(waiting);

        let received = outcome.recv_timeout(START_TIMEOUT).or_else(|_| {
            // Removing the request drops its sender. If the request has been taken already, its outcome is on the way.
            self.0.lock().unpoisoned().requests.retain(|&(other, ..)| other != number);
            outcome.recv()
        });
        received.unwrap_or_else(|_| Err("wireql is too busy or is stopping, so nothing was done".into()))
    }

    /// Removes the waiting requests. The caller must send the outcome of each.
    pub fn take(&self) -> Vec<(ActionRequest, mpsc::Sender<ActionOutcome>)> {
        self.0.lock().unpoisoned().requests.drain(..).map(|(_, request, sender)| (request, sender)).collect()
    }
}
