//! IPFIX (RFC 7011) and NetFlow v9 (RFC 3954), from which IPFIX was derived.
//!
//! In both formats, a header is followed by *sets*, and each set begins with an id and a length. A template set defines
//! the layouts of flow records. An options template set defines the layouts of records about the exporter itself. Any
//! other set is a data set, whose id is the id of the template for its records.
//!
//! Each function that returns an `Option` returns `None` if the datagram is malformed.

use super::context::DatagramContext;
use super::element::{Element, ElementValues, IANA_ENTERPRISE};
use super::exporter::{Exporter, ObservationDomain, SamplingSelector, TemplateKey};
use super::format::ExportFormat;
use super::template::{FieldSpecifier, Template};
use super::times::ExportClock;
use crate::packet::anomaly::Anomaly;
use crate::packet::byte_reader::ByteReader;
use crate::types::time::SECOND;

// The ids of the sets that contain templates.
const V9_TEMPLATE_SET: u16 = 0;
const V9_OPTIONS_TEMPLATE_SET: u16 = 1;
const IPFIX_TEMPLATE_SET: u16 = 2;
const IPFIX_OPTIONS_TEMPLATE_SET: u16 = 3;
/// The lowest id of a template, and so of a data set. The other ids below it are reserved.
const MIN_TEMPLATE_ID: u16 = 256;

/// A set begins with its id and its length. The length includes this header.
const SET_HEADER_BYTES: usize = 4;
/// A set can be padded with zeros to a multiple of this length.
const SET_ALIGNMENT: usize = 4;
/// A template begins with its id and its number of fields.
const TEMPLATE_HEADER_BYTES: usize = 4;
/// A field specifier is an element id and a length.
const FIELD_SPECIFIER_BYTES: usize = 4;
const MAX_TEMPLATE_FIELDS: usize = 512;

/// If this bit of an IPFIX element id is set, an enterprise number follows the field specifier.
const ENTERPRISE_BIT: u16 = 0x8000;
/// In NetFlow v9, the type of a scope field that restricts an options record to one interface.
const V9_INTERFACE_SCOPE: u16 = 2;

/// The header of a datagram.
struct ExportHeader {
    domain: ObservationDomain,
    sequence: u32,
    /// Only NetFlow v9 has the exporter's uptime in its header.
    uptime_ms: Option<u32>,
    /// When the datagram was sent, by the exporter's clock.
    export_ns: i64,
}

impl ExportHeader {
    /// Reads the header from the start of a datagram.
    fn read(format: ExportFormat, reader: &mut ByteReader, source_port: u16) -> Option<ExportHeader> {
        let datagram_bytes = reader.remaining().len();
        let _version = reader.read_u16()?;
        // IPFIX has the length of the message here. NetFlow v9 has the number of records, which is not needed.
        let length_or_count = reader.read_u16()?;
        let uptime_ms = match format {
            ExportFormat::Netflow9 => Some(reader.read_u32()?),
            _ if usize::from(length_or_count) == datagram_bytes => None,
            _ => return None,
        };
        let export_ns = i64::from(reader.read_u32()?) * SECOND;
        let sequence = reader.read_u32()?;
        let domain = ObservationDomain { format, source_port, id: reader.read_u32()? };
        Some(ExportHeader { domain, sequence, uptime_ms, export_ns })
    }
}

/// Whether the datagram has a valid header, and its sets fill it exactly, apart from any zeros at the end.
///
/// A NetFlow v9 datagram must also have at least one set, because its header has no length that could be checked.
pub fn is_valid(format: ExportFormat, datagram: &[u8]) -> bool {
    count_sets(format, datagram).is_some_and(|count| count > 0 || format == ExportFormat::Ipfix)
}

fn count_sets(format: ExportFormat, datagram: &[u8]) -> Option<usize> {
    let mut reader = ByteReader::new(datagram);
    ExportHeader::read(format, &mut reader, 0)?;
    let mut count = 0;
    while !reader.is_only_padding() {
        read_set(&mut reader)?;
        count += 1;
    }
    Some(count)
}

/// Reads the next set, and returns its id and its contents.
fn read_set<'a>(reader: &mut ByteReader<'a>) -> Option<(u16, ByteReader<'a>)> {
    let set_id = reader.read_u16()?;
    let length = usize::from(reader.read_u16()?);
    let contents = reader.read_bytes(length.checked_sub(SET_HEADER_BYTES)?)?;
    Some((set_id, ByteReader::new(contents)))
}

