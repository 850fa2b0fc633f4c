//! Delivers each event to every syslog receiver, in order, and counts the messages that are lost.
//!
//! Each receiver has its own spool and its own thread. A message stays in the spool until the thread has sent it,
//! and over TCP or TLS until the receiver's TCP has acknowledged it.
//!
//! When a spool is full, new messages are dropped and their sequence numbers are skipped. Once the spool has space
//! again, a `wireql_loss` message reports how many were dropped, and only then are new messages accepted. The report
//! therefore always directly follows the gap in the sequence numbers.

use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::connection::{IO_TIMEOUT, SyslogConnection};
use super::message::SyslogFormatter;
use super::receiver::{SyslogReceiver, Transport};
use crate::alert::delivery_stats::DeliveryStats;
use crate::alert::event::AlertEvent;
use crate::alert::field_value::FieldValue;
use crate::sink::WhenFull;
use crate::sql::physical::SEVERITY_WARNING;
use crate::storage::Spool;
use crate::threads::{Unpoisoned, propagate_panic};
use crate::types::plural;
use crate::types::time::wall_clock;

/// The time between two attempts to reach a receiver.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The number of messages that are written before the thread waits for their acknowledgment.
const MAX_UNACKNOWLEDGED_MESSAGES: usize = 512;
/// How long an idle thread sleeps if nothing wakes it.
const IDLE_WAIT: Duration = Duration::from_secs(3600);

/// Sends events to all `--syslog` receivers.
pub struct SyslogClient {
    senders: Vec<RunningSender>,
    when_full: WhenFull,
}

/// The error for a receiver that cannot be opened at startup.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach syslog at {receiver}: {error}")]
pub struct UnreachableReceiver {
    receiver: String,
    error: io::Error,
}

/// A sender with its thread.
struct RunningSender {
    sender: Arc<SyslogSender>,
    thread: JoinHandle<()>,
}

/// The spool of one receiver, which the dispatching thread fills and the receiver's thread empties.
struct SyslogSender {
    receiver: SyslogReceiver,
    formatter: Arc<SyslogFormatter>,
    state: Mutex<SenderState>,
    /// Signalled when a message is added or removed, and at shutdown.
    changed: Condvar,
}

struct SenderState {
    spool: Spool,
    stats: DeliveryStats,
    /// The number of dropped messages that no `wireql_loss` message has reported yet.
    unreported_drops: u64,
    /// The time of the first failure since the last message that was sent.
    failing_since: Option<Instant>,
    is_shutting_down: bool,
}

impl SyslogClient {
    /// Creates a client that discards every event.
    pub fn without_receivers() -> SyslogClient {
        SyslogClient { senders: Vec::new(), when_full: WhenFull::Discard }
    }

    /// Opens a spool and starts a thread for each receiver. The spools are on disk if there is a `state_directory`.
    ///
    /// A receiver that cannot be opened is an error, with one exception. A run that never waits for its receivers, such
    /// as a live capture, starts without a TCP or TLS receiver, and keeps trying to connect.
    pub fn connect(
        receivers: &[SyslogReceiver],
        formatter: SyslogFormatter,
        when_full: WhenFull,
        state_directory: Option<&Path>,
        spool_bytes: usize,
    ) -> Result<SyslogClient, UnreachableReceiver> {
        let formatter = Arc::new(formatter);
        let mut senders = Vec::new();
        for (index, receiver) in receivers.iter().enumerate() {
            let name = receiver.to_string();
            // Two receivers that differ only in their options would share a spool file.
            let result = if receivers[..index].iter().any(|earlier| earlier.to_string() == name) {
                Err(io::Error::other("--syslog names this receiver more than once"))
            } else {
                RunningSender::start(receiver, formatter.clone(), when_full, state_directory, spool_bytes)
            };
            senders.push(result.map_err(|error| UnreachableReceiver { receiver: name, error })?);
        }
        Ok(SyslogClient { senders, when_full })
    }

    /// Adds the event to the spool of every receiver.
    pub fn send(&mut self, event: &AlertEvent) {
        for RunningSender { sender, .. } in &self.senders {
            sender.submit(event, self.when_full);
        }
    }

    /// Waits until the unsent messages would survive a power failure.
    pub fn sync(&self) {
        for RunningSender { sender, .. } in &self.senders {
            sender.lock().spool.sync();
        }
    }

