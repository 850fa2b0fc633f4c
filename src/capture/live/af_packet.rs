//! AF_PACKET with TPACKET_V3: a ring of blocks for each worker, shared with the kernel, in one fanout group.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_PACKET, c_int, sockaddr_ll, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr};
use memmap2::{MmapOptions, MmapRaw};

use super::opener::{OpenError, SocketOpener, Tapped};
use super::packet_socket::PacketSocket;
use super::socket::{BLOCK_TIMEOUT, CaptureSocket, FrameConsumer, SocketCounters, interface_name};
use crate::capture::filter::{KernelConfigurator, KernelFilter, PcapFilter, Preprocessor, Steering, steering};
use crate::packet::link::ethernet::{ETHERTYPE, IPV4, IPV6, TAG_BYTES, VLAN};
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::time::{LATEST, SECOND};

/// Small enough to stay in a core's cache while it is decoded, and large enough for any frame.
const BLOCK_BYTES: usize = 256 << 10;
const BLOCK_HEADER: usize = offset_of!(tpacket_block_desc, hdr);
/// On `any`, where interfaces may come and go for ever, their names are looked up anew beyond this many.
const MAX_NAMES: usize = 4096;

/// What the kernel puts before each frame.
#[repr(C)]
struct FrameHeader {
    frame: tpacket3_hdr,
    origin: sockaddr_ll,
}

struct PacketRing {
    socket: PacketSocket,
    map: MmapRaw,
    next_block: usize,
    frames: Vec<Frame>,
    origins: Origins,
}

/// Numbers the interfaces that frames have come from.
#[derive(Default)]
struct Origins {
    /// The name that was asked for, unless that is `any`.
    only: Option<String>,
    interfaces: Vec<Interface>,
    numbers: HashMap<(c_int, u16), u16>,
    last: Option<((c_int, LinkType), u16)>,
}

/// Second handles on the sockets of one fanout group.
struct FanoutGroup {
    sockets: Vec<PacketSocket>,
    intake: Arc<Preprocessor>,
    is_round_robin: bool,
    seed: u64,
}

/// Opens a socket for each worker on the interface with this index, or with 0 on all. They take no frame
/// until the tuner gives them a screen: before all have joined, each would get every one.
pub fn open(opener: &SocketOpener, name: &str, index: u32) -> Result<Tapped, OpenError> {
    let SocketOpener { is_round_robin, seed, .. } = *opener;
    let mut group = FanoutGroup { sockets: Vec::new(), intake: opener.intake.clone(), is_round_robin, seed };
    let (mut rings, mut id) = (Vec::<Box<dyn CaptureSocket>>::new(), None);
    for _ in 0..opener.workers {
        let ring =
            PacketRing::new(opener.packet_socket(name)?, opener.buffer_bytes, (index != 0).then(|| name.into()))?;
        // Fanout costs the kernel a little for each frame, and one worker needs none.
        if opener.workers > 1 {
            let kind = if is_round_robin { libc::PACKET_FANOUT_LB } else { libc::PACKET_FANOUT_CBPF };
            id = Some(ring.socket.join(kind, id)?);
        }
        group.sockets.push(PacketSocket(ring.socket.0.try_clone()?));
        rings.push(Box::new(ring));
    }
    let first = &group.sockets[0];
    if index != 0 {
        opener.check_filter(framed_link(first.address()?.sll_hatype).unwrap_or(LinkType::Ip))?;
    }
    if opener.is_promiscuous && index != 0 {
        first.make_promiscuous(index)?;
    }
    Ok((rings, Some(Box::new(group))))
}

impl KernelConfigurator for FanoutGroup {
    fn screen(&self, screen: &KernelFilter) -> io::Result<bool> {
        let filter = self.intake.filter.as_ref().and_then(PcapFilter::for_kernel);
        let set = |screen: &KernelFilter, filter| {
            let program = steering::intake(screen, filter);
            self.sockets.iter().try_for_each(|socket| socket.set_filter(&program))
        };
        // The kernel's filters only save work, so one that it will not take can be done without.
        if set(screen, filter).or_else(|_| set(screen, None)).is_ok() {
            return Ok(true);
        }
        let screen = KernelFilter { wanted: None, ..*screen };
        set(&screen, filter).or_else(|_| set(&screen, None)).map(|()| false)
    }

    fn steer(&self, steering: &Steering) -> io::Result<()> {
        if self.is_round_robin || self.sockets.len() == 1 {
            return Ok(());
        }
        let program = steering::by_address(steering, self.sockets.len(), self.seed);
        self.sockets[0].set_program(SOL_PACKET, libc::PACKET_FANOUT_DATA, &program)
    }
}

/// The link of the kinds of hardware whose headers can be read.
fn framed_link(hardware: u16) -> Option<LinkType> {
    match hardware {
        libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Some(LinkType::Ethernet),
        libc::ARPHRD_IEEE80211 => Some(LinkType::Wlan),
        libc::ARPHRD_IEEE80211_RADIOTAP => Some(LinkType::Radiotap),
        _ => None,
    }
}

impl PacketRing {
    fn new(socket: PacketSocket, buffer_bytes: usize, only: Option<String>) -> io::Result<PacketRing> {
        socket.set(SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as c_int))?;
        socket.set(SOL_PACKET, libc::PACKET_RESERVE, &(TAG_BYTES as c_int))?;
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
        socket.set(SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let map = MmapOptions::new().len(blocks * BLOCK_BYTES).map_raw(&socket.0)?;
        Ok(PacketRing {
            socket,
            map,
            next_block: 0,
            frames: Vec::new(),
            origins: Origins { only, ..Origins::default() },
        })
    }

    fn blocks(&self) -> usize {
        self.map.len() / BLOCK_BYTES
    }

