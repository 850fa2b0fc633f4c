//! Appends, reads and deletes log entries over one connection to NATS. Every request has a timeout.

use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, RawMessageError, Stream};
use async_nats::{Client, jetstream};
use futures_util::StreamExt;

use super::error::LogError;

/// How long a caller waits after an error before it reconnects.
pub const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The timeout of a request that transfers little data.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The slowest link that is supported. A request's timeout includes the time to transfer its data at this rate.
const MIN_BYTES_PER_SECOND: usize = 64 << 10;
/// The NATS client's own timeout is set so high that only [`with_timeout`] ever ends a request.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// How long entries are kept in a stream that wireql creates itself.
const DEFAULT_RETENTION: Duration = Duration::from_secs(24 * 3600);
const MAX_ENTRY_BYTES: usize = 1 << 20;

// A reader fetches entries in pull requests, each of which ends at the first of these three limits.
const MAX_PULL_TIME: Duration = Duration::from_secs(1);
const MAX_PULL_MESSAGES: usize = 1024;
const MAX_PULL_BYTES: usize = 16 << 20;
/// The server deletes a reader's consumer after this time without a pull request.
const CONSUMER_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// An entry as it was read from the log, before decoding.
pub struct LogEntry {
    /// The entry's position in the log. The first entry is number 1.
    pub sequence: u64,
    /// The subject without the prefix `wireql.NAME.`, such as `seal` or `sensor.east`.
    pub subject: String,
    pub payload: Vec<u8>,
}

/// Selects how long a reader waits for each entry.
#[derive(Clone, Copy)]
pub enum LinkSpeed {
    /// The reader waits for [`REQUEST_TIMEOUT`], and so detects a dead connection quickly.
    Normal,
    /// The reader waits long enough for an entry of the maximum size to cross the slowest supported link.
    Slow,
}

/// An open connection to the log's stream.
pub struct LogConnection {
    jetstream: jetstream::Context,
    stream: Stream,
    /// The start of every subject in this log, which is `wireql.NAME.`.
    subject_prefix: String,
}

impl LogConnection {
    /// Opens the stream, and creates it if it does not exist.
    pub(super) async fn open(client: Client, stream_name: &str) -> Result<LogConnection, LogError> {
        let mut jetstream = jetstream::new(client);
        jetstream.set_timeout(CLIENT_TIMEOUT);
        let subject_prefix = format!("wireql.{stream_name}.");
        let config = Config {
            name: stream_name.into(),
            subjects: vec![format!("{subject_prefix}>")],
            max_age: DEFAULT_RETENTION,
            ..Config::default()
        };
        let stream = with_timeout(0, jetstream.get_or_create_stream(config))
            .await
            .map_err(|error| LogError { message: format!("{error}; is JetStream on?"), ..error })?;
        Ok(LogConnection { jetstream, stream, subject_prefix })
    }

    /// Appends an entry, waits for the server's acknowledgement, and returns the entry's sequence number.
    pub async fn append(&self, subject: &str, payload: Vec<u8>) -> Result<u64, LogError> {
        let subject = format!("{}{subject}", self.subject_prefix);
        let payload_bytes = payload.len();
        let publish = async {
            let pending_acknowledgement = self.jetstream.publish(subject, payload.into()).await?;
            pending_acknowledgement.await
        };
        Ok(with_timeout(payload_bytes, publish).await?.sequence)
    }

    /// Returns the sequence number of the entry that was last when this connection opened, or 0 for a new log.
    pub fn last_sequence_at_connect(&self) -> u64 {
        self.stream.cached_info().state.last_sequence
    }

    /// Returns the payload of the latest entry that has this subject.
    pub async fn get_last(&self, subject: &str) -> Result<Option<Vec<u8>>, LogError> {
        let subject = format!("{}{subject}", self.subject_prefix);
        with_timeout(0, async { payload_if_found(self.stream.get_last_raw_message_by_subject(&subject).await) }).await
    }

