//! Collects the statistics about frames that the checks need.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::net::IpAddr;

use super::home_table::HomeTable;
use crate::capture::Deduplicator;
use crate::exec::Router;
use crate::packet::flag::{ACK, RST, SYN};
use crate::packet::schema::field;
use crate::packet::{DecodeError, FIELDS, Frames, LinkType, layer};
use crate::runtime::Settings;
use crate::sql::physical::Expr;
use crate::types::{Column, ScalarRef, Type, hash, plural};

/// The maximum number of keys that one surveyor tracks in each hash map. Further keys are ignored.
const MAX_KEYS: usize = 100_000;

/// The common payload sizes of a full TCP segment. A payload that is an exact multiple of such a size is taken to be
/// several segments that an offload has merged, and not a jumbo frame.
const COMMON_SEGMENT_BYTES: [i64; 6] = [1380, 1408, 1428, 1440, 1448, 1460];

/// A property by which frames are counted. A frame usually has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FrameProperty {
    /// Every frame has this property.
    Any,
    Ip,
    /// Decoding stopped with the [`DecodeError`] that has this name.
    DecodeError(&'static str),
    /// The frame's link type, which has this number, is not supported.
    UnknownLinkType(u16),
    /// Decoding stopped at the unsupported encapsulation that has this name.
    UnknownEncapsulation(&'static str),
    /// The frame carries a tunnel with this name, which `--decap` would open.
    UnopenedTunnel(&'static str),
    /// An offload has merged several packets into the frame.
    Merged,
    /// The snap length truncated the frame.
    Truncated,
    /// The snap length truncated the frame's headers, for example before its ports or TCP flags.
    TruncatedInHeaders,
    /// `--dedup` would remove the frame.
    Duplicate,
    /// The frame is unicast between two other hosts, or has no MAC addresses. This is counted only on an interface that
    /// has a MAC address.
    BetweenOtherHosts,
    /// Neither the source nor the destination is in the table `home`.
    OutsideHome,
}

/// The number of packets from one source address. The derived order compares the number first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SourcePackets {
    pub packets: u64,
    pub address: String,
}

/// Statistics about the frames that have been examined.
#[derive(Default)]
pub struct Survey {
    /// The number of frames that have each property.
    pub counts: BTreeMap<FrameProperty, u64>,
    /// The greatest captured length of any truncated frame, which is an estimate of the snap length.
    pub snap_length: u32,
    /// The greatest original length of any frame.
    pub max_frame_bytes: u32,
    /// The number of plain acknowledgments in each direction of a TCP connection, by the hash of the connection.
    pub acks_by_connection: HashMap<u64, [u64; 2]>,
    /// The packets from each source, by the hash of its address.
    pub sources: HashMap<u64, SourcePackets>,
    /// The number of [`FrameProperty::OutsideHome`] packets that each address sent or received.
    pub addresses_outside_home: HashMap<IpAddr, u64>,
    /// The number of packets for each worker. A surveyor predicts these by hashing the source address as a run does.
    pub packets_by_worker: Vec<u64>,
}

impl Survey {
    /// Returns the number of frames that have a property.
    pub fn count(&self, property: FrameProperty) -> u64 {
        self.counts.get(&property).copied().unwrap_or(0)
    }

    /// Returns the number of frames that have been examined.
    pub fn total(&self) -> u64 {
        self.count(FrameProperty::Any)
    }

    /// Returns a report's heading, such as `eth0: 1,200 packets in 3.0 s, 98% IP`. `packets` may be more than the
    /// number that were examined.
    pub fn heading(&self, source_name: &str, packets: u64, seconds: f64) -> String {
        let ip_share = match (self.count(FrameProperty::Ip) * 100).checked_div(self.total()) {
            Some(percent) => format!(", {percent}% IP"),
            None => String::new(),
        };
        format!("{source_name}: {} in {seconds:.1} s{ip_share}", plural(packets, "packet"))
    }

    /// Adds the statistics of another survey, except for its `packets_by_worker`.
    pub fn merge(&mut self, other: Survey) {
        for (property, count) in other.counts {
            self.add_count(property, count);
        }
        self.snap_length = self.snap_length.max(other.snap_length);
        self.max_frame_bytes = self.max_frame_bytes.max(other.max_frame_bytes);
        for (connection, [forward, reverse]) in other.acks_by_connection {
            let acks = self.acks_by_connection.entry(connection).or_default();
            acks[0] += forward;
            acks[1] += reverse;
        }
        for (source_hash, SourcePackets { packets, address }) in other.sources {
            self.sources.entry(source_hash).or_insert(SourcePackets { packets: 0, address }).packets += packets;
        }
        for (address, packets) in other.addresses_outside_home {
            *self.addresses_outside_home.entry(address).or_default() += packets;
        }
    }

    fn add_count(&mut self, property: FrameProperty, frames: u64) {
        *self.counts.entry(property).or_default() += frames;
    }
}

/// Fills a [`Survey`] from the frames that one thread reads.
pub struct Surveyor<'a> {
    pub survey: Survey,
    /// Detects duplicates. The value is `None` with `--dedup`, because a run would then remove the duplicates itself.
    deduplicator: Option<Deduplicator>,
    /// Assigns packets to workers by their source address.
    router: Router,
    /// The interface's MAC address, in the format of the fields `srcMAC` and `destMAC`.
    interface_mac: Option<String>,
    home: Option<&'a HomeTable>,
}

