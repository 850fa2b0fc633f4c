//! The options in brackets after a query's name.

use super::scope::Globals;
use crate::sql::parser::ast::{Expr, ExprKind, Name, Query};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{AlertOptions, Priority, SEVERITIES, WARNING};
use crate::types::time::{END, SECOND};
use crate::types::{Type, keyword};

const DEFAULT_EXPIRE_NS: i64 = 3600 * SECOND;
/// Any query's, then any alert's, then `key` and those that need it.
const NAMES: [&str; 15] = [
    "early", "expire", "priority", "message", "severity", "to", "key", "after", "cap", "capture", "clear", "hold",
    "life", "remind", "unless",
];
const QUERY_NAMES: usize = 3;
const KEYLESS_NAMES: usize = 6;
const USUAL_CAPTURED_PACKETS: usize = 1000;
const MAX_CAPTURED_PACKETS: i64 = 100_000;

pub struct QueryOptions {
    /// For an alert, an index into [`SEVERITIES`].
    pub severity: Option<usize>,
    pub alerting: AlertOptions,
    pub expire_ns: i64,
    pub priority: Option<Priority>,
    /// How often HAVING is tested before the window ends.
    pub early: Option<(i64, Span)>,
}

fn find_severity(word: &str) -> Option<usize> {
    SEVERITIES.iter().position(|names| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
}

impl QueryOptions {
    pub fn of(query: &Query, globals: &Globals) -> Result<QueryOptions, Diagnostic> {
        let severity = query.is_alert.then_some(WARNING);
        let mut options = QueryOptions {
            severity,
            expire_ns: DEFAULT_EXPIRE_NS,
            alerting: AlertOptions::default(),
            priority: None,
            early: None,
        };
        let duration =
            |value: &Expr, what: &str| match globals.constant(value).map(|constant| (constant.ty, constant.word()))? {
                (Type::Duration, Some(ns @ 1..)) => Ok(ns),
                _ => Err(Diagnostic::at(value.span, format!("`{what}` takes a duration, such as 1h"))),
            };
        let known = if query.is_alert { &NAMES[..] } else { &NAMES[..QUERY_NAMES] };
        for (option, values) in &query.options {
            let (name, alerting) = (option.text.to_ascii_lowercase(), &mut options.alerting);
            if !known.contains(&name.as_str()) {
                let kind = if query.is_alert { "an ALERT" } else { "a QUERY" };
                let error = Diagnostic::at(option.span, format!("{kind} has no option `{}`", option.text));
                return Err(error
                    .help(format!("it has {}", known.join(", ")))
                    .suggest(&option.text, known.iter().copied()));
            }
            let constant = || globals.constant(&values[0]).map(|constant| (constant.ty, constant.word()));
            let count = || match constant()? {
                (Type::Integer, Some(count @ 1..)) => Ok(count as u64),
                _ => Err(Diagnostic::at(values[0].span, format!("`{name}` takes a whole number from 1"))),
            };
            match name.as_str() {
                "severity" => options.severity = Some(severity_of(&values[0])?),
                "priority" => options.priority = Some(priority_of(&values[0])?),
                "expire" => options.expire_ns = duration(&values[0], &name)?,
                "early" => {
                    options.early = match constant()? {
                        (Type::Duration, Some(ns @ 1..)) => Some((ns, option.span)),
                        (Type::Boolean, Some(truth)) => (truth != 0).then_some((SECOND, option.span)),
                        _ => return Err(Diagnostic::at(values[0].span, "`early` takes a duration, such as 1s")),
                    }
                }
                "message" => alerting.message = Some(text_of(&values[0], globals)?),
                "key" => alerting.key = Some(names_of(values)?),
                "unless" => alerting.unless = names_of(values)?,
                "to" => alerting.to = Some(names_of(values)?),
                "capture" => {
                    alerting.capture = match constant()? {
                        (Type::Integer, Some(packets @ 1..=MAX_CAPTURED_PACKETS)) => {
                            Some((packets as usize, option.span))
                        }
                        (Type::Boolean, Some(truth)) => (truth != 0).then_some((USUAL_CAPTURED_PACKETS, option.span)),
                        _ => {
                            let kinds =
                                format!("`capture` takes true, or a number of packets up to {MAX_CAPTURED_PACKETS}");
                            return Err(Diagnostic::at(values[0].span, kinds));
                        }
                    }
                }
                "after" => alerting.timing.after = count()?,
                "cap" => alerting.timing.cap = count()?,
                "clear" => alerting.timing.clear_ns = duration(&values[0], &name)?,
                "hold" => alerting.timing.hold_ns = duration(&values[0], &name)?,
                "life" => alerting.timing.life_ns = duration(&values[0], &name)?,
                _ if constant()? == (Type::Boolean, Some(0)) => alerting.timing.remind_ns = END,
                _ => alerting.timing.remind_ns = duration(&values[0], &name)?.max(SECOND),
            }
        }
        let of_life =
            query.options.iter().find(|(option, _)| NAMES[KEYLESS_NAMES + 1..].iter().any(|name| option.is(name)));
        let needs_key =
            of_life.map(|(option, _)| option.span).or(query.clearing.as_ref().map(|clearing| clearing.span));
        if let Some(span) = needs_key.filter(|_| options.alerting.key.is_none()) {
            return Err(
                Diagnostic::at(span, "this is for an ALERT with a key").help("write `ALERT name (key = (destIP)):`")
            );
        }
        if let Some(clearing) = &query.clearing {
            if options.early.is_some() {
                return Err(Diagnostic::at(
                    clearing.span,
                    "an early alert gives only rows that raise it, so it has no CLEAR WHEN",
                ));
            }
            let period = clearing.period.as_ref().map(|period| duration(period, "FOR")).transpose()?;
            options.alerting.timing.clear_ns = period.unwrap_or(options.alerting.timing.clear_ns);
        }
        Ok(options)
    }
}

fn names_of(values: &[Expr]) -> Result<Vec<Name>, Diagnostic> {
    let name = |value: &Expr| match &value.kind {
        ExprKind::Column { input: None, name } => Ok(name.clone()),
        _ => Err(Diagnostic::at(value.span, "only a bare name can stand here")),
    };
    values.iter().map(name).collect()
}

fn text_of(value: &Expr, globals: &Globals) -> Result<Name, Diagnostic> {
    let constant = globals.constant(value)?;
    let text = constant
        .text()
        .ok_or_else(|| Diagnostic::at(value.span, "a message is a string, as in '{destIP} is flooded'"))?;
    Ok(Name { text: text.into(), span: value.span })
}

/// A bare word or a string.
fn word_of(value: &Expr) -> &str {
    match &value.kind {
        ExprKind::Column { input: None, name } => &name.text,
        ExprKind::Literal(value) => value.text().unwrap_or_default(),
        _ => "",
    }
}

fn priority_of(value: &Expr) -> Result<Priority, Diagnostic> {
    let (word, names) = (word_of(value), Priority::NAMES.map(|(name, _)| name));
    keyword::find(word, &Priority::NAMES)
        .ok_or_else(|| Diagnostic::at(value.span, "this is not a priority").help(names.join(", ")).suggest(word, names))
}

fn severity_of(value: &Expr) -> Result<usize, Diagnostic> {
    let (word, names) = (word_of(value), SEVERITIES.map(|[name, _]| name));
    find_severity(word)
        .ok_or_else(|| Diagnostic::at(value.span, "this is not a severity").help(names.join(", ")).suggest(word, names))
}
