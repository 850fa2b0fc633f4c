//! Sources of frames: capture files and pipes, AF_PACKET, and libpcap.

#[cfg(target_os = "linux")]
mod af_packet;
mod chunk;
mod file;
mod filter;
mod format;
mod libpcap;
mod opener;
mod pcap_file;
mod pcapng_file;
mod socket;
#[cfg(target_os = "linux")]
mod steering;
#[cfg(test)]
mod tests;

pub use chunk::{Chunk, Cursor, ReadError};
pub use file::{CaptureFile, Input, Seekable};
pub use filter::Filter;
pub use format::Format;
pub use opener::{Backend, OpenError, Opener};
pub use socket::{BLOCK_TIMEOUT, Socket, wait_readable};

/// The most bytes of a frame that are captured live, and that any pcap file may hold.
const SNAP_BYTES: u32 = 262_144;
