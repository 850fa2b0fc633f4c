//! Sources of frames: capture files and pipes, AF_PACKET, AF_XDP and libpcap.

pub mod file;
mod filter;
mod live;
mod netdev;
mod privsep;

#[cfg(any(test, fuzzing))]
pub use file::read_both_ways;
pub use file::{
    ByteSource, CaptureFile, CaptureFormat, CaptureInput, Chunk, ChunkCursor, InputWarning, ReadError, RegularFile,
};
pub use filter::{Deduplicator, KernelConfigurator, KernelFilter, PcapFilter, Preprocessor, Reassignment, Steering};
pub use live::{
    ANY, BLOCK_TIMEOUT, Backend, CaptureSocket, ExportSocket, FrameConsumer, OpenError, OpenedInterface,
    SocketCounters, SocketOpener, wait_readable,
};
pub use netdev::{Device, LinkError, LinkHealth, LinkMonitor};
pub use privsep::{Identity, PrivsepHelper};

/// The most bytes of a frame that are captured live, and that any pcap file may hold.
const SNAP_BYTES: u32 = 262_144;
