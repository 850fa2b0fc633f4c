//! AF_PACKET with TPACKET_V3: a ring of blocks for each worker, shared with the kernel, in one fanout group.

#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{c_int, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr};
use memmap2::{MmapOptions, MmapRaw};
use socket2::{Domain, Type};

use super::filter::Instruction;
use super::{BLOCK_TIMEOUT, Filter, OpenError, Opener, Socket, steering};
use crate::data::time::{LATEST, SECOND};
use crate::packet::link::{MAC_BYTES, TAG_BYTES, VLAN};
use crate::packet::{Frame, Link, Record};

/// Small enough to stay in a core's cache while it is decoded, and large enough for any frame.
const BLOCK_BYTES: usize = 256 << 10;
const BLOCK_HEADER: usize = offset_of!(tpacket_block_desc, hdr);
const ARPHRD_RAWIP: u16 = 519;

struct Ring {
    socket: socket2::Socket,
    map: MmapRaw,
    next_block: usize,
    link: Link,
    /// A filter that needs the VLAN tags, which are gone when the kernel runs one.
    late_filter: Option<Arc<Filter>>,
    frames: Vec<Frame>,
}

/// Opens a socket for each worker on the interface with this index.
pub fn open(opener: &Opener, index: u32) -> Result<Vec<Box<dyn Socket>>, OpenError> {
    let (mut rings, mut group, mut hardware) = (Vec::new(), None, 0);
    for _ in 0..opener.workers {
        let mut ring = Ring::new(opener.buffer_bytes)?;
        ring.bind(index)?;
        hardware = ring.address()?.sll_hatype;
        ring.link = match hardware {
            libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Link::Ethernet,
            libc::ARPHRD_NONE | ARPHRD_RAWIP => Link::Ip,
            _ => return Err(OpenError::Unsupported("AF_PACKET capture does not know its kind of link".into())),
        };
        group = Some(ring.join(group)?);
        rings.push(ring);
    }
    let first = &rings[0];
    first.set_program(
        libc::SOL_PACKET,
        libc::PACKET_FANOUT_DATA,
        &steering::by_address(opener.steers_by_destination, opener.seed),
    )?;
    if opener.is_promiscuous {
        let mr_type = libc::PACKET_MR_PROMISC as u16;
        let membership = libc::packet_mreq { mr_ifindex: index as c_int, mr_type, mr_alen: 0, mr_address: [0; 8] };
        first.set(libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)?;
    }
    let program = opener.filter.as_ref().map(|filter| filter.program(first.link)).transpose();
    let program = program.map_err(|error| OpenError::Filter(error.into()))?;
    let late_filter = opener.filter.clone().filter(|filter| filter.sees_tags);
    let intake = steering::intake(program.filter(|_| late_filter.is_none()), hardware == libc::ARPHRD_LOOPBACK);
    // Only now that all have joined may frames in: until then, each socket would get every one.
    let admit = |ring: Ring| {
        ring.set_filter(&intake)?;
        Ok(Box::new(Ring { late_filter: late_filter.clone(), ..ring }) as Box<dyn Socket>)
    };
    rings.into_iter().map(admit).collect()
}

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Every protocol on the interface with this index.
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

fn set_option<T>(socket: &socket2::Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the pointer and the length describe one live value, which the kernel only reads.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, std::ptr::from_ref(value).cast(), length) })
}

impl Ring {
    fn new(buffer_bytes: usize) -> io::Result<Ring> {
        // With protocol 0 it receives nothing until it is bound.
        let socket = socket2::Socket::new(Domain::PACKET, Type::RAW, None)?;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as c_int))?;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_RESERVE, &(TAG_BYTES as c_int))?;
        let blocks = (buffer_bytes / BLOCK_BYTES).max(2);
        let request = libc::tpacket_req3 {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: blocks as u32,
            tp_frame_size: BLOCK_BYTES as u32,
            tp_frame_nr: blocks as u32,
            tp_retire_blk_tov: BLOCK_TIMEOUT.as_millis() as u32,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let map = MmapOptions::new().len(blocks * BLOCK_BYTES).map_raw(&socket)?;
        let ring = Ring { socket, map, next_block: 0, link: Link::Unknown, late_filter: None, frames: Vec::new() };
        ring.set_filter(&steering::reject_all())?;
        Ok(ring)
    }

    fn set<T>(&self, level: c_int, name: c_int, value: &T) -> io::Result<()> {
        set_option(&self.socket, level, name, value)
    }

    fn get<const N: usize>(&self, name: c_int) -> io::Result<[u32; N]> {
        let mut words = [0u32; N];
        let mut length = size_of_val(&words) as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes, and any bytes are valid words.
        check(unsafe {
            libc::getsockopt(self.descriptor(), libc::SOL_PACKET, name, words.as_mut_ptr().cast(), &mut length)
        })?;
        Ok(words)
    }

    fn set_program(&self, level: c_int, name: c_int, program: &[Instruction]) -> io::Result<()> {
        let len = program.len().try_into().map_err(|_| io::Error::other("the filter is too long for the kernel"))?;
        self.set(level, name, &libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() })
    }

    fn set_filter(&self, program: &[Instruction]) -> io::Result<()> {
        self.set_program(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program)
    }

    /// The address that it is bound to.
    fn address(&self) -> io::Result<libc::sockaddr_ll> {
        let mut address = link_address(0);
        let mut length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe { libc::getsockname(self.descriptor(), (&raw mut address).cast(), &mut length) })?;
        Ok(address)
    }

    fn bind(&self, index: u32) -> io::Result<()> {
        let address = link_address(index);
        // SAFETY: the pointer and the length describe `address`.
        check(unsafe {
            libc::bind(self.descriptor(), (&raw const address).cast(), size_of_val(&address) as libc::socklen_t)
        })?;
        // Binding to an interface that is down succeeds, and leaves the error here.
        self.socket.take_error()?.map_or(Ok(()), Err)
    }

    /// Joins a fanout group, or founds one under an id that nothing else in the namespace uses.
    fn join(&self, group: Option<u32>) -> io::Result<u32> {
        let flags = if group.is_none() { libc::PACKET_FANOUT_FLAG_UNIQUEID } else { 0 };
        self.set(
            libc::SOL_PACKET,
            libc::PACKET_FANOUT,
            &((libc::PACKET_FANOUT_CBPF | flags) << 16 | group.unwrap_or(0)),
        )?;
        Ok(self.get::<1>(libc::PACKET_FANOUT)?[0] & 0xffff)
    }
}

