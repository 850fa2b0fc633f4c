//! Reads the header fields of a decoded frame.

use std::net::IpAddr;

use super::frame::{Frame, Frames};
use crate::packet::bytes::{to_ip_address, to_word};
use crate::packet::ip::dual_stack::{self, DSCP_MASK, DSCP_SHIFT, VersionOffsets};
use crate::packet::ip::transport::{self, TransportInfo, tcp};
use crate::packet::ip::{Fragment, flag, ipv4, ipv6, protocol};
use crate::packet::layer;
use crate::packet::link::Encapsulation;

/// A decoded frame together with the buffer that holds its bytes.
///
/// A method returns `None` if the frame lacks the header in question, or if the field was not captured. A query sees
/// `None` as NULL. Integers are returned as `i64`, the type that columns store.
#[derive(Clone, Copy)]
pub struct PacketView<'frame, 'buffer> {
    pub frame: &'frame Frame,
    pub buffer: &'buffer [u8],
}

/// The ports of a TCP, UDP or SCTP packet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ports {
    pub source: u16,
    pub destination: u16,
}

impl<'frame, 'buffer> PacketView<'frame, 'buffer> {
    #[inline(always)]
    pub fn new(frame: &'frame Frame, buffer: &'buffer [u8]) -> Self {
        PacketView { frame, buffer }
    }

    /// Whether the frame has any of the given [`layer`] bits.
    #[inline(always)]
    pub fn has(self, layers: u16) -> bool {
        self.frame.layers & layers != 0
    }

