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

pub use digest::Likeness;
pub use encapsulation::{Envelope, Header, MAC_BYTES, Step, array, byte, half, mac_text, word};
pub use frame::{Carried, Fault, Frame, Frames, JUMBO_BYTES, Packet, Record, big_endian, layer};
pub use simple_frame::{Plain, Position};

