//! Performs the leader's log I/O on a separate thread, so that the engine never waits for NATS.
//!
//! The thread runs two tasks, each with its own connection. [`LogReader`] reads entries ahead of the leader.
//! [`LogWriter`] appends probes, seals and commits.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{io, mem};

use futures_util::future::join;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::snapshot::RecoveryPoint;
use crate::cluster::log::{
    Broker, LinkSpeed, LogConnection, LogEntry, LogError, Probe, RETRY_DELAY, Seal, block_on, entry, subject,
};
use crate::runtime::RunContext;
use crate::types::hash;
use crate::types::time::wall_clock;

const MAX_READ_AHEAD_ENTRIES: usize = 256;
const MAX_QUEUED_WRITES: usize = 8;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// The last commit and the length of the log, at the time when the leader starts.
pub struct LogSummary {
    pub last_commit: Option<RecoveryPoint>,
    /// The sequence number of the last entry, or 0 if nothing has ever been appended.
    pub last_sequence: u64,
}

impl LogSummary {
    /// Reads the summary on the calling thread, and retries until the log is reachable. The last commit is read only if
    /// `needs_commit` is set. Returns `None` if a stop is requested first.
    pub fn fetch(broker: &Broker, needs_commit: bool, run: &RunContext) -> Result<Option<LogSummary>, LogError> {
        block_on(async {
            while !run.handle.is_stop_requested() {
                match LogSummary::try_fetch(broker, needs_commit).await {
                    Ok(summary) => {
                        run.metrics.set_cluster_log_error(None);
                        return Ok(Some(summary));
                    }
                    Err(error) if error.is_permanent => return Err(error),
                    Err(error) => run.metrics.set_cluster_log_error(Some(error.to_string())),
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
            Ok(None)
        })?
    }

    async fn try_fetch(broker: &Broker, needs_commit: bool) -> Result<LogSummary, LogError> {
        let log = broker.connect().await?;
        let last_commit = if needs_commit { RecoveryPoint::read_last(&log).await? } else { None };
        Ok(LogSummary { last_commit, last_sequence: log.last_sequence_at_connect() })
    }
}

/// An entry that the leader needs to have appended.
pub enum WriteRequest {
    Seal(Seal),
    Commit(Box<RecoveryPoint>),
}

/// The state that the leader shares with the [`LogWriter`].
#[derive(Default)]
struct WriterStatus {
    is_probing: AtomicBool,
    /// The number of requests that are queued or in progress.
    pending_writes: AtomicUsize,
}

/// The leader's handle on the I/O thread. No method blocks.
pub struct LogClient {
    entries: Receiver<LogEntry>,
    write_requests: Sender<WriteRequest>,
    writer_status: Arc<WriterStatus>,
    /// The [`Probe::writer_id`] of this client's probes.
    pub writer_id: u64,
}

impl LogClient {
    /// Starts the I/O thread, which reads the entries after `after_sequence`, and unparks the calling thread for each.
    pub fn start(broker: Broker, after_sequence: u64, run: Arc<RunContext>) -> io::Result<LogClient> {
        let (entry_sender, entries) = mpsc::channel(MAX_READ_AHEAD_ENTRIES);
        let (write_requests, request_receiver) = mpsc::channel(MAX_QUEUED_WRITES);
        let writer_id = hash::random_seed();
        let status = Arc::new(WriterStatus::default());
        let client = LogClient { entries, write_requests, writer_status: status.clone(), writer_id };
        let leader_thread = thread::current();

        thread::Builder::new().name("scribe".into()).spawn(move || {
            let reader = LogReader {
                broker: &broker,
                run: &run,
                entries: entry_sender,
                leader_thread,
                last_sequence: after_sequence,
                previous_attempt_start: None,
            };
            let writer = LogWriter {
                broker: &broker,
                run: &run,
                status: &status,
                writer_id,
                connection: None,
                latest_snapshot_parts: Vec::new(),
                previous_snapshot_parts: Vec::new(),
            };
            if let Err(error) = block_on(join(reader.read_with_retries(), writer.serve(request_receiver))) {
                run.handle.fail(error.to_string());
            }
        })?;
        Ok(client)
    }

    /// Returns the next entry, if the I/O thread has already read it.
    pub fn try_next_entry(&mut self) -> Option<LogEntry> {
        self.entries.try_recv().ok()
    }

    /// Starts or stops the periodic probes.
    pub fn set_probing(&self, is_probing: bool) {
        self.writer_status.is_probing.store(is_probing, SeqCst);
    }

    /// Queues a write. The request is dropped if the queue is full or the write fails, because a later seal or commit
    /// supersedes it.
    pub fn write(&self, request: WriteRequest) {
        self.writer_status.pending_writes.fetch_add(1, SeqCst);
        if self.write_requests.try_send(request).is_err() {
            self.writer_status.pending_writes.fetch_sub(1, SeqCst);
        }
    }

    pub fn has_pending_writes(&self) -> bool {
        self.writer_status.pending_writes.load(SeqCst) > 0
    }
}

/// The task that reads entries and passes them to the leader.
struct LogReader<'a> {
    broker: &'a Broker,
    run: &'a RunContext,
    entries: Sender<LogEntry>,
    leader_thread: Thread,
    /// The sequence number of the last entry that has been read.
    last_sequence: u64,
    /// The value of `last_sequence` when the previous connection started to read.
    previous_attempt_start: Option<u64>,
}

impl LogReader<'_> {
    /// Reads until the [`LogClient`] is dropped or the run fails, and reconnects after each error.
    async fn read_with_retries(mut self) {
        while let Err(error) = self.connect_and_read().await {
            self.run.metrics.set_cluster_log_error(Some(error.to_string()));
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn connect_and_read(&mut self) -> Result<(), LogError> {
        let log = self.broker.connect().await?;
        let start = self.last_sequence;
        if log.last_sequence_at_connect() < start {
            self.run.handle.fail("the log has lost entries that the aggregators had already read".into());
            return Ok(());
        }
        self.run.metrics.set_cluster_log_error(None);

        // If the previous connection read nothing although entries are waiting, the next entry may be too large to
        // arrive within the normal timeout.
        let is_stalled = self.previous_attempt_start == Some(start) && log.last_sequence_at_connect() > start;
        let link_speed = if is_stalled { LinkSpeed::Slow } else { LinkSpeed::Normal };
        self.previous_attempt_start = Some(start);
        log.read_after(start, link_speed, async |entry| self.forward(entry).await).await
    }

    /// Passes an entry to the leader. Returns false if the [`LogClient`] has been dropped.
    async fn forward(&mut self, entry: LogEntry) -> bool {
        self.last_sequence = entry.sequence;
        if self.entries.send(entry).await.is_err() {
            return false;
        }
        self.leader_thread.unpark();
        true
    }
}

/// The task that appends the leader's entries, and deletes old snapshots.
struct LogWriter<'a> {
    broker: &'a Broker,
    run: &'a RunContext,
    status: &'a WriterStatus,
    writer_id: u64,
    /// `None` before the first write, and after a failed write.
    connection: Option<WriterConnection>,
    /// The sequence numbers of the parts of the last two snapshots that this process has written.
    latest_snapshot_parts: Vec<u64>,
    previous_snapshot_parts: Vec<u64>,
}

/// A connection on which every write so far has succeeded.
struct WriterConnection {
    log: LogConnection,
    /// The [`Probe::connection_id`] of the probes on this connection.
    id: u64,
    opened: Instant,
}

impl LogWriter<'_> {
    /// Handles requests until the [`LogClient`] is dropped. While probing is on, each idle interval ends with a probe.
    async fn serve(mut self, mut requests: Receiver<WriteRequest>) {
        loop {
            match tokio::time::timeout(PROBE_INTERVAL, requests.recv()).await {
                Ok(None) => return,
                Ok(Some(request)) => {
                    let result = self.write_request(&request).await;
                    self.report(result);
                    self.status.pending_writes.fetch_sub(1, SeqCst);
                }
                Err(_) if self.status.is_probing.load(SeqCst) => {
                    let result = self.write_probe().await;
                    self.report(result);
                }
                Err(_) => {}
            }
        }
    }

