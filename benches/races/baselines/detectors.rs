//! The baseline of the detector race: the shipped detectors, written by hand for one core.
//!
//! The program prints the number of keys for which each alert was raised, and the largest value of each top list.
//!
//! ```sh
//! rustc -O -C target-cpu=native --edition 2024 detectors.rs
//! ./detectors TRACE.pcap
//! ```
//!
//! The program reads only the traces of `edgegen`, and takes shortcuts that a product cannot:
//!
//! - An IPv6 address or a compound key is represented by a 64-bit hash.
//! - The home network is a constant, and the thresholds are the defaults of the shipped detectors.
//! - TCP segments must arrive in order.
//! - There is no blocklist, no learned traffic level and no alert life cycle.
//! - Counts are exact, and memory is unbounded.

mod detector_state;
mod hash_table;
mod huge_pages;
mod pcap_reader;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use detector_state::*;
use hash_table::{HashTable, Slot, hash_bytes, hash_pair};

#[global_allocator]
static ALLOCATOR: huge_pages::HugePageAllocator = huge_pages::HugePageAllocator;

const BATCH_SIZE: usize = 64;
const PREFETCH_DISTANCE: usize = 16;
const TOP_LIST_LENGTH: usize = 10;

/// 127.64.0.0/16
const HOME_IPV4_PREFIX: u64 = 0x7f40;
/// 2001:db8:64::/48
const HOME_IPV6_PREFIX: u64 = 0x2001_0db8_0064;

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;
const SSH_PORT: u16 = 22;
const DNS_PORT: u16 = 53;
const AMPLIFIER_PORTS: [u16; 10] = [19, 53, 111, 123, 137, 161, 389, 1900, 3702, 11211];
const TLS_HANDSHAKE_START: [u8; 2] = [22, 3];

// An alert is raised when a count exceeds a MAX_ value and reaches any MIN_ value of the same detector.
const MAX_HOST_PPS: u32 = 100_000;
const MAX_HOST_BPS: u64 = 1_000_000_000;
const MAX_SYN_ICMP_OR_FRAGMENT_PPS: u32 = 5000;
const MAX_SUBNET_PPS: u32 = 200_000;
const MIN_SUBNET_HOSTS: u32 = 64;
const MAX_REFLECTED_BPS: u64 = 100_000_000;
const MIN_REFLECTORS: u32 = 20;
const MAX_SPOOFED_PACKETS: u32 = 100;
const MAX_SCANNED_ADDRESSES: u32 = 200;
const MAX_SCANNED_PORTS: u32 = 100;
const MAX_FAILED_SSH_LOGINS: u32 = 30;
const MAX_TUNNEL_NAMES: u32 = 100;
const MIN_TUNNEL_NAME_LENGTH: usize = 50;
const MAX_NXDOMAINS: u32 = 200;
const MAX_RECURSIVE_ANSWERS: u32 = 2;
const MAX_FLOW_PACKETS: u32 = 1000;

const CARPET_WINDOW_SECONDS: u32 = 10;
const ATTEMPT_TIMEOUT_SECONDS: u32 = 10;
const OPEN_TIMEOUT_SECONDS: u32 = 120;
const CLOSED_TIMEOUT_SECONDS: u32 = 2;

// Several detectors share `Detectors::event_counts`. These values keep their keys apart.
const OPEN_RESOLVER_SALT: u64 = 1 << 20;
const SSH_GUESSING_SALT: u64 = 1 << 21;
const PORT_SCAN_SHIFT: u32 = 22;

