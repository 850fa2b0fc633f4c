//! Event time: nanoseconds since 1970, and durations.

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1_000_000_000;
pub const DAY: i64 = 86_400 * SECOND;

/// Packet times are clamped to `0..=LATEST` (the year 2106, where pcap's own clock ends), which
/// lets the planner prove that a window expression cannot overflow.
pub const LATEST: i64 = (1 << 32) * SECOND;

/// The watermark before any packet.
pub const START: i64 = i64::MIN;

/// The watermark after the last packet, and the end of the window that is the whole input.
pub const END: i64 = i64::MAX;

/// The times `from..to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Interval {
    pub from: i64,
    pub to: i64,
}

impl Interval {
    pub const ALWAYS: Interval = Interval { from: START, to: END };

    pub fn within(self, other: Interval) -> Interval {
        Interval { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    /// The last instant of the window that ends at `end`, which is when its rows come to be.
    pub fn closing(end: i64) -> Self {
        Interval { from: end.saturating_sub(1), to: end }
    }
}

const UNITS: [(&str, i64); 7] = [
    ("d", DAY),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", MILLISECOND),
    ("us", 1_000),
    ("ns", 1),
];

/// Reads `500ms`, `1.5s` or `2h` as nanoseconds.
pub fn parse_duration(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let scale = UNITS.iter().find(|(name, _)| unit.trim_start().eq_ignore_ascii_case(name))?.1;
    if let Ok(whole) = number.parse::<i64>() {
        return whole.checked_mul(scale);
    }
    let ns = (number.parse::<f64>().ok()? * scale as f64).round();
    (ns < i64::MAX as f64).then_some(ns as i64)
}

/// Writes a duration in the largest unit that keeps it whole.
pub fn format_duration(ns: i64) -> String {
    let whole = UNITS.iter().find(|(_, scale)| ns != 0 && ns % scale == 0);
    whole.map_or_else(|| "0s".into(), |(unit, scale)| format!("{}{unit}", ns / scale))
}

/// Rounds a duration up to whole seconds.
pub fn whole_seconds_over(ns: i64) -> i64 {
    ns.saturating_add(SECOND - 1) / SECOND * SECOND
}

/// The system's real-time clock. No operator may read it.
pub fn wall_clock() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().min(LATEST as u128) as i64
}

pub fn timestamp(ns: i64) -> jiff::Timestamp {
    // Every i64 of nanoseconds is within jiff's range.
    jiff::Timestamp::from_nanosecond(ns.into()).unwrap_or_default()
}

/// Reads an RFC 3339 time. One with no zone, or a bare date, is in UTC.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse::<jiff::civil::DateTime>().ok()?).ok();
    text.parse::<jiff::Timestamp>().ok().or_else(in_utc)?.as_nanosecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_write() {
        for (text, shown) in [("500ms", "500ms"), ("1.5s", "1500ms"), ("120s", "2m"), ("0h", "0s"), ("2 S", "2s")] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), shown);
        }
        for wrong in ["", "5", "s", "-1s", "1.2.3s", "5 parsecs", "999999999999d", "99999999999999999999s"] {
            assert_eq!(parse_duration(wrong), None, "{wrong}");
        }
    }
}
