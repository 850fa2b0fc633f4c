//! The lock-free rings into each shard and into the output, and how threads wait on them.
//!
//! Nobody blocks on a full ring. What does not fit waits in the sender's [`Outbox`], and the sender
//! makes no more while it goes on emptying its own ring. So full rings cannot deadlock.

use std::collections::VecDeque;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::sync::{Parker, Unparker};

use crate::exec::{BatchPool, Destination, Message, OutputBuffer};
use crate::types::Batch;

const RING_MESSAGES: usize = 256;
const SPARES_PER_SHARD: usize = 64;

struct Ring {
    queue: ArrayQueue<Message>,
    bell: Unparker,
}

pub struct Rings {
    /// Each shard's, and then the output's.
    rings: Vec<Ring>,
    pub spares: BatchPool,
}

impl Rings {
    /// Also gives what each shard's thread waits with, and what the output's does.
    pub fn new(shards: usize) -> (Rings, Vec<Idle>, Idle) {
        let (idles, output): (Vec<_>, _) = ((0..shards).map(|_| Idle::default()).collect(), Idle::default());
        let ring = |idle: &Idle| Ring { queue: ArrayQueue::new(RING_MESSAGES), bell: idle.parker.unparker().clone() };
        let rings = idles.iter().chain([&output]).map(ring).collect();
        (Rings { rings, spares: BatchPool::new(SPARES_PER_SHARD * shards) }, idles, output)
    }

    fn ring(&self, destination: Destination) -> &Ring {
        &self.rings[if let Destination::Shard(shard) = destination { shard } else { self.rings.len() - 1 }]
    }

    /// Passes on the waiting messages, but at most a ring's worth. False if there were none.
    pub fn receive(&self, destination: Destination, take: impl FnMut(Message)) -> bool {
        let queue = &self.ring(destination).queue;
        std::iter::from_fn(|| queue.pop()).take(RING_MESSAGES).map(take).count() > 0
    }

    /// From 0 to 1.
    pub fn fill(&self, destination: Destination) -> f64 {
        self.ring(destination).queue.len() as f64 / RING_MESSAGES as f64
    }

    pub fn wake(&self, destination: Destination) {
        self.ring(destination).bell.unpark();
    }

    pub fn wake_shards(&self) {
        self.rings[..self.rings.len() - 1].iter().for_each(|ring| ring.bell.unpark());
    }

    pub fn wake_all(&self) {
        self.rings.iter().for_each(|ring| ring.bell.unpark());
    }
}

/// One sender's messages on their way into the rings, in order.
pub struct Outbox<'r> {
    rings: &'r Rings,
    pub dock: OutputBuffer,
    backlog: VecDeque<(Destination, Message)>,
}

impl<'r> Outbox<'r> {
    pub fn new(rings: &'r Rings) -> Outbox<'r> {
        Outbox { rings, dock: OutputBuffer::new(rings.spares.clone()), backlog: VecDeque::new() }
    }

    /// Moves what is on the dock into the rings, as far as they have room. True if nothing is left.
    pub fn flush(&mut self) -> bool {
        self.backlog.extend(self.dock.outgoing.drain(..));
        while let Some((destination, message)) = self.backlog.pop_front() {
            let ring = self.rings.ring(destination);
            if let Err(message) = ring.queue.push(message) {
                self.backlog.push_front((destination, message));
                return false;
            }
            ring.bell.unpark();
        }
        true
    }

    /// How near it is to giving up rows, from 0 to 1.
    pub fn fill(&self) -> f64 {
        self.backlog.len() as f64 / RING_MESSAGES as f64
    }

    /// For a sender that cannot wait: gives up the newest rows beyond a ring's worth, but never progress.
    /// `discards` is given each batch with its edge, and may still keep it.
    pub fn discard_excess(&mut self, mut discards: impl FnMut(usize, &Batch) -> bool) {
        for (destination, message) in self.backlog.split_off(self.backlog.len().min(RING_MESSAGES)) {
            match message {
                Message::Rows { edge, batch, .. } if discards(edge, &batch) => {}
                kept => self.backlog.push_back((destination, kept)),
            }
        }
    }
}

/// How a thread with nothing to do waits.
#[derive(Default)]
pub struct Idle {
    parker: Parker,
    /// Rounds of looking for work before sleeping, where a wake-up would cost more than the wait.
    pub spins: u32,
    rounds: u32,
}

impl Idle {
    pub fn reset(&mut self) {
        self.rounds = 0;
    }

    /// Waits for its bell. No bell rings when a ring has room again, so a blocked sender looks
    /// from time to time, ever less often.
    pub fn wait(&mut self, is_blocked: bool) {
        self.rounds = self.rounds.saturating_add(1);
        match self.rounds.checked_sub(self.spins + 1) {
            None => std::hint::spin_loop(),
            Some(sleeps) if is_blocked => self.parker.park_timeout(Duration::from_micros(50 << sleeps.min(9))),
            Some(_) => self.parker.park(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::{Progress, Watermark};

    #[test]
    fn a_full_ring_loses_rows_but_never_progress() {
        let (rings, ..) = Rings::new(1);
        let mut outbox = Outbox::new(&rings);
        let rows = |edge| Message::Rows { edge, producer: 0, batch: Batch { len: 10, ..Batch::default() } };
        let progress = Progress {
            origin: None,
            producer: 0,
            mark: Watermark::FINAL,
            losses: Default::default(),
            pressures: Default::default(),
            edge_losses: Vec::new(),
            stamp: 0,
        };
        let messages = (0..2 * RING_MESSAGES + 3).map(rows).chain([Message::Progress(progress)]);
        outbox.dock.outgoing.extend(messages.map(|message| (Destination::Output, message)));
        assert!(!outbox.flush());
        let mut lost = 0;
        outbox.discard_excess(|_, batch| {
            lost += batch.len;
            true
        });
        assert_eq!(lost, 30);

        let mut received = Vec::new();
        while rings.receive(Destination::Output, |message| received.push(message)) {
            outbox.flush();
        }
        assert!(matches!(received.pop(), Some(Message::Progress(_))));
        let edges =
            received.iter().map(|message| if let Message::Rows { edge, .. } = message { *edge } else { usize::MAX });
        assert!(edges.eq(0..2 * RING_MESSAGES));
    }
}
