//! Finds the headers of a captured frame, and reads their fields.
//!
//! A capture source describes each frame with a [`CaptureRecord`]. [`Frame::decode`] turns the record into a [`Frame`],
//! which adds the offsets of the IP and transport headers. The frame's bytes stay in the source's buffer, and a
//! [`PacketView`] pairs a frame with that buffer to read header fields.
//!
//! There are two decoders. The [`fast_path`] handles the common frames with very few branches. Every other frame goes
//! to the general decoder in `decoder.rs`, which parses one header at a time. For any frame that the fast path accepts,
//! both decoders must produce the same `Frame`.

mod decoder;
mod digest;
pub mod fast_path;
mod frame;
mod header_words;
mod plain_ethernet;
mod view;

pub use digest::PacketDigest;
pub use frame::{CaptureRecord, Frame, Frames};
pub use header_words::{HeaderRow, HeaderSlice, HeaderWords};
pub use view::{PacketView, Ports};
