//! Sends a shard's snapshot to the `checkpoint` thread, one part between any two rounds of the shard's other work.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use crate::exec::{MemoryPool, MemoryReservation, Shard};
use crate::runtime::checkpoints::SnapshotMessage;

/// A checkpoint is abandoned if the disk takes no part for this long, because the frozen stages delay alerts.
const MAX_WRITER_STALL: Duration = Duration::from_secs(2);

/// The result of one attempt to send a part.
#[derive(PartialEq, Eq)]
pub enum SnapshotProgress {
    Sent,
    /// The queue is full. Nothing wakes the shard when the queue has room again.
    Blocked,
    /// The snapshot is complete or has been abandoned, and no stage is frozen.
    Ended,
}

pub struct SnapshotSender {
    channel: Sender<SnapshotMessage>,
    /// Limits the size of the parts that all shards have queued. The same limit applies to a shard's deferred input.
    queue_memory: Arc<MemoryPool>,
    /// False for the checkpoint at the end of a run, which delays no alert and must not be lost.
    may_abandon: bool,
    last_sent: Instant,
}

impl SnapshotSender {
    pub fn new(channel: Sender<SnapshotMessage>, queue_memory: Arc<MemoryPool>, may_abandon: bool) -> SnapshotSender {
        SnapshotSender { channel, queue_memory, may_abandon, last_sent: Instant::now() }
    }

    /// Sends the next part of the snapshot that `shard` has begun, if the queue has room.
    pub fn send_next(&mut self, shard: &mut Shard) -> SnapshotProgress {
        if self.queue_memory.is_over_limit() {
            let is_too_slow =
                self.last_sent.elapsed() > MAX_WRITER_STALL || shard.deferred_bytes() > self.queue_memory.limit();
            if !(self.may_abandon && is_too_slow) {
                return SnapshotProgress::Blocked;
            }
            let _ = self.channel.send(SnapshotMessage::Abandoned);
            shard.cancel_snapshot();
            return SnapshotProgress::Ended;
        }
        let Some(part) = shard.next_snapshot_part() else { return SnapshotProgress::Ended };
        let mut reservation = MemoryReservation::new(&self.queue_memory);
        reservation.resize(part.bytes());
        // The channel is closed only if the file could not be written.
        if self.channel.send(SnapshotMessage::Part(part, reservation)).is_err() {
            shard.cancel_snapshot();
            return SnapshotProgress::Ended;
        }
        self.last_sent = Instant::now();
        SnapshotProgress::Sent
    }
}
