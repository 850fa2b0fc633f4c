//! A sensor's spool, and the thread that appends its frames to the log: one at a time, so that they are in order.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tracing::warn;

use crate::cluster::aggregator::Commit;
use crate::cluster::log::{Broker, COMMIT, Log, LogError, RETRY_AFTER, SENSOR, broker, entry};
use crate::metrics::ClusterStats;
use crate::runtime::RunContext;
use crate::storage::Spool;
use crate::threads::Unpoisoned;
use crate::types::plural;
use crate::types::time::END;

/// How long a live sensor that is stopping goes on with a log that takes nothing.
const LAST_PATIENCE: Duration = Duration::from_secs(5);

pub struct Backlog {
    spool: Mutex<Spool>,
    filled: Notify,
    control: Arc<RunContext>,
}

impl Backlog {
    /// With a folder, the frames that wait outlast the process.
    pub fn open(
        name: &str,
        folder: Option<&Path>,
        most_bytes: usize,
        control: &Arc<RunContext>,
    ) -> io::Result<Arc<Backlog>> {
        let spool = Mutex::new(Spool::of(&format!("log {name}"), folder, most_bytes)?);
        Ok(Arc::new(Backlog { spool, filled: Notify::new(), control: control.clone() }))
    }

    fn spool(&self) -> MutexGuard<'_, Spool> {
        self.spool.lock().unpoisoned()
    }

    pub fn is_empty(&self) -> bool {
        self.spool().len() == 0
    }

    /// An empty one has room for anything.
    pub fn has_room(&self, bytes: usize) -> bool {
        let spool = self.spool();
        spool.has_room(bytes) || spool.len() == 0
    }

    pub fn push(&self, frame: Vec<u8>) {
        self.spool().push(frame);
        self.count(|_| {});
        self.filled.notify_one();
    }

    pub fn count(&self, count: impl FnOnce(&mut ClusterStats)) {
        let waiting = self.spool().len() as u64;
        self.control.metrics.count_cluster(|stats| {
            stats.waiting_frames = waiting;
            count(stats);
        });
    }

    /// Waits for the first frame, and drops it once `append` has taken it.
    async fn pass_on(&self, append: impl AsyncFnOnce(Vec<u8>) -> Result<u64, LogError>) -> Result<(), LogError> {
        let first = || self.spool().iter().next().map(Vec::from);
        let frame = loop {
            match first() {
                Some(frame) => break frame,
                None => self.filled.notified().await,
            }
        };
        let bytes = frame.len() as u64;
        append(frame).await?;
        self.control
            .metrics
            .count_cluster(|stats| (stats.frames, stats.bytes) = (stats.frames + 1, stats.bytes + bytes));
        self.spool().pop();
        self.count(|_| {});
        Ok(())
    }
}

pub struct FrameSender {
    backlog: Arc<Backlog>,
    is_live: bool,
}

impl FrameSender {
    /// With no broker the frames are only counted. The thread is left behind at exit.
    pub fn start(
        broker: Option<Broker>,
        (name, plan): (&str, u64),
        is_live: bool,
        backlog: Arc<Backlog>,
    ) -> io::Result<FrameSender> {
        let (own, subject) = (backlog.clone(), format!("{SENSOR}.{name}"));
        let work = move || {
            let sent = broker::block_on(async {
                match broker {
                    Some(broker) => send(&broker, (&subject, plan), is_live, &own).await,
                    None => loop {
                        let _ = own.pass_on(async |_| Ok(0)).await;
                    },
                }
            });
            own.control.handle.fail(sent.unwrap_or_else(|trouble| trouble).to_string());
        };
        std::thread::Builder::new().name("sender".into()).spawn(work).map(|_| FrameSender { backlog, is_live })
    }

    /// Waits until the log has all the frames. A live sensor gives up on a log that takes none.
    pub fn finish(self) {
        let (backlog, control) = (&self.backlog, &self.backlog.control);
        let (mut waiting, mut since) = (usize::MAX, Instant::now());
        let may_wait =
            |since: Instant| since.elapsed() < LAST_PATIENCE || !(self.is_live || control.handle.is_interrupted());
        while !backlog.is_empty() && control.handle.failure().is_none() && may_wait(since) {
            std::thread::sleep(Duration::from_millis(2));
            let now = backlog.spool().len();
            (waiting, since) = (now, if now < waiting { Instant::now() } else { since });
        }
        backlog.count(|_| {});
        let spool = backlog.spool();
        let (frames, is_on_disk) = (spool.len() as u64, spool.is_on_disk());
        if frames > 0 && control.handle.failure().is_none() {
            let fate = if is_on_disk { "left in the spool, to be sent by the next run" } else { "not sent" };
            warn!("{} {fate}", plural(frames, "frame"));
        }
    }
}

/// Ends only with trouble that will last.
async fn send(broker: &Broker, (subject, plan): (&str, u64), is_live: bool, backlog: &Backlog) -> LogError {
    let mut has_connected = false;
    loop {
        let mut attempt = async || -> Result<std::convert::Infallible, LogError> {
            let log = broker.connect().await?;
            match objection(&log, plan).await? {
                // The aggregators may be the next to get the new queries, and a capture cannot be made again.
                Some(reason) if is_live => warn!("{reason}"),
                Some(reason) if !has_connected => return Err(LogError::lasting(reason)),
                _ => {}
            }
            has_connected = true;
            loop {
                backlog.pass_on(async |frame| log.append(subject, frame).await).await?;
                backlog.control.metrics.note_log(None);
            }
        };
        let Err(trouble) = attempt().await;
        if trouble.is_lasting && !has_connected {
            return trouble;
        }
        backlog.control.metrics.note_log(Some(trouble.to_string()));
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// Why the aggregators would not use its frames, by their last commit.
async fn objection(log: &Log, plan: u64) -> Result<Option<String>, LogError> {
    Ok(log.last(COMMIT).await?.and_then(|bytes| match entry::decode::<Commit>(&bytes) {
        Err(wrong) => Some(format!("the aggregators' last commit {wrong}")),
        Ok(commit) if commit.closed == END => Some("this log's input has ended; name another with --cluster".into()),
        Ok(commit) => (commit.plan != plan).then(|| entry::other_plan("the aggregators have", commit.plan, plan)),
    }))
}
