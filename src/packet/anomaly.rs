//! Counts the problems with DNS, TLS and HTTP messages and with flow exports, separately for each stream.

use std::ops::AddAssign;

use super::schema::Source;

/// A problem with a message or a flow export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anomaly {
    /// A message or an export datagram is invalid.
    Malformed,
    /// Part of a message or of an export datagram never arrived, or was not captured.
    Incomplete,
    /// A row arrived after its window had closed.
    Late,
    /// An export came from an address that `--flow-allow` does not cover.
    NotAllowed,
    /// A data set of NetFlow v9 or IPFIX refers to a template that is not known.
    NoTemplate,
    /// A template was not stored, because the collector had reached a limit.
    NoRoom,
    /// An exporter's sequence number jumped forward, so datagrams may have been lost.
    Missed,
    /// No sampling rate is known for a flow record, so its counts were not scaled.
    UnknownSampling,
    /// The end time of a flow record was implausible, so the record was moved to its arrival time.
    Moved,
}

impl Anomaly {
    /// Every anomaly, in the order of declaration, as `(anomaly, name, unit, explanation)`.
    ///
    /// The name appears in `--stats` and in the metrics. It is released and must not change. The unit and the
    /// explanation form a warning at the end of a run, as in "3 DNS messages malformed, and skipped".
    #[rustfmt::skip]
    pub const ALL: [(Anomaly, &str, &str, &str); 9] = [
        (Anomaly::Malformed, "malformed", "message",
            "malformed, and skipped"),
        (Anomaly::Incomplete, "incomplete", "message",
            "skipped, as a part was lost or not captured"),
        (Anomaly::Late, "late", "row",
            "late for a query; try a larger --lateness or, for flow records, a larger --flow-timeout"),
        (Anomaly::NotAllowed, "not_allowed", "datagram",
            "ignored, because --flow-allow does not cover the source address"),
        (Anomaly::NoTemplate, "no_template", "data set",
            "skipped, because the exporter's template was not known"),
        (Anomaly::NoRoom, "no_room", "template",
            "not stored, because the limit of 4,096 exporters or 32 MiB of templates was reached"),
        (Anomaly::Missed, "missed", "gap",
            "in an exporter's sequence numbers"),
        (Anomaly::UnknownSampling, "unknown_sampling", "record",
            "taken as not sampled, because no sampling rate was known; set the rate with --flow-sampling"),
        (Anomaly::Moved, "moved", "record",
            "moved to the time of arrival, because the flow ended in the future or longer ago than --flow-timeout"),
    ];
}

/// The counters of one stream.
#[derive(Clone, Default)]
struct StreamCounters {
    rows: u64,
    /// Indexed by `anomaly as usize`.
    anomalies: [u64; Anomaly::ALL.len()],
}

/// The number of rows and of each kind of anomaly, for each source in [`Source::DERIVED`].
///
/// Counts for any other source are ignored.
#[derive(Clone, Default)]
pub struct AnomalyCounters {
    streams: [StreamCounters; Source::DERIVED.len()],
}

impl AnomalyCounters {
    pub fn add(&mut self, source: Source, anomaly: Anomaly, count: u64) {
        if let Some(counters) = self.stream_mut(source) {
            counters.anomalies[anomaly as usize] += count;
        }
    }

    pub fn add_rows(&mut self, source: Source, count: usize) {
        if let Some(counters) = self.stream_mut(source) {
            counters.rows += count as u64;
        }
    }

    /// Yields `(stream name, rows, anomaly counts)` for each stream that has any count above zero. The anomaly counts
    /// are in the order of [`Anomaly::ALL`].
    pub fn by_stream(&self) -> impl Iterator<Item = (&'static str, u64, &[u64])> {
        Source::DERIVED
            .iter()
            .zip(&self.streams)
            .filter(|(_, counters)| counters.rows > 0 || counters.anomalies.iter().any(|&count| count > 0))
            .map(|(source, counters)| (source.stream().name, counters.rows, &counters.anomalies[..]))
    }

    fn stream_mut(&mut self, source: Source) -> Option<&mut StreamCounters> {
        let index = Source::DERIVED.iter().position(|&derived| derived == source)?;
        Some(&mut self.streams[index])
    }
}

impl AddAssign<&AnomalyCounters> for AnomalyCounters {
    fn add_assign(&mut self, other: &AnomalyCounters) {
        for (totals, counters) in self.streams.iter_mut().zip(&other.streams) {
            totals.rows += counters.rows;
            for (total, count) in totals.anomalies.iter_mut().zip(counters.anomalies) {
                *total += count;
            }
        }
    }
}