impl Socket for Ring {
    fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    fn read(&mut self, take: &mut dyn FnMut(&[Frame], &[u8])) -> bool {
        const STATUS: usize = BLOCK_HEADER + offset_of!(tpacket_hdr_v1, block_status);
        let start = self.map.as_mut_ptr().wrapping_add(self.next_block * BLOCK_BYTES);
        // SAFETY: the word is aligned and inside the map, and the kernel too treats it as an atomic.
        let status = || unsafe { AtomicU32::from_ptr(start.add(STATUS).cast()) };
        if status().load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return false;
        }
        // SAFETY: the kernel has handed the block over, and does not touch it until its status is reset.
        let block = unsafe { std::slice::from_raw_parts_mut(start, BLOCK_BYTES) };
        self.frames.clear();
        decode_block(block, self.link, &mut self.frames);
        if let Some(filter) = &self.late_filter {
            filter.retain(&mut self.frames, 0, block);
        }
        take(&self.frames, block);
        status().store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next_block = (self.next_block + 1) % (self.map.len() / BLOCK_BYTES);
        true
    }

    fn take_drops(&mut self) -> u64 {
        // Packets, drops and queue freezes. Reading resets them.
        self.get::<3>(libc::PACKET_STATISTICS).map_or(0, |[_, drops, _]| drops.into())
    }

    fn take_error(&mut self) -> Option<io::Error> {
        self.socket.take_error().ok()?
    }

    fn is_orphaned(&self) -> bool {
        self.address().is_ok_and(|address| address.sll_ifindex < 0)
    }

    fn close_intake(&mut self) {
        // If this fails, reading still ends at the worker's own deadline.
        let _ = self.set_filter(&steering::reject_all());
    }
}

fn word(block: &[u8], at: usize) -> Option<u32> {
    block.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn decode_block(block: &mut [u8], link: Link, frames: &mut Vec<Frame>) -> Option<()> {
    let mut at = word(block, BLOCK_HEADER + offset_of!(tpacket_hdr_v1, offset_to_first_pkt))? as usize;
    for _ in 0..word(block, BLOCK_HEADER + offset_of!(tpacket_hdr_v1, num_pkts))? {
        let bytes = block.get(at..at + size_of::<tpacket3_hdr>())?;
        // SAFETY: there are enough bytes, and the header is all integers.
        let header = unsafe { bytes.as_ptr().cast::<tpacket3_hdr>().read_unaligned() };
        let mut record = Record {
            time: (i64::from(header.tp_sec) * SECOND + i64::from(header.tp_nsec)).min(LATEST),
            start: at as u32 + u32::from(header.tp_mac),
            caplen: header.tp_snaplen,
            len: header.tp_len,
            link,
            interface: 0,
        };
        if header.tp_status & libc::TP_STATUS_VLAN_VALID != 0 && link == Link::Ethernet {
            restore_tag(block, &header, &mut record);
        }
        Frame::decode(record, block, frames);
        at += header.tp_next_offset as usize;
    }
    Some(())
}

/// Puts back the VLAN tag that the kernel took out, in the room reserved before the frame.
fn restore_tag(block: &mut [u8], header: &tpacket3_hdr, record: &mut Record) {
    let start = record.start as usize - TAG_BYTES;
    let Some(head) = block.get_mut(start..start + 2 * MAC_BYTES + TAG_BYTES) else { return };
    let kind = if header.tp_status & libc::TP_STATUS_VLAN_TPID_VALID != 0 { header.hv1.tp_vlan_tpid } else { VLAN };
    head.copy_within(TAG_BYTES.., 0);
    head[2 * MAC_BYTES..].copy_from_slice(&(u32::from(kind) << 16 | header.hv1.tp_vlan_tci & 0xffff).to_be_bytes());
    record.start = start as u32;
    record.caplen += TAG_BYTES as u32;
    record.len += TAG_BYTES as u32;
}
