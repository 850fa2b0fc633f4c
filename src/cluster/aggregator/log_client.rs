//! The first aggregator's thread for the log: it reads ahead, and writes probes, seals and commits. The engine never waits for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::join;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::commit::{self, Commit, Snapshot};
use crate::cluster::log::{Broker, Log, LogEntry, LogError, PROBE, Probe, RETRY_AFTER, SEAL, Seal, broker, entry};
use crate::runtime::RunContext;
use crate::types::hash;
use crate::types::time::wall_clock;

const READ_AHEAD: usize = 256;
const PROBE_EVERY: Duration = Duration::from_millis(200);

pub enum Writing {
    Seal(Seal),
    Commit(Commit, Box<Snapshot>),
}

#[derive(Default)]
struct Flags {
    wants_probes: AtomicBool,
    unwritten: AtomicUsize,
}

pub struct LogClient {
    pub entries: Receiver<LogEntry>,
    writings: Sender<Writing>,
    flags: Arc<Flags>,
    /// What marks its probes.
    pub id: u64,
}

/// Where the last run stopped, and the log's last entry.
pub type Found = (Option<(Commit, Snapshot)>, u64);

/// Waits for the log. `None` if a signal comes first.
pub fn look_up(broker: &Broker, wants_commit: bool, control: &RunContext) -> Result<Option<Found>, LogError> {
    let look = async || {
        let log = broker.connect().await?;
        Ok::<_, LogError>((if wants_commit { commit::read_last(&log).await? } else { None }, log.ends()[1]))
    };
    broker::block_on(async {
        while !control.handle.is_stop_requested() {
            match look().await {
                Err(trouble) if !trouble.is_lasting => control.metrics.note_log(Some(trouble.to_string())),
                found => return found.inspect(|_| control.metrics.note_log(None)).map(Some),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(None)
    })?
}

impl LogClient {
    /// It reads the entries after one, and wakes the calling thread for each.
    pub fn start(broker: Broker, after: u64, control: Arc<RunContext>) -> io::Result<LogClient> {
        let ((to_engine, entries), (writings, from_engine)) = (mpsc::channel(READ_AHEAD), mpsc::channel(8));
        let scribe = LogClient { entries, writings, flags: Arc::default(), id: hash::random_seed() };
        let (engine, flags, id) = (thread::current(), scribe.flags.clone(), scribe.id);
        let work = move || {
            let both = join(
                read(&broker, after, (to_engine, engine), &control),
                write(&broker, from_engine, (&flags, id), &control),
            );
            broker::block_on(both).err().into_iter().for_each(|trouble| control.handle.fail(trouble.to_string()));
        };
        thread::Builder::new().name("scribe".into()).spawn(work).map(|_| scribe)
    }

    pub fn want_probes(&self, wants: bool) {
        self.flags.wants_probes.store(wants, SeqCst);
    }

    /// It is tried once: a later one will stand for it.
    pub fn write(&self, writing: Writing) {
        self.flags.unwritten.fetch_add(1, SeqCst);
        if self.writings.try_send(writing).is_err() {
            self.flags.unwritten.fetch_sub(1, SeqCst);
        }
    }

    pub fn is_writing(&self) -> bool {
        self.flags.unwritten.load(SeqCst) > 0
    }
}

async fn read(broker: &Broker, mut after: u64, (entries, engine): (Sender<LogEntry>, Thread), control: &RunContext) {
    let mut tried = None;
    loop {
        let mut attempt = async || {
            let log = broker.connect().await?;
            if log.ends()[1] < after {
                control.handle.fail(
                    "the log has lost entries that were read from it; a new start goes on from its last commit".into(),
                );
                return Ok(());
            }
            control.metrics.note_log(None);
            let (start, is_slow) = (after, tried.replace(after) == Some(after) && log.ends()[1] > after);
            let take = async |entry: LogEntry| {
                after = entry.sequence;
                entries.send(entry).await.map(|()| engine.unpark()).is_ok()
            };
            log.read(start, is_slow, take).await
        };
        let Err(trouble) = attempt().await else { return };
        control.metrics.note_log(Some(trouble.to_string()));
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

async fn write(broker: &Broker, mut writings: Receiver<Writing>, (flags, writer): (&Flags, u64), control: &RunContext) {
    // Each connection is one spell in which the log takes writes.
    let mut connection: Option<(Log, u64, Instant)> = None;
    let mut snapshots: [Vec<u64>; 2] = Default::default();
    loop {
        let writing = match tokio::time::timeout(PROBE_EVERY, writings.recv()).await {
            Ok(None) => return,
            Err(_) if !flags.wants_probes.load(SeqCst) => continue,
            writing => writing.ok().flatten(),
        };
        let mut attempt = async || {
            let (log, spell, since) = match connection.take() {
                Some(known) => known,
                None => (broker.connect().await?, hash::random_seed(), Instant::now()),
            };
            match &writing {
                None => {
                    let probe =
                        Probe { writer, spell, open_ns: since.elapsed().as_nanos() as i64, wall_clock: wall_clock() };
                    log.append(PROBE, entry::encode(&probe)).await?;
                }
                Some(Writing::Seal(seal)) => drop(log.append(SEAL, entry::encode(seal)).await?),
                Some(Writing::Commit(commit, snapshot)) => {
                    let parts = commit::write(&log, commit.clone(), snapshot).await?.parts;
                    control.metrics.count_cluster(|stats| stats.commits += 1);
                    // The snapshot before stays too, as an aggregator that is starting may be reading it.
                    snapshots.swap(0, 1);
                    for part in std::mem::replace(&mut snapshots[1], parts) {
                        log.delete(part).await?;
                    }
                }
            }
            connection = Some((log, spell, since));
            Ok::<_, LogError>(())
        };
        control.metrics.note_log(attempt().await.err().map(|trouble| trouble.to_string()));
        flags.unwritten.fetch_sub(writing.is_some().into(), SeqCst);
    }
}