impl<'a> Surveyor<'a> {
    pub fn new(settings: &Settings, home: Option<&'a HomeTable>, interface_mac: Option<[u8; 6]>) -> Surveyor<'a> {
        let new_deduplicator = || Deduplicator::new(Deduplicator::DEFAULT_WINDOW_NS, settings.seed);
        Surveyor {
            survey: Survey { packets_by_worker: vec![0; settings.workers()], ..Survey::default() },
            deduplicator: settings.dedup_window_ns.is_none().then(new_deduplicator),
            router: Router::new(&[Expr::column(0, Type::Address)], settings.workers(), settings.seed),
            interface_mac: interface_mac.map(|address| address.map(|byte| format!("{byte:02x}")).join(":")),
            home,
        }
    }

    /// Adds a burst of frames to the survey.
    pub fn observe(&mut self, frames: Frames) {
        let rows: Vec<u32> = (0..frames.list.len() as u32).collect();
        let fields = PacketFields::read(&frames, &rows);
        for row in 0..rows.len() {
            self.count_properties(&frames, &fields, row);
            if !fields.source.is_null(row) {
                self.count_source_and_connection(&fields, row);
            }
            self.count_if_outside_home(&fields, row);
        }
        self.count_worker_loads(&fields.source, &rows);
        self.count_frames_between_other_hosts(&frames, &rows);
    }

    /// Counts the properties of one frame that follow from its own headers and length.
    fn count_properties(&mut self, frames: &Frames, fields: &PacketFields, row: usize) {
        let frame = &frames.list[row];
        let has_layer = |layers: u16| frame.layers & layers != 0;
        let survey = &mut self.survey;

        survey.add_count(FrameProperty::Any, 1);
        survey.max_frame_bytes = survey.max_frame_bytes.max(frame.len);
        if has_layer(layer::IP) {
            survey.add_count(FrameProperty::Ip, 1);
        }

        if let Some(error) = frame.error {
            survey.add_count(FrameProperty::DecodeError(error.name()), 1);
        }
        if frame.link == LinkType::Unknown
            && let Some(interface) = frames.interfaces.get(usize::from(frame.interface))
        {
            survey.add_count(FrameProperty::UnknownLinkType(interface.link_number), 1);
        }
        if frame.error == Some(DecodeError::UnknownEncapsulation) {
            let name = frame.unsupported_encapsulation(frames.buffer).unwrap_or("an encapsulation inside a tunnel");
            survey.add_count(FrameProperty::UnknownEncapsulation(name), 1);
        }
        if !has_layer(layer::TUNNELLED)
            && let Some(name) = frame.tunnel_name(frames.buffer)
        {
            survey.add_count(FrameProperty::UnopenedTunnel(name), 1);
        }

        let payload_bytes = fields.payload_bytes.words[row];
        let is_several_segments =
            COMMON_SEGMENT_BYTES.iter().any(|&segment| payload_bytes > segment && payload_bytes % segment == 0);
        if has_layer(layer::MERGED) || (has_layer(layer::TCP) && is_several_segments) {
            survey.add_count(FrameProperty::Merged, 1);
        }

        if frame.caplen < frame.len {
            survey.add_count(FrameProperty::Truncated, 1);
            survey.snap_length = survey.snap_length.max(frame.caplen);
            let lacks_ports = has_layer(layer::PORTS) && fields.destination_port.is_null(row);
            let lacks_flags = has_layer(layer::TCP) && fields.tcp_flags.is_null(row);
            if lacks_ports || lacks_flags || frame.error == Some(DecodeError::Truncated) {
                survey.add_count(FrameProperty::TruncatedInHeaders, 1);
            }
        }

        if let Some(deduplicator) = &mut self.deduplicator
            && deduplicator.is_duplicate(frame, frames.buffer)
        {
            survey.add_count(FrameProperty::Duplicate, 1);
        }
    }

    /// Counts an IP packet towards its source address and, if it is a plain acknowledgment, towards its connection.
    fn count_source_and_connection(&mut self, fields: &PacketFields, row: usize) {
        let Survey { sources, acks_by_connection, .. } = &mut self.survey;
        let source = fields.source.scalar(row);
        let source_hash = hash::hash_scalar(0, source);
        if can_track(sources, &source_hash) {
            let new_source = || SourcePackets { packets: 0, address: source.display(Type::Address).to_string() };
            sources.entry(source_hash).or_insert_with(new_source).packets += 1;
        }

        // A scan or a SYN flood is one-way even on a correct mirror. An acknowledgment is a reply, so it proves that
        // there is traffic in the other direction.
        let is_plain_ack = fields.tcp_flags.words[row] as u8 & (SYN | RST | ACK) == ACK;
        if is_plain_ack {
            let destination_hash = hash::hash_scalar(0, fields.destination.scalar(row));
            let sender = hash::mix(source_hash, fields.source_port.words[row] as u64);
            let receiver = hash::mix(destination_hash, fields.destination_port.words[row] as u64);
            // Sorting the two endpoints gives both directions the same key.
            let connection = hash::mix(sender.min(receiver), sender.max(receiver));
            let direction = usize::from(sender < receiver);
            if can_track(acks_by_connection, &connection) {
                acks_by_connection.entry(connection).or_default()[direction] += 1;
            }
        }
    }

    fn count_if_outside_home(&mut self, fields: &PacketFields, row: usize) {
        let Some(home) = self.home else { return };
        let Some(endpoints) = home.endpoints_if_outside(fields.source.scalar(row), fields.destination.scalar(row))
        else {
            return;
        };
        self.survey.add_count(FrameProperty::OutsideHome, 1);
        for address in endpoints {
            if can_track(&self.survey.addresses_outside_home, &address) {
                *self.survey.addresses_outside_home.entry(address).or_default() += 1;
            }
        }
    }

    fn count_worker_loads(&mut self, sources: &Column, rows: &[u32]) {
        let rows_by_worker = self.router.split(&[sources], rows.len(), rows);
        for (packets, worker_rows) in self.survey.packets_by_worker.iter_mut().zip(rows_by_worker) {
            *packets += worker_rows.len() as u64;
        }
    }

    /// Counts [`FrameProperty::BetweenOtherHosts`]. A count of 0 is recorded too, to show that the frames were checked.
    fn count_frames_between_other_hosts(&mut self, frames: &Frames, rows: &[u32]) {
        let Some(interface_mac) = self.interface_mac.as_deref().map(str::as_bytes) else { return };
        let sources = read_field("srcMAC", frames, rows);
        let destinations = read_field("destMAC", frames, rows);
        let is_between_other_hosts = |&row: &usize| match (sources.scalar(row), destinations.scalar(row)) {
            (ScalarRef::Bytes(source), ScalarRef::Bytes(destination)) => {
                // The lowest bit of the first byte is the multicast bit, so a unicast address has an even second digit.
                let is_unicast = b"02468ace".contains(&destination[1]);
                is_unicast && source != interface_mac && destination != interface_mac
            }
            _ => true,
        };
        let count = (0..rows.len()).filter(is_between_other_hosts).count();
        self.survey.add_count(FrameProperty::BetweenOtherHosts, count as u64);
    }
}

/// The packet fields that the survey reads, with one row for each frame of a burst.
struct PacketFields {
    source: Column,
    destination: Column,
    source_port: Column,
    destination_port: Column,
    tcp_flags: Column,
    payload_bytes: Column,
}

impl PacketFields {
    fn read(frames: &Frames, rows: &[u32]) -> PacketFields {
        PacketFields {
            source: read_field(FIELDS[field::SOURCE_ADDRESS].name, frames, rows),
            destination: read_field("destIP", frames, rows),
            source_port: read_field("srcPort", frames, rows),
            destination_port: read_field("destPort", frames, rows),
            tcp_flags: read_field("flags", frames, rows),
            payload_bytes: read_field("data_length", frames, rows),
        }
    }
}

/// Decodes the packet field that has this name, exactly as a query would.
fn read_field(name: &str, frames: &Frames, rows: &[u32]) -> Column {
    let mut column = Column::default();
    for field in FIELDS.iter().filter(|field| field.name == name) {
        (field.read)(frames, rows, &mut column);
    }
    column
}

/// Returns whether `key` is already in the map, or the map has room for it.
fn can_track<K: Eq + Hash, V>(map: &HashMap<K, V>, key: &K) -> bool {
    map.len() < MAX_KEYS || map.contains_key(key)
}
