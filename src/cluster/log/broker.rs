//! The log: one stream of NATS JetStream. Nothing here depends on more than the order of its messages.

use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, RawMessageError, Stream};
use async_nats::{ConnectErrorKind, ConnectOptions, ServerAddr, jetstream};
use futures_util::StreamExt;
use rustls::ClientConfig;

use crate::storage::text_file;
use crate::tls;

pub const RETRY_AFTER: Duration = Duration::from_millis(250);
/// For an answer; a large message has a second more for each [`SLOWEST_BYTES`].
const PATIENCE: Duration = Duration::from_secs(3);
const SLOWEST_BYTES: usize = 64 << 10;
/// Of a stream that wireql has to make itself.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const MAX_ENTRY_BYTES: usize = 1 << 20;
const PULL_TIME: Duration = Duration::from_secs(1);
const PULL_MESSAGES: usize = 1024;
const PULL_BYTES: usize = 16 << 20;

/// The last words of the subjects. A sensor's has its name after that.
pub const SENSOR: &str = "sensor";
pub const SEAL: &str = "seal";
pub const PROBE: &str = "probe";
pub const PART: &str = "part";
pub const COMMIT: &str = "commit";

#[derive(Clone)]
pub struct Broker {
    servers: Vec<ServerAddr>,
    /// The stream's.
    pub name: String,
    secret: Option<String>,
    tls: Option<ClientConfig>,
}

#[derive(Debug, thiserror::Error)]
#[error("{words}")]
pub struct LogError {
    words: String,
    /// Trying again will not help.
    pub is_lasting: bool,
}

impl LogError {
    fn passing(error: impl std::fmt::Display) -> LogError {
        LogError { words: format!("cannot use the log: {error}"), is_lasting: false }
    }

    pub fn lasting(words: impl std::fmt::Display) -> LogError {
        LogError { words: words.to_string(), is_lasting: true }
    }
}

pub struct LogEntry {
    pub sequence: u64,
    /// Without what all the log's subjects begin with.
    pub subject: String,
    pub bytes: Vec<u8>,
}

pub struct Log {
    context: jetstream::Context,
    stream: Stream,
    prefix: String,
}

async fn within<T, E: std::fmt::Display>(
    bytes: usize,
    work: impl IntoFuture<Output = Result<T, E>>,
) -> Result<T, LogError> {
    let limit = PATIENCE + Duration::from_secs((bytes / SLOWEST_BYTES) as u64);
    tokio::time::timeout(limit, work)
        .await
        .map_err(|_| LogError::passing("it does not answer"))?
        .map_err(LogError::passing)
}

fn found(message: Result<StreamMessage, RawMessageError>) -> Result<Option<Vec<u8>>, RawMessageError> {
    match message {
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        other => other.map(|message| Some(message.payload.into())),
    }
}

/// Runs the work on the calling thread.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T, LogError> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(LogError::lasting)?.block_on(work))
}

impl Broker {
    /// It reads its files now, and connects to nothing.
    pub fn new(
        urls: &[String],
        name: &str,
        credentials: Option<&Path>,
        (ca, identity): (Option<&Path>, Option<(&Path, &Path)>),
    ) -> Result<Broker, String> {
        let server = |url: &String| match url.parse::<ServerAddr>() {
            Ok(server) if server.has_user_pass() => {
                Err("--nats takes no password; put it in --nats-credentials".into())
            }
            parsed => parsed.map_err(|error| format!("--nats {url}: {error}")),
        };
        let secret = credentials.map(|path| {
            text_file::read(path, 1)
                .map_err(|error| format!("cannot use --nats-credentials {}: {error}", path.display()))
        });
        let needs_tls = ca.is_some() || identity.is_some() || urls.iter().any(|url| url.starts_with("tls:"));
        let broker = Broker {
            servers: urls.iter().map(server).collect::<Result<_, String>>()?,
            name: name.into(),
            secret: secret.transpose()?.map(|secret| secret.trim().into()),
            tls: needs_tls.then(|| tls::client(ca, identity)).transpose().map_err(|error| error.to_string())?,
        };
        broker.options().map(|_| broker)
    }

    fn options(&self) -> Result<ConnectOptions, String> {
        let options = match self.secret.as_deref() {
            None => ConnectOptions::new(),
            Some(file) if file.starts_with("--") => {
                ConnectOptions::with_credentials(file).map_err(|error| format!("--nats-credentials: {error}"))?
            }
            Some(secret) => match secret.split_once(':') {
                Some((user, password)) => ConnectOptions::with_user_and_password(user.into(), password.into()),
                None if secret.starts_with("SU") && secret.len() == 58 => ConnectOptions::with_nkey(secret.into()),
                None => ConnectOptions::with_token(secret.into()),
            },
        };
        let secured =
            self.tls.iter().fold(options, |options, tls| options.tls_client_config(tls.clone()).require_tls(true));
        Ok(secured.name("wireql").connection_timeout(PATIENCE))
    }

