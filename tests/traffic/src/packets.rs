//! Builds packets, Ethernet frames and capture files.
//!
//! The examples and benchmarks include this file by path, so it must depend only on the standard library.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// One second in nanoseconds.
pub const SECOND: i64 = 1_000_000_000;
/// The time at which test captures start: 2023-11-14T22:14:00Z, which is on a minute boundary.
pub const START: i64 = 1_700_000_040 * SECOND;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const IPV6_FRAGMENT: u8 = 44;
const GRE: u8 = 47;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_ARP: u16 = 0x0806;
const ETHERTYPE_VLAN: u16 = 0x8100;
const ETHERTYPE_IPV6: u16 = 0x86dd;
const SOURCE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const DESTINATION_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
const MIN_FRAME_BYTES: usize = 60;

pub const LINKTYPE_ETHERNET: u32 = 1;

/// A SplitMix64 random number generator. The field is its state, which starts as the seed.
pub struct Random(pub u64);

impl Random {
    /// Returns a number in `0..bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z ^ z >> 31) % bound
    }

    /// Returns true with probability 1/`n`.
    pub fn one_in(&mut self, n: u64) -> bool {
        self.below(n) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len() as u64) as usize].clone()
    }

    /// Returns a copy of `original` with one to four bytes overwritten. One copy in five is also truncated.
    pub fn mutate(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..=self.below(4) {
            let index = self.below(bytes.len() as u64) as usize;
            let random_byte = self.below(256) as u8;
            bytes[index] = self.pick(&[0, 1, 0xc0, 0xff, random_byte, random_byte]);
        }
        if self.one_in(5) {
            let removed = self.below(bytes.len() as u64) as usize;
            bytes.truncate(bytes.len() - removed);
        }
        bytes
    }
}

/// The IPv4 address of a numbered host, in 127.0.0.0/8. Host 7 is 127.0.0.7.
pub fn host(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(0x7f00_0000 | number & 0x00ff_ffff).into()
}

/// The IPv6 address of a numbered host, in the documentation prefix. Host 7 is 2001:db8::7.
pub fn host6(number: u32) -> IpAddr {
    Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(number)).into()
}

/// The description of a test packet. `frame` encodes it.
#[derive(Clone, Debug)]
pub struct Packet {
    /// Nanoseconds since the Unix epoch.
    pub time: i64,
    /// VLAN IDs, outermost first.
    pub tags: Vec<u16>,
    /// The source and destination addresses, or `None` for an ARP frame.
    pub addresses: Option<(IpAddr, IpAddr)>,
    pub protocol: u8,
    pub ttl: u8,
    /// Whether the packet is an IP fragment with a non-zero offset.
    pub is_later_fragment: bool,
    /// The source and destination ports.
    pub ports: (u16, u16),
    /// The TCP flags.
    pub flags: u8,
    /// The TCP sequence number.
    pub sequence: u32,
    pub payload: Vec<u8>,
}

impl Packet {
    /// An empty TCP ACK from port 40000 to port 443.
    pub fn tcp(time: i64, source: IpAddr, destination: IpAddr) -> Packet {
        Packet {
            time,
            tags: Vec::new(),
            addresses: Some((source, destination)),
            protocol: TCP,
            ttl: 64,
            is_later_fragment: false,
            ports: (40_000, 443),
            flags: ACK,
            sequence: 1,
            payload: Vec::new(),
        }
    }

    /// A random packet from one of `hosts` sources. Sources with low numbers are the most likely, and every fifth
    /// source uses IPv6.
    pub fn random(random: &mut Random, time: i64, hosts: u64) -> Packet {
        let max_source = random.below(hosts) + 1;
        let source = random.below(max_source) as u32 + 1;
        let address = if source.is_multiple_of(5) { host6 } else { host };
        let destination = address(1000 + random.below(6) as u32 * 100);
        let tag_count = if random.one_in(6) { 1 + random.below(2) as usize } else { 0 };
        let is_arp = random.one_in(25);
        Packet {
            time,
            tags: [7, 4000][..tag_count].to_vec(),
            addresses: if is_arp { None } else { Some((address(source), destination)) },
            protocol: random.pick(&[TCP, TCP, TCP, UDP, UDP, ICMP, GRE]),
            ttl: random.pick(&[1, 64, 128]),
            is_later_fragment: random.one_in(30),
            ports: (1024 + random.below(4) as u16, random.pick(&[22, 53, 80, 443])),
            flags: random.pick(&[SYN, SYN | ACK, ACK, PSH | ACK, RST]),
            sequence: 1,
            payload: vec![0; random.pick(&[0, 0, 1, 30, 200, 700])],
        }
    }

