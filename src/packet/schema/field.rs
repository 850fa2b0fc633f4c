//! The fields of a packet. Each is defined here once: its names, type, meaning and reader.
//!
//! A batch of packets has one column for each entry of [`FIELDS`] and then the hidden columns, of
//! which only those in use are filled.

use super::record_field::RECORD_FIELDS;
use crate::packet::decode::layer::{self, ICMP, IPV4, IPV6, PORTS, TCP};
use crate::packet::decode::{Encapsulation, Frames, Packet, big_endian, mac_text};
use crate::packet::ip::{ipv4, ipv6, transport, tunnel};
use crate::packet::link::Interface;
use crate::types::address::IPV6_BYTES;
use crate::types::time::{MILLISECOND, SECOND};
use crate::types::{Column, ScalarRef, Type, mend_negative, simd};

/// Fills a column from the frames with the given numbers.
type Reader = fn(&Frames, &[u32], &mut Column);

pub struct Field {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub ty: Type,
    /// How many bits a usual value takes in a packed key.
    pub bits: u8,
    /// For a field that is the packet's time, the nanoseconds in its unit.
    pub time_unit: Option<i64>,
    pub doc: &'static str,
    pub read: Reader,
}

pub const TIME: usize = 0;
pub const TIME_NS: usize = 2;
pub const LEN: usize = 4;
/// The sizes that every frame has.
pub const NATURAL: std::ops::RangeInclusive<usize> = LEN..=LEN + 2;
pub const PACKETS: usize = 6;
pub const BYTES: usize = 7;
pub const INTERFACE: usize = 8;
pub const SOURCE_MAC: usize = 9;
pub const DESTINATION_MAC: usize = 10;
pub const VLAN: usize = 12;
pub const IP_VERSION: usize = 16;
pub const SOURCE_ADDRESS: usize = 17;
pub const DESTINATION_ADDRESS: usize = 18;
pub const TTL: usize = 19;
pub const PROTOCOL: usize = 20;
pub const IS_FRAGMENT: usize = 25;
pub const DSCP: usize = 26;
pub const SOURCE_PORT: usize = 27;
pub const DESTINATION_PORT: usize = 28;
pub const FLAGS: usize = 29;
/// The flags' bits, from the lowest to the highest.
pub const FIN: usize = 30;
pub const URG: usize = 35;
pub const SEQUENCE_NUMBER: usize = 36;
pub const ICMP_TYPE: usize = 39;
pub const ICMP_CODE: usize = 40;
/// The columns that depend on more of a frame than its headers.
pub const OF_BODIES: [usize; 3] = [LEN + 1, OF_TUNNELS.start - 1, CAPTURED];
/// The fields that are NULL unless tunnels are opened.
pub const OF_TUNNELS: std::ops::Range<usize> = 43..47;
/// No frame has it: the runtime fills it in.
pub const SENSOR: usize = 47;

/// The frame's [`layer`] bits.
pub const LAYERS: usize = FIELDS.len();
/// The packet's place in the input.
pub const ORDINAL: usize = LAYERS + 1;
/// The input clock when the packet came, less the lateness.
pub const HORIZON: usize = LAYERS + 2;
/// A column that is always empty.
pub const UNUSED: usize = LAYERS + 3;
/// The frame's captured bytes, and the number of its link type.
pub const CAPTURED: usize = LAYERS + 4;
pub const LINK_NUMBER: usize = LAYERS + 5;
/// The number by which it is kept or shed.
pub const DRAW: usize = LAYERS + 6;
pub const PACKET_COLUMNS: usize = LAYERS + 7;
pub const COLUMNS: usize = PACKET_COLUMNS + RECORD_FIELDS.len();

/// The field in a column, unless that is a hidden one.
pub fn get(column: usize) -> Option<&'static Field> {
    FIELDS.get(column).or_else(|| RECORD_FIELDS.get(column.checked_sub(PACKET_COLUMNS)?))
}

/// A time in the unit of a column, if that is one of the times.
#[inline]
pub fn of_time(column: usize, time: i64) -> Option<i64> {
    Some(time / FIELDS.get(column)?.time_unit?)
}

pub fn type_of(column: usize) -> Type {
    get(column).map_or(if column == CAPTURED { Type::String } else { Type::Integer }, |field| field.ty)
}