    /// Returns the payload of an entry, or `None` if the entry has expired or has been deleted.
    pub async fn get(&self, sequence: u64) -> Result<Option<Vec<u8>>, LogError> {
        with_timeout(MAX_ENTRY_BYTES, async { payload_if_found(self.stream.get_raw_message(sequence).await) }).await
    }

    /// Deletes one entry.
    ///
    /// Entries are never purged by subject, because on NATS 2.9.10 such a purge makes every reader skip the entries
    /// that it has not yet read.
    pub async fn delete(&self, sequence: u64) -> Result<(), LogError> {
        let subject = format!("STREAM.MSG.DELETE.{}", self.stream.cached_info().config.name);
        let request = serde_json::json!({"seq": sequence, "no_erase": true});
        let _response: serde_json::Value = with_timeout(0, self.jetstream.request(subject, &request)).await?;
        Ok(())
    }

    /// Calls `on_entry` for each entry after the sequence number `after`, and waits for new entries at the end of the
    /// log. Returns when `on_entry` returns false, or at the first error.
    pub async fn read_after(
        &self,
        after: u64,
        link_speed: LinkSpeed,
        mut on_entry: impl AsyncFnMut(LogEntry) -> bool,
    ) -> Result<(), LogError> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: CONSUMER_IDLE_TIMEOUT,
            ..pull::Config::default()
        };
        let consumer = with_timeout(0, self.stream.create_consumer(config)).await?;
        let expected_entry_bytes = match link_speed {
            LinkSpeed::Normal => 0,
            LinkSpeed::Slow => MAX_ENTRY_BYTES,
        };

        let mut received = 0;
        loop {
            let pull =
                consumer.batch().max_messages(MAX_PULL_MESSAGES).max_bytes(MAX_PULL_BYTES).expires(MAX_PULL_TIME);
            let mut messages = with_timeout(0, pull.messages()).await?;
            let received_before_pull = received;
            loop {
                let next_message = async { Ok::<_, LogError>(messages.next().await) };
                let message = match with_timeout(expected_entry_bytes, next_message).await? {
                    Some(Ok(message)) => message,
                    None => break,
                    // A pull request that reaches its byte limit ends with an error.
                    Some(Err(_)) if received > received_before_pull => break,
                    Some(Err(error)) => return Err(LogError::transient(error)),
                };

                // Messages are not acknowledged, so only the consumer's numbering reveals a lost message.
                let info = message.info().map_err(LogError::transient)?;
                received += 1;
                if info.consumer_sequence != received {
                    return Err(LogError::transient("a message from the server was lost in transit"));
                }

                let entry = LogEntry {
                    sequence: info.stream_sequence,
                    subject: message.subject.strip_prefix(&self.subject_prefix).unwrap_or_default().into(),
                    payload: message.payload.to_vec(),
                };
                if !on_entry(entry).await {
                    return Ok(());
                }
            }
        }
    }
}

/// Runs a future on the calling thread, in a new async runtime. Fails only if the runtime cannot be created.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T, LogError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(LogError::permanent)?;
    Ok(runtime.block_on(future))
}

/// Awaits a request that transfers up to `payload_bytes`. A timeout or a failure becomes a transient error.
async fn with_timeout<T, E: Display>(
    payload_bytes: usize,
    request: impl IntoFuture<Output = Result<T, E>>,
) -> Result<T, LogError> {
    let transfer_time = Duration::from_secs((payload_bytes / MIN_BYTES_PER_SECOND) as u64);
    match tokio::time::timeout(REQUEST_TIMEOUT + transfer_time, request).await {
        Ok(result) => result.map_err(LogError::transient),
        Err(_) => Err(LogError::transient("the NATS server did not respond in time")),
    }
}

/// Converts the server's "no message found" error into `None`.
fn payload_if_found(result: Result<StreamMessage, RawMessageError>) -> Result<Option<Vec<u8>>, RawMessageError> {
    match result {
        Ok(message) => Ok(Some(message.payload.into())),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(error),
    }
}
