//! The functions that convert a timestamp to a calendar date or a time of day. They always use UTC.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::function::{ScalarFunction, overload};
use super::row_loops::{map_to_string, map_words};
use crate::types::Type::{Integer, String, Timestamp};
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