/// The state of all detectors.
#[derive(Default)]
struct Detectors {
    /// The Unix second that is being filled.
    now: u32,
    /// The keys for which each alert was raised.
    alerts: BTreeMap<&'static str, BTreeSet<u64>>,
    top_list_maxima: BTreeMap<&'static str, u64>,
    pairs: HashTable<PairTraffic>,
    /// The sources that had a heavy flow in the previous minute. The values are unused.
    previous_heavy_sources: HashTable<u32>,
    hosts: HashTable<HostTraffic>,
    reflected: HashTable<ReflectedTraffic>,
    /// The sources that `reflected` has already counted.
    seen_reflectors: HashTable<()>,
    /// The attempts of the current timeout period, then those of the previous period.
    attempts: [HashTable<Attempt>; 2],
    connections: HashTable<Connection>,
    /// The failed attempts that the scan detectors have already counted.
    seen_failed_attempts: HashTable<()>,
    /// The counts of `count_event`. A trace fits in one five-minute window, so this table is never cleared.
    event_counts: HashTable<u32>,
    dns_counts: HashTable<DnsCounts>,
    server_names: HashTable<ServerNameCounts>,
    /// The pairs of a client and a name that `dns_counts` or `server_names` has counted in this minute.
    seen_names: HashTable<()>,
    /// The first segment of each ClientHello that continues in a second segment, by connection.
    partial_hellos: HashMap<u64, Vec<u8>>,
}

/// The keys under which a failed connection attempt is counted.
struct ScanKeys {
    attempt: u64,
    address_scan: u64,
    port_scan: u64,
}

impl ScanKeys {
    fn new(attempt: &Attempt) -> Self {
        ScanKeys {
            attempt: hash_pair(hash_pair(attempt.client, attempt.server), attempt.port.into()),
            address_scan: hash_pair(attempt.client, attempt.port.into()),
            port_scan: hash_pair(attempt.client, attempt.server << PORT_SCAN_SHIFT),
        }
    }
}

fn address_key(address: u64) -> u64 {
    hash_pair(address, 0)
}

impl Detectors {
    fn raise(&mut self, alert: &'static str, key: u64) {
        self.alerts.entry(alert).or_default().insert(key);
    }

    /// Selects the top values, as the query does, and records the largest.
    fn update_top_list(&mut self, list: &'static str, mut values: Vec<u64>) {
        if values.len() > TOP_LIST_LENGTH {
            values.select_nth_unstable_by(TOP_LIST_LENGTH, |left, right| right.cmp(left));
        }
        let maximum = self.top_list_maxima.entry(list).or_default();
        *maximum = values.into_iter().take(TOP_LIST_LENGTH).fold(*maximum, u64::max);
    }

    /// Counts an event, and raises the alert when the key's count first exceeds `limit`.
    fn count_event(&mut self, alert: &'static str, key: u64, limit: u32) {
        let count = self.event_counts.entry(key);
        *count += 1;
        if *count == limit + 1 {
            self.raise(alert, key);
        }
    }

