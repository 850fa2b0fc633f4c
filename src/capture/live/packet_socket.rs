//! An AF_PACKET socket, and the system calls on it.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use libc::c_int;
use socket2::{Domain, Socket, Type};

use crate::capture::filter::{BpfInstruction, steering};

pub struct PacketSocket(pub Socket);

pub fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn set_option<T>(socket: &Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the pointer and the length describe one live value, which the kernel only reads.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, std::ptr::from_ref(value).cast(), length) })
}

pub fn get_option<T: bytemuck::Pod>(socket: &Socket, level: c_int, name: c_int) -> io::Result<T> {
    let (mut value, mut length) = (T::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, and any bytes are a valid value.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut value).cast(), &mut length) })?;
    Ok(value)
}

/// Every protocol on the interface with this index, or with 0 on all of them.
fn link_address(index: u32) -> libc::sockaddr_ll {
    libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}

impl PacketSocket {
    /// It takes no frame until it is bound and given a filter.
    pub fn new() -> io::Result<PacketSocket> {
        let socket = PacketSocket(Socket::new(Domain::PACKET, Type::RAW, None)?);
        socket.set_filter(&steering::reject_all())?;
        Ok(socket)
    }

    pub fn set<T>(&self, level: c_int, name: c_int, value: &T) -> io::Result<()> {
        set_option(&self.0, level, name, value)
    }

    fn get<T: bytemuck::Pod>(&self, name: c_int) -> io::Result<T> {
        get_option(&self.0, libc::SOL_PACKET, name)
    }

    /// It lasts as long as the socket.
    pub fn make_promiscuous(&self, index: u32) -> io::Result<()> {
        let mr_type = libc::PACKET_MR_PROMISC as u16;
        let membership = libc::packet_mreq { mr_ifindex: index as c_int, mr_type, mr_alen: 0, mr_address: [0; 8] };
        self.set(libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)
    }

    pub fn set_program(&self, level: c_int, name: c_int, program: &[BpfInstruction]) -> io::Result<()> {
        let len = program.len().try_into().map_err(|_| io::Error::other("the filter is too long for the kernel"))?;
        self.set(level, name, &libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() })
    }

    pub fn set_filter(&self, program: &[BpfInstruction]) -> io::Result<()> {
        self.set_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program)
    }

    /// The frames that passed its filter since the last call, and how many of those it had no room for.
    pub fn take_counts(&self) -> [u64; 2] {
        self.get::<[u32; 2]>(libc::PACKET_STATISTICS).unwrap_or_default().map(u64::from)
    }

    /// The address that it is bound to.
    pub fn address(&self) -> io::Result<libc::sockaddr_ll> {
        let mut address = link_address(0);
        let mut length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe { libc::getsockname(self.0.as_raw_fd(), (&raw mut address).cast(), &mut length) })?;
        Ok(address)
    }

    /// Whether its interface has gone, so that only a new socket could capture on one of that name.
    pub fn is_orphaned(&self) -> bool {
        self.address().is_ok_and(|address| address.sll_ifindex < 0)
    }

    pub fn bind(&self, index: u32) -> io::Result<()> {
        let address = link_address(index);
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe {
            libc::bind(self.0.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as libc::socklen_t)
        })?;
        // Binding to an interface that is down succeeds, and leaves the error here.
        self.0.take_error()?.map_or(Ok(()), Err)
    }

    /// Joins a fanout group, or founds one under an id that nothing else in the namespace uses.
    pub fn join(&self, kind: u32, group: Option<u32>) -> io::Result<u32> {
        let flags = if group.is_none() { libc::PACKET_FANOUT_FLAG_UNIQUEID } else { 0 };
        let request = (kind | flags) << 16 | group.unwrap_or(0);
        self.set(libc::SOL_PACKET, libc::PACKET_FANOUT, &request)?;
        Ok(self.get::<u32>(libc::PACKET_FANOUT)? & 0xffff)
    }
}
