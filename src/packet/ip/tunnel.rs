//! Tunnels: IP-in-IP, GRE and ERSPAN, VXLAN (RFC 7348), Geneve (RFC 8926) and GTP-U (3GPP TS 29.281).

use super::{gre, transport};
use crate::packet::decode::{DecodeError, Encapsulation, Frame, Header, Packet, byte, half, layer, word};
use crate::packet::link::ethernet;

/// How many tunnels within each other are opened.
pub const MAX_TUNNELS: usize = 8;

const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const GRE: u8 = 47;
const UDP_HEADER_BYTES: usize = 8;

const GTP_U: i64 = 2152;
const GRE_IN_UDP: i64 = 4754;
const VXLAN: i64 = 4789;
const VXLAN_GPE: i64 = 4790;
const GENEVE: i64 = 6081;
/// The port that Linux gives VXLAN unless it is told otherwise.
const LINUX_VXLAN: i64 = 8472;
const MIN_CLIENT_PORT: i64 = 1024;

pub struct Tunnel {
    pub name: &'static str,
    pub id: Option<u32>,
    /// The bytes between the IP headers and what it carries.
    pub length: usize,
    pub inner: Header,
}

type Found = Result<Option<Tunnel>, DecodeError>;

impl Frame {
    /// Moves its IP and transport headers to those of the innermost packet.
    #[inline]
    pub fn decapsulate(&mut self, buffer: &[u8]) {
        if self.layers & (layer::PROTOCOL | layer::TCP) != layer::PROTOCOL {
            return;
        }
        for depth in 0.. {
            match self.inner(buffer) {
                Ok(None) => return,
                Ok(Some(_)) if depth == MAX_TUNNELS => return self.fail(DecodeError::NestedTooDeep),
                Ok(Some(inner)) => *self = inner,
                Err(fault) => return self.fail(fault),
            }
        }
    }

    /// The kind of tunnel that its packet belongs to, if that carries a frame.
    pub fn tunnel(&self, buffer: &[u8]) -> Option<&'static str> {
        self.inner(buffer).ok()??;
        Some(find(Packet { frame: self, buffer }).ok()??.name)
    }

    fn inner(&self, buffer: &[u8]) -> Result<Option<Frame>, DecodeError> {
        let packet = Packet { frame: self, buffer };
        let opened = self.opened_once(packet);
        // It may be a service's talk with a client that happened to choose a tunnel's port. Only a sound packet inside says not.
        let is_service = |at| packet.transport_number::<2>(layer::UDP, at).is_some_and(|port| port < MIN_CLIENT_PORT);
        match is_service(transport::SOURCE_PORT) || is_service(transport::DESTINATION_PORT) {
            true => Ok(opened.ok().flatten().filter(|inner| inner.layers & layer::PROTOCOL != 0)),
            false => opened,
        }
    }

    fn opened_once(&self, packet: Packet) -> Result<Option<Frame>, DecodeError> {
        let Some(tunnel) = find(packet)? else { return Ok(None) };
        // A keepalive or an acknowledgment, which ends with the tunnel's header.
        if packet.total_length() <= packet.header_length().map(|bytes| bytes + tunnel.length as i64) {
            return Ok(None);
        }
        let mut inner = Frame::unopened(self.record());
        inner.layers |= layer::TUNNELLED | self.layers & layer::MERGED;
        let mut envelope =
            Encapsulation { at: usize::from(self.transport) + tunnel.length, ..Encapsulation::default() };
        match envelope.peel(tunnel.inner, packet.bytes())?.map(|network| inner.open_ip(network, packet.buffer)) {
            None if tunnel.inner != Header::Ethernet => return Ok(None),
            // With no inner packet to speak of, the outer one's fields are better than none.
            Some(Err(fault)) if inner.layers & layer::IP == 0 => return Err(fault),
            Some(Err(fault)) => inner.fail(fault),
            _ => {}
        }
        Ok(Some(inner))
    }
}

/// The outermost packet of a frame that was decapsulated.
pub fn outer_frame(packet: Packet) -> Option<Frame> {
    packet.has(layer::TUNNELLED).then(|| Frame::opened(packet.frame.record(), packet.buffer))
}

