//! A captured frame, and where its headers lie.

use super::encapsulation::Encapsulation;
use super::fast_path;
use crate::packet::ip::ipv4::{self, Fragment};
use crate::packet::ip::{ipv6, transport};
use crate::packet::link::{Interface, LinkType};

/// No link carries a longer IP packet in one frame, so one that is has been merged by an offload.
pub const JUMBO_BYTES: usize = 9216;

/// The bits of [`Frame::layers`].
pub mod layer {
    /// Set in every frame.
    pub const FRAME: u16 = 1;
    pub const IPV4: u16 = 1 << 1;
    pub const IPV6: u16 = 1 << 2;
    pub const IP: u16 = IPV4 | IPV6;
    /// The chain of IP headers was read to its end, so the protocol is known.
    pub const PROTOCOL: u16 = 1 << 3;
    pub const TCP: u16 = 1 << 4;
    pub const UDP: u16 = 1 << 5;
    pub const ICMP: u16 = 1 << 6;
    pub const SCTP: u16 = 1 << 7;
    pub const PORTS: u16 = TCP | UDP | SCTP;
    pub const UNDECODED: u16 = 1 << 8;
    /// It is IPv4, and both addresses were captured and have been noted in the frame.
    pub const IPV4_ADDRESSES: u16 = 1 << 9;
    /// An offload made it of several packets on the wire.
    pub const MERGED: u16 = 1 << 10;
    /// Its IP and transport headers are those inside a tunnel.
    pub const TUNNELLED: u16 = 1 << 11;
}

/// Why a frame's headers could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    UnknownLink,
    UnknownEncapsulation,
    Encrypted,
    CutShort,
    Malformed,
    NestedTooDeep,
}

impl DecodeError {
    pub const ALL: [DecodeError; 6] = [
        DecodeError::UnknownLink,
        DecodeError::UnknownEncapsulation,
        DecodeError::Encrypted,
        DecodeError::CutShort,
        DecodeError::Malformed,
        DecodeError::NestedTooDeep,
    ];

    pub fn name(self) -> &'static str {
        match self {
            DecodeError::UnknownLink => "unknown_link_type",
            DecodeError::UnknownEncapsulation => "unknown_encapsulation",
            DecodeError::Encrypted => "encrypted_link",
            DecodeError::NestedTooDeep => "nested_too_deep",
            DecodeError::CutShort => "header_cut_short",
            DecodeError::Malformed => "malformed_header",
        }
    }
}

/// What a source knows of a frame without looking inside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CaptureRecord {
    pub time: i64,
    /// Where its bytes begin in the source's buffer.
    pub start: u32,
    pub caplen: u32,
    pub len: u32,
    pub link: LinkType,
    pub interface: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub time: i64,
    pub start: u32,
    pub caplen: u32,
    pub len: u32,
    pub link: LinkType,
    pub interface: u16,
    pub layers: u16,
    pub fault: Option<DecodeError>,
    /// Nearly every query reads them, so they are taken while the header is still in the nearest cache.
    pub ipv4_addresses: [[u8; 4]; 2],
    /// Where the IP and the transport header begin, counted from `start`.
    pub network: u16,
    pub transport: u16,
    pub protocol: u8,
    /// How much of the transport header's fixed part is both captured and inside the IP packet.
    pub transport_bytes: u8,
}

/// What follows the IP headers.
pub struct Carried {
    pub protocol: u8,
    /// Counted from the IP header.
    pub offset: usize,
    pub is_later_fragment: bool,
}

impl Frame {
    /// Decodes a frame onto the end of a list. Returning it would merge the two paths on the stack,
    /// and copying it from there stalls the processor for longer than decoding takes.
    #[inline(always)]
    pub fn decode(record: CaptureRecord, buffer: &[u8], frames: &mut Vec<Frame>) {
        match fast_path::decode(record, buffer) {
            Some(frame) if frames.len() < frames.capacity() => frames.push(frame),
            _ => Frame::decode_any(record, buffer, frames),
        }
    }

    #[inline(always)]
    pub fn unopened(record: CaptureRecord) -> Frame {
        let CaptureRecord { time, start, caplen, len, link, interface } = record;
        Frame { time, start, caplen, len, link, interface, layers: layer::FRAME, ..Frame::default() }
    }

