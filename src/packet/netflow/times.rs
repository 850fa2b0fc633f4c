//! Converts the timestamps in a flow record to times on the local clock.
//!
//! An exporter's clock may be wrong, so its timestamps are interpreted relative to the arrival of the datagram.

use super::element::Element;
use super::values::{ElementValues, SlotSet, slot_set};
use crate::types::time::{MILLISECOND, SECOND};

const MICROSECOND: i64 = 1000;
/// The number of seconds from the NTP epoch (1900) to the Unix epoch (1970).
const NTP_TO_UNIX_SECONDS: i64 = 2_208_988_800;
/// If the export time differs from the arrival time by more than this, the exporter's timestamps are corrected by the
/// difference. A smaller difference may only be rounding and network delay.
const MAX_UNCORRECTED_SKEW_NS: i64 = 5 * SECOND;
/// A larger timestamp in a record is reduced to this value, which is the year 2109 in milliseconds.
const MAX_TIMESTAMP_VALUE: u64 = 1 << 42;
/// A flow that seems to start up to this long after its end has no duration. It has not lasted for 49 days.
const MAX_NEGATIVE_DURATION_MS: u32 = 86_400_000;

/// The elements that give times other than by the exporter's uptime.
const CLOCK_ELEMENTS: SlotSet = slot_set(&[
    Element::StartMilliseconds,
    Element::EndMilliseconds,
    Element::StartNtp,
    Element::EndNtp,
    Element::StartSeconds,
    Element::EndSeconds,
    Element::StartDeltaMicroseconds,
    Element::EndDeltaMicroseconds,
    Element::DurationMilliseconds,
]);

/// Whether a record says anything about the times of its packets.
#[inline(always)]
pub fn has_times(values: &ElementValues) -> bool {
    values.has_any(const { CLOCK_ELEMENTS | slot_set(&[Element::StartUptime, Element::EndUptime]) })
}

/// The times of a flow's first and last packets, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub struct FlowTimes {
    pub start: i64,
    pub end: i64,
    /// The start as the exporter gave it. Unlike `start`, it does not depend on the arrival time of the record.
    pub stated_start: Option<i64>,
}

impl FlowTimes {
    pub fn instant(time: i64) -> FlowTimes {
        FlowTimes { start: time, end: time, stated_start: None }
    }

    /// Calculates the times from the exporter's uptime at the flow's first and last packets.
    ///
    /// For example, if the uptime was 90 s at the last packet and 100 s when the datagram was sent, the flow ended 10 s
    /// before `arrival_ns`. If the uptime at export is unknown, the flow is assumed to have ended on arrival.
    #[inline(always)]
    pub fn from_uptime(values: &ElementValues, export_uptime_ms: Option<u32>, arrival_ns: i64) -> FlowTimes {
        // Uptime is a 32-bit count of milliseconds that wraps after 49 days, so differences are taken in 32 bits.
        let elapsed_ns = |from_ms: u64, to_ms: u64| i64::from(to_ms.wrapping_sub(from_ms) as i32) * MILLISECOND;
        let start_ms = values.get(Element::StartUptime);
        let end_ms = values.get(Element::EndUptime).or(start_ms).unwrap_or(export_uptime_ms.unwrap_or(0).into());
        let end = arrival_ns - export_uptime_ms.map_or(0, |export_ms| elapsed_ns(end_ms, export_ms.into()));
        let duration_ms = end_ms.wrapping_sub(start_ms.unwrap_or(end_ms)) as u32;
        let duration_ms = if duration_ms > u32::MAX - MAX_NEGATIVE_DURATION_MS { 0 } else { duration_ms };
        FlowTimes { start: end - i64::from(duration_ms) * MILLISECOND, end, stated_start: start_ms.map(|ms| ms as i64) }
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
    #[inline(always)]
    pub fn flow_times(&self, values: &ElementValues) -> FlowTimes {
        if values.has_any(CLOCK_ELEMENTS)
            && let Some(times) = self.times_by_clock(values)
        {
            return times;
        }
        // An IPFIX header has no uptime, so it is calculated from the time at which the exporter started.
        let uptime_ms = self.uptime_ms.or_else(|| {
            let boot_ms = values.get(Element::BootMilliseconds).or(self.boot_ms)?;
            Some((((self.arrival_ns - self.skew_ns()) / MILLISECOND) as u64).wrapping_sub(boot_ms) as u32)
        });
        FlowTimes::from_uptime(values, uptime_ms, self.arrival_ns)
    }

    #[inline(always)]
    fn times_by_clock(&self, values: &ElementValues) -> Option<FlowTimes> {
        let duration_ns = values.get(Element::DurationMilliseconds).map(|ms| i64::from(ms as u32) * MILLISECOND);
        let stated_end = self.absolute_time(values, END_ELEMENTS);
        let stated_start =
            self.absolute_time(values, START_ELEMENTS).or_else(|| Some(stated_end?.saturating_sub(duration_ns?)));
        let Some(end) = stated_end.or_else(|| Some(stated_start?.saturating_add(duration_ns.unwrap_or(0)))) else {
            let duration_ns = duration_ns.filter(|&ns| ns > 0 && values.get(Element::EndUptime).is_none())?;
            return Some(FlowTimes { start: self.arrival_ns - duration_ns, ..FlowTimes::instant(self.arrival_ns) });
        };
        let skew_ns = self.skew_ns();
        let start = stated_start.unwrap_or(end).saturating_add(skew_ns);
        Some(FlowTimes { start, end: end.saturating_add(skew_ns), stated_start })
    }

    /// The correction to add to a time on the exporter's clock.
    #[inline]
    fn skew_ns(&self) -> i64 {
        let skew_ns = self.arrival_ns - self.export_ns;
        if skew_ns.abs() > MAX_UNCORRECTED_SKEW_NS { skew_ns } else { 0 }
    }

    /// The time of one end of a flow by the exporter's clock, if the record has any of the given elements.
    #[inline(always)]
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
