//! Queues a sensor's encoded frames until the log has acknowledged them.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::runtime::RunContext;
use crate::storage::Spool;
use crate::threads::Unpoisoned;

/// The queue of frames between the encoder and the sender. The queue also updates the metrics of its frames.
pub struct FrameSpool {
    frames: Mutex<Spool>,
    /// Wakes the sender when a frame is added.
    frame_added: Notify,
    run: Arc<RunContext>,
}

impl FrameSpool {
    /// Opens the spool. If `directory` is given, the frames are kept on disk and survive a restart.
    pub fn open(
        name: &str,
        directory: Option<&Path>,
        max_bytes: usize,
        run: &Arc<RunContext>,
    ) -> io::Result<Arc<FrameSpool>> {
        let frames = Mutex::new(Spool::for_receiver(&format!("log {name}"), directory, max_bytes)?);
        Ok(Arc::new(FrameSpool { frames, frame_added: Notify::new(), run: run.clone() }))
    }

    fn lock(&self) -> MutexGuard<'_, Spool> {
        self.frames.lock().unpoisoned()
    }

    /// Returns the context of the run whose frames the spool holds.
    pub fn run(&self) -> &RunContext {
        &self.run
    }

    /// Returns the number of frames that are waiting.
    pub fn len(&self) -> usize {
        self.lock().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_on_disk(&self) -> bool {
        self.lock().is_on_disk()
    }

    /// Returns whether `bytes` more would fit. An empty spool accepts any size, so a large chunk is never stuck.
    pub fn has_room(&self, bytes: usize) -> bool {
        let frames = self.lock();
        frames.has_room_for(bytes) || frames.len() == 0
    }

    /// Adds a frame, even if the spool is full. The caller checks [`Self::has_room`] for a frame that can be dropped.
    pub fn push(&self, frame: Vec<u8>) {
        self.lock().push(frame);
        self.publish_len();
        self.frame_added.notify_one();
    }

    /// Waits until the spool has a frame, and returns a copy of the oldest frame without removing it.
    pub async fn wait_for_oldest(&self) -> Vec<u8> {
        loop {
            let oldest = self.lock().iter().next().map(Vec::from);
            match oldest {
                Some(frame) => return frame,
                None => self.frame_added.notified().await,
            }
        }
    }

    /// Removes the oldest frame, whose size is `frame_bytes`, and counts that frame as sent.
    pub fn pop_sent(&self, frame_bytes: usize) {
        // The frame is counted first, so that the totals are final as soon as the spool is empty.
        self.run.metrics.update_cluster(|stats| {
            stats.frames += 1;
            stats.bytes += frame_bytes as u64;
        });
        self.lock().pop();
        self.publish_len();
    }

    /// Updates the metric for the number of waiting frames.
    pub fn publish_len(&self) {
        let waiting_frames = self.len() as u64;
        self.run.metrics.update_cluster(|stats| stats.waiting_frames = waiting_frames);
    }
}
