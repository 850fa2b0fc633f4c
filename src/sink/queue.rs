//! Runs a sink on its own thread behind a bounded queue, so that a slow sink delays no other sink.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread::{self, JoinHandle};
#[cfg(feature = "cluster")]
use std::time::Duration;

use crate::threads::propagate_panic;

/// How often a caller that waits for the sink checks whether the sink has caught up.
#[cfg(feature = "cluster")]
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// What a producer does when its queue is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Blocks until there is space. This suits a capture file, which can be read later.
    Wait,
    /// Drops the item. This suits a live capture, which would lose packets while it waited.
    Discard,
}

/// The producer's end of a queue of `T`, together with the sink's thread, which returns an `R`.
pub struct SinkQueue<T, R> {
    sender: SyncSender<T>,
    when_full: WhenFull,
    thread: JoinHandle<R>,
    /// The number of items that are in the queue, or that the sink is processing.
    unfinished: Arc<AtomicUsize>,
}

impl<T: Send + 'static, R: Send + 'static> SinkQueue<T, R> {
    /// Starts a thread that runs `sink`. The queue holds up to `capacity` items.
    pub fn start(
        thread_name: &str,
        capacity: usize,
        when_full: WhenFull,
        sink: impl FnOnce(QueuedItems<T>) -> R + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(capacity);
        let unfinished = Arc::new(AtomicUsize::new(0));
        let items = QueuedItems { receiver, unfinished: unfinished.clone(), is_processing: false };
        let thread = thread::Builder::new().name(thread_name.into()).spawn(move || sink(items))?;
        Ok(SinkQueue { sender, when_full, thread, unfinished })
    }

    /// Queues an item. Returns false if the item was dropped because the queue was full.
    ///
    /// If the sink has ended early, this method still returns true, and [`SinkQueue::finish`] returns the sink's error.
    pub fn push(&self, item: T) -> bool {
        self.unfinished.fetch_add(1, SeqCst);
        let Err(TrySendError::Full(item)) = self.sender.try_send(item) else { return true };
        match self.when_full {
            WhenFull::Wait => {
                let _ = self.sender.send(item);
                true
            }
            WhenFull::Discard => {
                self.unfinished.fetch_sub(1, SeqCst);
                false
            }
        }
    }

    /// Waits until the sink has processed every queued item. Returns false if the sink ended before that.
    #[cfg(feature = "cluster")]
    pub fn wait_until_drained(&self) -> bool {
        while self.unfinished.load(SeqCst) > 0 && !self.thread.is_finished() {
            thread::sleep(POLL_INTERVAL);
        }
        self.unfinished.load(SeqCst) == 0
    }

    /// Closes the queue, waits for the sink to process the remaining items, and returns the sink's result.
    pub fn finish(self) -> R {
        drop(self.sender);
        propagate_panic(self.thread.join())
    }
}

/// The sink's end of a queue. An item counts as processed when the sink requests the next item.
pub struct QueuedItems<T> {
    receiver: Receiver<T>,
    unfinished: Arc<AtomicUsize>,
    /// Whether the last call of `next` returned an item.
    is_processing: bool,
}

impl<T> Iterator for QueuedItems<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        if self.is_processing {
            self.unfinished.fetch_sub(1, SeqCst);
        }
        let item = self.receiver.recv().ok();
        self.is_processing = item.is_some();
        item
    }
}
