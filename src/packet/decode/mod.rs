//! Finds the headers of a frame, on a fast path for common frames and one header at a time for the rest.

mod digest;
mod encapsulation;
#[cfg(test)]
mod encapsulation_tests;
pub mod fast_path;
mod frame;
mod simple_frame;
#[cfg(test)]
mod tests;

pub use digest::PacketDigest;
pub use encapsulation::{Encapsulation, Header, MAC_BYTES, Step, array, byte, half, mac_text, word};
pub use frame::{CaptureRecord, Carried, DecodeError, Frame, Frames, JUMBO_BYTES, Packet, big_endian, layer};
pub use simple_frame::{Position, SimpleFrame};