    /// The same packet with source and destination swapped.
    pub fn reversed(self) -> Packet {
        Packet {
            addresses: self.addresses.map(|(source, destination)| (destination, source)),
            ports: (self.ports.1, self.ports.0),
            ..self
        }
    }

    /// Encodes the packet as an Ethernet frame, padded to the minimum length. All checksums are zero.
    pub fn frame(&self) -> Vec<u8> {
        let mut frame = [DESTINATION_MAC, SOURCE_MAC].concat();
        for tag in &self.tags {
            frame.extend(ETHERTYPE_VLAN.to_be_bytes());
            frame.extend(tag.to_be_bytes());
        }
        match self.addresses {
            Some((IpAddr::V4(source), IpAddr::V4(destination))) => {
                frame.extend(ETHERTYPE_IPV4.to_be_bytes());
                self.write_ipv4(&mut frame, source, destination);
            }
            Some((IpAddr::V6(source), IpAddr::V6(destination))) => {
                frame.extend(ETHERTYPE_IPV6.to_be_bytes());
                self.write_ipv6(&mut frame, source, destination);
            }
            _ => {
                frame.extend(ETHERTYPE_ARP.to_be_bytes());
                // A request for IPv4 over Ethernet. The padding supplies its addresses.
                frame.extend([0, 1, 8, 0, 6, 4, 0, 1]);
            }
        }
        frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
        frame
    }

    fn write_ipv4(&self, frame: &mut Vec<u8>, source: Ipv4Addr, destination: Ipv4Addr) {
        let segment = self.transport_segment();
        frame.extend([0x45, 0]); // Version, header length and DSCP
        frame.extend((20 + segment.len() as u16).to_be_bytes());
        frame.extend([0, 1]); // Identification
        frame.extend([0, self.is_later_fragment.into()]); // Flags and fragment offset
        frame.extend([self.ttl, self.protocol, 0, 0]);
        frame.extend(source.octets());
        frame.extend(destination.octets());
        frame.extend(segment);
    }

    fn write_ipv6(&self, frame: &mut Vec<u8>, source: Ipv6Addr, destination: Ipv6Addr) {
        let segment = self.transport_segment();
        let fragment_header: &[u8] = if self.is_later_fragment { &[self.protocol, 0, 0, 8, 0, 0, 0, 1] } else { &[] };
        let next_header = if self.is_later_fragment { IPV6_FRAGMENT } else { self.protocol };
        frame.extend([0x60, 0, 0, 0]); // Version, traffic class and flow label
        frame.extend(((fragment_header.len() + segment.len()) as u16).to_be_bytes());
        frame.extend([next_header, self.ttl]);
        frame.extend(source.octets());
        frame.extend(destination.octets());
        frame.extend(fragment_header);
        frame.extend(segment);
    }

    /// The transport header and payload. Any protocol other than TCP and UDP gets the header of an ICMP echo request.
    fn transport_segment(&self) -> Vec<u8> {
        let ports = [self.ports.0.to_be_bytes(), self.ports.1.to_be_bytes()].concat();
        let mut segment = Vec::new();
        match self.protocol {
            TCP => {
                segment.extend(ports);
                segment.extend(self.sequence.to_be_bytes());
                segment.extend([0, 0, 0, 2]); // Acknowledgement number
                segment.extend([0x50, self.flags]); // Data offset and flags
                segment.extend([0xff, 0xff, 0, 0, 0, 0]); // Window, checksum and urgent pointer
            }
            UDP => {
                segment.extend(ports);
                segment.extend((8 + self.payload.len() as u16).to_be_bytes());
                segment.extend([0, 0]); // Checksum
            }
            _ => segment.extend([8, 0, 0, 0, 0, 1, 0, 1]),
        }
        segment.extend(&self.payload);
        segment
    }
}