const fn field(name: &'static str, ty: Type, bits: u8, read: Reader, doc: &'static str) -> Field {
    Field { name, aliases: &[], ty, bits, time_unit: None, doc, read }
}

impl Field {
    pub const fn of_records(name: &'static str, ty: Type, bits: u8, doc: &'static str) -> Field {
        field(name, ty, bits, |_, _, _| {}, doc)
    }

    const fn also(self, aliases: &'static [&'static str]) -> Field {
        Field { aliases, ..self }
    }

    const fn in_units_of(self, nanoseconds: i64) -> Field {
        Field { time_unit: Some(nanoseconds), ..self }
    }
}

/// A field of one word, with a loop of its own so that its reader is inlined.
macro_rules! word {
    ($name:literal, $ty:ident, $bits:literal, $read:expr, $doc:literal) => {
        field($name, Type::$ty, $bits, |frames, rows, column| read_words(frames, rows, column, Type::$ty, $read), $doc)
    };
}

macro_rules! text {
    ($name:literal, $read:expr, $doc:literal) => {
        field($name, Type::String, 0, |frames, rows, column| read_strings(frames, rows, column, $read), $doc)
    };
}

macro_rules! flag {
    ($name:literal, $bit:literal, $doc:literal) => {
        word!($name, Boolean, 1, |p| Some(p.transport_number::<1>(TCP, transport::CONTROL_BITS)? >> $bit & 1), $doc)
    };
}

