//! Examines flow exports, from a capture or from `--flows` sockets, and reports on each exporter.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use indicatif::HumanCount;

use super::report::DoctorReport;
use crate::capture::wait_readable;
use crate::packet::netflow::{ExporterProfile, FlowRecord, FlowSettings};
use crate::packet::schema::field;
use crate::packet::{Anomaly, AnomalyCounters, FlowCollector, FlowExports, Frames, layer};
use crate::runtime::{ExtraSocket, RunContext, Settings};
use crate::types::time::{MILLISECOND, SECOND};
use crate::types::{Column, plural};

/// How long to listen without `--duration`.
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(100);
const MAX_REPORTED_EXPORTERS: usize = 1024;
const MAX_CLOCK_OFFSET_NS: i64 = 5 * SECOND;
/// Fields that the built-in detectors need, with a name for each and the effect of its absence.
const NEEDED_FIELDS: [(usize, &str, &str); 3] = [
    (field::DESTINATION_ADDRESS, "a destination address", "no flood can be attributed to a victim"),
    (field::PROTOCOL, "an IP protocol", "syn_flood, icmp_flood and reflection cannot fire"),
    (field::FLAGS, "TCP flags", "syn_flood cannot fire"),
];

/// What has been seen from one source address.
#[derive(Default)]
struct ExporterSurvey {
    formats: BTreeSet<&'static str>,
    datagrams: u64,
    records: u64,
    counter_samples: u64,
    /// The lowest and the highest sampling rate.
    sampling: Option<(u32, u32)>,
    max_duration_ns: i64,
    /// The longest times from the end and from the start of a flow to the arrival of its record.
    max_delay_ns: i64,
    max_age_ns: i64,
    has_needed_field: [bool; NEEDED_FIELDS.len()],
    has_tcp: bool,
    has_packet_counts: bool,
    anomalies: AnomalyCounters,
}

pub struct ExportSurveyor {
    collector: FlowCollector,
    exporters: BTreeMap<IpAddr, ExporterSurvey>,
    exports: FlowExports,
}

impl ExportSurveyor {
    pub fn new(settings: &Settings) -> ExportSurveyor {
        let collector = FlowCollector::new(settings.flow_settings.clone(), settings.memory_pool.limit());
        ExportSurveyor { collector, exporters: BTreeMap::new(), exports: FlowExports::default() }
    }

    /// Decodes the frames one at a time, so that each anomaly can be attributed to its source.
    pub fn observe(&mut self, frames: Frames, is_from_flow_socket: bool) {
        for frame in frames.list.iter().filter(|frame| frame.layers & layer::TCP == 0) {
            let mut anomalies = AnomalyCounters::default();
            self.exports.clear();
            let single = Frames { list: std::slice::from_ref(frame), ..frames };
            self.collector.process(&single, is_from_flow_socket, &mut self.exports, &mut anomalies);
            let is_export = self.exports.first_export_row.is_some() || anomalies.by_stream().next().is_some();
            let Some([source, _]) = frame.addresses(frames.buffer).filter(|_| is_export) else { continue };
            if self.exporters.len() < MAX_REPORTED_EXPORTERS || self.exporters.contains_key(&source) {
                let survey = self.exporters.entry(source).or_default();
                survey.anomalies += &anomalies;
                survey.formats.extend(self.collector.profile(source).and_then(|profile| profile.format_name));
                survey.add_datagram(&self.exports, frame.time);
            }
        }
    }

    /// Returns one report for each exporter.
    pub fn reports(&self) -> Vec<DoctorReport> {
        let report = |(&address, survey): (&IpAddr, &ExporterSurvey)| {
            survey.report(address, self.collector.profile(address).unwrap_or_default(), &self.collector.settings)
        };
        self.exporters.iter().map(report).collect()
    }
}

