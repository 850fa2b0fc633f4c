//! A sink's own thread and the bounded queue before it, so that a slow sink holds up no other.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread::{self, JoinHandle};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    /// Right for a file, whose reading can wait.
    Wait,
    /// Right for a live capture, which cannot.
    Refuse,
}

pub struct Queue<T, R> {
    sender: SyncSender<T>,
    when_full: WhenFull,
    sink: JoinHandle<R>,
}

impl<T: Send + 'static, R: Send + 'static> Queue<T, R> {
    pub fn start(
        name: &str,
        capacity: usize,
        when_full: WhenFull,
        sink: impl FnOnce(Receiver<T>) -> R + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(capacity);
        let sink = thread::Builder::new().name(name.into()).spawn(move || sink(receiver))?;
        Ok(Queue { sender, when_full, sink })
    }

    /// False if the queue was full and refused the item. A sink that has ended says why in its result.
    pub fn push(&self, item: T) -> bool {
        match self.sender.try_send(item) {
            Err(TrySendError::Full(item)) if self.when_full == WhenFull::Wait => drop(self.sender.send(item)),
            Err(TrySendError::Full(_)) => return false,
            _ => {}
        }
        true
    }

    /// Lets the sink take all that is queued, and gives its result.
    pub fn finish(self) -> R {
        drop(self.sender);
        self.sink.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