#[rustfmt::skip]
pub static FIELDS: [Field; 48] = [
    word!("time", Integer, 32, |p| Some(p.frame.time / SECOND), "Unix time in seconds").in_units_of(SECOND),
    word!("time_ms", Integer, 42, |p| Some(p.frame.time / MILLISECOND), "Unix time in milliseconds")
        .in_units_of(MILLISECOND).also(&["timestamp_ms"]),
    word!("time_ns", Integer, 64, |p| Some(p.frame.time), "Unix time in nanoseconds").in_units_of(1),
    word!("timestamp", Timestamp, 64, |p| Some(p.frame.time), "The same moment as a timestamp").in_units_of(1),
    word!("len", Integer, 16, |p| Some(p.frame.len.into()), "The frame's length on the wire, link header and tags included"),
    word!("caplen", Integer, 16, |p| Some(p.frame.caplen.into()), "How many of its bytes were captured"),
    word!("packets", Integer, 1, |_| Some(1), "Always 1"),
    word!("bytes", Integer, 16, |p| p.total_length(), "The IP packet's length"),
    field("iface", Type::String, 0, read_interface, "The interface's name, where the source gives one"),
    text!("srcMAC", |p| Encapsulation::of(p).source.map(mac_text), "The hardware source address, as 02:00:5e:10:00:01"),
    text!("destMAC", |p| Encapsulation::of(p).destination.map(mac_text), "The hardware destination address"),
    word!("ethertype", Integer, 16, |p| Encapsulation::of(p).ethertype.map(i64::from), "The type that follows any VLAN tags"),
    word!("vlan", Integer, 12, |p| Encapsulation::of(p).vlans[0].map(i64::from), "The outermost VLAN tag's id"),
    word!("inner_vlan", Integer, 12, |p| Encapsulation::of(p).vlans[1].map(i64::from), "The second VLAN tag's id"),
    word!("mpls_label", Integer, 20, |p| Encapsulation::of(p).mpls_label.map(i64::from), "The outermost MPLS label"),
    word!("pppoe_session", Integer, 16, |p| Encapsulation::of(p).pppoe_session.map(i64::from), "The PPPoE session's id"),
    word!("ipversion", Integer, 3, |p| p.has(layer::IP).then_some(if p.has(IPV6) { 6 } else { 4 }), "4 or 6"),
    field("srcIP", Type::Address, 32, read_address::<{ ipv4::SOURCE }, { ipv6::SOURCE }>, "The source address")
        .also(&["sourceIP"]),
    field("destIP", Type::Address, 32, read_address::<{ ipv4::DESTINATION }, { ipv6::DESTINATION }>, "The destination address")
        .also(&["dstIP"]),
    word!("ttl", Integer, 8, |p| p.ip_number::<1>([ipv4::TIME_TO_LIVE, ipv6::HOP_LIMIT]), "The time to live, or hop limit"),
    word!("protocol", Integer, 8, |p| p.has(layer::PROTOCOL).then_some(p.frame.protocol.into()), "The IP protocol after any extension and authentication headers"),
    word!("total_length", Integer, 16, |p| p.total_length(), "The IP packet's length with its header; the frame's own where offload left 0"),
    word!("hdr_length", Integer, 8, |p| p.header_length(), "The bytes of IP header, options and extension headers"),
    word!("id", Integer, 32, |p| p.fragment()?.id.map(i64::from), "The IPv4 identification, or that of an IPv6 fragment"),
    word!("offset", Integer, 16, |p| Some(p.fragment()?.offset.into()), "A fragment's offset in bytes; 0 in a whole packet"),
    word!("is_fragment", Boolean, 1, |p| p.fragment().map(|f| f.is_part().into()), "Whether the packet is a fragment, first or later"),
    word!("dscp", Integer, 6, dscp, "The differentiated services code point"),
    word!("srcPort", Integer, 16, |p| p.transport_number::<2>(PORTS, transport::SOURCE_PORT), "The TCP, UDP or SCTP source port")
        .also(&["source_port"]),
    word!("destPort", Integer, 16, |p| p.transport_number::<2>(PORTS, transport::DESTINATION_PORT), "The TCP, UDP or SCTP destination port")
        .also(&["dest_port", "dstPort"]),
    word!("flags", Integer, 8, |p| p.transport_number::<1>(TCP, transport::CONTROL_BITS), "TCP's flag byte: FIN 1, SYN 2, RST 4, PSH 8, ACK 16, URG 32"),
    flag!("fin", 0, "TCP's FIN flag"),
    flag!("syn", 1, "TCP's SYN flag"),
    flag!("rst", 2, "TCP's RST flag"),
    flag!("psh", 3, "TCP's PSH flag"),
    flag!("ack", 4, "TCP's ACK flag"),
    flag!("urg", 5, "TCP's URG flag"),
    word!("sequence_number", Integer, 32, |p| p.transport_number::<4>(TCP, transport::SEQUENCE_NUMBER), "TCP's sequence number"),
    word!("ack_number", Integer, 32, |p| p.transport_number::<4>(TCP, transport::ACKNOWLEDGMENT_NUMBER), "TCP's acknowledgment number"),
    word!("window", Integer, 16, |p| p.transport_number::<2>(TCP, transport::WINDOW), "TCP's window, unscaled"),
    word!("icmp_type", Integer, 8, |p| p.transport_number::<1>(ICMP, transport::ICMP_TYPE), "The ICMP or ICMPv6 type"),
    word!("icmp_code", Integer, 8, |p| p.transport_number::<1>(ICMP, transport::ICMP_CODE), "The ICMP or ICMPv6 code"),
    word!("data_length", Integer, 16, transport::data_length, "The bytes after the transport header, on the wire"),
    text!("payload", transport::payload, "The captured bytes after the transport header")
        .also(&["TCP_data"]),
    text!("tunnel", |p| Some(tunnel::outermost(p)?.name), "With --decap, the outermost tunnel: erspan, geneve, gre, gtp, ipip or vxlan"),
    word!("tunnel_id", Integer, 32, |p| tunnel::outermost(p)?.id.map(i64::from), "Its VNI, TEID, GRE key or ERSPAN session"),
    field("outer_srcIP", Type::Address, 32, read_outer_address::<{ ipv4::SOURCE }, { ipv6::SOURCE }>, "Its source address"),
    field("outer_destIP", Type::Address, 32, read_outer_address::<{ ipv4::DESTINATION }, { ipv6::DESTINATION }>, "Its destination address"),
    text!("sensor", |_| None::<&str>, "The name of the sensor that captured it; on one host, that of --sensor"),
];

/// Fills a column that follows from the frames alone.
pub fn read(at: usize, frames: &Frames, rows: &[u32], column: &mut Column) {
    match at {
        LAYERS => read_words(frames, rows, column, Type::Integer, |p| Some(p.frame.layers.into())),
        CAPTURED => read_strings(frames, rows, column, |p| Some(p.bytes())),
        LINK_NUMBER => {
            read_words(frames, rows, column, Type::Integer, |p| Some(interface(frames, p)?.link_number.into()))
        }
        _ => get(at).into_iter().for_each(|field| (field.read)(frames, rows, column)),
    }
}

