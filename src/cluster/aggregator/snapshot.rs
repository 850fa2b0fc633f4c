//! Writes the aggregators' state to the log with a commit, and reads the state back after a restart.
//!
//! A snapshot can be larger than a log entry, so the snapshot is written in parts. The [`Commit`] is written last and
//! lists those parts. A crash during the write therefore leaves the previous commit in force.
//!
//! **A snapshot is a stored format.** Its parts, joined together, have this layout:
//!
//! ```text
//! zstd( version byte, postcard( JSON of LeaderSnapshot, [checkpoint of each shard] ) )
//! ```

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::log_state::LogState;
use super::replay::RosterChange;
use crate::alert::RuleSnapshot;
use crate::cluster::log::{Commit, EntryError, LogConnection, LogError, MAX_PIECE_BYTES, entry, subject};

const MAX_SNAPSHOT_BYTES: usize = 1 << 40;

/// The state that a replay of the log cannot rebuild.
pub struct ClusterSnapshot {
    pub leader: LeaderSnapshot,
    /// The encoded checkpoint of each shard. A checkpoint has only the stages that reach too far back for a replay.
    pub shard_checkpoints: Vec<Vec<u8>>,
}

/// The leader's part of a snapshot. The encoding is JSON, so that a later release can add fields.
#[derive(Serialize, Deserialize)]
pub struct LeaderSnapshot {
    /// The log state from which the replay starts. This state is usually older than the commit.
    #[serde(rename = "start")]
    pub replay_start: LogState,
    /// The changes of `--sensors` since `replay_start`.
    #[serde(rename = "rosters")]
    pub roster_changes: Vec<RosterChange>,
    pub alerts: Vec<RuleSnapshot>,
    /// For each output, the number of rows that its `LIMIT` still allows.
    #[serde(rename = "allowances")]
    pub remaining_rows: Vec<u64>,
}

impl ClusterSnapshot {
    fn encode(&self) -> Vec<u8> {
        let leader_json = serde_json::to_vec(&self.leader).unwrap_or_default();
        entry::compress(&entry::encode(&(leader_json, &self.shard_checkpoints)))
    }

    fn decode(compressed: &[u8]) -> Result<ClusterSnapshot, EntryError> {
        let bytes = entry::decompress(compressed, MAX_SNAPSHOT_BYTES).ok_or(EntryError::Corrupt)?;
        let (leader_json, shard_checkpoints): (Vec<u8>, _) = entry::decode(&bytes)?;
        let leader = serde_json::from_slice(&leader_json).map_err(|_| EntryError::Corrupt)?;
        Ok(ClusterSnapshot { leader, shard_checkpoints })
    }
}

/// A commit together with its snapshot.
pub struct RecoveryPoint {
    pub commit: Commit,
    pub snapshot: ClusterSnapshot,
}

impl RecoveryPoint {
    /// Appends the parts of the snapshot, and then the commit. Returns the sequence numbers of the parts.
    pub async fn write(&self, log: &LogConnection) -> Result<Vec<u64>, LogError> {
        let mut commit = self.commit.clone();
        for part in self.snapshot.encode().chunks(MAX_PIECE_BYTES) {
            commit.snapshot_parts.push(log.append(subject::SNAPSHOT_PART, part.into()).await?);
        }
        log.append(subject::COMMIT, entry::encode(&commit)).await?;
        Ok(commit.snapshot_parts)
    }

    /// Reads the last commit and its snapshot. Returns `None` if there is no commit, or if a part is no longer stored.
    pub async fn read_last(log: &LogConnection) -> Result<Option<RecoveryPoint>, LogError> {
        let unusable = |error: EntryError| {
            LogError::permanent(format_args!("the log's last commit {error}; name a new log with --cluster"))
        };
        let Some(payload) = log.get_last(subject::COMMIT).await? else { return Ok(None) };
        let commit: Commit = entry::decode(&payload).map_err(unusable)?;

        let mut compressed = Vec::new();
        for &sequence in &commit.snapshot_parts {
            let Some(part) = log.get(sequence).await? else {
                warn!("the snapshot of the last commit is no longer in the log, so the log is read from its start");
                return Ok(None);
            };
            compressed.extend(part);
        }
        let snapshot = ClusterSnapshot::decode(&compressed).map_err(unusable)?;
        Ok(Some(RecoveryPoint { commit, snapshot }))
    }
}
