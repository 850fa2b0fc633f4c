//! The functions that convert a timestamp to a calendar date or a time of day. They use UTC, unless they take a zone.

use std::cell::Cell;

use jiff::Span;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::function::{ScalarCall, ScalarFunction, overload};
use super::row_loops::{map_to_string, map_words};
use crate::types::Type::{Integer, String, Timestamp};
use crate::types::calendar::{self, Calendar};
use crate::types::{Column, time};

pub const FUNCTIONS: &[ScalarFunction] = &[
    overload(&["year"], &[Timestamp], Integer, |args, out| date_part(args, out, |t| t.year().into()))
        .with_doc("year(t)", "Year of t, in UTC"),
    overload(&["month"], &[Timestamp], Integer, |args, out| date_part(args, out, |t| t.month().into()))
        .with_doc("month(t)", "Month of the year in UTC, from 1 to 12"),
    overload(&["day"], &[Timestamp], Integer, |args, out| date_part(args, out, |t| t.day().into()))
        .with_doc("day(t)", "Day of the month in UTC, from 1 to 31"),
    overload(&["hour"], &[Timestamp], Integer, |args, out| date_part(args, out, |t| t.hour().into()))
        .with_doc("hour(t)", "Hour of the day in UTC, from 0 to 23"),
    overload(&["minute"], &[Timestamp], Integer, |args, out| date_part(args, out, |t| t.minute().into()))
        .with_doc("minute(t)", "Minute of the hour, from 0 to 59"),
    overload(&["second"], &[Timestamp], Integer, |args, out| date_part(args, out, |t| t.second().into()))
        .with_doc("second(t)", "Second of the minute, from 0 to 59"),
    overload(&["dayofweek", "dow"], &[Timestamp], Integer, |args, out| {
        date_part(args, out, |t| t.weekday().to_sunday_zero_offset().into())
    })
    .with_doc("dayofweek(t)", "Day of the week in UTC, from 0 (Sunday) to 6 (Saturday)"),
    overload(&["dayofyear", "doy"], &[Timestamp], Integer, |args, out| {
        date_part(args, out, |t| t.day_of_year().into())
    })
    .with_doc("dayofyear(t)", "Day of the year in UTC, from 1 to 366"),
    overload(&["strftime"], &[Timestamp, String], String, strftime)
        .with_doc("strftime(t, format)", "t in UTC as a string, using a format such as '%Y-%m-%d %H:%M'"),
];

/// Converts each timestamp to a date and time, and returns the part that `extract` selects.
fn date_part(args: &[&Column], out: &mut Column, extract: fn(DateTime) -> i64) {
    map_words(args, out, |[time_ns]| Some(extract(Offset::UTC.to_datetime(time::timestamp(time_ns)))));
}

/// The kernel of `strftime`. An invalid format returns NULL.
fn strftime(args: &[&Column], out: &mut Column) {
    map_to_string(args, out, |[time_ns, format], buffer| {
        let formatted = jiff::fmt::strtime::format(format.as_bytes(), time::timestamp(time_ns.as_word()?)).ok()?;
        buffer.extend(formatted.as_bytes());
        Some(())
    });
}

/// A call that rounds a timestamp down to the start of its period.
pub fn period_start(calendar: Calendar) -> ScalarCall {
    let mut call = period_bound("start", calendar.clone(), 0);
    call.calendar = Some(calendar);
    call
}

/// A call that returns the end of a timestamp's period.
pub fn period_end(calendar: Calendar) -> ScalarCall {
    period_bound("end", calendar, 1)
}

fn period_bound(name: &str, calendar: Calendar, bound: usize) -> ScalarCall {
    ScalarCall::new(&format!("{name} of {}", calendar.name()), move |args, out| {
        // Finding a period is slow, and consecutive rows are nearly always in the same period.
        let period = Cell::new([0; 2]);
        map_words(args, out, |[time_ns]| {
            let [start, end] = period.get();
            if !(start..end).contains(&time_ns) {
                period.set(calendar.period_at(time_ns));
            }
            Some(period.get()[bound])
        });
    })
}

/// Implements `add_months(t, n, zone)`.
pub fn add_months(zone: TimeZone) -> ScalarCall {
    ScalarCall::new("add_months", move |args, out| {
        map_words(&args[..2], out, |[time_ns, months]| {
            let local = time::timestamp(time_ns).to_zoned_datetime(zone.clone());
            calendar::to_ns(&local.checked_add(Span::new().try_months(months).ok()?).ok()?)
        });
    })
}

/// Implements `timezone(zone, t)`. The result shows the zone's local time when it is read as UTC.
pub fn to_local(zone: TimeZone) -> ScalarCall {
    ScalarCall::new("timezone", move |args, out| {
        map_words(&args[..1], out, |[time_ns]| {
            time_ns.checked_add(i64::from(zone.to_offset(time::timestamp(time_ns)).seconds()) * time::SECOND)
        });
    })
}
