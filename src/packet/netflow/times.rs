//! Converts the timestamps in a flow record to times on the local clock.
//!
//! An exporter's clock may be wrong, so its timestamps are interpreted relative to the arrival of the datagram.

use super::element::{Element, ElementValues};
use crate::types::time::{MILLISECOND, SECOND};

const MICROSECOND: i64 = 1000;
/// The number of seconds from the NTP epoch (1900) to the Unix epoch (1970).
const NTP_TO_UNIX_SECONDS: i64 = 2_208_988_800;
/// If the export time differs from the arrival time by more than this, the exporter's timestamps are corrected by the
/// difference. A smaller difference may only be rounding and network delay.
const MAX_UNCORRECTED_SKEW_NS: i64 = 5 * SECOND;
/// A larger timestamp in a record is reduced to this value, which is the year 2109 in milliseconds.
const MAX_TIMESTAMP_VALUE: u64 = 1 << 42;

/// The times of a flow's first and last packets, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub struct FlowTimes {
    pub start: i64,
    pub end: i64,
}

impl FlowTimes {
    /// Calculates the times from the exporter's uptime at the flow's first and last packets.
    ///
    /// For example, if the uptime was 90 s at the last packet and 100 s when the datagram was sent, the flow ended 10 s
    /// before `arrival_ns`. If the uptime at export is unknown, the flow is assumed to have ended on arrival.
    pub fn from_uptime(values: &ElementValues, export_uptime_ms: Option<u32>, arrival_ns: i64) -> FlowTimes {
        // Uptime is a 32-bit count of milliseconds that wraps after 49 days, so differences are taken in 32 bits.
        let elapsed_ns = |from_ms: u64, to_ms: u64| i64::from(to_ms.wrapping_sub(from_ms) as i32) * MILLISECOND;
        let start_ms = values.get(Element::StartUptime);
        let end_ms = values.get(Element::EndUptime).or(start_ms).unwrap_or(export_uptime_ms.unwrap_or(0).into());
        let end = arrival_ns - export_uptime_ms.map_or(0, |export_ms| elapsed_ns(end_ms, export_ms.into()));
        FlowTimes { start: end - elapsed_ns(start_ms.unwrap_or(end_ms), end_ms), end }
    }
}

/// The alternative elements for the time of one end of a flow, most preferred first.
struct TimestampElements {
    milliseconds: Element,
    ntp: Element,
    seconds: Element,
    delta_microseconds: Element,
}

const START_ELEMENTS: TimestampElements = TimestampElements {
    milliseconds: Element::StartMilliseconds,
    ntp: Element::StartNtp,
    seconds: Element::StartSeconds,
    delta_microseconds: Element::StartDeltaMicroseconds,
};

const END_ELEMENTS: TimestampElements = TimestampElements {
    milliseconds: Element::EndMilliseconds,
    ntp: Element::EndNtp,
    seconds: Element::EndSeconds,
    delta_microseconds: Element::EndDeltaMicroseconds,
};

/// The clock readings that are needed to interpret the records in a NetFlow v9 or IPFIX datagram.
pub struct ExportClock {
    /// When the datagram arrived, by the local clock.
    pub arrival_ns: i64,
    /// When the datagram was sent, by the exporter's clock.
    pub export_ns: i64,
    /// The exporter's uptime when the datagram was sent. Only NetFlow v9 has it in the header.
    pub uptime_ms: Option<u32>,
    /// The Unix time at which the exporter started, from an earlier options record.
    pub boot_ms: Option<u64>,
}

impl ExportClock {
    /// The times of a record by the local clock, from whichever time elements the record has.
    pub fn flow_times(&self, values: &ElementValues) -> FlowTimes {
        let skew_ns = self.skew_ns();
        let start = self.absolute_time(values, START_ELEMENTS).map(|time| time.saturating_add(skew_ns));
        let end = self.absolute_time(values, END_ELEMENTS).map(|time| time.saturating_add(skew_ns));
        let duration_ns =
            values.get(Element::DurationMilliseconds).map_or(0, |duration| i64::from(duration as u32) * MILLISECOND);
        match (start, end) {
            (Some(start), Some(end)) => FlowTimes { start, end },
            (Some(start), None) => FlowTimes { start, end: start.saturating_add(duration_ns) },
            (None, Some(end)) => FlowTimes { start: end.saturating_sub(duration_ns), end },
            (None, None) if duration_ns > 0 && values.get(Element::EndUptime).is_none() => {
                FlowTimes { start: self.arrival_ns - duration_ns, end: self.arrival_ns }
            }
            (None, None) => {
                // An IPFIX header has no uptime, so it is calculated from the time at which the exporter started.
                let boot_ms = values.get(Element::BootMilliseconds).or(self.boot_ms);
                let uptime_since =
                    |boot_ms: u64| (((self.arrival_ns - skew_ns) / MILLISECOND) as u64).wrapping_sub(boot_ms) as u32;
                FlowTimes::from_uptime(values, self.uptime_ms.or(boot_ms.map(uptime_since)), self.arrival_ns)
            }
        }
    }

    /// The correction to add to a time on the exporter's clock.
    #[inline]
    fn skew_ns(&self) -> i64 {
        let skew_ns = self.arrival_ns - self.export_ns;
        if skew_ns.abs() > MAX_UNCORRECTED_SKEW_NS { skew_ns } else { 0 }
    }

    /// The time of one end of a flow by the exporter's clock, if the record has any of the given elements.
    #[inline]
    fn absolute_time(&self, values: &ElementValues, elements: TimestampElements) -> Option<i64> {
        let in_nanoseconds = |element, unit_ns: i64| {
            values.get(element).map(|value| (value.min(MAX_TIMESTAMP_VALUE) as i64).saturating_mul(unit_ns))
        };
        in_nanoseconds(elements.milliseconds, MILLISECOND)
            .or_else(|| values.get(elements.ntp).map(|ntp| self.ntp_to_unix_ns(ntp)))
            .or_else(|| in_nanoseconds(elements.seconds, SECOND))
            .or_else(|| in_nanoseconds(elements.delta_microseconds, MICROSECOND).map(|delta| self.export_ns - delta))
    }

    /// Converts an NTP timestamp, which has 32 bits of seconds and a 32-bit binary fraction.
    ///
    /// The seconds wrap in 2036, so the result is the time nearest to the export time (RFC 7011, section 5.2).
    fn ntp_to_unix_ns(&self, ntp: u64) -> i64 {
        let export_seconds = self.export_ns / SECOND;
        let seconds_after_export = ((ntp >> 32) as i64 - NTP_TO_UNIX_SECONDS - export_seconds) as i32;
        let fraction_ns = (((ntp & 0xffff_ffff) * SECOND as u64) >> 32) as i64;
        (export_seconds + i64::from(seconds_after_export)) * SECOND + fraction_ns
    }
}
