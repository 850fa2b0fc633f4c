//! IPFIX (RFC 7011) and NetFlow v9 (RFC 3954), from which IPFIX was derived.
//!
//! In both formats, a header is followed by *sets*, and each set begins with an id and a length. A template set defines
//! the layouts of flow records. An options template set defines the layouts of records about the exporter itself. Any
//! other set is a data set, whose id is the id of the template for its records.

use super::sampled_packet::read_sampled_packet;
use crate::packet::anomaly::Anomaly;
use crate::packet::byte_reader::ByteReader;
use crate::packet::bytes::u16_at;
use crate::packet::link::LinkType;
use crate::packet::netflow::context::DatagramContext;
use crate::packet::netflow::element::{Element, IANA_ENTERPRISE, Section};
use crate::packet::netflow::format::ExportFormat;
use crate::packet::netflow::state::{Sampling, SamplingSelector, TemplateKey};
use crate::packet::netflow::template::{FieldSpecifier, Sections, Template};
use crate::packet::netflow::times::ExportClock;
use crate::packet::netflow::values::ElementValues;
use crate::types::time::SECOND;

const NETFLOW9_HEADER_BYTES: usize = 20;
const IPFIX_HEADER_BYTES: usize = 16;
/// The offset in an IPFIX header of the message's length.
const IPFIX_LENGTH: usize = 2;

// The ids of the sets that contain templates.
const V9_TEMPLATE_SET: u16 = 0;
const V9_OPTIONS_TEMPLATE_SET: u16 = 1;
const IPFIX_TEMPLATE_SET: u16 = 2;
const IPFIX_OPTIONS_TEMPLATE_SET: u16 = 3;
/// The lowest id of a template, and so of a data set. The other ids below it are reserved.
const MIN_TEMPLATE_ID: u16 = 256;

/// A set begins with its id and its length. The length includes this header.
pub const SET_HEADER_BYTES: usize = 4;
/// A set can be padded with zeros to a multiple of this length.
const SET_ALIGNMENT: usize = 4;
/// A template begins with its id and its number of fields.
const TEMPLATE_HEADER_BYTES: usize = 4;
/// A field specifier is an element id and a length.
const FIELD_SPECIFIER_BYTES: usize = 4;
const MAX_TEMPLATE_FIELDS: usize = 512;

/// If this bit of an IPFIX element id is set, an enterprise number follows the field specifier.
const ENTERPRISE_BIT: u16 = 0x8000;

/// The bytes after the last valid set of a NetFlow v9 datagram. There must be at least one set, because the header has
/// no length that could be checked.
pub fn netflow9_trailer(datagram: &[u8]) -> Option<ByteReader<'_>> {
    let mut reader = ByteReader::new(datagram.get(NETFLOW9_HEADER_BYTES..)?);
    read_set(&mut reader)?;
    while read_set(&mut reader).is_some() {}
    Some(reader)
}

/// The bytes after the IPFIX messages in a datagram. The sets of each message must fill it, apart from zeros at the end.
pub fn ipfix_trailer(datagram: &[u8]) -> Option<ByteReader<'_>> {
    let mut reader = ByteReader::new(datagram);
    loop {
        let mut sets = ByteReader::new(read_ipfix_message(&mut reader)?.get(IPFIX_HEADER_BYTES..)?);
        while !sets.is_only_padding() {
            read_set(&mut sets)?;
        }
        if !is_at_ipfix_message(reader) {
            return Some(reader);
        }
    }
}

fn is_at_ipfix_message(reader: ByteReader) -> bool {
    reader.remaining().len() >= IPFIX_HEADER_BYTES
        && ExportFormat::detect(reader.remaining()) == Some(ExportFormat::Ipfix)
}

fn read_ipfix_message<'a>(reader: &mut ByteReader<'a>) -> Option<&'a [u8]> {
    reader.read_bytes(u16_at(reader.remaining(), IPFIX_LENGTH).ok()?.into())
}

