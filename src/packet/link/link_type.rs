//! The link types of captures, and the interfaces on which frames are captured.

use super::encapsulation::HeaderKind;

/// The format of the first header in every frame from an interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkType {
    #[default]
    Ethernet,
    /// Linux cooked capture (SLL), as on the interface `any`.
    Cooked,
    /// Linux cooked capture, version 2 (SLL2).
    Cooked2,
    /// BSD loopback.
    Loopback,
    /// Raw IPv4 or IPv6, with no link header.
    Ip,
    Ppp,
    Pppoe,
    /// Cisco HDLC.
    Hdlc,
    /// Packets that Linux's netfilter has logged.
    Nflog,
    /// IEEE 802.11.
    Wlan,
    /// IEEE 802.11 after a radiotap header.
    Radiotap,
    Unknown,
}

/// The `LINKTYPE_*` numbers that identify each link type in pcap and pcapng files. The first number is the usual one.
/// The others are formats that the same parser can read.
const LINKTYPE_NUMBERS: [(LinkType, &[u16]); 11] = [
    (LinkType::Ethernet, &[1]),               // ETHERNET
    (LinkType::Cooked, &[113]),               // LINUX_SLL
    (LinkType::Cooked2, &[276]),              // LINUX_SLL2
    (LinkType::Loopback, &[0, 108]),          // NULL, LOOP
    (LinkType::Ip, &[101, 12, 14, 228, 229]), // RAW, two platforms' values of DLT_RAW, IPV4, IPV6
    (LinkType::Ppp, &[9, 50]),                // PPP, PPP_HDLC
    (LinkType::Pppoe, &[51]),                 // PPP_ETHER
    (LinkType::Hdlc, &[104, 112]),            // C_HDLC, NetBSD's HDLC
    (LinkType::Nflog, &[239]),                // NFLOG
    (LinkType::Wlan, &[105]),                 // IEEE802_11
    (LinkType::Radiotap, &[127]),             // IEEE802_11_RADIOTAP
];

/// The first of the numbers that are reserved for private use.
const LINKTYPE_USER0: u16 = 147;

impl LinkType {
    /// The supported link types, for error messages.
    pub const SUPPORTED: &str = "Ethernet, Linux cooked, BSD loopback, raw IP, PPP, Cisco HDLC, NFLOG and 802.11";

    /// The link type with the given `LINKTYPE_*` number, or `Unknown`.
    pub fn from_number(number: u16) -> LinkType {
        LINKTYPE_NUMBERS
            .iter()
            .find(|(_, numbers)| numbers.contains(&number))
            .map_or(LinkType::Unknown, |(link, _)| *link)
    }

    /// The usual `LINKTYPE_*` number of this link type. `Unknown` has a number that is reserved for private use.
    pub fn number(self) -> u16 {
        LINKTYPE_NUMBERS.iter().find(|(link, _)| *link == self).map_or(LINKTYPE_USER0, |(_, numbers)| numbers[0])
    }

    /// Every link type except `Unknown`.
    pub fn known() -> impl Iterator<Item = LinkType> {
        LINKTYPE_NUMBERS.iter().map(|(link, _)| *link)
    }

    /// The kind of header at the start of each frame, unless the link type is unknown.
    pub fn first_header(self) -> Option<HeaderKind> {
        Some(match self {
            LinkType::Ethernet => HeaderKind::Ethernet,
            LinkType::Cooked => HeaderKind::LinuxSll,
            LinkType::Cooked2 => HeaderKind::LinuxSll2,
            LinkType::Loopback => HeaderKind::BsdLoopback,
            LinkType::Ip => HeaderKind::Ip,
            LinkType::Ppp => HeaderKind::FramedPpp,
            LinkType::Pppoe => HeaderKind::Pppoe,
            LinkType::Hdlc => HeaderKind::CiscoHdlc,
            LinkType::Nflog => HeaderKind::Nflog,
            LinkType::Wlan => HeaderKind::Wlan { is_padded: false },
            LinkType::Radiotap => HeaderKind::Radiotap,
            LinkType::Unknown => return None,
        })
    }
}

/// A network interface on which frames were captured, live or according to a capture file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interface {
    /// The name of the interface, if the capture source has one for it.
    pub name: Option<String>,
    /// The `LINKTYPE_*` number exactly as the capture source reported it, so that saved packets keep the same number.
    pub link_number: u16,
}
