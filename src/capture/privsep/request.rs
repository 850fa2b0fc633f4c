//! The operations that need privileges. Each operation creates a file descriptor.

use std::io;
use std::os::fd::{OwnedFd, RawFd};

use socket2::{Domain, Socket, Type};

use crate::capture::sys::{PacketSocket, capture_index, xdp_program};

/// A privileged operation on one interface.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PrivsepRequest {
    /// Opens an AF_PACKET socket that is bound to the interface.
    OpenPacketSocket,
    /// Opens an AF_XDP socket that is not yet bound.
    OpenXdpSocket,
    /// Attaches the XDP program that redirects the interface's receive queues to AF_XDP sockets.
    AttachXdp,
    /// The same as `AttachXdp`, for an interface whose frames can span several buffers.
    AttachXdpMultiBuffer,
}

impl PrivsepRequest {
    /// The inverse of `request as u8`.
    pub fn from_byte(byte: u8) -> Option<PrivsepRequest> {
        let all = [Self::OpenPacketSocket, Self::OpenXdpSocket, Self::AttachXdp, Self::AttachXdpMultiBuffer];
        all.into_iter().find(|&request| request as u8 == byte)
    }

    /// Performs the operation in the calling process, which must have the necessary capabilities.
    ///
    /// `xdp_sockets` has one socket for each receive queue. Only the requests that attach an XDP program use it.
    pub fn execute(self, interface: &str, xdp_sockets: &[RawFd]) -> io::Result<OwnedFd> {
        let index = capture_index(interface).ok_or(io::Error::from_raw_os_error(libc::ENODEV))?;
        match self {
            Self::OpenPacketSocket => PacketSocket::open(index).map(OwnedFd::from),
            Self::OpenXdpSocket => Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None).map(OwnedFd::from),
            Self::AttachXdp | Self::AttachXdpMultiBuffer => {
                let is_multi_buffer = self == Self::AttachXdpMultiBuffer;
                xdp_program::attach(index, xdp_sockets, is_multi_buffer)
            }
        }
    }
}