/// Reads the next set, and returns its id and its contents. If there is no valid set, nothing is read.
fn read_set<'a>(reader: &mut ByteReader<'a>) -> Option<(u16, ByteReader<'a>)> {
    let mut rest = *reader;
    let set_id = rest.read_u16()?;
    let length = usize::from(rest.read_u16()?);
    let contents = rest.read_bytes(length.checked_sub(SET_HEADER_BYTES)?)?;
    *reader = rest;
    Some((set_id, ByteReader::new(contents)))
}

/// Parses each IPFIX message in a datagram. There is usually one.
pub fn parse_messages(datagram: &[u8], context: &mut DatagramContext) -> Option<()> {
    let mut reader = ByteReader::new(datagram);
    while is_at_ipfix_message(reader) {
        parse_message(read_ipfix_message(&mut reader)?, context)?;
    }
    Some(())
}

/// Stores the templates and options in a NetFlow v9 datagram or an IPFIX message, and emits its flow records.
pub fn parse_message(message: &[u8], context: &mut DatagramContext) -> Option<()> {
    let is_ipfix = context.origin.format == ExportFormat::Ipfix;
    let template_set = if is_ipfix { IPFIX_TEMPLATE_SET } else { V9_TEMPLATE_SET };
    let options_template_set = if is_ipfix { IPFIX_OPTIONS_TEMPLATE_SET } else { V9_OPTIONS_TEMPLATE_SET };

    let mut reader = ByteReader::new(message);
    let _version_and_length_or_count = reader.read_u32()?;
    let uptime_ms = if is_ipfix { None } else { Some(reader.read_u32()?) };
    let export_ns = i64::from(reader.read_u32()?) * SECOND;
    let sequence = reader.read_u32()?;
    context.domain.id = reader.read_u32()?;
    context.exporter.profile.clock_offset_ns = export_ns - context.arrival_ns;

    // The number of data records becomes unknown if a set has to be skipped.
    let mut record_count = Some(0);
    while let Some((set_id, set)) = read_set(&mut reader) {
        let key = TemplateKey { domain: context.domain, template_id: set_id };
        if set_id == template_set || set_id == options_template_set {
            parse_template_set(set, set_id == options_template_set, context)?;
        } else if let Some(template) = context.exporter.template_for(key, set) {
            let boot_ms = context.exporter.boot_time_ms(context.domain);
            let clock = ExportClock { arrival_ns: context.arrival_ns, export_ns, uptime_ms, boot_ms };
            let records_in_set = parse_data_set(set, key, &template, &clock, context)?;
            record_count = record_count.map(|count| count + records_in_set);
        } else if set_id >= MIN_TEMPLATE_ID {
            context.count_lost_records(Anomaly::NoTemplate);
            record_count = None;
        }
    }
    // IPFIX's sequence number counts data records, whereas NetFlow v9's counts datagrams.
    context.check_sequence(sequence, if is_ipfix { record_count } else { Some(1) });
    Some(())
}

/// Stores the templates in a template set or an options template set.
fn parse_template_set(mut set: ByteReader, is_options: bool, context: &mut DatagramContext) -> Option<()> {
    let is_ipfix = context.origin.format == ExportFormat::Ipfix;
    // A template id of 0 is the start of the set's padding.
    while set.remaining().len() >= TEMPLATE_HEADER_BYTES && !set.remaining().starts_with(&[0, 0]) {
        let template_id = set.read_u16()?;
        let field_count;
        let mut v9_scope_field_count = 0;
        if is_options && !is_ipfix {
            // NetFlow v9 has the lengths in bytes of two lists of fields. Its scope fields have their own type numbers.
            let scope_bytes = usize::from(set.read_u16()?);
            let option_bytes = usize::from(set.read_u16()?);
            field_count = (scope_bytes + option_bytes) / FIELD_SPECIFIER_BYTES;
            v9_scope_field_count = scope_bytes / FIELD_SPECIFIER_BYTES;
        } else {
            field_count = usize::from(set.read_u16()?);
            if field_count == 0 {
                // This is a template withdrawal. Over UDP it could arrive out of order, so it must be ignored.
                continue;
            }
            if is_options {
                // IPFIX's scope fields are ordinary elements, so they need no special treatment.
                let _scope_field_count = set.read_u16()?;
            }
        }
        if template_id < MIN_TEMPLATE_ID || field_count > MAX_TEMPLATE_FIELDS {
            return None;
        }
        let fields = (0..field_count)
            .map(|index| read_field_specifier(&mut set, is_ipfix, index < v9_scope_field_count))
            .collect::<Option<Vec<_>>>()?;
        let key = TemplateKey { domain: context.domain, template_id };
        if !context.exporter.confirm_template(key, &fields, is_options)
            && !context.exporter.store_template(key, Template::new(fields, is_options)?, context.budget)
        {
            context.count_anomaly(Anomaly::NoRoom);
        }
    }
    Some(())
}

