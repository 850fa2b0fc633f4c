//! All that comes before a frame's IP header, peeled one header at a time.
//!
//! Each protocol is a function from its own bytes to its length and the [`HeaderFormat`] after it.

use super::frame::{DecodeError, Packet, big_endian};
use crate::packet::link::{LinkType, ethernet, mpls, ppp, pseudo_header, wlan};

pub const MAC_BYTES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Ethernet,
    Tag,
    Llc,
    Cooked,
    Cooked2,
    Loopback,
    Nflog,
    Radiotap,
    Wlan {
        is_padded: bool,
    },
    FramedPpp,
    Ppp,
    Pppoe,
    Hdlc,
    Mpls,
    Ip,
    /// A protocol that carries no IP.
    Other,
    /// One that may, and that cannot be seen through.
    Opaque(&'static str),
}

/// A header's length, and what follows it.
pub type Step = Result<(usize, Header), DecodeError>;

/// What the headers said. Where several say the same thing, the outermost counts.
#[derive(Default)]
pub struct Encapsulation {
    /// Where the header that is being read begins.
    pub at: usize,
    pub destination: Option<[u8; MAC_BYTES]>,
    pub source: Option<[u8; MAC_BYTES]>,
    pub vlans: [Option<u16>; 2],
    pub ethertype: Option<u16>,
    /// The type or 802.3 length after the tags, and where its data begins.
    pub untagged: Option<(u16, usize)>,
    pub mpls_label: Option<u32>,
    pub pppoe_session: Option<u16>,
    pub opaque: Option<&'static str>,
}

impl Encapsulation {
    /// As much as could be read of a packet's outermost one.
    #[inline]
    pub fn of(packet: Packet) -> Encapsulation {
        let mut envelope = Encapsulation::default();
        let _ = envelope.open(packet.frame.link, packet.bytes());
        envelope
    }

    /// Where the IP header begins, or `None` in a frame of another protocol.
    #[inline]
    pub fn open(&mut self, link: LinkType, frame: &[u8]) -> Result<Option<usize>, DecodeError> {
        self.peel(link.first_header().ok_or(DecodeError::UnknownLink)?, frame)
    }

    /// The same, for the `header` at [`Self::at`]. Every step moves on or ends, so this does.
    #[inline]
    pub fn peel(&mut self, mut header: Header, frame: &[u8]) -> Result<Option<usize>, DecodeError> {
        loop {
            let bytes = frame.get(self.at..).unwrap_or_default();
            let (length, next) = match header {
                Header::Ip => return Ok(Some(self.at)),
                Header::Other => return Ok(None),
                Header::Opaque(name) => {
                    self.opaque = Some(name);
                    return Err(DecodeError::UnknownEncapsulation);
                }
                Header::Ethernet => ethernet::header(bytes, self),
                Header::Tag => ethernet::tag(bytes, self),
                Header::Llc => ethernet::llc(bytes, self),
                Header::Cooked => pseudo_header::cooked(bytes, self),
                Header::Cooked2 => pseudo_header::cooked2(bytes, self),
                Header::Loopback => pseudo_header::loopback(bytes),
                Header::Nflog => pseudo_header::nflog(bytes, self),
                Header::Radiotap => wlan::radiotap(bytes),
                Header::Wlan { is_padded } => wlan::header(bytes, is_padded, self),
                Header::FramedPpp => ppp::framing(bytes),
                Header::Ppp => ppp::protocol(bytes),
                Header::Pppoe => ppp::pppoe(bytes, self),
                Header::Hdlc => ppp::cisco_hdlc(bytes, self),
                Header::Mpls => mpls::label(bytes, self),
            }?;
            (self.at, header) = (self.at + length, next);
        }
    }
}

#[inline]
pub fn array<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], DecodeError> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(DecodeError::CutShort)
}

#[inline]
pub fn byte(bytes: &[u8], at: usize) -> Result<u8, DecodeError> {
    bytes.get(at).copied().ok_or(DecodeError::CutShort)
}

#[inline]
pub fn half(bytes: &[u8], at: usize) -> Result<u16, DecodeError> {
    array(bytes, at).map(u16::from_be_bytes)
}

#[inline]
pub fn word(bytes: &[u8], at: usize) -> Result<u32, DecodeError> {
    array(bytes, at).map(u32::from_be_bytes)
}

/// A hardware address as `aa:bb:cc:dd:ee:ff`.
pub fn mac_text(address: [u8; MAC_BYTES]) -> [u8; 17] {
    let address = big_endian(&address);
    std::array::from_fn(|at| match at % 3 {
        2 => b':',
        _ => b"0123456789abcdef"[(address >> (44 - 4 * (at - at / 3)) & 0xf) as usize],
    })
}
