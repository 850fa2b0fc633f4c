//! The functions of one row that take any type, or are made from a constant.

use regex::bytes::Regex;

use super::call::CallBinder;
use super::{Function, function};
use crate::sql::binder::expression::Bound;
use crate::sql::binder::typing;
use crate::sql::lookup::GeoIpField;
use crate::sql::parser::{Diagnostic, Span, interval};
use crate::sql::physical::{Expr, Op};
use crate::sql::scalar;
use crate::sql::scalar::{SCALARS, conditional, pattern};
use crate::types::Type;
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{DAY, MILLISECOND, SECOND};

#[rustfmt::skip]
pub const ANY_TYPE: &[Function] = &[
    function(&["coalesce", "ifnull"], "coalesce(x, ...)", "The first that is not NULL", |s| typing::choose(conditional::coalesce(), s.placed(1, usize::MAX)?)),
    function(&["nullif"], "nullif(x, y)", "x, or NULL if it equals y", |s| {
        let [x, y] = s.arguments()?;
        Ok(typing::case(vec![typing::compare(Comparison::Equal, x.clone(), y, s.span)?], vec![Expr::null(x.ty()), x]))
    }),
    function(&["if"], "if(condition, x, y)", "x if it holds, and otherwise y", |s| {
        let mut all = s.placed(3, 3)?;
        let (condition, span) = all.remove(0);
        Ok(typing::case(vec![typing::condition(condition, span)?], typing::unify(all, "if")?))
    }),
    function(&["least"], "least(x, ...)", "The least that is not NULL", |s| typing::choose(conditional::least(), s.placed(1, usize::MAX)?)),
    function(&["greatest"], "greatest(x, ...)", "The greatest that is not NULL", |s| typing::choose(conditional::greatest(), s.placed(1, usize::MAX)?)),
];

#[rustfmt::skip]
pub const SKETCHES: &[Function] = &[
    function(&["frequency"], "frequency(s, x)", "How often x came, by a count_min sketch", |s| {
        let [sketch, x] = s.arguments()?;
        Ok(Expr::call(scalar::frequency(), vec![s.typed(sketch, Type::FrequencySketch)?, x], Type::Integer))
    }),
];

#[rustfmt::skip]
pub const STRINGS: &[Function] = &[
    function(&["concat"], "concat(x, ...)", "The values as text, joined; NULLs are left out", |s| {
        typing::concat(s.placed(1, usize::MAX)?.into_iter().map(|(x, _)| x).collect(), true, s.span)
    }),
    function(&["regexp_matches", "regexp_like", "str_regex_match"], "regexp_matches(s, pattern [, options])", "Whether the pattern is found in it", |s| {
        let (arguments, regex, _) = with_regex(s, 2, 2)?;
        Ok(Expr::call(pattern::matches("regexp_matches", regex), arguments, Type::Boolean))
    }),
    function(&["regexp_extract", "str_extract_regex"], "regexp_extract(s, pattern [, group [, options]])", "The first match, or that group of it; '' if there is none", |s| {
        let (arguments, regex, _) = with_regex(s, 2, 3)?;
        let group = arguments.get(2).map_or(Ok(0), |group| s.whole(group, Type::Integer, 0..=regex.captures_len() as i64 - 1))?;
        Ok(Expr::call(pattern::extract(regex, group as usize), arguments, Type::String))
    }),
    function(&["regexp_replace"], "regexp_replace(s, pattern, new [, options])", r"With the first match replaced, or with 'g' all; \1 is a group", |s| {
        let (arguments, regex, options) = with_regex(s, 3, 3)?;
        Ok(Expr::call(pattern::replace(regex, &s.text(&arguments[2])?, options.contains('g')), arguments, Type::String))
    }),
];