    /// That of the block so many after the next to be read.
    fn status(&self, ahead: usize) -> &AtomicU32 {
        let at = (self.next_block + ahead) % self.blocks() * BLOCK_BYTES
            + BLOCK_HEADER
            + offset_of!(tpacket_hdr_v1, block_status);
        // SAFETY: the word is aligned and inside the map, and the kernel too treats it as an atomic.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().add(at).cast()) }
    }

    fn is_ready(&self, ahead: usize) -> bool {
        self.status(ahead).load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
    }
}

impl CaptureSocket for PacketRing {
    fn descriptors(&self) -> Vec<RawFd> {
        vec![self.socket.0.as_raw_fd()]
    }

    fn read(&mut self, take: FrameConsumer) -> bool {
        let start = self.map.as_mut_ptr().wrapping_add(self.next_block * BLOCK_BYTES);
        if !self.is_ready(0) {
            // Until an error is taken the socket stays readable, and waiting on it would spin.
            let _ = self.socket.0.take_error();
            return false;
        }
        // SAFETY: the kernel has handed the block over, and does not touch it until its status is reset.
        let block = unsafe { std::slice::from_raw_parts_mut(start, BLOCK_BYTES) };
        if self.origins.interfaces.len() > MAX_NAMES {
            self.origins = Origins::default();
        }
        self.frames.clear();
        decode_block(block, &mut self.origins, &mut self.frames);
        take(&mut self.frames, block, &self.origins.interfaces);
        self.status(0).store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next_block = (self.next_block + 1) % self.blocks();
        true
    }

    fn take_counts(&mut self) -> SocketCounters {
        let [arrived, dropped] = self.socket.take_counts();
        SocketCounters { arrived, dropped }
    }

    fn fill(&self) -> f64 {
        (0..self.blocks()).take_while(|&ahead| self.is_ready(ahead)).count() as f64 / self.blocks() as f64
    }

    fn is_orphaned(&self) -> bool {
        self.socket.is_orphaned()
    }

    fn close_intake(&mut self) {
        // If this fails, reading still ends at the worker's own deadline.
        let _ = self.socket.set_filter(&steering::reject_all());
    }
}

impl Origins {
    #[inline]
    fn number(&mut self, index: c_int, link: LinkType) -> u16 {
        match self.last {
            Some((origin, number)) if origin == (index, link) => number,
            _ => self.look_up(index, link),
        }
    }

    fn look_up(&mut self, index: c_int, link: LinkType) -> u16 {
        let number = *self.numbers.entry((index, link.number())).or_insert_with(|| {
            let name = self.only.clone().or_else(|| interface_name(index as u32));
            self.interfaces.push(Interface { name, link_number: link.number() });
            (self.interfaces.len() - 1) as u16
        });
        self.last = Some(((index, link), number));
        number
    }
}

fn word(block: &[u8], at: usize) -> Option<u32> {
    block.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn decode_block(block: &mut [u8], origins: &mut Origins, frames: &mut Vec<Frame>) -> Option<()> {
    const { assert!(offset_of!(FrameHeader, origin).is_multiple_of(libc::TPACKET_ALIGNMENT)) };
    let mut at = word(block, BLOCK_HEADER + offset_of!(tpacket_hdr_v1, offset_to_first_pkt))? as usize;
    for _ in 0..word(block, BLOCK_HEADER + offset_of!(tpacket_hdr_v1, num_pkts))? {
        let bytes = block.get(at..at + size_of::<FrameHeader>())?;
        // SAFETY: there are enough bytes, and the header is all integers.
        let FrameHeader { frame, origin } = unsafe { bytes.as_ptr().cast::<FrameHeader>().read_unaligned() };
        let (link, skipped) = match framed_link(origin.sll_hatype) {
            Some(link) => (link, 0),
            // On any other hardware, the kernel says where an IP header is.
            None if matches!(u16::from_be(origin.sll_protocol), IPV4 | IPV6) => {
                (LinkType::Ip, u32::from(frame.tp_net.saturating_sub(frame.tp_mac)))
            }
            None if origin.sll_hatype == libc::ARPHRD_NONE => (LinkType::Ip, 0),
            None => (LinkType::Unknown, 0),
        };
        let mut record = CaptureRecord {
            time: (i64::from(frame.tp_sec) * SECOND + i64::from(frame.tp_nsec)).min(LATEST),
            start: at as u32 + u32::from(frame.tp_mac) + skipped,
            caplen: frame.tp_snaplen.saturating_sub(skipped),
            len: frame.tp_len.saturating_sub(skipped),
            link,
            interface: origins.number(origin.sll_ifindex, link),
        };
        if frame.tp_status & libc::TP_STATUS_VLAN_VALID != 0 && link == LinkType::Ethernet {
            restore_tag(block, &frame, &mut record);
        }
        Frame::decode(record, block, frames);
        at += frame.tp_next_offset as usize;
    }
    Some(())
}

/// Puts back the VLAN tag that the kernel took out, in the room reserved before the frame.
fn restore_tag(block: &mut [u8], header: &tpacket3_hdr, record: &mut CaptureRecord) {
    let start = record.start as usize - TAG_BYTES;
    let Some(head) = block.get_mut(start..start + ETHERTYPE + TAG_BYTES) else { return };
    let kind = if header.tp_status & libc::TP_STATUS_VLAN_TPID_VALID != 0 { header.hv1.tp_vlan_tpid } else { VLAN };
    head.copy_within(TAG_BYTES.., 0);
    head[ETHERTYPE..].copy_from_slice(&(u32::from(kind) << 16 | header.hv1.tp_vlan_tci & 0xffff).to_be_bytes());
    record.start = start as u32;
    record.caplen += TAG_BYTES as u32;
    record.len += TAG_BYTES as u32;
}