/// The outermost tunnel of such a frame.
pub fn outermost(packet: Packet) -> Option<Tunnel> {
    find(Packet { frame: &outer_frame(packet)?, ..packet }).ok()?
}

fn find(packet: Packet) -> Found {
    let read: fn(&[u8]) -> Found = match packet.frame.protocol {
        IPV4_IN_IP | IPV6_IN_IP => |_| Ok(Some(Tunnel { name: "ipip", id: None, length: 0, inner: Header::Ip })),
        GRE => gre::header,
        _ => {
            let port = |at| packet.transport_number::<2>(layer::UDP, at);
            match (port(transport::SOURCE_PORT), port(transport::DESTINATION_PORT)) {
                (_, Some(VXLAN | LINUX_VXLAN)) => vxlan,
                (_, Some(VXLAN_GPE)) => vxlan_gpe,
                (_, Some(GENEVE)) => geneve,
                (_, Some(GRE_IN_UDP)) => gre::header,
                (_, Some(GTP_U)) | (Some(GTP_U), _) => gtp_u,
                _ => return Ok(None),
            }
        }
    };
    if packet.fragment().is_none_or(|fragment| fragment.is_part()) {
        return Ok(None);
    } else if !packet.has(layer::UDP) {
        return read(packet.segment());
    }
    match read(packet.segment().get(UDP_HEADER_BYTES..).unwrap_or_default()) {
        // A port is only a hint, so a datagram that is too short for the header is just not a tunnel's.
        Err(DecodeError::CutShort) if packet.frame.caplen >= packet.frame.len => Ok(None),
        found => Ok(found?.map(|tunnel| Tunnel { length: UDP_HEADER_BYTES + tunnel.length, ..tunnel })),
    }
}

fn vxlan(bytes: &[u8]) -> Found {
    const HAS_VNI: u8 = 0x08;
    let tunnel = Tunnel { name: "vxlan", id: Some(word(bytes, 4)? >> 8), length: 8, inner: Header::Ethernet };
    Ok((bytes[0] & HAS_VNI != 0).then_some(tunnel))
}

fn vxlan_gpe(bytes: &[u8]) -> Found {
    let inner = match byte(bytes, 3)? {
        1 | 2 => Header::Ip,
        0 | 3 => Header::Ethernet,
        5 => Header::Mpls,
        _ => Header::Other,
    };
    Ok(vxlan(bytes)?.map(|tunnel| Tunnel { inner, ..tunnel }))
}

fn geneve(bytes: &[u8]) -> Found {
    let (first, protocol, id) = (byte(bytes, 0)?, half(bytes, 2)?, Some(word(bytes, 4)? >> 8));
    let (length, inner) = (8 + usize::from(first & 0x3f) * 4, ethernet::header_of(protocol));
    Ok((first >> 6 == 0 && protocol >= ethernet::MIN_ETHERTYPE).then_some(Tunnel { name: "geneve", id, length, inner }))
}

fn gtp_u(bytes: &[u8]) -> Found {
    const VERSION_1: u8 = 0x3;
    const G_PDU: u8 = 255;
    const EXTENDED: u8 = 0x04;
    const ANY_OPTION: u8 = 0x07;
    let flags = byte(bytes, 0)?;
    if flags >> 4 != VERSION_1 || byte(bytes, 1)? != G_PDU {
        return Ok(None);
    }
    let mut length = if flags & ANY_OPTION != 0 { 12 } else { 8 };
    // Each extension begins with its length in words, and ends with the type of the next.
    while flags & EXTENDED != 0 && byte(bytes, length - 1)? != 0 {
        length += 4 * usize::from(Some(byte(bytes, length)?).filter(|&words| words > 0).ok_or(DecodeError::Malformed)?);
    }
    let tunnel = Tunnel { name: "gtp", id: Some(word(bytes, 4)?), length, inner: Header::Ip };
    Ok(matches!(byte(bytes, length)? >> 4, 4 | 6).then_some(tunnel))
}
