//! Receives the records and anomalies that a parser finds in one export datagram.

use std::net::IpAddr;

use super::element::{Element, ElementValues};
use super::record::{FlowRecord, RecordOrigin};
use super::settings::FlowSettings;
use super::times::FlowTimes;
use crate::packet::anomaly::{Anomaly, AnomalyCounters};
use crate::packet::schema::Source;
use crate::types::time::SECOND;

/// If a flow ends no more than this long after its record arrived, the difference is attributed to rounding. The end is
/// then reduced to the arrival time, and no anomaly is counted.
const MAX_FUTURE_END_NS: i64 = 5 * SECOND;

/// The flow exports found in one batch of frames.
#[derive(Default)]
pub struct FlowExports {
    /// The records, in the order of the frames that carried them.
    pub records: Vec<FlowRecord>,
    /// The index of the first frame that was a valid export, even if it contained no flow records.
    pub first_export_row: Option<u32>,
    pub undercounted: Vec<UndercountedExport>,
}

/// An export whose records could not all be read or scaled, or that shows that earlier exports are missing.
pub struct UndercountedExport {
    /// The index of the frame.
    pub row: u32,
    /// The verdict of the exporter's [`LossMeter`](crate::types::LossMeter).
    pub is_minor_loss: bool,
}

/// The details of the datagram that is being parsed, and the destinations for the parser's results.
pub(super) struct DatagramContext<'a> {
    pub arrival_ns: i64,
    /// The UDP port from which the datagram was sent.
    pub source_port: u16,
    pub origin: RecordOrigin,
    /// The sampling rate that the operator configured for this exporter. It overrides any rate in the export.
    pub configured_rate: Option<f64>,
    pub settings: &'a FlowSettings,
    /// The memory that the templates of all exporters use.
    pub total_template_bytes: &'a mut usize,
    /// The memory that those templates may use.
    pub max_template_bytes: usize,
    /// The number of exports, including this one, that this datagram shows to be missing or incomplete.
    pub lost_exports: u64,
    pub exports: &'a mut FlowExports,
    pub anomalies: &'a mut AnomalyCounters,
}

impl DatagramContext<'_> {
    /// Attributes the records to an address other than the datagram's source, as sFlow's agent address requires. If no
    /// sampling rate is configured for the new address, the rate for the source address still applies.
    pub fn set_exporter(&mut self, exporter: IpAddr) {
        self.origin.exporter = exporter;
        self.configured_rate = self.settings.sampling_rate_for(exporter).or(self.configured_rate);
    }

    pub fn count_anomaly(&mut self, anomaly: Anomaly) {
        self.anomalies.add(Source::Flows, anomaly, 1);
    }

    /// Counts an anomaly that caused some of the datagram's records to be lost.
    pub fn count_lost_records(&mut self, anomaly: Anomaly) {
        self.count_anomaly(anomaly);
        self.mark_undercounted();
    }

    /// Adds a flow record to the output or, for a biflow, one record for each direction.
    ///
    /// `reported_rate` is the sampling rate according to the exporter, if it is known.
    pub fn emit_record(&mut self, values: &ElementValues, times: FlowTimes, reported_rate: Option<f64>) {
        let times = self.correct_times(times);
        let rate = self.configured_rate.or(reported_rate);
        if rate.is_none() {
            self.count_anomaly(Anomaly::UnknownSampling);
            // A record that names a sampler is certainly a sample, so its unscaled counts are too low.
            if values.get(Element::SamplerId).is_some_and(|id| id > 0) {
                self.mark_undercounted();
            }
        }
        let rate = rate.unwrap_or(1.0);
        self.exports.records.push(FlowRecord::new(self.origin, times, values, rate));
        if let Some(reverse) = values.reverse_direction() {
            self.exports.records.push(FlowRecord::new(self.origin, times, &reverse, rate));
        }
    }

    /// Ensures that a flow ends no later than its record arrived, and starts no later than it ends.
    ///
    /// If the end is in the future, or too old to be counted, the timestamps cannot be trusted. The flow is then moved
    /// so that it ends on arrival, and its duration is limited to the flow timeout.
    #[inline]
    fn correct_times(&mut self, times: FlowTimes) -> FlowTimes {
        let mut duration_ns = times.end.saturating_sub(times.start).max(0);
        let mut end = times.end.min(self.arrival_ns);

        let age_ns = self.arrival_ns.saturating_sub(times.end);
        let max_age_ns = self.settings.timeout_ns.saturating_add(self.settings.lateness_ns);
        if age_ns < -MAX_FUTURE_END_NS || age_ns > max_age_ns || times.end < 0 {
            duration_ns = duration_ns.min(self.settings.timeout_ns);
            end = self.arrival_ns;
            self.count_anomaly(Anomaly::Moved);
        }
        FlowTimes { start: (end - duration_ns).max(0), end }
    }

    fn mark_undercounted(&mut self) {
        self.lost_exports = self.lost_exports.max(1);
    }
}
