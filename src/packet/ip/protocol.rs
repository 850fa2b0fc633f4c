//! IANA's protocol numbers, as found in IPv4's Protocol field and IPv6's Next Header field.

pub const ICMP: u8 = 1;
pub const IPV4_IN_IP: u8 = 4;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const IPV6_IN_IP: u8 = 41;
pub const GRE: u8 = 47;
pub const ICMPV6: u8 = 58;
pub const NO_NEXT_HEADER: u8 = 59;
pub const SCTP: u8 = 132;
