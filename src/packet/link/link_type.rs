//! The kinds of link that frames are captured on, and the interfaces that have them.

use crate::packet::decode::Header;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkType {
    #[default]
    Ethernet,
    Cooked,
    Cooked2,
    Loopback,
    Ip,
    Ppp,
    Pppoe,
    Hdlc,
    Nflog,
    Wlan,
    Radiotap,
    Unknown,
}

/// The LINKTYPE numbers. Each link's first is its usual one, and the rest are laid out alike.
const NUMBERS: [(LinkType, &[u16]); 11] = [
    (LinkType::Ethernet, &[1]),
    (LinkType::Cooked, &[113]),
    (LinkType::Cooked2, &[276]),
    (LinkType::Loopback, &[0, 108]),
    (LinkType::Ip, &[101, 12, 14, 228, 229]),
    (LinkType::Ppp, &[9, 50]),
    (LinkType::Pppoe, &[51]),
    (LinkType::Hdlc, &[104, 112]),
    (LinkType::Nflog, &[239]),
    (LinkType::Wlan, &[105]),
    (LinkType::Radiotap, &[127]),
];
/// The first number that is set aside for private use.
const USER0: u16 = 147;

impl LinkType {
    pub const SUPPORTED: &str = "Ethernet, Linux cooked, BSD loopback, raw IP, PPP, Cisco HDLC, NFLOG and 802.11";

    pub fn from_number(number: u16) -> LinkType {
        NUMBERS.iter().find(|(_, numbers)| numbers.contains(&number)).map_or(LinkType::Unknown, |(link, _)| *link)
    }

    pub fn number(self) -> u16 {
        NUMBERS.iter().find(|(link, _)| *link == self).map_or(USER0, |(_, numbers)| numbers[0])
    }

    pub fn known() -> impl Iterator<Item = LinkType> {
        NUMBERS.iter().map(|(link, _)| *link)
    }

    pub fn first_header(self) -> Option<Header> {
        Some(match self {
            LinkType::Ethernet => Header::Ethernet,
            LinkType::Cooked => Header::Cooked,
            LinkType::Cooked2 => Header::Cooked2,
            LinkType::Loopback => Header::Loopback,
            LinkType::Ip => Header::Ip,
            LinkType::Ppp => Header::FramedPpp,
            LinkType::Pppoe => Header::Pppoe,
            LinkType::Hdlc => Header::Hdlc,
            LinkType::Nflog => Header::Nflog,
            LinkType::Wlan => Header::Wlan { is_padded: false },
            LinkType::Radiotap => Header::Radiotap,
            LinkType::Unknown => return None,
        })
    }
}

/// Where frames were captured.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    pub name: Option<String>,
    /// Its LINKTYPE, as the source gave it.
    pub link_number: u16,
}
