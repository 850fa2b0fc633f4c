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
    /// Every anomaly, in the order of declaration.
    pub const ALL: [Anomaly; 9] = [
        Anomaly::Malformed,
        Anomaly::Incomplete,
        Anomaly::Late,
        Anomaly::NotAllowed,
        Anomaly::NoTemplate,
        Anomaly::NoRoom,
        Anomaly::Missed,
        Anomaly::UnknownSampling,
        Anomaly::Moved,
    ];

    /// The name of the anomaly in `--stats` and in the metrics. These names are released and must not change.
    pub fn name(self) -> &'static str {
        match self {
            Anomaly::Malformed => "malformed",
            Anomaly::Incomplete => "incomplete",
            Anomaly::Late => "late",
            Anomaly::NotAllowed => "not_allowed",
            Anomaly::NoTemplate => "no_template",
            Anomaly::NoRoom => "no_room",
            Anomaly::Missed => "missed",
            Anomaly::UnknownSampling => "unknown_sampling",
            Anomaly::Moved => "moved",
        }
    }

    /// The singular noun for the things that this anomaly's counter counts.
    pub fn unit(self) -> &'static str {
        match self {
            Anomaly::Malformed | Anomaly::Incomplete => "message",
            Anomaly::Late => "row",
            Anomaly::NotAllowed => "datagram",
            Anomaly::NoTemplate => "data set",
            Anomaly::NoRoom => "template",
            Anomaly::Missed => "gap",
            Anomaly::UnknownSampling | Anomaly::Moved => "record",
        }
    }

    /// The text that follows the count and the [unit](Self::unit) in the warning at the end of a run, as in
    /// "3 DNS messages malformed, and skipped".
    pub fn explanation(self) -> &'static str {
        match self {
            Anomaly::Malformed => "malformed, and skipped",
            Anomaly::Incomplete => "skipped, as a part was lost or not captured",
            Anomaly::Late => "late for a query; try a larger --lateness or, for flow records, a larger --flow-timeout",
            Anomaly::NotAllowed => "ignored, because --flow-allow does not cover the source address",
            Anomaly::NoTemplate => "skipped, because the exporter's template was not known",
            Anomaly::NoRoom => "not stored, because the limit of 4,096 exporters or 32 MiB of templates was reached",
            Anomaly::Missed => "in an exporter's sequence numbers",
            Anomaly::UnknownSampling => {
                "taken as not sampled, because no sampling rate was known; set the rate with --flow-sampling"
            }
            Anomaly::Moved => {
                "moved to the time of arrival, because the flow ended in the future or longer ago than --flow-timeout"
            }
        }
    }
}

/// The counters of one stream.
#[derive(Clone, Default)]
pub struct StreamCounters {
    /// The number of rows that the stream has produced.
    pub rows: u64,
    /// Indexed by `anomaly as usize`.
    anomalies: [u64; Anomaly::ALL.len()],
}

impl StreamCounters {
    /// The number of times that an anomaly has occurred.
    pub fn count(&self, anomaly: Anomaly) -> u64 {
        self.anomalies[anomaly as usize]
    }

    fn is_zero(&self) -> bool {
        self.rows == 0 && self.anomalies.iter().all(|&count| count == 0)
    }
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

    /// Iterates over the sources and their counters, omitting each source whose counters are all zero.
    pub fn by_stream(&self) -> impl Iterator<Item = (Source, &StreamCounters)> {
        Source::DERIVED.into_iter().zip(&self.streams).filter(|(_, counters)| !counters.is_zero())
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
