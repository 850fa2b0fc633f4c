//! Captures from network interfaces, and receives flow exports.
//!
//! [`SocketOpener::open`] opens an interface with one of three backends, and returns one [`CaptureSocket`] for each
//! worker that the backend can feed:
//!
//! | Backend | Sockets | How frames are distributed among the workers |
//! |---|---|---|
//! | [`af_packet`] | One for each worker | By a fanout program in the kernel, or in turn |
//! | [`af_xdp`] | At most one for each receive queue | By the network card |
//! | [`libpcap`] | One | One worker receives all the frames |
//!
//! [`ExportSocket`] is also a [`CaptureSocket`], so the workers read flow exports in the same way as packets.

#[cfg(target_os = "linux")]
mod af_packet;
#[cfg(target_os = "linux")]
mod af_packet_block;
#[cfg(target_os = "linux")]
mod af_xdp;
mod error;
mod export_socket;
mod libpcap;
mod opener;
mod request;
mod socket;
#[cfg(target_os = "linux")]
mod xdp_queue;

pub use error::OpenError;
pub use export_socket::ExportSocket;
pub use opener::{OpenedInterface, SocketOpener};
pub use socket::{BLOCK_TIMEOUT, CaptureSocket, FrameConsumer, SocketCounters};