    /// Makes the stream if there is none. After any trouble a user connects anew, so no old write lingers in a buffer.
    pub async fn connect(&self) -> Result<Log, LogError> {
        use ConnectErrorKind::{Authentication, AuthorizationViolation, Tls};
        let connected = self.options().map_err(LogError::lasting)?.connect(&self.servers).await;
        let client = connected.map_err(|error| {
            let places = Vec::from_iter(self.servers.iter().map(|own| format!("{}:{}", own.host(), own.port())));
            let words = format!("cannot connect to NATS at {}: {error}", places.join(", "));
            let is_refused = matches!(error.kind(), Authentication | AuthorizationViolation | Tls);
            LogError { is_lasting: is_refused || words.contains("certificate"), words }
        })?;
        let (mut context, prefix) = (jetstream::new(client), format!("wireql.{}.", self.name));
        context.set_timeout(KEPT_FOR);
        let config = Config {
            name: self.name.clone(),
            subjects: vec![format!("{prefix}>")],
            max_age: KEPT_FOR,
            ..Config::default()
        };
        let stream = within(0, context.get_or_create_stream(config)).await;
        let stream = stream.map_err(|error| LogError { words: format!("{error}; is JetStream on?"), ..error })?;
        Ok(Log { context, stream, prefix })
    }
}

impl Log {
    /// Gives its sequence number.
    pub async fn append(&self, subject: &str, bytes: Vec<u8>) -> Result<u64, LogError> {
        let subject = format!("{}{subject}", self.prefix);
        Ok(within(bytes.len(), async { self.context.publish(subject, bytes.into()).await?.await }).await?.sequence)
    }

    /// The sequence numbers of its first entry and of its last, when the connection was made.
    pub fn ends(&self) -> [u64; 2] {
        let state = &self.stream.cached_info().state;
        [state.first_sequence, state.last_sequence]
    }

    pub async fn last(&self, subject: &str) -> Result<Option<Vec<u8>>, LogError> {
        let subject = format!("{}{subject}", self.prefix);
        within(0, async { found(self.stream.get_last_raw_message_by_subject(&subject).await) }).await
    }

    pub async fn get(&self, sequence: u64) -> Result<Option<Vec<u8>>, LogError> {
        within(MAX_ENTRY_BYTES, async { found(self.stream.get_raw_message(sequence).await) }).await
    }

    /// One at a time: on NATS 2.9.10, a purge by subject moves every reader past what it has yet to read.
    pub async fn delete(&self, sequence: u64) -> Result<(), LogError> {
        let subject = format!("STREAM.MSG.DELETE.{}", self.stream.cached_info().config.name);
        let request = serde_json::json!({"seq": sequence, "no_erase": true});
        within(0, self.context.request::<_, _, serde_json::Value>(subject, &request)).await.map(drop)
    }

    /// Passes on the entries after one, until there is trouble or `take` wants no more. Over a slow link, one may be long in coming.
    pub async fn read(
        &self,
        after: u64,
        is_slow: bool,
        mut take: impl AsyncFnMut(LogEntry) -> bool,
    ) -> Result<(), LogError> {
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(60),
            ..pull::Config::default()
        };
        let (consumer, mut delivered) = (within(0, self.stream.create_consumer(config)).await?, 0);
        loop {
            let pull = consumer.batch().max_messages(PULL_MESSAGES).max_bytes(PULL_BYTES).expires(PULL_TIME);
            let (mut messages, before) = (within(0, pull.messages()).await?, delivered);
            let mut next = async || {
                within(if is_slow { MAX_ENTRY_BYTES } else { 0 }, async { Ok::<_, LogError>(messages.next().await) })
                    .await
            };
            while let Some(message) = next().await? {
                // A pull that has had its bytes ends with an error.
                let message = match message {
                    Err(_) if delivered > before => break,
                    message => message.map_err(LogError::passing)?,
                };
                let info = message.info().map_err(LogError::passing)?;
                delivered += 1;
                if info.consumer_sequence != delivered {
                    return Err(LogError::passing("a message went astray"));
                }
                let subject = message.subject.strip_prefix(&self.prefix).unwrap_or_default().into();
                if !take(LogEntry { sequence: info.stream_sequence, subject, bytes: message.payload.to_vec() }).await {
                    return Ok(());
                }
            }
        }
    }
}
