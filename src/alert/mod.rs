//! Alerts as syslog messages, and their delivery.

mod message;
mod transport;

use std::io;

pub use message::{FACILITIES, Style};
pub use transport::Receiver;

use syslog_fmt::Severity;

use crate::data::{Batch, Cell, Type};
use crate::output::{Queue, Row, WhenFull, say};
use crate::plan::{Order, Output, Priority};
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

    /// Sends a row of an alert, for an event at `time`.
    pub fn send(&mut self, row: Row, severity: usize, time: i64) {
        for line in &mut self.lines {
            let message = match line.receiver {
                Receiver::Udp(_) => self.style.rfc_5424(row, severity, time),
                Receiver::Unix(_) => self.style.local(row, severity, time),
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

    /// Sends news of the monitor itself, in the form of an alert.
    pub fn tell(&mut self, name: &str, fields: &[(&str, &str)], is_warning: bool, time: i64) {
        let mut batch = Batch::default();
        batch.reset(fields.iter().map(|_| Type::String));
        batch.columns.iter_mut().zip(fields).for_each(|(column, (_, value))| column.push(Cell::Long(value.as_bytes())));
        let output = Output {
            name: name.into(),
            columns: fields.iter().map(|(name, _)| ((*name).into(), Type::String)).collect(),
            order: Order::Windows(Vec::new()),
            is_printed: false,
            is_saved: false,
            severity: None,
            priority: Priority::default(),
        };
        let severity = if is_warning { Severity::Warning } else { Severity::Notice };
        self.send(Row { output: &output, batch: &batch, index: 0 }, severity as usize, time);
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
