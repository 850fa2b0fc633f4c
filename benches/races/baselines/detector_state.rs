//! The values that the detector baseline keeps in its tables.
//!
//! An address is the address itself for IPv4, and a 64-bit hash of it for IPv6.

/// The length of the sliding window of `host_flood`, and of the tumbling windows of the other host floods.
pub const FLOOD_WINDOW_SECONDS: u32 = 5;

/// The decoded headers of a packet.
#[derive(Clone, Copy, Default)]
pub struct Packet {
    pub src_ip: u64,
    pub dst_ip: u64,
    /// The destination's /24 for IPv4, or its /48 for IPv6.
    pub dst_subnet: u64,
    /// A hash of the two addresses.
    pub pair_key: u64,
    /// A hash of a TCP packet's addresses and ports, which is the same in both directions.
    pub connection_key: u64,
    pub ip_length: u32,
    pub tcp_payload_length: u32,
    pub src_port: u16,
    pub dst_port: u16,
    pub protocol: u8,
    pub tcp_flags: u8,
    pub is_fragment: bool,
    pub is_to_home: bool,
}

/// The traffic from one address to another in the current minute.
#[derive(Clone, Copy, Default)]
pub struct PairTraffic {
    pub src_ip: u64,
    pub dst_ip: u64,
    pub bytes: u64,
    pub packets: u32,
    pub tcp_packets: u32,
}

/// The traffic to one address in the home network.
#[derive(Clone, Copy, Default)]
pub struct HostTraffic {
    pub subnet: u64,
    /// The packets in each second of the sliding window, indexed by the second modulo the window's length.
    pub packets: [u32; FLOOD_WINDOW_SECONDS as usize],
    pub bytes: [u32; FLOOD_WINDOW_SECONDS as usize],
    /// The packets in the current window of `carpet_bombing`.
    pub carpet_packets: u32,
    // These four count packets in the current tumbling window.
    pub syns: u32,
    pub acks: u32,
    pub icmp_packets: u32,
    pub fragments: u32,
}

/// The traffic to one subnet of the home network in a window of `carpet_bombing`.
#[derive(Clone, Copy, Default)]
pub struct SubnetTraffic {
    pub packets: u32,
    pub hosts: u32,
}

/// The traffic to one home address from one amplifier port in the current tumbling window.
#[derive(Clone, Copy, Default)]
pub struct ReflectedTraffic {
    pub bytes: u64,
    pub sources: u32,
}

/// A SYN, and whether its handshake was completed.
#[derive(Clone, Copy, Default)]
pub struct Attempt {
    pub client: u64,
    pub server: u64,
    pub port: u16,
    pub is_completed: bool,
}

/// A TCP connection whose handshake was completed.
#[derive(Clone, Copy, Default)]
pub struct Connection {
    pub client: u64,
    /// The payload bytes from the client and from the server.
    pub bytes: [u32; 2],
    pub first_second: u32,
    pub last_second: u32,
    pub is_ssh: bool,
    /// Each FIN adds 1 and each RST adds 4, which are the values of their flag bits.
    pub close_count: u8,
}

impl Connection {
    /// Returns true after two FINs or one RST.
    pub fn is_closed(&self) -> bool {
        self.close_count >= 2
    }

    /// Returns true for a short SSH session in which the client sent a key exchange and the server sent little.
    pub fn is_failed_ssh_login(&self) -> bool {
        let [client_bytes, server_bytes] = self.bytes;
        self.is_ssh && self.last_second - self.first_second < 60 && client_bytes > 1000 && server_bytes < 10_000
    }
}

/// DNS messages in the current minute, counted for `dns_tunnel` or for `nxdomain_burst`.
#[derive(Clone, Copy, Default)]
pub struct DnsCounts {
    /// The distinct long names, or the NXDOMAIN responses.
    pub suspicious: u32,
    pub responses: u32,
}

/// The requests for one server name in the current minute.
#[derive(Clone, Copy, Default)]
pub struct ServerNameCounts {
    pub requests: u32,
    /// Nothing prints this count, but `top_server_names` computes it, so the baseline must do the same work.
    pub clients: u32,
}
