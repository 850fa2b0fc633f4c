//! Bytes to columns.
//!
//! Decoding has two steps. [`Frame::decode`] finds where a frame's headers are, once. Then each
//! [`Field`] that some query uses reads its own bytes for a whole batch.

mod anomaly;
pub mod app;
mod byte_reader;
pub mod decode;
pub mod ip;
pub mod link;
pub mod netflow;
pub mod schema;

pub use anomaly::{Anomaly, AnomalyCounters};
pub use app::{Messages, Reassembler};
pub use decode::{CaptureRecord, DecodeError, Frame, Frames, PacketDigest, Position, SimpleFrame, layer};
pub use ip::{MAX_TUNNELS, flag};
pub use link::{Interface, LinkType};
pub use netflow::{Collector, Exports};
pub use schema::{CONN, EXPORTED_TRAFFIC, FIELDS, PushdownPredicate, STREAMS, Source, Stream, TCP_AND_UDP, TRAFFIC};
