//! The functions of timestamps that read the calendar, which is always UTC's.

use std::io::Write;

use jiff::civil::DateTime;

use super::row_loops::{to_text, words};
use super::{ScalarFunction, scalar};
use crate::types::Type::{Integer, String, Timestamp};
use crate::types::{Column, time};

#[rustfmt::skip]
pub const ALL: &[ScalarFunction] = &[
    scalar(&["year"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.year().into())).doc("year(t)", "The year"),
    scalar(&["month"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.month().into())).doc("month(t)", "1 to 12"),
    scalar(&["day"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.day().into())).doc("day(t)", "1 to 31"),
    scalar(&["hour"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.hour().into())).doc("hour(t)", "0 to 23"),
    scalar(&["minute"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.minute().into())).doc("minute(t)", "0 to 59"),
    scalar(&["second"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.second().into())).doc("second(t)", "0 to 59"),
    scalar(&["dayofweek", "dow"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.weekday() as i64 % 7))
        .doc("dayofweek(t)", "0 for Sunday to 6 for Saturday"),
    scalar(&["dayofyear", "doy"], &[Timestamp], Integer, |a, out| part(a, out, |t| t.day_of_year().into())).doc("dayofyear(t)", "1 to 366"),
    scalar(&["strftime"], &[Timestamp, String], String, strftime).doc("strftime(t, format)", "As text, by a format such as '%Y-%m-%d %H:%M'"),
];

fn part(arguments: &[&Column], out: &mut Column, of: fn(DateTime) -> i64) {
    words(arguments, out, |[ns]| Some(of(jiff::tz::Offset::UTC.to_datetime(time::timestamp(ns)))));
}

fn strftime(arguments: &[&Column], out: &mut Column) {
    to_text(arguments, out, |[ns, format], text| {
        text.write_all(jiff::fmt::strtime::format(format.bytes(), time::timestamp(ns.word()?)).ok()?.as_bytes()).ok()
    });
}