/// Stores the templates and options in a datagram, and emits its flow records.
pub fn parse(
    format: ExportFormat,
    datagram: &[u8],
    exporter: &mut Exporter,
    context: &mut DatagramContext,
) -> Option<()> {
    let is_ipfix = format == ExportFormat::Ipfix;
    let template_set = if is_ipfix { IPFIX_TEMPLATE_SET } else { V9_TEMPLATE_SET };
    let options_template_set = if is_ipfix { IPFIX_OPTIONS_TEMPLATE_SET } else { V9_OPTIONS_TEMPLATE_SET };

    let mut reader = ByteReader::new(datagram);
    let header = ExportHeader::read(format, &mut reader, context.source_port)?;
    // The number of data records becomes unknown if a set has to be skipped.
    let mut record_count = Some(0);
    // Some exporters pad the end of a datagram with zeros.
    while !reader.is_only_padding() {
        let (set_id, set) = read_set(&mut reader)?;
        if set_id == template_set || set_id == options_template_set {
            parse_template_set(set, set_id == options_template_set, header.domain, exporter, context)?;
        } else if let Some(template) = exporter.template(TemplateKey { domain: header.domain, template_id: set_id }) {
            let records_in_set = parse_data_set(set, &template, &header, exporter, context)?;
            record_count = record_count.map(|count| count + records_in_set);
        } else if set_id >= MIN_TEMPLATE_ID {
            context.count_lost_records(Anomaly::NoTemplate);
            record_count = None;
        }
    }
    // IPFIX's sequence number counts data records, whereas NetFlow v9's counts datagrams.
    let increment = if is_ipfix { record_count } else { Some(1) };
    exporter.check_sequence(header.domain, header.sequence, increment, context);
    Some(())
}

/// Stores the templates in a template set or an options template set.
fn parse_template_set(
    mut set: ByteReader,
    is_options: bool,
    domain: ObservationDomain,
    exporter: &mut Exporter,
    context: &mut DatagramContext,
) -> Option<()> {
    let is_ipfix = domain.format == ExportFormat::Ipfix;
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
        exporter.store_template(TemplateKey { domain, template_id }, Template::new(fields, is_options)?, context);
    }
    Some(())
}

fn read_field_specifier(set: &mut ByteReader, is_ipfix: bool, is_v9_scope: bool) -> Option<FieldSpecifier> {
    let id = set.read_u16()?;
    let length = set.read_u16()?;
    let element = if is_v9_scope {
        (id == V9_INTERFACE_SCOPE).then_some(Element::IngressInterface)
    } else if is_ipfix && id & ENTERPRISE_BIT != 0 {
        Element::from_id(id & !ENTERPRISE_BIT, set.read_u32()?)
    } else {
        Element::from_id(id, IANA_ENTERPRISE)
    };
    Some(FieldSpecifier { length, element })
}

/// Emits the flow records in a data set, or stores its options records. Returns the number of records.
fn parse_data_set(
    mut set: ByteReader,
    template: &Template,
    header: &ExportHeader,
    exporter: &mut Exporter,
    context: &mut DatagramContext,
) -> Option<u32> {
    let clock = ExportClock {
        arrival_ns: context.arrival_ns,
        export_ns: header.export_ns,
        uptime_ms: header.uptime_ms,
        boot_ms: exporter.boot_time_ms(header.domain),
    };
    let mut values = ElementValues::EMPTY;
    let mut record_count = 0;
    // Consecutive records usually have the same selector, so the latest look-up of a sampling rate is reused.
    let mut last_selector = None;
    let mut options_rate = None;
    while set.remaining().len() >= template.min_record_bytes {
        // If records are very short, the set's padding can be as long as a record.
        if set.remaining().len() < SET_ALIGNMENT && set.is_only_padding() {
            break;
        }
        template.read_record(&mut set, &mut values)?;
        record_count += 1;
        if template.is_options {
            exporter.store_options(header.domain, &values);
            continue;
        }

        let selector = SamplingSelector::from_values(&values);
        if last_selector != Some(selector) {
            last_selector = Some(selector);
            options_rate = exporter.sampling_rate(header.domain, selector);
        }
        // An interval of 0 in the record means "not sampled" only if no options record specifies a rate.
        let sampling_rate = values.explicit_sampling_rate().or(options_rate).or(values.sampling_rate());
        context.emit_record(&values, clock.flow_times(&values), sampling_rate);
    }
    Some(record_count)
}