/// Listens on `--flows` sockets, and reports on the exporters that send to them. `name` describes the sockets.
pub fn examine_flow_sockets(
    name: &str,
    mut sockets: Vec<ExtraSocket>,
    settings: &Settings,
    run: &RunContext,
) -> Vec<DoctorReport> {
    let duration = settings.duration_ns.map_or(DEFAULT_DURATION, |ns| Duration::from_nanos(ns as u64));
    let mut surveyor = ExportSurveyor::new(settings);
    let (mut arrived, mut dropped) = (0, 0);
    let started = Instant::now();
    while started.elapsed() < duration
        && !run.handle.is_stop_requested()
        && settings.max_packets.is_none_or(|count| arrived < count)
    {
        wait_readable(sockets.iter().flat_map(|extra| extra.socket.descriptors()), POLL_PERIOD);
        for ExtraSocket { socket, .. } in &mut sockets {
            socket.read(&mut |list, buffer, interfaces| surveyor.observe(Frames { list, buffer, interfaces }, true));
            let counters = socket.take_counters();
            (arrived, dropped) = (arrived + counters.arrived, dropped + counters.dropped);
        }
    }

    let mut report = DoctorReport::default();
    let seconds = started.elapsed().min(duration).as_secs_f64();
    let exporters = plural(surveyor.exporters.len() as u64, "exporter");
    report.heading = format!("{name}: {} from {exporters} in {seconds:.1} s", plural(arrived, "datagram"));
    if arrived == 0 {
        report.add_problem(
            "No exports arrived.",
            "Check the collector's address and port on the routers, and this host's firewall. Listen for longer with --duration.",
        );
    }
    if dropped > 0 {
        report.add_problem(format!("The kernel dropped {}.", plural(dropped, "datagram")), "Use a larger --buffer.");
    }
    [report].into_iter().chain(surveyor.reports()).collect()
}

fn seconds(ns: i64) -> String {
    format!("{:.1} s", ns as f64 / SECOND as f64)
}

impl ExporterSurvey {
    fn add_datagram(&mut self, exports: &FlowExports, arrival_ns: i64) {
        self.datagrams += 1;
        self.records += exports.records.len() as u64;
        self.counter_samples += exports.interface_counters.len() as u64;
        for record in &exports.records {
            let (min, max) = self.sampling.unwrap_or((u32::MAX, 0));
            self.sampling = Some((min.min(record.sampling), max.max(record.sampling)));
            self.has_tcp |= record.protocol().is_none_or(|protocol| protocol == 6);
            self.has_packet_counts |= record.packets > 0;
            self.max_duration_ns = self.max_duration_ns.max(record.end - record.start);
            self.max_delay_ns = self.max_delay_ns.max(arrival_ns - record.end);
            self.max_age_ns = self.max_age_ns.max(arrival_ns - record.start);
        }
        let records: Vec<&FlowRecord> = exports.records.iter().collect();
        let mut column = Column::default();
        for (is_present, (field, ..)) in self.has_needed_field.iter_mut().zip(NEEDED_FIELDS) {
            exports.read_column(field, &records, &mut column);
            *is_present |= (0..records.len()).any(|row| !column.is_null(row));
        }
    }

    fn count(&self, anomaly: Anomaly) -> u64 {
        self.anomalies.by_stream().map(|(_, counters)| counters.count(anomaly)).sum()
    }

    fn report(&self, address: IpAddr, profile: ExporterProfile, settings: &FlowSettings) -> DoctorReport {
        let mut report = DoctorReport::default();
        let formats = if self.formats.is_empty() {
            "no valid export".into()
        } else {
            Vec::from_iter(self.formats.clone()).join(" and ")
        };
        report.heading = format!(
            "exporter {address}: {formats}, {} in {}",
            plural(self.records, "record"),
            plural(self.datagrams, "datagram")
        );
        if self.counter_samples > 0 {
            report.heading += &format!(", {}", plural(self.counter_samples, "counter sample"));
        }
        if self.records > 0 {
            report.heading +=
                &format!("\n  sampling: {}\n  timeouts: {}", self.describe_sampling(), self.describe_timeouts(profile));
        }
        self.check_anomalies(address, profile, &mut report);
        self.check_times(profile, settings, &mut report);
        for (_, (_, name, effect)) in self
            .has_needed_field
            .iter()
            .zip(NEEDED_FIELDS)
            .filter(|&(&has, (field, ..))| !has && self.records > 0 && (field != field::FLAGS || self.has_tcp))
        {
            report.add_note(
                format!("No record has {name}, so {effect}."),
                "Add the field to the exporter's flow record.",
            );
        }
        if self.records > 0 && !self.has_packet_counts {
            report.add_problem(
                "No record has a packet count, so `packets` is 0 and no limit in packets a second can be exceeded.",
                "Add the field to the exporter's flow record.",
            );
        }
        if profile.sends_untimed_records {
            report.add_note(
                "Some records have no times. A live run spreads each of them over one active timeout.",
                "Add the times of the first and the last packet to the exporter's flow record.",
            );
        }
        for (_, description) in [
            (
                profile.keeps_start_time,
                "The exporter repeats the start of the whole flow in each record of a long flow.",
            ),
            (profile.sends_totals, "The exporter sends totals that include the traffic of earlier records."),
            (profile.sends_replies_as_post_counts, "The exporter counts the replies in OUT_BYTES and OUT_PKTS."),
        ]
        .into_iter()
        .filter(|(applies, _)| *applies)
        {
            report.add_note(description, "No action is needed, because wireql allows for this.");
        }
        report
    }