    /// Decodes a frame, runs the detectors that need its bytes, and prefetches the slots that `count_batch` updates.
    fn decode(&mut self, frame: &[u8]) -> Packet {
        let ip = &frame[14..];
        let u64_at = |offset: usize| u64::from_be_bytes(ip[offset..offset + 8].try_into().unwrap());
        let u16_at = |offset: usize| u16::from_be_bytes([ip[offset], ip[offset + 1]]);
        let mut packet = Packet::default();
        let is_from_home;
        let ip_header_length;
        if ip[0] >> 4 == 4 {
            packet.src_ip = u64_at(12) >> 32;
            packet.dst_ip = u64_at(12) & 0xffff_ffff;
            packet.dst_subnet = packet.dst_ip >> 8;
            packet.protocol = ip[9];
            packet.is_fragment = u16_at(6) & 0x3fff != 0;
            packet.ip_length = u16_at(2).into();
            packet.is_to_home = packet.dst_ip >> 16 == HOME_IPV4_PREFIX;
            is_from_home = packet.src_ip >> 16 == HOME_IPV4_PREFIX;
            ip_header_length = 20;
        } else {
            packet.src_ip = hash_pair(u64_at(8), u64_at(16));
            packet.dst_ip = hash_pair(u64_at(24), u64_at(32));
            packet.dst_subnet = u64_at(24) >> 16;
            packet.protocol = ip[6];
            packet.ip_length = (u16_at(4) + 40).into();
            packet.is_to_home = packet.dst_subnet == HOME_IPV6_PREFIX;
            is_from_home = u64_at(8) >> 16 == HOME_IPV6_PREFIX;
            ip_header_length = 40;
        }
        if !is_from_home && !packet.is_to_home {
            let src_mac = hash_bytes(&frame[6..12]);
            self.count_event("spoofing", hash_pair(src_mac, u64::from(self.now / 60)), MAX_SPOOFED_PACKETS);
        }

        packet.pair_key = hash_pair(packet.src_ip, packet.dst_ip);
        self.pairs.prefetch(packet.pair_key);
        if packet.is_to_home {
            self.hosts.prefetch(address_key(packet.dst_ip));
        }
        if packet.is_fragment || packet.protocol == ICMP {
            return packet;
        }

        packet.src_port = u16_at(ip_header_length);
        packet.dst_port = u16_at(ip_header_length + 2);
        if packet.protocol == TCP {
            packet.tcp_flags = ip[ip_header_length + 13];
            packet.tcp_payload_length = packet.ip_length - ip_header_length as u32 - 20;
            let src_hash = hash_pair(packet.src_ip, packet.src_port.into());
            let dst_hash = hash_pair(packet.dst_ip, packet.dst_port.into());
            packet.connection_key = src_hash.wrapping_add(dst_hash) | (1 << 63);
            if packet.tcp_flags == SYN {
                self.attempts[0].prefetch(packet.connection_key);
            } else {
                self.connections.prefetch(packet.connection_key);
            }
            if packet.tcp_flags & PSH != 0 {
                self.inspect_request(&packet, &ip[ip_header_length + 20..]);
            }
        } else if packet.src_port == DNS_PORT || packet.dst_port == DNS_PORT {
            self.inspect_dns(&packet, is_from_home, &ip[ip_header_length + 8..]);
        }
        packet
    }

    /// Counts the server name of an HTTP request or a TLS ClientHello.
    fn inspect_request(&mut self, packet: &Packet, payload: &[u8]) {
        let reassembled = self.partial_hellos.remove(&packet.connection_key).map(|first| [&first, payload].concat());
        if let Some(name) = server_name(reassembled.as_deref().unwrap_or(payload)) {
            let name_key = hash_bytes(name);
            let counts = self.server_names.entry(name_key);
            counts.requests += 1;
            counts.clients += u32::from(self.seen_names.insert(hash_pair(name_key, packet.src_ip)));
        } else if payload.starts_with(&TLS_HANDSHAKE_START) {
            self.partial_hellos.insert(packet.connection_key, payload.to_vec());
        }
    }

    /// Runs `dns_tunnel`, `nxdomain_burst` and `open_resolver` on a DNS message.
    fn inspect_dns(&mut self, packet: &Packet, is_from_home: bool, message: &[u8]) {
        const NAME_START: usize = 12;
        const NXDOMAIN: u8 = 3;

        // The domain is the last two labels of the question's name.
        let mut domain_start = NAME_START;
        let mut last_label_start = NAME_START;
        let mut name_end = NAME_START;
        loop {
            match message.get(name_end) {
                None => return,
                Some(0) => break,
                Some(&label_length) => {
                    domain_start = last_label_start;
                    last_label_start = name_end;
                    name_end += 1 + usize::from(label_length);
                }
            }
        }

        let is_response = message[2] & 0x80 != 0;
        if !is_response {
            let name = &message[NAME_START..name_end];
            // A name is one byte longer in a message than as text.
            let is_long = name.len() > MIN_TUNNEL_NAME_LENGTH;
            if is_long && is_from_home && self.seen_names.insert(hash_pair(packet.src_ip, hash_bytes(name))) {
                let key = hash_pair(packet.src_ip, hash_bytes(&message[domain_start..name_end]));
                let counts = self.dns_counts.entry(key);
                counts.suspicious += 1;
                if counts.suspicious > MAX_TUNNEL_NAMES {
                    self.raise("dns_tunnel", key);
                }
            }
        } else if packet.is_to_home {
            let counts = self.dns_counts.entry(hash_pair(packet.dst_ip, DNS_PORT.into()));
            counts.suspicious += u32::from(message[3] & 0x0f == NXDOMAIN);
            counts.responses += 1;
            if counts.suspicious > MAX_NXDOMAINS && counts.suspicious > counts.responses / 2 {
                self.raise("nxdomain_burst", packet.dst_ip);
            }
        } else {
            let is_authoritative = message[2] & 0x04 != 0;
            let is_recursion_available = message[3] & 0x80 != 0;
            let has_answers = message[7] > 0;
            if !is_authoritative && is_recursion_available && has_answers && is_from_home {
                self.count_event("open_resolver", hash_pair(packet.src_ip, OPEN_RESOLVER_SALT), MAX_RECURSIVE_ANSWERS);
            }
        }
    }

