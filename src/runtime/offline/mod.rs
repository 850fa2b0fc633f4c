//! Runs a plan over a capture file, a pipe, or a merge of several. Start reading at [`run_file`].
//!
//! The input is divided into *chunks* of `--chunk-size` bytes, which the workers decode in parallel. No thread is
//! dedicated to one level: each [`worker::FileWorker`] alternates between reading chunks, running a low level and
//! running a shard. A worker waits whenever a later step is behind, so nothing is dropped for lack of time.
//!
//! # The hand-over between workers
//!
//! A chunk begins at an arbitrary byte, usually in the middle of a record. Some state also depends on every earlier
//! packet, such as the input clock and the templates of flow exports. All such state is in one [`handover::Handover`], which passes
//! from chunk to chunk in file order. Each chunk goes through these steps:
//!
//! 1. **Claim.** A worker takes the next chunk index from the [`chunk_reader::ChunkReader`], and loads the chunk's
//!    bytes. A worker holds at most one claimed chunk.
//! 2. **Speculate.** The worker guesses where the chunk's first record begins, and parses the frames from there. This
//!    step needs nothing from the previous chunk, so all workers do it at the same time.
//! 3. **Wait for the turn.** The chunk's *turn* comes when the previous chunk has been resolved. Until then, the worker
//!    continues with its low level and its shard.
//! 4. **Resolve.** The worker locks the `Handover`, which holds the start of the record that straddles the two chunks.
//!    If that record ends exactly at the guess, the speculated frames are correct. Otherwise the chunk is parsed
//!    again. The worker then applies `--count`, `--duration`, `--dedup` and `--budget`, reads flow exports, advances the input
//!    clock, and computes the chunk's watermark.
//! 5. **Hand over.** The worker passes the turn to the next chunk, unlocks the `Handover`, and wakes the other
//!    workers. After the last chunk, it marks the input as ended instead of passing the turn.
//! 6. **Distribute.** The worker reassembles TCP messages, taking turns with the other workers for each partition
//!    of the flows. It then reads the fields of the frames into one set of batches for each worker. Every worker
//!    gets a [`worker::ChunkMessage`] in its inbox, even if it has no packets in the chunk, because the message also
//!    carries the watermark.
//! 7. **Consume.** Each worker pushes its batches into its low level, and then advances to the chunk's watermark.
//!    Messages can arrive out of order, but a worker consumes them in file order. Otherwise the watermark of one chunk
//!    could close a window to the packets of an earlier chunk.
//!
//! Only steps 4 and 5 are sequential. With three workers, the first chunks overlap like this:
//!
//! ```text
//! worker 0   speculate 0 | resolve 0 | distribute 0 | consume 0    | speculate 3  | ...
//! worker 1   speculate 1 |  (waits)  | resolve 1    | distribute 1 | consume 0, 1 | ...
//! worker 2   speculate 2 |  (waits)                 | resolve 2    | distribute 2 | ...
//! ```
//!
//! # The read-ahead limit
//!
//! A chunk can be claimed only if it is less than a fixed number of chunks ahead of the slowest worker's step 7. This
//! *read-ahead limit* bounds the inboxes, and the number of windows that a slow worker can keep open.

mod chunk_reader;
mod handover;
mod limits;
mod run;
mod stream_reader;
mod worker;

pub use limits::InputLimits;
pub use run::{run_file, show_progress};
pub use worker::memory_limit_failure;
