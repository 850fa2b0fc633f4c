//! Gets each message to every syslog receiver, in order, and counts what it cannot. Each has a spool and a thread of its own.

use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::message::MessageStyle;
use super::receiver::{SyslogReceiver, Transport};
use super::transport::{STALL, SyslogConnection};
use crate::alert::event::{AlertEvent, FieldValue};
use crate::sink::WhenFull;
use crate::sql::physical::WARNING;
use crate::storage::Spool;
use crate::threads::{Unpoisoned, joined};
use crate::types::plural;
use crate::types::time::wall_clock;

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// What became of the alerts for one receiver.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct DeliveryStats {
    pub receiver: String,
    /// For syslog, handed to the kernel, which is all that it lets be known.
    pub sent: u64,
    /// Refused over UDP, out of retries, or still waiting at the end with no spool on disk.
    pub failed: u64,
    /// Dropped because the spool was full.
    pub overflowed: u64,
    /// Left on disk for the next run.
    pub spooled: u64,
    #[serde(skip)]
    pub waiting: u64,
    #[serde(skip)]
    pub is_failing: bool,
}

impl DeliveryStats {
    /// At the end of a run, with so many still waiting.
    pub fn ended(mut self, waiting: u64, is_on_disk: bool) -> DeliveryStats {
        *(if is_on_disk { &mut self.spooled } else { &mut self.failed }) += waiting;
        self
    }
}

struct SenderState {
    spool: Spool,
    delivery: DeliveryStats,
    /// Those that have overflowed since the receiver was last told.
    untold: u64,
    /// Since when no message has got through.
    failing_since: Option<Instant>,
    ends_since: Option<Instant>,
}

struct SyslogSender {
    receiver: SyslogReceiver,
    style: Arc<MessageStyle>,
    state: Mutex<SenderState>,
    changed: Condvar,
}

pub struct Syslog {
    lines: Vec<(Arc<SyslogSender>, JoinHandle<()>)>,
    when_full: WhenFull,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach syslog at {receiver}: {error}")]
pub struct UnreachableReceiver {
    receiver: String,
    error: io::Error,
}

impl Syslog {
    pub fn none() -> Syslog {
        Syslog { lines: Vec::new(), when_full: WhenFull::Refuse }
    }

    /// A live run waits for a receiver over TCP or TLS that is not there yet. Its spools are files in `folder`, if there is one.
    pub fn connect(
        receivers: &[SyslogReceiver],
        style: MessageStyle,
        when_full: WhenFull,
        folder: Option<&Path>,
        spool_bytes: usize,
    ) -> Result<Syslog, UnreachableReceiver> {
        let style = Arc::new(style);
        let start = |receiver: &SyslogReceiver| {
            let mut connection = SyslogConnection::new(receiver)?;
            let may_wait =
                when_full == WhenFull::Refuse && matches!(receiver.transport, Transport::Tcp | Transport::Tls);
            if !may_wait {
                connection.connect()?;
            }
            let spool = Spool::of(&receiver.to_string(), folder, spool_bytes)?;
            let delivery = DeliveryStats { receiver: receiver.to_string(), ..DeliveryStats::default() };
            let state = Mutex::new(SenderState { spool, delivery, untold: 0, failing_since: None, ends_since: None });
            let line = Arc::new(SyslogSender {
                receiver: receiver.clone(),
                style: style.clone(),
                state,
                changed: Condvar::new(),
            });
            let own = line.clone();
            Ok((line, thread::Builder::new().name("syslog".into()).spawn(move || own.deliver(connection, may_wait))?))
        };
        let named = |(at, receiver): (usize, &SyslogReceiver)| {
            let is_repeated = receivers[..at].iter().any(|earlier| earlier.to_string() == receiver.to_string());
            let started = if is_repeated { Err(io::Error::other("it is named twice")) } else { start(receiver) };
            started.map_err(|error| UnreachableReceiver { receiver: receiver.to_string(), error })
        };
        Ok(Syslog { lines: receivers.iter().enumerate().map(named).collect::<Result<_, _>>()?, when_full })
    }

