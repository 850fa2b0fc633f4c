//! A sink's own thread and the bounded queue before it, so that a slow sink holds up no other.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::threads::joined;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Right for a file, whose reading can wait.
    Wait,
    /// Right for a live capture, which cannot.
    Refuse,
}

pub struct SinkQueue<T, R> {
    sender: SyncSender<T>,
    when_full: WhenFull,
    sink: JoinHandle<R>,
    /// Those that are queued, and the one that the sink is at.
    unfinished: Arc<AtomicUsize>,
}

/// The sink's end of a queue. To ask for an item is to have finished with the last.
pub struct Items<T> {
    receiver: Receiver<T>,
    unfinished: Arc<AtomicUsize>,
    holds_one: bool,
}

impl<T> Iterator for Items<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.unfinished.fetch_sub(self.holds_one.into(), SeqCst);
        let item = self.receiver.recv().ok();
        self.holds_one = item.is_some();
        item
    }
}

impl<T: Send + 'static, R: Send + 'static> SinkQueue<T, R> {
    pub fn start(
        name: &str,
        capacity: usize,
        when_full: WhenFull,
        sink: impl FnOnce(Items<T>) -> R + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(capacity);
        let unfinished = Arc::<AtomicUsize>::default();
        let items = Items { receiver, unfinished: unfinished.clone(), holds_one: false };
        let sink = thread::Builder::new().name(name.into()).spawn(move || sink(items))?;
        Ok(SinkQueue { sender, when_full, sink, unfinished })
    }

    /// False if the queue was full and refused the item. A sink that has ended says why in its result.
    pub fn push(&self, item: T) -> bool {
        self.unfinished.fetch_add(1, SeqCst);
        match self.sender.try_send(item) {
            Err(TrySendError::Full(item)) if self.when_full == WhenFull::Wait => drop(self.sender.send(item)),
            Err(TrySendError::Full(_)) => {
                self.unfinished.fetch_sub(1, SeqCst);
                return false;
            }
            _ => {}
        }
        true
    }

    /// Waits until the sink has finished with all that is queued. False if it has ended first.
    pub fn settle(&self) -> bool {
        while self.unfinished.load(SeqCst) > 0 && !self.sink.is_finished() {
            thread::sleep(Duration::from_micros(200));
        }
        self.unfinished.load(SeqCst) == 0
    }

    /// Lets the sink take all that is queued, and gives its result.
    pub fn finish(self) -> R {
        drop(self.sender);
        joined(self.sink.join())
    }
}
