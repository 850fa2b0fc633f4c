//! Recognises export datagrams among frames, and passes each to the parser for its format.

use std::net::{IpAddr, SocketAddr};

use ahash::HashMap;

use super::context::{DatagramContext, LongRecord};
use super::exports::{FlowExports, UndercountedExport};
use super::format::ExportFormat;
use super::formats;
use super::fragments::{CapturedFragment, FragmentBuffer};
use super::record::RecordOrigin;
use super::settings::FlowSettings;
use super::state::{Exporter, ExporterProfile, FlowHistory, ObservationDomain, SavedExporter, StateBudget};
use crate::packet::anomaly::{Anomaly, AnomalyCounters, StreamCounters};
use crate::packet::bytes::u16_at;
use crate::packet::decode::{Frames, PacketView};
use crate::packet::ip::protocol;
use crate::packet::ip::transport::{self, MIN_UNPRIVILEGED_PORT, udp};
use crate::packet::layer;
use crate::packet::schema::Source;
use crate::types::keep_if;
use crate::types::simd::prefetch_slice;
use crate::types::time::{END, HOUR, SECOND};

/// The destination ports that are commonly used for flow exports.
const USUAL_PORTS: [u16; 6] = [2055, 2056, 4739, 6343, 9995, 9996];
const MAX_EXPORTERS: usize = 4096;
/// An exporter that has sent nothing for this long is removed when the collector is full, and is not restored.
const EXPORTER_IDLE_TIMEOUT_NS: i64 = HOUR;
/// The minimum time between two searches for idle exporters.
const IDLE_SWEEP_INTERVAL_NS: u64 = 60 * SECOND as u64;

/// Decodes export datagrams into flow records. It must receive each exporter's datagrams in order, because a template
/// has to be seen before the records that use it.
pub struct FlowCollector {
    pub settings: FlowSettings,
    /// The state of each exporter, by the source address of its datagrams.
    exporters: HashMap<IpAddr, Exporter>,
    budget: StateBudget,
    history: FlowHistory,
    /// The buffer for [`DatagramContext::long_records`].
    long_records: Vec<LongRecord>,
    fragments: FragmentBuffer,
    /// Whether an exporter has announced something new since the last call of [`Self::save`].
    has_unsaved_changes: bool,
    last_idle_sweep_ns: i64,
    /// The buffer for the frames that may be exports.
    udp_rows: Vec<u32>,
}

/// A UDP datagram that may be an export.
struct Datagram<'a> {
    /// The index of the frame that carried or completed the datagram.
    row: u32,
    arrival_ns: i64,
    source: SocketAddr,
    destination_port: u16,
    payload: &'a [u8],
    /// Whether all of the payload was captured.
    is_complete: bool,
}

