//! The lock-free rings that carry messages to each shard and to the output thread, and the way threads wait on them.
//!
//! A push to a full ring never blocks. A message that does not fit stays in the sender's [`Outbox`]. The sender then
//! stops producing messages, but continues to empty its own ring. Two shards that send to each other therefore cannot
//! deadlock, even when both rings are full. A live worker cannot stop producing, so it discards rows instead: see
//! [`Outbox::discard_excess`].

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::sync::{Parker, Unparker};

use crate::exec::{BatchPool, Destination, EdgeLoss, Message, MessageBuffer};
use crate::sql::physical::Priority;
use crate::types::Loss;

/// The number of messages that a ring holds.
const RING_CAPACITY: usize = 256;
/// All rings together hold at most the memory limit divided by this number, but each holds [`MIN_RING_BYTES`].
const MEMORY_PER_RING_BYTE: usize = 4;
const MIN_RING_BYTES: usize = 16 << 20;
/// An idle thread looks at its flags this often, in case the thread that should wake it has failed.
const MAX_PARK_TIME: Duration = Duration::from_secs(2);
const POOLED_BATCHES_PER_SHARD: usize = 16;
/// A blocked sender first sleeps this long. The sleep then doubles up to [`MAX_BACKOFF_DOUBLINGS`] times, to 25.6 ms.
const MIN_BACKOFF_MICROS: u64 = 50;
const MAX_BACKOFF_DOUBLINGS: u32 = 9;

struct QueuedMessage {
    message: Message,
    bytes: usize,
    /// The monotonic time at which the sender produced the message. It is 0 except in a live run.
    queued_at_ns: i64,
}

/// A bounded queue with many senders and one receiver.
struct MessageRing {
    queue: ArrayQueue<QueuedMessage>,
    bytes: AtomicUsize,
    /// Wakes the receiver's thread.
    unparker: Unparker,
}

impl MessageRing {
    fn new(receiver: &IdleWaiter) -> MessageRing {
        let unparker = receiver.parker.unparker().clone();
        MessageRing { queue: ArrayQueue::new(RING_CAPACITY), bytes: AtomicUsize::new(0), unparker }
    }

    /// Returns the message if the ring is full.
    fn push(&self, queued: QueuedMessage, max_bytes: usize) -> Option<QueuedMessage> {
        let bytes = queued.bytes;
        let is_full = self.bytes.fetch_add(bytes, Relaxed) > max_bytes && !self.queue.is_empty();
        let rejected = if is_full { Some(queued) } else { self.queue.push(queued).err() };
        if rejected.is_some() {
            self.bytes.fetch_sub(bytes, Relaxed);
        }
        rejected
    }
}

/// All the rings of a run.
pub struct Rings {
    /// One ring for each shard, followed by the ring of the output thread.
    rings: Vec<MessageRing>,
    max_ring_bytes: usize,
    /// Receivers return emptied batches here, for senders to reuse.
    pub batch_pool: BatchPool,
}

impl Rings {
    /// Returns the rings, a waiter for each shard's thread, and the waiter for the output thread.
    pub fn new(shards: usize, memory_bytes: usize) -> (Rings, Vec<IdleWaiter>, IdleWaiter) {
        let shard_waiters: Vec<IdleWaiter> = (0..shards).map(|_| IdleWaiter::default()).collect();
        let output_waiter = IdleWaiter::default();
        let rings = Rings {
            rings: shard_waiters.iter().chain([&output_waiter]).map(MessageRing::new).collect(),
            max_ring_bytes: (memory_bytes / MEMORY_PER_RING_BYTE / (shards + 1)).max(MIN_RING_BYTES),
            batch_pool: BatchPool::new(POOLED_BATCHES_PER_SHARD * shards),
        };
        (rings, shard_waiters, output_waiter)
    }

    fn ring(&self, destination: Destination) -> &MessageRing {
        let index = match destination {
            Destination::Shard(shard) => shard,
            Destination::Output => self.rings.len() - 1,
        };
        &self.rings[index]
    }

    /// Returns the oldest message, with the time at which its sender produced it.
    pub fn pop(&self, destination: Destination) -> Option<(Message, i64)> {
        let ring = self.ring(destination);
        let QueuedMessage { message, bytes, queued_at_ns } = ring.queue.pop()?;
        ring.bytes.fetch_sub(bytes, Relaxed);
        Some((message, queued_at_ns))
    }

