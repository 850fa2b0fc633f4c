//! The UDP socket on which `--flows` receives flow exports from routers.
//!
//! The kernel delivers only the payload of each datagram. The socket adds IP and UDP headers with the exporter's
//! address and port, so that the same code can decode exports from this socket and exports in a capture file.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};

use etherparse::PacketBuilder;
use socket2::{Domain, Socket, Type};

use super::socket::{CaptureSocket, FrameConsumer, SocketCounters};
#[cfg(target_os = "linux")]
use crate::capture::sys::get_socket_option;
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::time::wall_clock;

/// One read receives datagrams until it has at least this many bytes, or no more are ready.
const BLOCK_BYTES: usize = 256 << 10;
/// The largest UDP payload that fits in an IPv4 packet.
const MAX_DATAGRAM_BYTES: usize = 65_507;

/// A non-blocking UDP socket that presents each datagram as a raw IP frame.
pub struct ExportSocket {
    socket: UdpSocket,
    /// A placeholder without a name, because the socket is not tied to an interface.
    interface: Interface,
    /// Receives one datagram at a time.
    datagram: Vec<u8>,
    /// The bytes of the frames of the latest read.
    buffer: Vec<u8>,
    frames: Vec<Frame>,
    /// The number of datagrams read since the counters were last taken.
    uncounted_datagrams: u64,
    /// The kernel's cumulative count of drops when the counters were last taken.
    counted_drops: u32,
}

/// The state of a socket's receive buffer in the kernel.
struct ReceiveBufferInfo {
    used_bytes: u32,
    capacity_bytes: u32,
    /// The number of datagrams dropped since the socket was opened. The count wraps around.
    total_drops: u32,
}

impl ExportSocket {
    /// Listens on `address`. The address `[::]` accepts both IPv4 and IPv6, or only IPv4 if the system has no IPv6.
    pub fn bind(mut address: SocketAddr, buffer_bytes: usize) -> io::Result<ExportSocket> {
        let socket = match Socket::new(Domain::for_address(address), Type::DGRAM, None) {
            Ok(socket) => socket,
            Err(_) if address.ip().is_unspecified() => {
                address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port()));
                Socket::new(Domain::IPV4, Type::DGRAM, None)?
            }
            Err(error) => return Err(error),
        };
        let _ = socket.set_only_v6(false);
        // The system limits the size that the first call can set. The second call overrides that limit, but succeeds
        // only in a privileged process.
        let _ = socket.set_recv_buffer_size(buffer_bytes);
        #[cfg(target_os = "linux")]
        let _ =
            nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::RcvBufForce, &buffer_bytes.min(1 << 30));
        crate::storage::retry_while_in_use(|| socket.bind(&address.into()))?;
        socket.set_nonblocking(true)?;
        Ok(ExportSocket {
            socket: socket.into(),
            interface: Interface { name: None, link_number: LinkType::Ip.number() },
            datagram: vec![0; MAX_DATAGRAM_BYTES],
            buffer: Vec::new(),
            frames: Vec::new(),
            uncounted_datagrams: 0,
            counted_drops: 0,
        })
    }

    /// Returns the state of the receive buffer. If the state is not available, the buffer is reported as empty.
    fn receive_buffer_info(&self) -> ReceiveBufferInfo {
        // `SO_MEMINFO` returns nine counters, from `SK_MEMINFO_RMEM_ALLOC` to `SK_MEMINFO_DROPS`.
        #[cfg(target_os = "linux")]
        if let Ok([used_bytes, capacity_bytes, .., total_drops]) =
            get_socket_option::<[u32; 9]>(&socket2::SockRef::from(&self.socket), libc::SOL_SOCKET, libc::SO_MEMINFO)
        {
            return ReceiveBufferInfo { used_bytes, capacity_bytes, total_drops };
        }
        ReceiveBufferInfo { used_bytes: 0, capacity_bytes: 1, total_drops: 0 }
    }

    /// Builds a frame around the first `length` bytes of `self.datagram`. The destination address and port are zero.
    fn append_frame(&mut self, exporter: SocketAddr, length: usize) {
        let start = self.buffer.len();
        let builder = match exporter.ip().to_canonical() {
            IpAddr::V4(source) => PacketBuilder::ipv4(source.octets(), [0; 4], 0),
            IpAddr::V6(source) => PacketBuilder::ipv6(source.octets(), [0; 16], 0),
        };
        if builder.udp(exporter.port(), 0).write(&mut self.buffer, &self.datagram[..length]).is_err() {
            return;
        }
        let len = (self.buffer.len() - start) as u32;
        let record = CaptureRecord {
            time: wall_clock(),
            start: start as u32,
            caplen: len,
            len,
            link: LinkType::Ip,
            interface: 0,
        };
        Frame::decode(record, &self.buffer, &mut self.frames);
    }
}

impl CaptureSocket for ExportSocket {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.socket.as_raw_fd()]
    }

    fn read(&mut self, consume: FrameConsumer) -> bool {
        self.buffer.clear();
        self.frames.clear();
        while self.buffer.len() < BLOCK_BYTES
            && let Ok((length, exporter)) = self.socket.recv_from(&mut self.datagram)
        {
            self.append_frame(exporter, length);
        }
        if self.frames.is_empty() {
            return false;
        }
        self.uncounted_datagrams += self.frames.len() as u64;
        consume(&mut self.frames, &self.buffer, std::slice::from_ref(&self.interface));
        true
    }

    fn take_counters(&mut self) -> SocketCounters {
        let total_drops = self.receive_buffer_info().total_drops;
        let dropped = u64::from(total_drops.wrapping_sub(self.counted_drops));
        self.counted_drops = total_drops;
        SocketCounters { arrived: std::mem::take(&mut self.uncounted_datagrams) + dropped, dropped }
    }

    fn fill_ratio(&self) -> f64 {
        let info = self.receive_buffer_info();
        (f64::from(info.used_bytes) / f64::from(info.capacity_bytes)).min(1.0)
    }

    fn is_interface_gone(&self) -> bool {
        false
    }

    /// Does nothing. The worker stops reading at its deadline instead.
    fn stop_receiving(&mut self) {}
}
