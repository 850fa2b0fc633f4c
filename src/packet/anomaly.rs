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
    /// Several of an exporter's sampling rates could apply to a flow record, so the lowest was used.
    AmbiguousSampling,
    /// The sampling rate of a flow record was too high to be real, so the record's counts were not scaled.
    ImplausibleSampling,
    /// An sFlow agent has lost samples, so a later sample was scaled by more than the stated rate.
    Rescaled,
    /// A flow record seemed to cover much more than the active timeout, so its start was moved forward.
    Shortened,
    /// An egress record repeats packets that were also exported on ingress, and was kept.
    CountedTwice,
    /// Such a record was removed by `--flow-dedup`, or a record was in a second copy of its datagram.
    Duplicate,
}

impl Anomaly {
    /// Every anomaly, in the order of declaration.
    pub const ALL: [Anomaly; 15] = [
        Anomaly::Malformed,
        Anomaly::Incomplete,
        Anomaly::Late,
        Anomaly::NotAllowed,
        Anomaly::NoTemplate,
        Anomaly::NoRoom,
        Anomaly::Missed,
        Anomaly::UnknownSampling,
        Anomaly::Moved,
        Anomaly::AmbiguousSampling,
        Anomaly::ImplausibleSampling,
        Anomaly::Rescaled,
        Anomaly::Shortened,
        Anomaly::CountedTwice,
        Anomaly::Duplicate,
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
            Anomaly::AmbiguousSampling => "ambiguous_sampling",
            Anomaly::ImplausibleSampling => "implausible_sampling",
            Anomaly::Rescaled => "rescaled",
            Anomaly::Shortened => "shortened",
            Anomaly::CountedTwice => "counted_twice",
            Anomaly::Duplicate => "duplicate",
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
            Anomaly::Rescaled => "sample",
            Anomaly::UnknownSampling
            | Anomaly::Moved
            | Anomaly::AmbiguousSampling
            | Anomaly::ImplausibleSampling
            | Anomaly::Shortened
            | Anomaly::CountedTwice
            | Anomaly::Duplicate => "record",
        }
    }

    /// The text that follows the count and the [unit](Self::unit) in the warning at the end of a run, as in
    /// "3 DNS messages malformed, and skipped". An anomaly that the operator has asked for has no warning.
    pub fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Anomaly::Malformed => "malformed, and skipped",
            Anomaly::Incomplete => "skipped, as a part was lost or not captured",
            Anomaly::Late => "late for a query; try a larger --lateness or, for flow records, a larger --flow-timeout",
            Anomaly::NotAllowed => "ignored, because --flow-allow does not cover the source address",
            Anomaly::NoTemplate => "skipped, because the exporter's template was not known",
            Anomaly::NoRoom => "not stored, because the limit of 4,096 exporters or 32 MiB of templates was reached",
            Anomaly::Missed => "in an exporter's sequence numbers",
            Anomaly::UnknownSampling => {
                "taken as not sampled, because no sampling rate was known; set the rate with --flow-sampling, to 1 if \
                 the exporter does not sample"
            }
            Anomaly::Moved => {
                "moved to the time of arrival, because the flow ended in the future or longer ago than --flow-timeout"
            }
            Anomaly::AmbiguousSampling => {
                "scaled by the lowest of several sampling rates that could apply; export the sampler id in each record, \
                 or set the rate with --flow-sampling"
            }
            Anomaly::ImplausibleSampling => {
                "not scaled, because the exporter's sampling rate is too high to be real; set the rate with --flow-sampling"
            }
            Anomaly::Rescaled => "scaled up to stand for samples that the sFlow agent lost; the agent is overloaded",
            Anomaly::Shortened => {
                "spread over one active timeout, because the exporter gave the start of the whole flow; check that \
                 --flow-timeout is the exporter's active timeout"
            }
            Anomaly::CountedTwice => {
                "exported on egress for packets that were also exported on ingress; --flow-dedup counts them once"
            }
            Anomaly::Duplicate => return None,
        })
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

    #[inline]
    pub fn add(&mut self, anomaly: Anomaly, count: u64) {
        self.anomalies[anomaly as usize] += count;
    }

    /// Iterates over the anomalies that have occurred, with their counts.
    pub fn non_zero(&self) -> impl Iterator<Item = (Anomaly, u64)> {
        Anomaly::ALL.into_iter().zip(self.anomalies).filter(|&(_, count)| count > 0)
    }

    fn is_zero(&self) -> bool {
        self.rows == 0 && self.anomalies.iter().all(|&count| count == 0)
    }
}

/// The number of rows and of each kind of anomaly, for each source that has had any.
#[derive(Clone, Default)]
pub struct AnomalyCounters {
    streams: Vec<(Source, StreamCounters)>,
}

impl AnomalyCounters {
    pub fn add(&mut self, source: Source, anomaly: Anomaly, count: u64) {
        self.stream_mut(source).add(anomaly, count);
    }

    pub fn add_rows(&mut self, source: Source, count: usize) {
        self.stream_mut(source).rows += count as u64;
    }

    /// Iterates over the sources and their counters, omitting each source whose counters are all zero.
    pub fn by_stream(&self) -> impl Iterator<Item = (Source, &StreamCounters)> {
        self.streams.iter().map(|(source, counters)| (*source, counters)).filter(|(_, counters)| !counters.is_zero())
    }

    fn stream_mut(&mut self, source: Source) -> &mut StreamCounters {
        let index = self.streams.iter().position(|(known, _)| *known == source).unwrap_or_else(|| {
            self.streams.push((source, StreamCounters::default()));
            self.streams.len() - 1
        });
        &mut self.streams[index].1
    }
}

impl AddAssign<&AnomalyCounters> for AnomalyCounters {
    fn add_assign(&mut self, other: &AnomalyCounters) {
        for (source, counters) in &other.streams {
            let totals = self.stream_mut(*source);
            totals.rows += counters.rows;
            for (total, count) in totals.anomalies.iter_mut().zip(counters.anomalies) {
                *total += count;
            }
        }
    }
}
