//! The parsers of the export formats.
//!
//! Each function that returns an `Option` returns `None` if the datagram is malformed.

mod ipfix;
mod netflow5;
mod sampled_packet;
mod sflow;
mod sflow_counters;

use super::context::DatagramContext;
use super::format::ExportFormat;

/// Whether the lengths in a datagram are consistent with its format. This check needs no state.
///
/// Zeros may follow the export. Other bytes may follow it only if `is_sent_as_export` is set, because the lengths are
/// otherwise the only evidence that the datagram is an export.
pub fn is_valid(format: ExportFormat, datagram: &[u8], is_sent_as_export: bool) -> bool {
    // A longer trailer could be a record that the header does not count.
    let (trailer, max_trailer_bytes) = match format {
        ExportFormat::Netflow5 => (netflow5::trailer(datagram), netflow5::RECORD_BYTES - 1),
        ExportFormat::Netflow9 => (ipfix::netflow9_trailer(datagram), ipfix::SET_HEADER_BYTES),
        ExportFormat::Ipfix => (ipfix::ipfix_trailer(datagram), usize::MAX),
        ExportFormat::Sflow => (sflow::trailer(datagram), sflow::MIN_FLOW_SAMPLE_BYTES - 1),
    };
    trailer.is_some_and(|trailer| {
        trailer.is_only_padding() || (is_sent_as_export && trailer.remaining().len() <= max_trailer_bytes)
    })
}

/// Emits the records of a valid datagram, and stores what it announces about its exporter.
pub fn parse(datagram: &[u8], context: &mut DatagramContext) -> Option<()> {
    match context.origin.format {
        ExportFormat::Netflow5 => netflow5::parse(datagram, context),
        ExportFormat::Netflow9 => ipfix::parse_message(datagram, context),
        ExportFormat::Ipfix => ipfix::parse_messages(datagram, context),
        ExportFormat::Sflow => sflow::parse(datagram, context),
    }
}
