//! The functions that depend on a calendar, on a time zone or on the current time.

use jiff::tz::TimeZone;

use super::call::{CallBinder, Function};
use crate::sql::binder::typing::BindResult;
use crate::sql::parser::{Diagnostic, parse_interval_ns};
use crate::sql::physical::Expr;
use crate::sql::scalar::{ScalarCall, time};
use crate::types::calendar::{Calendar, CalendarUnit};
use crate::types::time::{DAY, HOUR};
use crate::types::{Type, Value, keyword};

pub const FUNCTIONS: &[Function] = &[
    Function {
        names: &["now"],
        usage: "now()",
        doc: "Time at which the query started. A query on a live capture cannot use this function",
        bind: bind_now,
    },
    Function {
        names: &["date_trunc"],
        usage: "date_trunc(unit, t [, zone])",
        doc: "t rounded down to its 'millisecond', 'second', 'minute', 'hour', 'day', 'week', 'month', 'quarter' or 'year'",
        bind: bind_date_trunc,
    },
    Function {
        names: &["add_months"],
        usage: "add_months(t, n [, zone])",
        doc: "t plus n calendar months. A day that the new month lacks becomes its last day",
        bind: |call| {
            let ([time, months], [zone]) = call.arguments_with_optional()?;
            let operands = vec![call.expect_type(time, Type::Timestamp)?, call.expect_type(months, Type::Integer)?];
            call_in_zone(call, time::add_months, operands, zone, Type::Timestamp)
        },
    },
    Function {
        names: &["timezone"],
        usage: "timezone(zone, t), t AT TIME ZONE zone",
        doc: "Local time in a zone such as 'Europe/Berlin', for use with hour(), dayofweek() and strftime()",
        bind: |call| {
            let [zone, time] = call.arguments()?;
            let operands = vec![call.expect_type(time, Type::Timestamp)?];
            call_in_zone(call, time::to_local, operands, Some(zone), Type::Timestamp)
        },
    },
];

fn bind_now(call: &mut CallBinder) -> BindResult {
    let [] = call.arguments()?;
    match call.binder.scope.globals.now {
        Some(now) => Ok(Expr::constant(Value::from_word(Type::Timestamp, Some(now)))),
        None => Err(Diagnostic::new(call.span, "now() is a constant, so it would soon be wrong on a live capture")
            .with_help("use `timestamp` for the time of a packet, or window_end() for the time of a group")),
    }
}

/// Looks up the time zone that a constant names. The default is UTC.
fn expect_zone(call: &CallBinder, zone: Option<&Expr>) -> Result<TimeZone, Diagnostic> {
    let Some(zone) = zone else { return Ok(TimeZone::UTC) };
    let name = call.expect_string(zone)?;
    TimeZone::get(&name).map_err(|_| {
        let known: Vec<String> = jiff::tz::db().available().map(|known| known.to_string()).collect();
        Diagnostic::new(call.span, format!("no time zone is named {}", Value::string(&name)))
            .with_help("use a name from the tz database, such as 'Europe/Berlin' or 'UTC'")
            .with_suggestion(&name, known.iter().map(String::as_str))
    })
}

/// The zone stays among the operands, because calls are compared by their name and operands.
fn call_in_zone(
    call: &CallBinder,
    function: fn(TimeZone) -> ScalarCall,
    mut operands: Vec<Expr>,
    zone: Option<Expr>,
    result_type: Type,
) -> BindResult {
    let function = function(expect_zone(call, zone.as_ref())?);
    operands.extend(zone);
    Ok(Expr::call(function, operands, result_type))
}

fn bind_date_trunc(call: &mut CallBinder) -> BindResult {
    let ([unit, time], [zone]) = call.arguments_with_optional()?;
    let unit = call.expect_string(&unit)?;
    let time = call.expect_type(time, Type::Timestamp)?;
    let zone = expect_zone(call, zone.as_ref())?;
    let is_utc = zone.iana_name() == Some("UTC");
    match (parse_interval_ns(&format!("1{unit}")), keyword::find(&unit, &CalendarUnit::NAMES)) {
        (Some(unit_ns), _) if is_utc || unit_ns < HOUR => Ok(time.floor_to_ns(unit_ns)),
        // A week starts on Monday, and the Unix epoch was a Thursday, three days into a week.
        (_, Some(CalendarUnit::Week)) if is_utc => Ok(time.plus_ns(3 * DAY).floor_to_ns(7 * DAY).plus_ns(-3 * DAY)),
        (_, Some(unit)) => Ok(Expr::call(time::period_start(Calendar { unit, zone }), vec![time], Type::Timestamp)),
        _ => Err(call.usage_error().with_help(
            "the units are 'millisecond', 'second', 'minute', 'hour', 'day', 'week', 'month', 'quarter' and 'year'",
        )),
    }
}
