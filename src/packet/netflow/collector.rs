//! Recognises export datagrams among frames, and passes each to the parser for its format.

use std::net::IpAddr;

use ahash::HashMap;

use super::context::{DatagramContext, FlowExports, UndercountedExport};
use super::exporter::Exporter;
use super::format::ExportFormat;
use super::record::RecordOrigin;
use super::settings::FlowSettings;
use super::{ipfix, netflow5, sflow};
use crate::packet::anomaly::{Anomaly, AnomalyCounters};
use crate::packet::decode::{Frames, PacketView};
use crate::packet::ip::transport::{MIN_UNPRIVILEGED_PORT, udp};
use crate::packet::layer;
use crate::packet::schema::Source;
use crate::types::keep_if;
use crate::types::time::SECOND;

/// The destination ports that are commonly used for flow exports.
const USUAL_PORTS: [u16; 6] = [2055, 2056, 4739, 6343, 9995, 9996];
const MAX_EXPORTERS: usize = 4096;
/// When the collector is full, an exporter that has sent nothing for this long is removed.
const EXPORTER_IDLE_TIMEOUT_NS: i64 = 3600 * SECOND;
/// The minimum time between two searches for idle exporters.
const IDLE_SWEEP_INTERVAL_NS: u64 = 60 * SECOND as u64;

/// Decodes export datagrams into flow records. It must receive each exporter's datagrams in order, because a template
/// has to be seen before the records that use it.
#[derive(Default)]
pub struct FlowCollector {
    pub settings: FlowSettings,
    /// The state of each exporter, by the source address of its datagrams.
    exporters: HashMap<IpAddr, Exporter>,
    /// The memory that the templates of all exporters use.
    pub total_template_bytes: usize,
    /// When the templates use this much memory, no more are stored.
    max_template_bytes: usize,
    last_idle_sweep_ns: i64,
    /// The buffer for the frames that may be exports.
    udp_rows: Vec<u32>,
}

/// A datagram that has been accepted as a valid export from an allowed address.
struct ExportDatagram<'a> {
    bytes: &'a [u8],
    origin: RecordOrigin,
    source_port: u16,
    arrival_ns: i64,
}

impl FlowCollector {
    pub fn new(settings: FlowSettings, max_template_bytes: usize) -> FlowCollector {
        FlowCollector { settings, max_template_bytes, ..FlowCollector::default() }
    }

    /// Decodes the exports in a batch of frames, and appends their records to `exports`.
    ///
    /// If `is_from_flow_socket` is true, the frames came from a `--flows` socket, so every datagram is meant as an export.
    /// Otherwise, the frames are captured traffic. A datagram then counts as an export only if it begins with a known
    /// version, and either is sent to an export port or is a valid export between two unprivileged ports.
    pub fn process(
        &mut self,
        frames: &Frames,
        is_from_flow_socket: bool,
        exports: &mut FlowExports,
        anomalies: &mut AnomalyCounters,
    ) {
        // Protocols are mixed at random, so the UDP packets are listed without a branch.
        let mut rows = std::mem::take(&mut self.udp_rows);
        rows.clear();
        rows.extend(0..frames.list.len() as u32);
        let mut frame_list = frames.list.iter();
        keep_if(&mut rows, |_| frame_list.next().is_some_and(|frame| frame.layers & layer::UDP != 0));
        if !is_from_flow_socket {
            // Every format begins with a zero byte.
            keep_if(&mut rows, |row| {
                let packet = frames.view(row);
                packet.buffer_bytes(usize::from(packet.frame.transport_offset) + udp::HEADER_BYTES) == Some(&[0])
            });
        }
        for &row in &rows {
            match self.recognise(frames.view(row), row, is_from_flow_socket) {
                Some(Ok(datagram)) => self.decode(datagram, exports, anomalies),
                Some(Err(anomaly)) => {
                    anomalies.add(Source::Flows, anomaly, 1);
                    self.record_unreadable_export(frames.view(row), row, exports);
                }
                None => {}
            }
        }
        self.udp_rows = rows;
    }

    /// Records a loss if a rejected datagram comes from a known exporter. Noise from any other address is no loss.
    fn record_unreadable_export(&mut self, packet: PacketView, row: u32, exports: &mut FlowExports) {
        if let Some([source, _]) = packet.frame.addresses(packet.buffer)
            && let Some(exporter) = self.exporters.get_mut(&source)
        {
            exports.first_export_row.get_or_insert(row);
            let is_minor_loss = exporter.loss_meter.record(packet.frame.time, 1, 0);
            exports.undercounted.push(UndercountedExport { row, is_minor_loss });
        }
    }

