//! Timestamps, durations and intervals of event time.
//!
//! Every time is an `i64` of nanoseconds since 1970 in UTC, and every duration is an `i64` of nanoseconds.

pub const MILLISECOND: i64 = 1_000_000;
pub const SECOND: i64 = 1_000_000_000;
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 86_400 * SECOND;

/// The latest time that a packet can have. It is in the year 2106, where the 32-bit seconds of the pcap format end.
///
/// Packet times are clamped to lie between 0 and this time, so the planner can prove that a window expression does not
/// overflow.
pub const MAX_PACKET_TIME: i64 = (1 << 32) * SECOND;

/// The watermark before the first packet.
pub const START: i64 = i64::MIN;

/// The watermark after the last packet. This is also the end of the window that spans the whole input.
pub const END: i64 = i64::MAX;

/// The watermark that announces that the system clock has stepped back, so that event time will restart from an earlier
/// value. It closes every window except the window that spans the whole input.
pub const CLOCK_STEPPED_BACK: i64 = END - 1;

/// The half-open interval of time `from..to`. It is empty if `to` is not after `from`.
///
/// Intervals are stored as JSON, so the serialised names of the fields must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Interval {
    pub from: i64,
    pub to: i64,
}

impl Interval {
    pub const ALWAYS: Interval = Interval { from: START, to: END };

    /// Returns the last nanosecond of the window that ends at `window_end`. This is the event time of the window's
    /// result rows.
    pub fn at_window_end(window_end: i64) -> Self {
        Interval { from: window_end.saturating_sub(1), to: window_end }
    }

    /// Returns the length in nanoseconds, which is 0 for an empty interval.
    pub fn length_ns(self) -> i64 {
        self.to.saturating_sub(self.from).max(0)
    }

    pub fn is_empty(self) -> bool {
        self.to <= self.from
    }

    pub fn overlaps(self, other: Interval) -> bool {
        !self.intersection(other).is_empty()
    }

    /// Returns the times that are in both intervals.
    pub fn intersection(self, other: Interval) -> Interval {
        Interval { from: self.from.max(other.from), to: self.to.min(other.to) }
    }

    /// Returns the interval from the earlier start to the later end, including any gap between the two intervals.
    pub fn hull(self, other: Interval) -> Interval {
        Interval { from: self.from.min(other.from), to: self.to.max(other.to) }
    }
}

/// The units of a duration with their lengths in nanoseconds, from the longest to the shortest.
const UNITS: [(&str, i64); 7] = [
    ("d", DAY),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", MILLISECOND),
    ("us", 1_000),
    ("ns", 1),
];

/// Parses a duration such as `500ms`, `1.5s` or `2h`, and returns it in nanoseconds. Returns `None` if the text is not
/// a duration or the result would overflow.
pub fn parse_duration(text: &str) -> Option<i64> {
    let unit_start = text.find(|character: char| !character.is_ascii_digit() && character != '.')?;
    let (number, unit) = text.split_at(unit_start);
    let &(_, unit_ns) = UNITS.iter().find(|(name, _)| unit.trim_start().eq_ignore_ascii_case(name))?;
    // An integer is multiplied exactly, because a float cannot represent every `i64`.
    if let Ok(integer) = number.parse::<i64>() {
        return integer.checked_mul(unit_ns);
    }
    let ns = (number.parse::<f64>().ok()? * unit_ns as f64).round();
    (ns < i64::MAX as f64).then_some(ns as i64)
}

/// Formats a duration in the longest unit that divides it exactly, such as `2m` or `1500ms`.
pub fn format_duration(ns: i64) -> String {
    match UNITS.iter().find(|(_, unit_ns)| ns != 0 && ns % unit_ns == 0) {
        Some((name, unit_ns)) => format!("{}{name}", ns / unit_ns),
        None => "0s".into(),
    }
}

/// Rounds a duration up to a whole number of seconds. The result is still in nanoseconds.
pub fn round_up_to_seconds(ns: i64) -> i64 {
    ns.saturating_add(SECOND - 1) / SECOND * SECOND
}

pub fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Reads the system's real-time clock. Operators must not call this, because results may depend only on event time.
pub fn wall_clock() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().min(MAX_PACKET_TIME as u128) as i64
}

/// Converts a time to a [`jiff::Timestamp`], which is displayed in RFC 3339 format.
pub fn timestamp(ns: i64) -> jiff::Timestamp {
    // The conversion cannot fail, because jiff's range includes every `i64` of nanoseconds.
    jiff::Timestamp::from_nanosecond(ns.into()).unwrap_or_default()
}

/// Parses an RFC 3339 time, or a local time with its zone, as in `2024-05-01 03:10[Europe/Berlin]`. Any other time
/// without an offset, or a date without a time, is taken to be in UTC.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    let timestamp = match text.parse::<jiff::Timestamp>() {
        Ok(timestamp) => timestamp,
        Err(_) if text.ends_with(']') => text.parse::<jiff::ZonedDateTime>().ok()?.timestamp(),
        Err(_) => jiff::tz::Offset::UTC.to_timestamp(text.parse::<jiff::civil::DateTime>().ok()?).ok()?,
    };
    timestamp.as_nanosecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_parsed_and_formatted() {
        let cases = [("500ms", "500ms"), ("1.5s", "1500ms"), ("120s", "2m"), ("0h", "0s"), ("2 S", "2s")];
        for (text, formatted) in cases {
            assert_eq!(format_duration(parse_duration(text).unwrap()), formatted);
        }
        for invalid in ["", "5", "s", "-1s", "1.2.3s", "5 parsecs", "999999999999d", "99999999999999999999s"] {
            assert_eq!(parse_duration(invalid), None, "{invalid}");
        }
    }
}