    /// Returns the current counters of each receiver.
    pub fn stats(&self) -> Vec<DeliveryStats> {
        self.senders.iter().map(|running| running.sender.stats()).collect()
    }

    /// Sends the remaining messages as far as possible, stops the threads, and returns the final counters.
    pub fn finish(&mut self) -> Vec<DeliveryStats> {
        // All threads are signalled before any is joined, so that their timeouts run concurrently.
        for RunningSender { sender, .. } in &self.senders {
            sender.lock().is_shutting_down = true;
            sender.changed.notify_all();
        }
        self.senders.drain(..).map(RunningSender::join).collect()
    }
}

impl RunningSender {
    fn start(
        receiver: &SyslogReceiver,
        formatter: Arc<SyslogFormatter>,
        when_full: WhenFull,
        state_directory: Option<&Path>,
        spool_bytes: usize,
    ) -> io::Result<RunningSender> {
        let mut connection = SyslogConnection::new(receiver)?;
        let connects_in_background =
            when_full == WhenFull::Discard && matches!(receiver.transport, Transport::Tcp | Transport::Tls);
        if !connects_in_background {
            connection.connect()?;
        }
        let state = SenderState {
            spool: Spool::for_receiver(&receiver.to_string(), state_directory, spool_bytes)?,
            stats: DeliveryStats::new(receiver.to_string()),
            unreported_drops: 0,
            failing_since: None,
            is_shutting_down: false,
        };
        let sender = Arc::new(SyslogSender {
            receiver: receiver.clone(),
            formatter,
            state: Mutex::new(state),
            changed: Condvar::new(),
        });
        sender.report_damage(&mut sender.lock());
        let thread = thread::Builder::new().name("syslog".into()).spawn({
            let sender = sender.clone();
            move || sender.run(connection, connects_in_background)
        })?;
        Ok(RunningSender { sender, thread })
    }

    /// Waits for the thread to end, compacts the spool file, and returns the final counters.
    fn join(self) -> DeliveryStats {
        propagate_panic(self.thread.join());
        let mut state = self.sender.lock();
        self.sender.report_drops(&mut state);
        state.spool.rewrite_file();
        state.stats.at_exit(&state.spool)
    }
}

