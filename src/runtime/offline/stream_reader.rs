//! The `stream` thread, which reads an input that cannot be read at arbitrary offsets.
//!
//! Such an input is a pipe, a compressed file or a merge of several files. The thread does the reading, decompressing
//! or merging, so no worker ever blocks on the input. The result of each `read` call becomes one chunk.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use crate::capture::ByteSource;
use crate::runtime::rings::Rings;
use crate::storage::retry_on_interrupt;

/// The number of chunks that can wait for a worker to claim them.
const MAX_QUEUED_CHUNKS: usize = 16;

/// Receives the chunks of a stream, in order. An empty chunk or an error is the last item.
pub type StreamChunks = Receiver<io::Result<Vec<u8>>>;

/// Starts the thread. It is never joined, because it may wait on a pipe for ever.
pub fn spawn_stream_reader(mut source: ByteSource, chunk_bytes: usize, rings: Arc<Rings>) -> io::Result<StreamChunks> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
    thread::Builder::new().name("stream".into()).spawn(move || {
        let mut buffer = vec![0; chunk_bytes];
        loop {
            let chunk = retry_on_interrupt(|| source.read(&mut buffer)).map(|length| buffer[..length].to_vec());
            let has_more = chunk.as_ref().is_ok_and(|bytes| !bytes.is_empty());
            let has_receiver = sender.send(chunk).is_ok();
            rings.wake_shards();
            if !has_more || !has_receiver {
                return;
            }
        }
    })?;
    Ok(receiver)
}
