//! Alerts: their life cycle, their syslog messages, and their delivery.

mod desk;
mod event;
mod life;
mod message;
mod store;
mod transport;

use std::io;

pub use desk::Desk;
pub use event::{Datum, Event, Evidence};
pub use message::{FACILITIES, Style};
pub use store::{Request, Silence, Store};
pub use transport::Receiver;

use crate::output::{Queue, WhenFull, say};
use transport::Connection;

/// Messages that may wait for each receiver.
const QUEUE_MESSAGES: usize = 65_536;

/// What became of the alerts for one receiver.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Delivery {
    pub receiver: String,
    /// Handed to the kernel. Over UDP, that is all that can be known.
    pub sent: u64,
    /// Refused by the receiver or the network.
    pub failed: u64,
    /// Dropped because the receiver's queue was full.
    pub overflowed: u64,
}

struct Line {
    receiver: Receiver,
    queue: Queue<Vec<u8>, Delivery>,
    overflowed: u64,
}

/// Sends each alert to every receiver.
pub struct Syslog {
    style: Style,
    lines: Vec<Line>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach syslog at {receiver}: {error}")]
pub struct Unreachable {
    receiver: String,
    error: io::Error,
}

impl Syslog {
    pub fn connect(receivers: &[Receiver], style: Style, when_full: WhenFull) -> Result<Syslog, Unreachable> {
        let start = |receiver: &Receiver| {
            let (connection, name) = (Connection::open(receiver)?, receiver.to_string());
            let queue =
                Queue::start("syslog", QUEUE_MESSAGES, when_full, |messages| deliver(connection, name, messages))?;
            Ok(Line { receiver: receiver.clone(), queue, overflowed: 0 })
        };
        let named = |receiver| start(receiver).map_err(|error| Unreachable { receiver: receiver.to_string(), error });
        Ok(Syslog { style, lines: receivers.iter().map(named).collect::<Result<_, _>>()? })
    }

    pub fn has_receivers(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn send(&mut self, event: &Event) {
        for line in &mut self.lines {
            let message = match line.receiver {
                Receiver::Udp(_) => self.style.rfc_5424(event),
                Receiver::Unix(_) => self.style.local(event),
            };
            if !line.queue.push(message) {
                line.overflowed += 1;
                if line.overflowed == 1 {
                    say(format_args!(
                        "warning: {} is not keeping up, so alerts for it are being dropped",
                        line.receiver
                    ));
                }
            }
        }
    }

    pub fn finish(self) -> Vec<Delivery> {
        self.lines.into_iter().map(|line| Delivery { overflowed: line.overflowed, ..line.queue.finish() }).collect()
    }
}

fn deliver(mut connection: Connection, receiver: String, messages: impl IntoIterator<Item = Vec<u8>>) -> Delivery {
    let mut delivery = Delivery { receiver, ..Delivery::default() };
    let mut errors = Vec::new();
    for message in messages {
        delivery.sent += 1;
        connection.send(&message, |error| {
            (delivery.sent, delivery.failed) = (delivery.sent.saturating_sub(1), delivery.failed + 1);
            // Each kind of trouble is told once; the counters tell the rest.
            if !errors.contains(&error.kind()) {
                errors.push(error.kind());
                say(format_args!("warning: an alert did not reach {}: {error}", delivery.receiver));
            }
        });
    }
    delivery
}
