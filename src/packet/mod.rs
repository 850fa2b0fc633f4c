//! Bytes to columns.
//!
//! Decoding has two steps. [`Frame::decode`] finds where a frame's headers are, once. Then each
//! [`Field`] that some query uses reads its own bytes for a whole batch.

mod common_frame;
pub mod field;
mod frame;
pub mod ipv4;
pub mod ipv6;
pub mod link;
mod stream;
#[cfg(test)]
mod tests;
mod transport;

pub use field::FIELDS;
pub use frame::{Fault, Frame, Frames, Record, layer};
pub use link::Link;
pub use stream::{STREAMS, Stream};