    pub fn send(&mut self, event: &AlertEvent) {
        for (line, _) in &self.lines {
            let mut state = line.lock();
            let has_room = |state: &SenderState| state.spool.has_room(line.receiver.most_bytes);
            // A file can wait for a receiver that is slow, though not for ever for one that has gone.
            while self.when_full == WhenFull::Wait
                && !has_room(&state)
                && state.failing_since.is_none_or(|since| since.elapsed() < STALL)
            {
                state = line.wait(state, RETRY_AFTER);
            }
            if has_room(&state) && state.untold == 0 {
                line.enqueue(&mut state, event);
                continue;
            }
            // Its number is used up, so that the receiver sees the gap.
            (state.spool.sequence, state.untold) = (state.spool.sequence + 1, state.untold + 1);
            state.delivery.overflowed += 1;
            if state.untold == 1 {
                warn!("the spool for {} is full, so alerts for it are being dropped", line.receiver);
            }
        }
    }

    pub fn deliveries(&self) -> Vec<DeliveryStats> {
        let of_line = |(line, _): &(Arc<SyslogSender>, _)| {
            let state = line.lock();
            DeliveryStats {
                waiting: state.spool.len() as u64,
                is_failing: state.failing_since.is_some(),
                ..state.delivery.clone()
            }
        };
        self.lines.iter().map(of_line).collect()
    }

    pub fn finish(&mut self) -> Vec<DeliveryStats> {
        for (line, _) in &self.lines {
            line.lock().ends_since = Some(Instant::now());
            line.changed.notify_all();
        }
        let finish = |(line, thread): (Arc<SyslogSender>, JoinHandle<()>)| {
            joined(thread.join());
            let state = &mut *line.lock();
            line.tell_of_loss(state);
            state.spool.rewrite();
            state.delivery.clone().ended(state.spool.len() as u64, state.spool.is_on_disk())
        };
        self.lines.drain(..).map(finish).collect()
    }
}

impl SyslogSender {
    fn lock(&self) -> MutexGuard<'_, SenderState> {
        self.state.lock().unpoisoned()
    }

    fn wait<'a>(&self, state: MutexGuard<'a, SenderState>, most: Duration) -> MutexGuard<'a, SenderState> {
        self.changed.wait_timeout(state, most).unpoisoned().0
    }

    fn enqueue(&self, state: &mut SenderState, event: &AlertEvent) {
        state.spool.push(self.style.write(event, &self.receiver, state.spool.sequence));
        self.changed.notify_all();
    }

    fn tell_of_loss(&self, state: &mut SenderState) {
        if let lost @ 1.. = std::mem::take(&mut state.untold) {
            let sentence = Some(format!("{} did not fit in the spool", plural(lost, "message")));
            let columns = vec![("lost", FieldValue::Number(lost.to_string()))];
            self.enqueue(state, &AlertEvent::news("wireql_loss", WARNING, wall_clock(), columns, sentence));
        }
    }

    fn deliver(&self, mut connection: SyslogConnection, mut is_unproven: bool) {
        let mut told = Vec::new();
        loop {
            let mut state = self.lock();
            while state.spool.len() == 0 && state.ends_since.is_none() && !is_unproven {
                state = self.wait(state, Duration::from_secs(3600));
            }
            let (message, mut lost) = (state.spool.iter().next().map(Vec::from), Vec::new());
            if message.is_none() && state.ends_since.is_some() {
                return;
            }
            drop(state);
            // With nothing to send yet it connects, so that a wrong address or certificate shows at the start.
            let outcome = match &message {
                Some(message) => connection.send(message, &mut |error| lost.push(error)),
                None => connection.connect(),
            };
            let mut state = self.lock();
            is_unproven = false;
            if let Err(error) = outcome {
                if state.failing_since.is_none() {
                    warn!("cannot reach {}, so alerts for it will wait: {error}", self.receiver);
                }
                let since = *state.failing_since.get_or_insert_with(Instant::now);
                if state.ends_since.is_some() && (state.spool.is_on_disk() || since.elapsed() > STALL) {
                    return;
                }
                drop(state);
                thread::sleep(RETRY_AFTER);
            } else if message.is_some() {
                if state.failing_since.take().is_some() {
                    info!("{} is taking alerts again", self.receiver);
                }
                state.spool.pop();
                state.delivery.sent = (state.delivery.sent + 1).saturating_sub(lost.len() as u64);
                state.delivery.failed += lost.len() as u64;
                // Each kind of trouble is told once; the counters tell the rest.
                for error in lost.into_iter().filter(|error| !told.contains(&error.kind())).collect::<Vec<_>>() {
                    told.push(error.kind());
                    warn!("an alert did not reach {}: {error}", self.receiver);
                }
                if state.spool.has_room(2 * self.receiver.most_bytes) {
                    self.tell_of_loss(&mut state);
                }
                self.changed.notify_all();
            }
        }
    }
}
