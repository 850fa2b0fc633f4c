//! An AF_PACKET socket, and the system calls on it. See `packet(7)`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{SOL_PACKET, c_int};
use socket2::{Domain, Socket, Type};

use super::bpf_instruction::BpfInstruction;
use super::syscall::{check_status, get_socket_option, set_socket_option};

/// A socket filter that returns a snap length of 0, and so rejects every frame.
const REJECT_ALL: [BpfInstruction; 1] =
    [BpfInstruction { code: (libc::BPF_RET | libc::BPF_K) as u16, jump_if_true: 0, jump_if_false: 0, constant: 0 }];

/// A raw AF_PACKET socket.
pub struct PacketSocket(Socket);

/// The kernel's counters for a [`PacketSocket`].
pub struct PacketStatistics {
    /// The number of frames that passed the socket's filter, including the dropped frames.
    pub accepted: u64,
    /// The number of frames that the socket had no room for.
    pub dropped: u64,
}

impl PacketSocket {
    /// Opens a socket on the interface with this index, which may be `ALL_INTERFACES`. This needs `CAP_NET_RAW`.
    ///
    /// The socket receives no frames until [`Self::set_filter`] is called.
    pub fn open(interface_index: u32) -> io::Result<PacketSocket> {
        let socket = PacketSocket(Socket::new(Domain::PACKET, Type::RAW, None)?);
        socket.reject_all_frames()?;
        socket.bind(interface_index)?;
        Ok(socket)
    }

    fn bind(&self, interface_index: u32) -> io::Result<()> {
        let address = link_address(interface_index);
        let length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check_status(unsafe { libc::bind(self.as_raw_fd(), (&raw const address).cast(), length) })?;
        // Binding to an interface that is down succeeds, but leaves an error pending on the socket.
        match self.take_error()? {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Returns a second handle to the same socket.
    pub fn try_clone(&self) -> io::Result<PacketSocket> {
        self.0.try_clone().map(PacketSocket)
    }

    /// Returns and clears the socket's pending error. The kernel sets an error when the interface goes down.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.0.take_error()
    }

    /// Shrinks the receive buffer to the kernel's minimum.
    pub fn minimise_receive_buffer(&self) -> io::Result<()> {
        self.0.set_recv_buffer_size(0)
    }

    /// Sets one of the `PACKET_*` socket options.
    pub fn set_option<T>(&self, option: c_int, value: &T) -> io::Result<()> {
        set_socket_option(&self.0, SOL_PACKET, option, value)
    }

    fn get_option<T: bytemuck::Pod>(&self, option: c_int) -> io::Result<T> {
        get_socket_option(&self.0, SOL_PACKET, option)
    }

    /// Puts an interface in promiscuous mode until the socket is closed.
    pub fn make_promiscuous(&self, interface_index: u32) -> io::Result<()> {
        let membership = libc::packet_mreq {
            mr_ifindex: interface_index as c_int,
            mr_type: libc::PACKET_MR_PROMISC as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        self.set_option(libc::PACKET_ADD_MEMBERSHIP, &membership)
    }

    /// Replaces the socket's filter. For each frame, the program returns the number of bytes to capture.
    pub fn set_filter(&self, program: &[BpfInstruction]) -> io::Result<()> {
        self.attach_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program)
    }

    /// Stops new frames from entering the socket. Frames that are already queued can still be read.
    pub fn reject_all_frames(&self) -> io::Result<()> {
        self.set_filter(&REJECT_ALL)
    }

    /// Replaces the program of the socket's fanout group. For each frame, the program returns the index of a socket.
    pub fn set_fanout_program(&self, program: &[BpfInstruction]) -> io::Result<()> {
        self.attach_program(SOL_PACKET, libc::PACKET_FANOUT_DATA, program)
    }

    fn attach_program(&self, level: c_int, option: c_int, program: &[BpfInstruction]) -> io::Result<()> {
        let len = program.len().try_into().map_err(|_| io::Error::other("the filter is too long for the kernel"))?;
        let value = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
        set_socket_option(&self.0, level, option, &value)
    }

    /// Joins the fanout group with the ID `group_id`, and returns that ID. `mode` is a `PACKET_FANOUT_*` constant.
    ///
    /// If `group_id` is `None`, the kernel creates a group with an ID that is unique in the network namespace.
    pub fn join_fanout_group(&self, mode: u32, group_id: Option<u32>) -> io::Result<u32> {
        let flags = if group_id.is_none() { libc::PACKET_FANOUT_FLAG_UNIQUEID } else { 0 };
        // The option has the mode and the flags in its upper 16 bits, and the ID in its lower 16 bits.
        let value = (mode | flags) << 16 | group_id.unwrap_or(0);
        self.set_option(libc::PACKET_FANOUT, &value)?;
        Ok(self.get_option::<u32>(libc::PACKET_FANOUT)? & 0xffff)
    }

    /// Returns the kernel's counters, and resets them to zero.
    pub fn take_statistics(&self) -> PacketStatistics {
        let [accepted, dropped] = self.get_option::<[u32; 2]>(libc::PACKET_STATISTICS).unwrap_or_default();
        PacketStatistics { accepted: accepted.into(), dropped: dropped.into() }
    }

    /// Returns the `ARPHRD_*` type of the socket's interface.
    pub fn hardware_type(&self) -> io::Result<u16> {
        Ok(self.bound_address()?.sll_hatype)
    }

    /// Returns whether the socket's interface has been deleted.
    ///
    /// The socket stays unbound even if an interface with the same name is created later.
    pub fn is_interface_gone(&self) -> bool {
        self.bound_address().is_ok_and(|address| address.sll_ifindex < 0)
    }

    fn bound_address(&self) -> io::Result<libc::sockaddr_ll> {
        let mut address = link_address(0);
        let mut length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check_status(unsafe { libc::getsockname(self.as_raw_fd(), (&raw mut address).cast(), &mut length) })?;
        Ok(address)
    }
}

impl AsRawFd for PacketSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl From<OwnedFd> for PacketSocket {
    fn from(descriptor: OwnedFd) -> PacketSocket {
        PacketSocket(descriptor.into())
    }
}

impl From<PacketSocket> for OwnedFd {
    fn from(socket: PacketSocket) -> OwnedFd {
        socket.0.into()
    }
}

/// Returns the address that selects every protocol on the interface with this index.
fn link_address(interface_index: u32) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: interface_index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}
