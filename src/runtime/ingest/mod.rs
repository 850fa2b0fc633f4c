//! Turns captured frames into batches of rows.

mod decoder;
mod partitioning;
mod reassembly;
mod record_decoder;

pub use decoder::{Burst, Decoder, Sampled, WorkerBatch};
pub use partitioning::Chooser;
pub use reassembly::{Reassembled, StreamReassembly};
