//! The kinds of link that frames are captured on, and the interfaces that have them.

use crate::packet::decode::Header;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// @rename Link LinkType
pub enum Link {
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
const NUMBERS: [(Link, &[u16]); 11] = [
    (Link::Ethernet, &[1]),
    (Link::Cooked, &[113]),
    (Link::Cooked2, &[276]),
    (Link::Loopback, &[0, 108]),
    (Link::Ip, &[101, 12, 14, 228, 229]),
    (Link::Ppp, &[9, 50]),
    (Link::Pppoe, &[51]),
    (Link::Hdlc, &[104, 112]),
    (Link::Nflog, &[239]),
    (Link::Wlan, &[105]),
    (Link::Radiotap, &[127]),
];
/// The first number that is set aside for private use.
const USER0: u16 = 147;

impl Link {
    pub const SUPPORTED: &str = "Ethernet, Linux cooked, BSD loopback, raw IP, PPP, Cisco HDLC, NFLOG and 802.11";

    pub fn from_number(number: u16) -> Link {
        NUMBERS.iter().find(|(_, numbers)| numbers.contains(&number)).map_or(Link::Unknown, |(link, _)| *link)
    }

    pub fn number(self) -> u16 {
        NUMBERS.iter().find(|(link, _)| *link == self).map_or(USER0, |(_, numbers)| numbers[0])
    }

    pub fn known() -> impl Iterator<Item = Link> {
        NUMBERS.iter().map(|(link, _)| *link)
    }

    pub fn first_header(self) -> Option<Header> {
        Some(match self {
            Link::Ethernet => Header::Ethernet,
            Link::Cooked => Header::Cooked,
            Link::Cooked2 => Header::Cooked2,
            Link::Loopback => Header::Loopback,
            Link::Ip => Header::Ip,
            Link::Ppp => Header::FramedPpp,
            Link::Pppoe => Header::Pppoe,
            Link::Hdlc => Header::Hdlc,
            Link::Nflog => Header::Nflog,
            Link::Wlan => Header::Wlan { is_padded: false },
            Link::Radiotap => Header::Radiotap,
            Link::Unknown => return None,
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
