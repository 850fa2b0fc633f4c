//! Sources of frames: capture files and pipes, AF_PACKET, AF_XDP and libpcap.

pub mod file;
mod filter;
mod live;
mod netdev;
mod privsep;

#[cfg(any(test, fuzzing))]
pub use file::read_both_ways;
pub use file::{Bytes, CaptureFile, Chunk, Cursor, Format, Input, ReadError, Remark, Stored};
pub use filter::{Duplicates, Filter, Intake, Screen, Spill, Steering, Tuner};
pub use live::{
    ANY, BLOCK_TIMEOUT, Backend, Counts, ExportSocket, OpenError, Opened, Opener, Socket, Take, wait_readable,
};
pub use netdev::{Device, Health, Monitor, Trouble};
pub use privsep::{Deputy, Identity};

/// The most bytes of a frame that are captured live, and that any pcap file may hold.
const SNAP_BYTES: u32 = 262_144;