    /// The captured bytes of the frame.
    pub fn bytes(self) -> &'buffer [u8] {
        self.frame.bytes(self.buffer)
    }

    /// The `N` bytes at `offset` from the start of the frame. They are checked only against the end of the buffer, so
    /// they may belong to the next frame. The caller must check that they were captured.
    #[inline(always)]
    pub(in crate::packet) fn buffer_bytes<const N: usize>(self, offset: usize) -> Option<&'buffer [u8; N]> {
        let start = self.frame.start as usize + offset;
        self.buffer.get(start..start + N)?.first_chunk()
    }

    // The link layer.

    /// Parses the frame's outermost link-layer headers again, as far as they can be read. Few queries need their
    /// values, so a [`Frame`] does not store them.
    #[inline]
    pub fn encapsulation(self) -> Encapsulation {
        let mut encapsulation = Encapsulation::default();
        // The decoder has already recorded any error in the frame.
        let _ = encapsulation.find_ip(self.frame.link, self.bytes());
        encapsulation
    }

    // The IP layer.

    /// The captured bytes from the start of the IP header to the end of the frame.
    fn ip_packet(self) -> &'buffer [u8] {
        self.bytes().get(self.frame.network_offset.into()..).unwrap_or_default()
    }

    /// The `N` bytes at `offset` in the IP header.
    #[inline(always)]
    pub fn ip_bytes<const N: usize>(self, offset: usize) -> Option<&'buffer [u8; N]> {
        let offset_in_frame = usize::from(self.frame.network_offset) + offset;
        let is_present = self.has(layer::IP) && offset_in_frame + N <= self.frame.caplen as usize;
        if is_present { self.buffer_bytes(offset_in_frame) } else { None }
    }

    /// The value of an `N`-byte field that both IP versions have.
    #[inline(always)]
    pub fn ip_field<const N: usize>(self, offsets: VersionOffsets) -> Option<i64> {
        self.ip_bytes::<N>(offsets[usize::from(self.has(layer::IPV6))]).map(to_word)
    }

    /// The 4 or 16 bytes of the source or destination address.
    pub fn address_bytes(self, [ipv4_offset, ipv6_offset]: VersionOffsets) -> Option<&'buffer [u8]> {
        if self.has(layer::IPV6) {
            Some(self.ip_bytes::<16>(ipv6_offset)?)
        } else {
            Some(self.ip_bytes::<4>(ipv4_offset)?)
        }
    }

    /// The source or destination address.
    #[inline]
    pub fn address(self, offsets: VersionOffsets) -> Option<IpAddr> {
        self.address_bytes(offsets).and_then(to_ip_address)
    }

    /// The IP protocol number that follows any extension headers.
    #[inline(always)]
    pub fn protocol(self) -> Option<i64> {
        self.has(layer::PROTOCOL).then_some(self.frame.protocol.into())
    }

    /// The Differentiated Services code point: the high six bits of IPv4's Type of Service or IPv6's Traffic Class.
    pub fn dscp(self) -> Option<i64> {
        if self.has(layer::IPV6) {
            self.ip_bytes::<2>(ipv6::VERSION_AND_TRAFFIC_CLASS)
                .map(|bytes| to_word(bytes) >> (ipv6::TRAFFIC_CLASS_SHIFT + DSCP_SHIFT) & DSCP_MASK)
        } else {
            self.ip_bytes::<1>(ipv4::TYPE_OF_SERVICE).map(|byte| to_word(byte) >> DSCP_SHIFT)
        }
    }

    pub fn dont_fragment(self) -> Option<bool> {
        let flags = self.ip_bytes::<2>(ipv4::FLAGS_AND_FRAGMENT_OFFSET).filter(|_| self.has(layer::IPV4))?;
        Some(u16::from_be_bytes(*flags) & ipv4::DONT_FRAGMENT != 0)
    }

    /// The fragmentation fields. A packet that is not a fragment has them too.
    pub fn fragment(self) -> Option<Fragment> {
        match self.frame.layers & layer::IP {
            layer::IPV4 => ipv4::fragment(self.ip_packet()),
            layer::IPV6 => ipv6::follow_header_chain(self.ip_packet()).ok().map(|chain| chain.fragment),
            _ => None,
        }
    }

    /// The value of IPv4's Total Length or IPv6's Payload Length.
    #[inline(always)]
    fn length_field(self) -> Option<i64> {
        self.ip_field::<2>(dual_stack::LENGTH)
    }

    /// Whether segmentation offload left 0 in the IP header's length field. A length of 0 is genuine only in an IPv6
    /// packet with no payload.
    #[inline(always)]
    pub(super) fn is_length_unset(self) -> bool {
        self.length_field() == Some(0) && self.frame.protocol != protocol::NO_NEXT_HEADER
    }

    /// The length of the IP packet on the wire, including its header. If the header's length field is unset, the
    /// length is calculated from the length of the frame.
    #[inline(always)]
    pub fn total_length(self) -> Option<i64> {
        if self.is_length_unset() {
            return Some((i64::from(self.frame.len) - i64::from(self.frame.network_offset)).max(0));
        }
        Some(self.length_field()? + if self.has(layer::IPV6) { ipv6::HEADER_BYTES as i64 } else { 0 })
    }

    /// The length of the IP header, including its options and extension headers.
    pub fn ip_header_length(self) -> Option<i64> {
        self.has(layer::PROTOCOL).then(|| i64::from(self.frame.transport_offset - self.frame.network_offset))
    }

    /// The captured bytes after all IP headers, without any link-layer padding.
    #[inline]
    pub fn ip_payload(self) -> &'buffer [u8] {
        let packet = self.ip_packet();
        let end = self.total_length().map_or(0, |total_length| packet.len().min(total_length as usize));
        self.ip_header_length().and_then(|start| packet.get(start as usize..end)).unwrap_or_default()
    }

    // The transport layer.

    /// The value of the `N`-byte field at `offset` in the transport header, if the protocol is one of `layers`.
    #[inline(always)]
    pub fn transport_field<const N: usize>(self, layers: u16, offset: usize) -> Option<i64> {
        // Traffic mixes protocols at random, so a branch on the protocol would often be mispredicted. The bytes are
        // therefore always read, and then discarded if they are not the field. For the same reason, this uses `&`.
        let is_present = self.has(layers) & (offset + N <= self.frame.transport_bytes.into());
        let value = self.buffer_bytes::<N>(usize::from(self.frame.transport_offset) + offset).map(to_word);
        std::hint::select_unpredictable(is_present, value, None)
    }

    /// Both ports, if the protocol is one of `layers`.
    #[inline(always)]
    pub fn ports(self, layers: u16) -> Option<Ports> {
        // The ports are adjacent, so one 4-byte load reads both.
        self.transport_field::<4>(layers, transport::SOURCE_PORT)
            .map(|both| Ports { source: (both >> 16) as u16, destination: both as u16 })
    }

    /// The byte that holds TCP's flags.
    #[inline(always)]
    pub fn tcp_flags(self) -> Option<i64> {
        self.transport_field::<1>(layer::TCP, tcp::CONTROL_BITS)
    }

    /// The value of TCP's Maximum Segment Size option, which only a SYN may have.
    pub fn maximum_segment_size(self) -> Option<i64> {
        self.tcp_flags().filter(|flags| flags & i64::from(flag::SYN) != 0)?;
        let segment = self.ip_payload();
        let mut options =
            segment.get(tcp::HEADER_BYTES..segment.len().min(self.transport_header_length()? as usize))?;
        loop {
            options = match *options {
                [tcp::END_OF_OPTIONS, ..] => return None,
                [tcp::NO_OPERATION, ref rest @ ..] => rest,
                [tcp::MAXIMUM_SEGMENT_SIZE, 4, high, low, ..] => return Some(to_word(&[high, low])),
                [_, length @ 2..=u8::MAX, ..] => options.get(length.into()..)?,
                _ => return None,
            };
        }
    }

    /// The length of the transport header, including TCP's options. Returns `None` if TCP's Data Offset is too small.
    fn transport_header_length(self) -> Option<i64> {
        if self.has(layer::TCP) {
            let data_offset = self.transport_field::<1>(layer::TCP, tcp::DATA_OFFSET)? >> 4;
            Some(data_offset * 4).filter(|&length| length >= tcp::HEADER_BYTES as i64)
        } else if self.has(layer::UDP | layer::ICMP | layer::SCTP) {
            Some(TransportInfo::for_protocol(self.frame.protocol).header_bytes.into())
        } else {
            None
        }
    }

    /// The number of bytes after the transport header on the wire, whether or not they were captured.
    pub fn payload_length(self) -> Option<i64> {
        Some((self.total_length()? - self.ip_header_length()? - self.transport_header_length()?).max(0))
    }

    /// The captured bytes after the transport header.
    #[inline]
    pub fn payload(self) -> Option<&'buffer [u8]> {
        self.ip_payload().get(self.transport_header_length()? as usize..)
    }
}

impl<'a> Frames<'a> {
    /// A view of the frame with index `row`.
    #[inline(always)]
    pub fn view(&self, row: u32) -> PacketView<'a, 'a> {
        PacketView::new(&self.list[row as usize], self.buffer)
    }
}

impl Frame {
    /// The source and destination IP addresses, in that order, if both were captured.
    pub fn addresses(&self, buffer: &[u8]) -> Option<[IpAddr; 2]> {
        let packet = PacketView::new(self, buffer);
        Some([packet.address(dual_stack::SOURCE_ADDRESS)?, packet.address(dual_stack::DESTINATION_ADDRESS)?])
    }

    /// The name of the unsupported link-layer protocol that stopped decoding, if there was one.
    pub fn unsupported_encapsulation(&self, buffer: &[u8]) -> Option<&'static str> {
        PacketView::new(self, buffer).encapsulation().unsupported_protocol
    }
}
