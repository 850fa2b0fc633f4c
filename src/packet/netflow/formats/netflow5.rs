//! NetFlow v5, in which a header is followed by records that all have the same fixed layout.

use std::sync::LazyLock;

use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::u16_at;
use crate::packet::netflow::context::DatagramContext;
use crate::packet::netflow::element::IANA_ENTERPRISE;
use crate::packet::netflow::state::Sampling;
use crate::packet::netflow::template::{FieldSpecifier, Sections, Template};
use crate::packet::netflow::times::FlowTimes;
use crate::packet::netflow::values::ElementValues;

const HEADER_BYTES: usize = 24;
pub const RECORD_BYTES: usize = 48;

/// The offset in the header of the number of records.
const COUNT: usize = 2;
/// The two high bits of the header's sampling field are the sampling mode.
const SAMPLING_INTERVAL_MASK: u16 = 0x3fff;

/// The element id and the length of each field of a record. The comments give the names in Cisco's documentation.
const RECORD_LAYOUT: [(u16, u16); 18] = [
    (8, 4),   // srcaddr
    (12, 4),  // dstaddr
    (15, 4),  // nexthop
    (10, 2),  // input
    (14, 2),  // output
    (2, 4),   // dPkts
    (1, 4),   // dOctets
    (22, 4),  // First
    (21, 4),  // Last
    (7, 2),   // srcport
    (11, 2),  // dstport
    (210, 1), // pad1
    (6, 1),   // tcp_flags
    (4, 1),   // prot
    (5, 1),   // tos
    (16, 2),  // src_as
    (17, 2),  // dst_as
    (210, 4), // src_mask, dst_mask and pad2
];

static TEMPLATE: LazyLock<Option<Template>> = LazyLock::new(|| {
    let field = |(id, length)| FieldSpecifier { id, length, enterprise: IANA_ENTERPRISE, is_v9_scope: false };
    Template::new(RECORD_LAYOUT.map(field).into(), false)
});

/// The bytes after the records that the header declares. There must be at least one record.
pub fn trailer(datagram: &[u8]) -> Option<ByteReader<'_>> {
    let count = usize::from(u16_at(datagram, COUNT).ok().filter(|&count| count > 0)?);
    datagram.get(HEADER_BYTES + count * RECORD_BYTES..).map(ByteReader::new)
}

pub fn parse(datagram: &[u8], context: &mut DatagramContext) -> Option<()> {
    let mut reader = ByteReader::new(datagram);
    let _version = reader.read_u16()?;
    let count = reader.read_u16()?;
    let uptime_ms = reader.read_u32()?;
    let _unix_time = reader.read_bytes(8)?;
    let flow_sequence = reader.read_u32()?;
    // This is the engine's type and id.
    context.domain.id = reader.read_u16()?.into();
    // An interval of 0 means that there is no sampling.
    let sampling = context.sampling(Sampling::Known(f64::from((reader.read_u16()? & SAMPLING_INTERVAL_MASK).max(1))));

    // The sequence number counts records, and not datagrams.
    context.check_sequence(flow_sequence, Some(count.into()));

    let template = TEMPLATE.as_ref()?;
    let mut values = ElementValues::EMPTY;
    for _ in 0..count {
        template.read_record(&mut reader, &mut values, &mut Sections::default())?;
        let times = FlowTimes::from_uptime(&values, Some(uptime_ms), context.arrival_ns);
        context.emit_record(&values, times, sampling);
    }
    Some(())
}
