//! The UDP socket of `--flows`. Each datagram is given the headers that it had, so that it is read as one in a capture is.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};

use socket2::{Domain, SockRef, Type};

use super::socket::{CaptureSocket, FrameConsumer, SocketCounters};
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::time::wall_clock;

const BLOCK_BYTES: usize = 256 << 10;
const MAX_DATAGRAM_BYTES: usize = 65_507;

pub struct ExportSocket {
    socket: UdpSocket,
    interface: Interface,
    datagram: Vec<u8>,
    buffer: Vec<u8>,
    frames: Vec<Frame>,
    /// The datagrams that have been read since they were last counted, and all that the kernel had dropped by then.
    read: u64,
    dropped: u32,
}

impl ExportSocket {
    /// `[::]` takes both IP versions, or IPv4 alone where the system has no other.
    pub fn bind(address: SocketAddr, buffer_bytes: usize) -> io::Result<ExportSocket> {
        let (socket, address) = match socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None) {
            Err(_) if address.ip().is_unspecified() => {
                (socket2::Socket::new(Domain::IPV4, Type::DGRAM, None)?, SocketAddr::from(([0; 4], address.port())))
            }
            made => (made?, address),
        };
        let _ = socket.set_only_v6(false);
        // Only a privileged process can pass the system's limit.
        let _ = socket.set_recv_buffer_size(buffer_bytes);
        #[cfg(target_os = "linux")]
        let _ =
            nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::RcvBufForce, &buffer_bytes.min(1 << 30));
        socket.bind(&address.into())?;
        socket.set_nonblocking(true)?;
        let (interface, datagram) =
            (Interface { name: None, link_number: LinkType::Ip.number() }, vec![0; MAX_DATAGRAM_BYTES]);
        Ok(ExportSocket {
            socket: socket.into(),
            interface,
            datagram,
            buffer: Vec::new(),
            frames: Vec::new(),
            read: 0,
            dropped: 0,
        })
    }

    /// The bytes that it holds, the most that it may, and the datagrams that it has dropped.
    fn memory(&self) -> [u32; 3] {
        #[cfg(target_os = "linux")]
        if let Ok([held, most, .., dropped]) = super::packet_socket::get_option::<[u32; 9]>(
            &SockRef::from(&self.socket),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
        ) {
            return [held, most, dropped];
        }
        [0, 1, 0]
    }
}

impl CaptureSocket for ExportSocket {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.socket.as_raw_fd()]
    }

    fn read(&mut self, take: FrameConsumer) -> bool {
        self.buffer.clear();
        self.frames.clear();
        while self.buffer.len() < BLOCK_BYTES
            && let Ok((length, from)) = self.socket.recv_from(&mut self.datagram)
        {
            let (start, headers) = (
                self.buffer.len(),
                match from.ip().to_canonical() {
                    IpAddr::V4(source) => etherparse::PacketBuilder::ipv4(source.octets(), [0; 4], 0),
                    IpAddr::V6(source) => etherparse::PacketBuilder::ipv6(source.octets(), [0; 16], 0),
                },
            );
            if headers.udp(from.port(), 0).write(&mut self.buffer, &self.datagram[..length]).is_ok() {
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
        let count = self.frames.len();
        self.read += count as u64;
        if count > 0 {
            take(&mut self.frames, &self.buffer, std::slice::from_ref(&self.interface));
        }
        count > 0
    }

    fn take_counts(&mut self) -> SocketCounters {
        let [.., total] = self.memory();
        let dropped = total.wrapping_sub(std::mem::replace(&mut self.dropped, total)).into();
        SocketCounters { arrived: std::mem::take(&mut self.read) + dropped, dropped }
    }

    fn fill(&self) -> f64 {
        let [held, most, _] = self.memory();
        (f64::from(held) / f64::from(most)).min(1.0)
    }

    fn is_orphaned(&self) -> bool {
        false
    }

    /// Reading ends at the worker's own deadline.
    fn close_intake(&mut self) {}
}
