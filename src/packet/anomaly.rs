//! What can go wrong with the messages in packets, counted by stream.

use std::ops::AddAssign;

use super::schema::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anomaly {
    Malformed,
    /// The rest of it never came, or was not captured.
    Incomplete,
    Late,
    NotAllowed,
    NoTemplate,
    NoRoom,
    /// A gap in an exporter's numbers.
    Missed,
    UnknownSampling,
    Moved,
}

impl Anomaly {
    /// Each with its name, and what it counts and why in words.
    #[rustfmt::skip]
    pub const ALL: [(Anomaly, &str, &str, &str); 9] = [
        (Anomaly::Malformed, "malformed", "message", "malformed, and skipped"),
        (Anomaly::Incomplete, "incomplete", "message", "skipped, as a part was lost or not captured"),
        (Anomaly::Late, "late", "row", "late for a query; see --lateness, and for flows --flow-timeout"),
        (Anomaly::NotAllowed, "not_allowed", "datagram", "from outside --flow-allow"),
        (Anomaly::NoTemplate, "no_template", "set", "skipped for want of a template"),
        (Anomaly::NoRoom, "no_room", "template", "refused, beyond the limit of 4,096 exporters or 32 MiB of templates"),
        (Anomaly::Missed, "missed", "gap", "in an exporter's sequence numbers"),
        (Anomaly::UnknownSampling, "unknown_sampling", "record", "taken as not sampled, for want of a rate; --flow-sampling sets one"),
        (Anomaly::Moved, "moved", "record", "moved to the time of arrival, from the future or from before --flow-timeout"),
    ];
}

/// For each of [`Source::DERIVED`], its rows, and then each kind of mishap.
#[derive(Clone, Default)]
pub struct AnomalyCounters([[u64; 1 + Anomaly::ALL.len()]; Source::DERIVED.len()]);

impl AnomalyCounters {
    fn of(&mut self, source: Source, at: usize, count: u64) {
        self.0.iter_mut().zip(Source::DERIVED).filter(|(_, own)| *own == source).for_each(|(own, _)| own[at] += count);
    }

    pub fn add(&mut self, source: Source, mishap: Anomaly, count: u64) {
        self.of(source, 1 + mishap as usize, count);
    }

    pub fn add_rows(&mut self, source: Source, count: usize) {
        self.of(source, 0, count as u64);
    }

    /// The streams that have had anything, each with its rows and its mishaps.
    pub fn by_stream(&self) -> impl Iterator<Item = (&'static str, u64, &[u64])> {
        let used = Source::DERIVED.iter().zip(&self.0).filter(|(_, counts)| counts.iter().any(|&count| count > 0));
        used.map(|(source, counts)| (source.stream().name, counts[0], &counts[1..]))
    }
}

impl AddAssign<&AnomalyCounters> for AnomalyCounters {
    fn add_assign(&mut self, other: &AnomalyCounters) {
        self.0.as_flattened_mut().iter_mut().zip(other.0.as_flattened()).for_each(|(own, count)| *own += count);
    }
}