    #[cold]
    fn decode_any(record: CaptureRecord, buffer: &[u8], frames: &mut Vec<Frame>) {
        frames.push(Frame::opened(record, buffer));
    }

    /// Decodes a frame of any kind.
    pub fn opened(record: CaptureRecord, buffer: &[u8]) -> Frame {
        let mut frame = Frame::unopened(record);
        let network = Encapsulation::default().open(record.link, frame.bytes(buffer));
        if let Err(fault) = network.and_then(|network| network.map_or(Ok(()), |at| frame.open_ip(at, buffer))) {
            frame.fail(fault);
        }
        frame
    }

    pub fn record(&self) -> CaptureRecord {
        let Frame { time, start, caplen, len, link, interface, .. } = *self;
        CaptureRecord { time, start, caplen, len, link, interface }
    }

    pub fn fail(&mut self, fault: DecodeError) {
        // If all of the frame is there, the snap length is not to blame.
        let is_too_short = fault == DecodeError::CutShort && self.caplen >= self.len;
        self.fault = Some(if is_too_short { DecodeError::Malformed } else { fault });
        self.layers |= layer::UNDECODED;
    }

    /// Records each header as it is found, so that a fault keeps the fields before it.
    pub fn open_ip(&mut self, network: usize, buffer: &[u8]) -> Result<(), DecodeError> {
        let ip = self.bytes(buffer).get(network..).unwrap_or_default();
        self.network = u16::try_from(network).map_err(|_| DecodeError::Malformed)?;
        let carried = match ip.first().ok_or(DecodeError::CutShort)? >> 4 {
            4 => {
                self.layers |= layer::IPV4;
                if let Some(addresses) = ipv4::addresses(ip) {
                    self.layers |= layer::IPV4_ADDRESSES;
                    self.ipv4_addresses = addresses;
                }
                ipv4::carried(ip)?
            }
            6 => {
                self.layers |= layer::IPV6;
                ipv6::walk(ip)?.0
            }
            _ => return Err(DecodeError::Malformed),
        };
        self.transport = u16::try_from(network + carried.offset).map_err(|_| DecodeError::Malformed)?;
        self.protocol = carried.protocol;
        self.layers |= layer::PROTOCOL;
        let packet = Packet { frame: self, buffer };
        if packet.is_length_unstated() || packet.total_length() > Some(JUMBO_BYTES as i64) {
            self.layers |= layer::MERGED;
        }

        let (kind, fixed_bytes) = transport::kind(carried.protocol);
        if kind == 0 || carried.is_later_fragment {
            return Ok(());
        }
        let segment = Packet { frame: self, buffer }.segment().len();
        self.transport_bytes = segment.min(fixed_bytes.into()) as u8;
        if segment < transport::MIN_BYTES {
            return Err(DecodeError::CutShort);
        }
        self.layers |= kind;
        Ok(())
    }

    /// A frame of 1000 bits with nothing captured.
    #[cfg(test)]
    pub fn at(time: i64) -> Frame {
        Frame::unopened(CaptureRecord { time, len: 125, ..CaptureRecord::default() })
    }

    /// Its source and its destination.
    pub fn addresses(&self, buffer: &[u8]) -> Option<[std::net::IpAddr; 2]> {
        let end =
            |offsets| Packet { frame: self, buffer }.address(offsets).and_then(crate::packet::byte_reader::address);
        Some([end([ipv4::SOURCE, ipv6::SOURCE])?, end([ipv4::DESTINATION, ipv6::DESTINATION])?])
    }

    /// Its captured bytes.
    #[inline]
    pub fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        buffer.get(self.start as usize..self.start as usize + self.caplen as usize).unwrap_or_default()
    }
}

/// Frames, with the buffer that holds their bytes.
#[derive(Clone, Copy)]
pub struct Frames<'a> {
    pub list: &'a [Frame],
    pub buffer: &'a [u8],
    /// By [`Frame::interface`].
    pub interfaces: &'a [Interface],
}

/// One frame, as the fields read it.
#[derive(Clone, Copy)]
pub struct Packet<'a, 'b> {
    pub frame: &'a Frame,
    pub buffer: &'b [u8],
}

