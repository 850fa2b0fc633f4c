//! Follows a frame's chain of link-layer headers to its IP header.

use super::encapsulation::{Encapsulation, HeaderKind};
use super::link_type::LinkType;
use super::{ethernet, mpls, ppp, pseudo_header, wlan};
use crate::packet::error::DecodeError;

impl Encapsulation {
    /// Parses the link-layer headers of a frame. Returns the offset of the IP header, or `None` if the frame carries
    /// another protocol. After an error, `self` still has the values of the headers before the error.
    #[inline]
    pub fn find_ip(&mut self, link: LinkType, frame: &[u8]) -> Result<Option<usize>, DecodeError> {
        let first_header = link.first_header().ok_or(DecodeError::UnknownLink)?;
        self.find_ip_from(first_header, frame)
    }

    /// Like [`Self::find_ip`], but starts with a header of the given kind at `self.offset`.
    ///
    /// The loop always ends, because every cycle among the parsers advances the offset, and every parser fails or
    /// ends the chain when no bytes remain.
    #[inline]
    pub fn find_ip_from(&mut self, mut kind: HeaderKind, frame: &[u8]) -> Result<Option<usize>, DecodeError> {
        loop {
            let bytes = frame.get(self.offset..).unwrap_or_default();
            let header = match kind {
                HeaderKind::Ip => return Ok(Some(self.offset)),
                HeaderKind::NotIp => return Ok(None),
                HeaderKind::Unsupported(name) => {
                    self.unsupported_protocol = Some(name);
                    return Err(DecodeError::UnknownEncapsulation);
                }
                HeaderKind::Ethernet => ethernet::parse_header(bytes, self),
                HeaderKind::VlanTag => ethernet::parse_vlan_tag(bytes, self),
                HeaderKind::Llc => ethernet::parse_llc(bytes, self),
                HeaderKind::LinuxSll => pseudo_header::parse_sll(bytes, self),
                HeaderKind::LinuxSll2 => pseudo_header::parse_sll2(bytes, self),
                HeaderKind::BsdLoopback => pseudo_header::parse_loopback(bytes),
                HeaderKind::Nflog => pseudo_header::parse_nflog(bytes, self),
                HeaderKind::Radiotap => wlan::parse_radiotap(bytes),
                HeaderKind::Wlan { is_padded } => wlan::parse_header(bytes, is_padded, self),
                HeaderKind::FramedPpp => ppp::parse_framing(bytes),
                HeaderKind::Ppp => ppp::parse_protocol(bytes),
                HeaderKind::Pppoe => ppp::parse_pppoe(bytes, self),
                HeaderKind::CiscoHdlc => ppp::parse_cisco_hdlc(bytes, self),
                HeaderKind::Mpls => mpls::parse_entry(bytes, self),
            }?;
            self.offset += header.length;
            kind = header.next;
        }
    }
}