fn read_field_specifier(set: &mut ByteReader, is_ipfix: bool, is_v9_scope: bool) -> Option<FieldSpecifier> {
    let id = set.read_u16()?;
    let length = set.read_u16()?;
    let (id, enterprise) = if is_ipfix && id & ENTERPRISE_BIT != 0 {
        (id & !ENTERPRISE_BIT, set.read_u32()?)
    } else {
        (id, IANA_ENTERPRISE)
    };
    Some(FieldSpecifier { id, length, enterprise, is_v9_scope })
}

/// Emits the flow records in a data set, or stores its options records. Returns the number of records.
fn parse_data_set(
    mut set: ByteReader,
    key: TemplateKey,
    template: &Template,
    clock: &ExportClock,
    context: &mut DatagramContext,
) -> Option<u32> {
    let decapsulates = context.settings.decapsulates;
    let mut values = ElementValues::EMPTY;
    let mut sections = Sections::default();
    let mut record_count = 0;
    // Consecutive records usually have the same selector, so the latest look-up of a sampling rate is reused.
    let mut last_fingerprint = None;
    let mut sampling = Sampling::Unknown;
    while set.remaining().len() >= template.min_record_bytes {
        // If records are very short, the set's padding can be as long as a record.
        if set.remaining().len() < SET_ALIGNMENT && set.is_only_padding() {
            break;
        }
        template.read_record(&mut set, &mut values, &mut sections)?;
        values.resolve_alternatives(decapsulates);
        record_count += 1;
        if template.is_options {
            let DatagramContext { exporter, origin, arrival_ns, budget, .. } = context;
            exporter.store_options(origin.exporter, key.domain, &values, &sections, *arrival_ns, budget);
            continue;
        }

        if let Some(frame) = sections[Section::Frame as usize] {
            read_packet_section(frame, LinkType::Ethernet, decapsulates, &mut values);
        } else if let Some(packet) = sections[Section::IpPacket as usize] {
            read_packet_section(packet, LinkType::Ip, decapsulates, &mut values);
        }
        let fingerprint = SamplingSelector::fingerprint(&values, &context.exporter.sampling_rates);
        if fingerprint.is_none() || fingerprint != last_fingerprint {
            last_fingerprint = fingerprint;
            let selector = SamplingSelector::new(&values, &context.exporter.sampling_rates);
            let reported = context.exporter.sampling_rates.find(key, selector);
            sampling = context.sampling(reported);
        }
        context.emit_record(&values, clock.flow_times(&values), sampling);
    }
    Some(record_count)
}

/// Completes a record that holds the first bytes of one sampled packet (RFC 5477 and RFC 7133).
#[inline(never)]
fn read_packet_section(section: &[u8], link: LinkType, decapsulates: bool, values: &mut ElementValues) {
    let frame_bytes = values.get(Element::SampledFrameBytes).filter(|&bytes| bytes > 0);
    let own_bytes = values.get(Element::Bytes).filter(|&bytes| bytes > 0);
    let packets = values.get(Element::Packets).filter(|&packets| packets > 0).unwrap_or(1);
    // A section of fixed length is padded with zeros.
    let section = &section[..frame_bytes.map_or(section.len(), |bytes| section.len().min(bytes as usize))];
    read_sampled_packet(section, frame_bytes.map_or(u32::MAX, |bytes| bytes as u32), link, decapsulates, values);
    values.set(Element::Packets, packets);
    values.set(Element::Bytes, own_bytes);
    if packets == 1 {
        values.fill(Element::FrameBytes, frame_bytes);
    }
}
