//! The options in brackets after a query's name.

use super::scope::Globals;
use super::{Priority, SEVERITIES};
use crate::data::Type;
use crate::data::time::SECOND;
use crate::gsql::ast::{Expr, ExprKind, Query};
use crate::gsql::{Diagnostic, Span};

const DEFAULT_SEVERITY: &str = "warning";
const DEFAULT_EXPIRE_NS: i64 = 3600 * SECOND;
const NAMES: [&str; 4] = ["early", "expire", "priority", "severity"];

pub struct QueryOptions {
    /// For an alert, an index into [`SEVERITIES`].
    pub severity: Option<usize>,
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
        let severity = find_severity(DEFAULT_SEVERITY).filter(|_| query.is_alert);
        let mut options = QueryOptions { severity, expire_ns: DEFAULT_EXPIRE_NS, priority: None, early: None };
        for (option, value) in &query.options {
            let constant = || globals.constant(value).map(|constant| (constant.ty, constant.word()));
            let no_duration =
                |example| Diagnostic::at(value.span, format!("`{}` takes a duration, such as {example}", option.text));
            if option.is("severity") && query.is_alert {
                options.severity = Some(severity_of(value)?);
            } else if option.is("priority") {
                options.priority = Some(priority_of(value)?);
            } else if option.is("expire") {
                let (Type::Duration, Some(ns @ 1..)) = constant()? else { return Err(no_duration("1h")) };
                options.expire_ns = ns;
            } else if option.is("early") {
                options.early = match constant()? {
                    (Type::Duration, Some(ns @ 1..)) => Some((ns, option.span)),
                    (Type::Boolean, Some(truth)) => (truth != 0).then_some((SECOND, option.span)),
                    _ => return Err(no_duration("1s")),
                };
            } else {
                let (kind, names) = if query.is_alert { ("an ALERT", &NAMES[..]) } else { ("a QUERY", &NAMES[..3]) };
                let error = Diagnostic::at(option.span, format!("{kind} has no option `{}`", option.text));
                return Err(error
                    .help(format!("it has {}", names.join(", ")))
                    .suggest(&option.text, names.iter().copied()));
            }
        }
        Ok(options)
    }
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
    let found = Priority::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, priority)| *priority);
    found
        .ok_or_else(|| Diagnostic::at(value.span, "this is not a priority").help(names.join(", ")).suggest(word, names))
}

fn severity_of(value: &Expr) -> Result<usize, Diagnostic> {
    let (word, names) = (word_of(value), SEVERITIES.map(|[name, _]| name));
    find_severity(word)
        .ok_or_else(|| Diagnostic::at(value.span, "this is not a severity").help(names.join(", ")).suggest(word, names))
}
