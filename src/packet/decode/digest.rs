//! A frame with what its path has added or changed left out: for filters, and to recognise its copies.

use super::encapsulation::Encapsulation;
use super::frame::{Frame, Packet, layer};
use crate::packet::ip::{ipv4, ipv6};
use crate::packet::link::{LinkType, ethernet};
use crate::types::hash;

/// How much of a cut packet identifies it, since copies with more tags have less of it captured.
/// Under a shorter snap length than the usual, it is as far as a TCP header would reach.
const CUT_PACKET_BYTES: usize = 72;
const USUAL_SNAP_BYTES: u32 = 96;
const TCP_BYTES: usize = 20;
/// Reserved, so no filter asks for it.
const NO_ETHERTYPE: u16 = 0xffff;

/// The hashes by which a mirror's copies of one packet are known.
#[derive(Clone, Copy, Default)]
pub struct PacketDigest {
    /// Of what no switch or router changes.
    pub packet: u64,
    /// Of the rest: the link headers, the hop count and the like.
    pub path: u32,
}

impl Frame {
    /// Its bytes as they would be on plain Ethernet, with no tag, label or PPPoE header. They are built
    /// in `room` if need be. It must not have been decapsulated.
    #[inline]
    pub fn as_plain_ethernet<'a>(&self, buffer: &'a [u8], room: &'a mut Vec<u8>) -> &'a [u8] {
        let packet = Packet { frame: self, buffer };
        if self.link == LinkType::Ethernet && usize::from(self.network) == ethernet::HEADER_BYTES {
            return packet.bytes();
        }
        let envelope = Encapsulation::of(packet);
        let (ethertype, start) = match self.layers & layer::IP {
            layer::IPV4 => (ethernet::IPV4, self.network.into()),
            layer::IPV6 => (ethernet::IPV6, self.network.into()),
            _ => envelope.untagged.unwrap_or((NO_ETHERTYPE, 0)),
        };
        room.clear();
        room.extend([envelope.destination, envelope.source].map(Option::unwrap_or_default).as_flattened());
        room.extend(ethertype.to_be_bytes());
        room.extend(packet.bytes().get(start..).unwrap_or_default());
        room
    }

    pub fn likeness(&self, buffer: &[u8], start: u64) -> PacketDigest {
        let packet = Packet { frame: self, buffer };
        let (bytes, mut head) = (packet.bytes(), [0; ipv4::SOURCE]);
        let (from, length) = match packet.total_length() {
            Some(total) => (self.network.into(), total as usize),
            None => {
                // With no length to go by, zeros at the end are taken for the link's padding.
                let from = Encapsulation::of(packet).untagged.map_or(0, |(_, at)| at);
                (from, bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).saturating_sub(from)))
            }
        };
        let (link, body) = bytes.split_at(from.min(bytes.len()));
        let most = match self.caplen {
            whole if whole >= self.len => usize::MAX,
            USUAL_SNAP_BYTES.. => CUT_PACKET_BYTES,
            _ => packet.header_length().map_or(usize::MAX, |headers| headers as usize + TCP_BYTES),
        };
        let body = &body[..body.len().min(length).min(most)];
        let (first, rest) = body.split_at(body.len().min(head.len()));
        head[..first.len()].copy_from_slice(first);
        match self.layers & layer::IP {
            layer::IPV4 => {
                for at in [ipv4::TYPE_OF_SERVICE, ipv4::TIME_TO_LIVE, ipv4::CHECKSUM, ipv4::CHECKSUM + 1] {
                    head[at] = 0;
                }
            }
            // The traffic class lies across the first two bytes.
            layer::IPV6 => (head[0], head[1], head[ipv6::HOP_LIMIT]) = (0, head[1] & 0x0f, 0),
            _ => {}
        }
        let [packet, path] =
            [[&head[..], rest], [link, first]].map(|parts| parts.into_iter().fold(start, hash::stir_bytes));
        PacketDigest { packet, path: path as u32 }
    }

    /// The name of the encapsulation that kept it from being decoded, where that is known.
    pub fn opaque_encapsulation(&self, buffer: &[u8]) -> Option<&'static str> {
        Encapsulation::of(Packet { frame: self, buffer }).opaque
    }
}