    /// Adds a batch of packets to the tables, and empties the batch.
    fn count_batch(&mut self, batch: &mut Vec<Packet>) {
        for packet in batch.drain(..) {
            let pair = self.pairs.entry(packet.pair_key);
            pair.src_ip = packet.src_ip;
            pair.dst_ip = packet.dst_ip;
            pair.bytes += u64::from(packet.ip_length);
            pair.packets += 1;
            pair.tcp_packets += u32::from(packet.protocol == TCP);
            if packet.is_to_home {
                self.count_inbound(&packet);
            }
            if packet.protocol == TCP {
                self.track_connection(&packet);
            }
        }
    }

    fn count_inbound(&mut self, packet: &Packet) {
        let host = self.hosts.entry(address_key(packet.dst_ip));
        let second_index = (self.now % FLOOD_WINDOW_SECONDS) as usize;
        host.subnet = packet.dst_subnet;
        host.packets[second_index] += 1;
        host.bytes[second_index] += packet.ip_length;
        host.carpet_packets += 1;
        host.syns += u32::from(packet.tcp_flags & (SYN | ACK) == SYN);
        host.acks += u32::from(packet.tcp_flags & ACK != 0);
        host.icmp_packets += u32::from(packet.protocol == ICMP);
        host.fragments += u32::from(packet.is_fragment);

        if packet.protocol == UDP && AMPLIFIER_PORTS.contains(&packet.src_port) {
            let key = hash_pair(packet.dst_ip, packet.src_port.into());
            let is_new_source = self.seen_reflectors.insert(hash_pair(key, packet.src_ip));
            let reflected = self.reflected.entry(key);
            reflected.bytes += u64::from(packet.ip_length);
            reflected.sources += u32::from(is_new_source);
        }
    }

    fn track_connection(&mut self, packet: &Packet) {
        let key = packet.connection_key;
        if packet.tcp_flags == SYN {
            *self.attempts[0].entry(key) =
                Attempt { client: packet.src_ip, server: packet.dst_ip, port: packet.dst_port, is_completed: false };
        } else if let Some(connection) = self.connections.get_mut(key) {
            let was_closed = connection.is_closed();
            connection.bytes[usize::from(packet.src_ip != connection.client)] += packet.tcp_payload_length;
            connection.last_second = self.now;
            connection.close_count += packet.tcp_flags & (FIN | RST);
            if connection.is_failed_ssh_login() && !was_closed && connection.is_closed() {
                let client_key = hash_pair(connection.client, SSH_GUESSING_SALT);
                self.count_event("ssh_guessing", client_key, MAX_FAILED_SSH_LOGINS);
            }
        } else if let Some(attempt) = self.attempts.iter_mut().find_map(|table| table.get_mut(key))
            && attempt.client == packet.src_ip
        {
            // The client's first packet after its SYN completes the handshake.
            attempt.is_completed = true;
            *self.connections.entry(key) = Connection {
                client: packet.src_ip,
                first_second: self.now,
                last_second: self.now,
                is_ssh: attempt.port == SSH_PORT,
                ..Connection::default()
            };
        }
    }