    fn describe_sampling(&self) -> String {
        let unscaled = self.count(Anomaly::UnknownSampling) + self.count(Anomaly::ImplausibleSampling);
        match self.sampling.unwrap_or_default() {
            (_, 1) if unscaled > 0 => "unknown".into(),
            (_, 1) => "none".into(),
            (min, max) if min == max => format!("1 in {}", HumanCount(max.into())),
            (min, max) => format!("from 1 in {} to 1 in {}", HumanCount(min.into()), HumanCount(max.into())),
        }
    }

    fn describe_timeouts(&self, profile: ExporterProfile) -> String {
        let announced = [("active", profile.active_timeout_seconds), ("idle", profile.idle_timeout_seconds)];
        let announced: String =
            announced.iter().filter_map(|(name, timeout)| Some(format!("{name} {} s; ", (*timeout)?))).collect();
        format!(
            "{announced}records cover up to {}, and arrive up to {} after their last packet",
            seconds(self.max_duration_ns),
            seconds(self.max_delay_ns)
        )
    }

    /// Reports each anomaly with the text of a run's warning, whose advice follows a semicolon.
    fn check_anomalies(&self, address: IpAddr, profile: ExporterProfile, report: &mut DoctorReport) {
        for anomaly in Anomaly::ALL.into_iter().filter(|&anomaly| self.count(anomaly) > 0) {
            let Some(effect) = anomaly.explanation().and_then(|text| text.split(';').next()) else { continue };
            let description = format!("{} {effect}.", plural(self.count(anomaly), anomaly.unit()));
            let set_rate = |rate: &str| format!("`--flow-sampling {address}={rate}`");
            let fix = match anomaly {
                Anomaly::NoTemplate => {
                    "Listen for longer with --duration, and make the exporter resend its templates every minute.".into()
                }
                Anomaly::UnknownSampling => format!(
                    "Make the exporter send its sampler options, or use {}, with N = 1 if it does not sample.",
                    set_rate("N")
                ),
                Anomaly::AmbiguousSampling => {
                    format!("Add the sampler id to the exporter's flow record, or use {}.", set_rate("N"))
                }
                Anomaly::ImplausibleSampling => {
                    let stated = profile.implausible_rate.unwrap_or(0);
                    let reversed = (stated as u32).swap_bytes();
                    format!(
                        "The stated rate is {stated}, which is {reversed} with its bytes reversed. If that is the real rate, use {}.",
                        set_rate(&reversed.to_string())
                    )
                }
                Anomaly::NotAllowed => format!("If this is one of your routers, add `--flow-allow {address}`."),
                Anomaly::CountedTwice => "Export only on ingress, or use --flow-dedup.".into(),
                Anomaly::Rescaled => "Make the agent sample less often, or raise its limit on samples.".into(),
                Anomaly::Moved | Anomaly::Shortened => "Set --flow-timeout to the exporter's active timeout.".into(),
                Anomaly::Missed | Anomaly::Incomplete => {
                    "Look for packet loss or a small MTU between the exporter and this host.".into()
                }
                _ => "Check that the sender is an exporter of NetFlow v5, NetFlow v9, IPFIX or sFlow v5.".into(),
            };
            if matches!(anomaly, Anomaly::Shortened | Anomaly::Rescaled) {
                report.add_note(description, fix);
            } else {
                report.add_problem(description, fix);
            }
        }
    }

    fn check_times(&self, profile: ExporterProfile, settings: &FlowSettings, report: &mut DoctorReport) {
        let announced_ns = profile.active_timeout_seconds.map_or(0, |timeout| i64::from(timeout) * SECOND);
        let needed_ns = self.max_age_ns.max(announced_ns);
        if needed_ns > settings.timeout_ns.saturating_add(settings.lateness_ns) {
            report.add_problem(
                format!(
                    "Records arrive up to {} after their first packet, but windows wait only {}, so some traffic is late.",
                    seconds(needed_ns),
                    seconds(settings.timeout_ns)
                ),
                format!("Lower the exporter's active timeout, or use `--flow-timeout {}s`.", (needed_ns + SECOND - MILLISECOND) / SECOND),
            );
        }
        if profile.clock_offset_ns.abs() > MAX_CLOCK_OFFSET_NS {
            let direction = if profile.clock_offset_ns > 0 { "ahead" } else { "behind" };
            report.add_note(
                format!(
                    "The exporter's clock is {} {direction}. wireql corrects the times of its records.",
                    seconds(profile.clock_offset_ns.abs())
                ),
                "Synchronise the exporter's clock with NTP.",
            );
        }
    }
}
