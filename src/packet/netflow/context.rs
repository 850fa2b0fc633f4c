//! Receives the records and anomalies that a parser finds in one export datagram, and turns them into flow records.

use std::net::IpAddr;
use std::ops::Range;

use super::counts::{self, Counts};
use super::element::{EGRESS, Element, INGRESS};
use super::exports::{FlowExports, RecordRun};
use super::format::ExportFormat;
use super::record::{FlowRecord, RecordOrigin, StoredFields};
use super::settings::FlowSettings;
use super::state::{Exporter, FlowHistory, FlowKey, ObservationDomain, Sampling, StateBudget};
use super::times::{FlowTimes, has_times};
use super::values::ElementValues;
use crate::packet::anomaly::{Anomaly, StreamCounters};
use crate::types::Quality;
use crate::types::time::{HOUR, MILLISECOND, SECOND};

/// If a flow ends no more than this long after its record arrived, the difference is attributed to rounding. The end is
/// then reduced to the arrival time, and no anomaly is counted.
const MAX_FUTURE_END_NS: i64 = 5 * SECOND;
/// Shorter records are not remembered. A later record of the same flow then covers at most this much time too many.
const MIN_REMEMBERED_DURATION_NS: i64 = SECOND;
const USUAL_ACTIVE_TIMEOUT_NS: i64 = 60 * SECOND;
/// Routers do not allow a longer active timeout than this.
const MAX_ACTIVE_TIMEOUT_NS: i64 = HOUR;
/// The limit on a scaled count. It is more than any link has carried, but leaves room to add counts in an `i64`.
const MAX_COUNT: f64 = (1u64 << 56) as f64;

/// A record whose start time may be that of an earlier record of the same flow.
pub(super) struct LongRecord {
    key: FlowKey,
    /// The record's indexes in [`FlowExports::records`]. A biflow has two.
    indexes: Range<usize>,
}

/// The details of the datagram that is being parsed, and the destinations for the parser's results.
pub(super) struct DatagramContext<'a> {
    pub arrival_ns: i64,
    pub origin: RecordOrigin,
    /// The parser sets the id of the domain when it has read the header.
    pub domain: ObservationDomain,
    /// The sampling rate that the operator configured for this exporter. It overrides any rate in the export.
    pub configured_rate: Option<f64>,
    pub settings: &'a FlowSettings,
    pub exporter: &'a mut Exporter,
    pub budget: &'a mut StateBudget,
    pub history: &'a mut FlowHistory,
    /// These records are looked up in the history at the end of the datagram, so that their cache misses overlap.
    pub long_records: &'a mut Vec<LongRecord>,
    /// The number of exports, including this one, that this datagram shows to be missing or incomplete.
    pub lost_exports: u64,
    /// Whether the datagram is a second copy of the previous one.
    pub is_repeated: bool,
    pub exports: &'a mut FlowExports,
    /// The anomalies of this datagram.
    pub anomalies: StreamCounters,
}

