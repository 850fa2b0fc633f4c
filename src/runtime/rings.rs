//! The lock-free rings that carry messages to each shard and to the output thread, and the way threads wait on them.
//!
//! A push to a full ring never blocks. A message that does not fit stays in the sender's [`Outbox`]. The sender then
//! stops producing messages, but continues to empty its own ring. Two shards that send to each other therefore cannot
//! deadlock, even when both rings are full. A live worker cannot stop producing, so it discards rows instead: see
//! [`Outbox::discard_excess`].

use std::collections::VecDeque;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::sync::{Parker, Unparker};

use crate::exec::{BatchPool, Destination, Message, MessageBuffer};
use crate::types::Batch;

/// The number of messages that a ring holds.
const RING_CAPACITY: usize = 256;
const POOLED_BATCHES_PER_SHARD: usize = 16;
/// A blocked sender first sleeps this long. The sleep then doubles up to [`MAX_BACKOFF_DOUBLINGS`] times, to 25.6 ms.
const MIN_BACKOFF_MICROS: u64 = 50;
const MAX_BACKOFF_DOUBLINGS: u32 = 9;

/// A bounded queue with many senders and one receiver.
struct MessageRing {
    queue: ArrayQueue<Message>,
    /// Wakes the receiver's thread.
    unparker: Unparker,
}

impl MessageRing {
    fn new(receiver: &IdleWaiter) -> MessageRing {
        MessageRing { queue: ArrayQueue::new(RING_CAPACITY), unparker: receiver.parker.unparker().clone() }
    }
}

/// All the rings of a run.
pub struct Rings {
    /// One ring for each shard, followed by the ring of the output thread.
    rings: Vec<MessageRing>,
    /// Receivers return emptied batches here, for senders to reuse.
    pub batch_pool: BatchPool,
}

impl Rings {
    /// Returns the rings, a waiter for each shard's thread, and the waiter for the output thread.
    pub fn new(shards: usize) -> (Rings, Vec<IdleWaiter>, IdleWaiter) {
        let shard_waiters: Vec<IdleWaiter> = (0..shards).map(|_| IdleWaiter::default()).collect();
        let output_waiter = IdleWaiter::default();
        let rings = Rings {
            rings: shard_waiters.iter().chain([&output_waiter]).map(MessageRing::new).collect(),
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

    /// Passes the waiting messages to `consume`, and returns whether there were any.
    ///
    /// One call takes at most [`RING_CAPACITY`] messages, so fast senders cannot keep the receiver here for ever.
    pub fn receive(&self, destination: Destination, mut consume: impl FnMut(Message)) -> bool {
        let queue = &self.ring(destination).queue;
        let mut has_received = false;
        for message in std::iter::from_fn(|| queue.pop()).take(RING_CAPACITY) {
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
    backlog: VecDeque<(Destination, Message)>,
}

impl<'r> Outbox<'r> {
    pub fn new(rings: &'r Rings) -> Outbox<'r> {
        Outbox {
            rings,
            output: MessageBuffer::new(rings.batch_pool.clone()),
            delays_progress: false,
            backlog: VecDeque::new(),
        }
    }

    /// Moves messages into the rings until one does not fit. Returns true if every message has been sent.
    pub fn flush(&mut self) -> bool {
        self.backlog.extend(self.output.outgoing.drain(..));
        while let Some((destination, message)) = self.backlog.pop_front() {
            let ring = self.rings.ring(destination);
            let may_wait = self.delays_progress
                && destination == Destination::Output
                && matches!(&message, Message::Progress(progress) if !progress.watermark.is_last)
                && ring.queue.len() < RING_CAPACITY / 2;
            if let Err(message) = ring.queue.push(message) {
                self.backlog.push_front((destination, message));
                return false;
            }
            if !may_wait {
                ring.unparker.unpark();
            }
        }
        true
    }

    /// Returns the length of the backlog as a fraction of a ring. [`Outbox::discard_excess`] discards rows above 1.
    pub fn fill(&self) -> f64 {
        self.backlog.len() as f64 / RING_CAPACITY as f64
    }

    /// Discards the rows that are beyond the first [`RING_CAPACITY`] messages of the backlog. This bounds the memory
    /// of a sender that cannot wait.
    ///
    /// `confirm_discard` receives each such batch with the index of its edge, and returns false to keep the batch.
    /// Progress messages are always kept, because they carry the watermarks and the record of what was lost.
    pub fn discard_excess(&mut self, mut confirm_discard: impl FnMut(usize, &Batch) -> bool) {
        let excess = self.backlog.split_off(self.backlog.len().min(RING_CAPACITY));
        for (destination, message) in excess {
            match message {
                Message::Rows { edge, batch, .. } if confirm_discard(edge, &batch) => {}
                kept => self.backlog.push_back((destination, kept)),
            }
        }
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
            Some(_) => self.parker.park(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::{Progress, Watermark};

    #[test]
    fn full_ring_loses_rows_but_never_progress() {
        let (rings, ..) = Rings::new(1);
        let mut outbox = Outbox::new(&rings);
        let ten_rows = |edge| Message::Rows { edge, producer: 0, batch: Batch { len: 10, ..Batch::default() } };
        let progress = Progress {
            origin: None,
            producer: 0,
            watermark: Watermark::FINAL,
            losses: Default::default(),
            shed_intervals: Default::default(),
            edge_losses: Vec::new(),
            closed_at_ns: 0,
        };
        // The batches fill the ring and the backlog, and three are left over.
        let messages = (0..2 * RING_CAPACITY + 3).map(ten_rows).chain([Message::Progress(progress)]);
        outbox.output.outgoing.extend(messages.map(|message| (Destination::Output, message)));
        assert!(!outbox.flush());
        let mut discarded_rows = 0;
        outbox.discard_excess(|_, batch| {
            discarded_rows += batch.len;
            true
        });
        assert_eq!(discarded_rows, 30);

        let mut received = Vec::new();
        while rings.receive(Destination::Output, |message| received.push(message)) {
            outbox.flush();
        }
        assert!(matches!(received.pop(), Some(Message::Progress(_))));
        let edges = received.iter().map(|message| match message {
            Message::Rows { edge, .. } => *edge,
            Message::Progress(_) => usize::MAX,
        });
        assert!(edges.eq(0..2 * RING_CAPACITY));
    }
}