impl SyslogSender {
    fn lock(&self) -> MutexGuard<'_, SenderState> {
        self.state.lock().unpoisoned()
    }

    fn wait<'a>(&self, state: MutexGuard<'a, SenderState>, timeout: Duration) -> MutexGuard<'a, SenderState> {
        let (state, _) = self.changed.wait_timeout(state, timeout).unpoisoned();
        state
    }

    fn stats(&self) -> DeliveryStats {
        let state = self.lock();
        DeliveryStats { is_failing: state.failing_since.is_some(), ..state.stats.while_running(&state.spool) }
    }

    /// Adds the event to the spool, or counts the event as dropped.
    fn submit(&self, event: &AlertEvent, when_full: WhenFull) {
        let has_room = |state: &SenderState| state.spool.has_room_for(self.receiver.max_bytes);
        let mut state = self.lock();
        // A replay waits for a slow receiver, but waits only for a limited time if the receiver is unreachable.
        while when_full == WhenFull::Wait
            && !has_room(&state)
            && state.failing_since.is_none_or(|since| since.elapsed() < IO_TIMEOUT)
        {
            state = self.wait(state, RETRY_INTERVAL);
        }
        if has_room(&state) && state.unreported_drops == 0 {
            self.enqueue(&mut state, event);
            return;
        }
        // Skipping the sequence number shows the receiver that a message is missing.
        state.spool.next_sequence += 1;
        state.unreported_drops += 1;
        state.stats.overflowed += 1;
        if state.unreported_drops == 1 {
            warn!("the spool for {} is full, so alerts for it are being dropped", self.receiver);
        }
    }

    fn enqueue(&self, state: &mut SenderState, event: &AlertEvent) {
        let message = self.formatter.format(event, &self.receiver, state.spool.next_sequence);
        state.spool.push(message);
        self.changed.notify_all();
    }

    /// Enqueues a `wireql_loss` message if any dropped messages have not been reported yet.
    fn report_drops(&self, state: &mut SenderState) {
        let count = std::mem::take(&mut state.unreported_drops);
        if count > 0 {
            self.report_loss(state, count, format!("{} did not fit in the spool", plural(count, "message")));
        }
    }

    /// Enqueues a `wireql_loss` message if the spool of the previous run was damaged.
    fn report_damage(&self, state: &mut SenderState) {
        let count = state.spool.damaged_messages;
        if count > 0 {
            state.stats.failed += count;
            self.report_loss(state, count, format!("a damaged spool lost about {}", plural(count, "message")));
        }
    }

    fn report_loss(&self, state: &mut SenderState, count: u64, text: String) {
        let columns = vec![("lost", FieldValue::Number(count.to_string()))];
        self.enqueue(
            state,
            &AlertEvent::system_event("wireql_loss", SEVERITY_WARNING, wall_clock(), columns, Some(text)),
        );
    }

    /// The body of the receiver's thread, which sends the spooled messages until shutdown.
    ///
    /// With `needs_first_attempt`, the thread tries to connect even if there is no message. A wrong address or
    /// certificate is then reported at startup, instead of at the first alert.
    fn run(&self, mut connection: SyslogConnection, mut needs_first_attempt: bool) {
        let mut logged_error_kinds = Vec::new();
        loop {
            let mut state = self.lock();
            while state.spool.len() == 0 && !state.is_shutting_down && !needs_first_attempt {
                state = self.wait(state, IDLE_WAIT);
            }
            // A crash repeats the messages that were sent but not yet removed, so only TCP sends several at a time.
            let is_acknowledged = matches!(self.receiver.transport, Transport::Tcp | Transport::Tls);
            let max_messages = if is_acknowledged { MAX_UNACKNOWLEDGED_MESSAGES } else { 1 };
            let messages: Vec<Vec<u8>> = state.spool.iter().take(max_messages).map(Vec::from).collect();
            if messages.is_empty() && state.is_shutting_down {
                return;
            }
            drop(state);

            let (mut delivered, mut udp_errors) = (0, Vec::new());
            let result = match messages.len() {
                0 => connection.connect(),
                _ => connection.send(&messages, &mut delivered, &mut udp_errors),
            };
            needs_first_attempt = false;

            if delivered > 0 {
                self.record_sent(delivered, udp_errors, &mut logged_error_kinds);
            }
            if let Err(error) = result {
                let should_retry = self.record_failure(&error);
                if !should_retry {
                    return;
                }
                thread::sleep(RETRY_INTERVAL);
            }
        }
    }

    /// Records a failure to connect or to send, and returns whether to try again.
    fn record_failure(&self, error: &io::Error) -> bool {
        let mut state = self.lock();
        if state.failing_since.is_none() {
            warn!("cannot reach {}, so alerts for it will wait: {error}", self.receiver);
        }
        let failing_since = *state.failing_since.get_or_insert_with(Instant::now);
        // A spool on disk can wait for the next run. A spool in memory would be lost, which justifies a short delay.
        !state.is_shutting_down || (!state.spool.is_on_disk() && failing_since.elapsed() <= IO_TIMEOUT)
    }

    /// Removes the `count` messages that have been sent from the spool, and updates the counters.
    fn record_sent(&self, count: usize, mut udp_errors: Vec<io::Error>, logged_error_kinds: &mut Vec<io::ErrorKind>) {
        let mut state = self.lock();
        if state.failing_since.take().is_some() {
            info!("{} is accepting alerts again", self.receiver);
        }
        for _ in 0..count {
            state.spool.pop();
        }

        // Each UDP error is for this message, or for an earlier message that has been counted as sent.
        let lost = udp_errors.len() as u64;
        state.stats.sent = (state.stats.sent + count as u64).saturating_sub(lost);
        state.stats.failed += lost;
        // Later errors of a kind that has been logged appear only in the counters.
        udp_errors.retain(|error| !logged_error_kinds.contains(&error.kind()));
        for error in udp_errors {
            logged_error_kinds.push(error.kind());
            warn!("an alert did not reach {}: {error}", self.receiver);
        }

        // The spool needs space for the report and for the next message.
        if state.spool.has_room_for(2 * self.receiver.max_bytes) {
            self.report_drops(&mut state);
        }
        self.changed.notify_all();
    }
}