impl<'a> Datagram<'a> {
    /// `bytes` starts with the UDP header.
    fn parse(packet: PacketView, row: u32, bytes: &'a [u8]) -> Option<Datagram<'a>> {
        let [source, _] = packet.frame.addresses(packet.buffer)?;
        Some(Datagram {
            row,
            arrival_ns: packet.frame.time,
            source: SocketAddr::new(source, u16_at(bytes, transport::SOURCE_PORT).ok()?),
            destination_port: u16_at(bytes, transport::DESTINATION_PORT).ok()?,
            payload: bytes.get(udp::HEADER_BYTES..)?,
            is_complete: usize::from(u16_at(bytes, udp::LENGTH).ok()?) <= bytes.len(),
        })
    }

    /// Well-known ports are excluded, because anyone can make a DNS query or response begin like an export.
    fn has_unprivileged_ports(&self) -> bool {
        self.source.port().min(self.destination_port) >= MIN_UNPRIVILEGED_PORT
    }
}

impl FlowCollector {
    /// `memory_limit` is the limit of the whole run, of which the collector uses a part.
    pub fn new(settings: FlowSettings, memory_limit: usize) -> FlowCollector {
        FlowCollector {
            settings,
            exporters: HashMap::default(),
            budget: StateBudget::for_memory_limit(memory_limit),
            history: FlowHistory::new(memory_limit),
            long_records: Vec::new(),
            fragments: FragmentBuffer::default(),
            has_unsaved_changes: false,
            last_idle_sweep_ns: 0,
            udp_rows: Vec::new(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.budget.used_bytes + self.history.memory_bytes() + self.fragments.memory_bytes()
    }

    /// What is known about the exporter whose datagrams come from `source`.
    pub fn profile(&self, source: IpAddr) -> Option<ExporterProfile> {
        self.exporters.get(&source).map(|exporter| exporter.profile)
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
        keep_if(&mut rows, |_| frame_list.next().is_some_and(|frame| frame.protocol == protocol::UDP));
        if !is_from_flow_socket {
            // Every format begins with a zero byte. A packet without a UDP header is a later fragment.
            keep_if(&mut rows, |row| {
                let packet = frames.view(row);
                let first_byte = packet.buffer_bytes(usize::from(packet.frame.transport_offset) + udp::HEADER_BYTES);
                (first_byte == Some(&[0])) | !packet.has(layer::UDP)
            });
        }
        for (position, &row) in rows.iter().enumerate() {
            let packet = frames.view(row);
            let may_be_export = match packet.payload() {
                Some(payload) => is_from_flow_socket || ExportFormat::detect(payload).is_some(),
                None => self.settings.expects_exports || !self.exporters.is_empty() || !self.fragments.is_empty(),
            };
            if !may_be_export {
                continue;
            }
            if let Some(&next_row) = rows.get(position + 1) {
                prefetch_slice(frames.view(next_row).ip_payload());
            }
            let reassembled;
            let bytes = if packet.fragment().is_some_and(|fragment| fragment.is_fragmented()) {
                let Some(bytes) = self.add_fragment(packet, row) else { continue };
                reassembled = bytes;
                &reassembled
            } else {
                packet.ip_payload()
            };
            if let Some(datagram) = Datagram::parse(packet, row, bytes) {
                self.receive(&datagram, is_from_flow_socket, exports, anomalies);
            }
        }
        self.udp_rows = rows;

        if !self.fragments.is_empty() {
            self.expire_fragments(Some(frames), exports, anomalies);
        }
    }

    /// Reports the fragmented exports that are still incomplete at the end of the input.
    pub fn finish(&mut self, exports: &mut FlowExports, anomalies: &mut AnomalyCounters) {
        self.expire_fragments(None, exports, anomalies);
    }

    fn is_export_port(&self, port: u16) -> bool {
        USUAL_PORTS.contains(&port) || self.settings.ports.contains(&port)
    }

    /// Stores a fragment that may be part of an export. Returns the UDP datagram if the fragment completes it.
    fn add_fragment(&mut self, packet: PacketView, row: u32) -> Option<Vec<u8>> {
        let addresses = packet.frame.addresses(packet.buffer)?;
        let bytes = packet.ip_payload();
        let is_captured = bytes.len() as i64 >= packet.total_length()? - packet.ip_header_length()?;
        let is_known_exporter = self.exporters.contains_key(&addresses[0]);
        let mut fragment = CapturedFragment {
            addresses,
            header: packet.fragment()?,
            time: packet.frame.time,
            payload: is_captured.then_some(bytes),
            is_export: false,
        };
        if packet.has(layer::UDP) {
            let first = Datagram::parse(packet, row, bytes)?;
            fragment.is_export =
                self.is_export_port(first.destination_port) || (is_known_exporter && first.has_unprivileged_ports());
            if !fragment.is_export && !first.has_unprivileged_ports() {
                self.fragments.discard(&fragment);
                return None;
            }
        } else if !(self.settings.expects_exports || is_known_exporter || self.fragments.expects(&fragment)) {
            return None;
        }
        self.fragments.add(&fragment)
    }

    /// Reports the fragmented exports that have timed out during `frames` or, without frames, all that are incomplete.
    fn expire_fragments(
        &mut self,
        frames: Option<&Frames>,
        exports: &mut FlowExports,
        anomalies: &mut AnomalyCounters,
    ) {
        let now_ns = frames.map_or(END, |frames| frames.list.iter().map(|frame| frame.time).max().unwrap_or(0));
        for lost in self.fragments.take_lost_exports(now_ns) {
            let [source, _] = lost.addresses;
            if !self.settings.allows(source) {
                anomalies.add(Source::Flows, Anomaly::NotAllowed, 1);
                continue;
            }
            anomalies.add(Source::Flows, Anomaly::Incomplete, 1);
            let row = frames.map(|frames| {
                let first_late = frames.list.iter().position(|frame| frame.time > lost.deadline_ns());
                first_late.unwrap_or(frames.list.len().saturating_sub(1)) as u32
            });
            self.record_lost_export(source, row, lost.first_seen_ns, exports);
        }
    }

    fn record_lost_export(&mut self, source: IpAddr, row: Option<u32>, time: i64, exports: &mut FlowExports) {
        if let Some(row) = row {
            exports.record_export_at(row);
        }
        let is_minor_loss =
            self.exporters.get_mut(&source).is_none_or(|exporter| exporter.loss_meter.record(time, 1, 0));
        exports.undercounted.push(UndercountedExport { row, time, is_minor_loss });
    }

    /// Decodes a datagram if it is a valid export from an allowed address, and counts it if it is any other export.
    fn receive(
        &mut self,
        datagram: &Datagram,
        is_from_flow_socket: bool,
        exports: &mut FlowExports,
        anomalies: &mut AnomalyCounters,
    ) {
        let is_sent_as_export = is_from_flow_socket || self.is_export_port(datagram.destination_port);
        let format = ExportFormat::detect(datagram.payload);
        let valid_format = format
            .filter(|&format| datagram.is_complete && formats::is_valid(format, datagram.payload, is_sent_as_export));
        let looks_like_export = valid_format.is_some() && datagram.has_unprivileged_ports();
        if !is_sent_as_export && !looks_like_export {
            return;
        }
        let source = datagram.source.ip();
        let anomaly = match valid_format {
            _ if !self.settings.allows(source) => Anomaly::NotAllowed,
            None if datagram.is_complete => Anomaly::Malformed,
            None => Anomaly::Incomplete,
            Some(format) => return self.decode(datagram, format, exports, anomalies),
        };
        anomalies.add(Source::Flows, anomaly, 1);
        // Noise from an address that has never sent a valid export is no loss, but a truncated export is.
        if self.exporters.contains_key(&source) || anomaly == Anomaly::Incomplete {
            self.record_lost_export(source, Some(datagram.row), datagram.arrival_ns, exports);
        }
    }

    /// Parses a datagram. If any part of it is malformed, none of its flow records are kept.
    fn decode(
        &mut self,
        datagram: &Datagram,
        format: ExportFormat,
        exports: &mut FlowExports,
        anomalies: &mut AnomalyCounters,
    ) {
        let &Datagram { row, arrival_ns, source, payload, .. } = datagram;
        exports.record_export_at(row);
        let earlier_records = exports.records.len();

        self.remove_idle_exporters_if_full(arrival_ns);
        // If there is no room for a new exporter, its datagram is parsed with state that is dropped afterwards.
        let mut temporary;
        let has_room = self.exporters.len() < MAX_EXPORTERS || self.exporters.contains_key(&source.ip());
        let (exporter, budget) = if has_room {
            (self.exporters.entry(source.ip()).or_default(), &mut self.budget)
        } else {
            temporary = (Exporter::default(), StateBudget::for_memory_limit(0));
            (&mut temporary.0, &mut temporary.1)
        };
        exporter.last_seen_ns = arrival_ns;
        exporter.profile.format_name = Some(format.name());

        let mut context = DatagramContext {
            arrival_ns,
            origin: RecordOrigin { row, format, exporter: source.ip() },
            domain: ObservationDomain { format, source_port: source.port(), id: 0 },
            configured_rate: self.settings.sampling_rate_for(source.ip()),
            settings: &self.settings,
            exporter,
            budget,
            history: &mut self.history,
            long_records: &mut self.long_records,
            lost_exports: 0,
            is_repeated: false,
            exports,
            anomalies: StreamCounters::default(),
        };
        if formats::parse(payload, &mut context).is_none() {
            context.exports.records.truncate(earlier_records);
            context.count_lost_records(Anomaly::Malformed);
        }
        context.finish_records(earlier_records);

        let DatagramContext { exporter, exports, lost_exports, anomalies: found, origin, .. } = context;
        let is_minor_loss = exporter.loss_meter.record(arrival_ns, lost_exports, (lost_exports == 0).into());
        if lost_exports > 0 {
            exports.undercounted.push(UndercountedExport { row: Some(row), time: arrival_ns, is_minor_loss });
        }
        self.has_unsaved_changes |= std::mem::take(&mut exporter.has_changed);
        for (anomaly, count) in found.non_zero() {
            anomalies.add(Source::Flows, anomaly, count);
            if exporter.is_first_occurrence(anomaly) {
                exports.new_anomalies.push((origin.exporter, anomaly));
            }
        }
    }

    /// Frees space when a limit has been reached. Only idle exporters are removed, so that a flood of forged source
    /// addresses cannot evict an exporter that is still sending.
    fn remove_idle_exporters_if_full(&mut self, now_ns: i64) {
        let is_full = self.exporters.len() >= MAX_EXPORTERS || self.budget.is_full();
        if !is_full || now_ns.abs_diff(self.last_idle_sweep_ns) <= IDLE_SWEEP_INTERVAL_NS {
            return;
        }
        self.last_idle_sweep_ns = now_ns;
        let idle = self.exporters.extract_if(|_, exporter| now_ns - exporter.last_seen_ns > EXPORTER_IDLE_TIMEOUT_NS);
        for (_, exporter) in idle {
            self.budget.used_bytes -= exporter.budgeted_bytes();
        }
    }

    pub fn has_unsaved_changes(&self) -> bool {
        self.has_unsaved_changes
    }

    /// Returns what the exporters have announced, so that the next run need not wait for them to repeat it.
    pub fn save(&mut self) -> Vec<SavedExporter> {
        self.has_unsaved_changes = false;
        self.exporters.iter().filter_map(|(&address, exporter)| SavedExporter::new(address, exporter)).collect()
    }

    /// Adds the exporters that an earlier run has saved, unless they have been silent for long or are no longer allowed.
    pub fn restore(&mut self, saved: &[SavedExporter], now_ns: i64) {
        for saved in saved.iter().take(MAX_EXPORTERS) {
            if now_ns.abs_diff(saved.last_seen_ns) <= EXPORTER_IDLE_TIMEOUT_NS as u64
                && self.settings.allows(saved.address)
            {
                self.exporters.entry(saved.address).or_insert_with(|| saved.restore(&mut self.budget));
            }
        }
    }
}
