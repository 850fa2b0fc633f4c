//! Turns captured frames into the batches of rows that the low level consumes. Files and live inputs share this code.
//!
//! The unit of work is a [`Burst`]: the frames of one chunk of a file, or of one block from a socket. A burst passes
//! through three steps:
//!
//! 1. [`ExportReader`] finds the records in flow exports, and [`MessageFinder`] finds the DNS, TLS and HTTP messages in
//!    TCP streams. Both need the frames in input order, and store what they find in a [`Reassembled`].
//! 2. [`BatchBuilder`] samples the frames if load is being shed, partitions them among the workers, and reads the
//!    fields that the plan uses. It makes one [`WorkerBatch`] for each worker, and reports the sampling in
//!    [`BurstLosses`].
//! 3. The worker that owns a `WorkerBatch` pushes it into its low level.
//!
//! On a file, [`PartitioningPolicy`] chooses how step 2 partitions each chunk. On a live input, the kernel has already
//! partitioned the frames, and the same thread does all three steps.
//!
//! In this module, a *row* of a burst is the index of a frame in that burst.

mod batch_builder;
mod burst;
mod export_reader;
mod field_reader;
mod partitioning;
mod record_decoder;
mod tcp_reassembly;
mod worker_batch;

pub use batch_builder::BatchBuilder;
pub use burst::Burst;
pub use export_reader::{ExportReader, Reassembled};
pub use partitioning::PartitioningPolicy;
pub use tcp_reassembly::{MessageFinder, TcpStreams};
pub use worker_batch::{BurstLosses, WorkerBatch};
