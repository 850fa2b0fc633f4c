//! The messages that the workers send to each other.

use serde::{Deserialize, Serialize};

use super::log_state::AcceptedChunk;
use crate::exec::{EdgeLoss, EvictionStats, Message, Watermark};

/// The index of the worker that is also the leader.
pub const LEADER: usize = 0;

/// A message from one worker to another. A worker can also send a message to itself.
#[derive(Clone, Serialize, Deserialize)]
pub enum WorkerMessage {
    /// From the leader: unpack this chunk, and send its rows to their shards.
    Chunk(AcceptedChunk),
    /// To every worker: record these losses, and advance to the watermark.
    Advance {
        /// A watermark with `is_last` set starts a pause. `None` means that a worker has found a corrupt chunk, and is
        /// only reporting the loss of that chunk's rows.
        watermark: Option<Watermark>,
        losses: Vec<EdgeLoss>,
    },
    /// Rows or progress for the receiver's shard.
    Shard(Message),
    /// From the leader: restore the given state, if any, and end the pause.
    Resume(Option<RestoreRequest>),
    /// From the leader: exit after this tick.
    Quit,
    /// To the leader: rows or progress for the outputs.
    Output(Message),
    /// To the leader: the sender has paused. The value is the encoded checkpoint of the sender's shard.
    Paused(Vec<u8>),
    /// To the leader: the sender's shard has evicted state to stay within the memory limit.
    Evictions(EvictionStats),
    /// To the leader: another process has received a signal, and all aggregators must stop.
    StopRequested,
}

/// Instructs every worker to replace the state of some stages with the state in a snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct RestoreRequest {
    /// The checkpoints of all the old shards. Each worker picks out its own keys, so the number of shards may change.
    pub shard_checkpoints: Vec<Vec<u8>>,
    /// The event time from which the restored stages continue.
    pub resume_time: i64,
    /// Whether to restore every stage, because no replay takes place. Otherwise the stages that a replay rebuilds are
    /// left unchanged.
    pub includes_all_stages: bool,
}