    /// Removes the attempts of the previous timeout period, and counts those that failed as evidence of scans.
    fn expire_attempts(&mut self) {
        self.attempts.swap(0, 1);
        let failed: Vec<_> = self.attempts[0]
            .drain()
            .iter()
            .filter(|slot| !slot.value.is_completed)
            .map(|slot| ScanKeys::new(&slot.value))
            .collect();
        for (index, keys) in failed.iter().enumerate() {
            if let Some(upcoming) = failed.get(index + PREFETCH_DISTANCE) {
                self.seen_failed_attempts.prefetch(upcoming.attempt);
                self.event_counts.prefetch(upcoming.address_scan);
                self.event_counts.prefetch(upcoming.port_scan);
            }
            if self.seen_failed_attempts.insert(keys.attempt) {
                self.count_event("address_scan", keys.address_scan, MAX_SCANNED_ADDRESSES);
                self.count_event("port_scan", keys.port_scan, MAX_SCANNED_PORTS);
            }
        }
    }

    /// Advances the clock by one second, and closes the windows that end there.
    fn close_second(&mut self) {
        self.now += 1;
        for (alert, key) in self.close_flood_windows() {
            self.raise(alert, key);
        }
        if self.now % ATTEMPT_TIMEOUT_SECONDS == 0 {
            self.expire_attempts();
        }
        if self.now % 60 == 0 {
            self.close_minute();
        }
    }

    /// Returns the name and key of each flood alert to raise.
    fn close_flood_windows(&mut self) -> Vec<(&'static str, u64)> {
        let second_index = (self.now % FLOOD_WINDOW_SECONDS) as usize;
        let is_flood_window_end = second_index == 0;
        let is_carpet_window_end = self.now % CARPET_WINDOW_SECONDS == 0;
        let mut floods = Vec::new();
        let mut subnets = HashTable::<SubnetTraffic>::default();

        for Slot { key, value: host } in self.hosts.iter_mut() {
            let packets: u32 = host.packets.iter().sum();
            let bytes: u64 = host.bytes.iter().map(|&bytes| u64::from(bytes)).sum();
            if packets > MAX_HOST_PPS * FLOOD_WINDOW_SECONDS || bytes * 8 > MAX_HOST_BPS * FLOOD_WINDOW_SECONDS as u64 {
                floods.push(("host_flood", *key));
            }
            host.packets[second_index] = 0;
            host.bytes[second_index] = 0;

            if is_flood_window_end {
                // A host that gets at least as many ACKs as SYNs is busy, not under attack.
                let syns = if host.syns > host.acks { host.syns } else { 0 };
                let counts =
                    [("syn_flood", syns), ("icmp_flood", host.icmp_packets), ("fragment_flood", host.fragments)];
                for (alert, count) in counts {
                    if count > MAX_SYN_ICMP_OR_FRAGMENT_PPS * FLOOD_WINDOW_SECONDS {
                        floods.push((alert, *key));
                    }
                }
                host.syns = 0;
                host.acks = 0;
                host.icmp_packets = 0;
                host.fragments = 0;
            }
            if is_carpet_window_end && host.carpet_packets > 0 {
                let subnet = subnets.entry(address_key(host.subnet));
                subnet.packets += std::mem::take(&mut host.carpet_packets);
                subnet.hosts += 1;
            }
        }

        for Slot { key, value: subnet } in subnets.drain() {
            if subnet.packets > MAX_SUBNET_PPS * CARPET_WINDOW_SECONDS && subnet.hosts >= MIN_SUBNET_HOSTS {
                floods.push(("carpet_bombing", key));
            }
        }
        if is_flood_window_end {
            self.seen_reflectors.drain();
            for Slot { key, value: traffic } in self.reflected.drain() {
                if traffic.bytes * 8 > MAX_REFLECTED_BPS * FLOOD_WINDOW_SECONDS as u64
                    && traffic.sources >= MIN_REFLECTORS
                {
                    floods.push(("reflection", key));
                }
            }
        }
        floods
    }

