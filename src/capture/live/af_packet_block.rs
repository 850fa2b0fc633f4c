//! Decodes the frames in one block of a TPACKET_V3 ring.
//!
//! A block starts with a header that has the number of frames and the offset of the first. Each frame is preceded by a
//! [`RingFrameHeader`], which has the offset of the frame's bytes and the distance to the next header.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::mem::offset_of;

use libc::{c_int, sockaddr_ll, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr};

use crate::capture::sys::interface_name;
use crate::packet::link::ethernet::{ETHERTYPE, IPV4, IPV6, TAG_BYTES, VLAN};
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::types::time::{MAX_PACKET_TIME, SECOND};

// The offsets of the block header's fields, from the start of the block.
const BLOCK_HEADER_OFFSET: usize = offset_of!(tpacket_block_desc, hdr);
pub const BLOCK_STATUS_OFFSET: usize = BLOCK_HEADER_OFFSET + offset_of!(tpacket_hdr_v1, block_status);
const FRAME_COUNT_OFFSET: usize = BLOCK_HEADER_OFFSET + offset_of!(tpacket_hdr_v1, num_pkts);
const FIRST_FRAME_OFFSET: usize = BLOCK_HEADER_OFFSET + offset_of!(tpacket_hdr_v1, offset_to_first_pkt);

/// An [`InterfaceTable`] is cleared when it grows beyond this size. With `-i any`, interfaces may be created and
/// deleted indefinitely.
const MAX_TABLE_INTERFACES: usize = 4096;

/// The metadata that the kernel writes before each frame.
#[repr(C)]
struct RingFrameHeader {
    header: tpacket3_hdr,
    /// The frame's interface, hardware type and protocol.
    address: sockaddr_ll,
}

// The kernel aligns the address, so the struct matches the kernel's layout only if its field is aligned too.
const _: () = assert!(offset_of!(RingFrameHeader, address).is_multiple_of(libc::TPACKET_ALIGNMENT));

/// Decodes all the frames of `block`, and appends them to `frames`.
///
/// The block is modified in order to restore VLAN tags. Returns `None` if a header lies outside the block.
pub fn decode_block(block: &mut [u8], interfaces: &mut InterfaceTable, frames: &mut Vec<Frame>) -> Option<()> {
    let mut offset = read_u32(block, FIRST_FRAME_OFFSET)? as usize;
    for _ in 0..read_u32(block, FRAME_COUNT_OFFSET)? {
        let bytes = block.get(offset..offset + size_of::<RingFrameHeader>())?;
        // SAFETY: `bytes` has the size of the struct. The struct contains only integers, so any bytes are valid.
        let RingFrameHeader { header, address } = unsafe { bytes.as_ptr().cast::<RingFrameHeader>().read_unaligned() };
        let (link, skipped_bytes) = match link_type_of_hardware(address.sll_hatype) {
            Some(link) => (link, 0),
            // On any other hardware, skip the link header. The kernel reports where the IP header starts.
            None if matches!(u16::from_be(address.sll_protocol), IPV4 | IPV6) => {
                (LinkType::Ip, u32::from(header.tp_net.saturating_sub(header.tp_mac)))
            }
            // A tun device has no link header.
            None if address.sll_hatype == libc::ARPHRD_NONE => (LinkType::Ip, 0),
            None => (LinkType::Unknown, 0),
        };
        let mut record = CaptureRecord {
            time: (i64::from(header.tp_sec) * SECOND + i64::from(header.tp_nsec)).min(MAX_PACKET_TIME),
            start: offset as u32 + u32::from(header.tp_mac) + skipped_bytes,
            caplen: header.tp_snaplen.saturating_sub(skipped_bytes),
            len: header.tp_len.saturating_sub(skipped_bytes),
            link,
            interface: interfaces.id_of(address.sll_ifindex, link),
        };
        if header.tp_status & libc::TP_STATUS_VLAN_VALID != 0 && link == LinkType::Ethernet {
            restore_vlan_tag(block, &header, &mut record);
        }
        Frame::decode(record, block, frames);
        offset += header.tp_next_offset as usize;
    }
    Some(())
}

