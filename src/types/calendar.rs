//! Divides time into the hours, days, weeks, months, quarters or years of a time zone.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, ZonedDateTime};

use super::time::{END, HOUR, SECOND, START, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalendarUnit {
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl CalendarUnit {
    /// Stage fingerprints depend on these names. The order is that of the variants.
    pub const NAMES: [(&str, CalendarUnit); 6] = [
        ("hour", CalendarUnit::Hour),
        ("day", CalendarUnit::Day),
        ("week", CalendarUnit::Week),
        ("month", CalendarUnit::Month),
        ("quarter", CalendarUnit::Quarter),
        ("year", CalendarUnit::Year),
    ];
}

/// Consecutive periods whose lengths vary with the month and with daylight saving time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub unit: CalendarUnit,
    pub zone: TimeZone,
}

impl Calendar {
    /// Returns a text such as `month in Europe/Berlin`.
    pub fn name(&self) -> String {
        format!("{} in {}", CalendarUnit::NAMES[self.unit as usize].0, self.zone.iana_name().unwrap_or("UTC"))
    }

    /// Returns the start and the end of the period that contains `time`. A bound that does not fit in 64 bits is
    /// [`START`] or [`END`].
    pub fn period_at(&self, time: i64) -> [i64; 2] {
        let local = timestamp(time).to_zoned_datetime(self.zone.clone());
        let date = local.date();
        let first_of = |month: i8| Date::new(date.year(), month, 1).unwrap_or(date);
        let (first_day, length) = match self.unit {
            CalendarUnit::Hour => {
                let offset_ns = i64::from(local.offset().seconds()) * SECOND;
                let start = time.saturating_sub(time.saturating_add(offset_ns).rem_euclid(HOUR));
                return [start, start.saturating_add(HOUR)];
            }
            CalendarUnit::Day => (date, Span::new().days(1)),
            CalendarUnit::Week => {
                (date.saturating_sub(Span::new().days(date.weekday().to_monday_zero_offset())), Span::new().weeks(1))
            }
            CalendarUnit::Month => (first_of(date.month()), Span::new().months(1)),
            CalendarUnit::Quarter => (first_of((date.month() - 1) / 3 * 3 + 1), Span::new().months(3)),
            CalendarUnit::Year => (first_of(1), Span::new().years(1)),
        };
        let start_of = |day: Date| to_ns(&day.to_zoned_datetime(self.zone.clone()).ok()?);
        [start_of(first_day).unwrap_or(START), start_of(first_day.saturating_add(length)).unwrap_or(END)]
    }
}

/// Converts a time to nanoseconds since 1970, if that number fits in 64 bits.
pub fn to_ns(time: &ZonedDateTime) -> Option<i64> {
    time.timestamp().as_nanosecond().try_into().ok()
}
