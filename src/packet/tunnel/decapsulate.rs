//! Recognises tunnels, and decodes the packets inside them.

use super::header::{TunnelHeader, TunnelResult};
use super::{geneve, gre, gtp, vxlan};
use crate::packet::decode::{Frame, PacketView};
use crate::packet::error::DecodeError;
use crate::packet::ip::protocol;
use crate::packet::ip::transport::{self, MIN_UNPRIVILEGED_PORT, udp};
use crate::packet::layer;
use crate::packet::link::{Encapsulation, HeaderKind};

/// The maximum number of nested tunnels that are opened.
pub const MAX_TUNNEL_DEPTH: usize = 8;

impl Frame {
    /// Opens all nested tunnels, so that the frame's IP and transport headers are those of the innermost packet.
    ///
    /// If a tunnel cannot be opened, the frame describes the packet that contains that tunnel, and has an error.
    #[inline]
    pub fn decapsulate(&mut self, buffer: &[u8]) {
        // Only an IP packet can be a tunnel, and no supported tunnel runs over TCP.
        if self.layers & (layer::PROTOCOL | layer::TCP) != layer::PROTOCOL {
            return;
        }
        for depth in 0.. {
            match inner_frame(PacketView::new(self, buffer)) {
                Ok(None) => return,
                Ok(Some(_)) if depth == MAX_TUNNEL_DEPTH => return self.set_error(DecodeError::NestedTooDeep),
                Ok(Some(inner)) => *self = inner,
                Err(error) => return self.set_error(error),
            }
        }
    }

    /// The name of the tunnel that [`Frame::decapsulate`] would open first, if it would open any.
    pub fn tunnel_name(&self, buffer: &[u8]) -> Option<&'static str> {
        let packet = PacketView::new(self, buffer);
        let Ok(Some(_)) = inner_frame(packet) else { return None };
        let Ok(Some(tunnel)) = parse_tunnel(packet) else { return None };
        Some(tunnel.name)
    }
}

/// Decodes a decapsulated frame again, to recover its outermost headers. Returns `None` for any other frame.
pub fn outer_frame(packet: PacketView) -> Option<Frame> {
    packet.has(layer::TUNNELLED).then(|| Frame::decode_general(packet.frame.record(), packet.buffer))
}

/// The header of the outermost tunnel of a decapsulated frame. Returns `None` for any other frame.
pub fn outermost_tunnel(packet: PacketView) -> Option<TunnelHeader> {
    let outer = outer_frame(packet)?;
    parse_tunnel(PacketView::new(&outer, packet.buffer)).ok()?
}

/// Opens one level of tunnel, unless the packet is more likely to be ordinary traffic.
///
/// A client can choose a tunnel's port as its source port by chance, for example in a DNS query. A UDP datagram that
/// has a well-known port is therefore treated as a tunnel only if there is a valid IP header inside.
fn inner_frame(packet: PacketView) -> Result<Option<Frame>, DecodeError> {
    let inner = decode_inner(packet);
    let is_well_known = |offset| udp_port(packet, offset).is_some_and(|port| port < MIN_UNPRIVILEGED_PORT);
    if is_well_known(transport::SOURCE_PORT) || is_well_known(transport::DESTINATION_PORT) {
        return Ok(inner.ok().flatten().filter(|inner| inner.layers & layer::PROTOCOL != 0));
    }
    inner
}

/// Decodes the payload of a tunnel. Returns `Ok(None)` if the packet is not a tunnel or contains no packet or frame.
fn decode_inner(packet: PacketView) -> Result<Option<Frame>, DecodeError> {
    let Some(tunnel) = parse_tunnel(packet)? else { return Ok(None) };
    // A keepalive or an acknowledgment ends with the tunnel header.
    let outer_header_bytes = packet.ip_header_length().map(|length| length + tunnel.length as i64);
    if packet.total_length() <= outer_header_bytes {
        return Ok(None);
    }

    let outer = packet.frame;
    let mut inner = Frame::from_record(outer.record());
    inner.layers |= layer::TUNNELLED | (outer.layers & layer::MERGED);
    let payload_offset = usize::from(outer.transport_offset) + tunnel.length;
    let mut encapsulation = Encapsulation { offset: payload_offset, ..Encapsulation::default() };
    let Some(network_offset) = encapsulation.find_ip_from(tunnel.inner, packet.bytes())? else {
        // An Ethernet frame without IP, such as ARP, is still tunnelled traffic. Any other payload without IP, such as
        // a PPP control message, is left as the outer packet.
        return Ok((tunnel.inner == HeaderKind::Ethernet).then_some(inner));
    };
    if let Err(error) = inner.decode_ip(network_offset, packet.buffer) {
        // If not even the inner IP version is known, the outer packet's fields are more useful than none.
        if inner.layers & layer::IP == 0 {
            return Err(error);
        }
        inner.set_error(error);
    }
    Ok(Some(inner))
}

/// Parses the tunnel header that follows the packet's IP headers. The length in the result includes any UDP header.
fn parse_tunnel(packet: PacketView) -> TunnelResult {
    let Some(parse) = choose_parser(packet) else { return Ok(None) };
    // IP fragments are not reassembled, so a fragmented tunnel packet is left as it is.
    if packet.fragment().is_none_or(|fragment| fragment.is_fragmented()) {
        return Ok(None);
    }
    if !packet.has(layer::UDP) {
        return parse(packet.ip_payload());
    }
    match parse(packet.ip_payload().get(udp::HEADER_BYTES..).unwrap_or_default()) {
        // A port number is only a hint. A complete datagram that is too short for the header is not a tunnel.
        Err(DecodeError::Truncated) if packet.frame.is_fully_captured() => Ok(None),
        result => Ok(result?.map(|tunnel| TunnelHeader { length: udp::HEADER_BYTES + tunnel.length, ..tunnel })),
    }
}

/// The parser for the tunnel that the packet's protocol or UDP ports suggest.
#[inline]
fn choose_parser(packet: PacketView) -> Option<fn(&[u8]) -> TunnelResult> {
    Some(match packet.frame.protocol {
        protocol::IPV4_IN_IP | protocol::IPV6_IN_IP => parse_ip_in_ip,
        protocol::GRE => gre::parse_header,
        _ => match (udp_port(packet, transport::SOURCE_PORT), udp_port(packet, transport::DESTINATION_PORT)) {
            (_, Some(vxlan::PORT | vxlan::LINUX_PORT)) => vxlan::parse_header,
            (_, Some(vxlan::GPE_PORT)) => vxlan::parse_gpe_header,
            (_, Some(geneve::PORT)) => geneve::parse_header,
            (_, Some(gre::UDP_PORT)) => gre::parse_header,
            (_, Some(gtp::PORT)) | (Some(gtp::PORT), _) => gtp::parse_header,
            _ => return None,
        },
    })
}

/// IP-in-IP has no header of its own.
fn parse_ip_in_ip(_bytes: &[u8]) -> TunnelResult {
    Ok(Some(TunnelHeader { name: "ipip", id: None, length: 0, inner: HeaderKind::Ip }))
}

/// The port at `offset` in the packet's UDP header.
#[inline(always)]
fn udp_port(packet: PacketView, offset: usize) -> Option<u16> {
    packet.transport_field::<2>(layer::UDP, offset).map(|port| port as u16)
}