    /// Runs the heavy-flow detector and the top lists, and removes idle connections.
    fn close_minute(&mut self) {
        let pairs = self.pairs.drain();
        let mut heavy_sources = HashTable::default();
        let mut destination_packets = HashTable::<u64>::default();
        for Slot { value: pair, .. } in &pairs {
            *destination_packets.entry(address_key(pair.dst_ip)) += u64::from(pair.packets);
            if pair.tcp_packets > MAX_FLOW_PACKETS {
                let key = address_key(pair.src_ip);
                if heavy_sources.insert(key) && self.previous_heavy_sources.get_mut(key).is_some() {
                    self.raise("persistent_heavy_flow", pair.src_ip);
                }
            }
        }
        self.previous_heavy_sources = heavy_sources;

        self.update_top_list("top_talkers", pairs.iter().map(|slot| slot.value.bytes).collect());
        self.update_top_list("top_destinations", destination_packets.drain().iter().map(|slot| slot.value).collect());
        let names = self.server_names.drain();
        self.update_top_list("top_server_names", names.iter().map(|slot| u64::from(slot.value.requests)).collect());

        self.dns_counts.drain();
        self.seen_names.drain();
        let now = self.now;
        self.connections.retain(|connection| {
            let timeout = if connection.is_closed() { CLOSED_TIMEOUT_SECONDS } else { OPEN_TIMEOUT_SECONDS };
            now - connection.last_second < timeout
        });
    }
}

/// Returns the Host header of an HTTP request, or the server name of a TLS ClientHello.
fn server_name(payload: &[u8]) -> Option<&[u8]> {
    const CLIENT_HELLO: u8 = 1;
    const SESSION_ID_OFFSET: usize = 43;
    const SERVER_NAME_EXTENSION: usize = 0;

    if payload.starts_with(b"GET /") {
        let mut lines = payload.split(|&byte| byte == b'\n');
        return lines.find_map(|line| line.strip_prefix(b"Host: ")?.strip_suffix(b"\r"));
    }
    if !payload.starts_with(&TLS_HANDSHAKE_START) || *payload.get(5)? != CLIENT_HELLO {
        return None;
    }
    let u8_at = |offset: usize| Some(usize::from(*payload.get(offset)?));
    let u16_at = |offset: usize| Some((u8_at(offset)? << 8) | u8_at(offset + 1)?);
    let mut offset = SESSION_ID_OFFSET;
    offset += 1 + u8_at(offset)?; // Session id
    offset += 2 + u16_at(offset)?; // Cipher suites
    offset += 1 + u8_at(offset)?; // Compression methods
    offset += 2; // Length of the extensions
    while u16_at(offset)? != SERVER_NAME_EXTENSION {
        offset += 4 + u16_at(offset + 2)?;
    }
    let name_length = u16_at(offset + 7)?;
    payload.get(offset + 9..offset + 9 + name_length)
}

fn main() -> std::io::Result<()> {
    huge_pages::retain_freed_memory();
    let path = std::env::args().nth(1).expect("usage: detectors TRACE.pcap");
    let mut detectors = Detectors::default();
    let mut batch = Vec::with_capacity(BATCH_SIZE);
    pcap_reader::for_each_frame(&path, |second, frame| {
        if detectors.now == 0 {
            detectors.now = second;
        }
        while detectors.now < second {
            detectors.count_batch(&mut batch);
            detectors.close_second();
        }
        batch.push(detectors.decode(frame));
        if batch.len() == BATCH_SIZE {
            detectors.count_batch(&mut batch);
        }
    })?;
    detectors.count_batch(&mut batch);
    detectors.close_second();
    detectors.expire_attempts();

    for (alert, keys) in &detectors.alerts {
        println!("{alert},{}", keys.len());
    }
    for (list, maximum) in &detectors.top_list_maxima {
        println!("{list},{maximum}");
    }
    Ok(())
}
