//! Captures from network interfaces and receives flow exports.

#[cfg(target_os = "linux")]
mod af_packet;
#[cfg(target_os = "linux")]
mod af_xdp;
mod export_socket;
mod libpcap;
mod opener;
#[cfg(target_os = "linux")]
mod packet_socket;
mod socket;
#[cfg(target_os = "linux")]
pub mod xdp_program;
#[cfg(target_os = "linux")]
mod xdp_queue;

pub use export_socket::ExportSocket;
pub use libpcap::{describe, device_names};
pub use opener::{ANY, Backend, OpenError, OpenedInterface, SocketOpener};
#[cfg(target_os = "linux")]
pub use packet_socket::{PacketSocket, check};
pub use socket::{BLOCK_TIMEOUT, CaptureSocket, FrameConsumer, SocketCounters, interface_index, wait_readable};