impl DatagramContext<'_> {
    /// Attributes the records to an address other than the datagram's source, as sFlow's agent address requires. If no
    /// sampling rate is configured for the new address, the rate for the source address still applies.
    pub fn set_exporter(&mut self, exporter: IpAddr) {
        self.origin.exporter = exporter;
        self.configured_rate = self.settings.sampling_rate_for(exporter).or(self.configured_rate);
    }

    #[inline]
    pub fn count_anomaly(&mut self, anomaly: Anomaly) {
        self.anomalies.add(anomaly, 1);
    }

    /// Counts an anomaly that caused some of the datagram's records to be lost.
    pub fn count_lost_records(&mut self, anomaly: Anomaly) {
        self.count_anomaly(anomaly);
        self.lost_exports = self.lost_exports.max(1);
    }

    /// Checks the datagram's sequence number. `increment` is the amount by which the next datagram's number should be
    /// higher than this one, if that is known.
    pub fn check_sequence(&mut self, sequence: u32, increment: Option<u32>) {
        self.is_repeated = self.exporter.is_repeated_sequence(self.domain, sequence, increment);
        if let Some(lost_exports) = self.exporter.check_sequence(self.domain, sequence, increment, self.budget) {
            self.count_anomaly(Anomaly::Missed);
            self.lost_exports += lost_exports;
        }
    }

    /// The rate that the operator has configured or, failing that, the rate that the exporter has `reported`.
    #[inline(always)]
    pub fn sampling(&self, reported: Sampling) -> Sampling {
        self.configured_rate.map_or(reported, Sampling::Known)
    }

    /// Adds a flow record to the output or, for a biflow, one record for each direction.
    #[inline(always)]
    pub fn emit_record(&mut self, values: &ElementValues, times: FlowTimes, sampling: Sampling) {
        let is_netflow9 = self.origin.format == ExportFormat::Netflow9;
        if is_netflow9 && counts::has_different_post_counts(values) {
            self.exporter.profile.sends_replies_as_post_counts = true;
        }
        let mut counts = Counts::read(values, is_netflow9 && self.exporter.profile.sends_replies_as_post_counts);
        let mut times = self.correct_times(times);
        let (rate, mut quality) = self.apply_sampling(sampling);
        if counts.needs_history() {
            self.exporter.profile.sends_totals = true;
            let key = self.flow_key(values, times);
            let is_exact = self.history.subtract_earlier_records(
                key,
                &mut counts,
                &mut times,
                counts::is_last_record(values),
                self.assumed_timeout_ns(),
            );
            quality = quality.max(if is_exact { Quality::Exact } else { Quality::Estimated });
        } else if !has_times(values) && counts.values[0] > 1 {
            times.start = self.start_of_untimed_record(times.end);
        } else if times.end - times.start >= MIN_REMEMBERED_DURATION_NS {
            let key = self.flow_key(values, times);
            self.history.prefetch_end(key);
            let first = self.exports.records.len();
            self.long_records.push(LongRecord { key, indexes: first..first + 1 + usize::from(counts.has_replies()) });
        }

        let scale = |count: u64| (count as f64 * rate + 0.5).min(MAX_COUNT) as i64;
        let [packets, bytes, reverse_packets, reverse_bytes] = counts.values;
        // If the record has only one kind of byte count, that count is used for both.
        let frame_bytes = values.get(Element::FrameBytes);
        let ip_bytes = scale(if bytes == 0 { frame_bytes.unwrap_or(0) } else { bytes });
        let whole_rate = rate as u32;
        self.exports.records.push(FlowRecord {
            origin: self.origin,
            start: times.start,
            end: times.end,
            sampling: whole_rate.saturating_add((f64::from(whole_rate) < rate).into()),
            quality,
            packets: scale(packets),
            ip_bytes,
            frame_bytes: frame_bytes.map_or(ip_bytes, scale),
            labels_index: u32::MAX,
            fields: StoredFields::new(values),
        });
        if counts.has_replies()
            && let Some(&forward) = self.exports.records.last()
        {
            let (packets, ip_bytes) = (scale(reverse_packets), scale(reverse_bytes));
            let fields = forward.fields.reversed(values.get(Element::ReverseTcpFlags));
            self.exports.records.push(FlowRecord { packets, ip_bytes, frame_bytes: ip_bytes, fields, ..forward });
        }
    }

    /// The active timeout that the exporter has announced or the operator has set, or else the usual one.
    fn assumed_timeout_ns(&self) -> i64 {
        let announced_ns = self.exporter.profile.active_timeout_seconds.map(|seconds| i64::from(seconds) * SECOND);
        let configured_ns = self.settings.is_timeout_configured.then_some(self.settings.timeout_ns);
        announced_ns.or(configured_ns).unwrap_or(USUAL_ACTIVE_TIMEOUT_NS).max(MILLISECOND)
    }

    /// A record of many packets that has no times covers up to one active timeout. To count it in one instant would raise a
    /// false alarm. On a file, nothing is assumed unless the timeout is known.
    fn start_of_untimed_record(&mut self, end: i64) -> i64 {
        self.exporter.profile.sends_untimed_records = true;
        let is_known = self.settings.is_timeout_configured || self.exporter.profile.active_timeout_seconds.is_some();
        if is_known || self.settings.is_live { (end - self.assumed_timeout_ns() + MILLISECOND).max(0) } else { end }
    }

    /// Returns the factor for a record's counts, and the quality of the scaled counts.
    #[inline(always)]
    fn apply_sampling(&mut self, sampling: Sampling) -> (f64, Quality) {
        match sampling {
            Sampling::Known(rate) => return (rate, if rate > 1.0 { Quality::Estimated } else { Quality::Exact }),
            Sampling::AtLeast(rate) => {
                self.count_anomaly(Anomaly::AmbiguousSampling);
                return (rate, Quality::LowerBound);
            }
            Sampling::Unknown => self.count_anomaly(Anomaly::UnknownSampling),
            // The counts are certainly too low, and the rate is expected soon, so alerts must not clear meanwhile.
            Sampling::UnknownSampler => self.count_lost_records(Anomaly::UnknownSampling),
            Sampling::Implausible(rate) => {
                self.exporter.profile.implausible_rate = Some(rate);
                self.count_anomaly(Anomaly::ImplausibleSampling);
            }
        }
        (1.0, Quality::LowerBound)
    }

    /// Ensures that a flow ends no later than its record arrived, and starts no later than it ends.
    ///
    /// If the end is in the future, or too old to be counted, the timestamps cannot be trusted. The flow is then moved
    /// so that it ends on arrival, and its duration is limited to the flow timeout.
    #[inline(always)]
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
        FlowTimes { start: (end - duration_ns).max(0), end, ..times }
    }

    #[inline(always)]
    fn flow_key(&self, values: &ElementValues, times: FlowTimes) -> FlowKey {
        FlowKey::new(self.origin.exporter, self.domain.id, values, times)
    }

    /// Returns the start of the time that a record's deltas cover.
    ///
    /// Some exporters repeat the time of the flow's very first packet in each record. The deltas then cover only the
    /// time since the flow's previous record or, if that record was not seen, one active timeout.
    #[inline(always)]
    fn start_of_delta(&mut self, key: FlowKey, times: Range<i64>) -> i64 {
        let previous_end = self.history.replace_end(key, times.end);
        let profile = &mut self.exporter.profile;
        if let Some(previous_end) = previous_end.filter(|end| times.contains(end)) {
            let interval_ns = times.end - previous_end;
            // A record that ends only just after another may be a copy from a second observation point.
            if interval_ns >= MIN_REMEMBERED_DURATION_NS || profile.keeps_start_time {
                profile.keeps_start_time = true;
                return (previous_end + MILLISECOND).min(times.end);
            }
        }

        // The default of `--flow-timeout` may be shorter than the real timeout, and to shorten a record wrongly would
        // raise its rate. A record is therefore shortened only with some evidence.
        let duration_ns = times.end - times.start;
        let announced_ns = profile.active_timeout_seconds.map(|seconds| i64::from(seconds) * SECOND);
        let timeout_ns = announced_ns.unwrap_or(self.settings.timeout_ns);
        let has_evidence = announced_ns.is_some()
            || self.settings.is_timeout_configured
            || profile.keeps_start_time
            || duration_ns > MAX_ACTIVE_TIMEOUT_NS + MAX_ACTIVE_TIMEOUT_NS / 10;
        if duration_ns > timeout_ns + timeout_ns / 2 && timeout_ns >= MIN_REMEMBERED_DURATION_NS && has_evidence {
            self.count_anomaly(Anomaly::Shortened);
            return times.end - timeout_ns + MILLISECOND;
        }
        times.start
    }

    /// Completes the records from the index `first` on, once the whole datagram has been parsed.
    pub fn finish_records(&mut self, first: usize) {
        if self.is_repeated {
            self.anomalies.add(Anomaly::Duplicate, self.exports.records.drain(first..).len() as u64);
        }
        let mut long_records = std::mem::take(self.long_records);
        for LongRecord { key, indexes } in long_records.drain(..) {
            // The records of a malformed datagram have been removed.
            let Some(&FlowRecord { start, end, .. }) = self.exports.records.get(indexes.start) else { break };
            let start = self.start_of_delta(key, start..end);
            self.exports.records[indexes].iter_mut().for_each(|record| record.start = start);
        }
        *self.long_records = long_records;
        if self.exports.records[first..].iter().any(|record| record.fields.get(Element::Direction).is_some()) {
            self.find_egress_copies(first);
        }
        if self.settings.reads_interface_labels {
            let FlowExports { records, interface_labels, .. } = &mut *self.exports;
            for record in &mut records[first..] {
                record.labels_index = interface_labels.len() as u32;
                interface_labels.push([Element::IngressInterface, Element::EgressInterface].map(|element| {
                    let index = record.fields.get(element);
                    index
                        .and_then(|index| self.exporter.interfaces.labels(self.origin.exporter, index as u32))
                        .unwrap_or_default()
                }));
            }
        }

        let FlowExports { records, runs, .. } = &mut *self.exports;
        let mut next = first;
        for run in records[first..].chunk_by(|a, b| a.quality == b.quality) {
            runs.push(RecordRun {
                row: self.origin.row,
                records: next..next + run.len(),
                summary: FlowRecord::summarise(run),
            });
            next += run.len();
        }
    }

    /// Counts the egress records whose packets the exporter has also reported on ingress, and removes them if
    /// `--flow-dedup` is set. Those are the records whose input interface has ingress records too.
    fn find_egress_copies(&mut self, first: usize) {
        let input_in = |record: &FlowRecord, direction| {
            let input = record.fields.get(Element::IngressInterface).unwrap_or(0) as u32;
            (record.fields.get(Element::Direction) == Some(direction)).then_some(input)
        };
        let (agent, now_ns) = (self.origin.exporter, self.arrival_ns);
        let interfaces = &mut self.exporter.interfaces;
        for input in self.exports.records[first..].iter().filter_map(|record| input_in(record, INGRESS)) {
            interfaces.record_ingress(agent, input, now_ns, self.budget);
        }
        let timeout_ns = self.settings.timeout_ns;
        let is_copy = |record: &FlowRecord| {
            input_in(record, EGRESS).is_some_and(|input| interfaces.exports_ingress(agent, input, now_ns, timeout_ns))
        };
        let records = &mut self.exports.records;
        if self.settings.removes_egress_copies {
            self.anomalies
                .add(Anomaly::Duplicate, records.extract_if(first.., |record| is_copy(record)).count() as u64);
        } else {
            for record in records[first..].iter_mut().filter(|record| is_copy(record)) {
                self.anomalies.add(Anomaly::CountedTwice, 1);
                record.quality = record.quality.max(Quality::Estimated);
            }
        }
    }
}
