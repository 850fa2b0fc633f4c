//! The sessions of `edgegen`. A session is one exchange between a client and a server, and builds its frames in turn.

use crate::edge_payloads::{DnsName, dns_message, tcp_request};
use crate::protocol::*;
use crate::random::{Rng, mix};

/// 127.64.0.0/16
pub const HOME_NETWORK: u32 = 0x7f40_0000;

/// The index of the client in a session's arrays.
pub const CLIENT: usize = 0;
/// The index of the server in a session's arrays.
pub const SERVER: usize = 1;

const MAX_SEGMENT_SIZE: usize = 1400;
/// The captured length of a packet whose payload is filler.
const TRUNCATED_LENGTH: usize = 96;
const ICMP_ECHO_REPLY: u8 = 0;
/// The IPv4 flags and fragment offset of a datagram's second and last fragment, at byte 1,480.
const LAST_FRAGMENT: [u8; 2] = [0, 185];

pub fn is_home(address: u32) -> bool {
    address >> 16 == HOME_NETWORK >> 16
}

/// Returns a number greater than 0 and at most 1, which is safe to divide by or take the logarithm of.
pub fn random_fraction(rng: &mut Rng) -> f64 {
    ((rng.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64
}

/// Returns the number of packets in a transfer. The distribution is Pareto: usually a few, sometimes thousands.
fn random_transfer_packets(rng: &mut Rng) -> u32 {
    (6.0 / random_fraction(rng).powf(1.0 / 1.2)).min(50_000.0) as u32
}

#[derive(Clone, Copy, PartialEq)]
pub enum SessionKind {
    /// A handshake, a request, a download and a close.
    Tcp,
    /// A download with the packet sizes of QUIC.
    Udp,
    /// A query and its response.
    Dns(DnsName),
    /// An echo request, with a reply unless `transfer_packets` is 0.
    Ping,
    /// A SYN that gets either a reset or no response.
    Probe { is_refused: bool },
    /// A single UDP datagram, or the last fragment of a datagram.
    Datagram { payload_length: usize, is_fragment: bool },
}

#[derive(Clone, Copy)]
pub struct Endpoint {
    pub address: u32,
    pub port: u16,
}

/// One exchange between a client and a server.
#[derive(Clone, Copy)]
pub struct Session {
    pub kind: SessionKind,
    pub endpoints: [Endpoint; 2],
    pub is_ipv6: bool,
    /// The id from which the host name in a request or DNS query is derived.
    pub name_id: u64,
    /// The number of packets in the download.
    pub transfer_packets: u32,
    pub packet_gap_us: u32,
    packets_sent: u32,
    /// The next TCP sequence number of each endpoint.
    sequence: [u32; 2],
}

/// A session's next packet, before it is encoded.
struct Packet {
    /// `CLIENT` or `SERVER`.
    sender: usize,
    tcp_flags: u8,
    /// A payload that is captured in full.
    payload: Vec<u8>,
    /// The length of a payload whose contents do not matter, and which is truncated in the capture.
    filler_length: usize,
    is_last: bool,
}

impl Packet {
    fn new(sender: usize, tcp_flags: u8) -> Self {
        Packet { sender, tcp_flags, payload: Vec::new(), filler_length: 0, is_last: false }
    }
}

/// The result of `Session::build_next_frame`.
pub struct BuiltFrame {
    pub wire_length: usize,
    /// Whether the frame ends the session.
    pub is_last: bool,
}

impl Session {
    /// Creates an IPv4 session with a random client port, size, packet rate and initial sequence numbers.
    pub fn new(rng: &mut Rng, kind: SessionKind, client: u32, server: u32, server_port: u16) -> Self {
        let client_port = 1024 + rng.below(64_000) as u16;
        Session {
            kind,
            endpoints: [
                Endpoint { address: client, port: client_port },
                Endpoint { address: server, port: server_port },
            ],
            is_ipv6: false,
            name_id: server.into(),
            transfer_packets: random_transfer_packets(rng),
            packet_gap_us: 500 + rng.below(30_000) as u32,
            packets_sent: 0,
            sequence: [rng.next_u64() as u32, rng.next_u64() as u32],
        }
    }

    fn protocol(&self) -> u8 {
        match self.kind {
            SessionKind::Tcp | SessionKind::Probe { .. } => TCP,
            SessionKind::Ping => ICMP,
            SessionKind::Udp | SessionKind::Dns(_) | SessionKind::Datagram { .. } => UDP,
        }
    }

    fn next_tcp_packet(&self) -> Packet {
        let noise = mix(self.endpoints[CLIENT].port.into());
        let server_port = self.endpoints[SERVER].port;
        let transfer_end = 6 + self.transfer_packets;
        match self.packets_sent {
            0 => Packet::new(CLIENT, SYN),
            1 => Packet::new(SERVER, SYN | ACK),
            2 => Packet::new(CLIENT, ACK),
            // The request takes one or two segments. If it takes one, the server's ACK follows it.
            step @ (3 | 4) => {
                let request = tcp_request(server_port, self.name_id, noise);
                match request.chunks(MAX_SEGMENT_SIZE).nth(step as usize - 3) {
                    Some(segment) => Packet { payload: segment.to_vec(), ..Packet::new(CLIENT, PSH | ACK) },
                    None => Packet::new(SERVER, ACK),
                }
            }
            5 => {
                let filler_length = if server_port == 22 { MAX_SEGMENT_SIZE } else { 90 };
                Packet { filler_length, ..Packet::new(CLIENT, PSH | ACK) }
            }
            // The client acknowledges every second segment of the download.
            step if step < transfer_end && step % 3 == 2 => Packet::new(CLIENT, ACK),
            step if step < transfer_end => Packet { filler_length: MAX_SEGMENT_SIZE, ..Packet::new(SERVER, ACK) },
            // A twentieth of the connections stop without closing, and a tenth are reset.
            _ if noise % 20 == 1 => Packet { is_last: true, ..Packet::new(CLIENT, ACK) },
            _ if noise % 10 == 2 => Packet { is_last: true, ..Packet::new(CLIENT, RST | ACK) },
            step if step == transfer_end => Packet::new(CLIENT, FIN | ACK),
            step if step == transfer_end + 1 => Packet::new(SERVER, FIN | ACK),
            _ => Packet { is_last: true, ..Packet::new(CLIENT, ACK) },
        }
    }

    fn next_packet(&self) -> Packet {
        let step = self.packets_sent;
        // DNS, ping and probe sessions have a packet from the client and at most one response.
        let is_response = step == 1;
        let sender = if is_response { SERVER } else { CLIENT };
        match self.kind {
            SessionKind::Tcp => self.next_tcp_packet(),
            SessionKind::Udp => {
                let (sender, filler_length) = match step {
                    0 => (CLIENT, 1200),
                    _ if step % 4 == 0 => (CLIENT, 40),
                    _ => (SERVER, 1250),
                };
                Packet { filler_length, is_last: step > self.transfer_packets, ..Packet::new(sender, 0) }
            }
            SessionKind::Dns(name) => {
                let payload = dns_message(self.sequence[CLIENT] as u16, name, self.name_id, is_response);
                Packet { payload, is_last: is_response, ..Packet::new(sender, 0) }
            }
            SessionKind::Ping => {
                let is_last = is_response || self.transfer_packets == 0;
                Packet { filler_length: 56, is_last, ..Packet::new(sender, 0) }
            }
            SessionKind::Probe { is_refused } => {
                let tcp_flags = if is_response { RST | ACK } else { SYN };
                Packet { is_last: is_response || !is_refused, ..Packet::new(sender, tcp_flags) }
            }
            SessionKind::Datagram { payload_length, .. } => {
                Packet { filler_length: payload_length, is_last: true, ..Packet::new(CLIENT, 0) }
            }
        }
    }

    fn write_ethernet_and_ip_headers(&self, frame: &mut Vec<u8>, sender: usize, transport_length: u16) {
        let src_ip = self.endpoints[sender].address;
        let dst_ip = self.endpoints[1 - sender].address;
        // The two routers' MAC addresses end in 1 and 2, and swap places with the direction.
        let inbound = u8::from(is_home(dst_ip));
        frame.extend([2, 0, 0, 0, 0, 1 + inbound, 2, 0, 0, 0, 0, 2 - inbound]);
        if self.is_ipv6 {
            frame.extend(IPV6_START);
            frame.extend(transport_length.to_be_bytes());
            frame.extend([self.protocol(), HOP_LIMIT]);
            for address in [src_ip, dst_ip] {
                frame.extend(IPV6_PREFIX);
                frame.extend([0, if is_home(address) { 0x64 } else { 0xff }]);
                frame.extend((address as u16).to_be_bytes());
                frame.extend(mix(address.into()).to_be_bytes());
            }
        } else {
            let identification = (self.sequence[sender] as u16).wrapping_add(self.packets_sent as u16);
            let is_fragment = matches!(self.kind, SessionKind::Datagram { is_fragment: true, .. });
            frame.extend(IPV4_START);
            frame.extend((transport_length + IPV4_HEADER_LENGTH).to_be_bytes());
            frame.extend(identification.to_be_bytes());
            frame.extend(if is_fragment { LAST_FRAGMENT } else { DONT_FRAGMENT });
            frame.extend([HOP_LIMIT, self.protocol(), 0, 0]);
            frame.extend(src_ip.to_be_bytes());
            frame.extend(dst_ip.to_be_bytes());
        }
    }

    fn write_transport_header(&self, frame: &mut Vec<u8>, packet: &Packet, transport_length: u16) {
        if self.protocol() == ICMP {
            frame.extend(icmp_echo_header(if packet.sender == CLIENT { ICMP_ECHO_REQUEST } else { ICMP_ECHO_REPLY }));
            return;
        }
        let receiver = 1 - packet.sender;
        frame.extend(self.endpoints[packet.sender].port.to_be_bytes());
        frame.extend(self.endpoints[receiver].port.to_be_bytes());
        if self.protocol() == TCP {
            let acknowledgement = if packet.tcp_flags & ACK == 0 { 0 } else { self.sequence[receiver] };
            frame.extend(self.sequence[packet.sender].to_be_bytes());
            frame.extend(acknowledgement.to_be_bytes());
            frame.extend(tcp_header_tail(packet.tcp_flags));
        } else {
            frame.extend(transport_length.to_be_bytes());
            frame.extend([0, 0]);
        }
    }

    /// Replaces the contents of `frame` with the captured bytes of the session's next packet.
    pub fn build_next_frame(&mut self, frame: &mut Vec<u8>) -> BuiltFrame {
        let packet = self.next_packet();
        let payload_length = packet.payload.len() + packet.filler_length;
        let transport_length = (transport_header_length(self.protocol()) + payload_length) as u16;

        frame.clear();
        self.write_ethernet_and_ip_headers(frame, packet.sender, transport_length);
        let wire_length = (frame.len() + usize::from(transport_length)).max(MIN_FRAME_LENGTH);
        self.write_transport_header(frame, &packet, transport_length);
        frame.extend(&packet.payload);

        if self.protocol() == TCP {
            // A SYN or a FIN takes up one sequence number.
            let consumed = payload_length as u32 + u32::from(packet.tcp_flags & (SYN | FIN) != 0);
            self.sequence[packet.sender] = self.sequence[packet.sender].wrapping_add(consumed);
        }
        self.packets_sent += 1;

        // Filler bytes have the top bit set, so that they never look like the start of a TLS record or an HTTP request.
        let captured_length = if packet.filler_length > 0 { wire_length.min(TRUNCATED_LENGTH) } else { wire_length };
        let filler_seed = u64::from(self.sequence[packet.sender]) << 8;
        frame.extend((frame.len()..captured_length).map(|offset| mix(filler_seed | offset as u64) as u8 | 0x80));
        BuiltFrame { wire_length, is_last: packet.is_last }
    }
}
