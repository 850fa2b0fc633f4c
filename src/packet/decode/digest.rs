//! Hashes a frame so that `--dedup` can recognise copies of the same packet.
//!
//! A mirror port can copy a packet at several points on its path. The copies differ in their link headers, their TTL
//! and a few other fields. The digest therefore hashes the fields that never change separately from those that can.

use super::frame::Frame;
use super::view::PacketView;
use crate::packet::ip::transport::tcp;
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::layer;
use crate::types::hash;

/// Every IP header field that a router or switch changes lies within this many bytes, in both IP versions.
const MUTABLE_PREFIX_BYTES: usize = ipv4::SOURCE_ADDRESS;

/// A common snap length for a capture of headers only.
const USUAL_SNAP_BYTES: u32 = 96;
/// The number of bytes that are hashed in a packet that was truncated at `USUAL_SNAP_BYTES` or more. Every
/// copy has this many bytes if its link headers and tags take at most 24 bytes.
const TRUNCATED_PACKET_BYTES: usize = 72;

/// The two hashes of a frame.
#[derive(Clone, Copy, Default)]
pub struct PacketDigest {
    /// A hash of the bytes that no switch or router changes. All copies of a packet have the same value.
    pub packet: u64,
    /// A hash of the link headers and of the start of the IP header, which includes the TTL. Copies that were taken at
    /// different points on the path usually have different values.
    pub path: u32,
}

impl Frame {
    /// Computes the frame's digest. `hash_state` is the initial state of both hashes.
    pub fn digest(&self, buffer: &[u8], hash_state: u64) -> PacketDigest {
        let packet = PacketView::new(self, buffer);
        let (link_headers, body) = split_off_link_headers(packet);
        let body = &body[..body.len().min(max_hashed_bytes(packet))];
        let (prefix, rest) = body.split_at(body.len().min(MUTABLE_PREFIX_BYTES));
        let masked_prefix = mask_mutable_fields(prefix, self.layers);

        let hash_both = |first, second| hash::mix_bytes(hash::mix_bytes(hash_state, first), second);
        PacketDigest { packet: hash_both(&masked_prefix, rest), path: hash_both(link_headers, prefix) as u32 }
    }
}

/// Splits the captured bytes into the link headers and the packet that they carry. Link-layer padding is dropped.
#[inline]
fn split_off_link_headers<'a>(packet: PacketView<'_, 'a>) -> (&'a [u8], &'a [u8]) {
    let bytes = packet.bytes();
    let (body_offset, body_length) = match packet.total_length() {
        Some(total_length) => (packet.frame.network_offset.into(), total_length as usize),
        None => {
            // Without an IP length, any zeros at the end of the frame are assumed to be padding.
            let offset = packet.encapsulation().untagged_payload.map_or(0, |payload| payload.offset);
            let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            (offset, end.saturating_sub(offset))
        }
    };
    let (link_headers, body) = bytes.split_at(body_offset.min(bytes.len()));
    (link_headers, &body[..body.len().min(body_length)])
}

/// The maximum number of bytes to hash after the link headers.
///
/// With the same snap length, a copy that has more VLAN tags has less of its packet captured. Truncated copies can have
/// the same hash only if the hash stops at a point that all of them reach.
#[inline]
fn max_hashed_bytes(packet: PacketView) -> usize {
    if packet.frame.is_fully_captured() {
        usize::MAX
    } else if packet.frame.caplen >= USUAL_SNAP_BYTES {
        TRUNCATED_PACKET_BYTES
    } else {
        // With an unusually short snap length, stop where a TCP header would end.
        packet.ip_header_length().map_or(usize::MAX, |length| length as usize + tcp::HEADER_BYTES)
    }
}

/// Copies the start of a packet, with zeros in place of the IP header fields that can change along the path.
#[inline]
fn mask_mutable_fields(prefix: &[u8], layers: u16) -> [u8; MUTABLE_PREFIX_BYTES] {
    let mut masked = [0; MUTABLE_PREFIX_BYTES];
    masked[..prefix.len()].copy_from_slice(prefix);
    match layers & layer::IP {
        layer::IPV4 => {
            for offset in [ipv4::TYPE_OF_SERVICE, ipv4::TIME_TO_LIVE, ipv4::HEADER_CHECKSUM, ipv4::HEADER_CHECKSUM + 1]
            {
                masked[offset] = 0;
            }
        }
        layer::IPV6 => {
            // The Traffic Class is the low half of the first byte and the high half of the second.
            masked[ipv6::VERSION_AND_TRAFFIC_CLASS] = 0;
            masked[ipv6::VERSION_AND_TRAFFIC_CLASS + 1] &= 0x0f;
            masked[ipv6::HOP_LIMIT] = 0;
        }
        _ => {}
    }
    masked
}
