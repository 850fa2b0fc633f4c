//! The log that connects sensors to aggregators, and the format of its entries.

pub mod broker;
pub mod entry;
pub mod rows;

pub use broker::{Broker, COMMIT, Entry, Log, PART, PROBE, RETRY_AFTER, SEAL, SENSOR, Trouble};
pub use entry::{Content, End, Frame, Listed, MAX_BATCHES, MAX_ROWS_BYTES, PIECE_BYTES, Probe, Seal, Unreadable};