    /// Passes the waiting messages to `consume`, and returns whether there were any.
    ///
    /// One call takes at most [`RING_CAPACITY`] messages, so fast senders cannot keep the receiver here for ever.
    pub fn receive(&self, destination: Destination, mut consume: impl FnMut(Message)) -> bool {
        let mut has_received = false;
        for (message, _) in std::iter::from_fn(|| self.pop(destination)).take(RING_CAPACITY) {
            consume(message);
            has_received = true;
        }
        has_received
    }

    /// Returns how full a ring is, from 0 to 1.
    pub fn fill(&self, destination: Destination) -> f64 {
        self.ring(destination).queue.len() as f64 / RING_CAPACITY as f64
    }

    /// Wakes the thread that reads a ring.
    pub fn wake(&self, destination: Destination) {
        self.ring(destination).unparker.unpark();
    }

    pub fn wake_shards(&self) {
        for ring in &self.rings[..self.rings.len() - 1] {
            ring.unparker.unpark();
        }
    }

    pub fn wake_all(&self) {
        for ring in &self.rings {
            ring.unparker.unpark();
        }
    }
}

/// Holds one sender's messages, in order, until the rings have room for them.
pub struct Outbox<'r> {
    rings: &'r Rings,
    /// The buffer into which the sender's operators write.
    pub output: MessageBuffer,
    /// Whether the output thread is left asleep while its ring has only a few progress messages. On a file, waking it for
    /// each would take a core from a worker thousands of times a second.
    pub delays_progress: bool,
    /// The first message that did not fit in its ring, and all later messages, whatever their destinations.
    backlog: VecDeque<(Destination, QueuedMessage)>,
    /// The monotonic time, which the owner keeps current in a live run.
    pub now_ns: i64,
}

impl<'r> Outbox<'r> {
    pub fn new(rings: &'r Rings) -> Outbox<'r> {
        Outbox {
            rings,
            output: MessageBuffer::new(rings.batch_pool.clone()),
            delays_progress: false,
            backlog: VecDeque::new(),
            now_ns: 0,
        }
    }

    /// Moves messages into the rings until one does not fit. Returns true if every message has been sent.
    pub fn flush(&mut self) -> bool {
        for (destination, message) in self.output.outgoing.drain(..) {
            let bytes = if let Message::Rows { batch, .. } = &message { batch.allocated_bytes() } else { 0 };
            self.backlog.push_back((destination, QueuedMessage { message, bytes, queued_at_ns: self.now_ns }));
        }
        while let Some((destination, queued)) = self.backlog.pop_front() {
            let ring = self.rings.ring(destination);
            let may_wait = self.delays_progress
                && destination == Destination::Output
                && matches!(&queued.message, Message::Progress(progress) if !progress.watermark.is_last)
                && ring.queue.len() < RING_CAPACITY / 2;
            if let Some(queued) = ring.push(queued, self.rings.max_ring_bytes) {
                self.backlog.push_front((destination, queued));
                return false;
            }
            if !may_wait {
                ring.unparker.unpark();
            }
        }
        true
    }

    /// Returns the number of batches in the backlog, and their size.
    fn backlog_size(&self) -> (usize, usize) {
        let batches = self.backlog.iter().filter(|(_, queued)| matches!(queued.message, Message::Rows { .. }));
        batches.fold((0, 0), |(count, bytes), (_, queued)| (count + 1, bytes + queued.bytes))
    }

    /// Returns the size of the backlog as a fraction of a ring. [`Outbox::discard_excess`] discards rows above 1.
    pub fn fill(&self) -> f64 {
        let (_, bytes) = self.backlog_size();
        (self.backlog.len() as f64 / RING_CAPACITY as f64).max(bytes as f64 / self.rings.max_ring_bytes as f64)
    }

    /// Discards batches until the backlog is no larger than a ring, which bounds the memory of a sender that cannot wait.
    /// The lowest priority goes first, and within a priority the newest batch. Returns the number of discarded rows.
    ///
    /// `priority_of` returns `None` for an edge whose rows must be kept. Each loss is added to the next progress message
    /// for the batch's destination, so that it arrives with the watermark that closes its window. If there is no such
    /// message yet, the loss is passed to `record_loss`.
    pub fn discard_excess(
        &mut self,
        priority_of: impl Fn(usize) -> Option<Priority>,
        mut record_loss: impl FnMut(EdgeLoss),
    ) -> u64 {
        let mut discarded_rows = 0;
        let (mut count, mut bytes) = self.backlog_size();
        while count > RING_CAPACITY || (count > 1 && bytes > self.rings.max_ring_bytes) {
            let candidates = self.backlog.iter().enumerate().filter_map(|(index, (_, queued))| match queued.message {
                Message::Rows { edge, .. } => Some((priority_of(edge)?, Reverse(index))),
                Message::Progress(_) => None,
            });
            let Some((_, Reverse(index))) = candidates.min() else { break };
            let Some((destination, queued)) = self.backlog.remove(index) else { break };
            let Message::Rows { edge, batch, .. } = queued.message else { break };
            (count, bytes) = (count - 1, bytes - queued.bytes);
            discarded_rows += batch.len as u64;

            let loss = EdgeLoss { edge_index: edge, loss: Loss::discarded(batch.times) };
            let next_progress = self.backlog.range_mut(index..).find_map(|(to, later)| match &mut later.message {
                Message::Progress(progress) if *to == destination => Some(progress),
                _ => None,
            });
            match next_progress {
                Some(progress) => progress.edge_losses.push(loss),
                None => record_loss(loss),
            }
        }
        discarded_rows
    }
}

/// Lets the thread that reads a ring wait when it has no work: first by spinning, then by parking.
#[derive(Default)]
pub struct IdleWaiter {
    parker: Parker,
    /// The number of waits that only spin. Spinning is faster if work arrives before a parked thread could wake.
    pub max_spins: u32,
    /// The number of waits since the thread last had work.
    idle_rounds: u32,
}

impl IdleWaiter {
    /// Records that the thread has found work, so that the next wait starts from the shortest delay.
    pub fn reset(&mut self) {
        self.idle_rounds = 0;
    }

