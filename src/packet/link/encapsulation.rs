//! The types that all link-layer parsers share: the kinds of header, and the values found in the headers.

use super::mac::MacAddress;
use crate::packet::error::DecodeError;

/// The kind of header that begins at some offset of a frame. The last three variants end the chain of headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderKind {
    Ethernet,
    /// An 802.1Q or 802.1ad tag, without the EtherType that announced it.
    VlanTag,
    /// IEEE 802.2 LLC, with or without SNAP.
    Llc,
    /// The Linux cooked capture header, version 1.
    LinuxSll,
    /// The Linux cooked capture header, version 2.
    LinuxSll2,
    BsdLoopback,
    Nflog,
    Radiotap,
    /// IEEE 802.11.
    Wlan {
        /// Whether the driver padded the 802.11 header to a multiple of 4 bytes.
        is_padded: bool,
    },
    /// PPP that may begin with the Address and Control fields of HDLC-like framing.
    FramedPpp,
    /// PPP that begins with its Protocol field.
    Ppp,
    Pppoe,
    CiscoHdlc,
    /// One entry of an MPLS label stack.
    Mpls,
    /// IPv4 or IPv6. The decoder takes the version from the IP header itself.
    Ip,
    /// A protocol that never carries IP, such as ARP. This is not an error.
    NotIp,
    /// A protocol that may carry IP but has no parser. The string is the protocol's name, for `wireql doctor`.
    Unsupported(&'static str),
}

/// The result of parsing one header.
pub struct ParsedHeader {
    /// The number of bytes from the start of this header to the start of the next.
    pub length: usize,
    pub next: HeaderKind,
}

impl ParsedHeader {
    #[inline(always)]
    pub const fn new(length: usize, next: HeaderKind) -> ParsedHeader {
        ParsedHeader { length, next }
    }
}

pub type HeaderResult = Result<ParsedHeader, DecodeError>;

/// The data that follows a frame's link header and all of its VLAN tags.
#[derive(Clone, Copy)]
pub struct UntaggedPayload {
    /// The EtherType of the data or, in an 802.3 frame, its length.
    pub type_or_length: u16,
    /// The offset of the data from the start of the frame.
    pub offset: usize,
}

/// The values found in the headers before a frame's IP header.
///
/// If several headers have the same field, as with an Ethernet frame inside MPLS, the outermost value is kept.
#[derive(Default)]
pub struct Encapsulation {
    /// The offset in the frame of the header that is being parsed.
    pub offset: usize,
    pub destination_mac: Option<MacAddress>,
    pub source_mac: Option<MacAddress>,
    /// The ids of the first two VLAN tags, outermost first.
    pub vlan_ids: [Option<u16>; 2],
    /// The first EtherType that does not announce a VLAN tag. An 802.3 length is not an EtherType.
    pub ethertype: Option<u16>,
    pub untagged_payload: Option<UntaggedPayload>,
    pub mpls_label: Option<u32>,
    pub pppoe_session: Option<u16>,
    /// The name of the unsupported protocol at which parsing stopped.
    pub unsupported_protocol: Option<&'static str>,
}
