//! The log that connects the sensors to the aggregators, and the format of its entries.
//!
//! The log is one NATS JetStream stream. The cluster relies only on the order of the stream's messages.
//!
//! - [`Broker`] holds the addresses and credentials of the NATS servers, and opens a [`LogConnection`].
//! - [`subject`] names the kinds of entries, and [`entry`] defines their contents.
//! - [`rows`] encodes the batches inside a sensor's frames.

mod broker;
mod connection;
pub mod entry;
mod error;
pub mod rows;
pub mod subject;

pub use broker::Broker;
pub use connection::{LinkSpeed, LogConnection, LogEntry, RETRY_DELAY, block_on};
pub use entry::{
    BatchHeader, Commit, EndFrame, EntryError, FrameContent, MAX_CHUNK_BATCHES, MAX_CHUNK_BYTES, MAX_PIECE_BYTES,
    Probe, Seal, SensorFrame,
};
pub use error::LogError;