    fn report(&self, result: Result<(), LogError>) {
        self.run.metrics.set_cluster_log_error(result.err().map(|error| error.to_string()));
    }

    /// Takes the open connection, or opens a new connection. The caller puts it back only after a successful write.
    async fn take_connection(&mut self) -> Result<WriterConnection, LogError> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let log = self.broker.connect().await?;
        Ok(WriterConnection { log, id: hash::random_seed(), opened: Instant::now() })
    }

    async fn write_probe(&mut self) -> Result<(), LogError> {
        let connection = self.take_connection().await?;
        let probe = Probe {
            writer_id: self.writer_id,
            connection_id: connection.id,
            connection_age_ns: connection.opened.elapsed().as_nanos() as i64,
            wall_clock: wall_clock(),
        };
        connection.log.append(subject::PROBE, entry::encode(&probe)).await?;
        self.connection = Some(connection);
        Ok(())
    }

    async fn write_request(&mut self, request: &WriteRequest) -> Result<(), LogError> {
        let connection = self.take_connection().await?;
        match request {
            WriteRequest::Seal(seal) => {
                connection.log.append(subject::SEAL, entry::encode(seal)).await?;
            }
            WriteRequest::Commit(recovery_point) => self.write_commit(&connection.log, recovery_point).await?,
        }
        self.connection = Some(connection);
        Ok(())
    }

    async fn write_commit(&mut self, log: &LogConnection, recovery_point: &RecoveryPoint) -> Result<(), LogError> {
        let new_parts = recovery_point.write(log).await?;
        self.run.metrics.update_cluster(|stats| stats.commits += 1);

        // Two snapshots are kept, because an aggregator that is starting may still be reading the previous snapshot.
        let previous_parts = mem::replace(&mut self.latest_snapshot_parts, new_parts);
        let obsolete_parts = mem::replace(&mut self.previous_snapshot_parts, previous_parts);
        for sequence in obsolete_parts {
            log.delete(sequence).await?;
        }
        Ok(())
    }
}