    /// Waits until a message arrives or another thread wakes this one.
    ///
    /// `is_blocked` means that the caller has messages for a full ring. Nothing wakes a sender when a ring has room
    /// again, so a blocked caller polls with exponential backoff.
    pub fn wait(&mut self, is_blocked: bool) {
        self.idle_rounds = self.idle_rounds.saturating_add(1);
        match self.idle_rounds.checked_sub(self.max_spins + 1) {
            None => std::hint::spin_loop(),
            Some(earlier_sleeps) if is_blocked => {
                let backoff_micros = MIN_BACKOFF_MICROS << earlier_sleeps.min(MAX_BACKOFF_DOUBLINGS);
                self.parker.park_timeout(Duration::from_micros(backoff_micros));
            }
            Some(_) => self.parker.park_timeout(MAX_PARK_TIME),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::{Progress, Watermark};
    use crate::types::Batch;

    fn progress() -> Message {
        Message::Progress(Progress {
            origin: None,
            producer: 0,
            watermark: Watermark::FINAL,
            losses: Default::default(),
            shed_intervals: Default::default(),
            edge_losses: Vec::new(),
            closed_at_ns: 0,
        })
    }

    #[test]
    fn a_full_ring_loses_the_lowest_priority_and_reports_it_with_the_watermark() {
        const LOW_EDGES: [usize; 3] = [RING_CAPACITY + 1, RING_CAPACITY + 7, RING_CAPACITY + 9];
        let (rings, ..) = Rings::new(1, usize::MAX);
        let mut outbox = Outbox::new(&rings);
        let ten_rows = |edge| Message::Rows { edge, producer: 0, batch: Batch { len: 10, ..Batch::default() } };
        // The batches fill the ring and the backlog, and three are left over.
        let messages = (0..2 * RING_CAPACITY + 3).map(ten_rows).chain([progress()]);
        outbox.output.outgoing.extend(messages.map(|message| (Destination::Output, message)));
        assert!(!outbox.flush());
        let priority_of = |edge| Some(if LOW_EDGES.contains(&edge) { Priority::Low } else { Priority::Critical });
        assert_eq!(outbox.discard_excess(priority_of, |_| panic!("the loss must not follow the watermark")), 30);

        let mut received = Vec::new();
        while rings.receive(Destination::Output, |message| received.push(message)) {
            outbox.flush();
        }
        let Some(Message::Progress(last)) = received.pop() else { panic!("the progress was lost") };
        assert!(last.edge_losses.iter().rev().map(|loss| loss.edge_index).eq(LOW_EDGES));
        let edges = received.iter().map(|message| match message {
            Message::Rows { edge, .. } => *edge,
            Message::Progress(_) => usize::MAX,
        });
        assert!(edges.eq((0..2 * RING_CAPACITY + 3).filter(|edge| !LOW_EDGES.contains(edge))));
    }
}