impl<'b> Packet<'_, 'b> {
    #[inline(always)]
    pub fn has(self, layers: u16) -> bool {
        self.frame.layers & layers != 0
    }

    pub fn bytes(self) -> &'b [u8] {
        self.frame.bytes(self.buffer)
    }

    /// The captured bytes from the IP header on.
    pub fn ip(self) -> &'b [u8] {
        self.bytes().get(self.frame.network.into()..).unwrap_or_default()
    }

    /// The `N` bytes at `offset` of the IP header, if they were captured.
    #[inline(always)]
    pub fn ip_bytes<const N: usize>(self, offset: usize) -> Option<&'b [u8; N]> {
        let at = usize::from(self.frame.network) + offset;
        (self.has(layer::IP) && at + N <= self.frame.caplen as usize).then(|| self.at(at))?
    }

    /// The big-endian number at `offset` of the IP header; the first offset is IPv4's.
    #[inline(always)]
    pub fn ip_number<const N: usize>(self, offsets: [usize; 2]) -> Option<i64> {
        self.ip_bytes::<N>(offsets[usize::from(self.has(layer::IPV6))]).map(big_endian)
    }

    /// The big-endian number at `offset` of a transport header that is one of `layers`.
    #[inline(always)]
    pub fn transport_number<const N: usize>(self, layers: u16, offset: usize) -> Option<i64> {
        let is_there = self.has(layers) & (offset + N <= self.frame.transport_bytes.into());
        // Traffic mixes the protocols at random, so the bytes are read whether or not they are the field.
        let number = self.at::<N>(usize::from(self.frame.transport) + offset).map(big_endian);
        std::hint::select_unpredictable(is_there, number, None)
    }

    #[inline(always)]
    fn at<const N: usize>(self, offset: usize) -> Option<&'b [u8; N]> {
        let at = self.frame.start as usize + offset;
        self.buffer.get(at..at + N)?.first_chunk()
    }

    #[inline(always)]
    fn stated_length(self) -> Option<i64> {
        self.ip_number::<2>([ipv4::TOTAL_LENGTH, ipv6::PAYLOAD_LENGTH])
    }

    /// Segmentation offload leaves 0 there, and only the frame knows the length.
    #[inline(always)]
    fn is_length_unstated(self) -> bool {
        self.stated_length() == Some(0) && self.frame.protocol != ipv6::NO_NEXT_HEADER
    }

    /// The IP packet's length, header included.
    #[inline(always)]
    pub fn total_length(self) -> Option<i64> {
        if self.is_length_unstated() {
            return Some((i64::from(self.frame.len) - i64::from(self.frame.network)).max(0));
        }
        Some(self.stated_length()? + if self.has(layer::IPV6) { ipv6::HEADER_BYTES as i64 } else { 0 })
    }

    pub fn fragment(self) -> Option<Fragment> {
        match self.frame.layers & layer::IP {
            layer::IPV4 => ipv4::fragment(self.ip()),
            layer::IPV6 => ipv6::walk(self.ip()).ok().map(|(_, fragment)| fragment),
            _ => None,
        }
    }

    /// The bytes of the address at `offset` of the IP header; the first offset is IPv4's.
    pub fn address(self, [v4, v6]: [usize; 2]) -> Option<&'b [u8]> {
        if self.has(layer::IPV6) { Some(self.ip_bytes::<16>(v6)?) } else { Some(self.ip_bytes::<4>(v4)?) }
    }

    /// The length of all the IP headers.
    pub fn header_length(self) -> Option<i64> {
        self.has(layer::PROTOCOL).then(|| i64::from(self.frame.transport - self.frame.network))
    }

    /// The captured bytes after the IP headers, without the link's padding.
    pub fn segment(self) -> &'b [u8] {
        let ip = self.ip();
        let end = self.total_length().map_or(0, |total| ip.len().min(total as usize));
        self.header_length().and_then(|start| ip.get(start as usize..end)).unwrap_or_default()
    }
}

#[inline(always)]
pub fn big_endian<const N: usize>(bytes: &[u8; N]) -> i64 {
    let mut padded = [0; 8];
    padded[8 - N..].copy_from_slice(bytes);
    i64::from_be_bytes(padded)
}