#[rustfmt::skip]
pub const TIMES: &[Function] = &[
    function(&["epoch"], "epoch(t)", "A timestamp's Unix second, or a duration's whole seconds", |s| { let [t] = s.arguments()?; epoch(s, t, SECOND) }),
    function(&["epoch_ms"], "epoch_ms(t)", "Likewise in milliseconds", |s| { let [t] = s.arguments()?; epoch(s, t, MILLISECOND) }),
    function(&["epoch_ns"], "epoch_ns(t)", "Likewise in nanoseconds", |s| { let [t] = s.arguments()?; epoch(s, t, 1) }),
    function(&["to_timestamp"], "to_timestamp(seconds)", "The timestamp of a Unix time", |s| {
        let [seconds] = s.arguments()?;
        let ns = typing::cast(typing::arithmetic(Arithmetic::Multiply, s.number(seconds)?, Expr::integer(SECOND), s.span)?, Type::Integer, s.span)?;
        Ok(Expr::apply(Op::Arithmetic(Arithmetic::Multiply), vec![ns, Expr::integer(1)], Type::Timestamp))
    }),
    function(&["date_trunc"], "date_trunc(unit, t)", "The start of its 'millisecond', 'second', 'minute', 'hour', 'day' or 'week'", |s| {
        let [unit, t] = s.arguments()?;
        let (unit, t) = (s.text(&unit)?, s.typed(t, Type::Timestamp)?);
        // Weeks begin on Monday, and 1970 on a Thursday.
        let week = || unit.eq_ignore_ascii_case("week").then(|| t.later_by(3 * DAY).floored_to(7 * DAY).later_by(-3 * DAY));
        interval(&format!("1{unit}")).map(|ns| t.floored_to(ns)).or_else(week).ok_or_else(|| s.usage().help(s.function.doc))
    }),
    function(&["time_bucket"], "time_bucket(size, t)", "tumble(t, size)", |s| {
        let [size, t] = s.arguments()?;
        Ok(s.typed(t, Type::Timestamp)?.floored_to(s.whole(&size, Type::Duration, 1..=366 * DAY)?))
    }),
    function(&["date_part"], "date_part(part, t), extract(part FROM t)", "epoch(t), year(t) and so on, by name", |s| {
        let [part, t] = s.arguments()?;
        let part = s.text(&part)?.to_ascii_lowercase();
        let named = SCALARS.iter().flat_map(|(_, all)| *all).filter(|f| f.takes == [Type::Timestamp] && f.names.contains(&&part[..]));
        match named.collect::<Vec<_>>() {
            _ if part == "epoch" => epoch(s, t, SECOND),
            none if none.is_empty() => Err(s.usage().help("the parts are epoch, year, month, day, hour, minute, second, dow and doy")),
            found => typing::call(&found, vec![t], s.span),
        }
    }),
];

#[rustfmt::skip]
pub const ADDRESSES: &[Function] = &[
    function(&["asn"], "asn(a)", "The number of its autonomous system, by --geoip", |s| geography(s, GeoIpField::Asn, Type::Integer)),
    function(&["as_name"], "as_name(a)", "That system's name", |s| geography(s, GeoIpField::AsName, Type::String)),
    function(&["country"], "country(a)", "The two letters of its country", |s| geography(s, GeoIpField::Country, Type::String)),
];

/// Takes a text, a pattern, and `least` to `most` arguments in all before any options.
fn with_regex(site: &mut CallBinder, least: usize, most: usize) -> Result<(Vec<Expr>, Regex, String), Diagnostic> {
    let (mut arguments, spans): (Vec<_>, Vec<_>) = site.placed(least, most + 1)?.into_iter().unzip();
    arguments[0] = site.typed(arguments[0].clone(), Type::String)?;
    let options = arguments.get(most).map_or(Ok(String::new()), |options| site.text(options))?;
    Ok((arguments.clone(), compiled(&site.text(&arguments[1])?, &options, spans[1])?, options))
}

fn compiled(text: &str, options: &str, span: Span) -> Result<Regex, Diagnostic> {
    pattern::compile(text, options)
        .map_err(|reason| Diagnostic::at(span, format!("this pattern cannot be used: {reason}")))
}

/// Takes the subject, the pattern and any escape character.
pub fn like(parts: Vec<(Expr, Span)>, ignores_case: bool) -> Bound {
    let text = |(expr, span): &(Expr, Span)| {
        expr.value().and_then(|value| value.text()).map(String::from).ok_or_else(|| {
            Diagnostic::at(*span, "LIKE takes text in quotes here").help("`contains` and `starts_with` take any string")
        })
    };
    let escape = parts.get(2).map(text).transpose()?.and_then(|escape| escape.chars().next());
    let regex =
        compiled(&pattern::of_like(&text(&parts[1])?, escape), if ignores_case { "i" } else { "" }, parts[1].1)?;
    let (mut arguments, spans): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    let found = arguments[0].ty().described();
    arguments[0] = typing::fit(arguments[0].clone(), Type::String).ok_or_else(|| {
        Diagnostic::at(spans[0], format!("LIKE needs a string, not {found}"))
            .help("write `CAST(x AS string)`, or for addresses `x IN 10.0.0.0/8`")
    })?;
    Ok(Expr::call(pattern::matches(if ignores_case { "ilike" } else { "like" }, regex), arguments, Type::Boolean))
}

fn epoch(site: &CallBinder, time: Expr, unit: i64) -> Bound {
    let time = if time.ty() == Type::Duration { time } else { site.typed(time, Type::Timestamp)? };
    Ok(Expr::apply(Op::Arithmetic(Arithmetic::FloorDivide), vec![time, Expr::integer(unit)], Type::Integer))
}

fn geography(site: &mut CallBinder, fact: GeoIpField, result: Type) -> Bound {
    let ([address], databases) = (site.arguments()?, &site.binder.globals.geography);
    if !databases.has(fact) {
        let example = if fact == GeoIpField::Country { "GeoLite2-Country.mmdb" } else { "GeoLite2-ASN.mmdb" };
        let error = Diagnostic::at(site.span, format!("{} needs a database that has it", site.name()));
        return Err(error.help(format!("name one in MaxMind's format, as in `--geoip {example}`")));
    }
    Ok(Expr::call(
        scalar::geography(site.name(), fact, databases.clone()),
        vec![site.typed(address, Type::Address)?],
        result,
    ))
}
