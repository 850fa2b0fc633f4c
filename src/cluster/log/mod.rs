//! The log that connects sensors to aggregators, and the format of its entries.

pub mod broker;
pub mod entry;
pub mod rows;

pub use broker::{Broker, COMMIT, Log, LogEntry, LogError, PART, PROBE, RETRY_AFTER, SEAL, SENSOR};
pub use entry::{
    End, EntryError, FrameContent, Listed, MAX_BATCHES, MAX_ROWS_BYTES, PIECE_BYTES, Probe, Seal, SensorFrame,
};