/// Appends little-endian 32-bit words.
fn write_words(file: &mut Vec<u8>, words: &[u32]) {
    file.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}

/// The header of a little-endian pcap file with nanosecond timestamps.
pub fn pcap_header(link_type: u32) -> Vec<u8> {
    const MAGIC: u32 = 0xa1b2_3c4d;
    const VERSION_2_4: u32 = 0x0004_0002;
    const SNAP_LENGTH: u32 = 262_144;
    let mut header = Vec::new();
    write_words(&mut header, &[MAGIC, VERSION_2_4, 0, 0, SNAP_LENGTH, link_type]);
    header
}

/// Appends a record to a pcap file, truncating the frame to `snap_length` bytes.
pub fn write_pcap_record(file: &mut Vec<u8>, time: i64, frame: &[u8], snap_length: usize) {
    let captured = &frame[..frame.len().min(snap_length)];
    write_words(file, &[(time / SECOND) as u32, (time % SECOND) as u32, captured.len() as u32, frame.len() as u32]);
    file.extend(captured);
}

/// Encodes packets as a little-endian pcap file with nanosecond timestamps.
pub fn pcap(packets: &[Packet]) -> Vec<u8> {
    let mut file = pcap_header(LINKTYPE_ETHERNET);
    for packet in packets {
        write_pcap_record(&mut file, packet.time, &packet.frame(), usize::MAX);
    }
    file
}

/// Encodes packets as a pcapng file with nanosecond timestamps and one interface, `tap0`.
pub fn pcapng(packets: &[Packet]) -> Vec<u8> {
    const SECTION_HEADER: u32 = 0x0a0d_0d0a;
    const INTERFACE_DESCRIPTION: u32 = 1;
    const ENHANCED_PACKET: u32 = 6;
    const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
    // An option starts with its code in the low 16 bits and its length in the high 16 bits.
    const IF_NAME: u32 = 0x0004_0002;
    const IF_TSRESOL: u32 = 0x0001_0009;

    let mut file = Vec::new();
    write_words(&mut file, &[SECTION_HEADER, 28, BYTE_ORDER_MAGIC, 1, u32::MAX, u32::MAX, 28]);
    let name = u32::from_le_bytes(*b"tap0");
    write_words(&mut file, &[INTERFACE_DESCRIPTION, 40, LINKTYPE_ETHERNET, 0, IF_NAME, name, IF_TSRESOL, 9, 0, 40]);
    for packet in packets {
        let mut frame = packet.frame();
        let frame_length = frame.len() as u32;
        frame.resize(frame.len().next_multiple_of(4), 0);
        let block_length = 32 + frame.len() as u32;
        write_words(&mut file, &[ENHANCED_PACKET, block_length, 0]);
        write_words(&mut file, &[(packet.time >> 32) as u32, packet.time as u32, frame_length, frame_length]);
        file.extend(frame);
        write_words(&mut file, &[block_length]);
    }
    file
}

/// Four minutes of light random traffic, with two heavy flows to 127.0.0.99.
///
/// The flow from 127.0.0.66 lasts for the second and third minutes. The flow from 127.0.0.77 lasts only for the second.
pub fn heavy_flow_traffic() -> Vec<Packet> {
    let mut random = Random(1);
    let mut packets: Vec<Packet> =
        (0..4800).map(|n| Packet::random(&mut random, START + n * SECOND / 20, 40)).collect();
    for (source, minute, count) in [(66, 1, 1500), (66, 2, 2400), (77, 1, 3000)] {
        for n in 0..count {
            let time = START + minute * 60 * SECOND + n * 60 * SECOND / count;
            packets.push(Packet::tcp(time, host(source), host(99)));
        }
    }
    packets.sort_by_key(|packet| packet.time);
    packets
}

/// The packets of `demo.pcap`: `heavy_flow_traffic` with port 53 changed to 8080.
///
/// The random payloads are not DNS messages, so on port 53 the detectors would warn that they are malformed.
pub fn demo_traffic() -> Vec<Packet> {
    let mut packets = heavy_flow_traffic();
    for packet in &mut packets {
        if packet.ports.1 == 53 {
            packet.ports.1 = 8080;
        }
    }
    packets
}
