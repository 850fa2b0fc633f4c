//! Sources of frames: capture files and pipes, network interfaces, and the socket for flow exports.
//!
//! Every source delivers decoded [`Frame`](crate::packet::Frame)s in blocks, together with the buffer that holds their
//! bytes. Frames point into that buffer, so a source can pass on a mapped file or a kernel ring without copying it.
//!
//! The modules are listed from the top layer down, and a module imports only from the modules listed after it.
//!
//! | Module | Job | Start with |
//! |---|---|---|
//! | [`mod@file`] | Reads pcap and pcapng files, in parallel | [`CaptureFile`], [`Chunk`] |
//! | [`live`] | Captures from interfaces with AF_PACKET, AF_XDP or libpcap | [`SocketOpener`], [`CaptureSocket`] |
//! | [`privsep`] | Drops privileges, and opens sockets through a helper process | [`PrivsepHelper`] |
//! | [`netdev`] | Reports the state and the losses of interfaces | [`NetDevice`], [`LinkMonitor`] |
//! | [`filter`] | Filters frames, in the kernel and in user space | [`Preprocessor`], [`KernelFilter`] |
//! | [`backend`] | Names the capture methods | [`Backend`] |
//! | [`sys`] | Wraps system calls and libpcap | |

mod backend;
pub mod file;
mod filter;
mod live;
mod netdev;
mod privsep;
mod sys;

pub use backend::Backend;
#[cfg(any(test, fuzzing))]
pub use file::read_with_both_readers;
pub use file::{
    ByteSource, CaptureFile, CaptureFormat, CaptureInput, Chunk, ChunkCursor, ChunkResolution, ChunkSeries,
    InputWarning, ReadError, RegularFile, SeriesChunk,
};
pub use filter::{Deduplicator, KernelConfigurator, KernelFilter, PcapFilter, Preprocessor, Reassignment, Steering};
pub use live::{
    BLOCK_TIMEOUT, CaptureSocket, ExportSocket, FrameConsumer, OpenError, OpenedInterface, SocketCounters, SocketOpener,
};
pub use netdev::{LinkError, LinkHealth, LinkMonitor, NetDevice};
pub use privsep::{PrivsepHelper, RunAsUser};
pub use sys::{ANY_INTERFACE, wait_readable};