    /// Returns `None` if a UDP packet is not an export, and an anomaly if it is an export that must be rejected.
    ///
    /// `row` is the index of the packet's frame. `is_from_flow_socket` means that the frame came from a `--flows` socket.
    #[inline]
    fn recognise<'a>(
        &self,
        packet: PacketView<'_, 'a>,
        row: u32,
        is_from_flow_socket: bool,
    ) -> Option<Result<ExportDatagram<'a>, Anomaly>> {
        let bytes = packet.payload()?;
        let format = ExportFormat::detect(bytes);
        if format.is_none() && !is_from_flow_socket {
            return None;
        }
        let ports = packet.ports(layer::UDP)?;
        let udp_length = packet.transport_field::<2>(layer::UDP, udp::LENGTH)?;
        let is_complete = udp_length <= (udp::HEADER_BYTES + bytes.len()) as i64;
        let valid_format = format.filter(|&format| is_complete && is_valid(format, bytes));

        let is_sent_as_export = is_from_flow_socket
            || USUAL_PORTS.contains(&ports.destination)
            || self.settings.ports.contains(&ports.destination);
        // Well-known ports are excluded, because anyone can make a DNS query or response begin like an export.
        let has_unprivileged_ports = ports.source.min(ports.destination) >= MIN_UNPRIVILEGED_PORT;
        let looks_like_export = valid_format.is_some() && has_unprivileged_ports;
        if !is_sent_as_export && !looks_like_export {
            return None;
        }

        let [source, _] = packet.frame.addresses(packet.buffer)?;
        Some(match valid_format {
            _ if !self.settings.allows(source) => Err(Anomaly::NotAllowed),
            None if is_complete => Err(Anomaly::Malformed),
            None => Err(Anomaly::Incomplete),
            Some(format) => Ok(ExportDatagram {
                bytes,
                origin: RecordOrigin { row, format, exporter: source },
                source_port: ports.source,
                arrival_ns: packet.frame.time,
            }),
        })
    }

    /// Parses a datagram. If any part of it is malformed, none of its flow records are kept.
    fn decode(&mut self, datagram: ExportDatagram, exports: &mut FlowExports, anomalies: &mut AnomalyCounters) {
        let ExportDatagram { bytes, origin, source_port, arrival_ns } = datagram;
        exports.first_export_row.get_or_insert(origin.row);
        let earlier_records = exports.records.len();

        self.remove_idle_exporters_if_full(arrival_ns);
        // If there is no room for a new exporter, its datagram is parsed with state that is dropped afterwards.
        let mut temporary = Exporter::temporary();
        let has_room = self.exporters.len() < MAX_EXPORTERS || self.exporters.contains_key(&origin.exporter);
        let exporter = if has_room { self.exporters.entry(origin.exporter).or_default() } else { &mut temporary };
        exporter.last_seen_ns = arrival_ns;

        let mut context = DatagramContext {
            arrival_ns,
            source_port,
            origin,
            configured_rate: self.settings.sampling_rate_for(origin.exporter),
            settings: &self.settings,
            total_template_bytes: &mut self.total_template_bytes,
            max_template_bytes: self.max_template_bytes,
            lost_exports: 0,
            exports,
            anomalies,
        };
        let parsed = match origin.format {
            ExportFormat::Netflow5 => netflow5::parse(bytes, exporter, &mut context),
            ExportFormat::Netflow9 | ExportFormat::Ipfix => ipfix::parse(origin.format, bytes, exporter, &mut context),
            ExportFormat::Sflow => sflow::parse(bytes, exporter, &mut context),
        };
        if parsed.is_none() {
            context.exports.records.truncate(earlier_records);
            context.count_lost_records(Anomaly::Malformed);
        }
        let lost = context.lost_exports;
        let is_minor_loss = exporter.loss_meter.record(arrival_ns, lost, (lost == 0).into());
        if lost > 0 {
            exports.undercounted.push(UndercountedExport { row: origin.row, is_minor_loss });
        }
    }

    /// Frees space when a limit has been reached. Only idle exporters are removed, so that a flood of forged source
    /// addresses cannot evict an exporter that is still sending.
    fn remove_idle_exporters_if_full(&mut self, now_ns: i64) {
        let is_full = self.exporters.len() >= MAX_EXPORTERS || self.total_template_bytes >= self.max_template_bytes;
        if !is_full || now_ns.abs_diff(self.last_idle_sweep_ns) <= IDLE_SWEEP_INTERVAL_NS {
            return;
        }
        self.last_idle_sweep_ns = now_ns;
        let idle = self.exporters.extract_if(|_, exporter| now_ns - exporter.last_seen_ns > EXPORTER_IDLE_TIMEOUT_NS);
        for (_, exporter) in idle {
            self.total_template_bytes -= exporter.template_bytes();
        }
    }
}

/// Whether the lengths in a datagram are consistent with its format. This check needs no state.
fn is_valid(format: ExportFormat, datagram: &[u8]) -> bool {
    match format {
        ExportFormat::Netflow5 => netflow5::is_valid(datagram),
        ExportFormat::Netflow9 | ExportFormat::Ipfix => ipfix::is_valid(format, datagram),
        ExportFormat::Sflow => sflow::is_valid(datagram),
    }
}