#[inline(always)]
fn packet<'a>(frames: &Frames<'a>, row: u32) -> Packet<'a, 'a> {
    Packet { frame: &frames.list[row as usize], buffer: frames.buffer }
}

#[inline(always)]
fn read_words(frames: &Frames, rows: &[u32], column: &mut Column, ty: Type, read: impl Fn(Packet) -> Option<i64>) {
    let frames = *frames;
    let words = rows.iter().map(|&row| read(packet(&frames, row)));
    column.fill_masked(ty, words.map(|word| (word.unwrap_or(0), word.is_some())));
}

fn read_strings<'a, S: AsRef<[u8]>>(
    frames: &Frames<'a>,
    rows: &[u32],
    column: &mut Column,
    read: impl Fn(Packet<'a, 'a>) -> Option<S>,
) {
    column.reset(Type::String);
    for &row in rows {
        column.push(read(packet(frames, row)).as_ref().map_or(ScalarRef::Null, |text| ScalarRef::Long(text.as_ref())));
    }
}

fn read_interface(frames: &Frames, rows: &[u32], column: &mut Column) {
    read_strings(frames, rows, column, |p| interface(frames, p)?.name.as_ref());
}

fn interface<'a>(frames: &Frames<'a>, packet: Packet) -> Option<&'a Interface> {
    frames.interfaces.get(usize::from(packet.frame.interface))
}

/// Reads every row as IPv4 and then mends those that are not, which spares a branch on the version.
fn read_address<const V4: usize, const V6: usize>(frames: &Frames, rows: &[u32], column: &mut Column) {
    simd::widened(
        #[inline(always)]
        || read_addresses::<V4, V6>(*frames, rows, column),
    );
}

#[inline(always)]
fn read_addresses<const V4: usize, const V6: usize>(frames: Frames, rows: &[u32], column: &mut Column) {
    column.reset(Type::Address);
    let Column { words, nulls, heap, .. } = column;
    words.extend(rows.iter().map(|&row| {
        let frame = &frames.list[row as usize];
        big_endian(&frame.ipv4_addresses[usize::from(V4 == ipv4::DESTINATION)])
            | -i64::from(frame.layers & layer::IPV4_ADDRESSES == 0)
    }));
    mend_negative(
        words,
        #[inline(always)]
        |at, _| {
            let packet = packet(&frames, rows[at]);
            if let Some(address) = packet.ip_bytes::<IPV6_BYTES>(V6).filter(|_| packet.has(IPV6)) {
                heap.extend_from_slice(address);
                return Column::long_word(heap.len() - IPV6_BYTES, IPV6_BYTES);
            }
            packet.ip_bytes::<4>(V4).filter(|_| packet.has(IPV4)).map_or_else(
                || {
                    nulls.resize(rows.len(), false);
                    nulls[at] = true;
                    0
                },
                big_endian,
            )
        },
    );
}

fn read_outer_address<const V4: usize, const V6: usize>(frames: &Frames, rows: &[u32], column: &mut Column) {
    column.reset(Type::Address);
    for &row in rows {
        let outer = tunnel::outer_frame(packet(frames, row));
        column.push(match outer.as_ref().and_then(|frame| Packet { frame, buffer: frames.buffer }.address([V4, V6])) {
            Some(bytes) if bytes.len() == IPV6_BYTES => ScalarRef::Long(bytes),
            bytes => {
                bytes.and_then(<[u8]>::first_chunk::<4>).map_or(ScalarRef::Null, |v4| ScalarRef::Word(big_endian(v4)))
            }
        });
    }
}

pub fn dscp(packet: Packet) -> Option<i64> {
    if packet.has(IPV6) {
        packet.ip_bytes::<2>(0).map(|bytes| big_endian(bytes) >> 6 & 0x3f)
    } else {
        packet.ip_bytes::<1>(ipv4::TYPE_OF_SERVICE).map(|byte| big_endian(byte) >> 2)
    }
}
