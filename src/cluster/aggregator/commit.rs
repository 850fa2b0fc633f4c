//! What the aggregators leave in the log so that they can start again: a snapshot in parts, and then the entry that names those.

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::log_state::LogState;
use crate::alert::RuleSnapshot;
use crate::cluster::log::{COMMIT, EntryError, Log, LogError, PART, PIECE_BYTES, entry};

const MAX_SNAPSHOT_BYTES: usize = 1 << 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub plan: u64,
    /// All that follows from the entries up to this one has been written and sent.
    pub sequence: u64,
    pub closed: i64,
    /// The sequence numbers of the snapshot's parts.
    pub parts: Vec<u64>,
}

pub type Roster = (u64, Vec<String>);

pub struct Snapshot {
    pub records: Records,
    /// Each shard's checkpoint.
    pub shards: Vec<Vec<u8>>,
}

/// As JSON, so that a later version can add to it.
#[derive(Serialize, Deserialize)]
pub struct Records {
    /// The replay begins after its entry.
    pub start: LogState,
    /// The sensors that were waited for since then, each list after the entry from which it held.
    pub rosters: Vec<Roster>,
    pub alerts: Vec<RuleSnapshot>,
    /// The rows that each output may still give.
    pub allowances: Vec<u64>,
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        entry::compress(&entry::encode(&(serde_json::to_vec(&self.records).unwrap_or_default(), &self.shards)))
    }

    pub fn decode(bytes: &[u8]) -> Result<Snapshot, EntryError> {
        let whole = entry::expand(bytes, MAX_SNAPSHOT_BYTES).ok_or(EntryError::Damaged)?;
        let (records, shards): (Vec<u8>, _) = entry::decode(&whole)?;
        Ok(Snapshot { records: serde_json::from_slice(&records).map_err(|_| EntryError::Damaged)?, shards })
    }
}

pub async fn write(log: &Log, mut commit: Commit, snapshot: &Snapshot) -> Result<Commit, LogError> {
    for part in snapshot.encode().chunks(PIECE_BYTES) {
        commit.parts.push(log.append(PART, part.into()).await?);
    }
    log.append(COMMIT, entry::encode(&commit)).await.map(|_| commit)
}

pub async fn read_last(log: &Log) -> Result<Option<(Commit, Snapshot)>, LogError> {
    let Some(bytes) = log.last(COMMIT).await? else { return Ok(None) };
    let unusable =
        |wrong| LogError::lasting(format_args!("the log's last commit {wrong}; name a new log with --cluster"));
    let (commit, mut whole) = (entry::decode::<Commit>(&bytes).map_err(unusable)?, Vec::new());
    for &part in &commit.parts {
        let Some(bytes) = log.get(part).await? else {
            warn!("the last commit's snapshot is no longer in the log, which is read from its start");
            return Ok(None);
        };
        whole.extend(bytes);
    }
    Ok(Some((commit, Snapshot::decode(&whole).map_err(unusable)?)))
}