/// Returns the link type for an `ARPHRD_*` hardware type, or `None` if wireql cannot decode that hardware's headers.
pub fn link_type_of_hardware(hardware_type: u16) -> Option<LinkType> {
    match hardware_type {
        libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Some(LinkType::Ethernet),
        libc::ARPHRD_IEEE80211 => Some(LinkType::Wlan),
        libc::ARPHRD_IEEE80211_RADIOTAP => Some(LinkType::Radiotap),
        _ => None,
    }
}

/// Reinserts the VLAN tag that the kernel removed from a frame.
///
/// The two MAC addresses move four bytes back, into the space that `PACKET_RESERVE` left before the frame. The tag
/// fills the resulting gap before the ethertype.
fn restore_vlan_tag(block: &mut [u8], header: &tpacket3_hdr, record: &mut CaptureRecord) {
    let new_start = record.start as usize - TAG_BYTES;
    let Some(addresses_and_tag) = block.get_mut(new_start..new_start + ETHERTYPE + TAG_BYTES) else { return };
    let has_tpid = header.tp_status & libc::TP_STATUS_VLAN_TPID_VALID != 0;
    let tpid = if has_tpid { header.hv1.tp_vlan_tpid } else { VLAN };
    let tag = u32::from(tpid) << 16 | header.hv1.tp_vlan_tci & 0xffff;
    addresses_and_tag.copy_within(TAG_BYTES.., 0);
    addresses_and_tag[ETHERTYPE..].copy_from_slice(&tag.to_be_bytes());
    record.start = new_start as u32;
    record.caplen += TAG_BYTES as u32;
    record.len += TAG_BYTES as u32;
}

fn read_u32(block: &[u8], offset: usize) -> Option<u32> {
    block.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// Assigns a small ID to each combination of interface and link type that frames have arrived on.
#[derive(Default)]
pub struct InterfaceTable {
    /// The name of the socket's interface. With `-i any`, this is `None`, and names are looked up by index.
    fixed_name: Option<String>,
    /// The interfaces, by ID.
    interfaces: Vec<Interface>,
    /// The ID for each pair of kernel interface index and link type number.
    ids: HashMap<(c_int, u16), u16>,
    /// Consecutive frames usually have the same interface, so the latest result is cached.
    latest: Option<InterfaceLookup>,
}

/// The arguments and the result of a call to [`InterfaceTable::id_of`].
#[derive(Clone, Copy)]
struct InterfaceLookup {
    kernel_index: c_int,
    link: LinkType,
    id: u16,
}

impl InterfaceTable {
    pub fn new(fixed_name: Option<String>) -> InterfaceTable {
        InterfaceTable { fixed_name, ..InterfaceTable::default() }
    }

    /// Returns the interfaces, by ID.
    pub fn as_slice(&self) -> &[Interface] {
        &self.interfaces
    }

    /// Limits the table's size. Clearing invalidates all IDs, so this may be called only between blocks.
    pub fn clear_if_too_large(&mut self) {
        if self.interfaces.len() > MAX_TABLE_INTERFACES {
            *self = InterfaceTable::default();
        }
    }

    #[inline]
    fn id_of(&mut self, kernel_index: c_int, link: LinkType) -> u16 {
        match self.latest {
            Some(latest) if latest.kernel_index == kernel_index && latest.link == link => latest.id,
            _ => self.look_up_or_insert(kernel_index, link),
        }
    }

    fn look_up_or_insert(&mut self, kernel_index: c_int, link: LinkType) -> u16 {
        let id = *self.ids.entry((kernel_index, link.number())).or_insert_with(|| {
            let name = self.fixed_name.clone().or_else(|| interface_name(kernel_index as u32));
            self.interfaces.push(Interface { name, link_number: link.number() });
            (self.interfaces.len() - 1) as u16
        });
        self.latest = Some(InterfaceLookup { kernel_index, link, id });
        id
    }
}
