//! Protocol numbers and header sizes that both trace generators use.

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

pub const ICMP_ECHO_REQUEST: u8 = 8;
pub const HOP_LIMIT: u8 = 64;
pub const IPV4_HEADER_LENGTH: u16 = 20;
pub const MIN_FRAME_LENGTH: usize = 60;

/// The EtherType of IPv4, then the version, header length and type of service.
pub const IPV4_START: [u8; 4] = [0x08, 0x00, 0x45, 0];
/// The EtherType of IPv6, then the version, traffic class and flow label.
pub const IPV6_START: [u8; 6] = [0x86, 0xdd, 0x60, 0, 0, 0];
/// The IPv4 flags and fragment offset of a packet that must not be fragmented.
pub const DONT_FRAGMENT: [u8; 2] = [0x40, 0];
/// 2001:db8::/32, which is reserved for documentation.
pub const IPV6_PREFIX: [u8; 4] = [0x20, 0x01, 0x0d, 0xb8];

/// Returns the length of a TCP, UDP or ICMP header without options.
pub fn transport_header_length(protocol: u8) -> usize {
    if protocol == TCP { 20 } else { 8 }
}

/// Returns the end of a TCP header: the data offset, flags, window, checksum and urgent pointer.
pub fn tcp_header_tail(flags: u8) -> [u8; 8] {
    [0x50, flags, 0xff, 0xff, 0, 0, 0, 0]
}

/// Returns an ICMP echo header with identifier 1, sequence number 1 and no checksum.
pub fn icmp_echo_header(icmp_type: u8) -> [u8; 8] {
    [icmp_type, 0, 0, 0, 0, 1, 0, 1]
}

/// Returns the address in 127.0.0.0/8 that has the low 24 of these bits.
pub fn loopback_address(bits: u64) -> u32 {
    0x7f00_0000 | (bits as u32 & 0x00ff_ffff)
}
