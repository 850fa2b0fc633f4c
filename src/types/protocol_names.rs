//! The names of IP protocols, TCP flags, DNS types, DNS response codes and UDP services, from IANA's registries.

use super::keyword;

/// A set of numbers that have names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Registry {
    Protocols,
    /// A value is a set of flags, which is written as in `SYN|ACK`.
    TcpFlags,
    DnsTypes,
    DnsResponseCodes,
    /// The services that are used for reflection attacks.
    UdpServices,
}

impl Registry {
    /// If a number has several names, the first is the one that is shown.
    #[rustfmt::skip]
    pub fn entries(self) -> &'static [(&'static str, i64)] {
        match self {
            Registry::Protocols => &[
                ("icmp", 1), ("igmp", 2), ("ipip", 4), ("tcp", 6), ("udp", 17), ("dccp", 33), ("ipv6", 41), ("rsvp", 46),
                ("gre", 47), ("esp", 50), ("ah", 51), ("icmpv6", 58), ("ipv6-icmp", 58), ("icmp6", 58), ("eigrp", 88),
                ("ospf", 89), ("pim", 103), ("vrrp", 112), ("l2tp", 115), ("sctp", 132), ("udplite", 136),
            ],
            Registry::TcpFlags => &[
                ("FIN", 0x01), ("SYN", 0x02), ("RST", 0x04), ("PSH", 0x08), ("ACK", 0x10), ("URG", 0x20), ("ECE", 0x40),
                ("CWR", 0x80), ("none", 0),
            ],
            Registry::DnsTypes => &[
                ("A", 1), ("NS", 2), ("CNAME", 5), ("SOA", 6), ("NULL", 10), ("PTR", 12), ("HINFO", 13), ("MX", 15),
                ("TXT", 16), ("AAAA", 28), ("LOC", 29), ("SRV", 33), ("NAPTR", 35), ("DNAME", 39), ("OPT", 41), ("DS", 43),
                ("SSHFP", 44), ("RRSIG", 46), ("NSEC", 47), ("DNSKEY", 48), ("NSEC3", 50), ("NSEC3PARAM", 51),
                ("TLSA", 52), ("CDS", 59), ("CDNSKEY", 60), ("SVCB", 64), ("HTTPS", 65), ("SPF", 99), ("TKEY", 249),
                ("TSIG", 250), ("IXFR", 251), ("AXFR", 252), ("ANY", 255), ("URI", 256), ("CAA", 257),
            ],
            Registry::DnsResponseCodes => &[
                ("NOERROR", 0), ("FORMERR", 1), ("SERVFAIL", 2), ("NXDOMAIN", 3), ("NOTIMP", 4), ("REFUSED", 5),
                ("YXDOMAIN", 6), ("YXRRSET", 7), ("NXRRSET", 8), ("NOTAUTH", 9), ("NOTZONE", 10),
            ],
            Registry::UdpServices => &[
                ("QOTD", 17), ("chargen", 19), ("DNS", 53), ("TFTP", 69), ("portmap", 111), ("NTP", 123), ("NetBIOS", 137),
                ("SNMP", 161), ("CLDAP", 389), ("SLP", 427), ("RIP", 520), ("MSSQL", 1434), ("SSDP", 1900), ("ARMS", 3283),
                ("WS-Discovery", 3702), ("mDNS", 5353), ("CoAP", 5683), ("memcached", 11_211),
            ],
        }
    }

    /// The registry of the values in a field or a column with this name.
    pub fn for_column(name: &str) -> Option<Registry> {
        let columns = [
            ("protocol", Registry::Protocols),
            ("flags", Registry::TcpFlags),
            ("src_flags", Registry::TcpFlags),
            ("dest_flags", Registry::TcpFlags),
            ("qtype", Registry::DnsTypes),
            ("rcode", Registry::DnsResponseCodes),
        ];
        keyword::find(name, &columns)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Registry::Protocols => "IP protocol",
            Registry::TcpFlags => "TCP flag",
            Registry::DnsTypes => "DNS type",
            Registry::DnsResponseCodes => "DNS response code",
            Registry::UdpServices => "UDP service",
        }
    }

    /// Reads a name in any case, or a number.
    pub fn parse(self, text: &str) -> Option<i64> {
        let parse_one = |word: &str| keyword::find(word.trim(), self.entries()).or_else(|| word.trim().parse().ok());
        if self == Registry::TcpFlags {
            text.split(['|', ',', '+', '-']).try_fold(0, |flags, word| Some(flags | parse_one(word)?))
        } else {
            parse_one(text)
        }
    }

    /// Returns the name of a value, or its digits if it has no name.
    pub fn name(self, value: i64) -> String {
        let entries = self.entries().iter();
        if self == Registry::TcpFlags && (1..=0xff).contains(&value) {
            return Vec::from_iter(entries.filter(|(_, flag)| value & flag != 0).map(|(name, _)| *name)).join("|");
        }
        entries
            .filter(|(_, number)| *number == value)
            .map(|(name, _)| name.to_string())
            .next()
            .unwrap_or_else(|| value.to_string())
    }
}
