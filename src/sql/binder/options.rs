//! Reads the options that follow a query's name, as in `ALERT flood (severity = critical, key = (destIP)):`.

use super::constants::evaluate_constant;
use super::scope::Globals;
use crate::sql::parser::ast::{Expr, ExprKind, Ident, Query};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{AlertOptions, PcapOption, Priority, SEVERITIES, SEVERITY_WARNING, SubjectRole};
use crate::types::time::{DAY, END, SECOND};
use crate::types::{Type, keyword};

/// The options of both a QUERY and an ALERT.
const QUERY_OPTIONS: &[&str] = &["early", "expire", "priority"];
/// The further options of a QUERY.
const GAUGE_OPTIONS: &[&str] = &["gauges", "labels"];
/// The options of a STORE.
const STORE_OPTIONS: &[&str] = &["keep", "fold", "max_rows", "expire", "priority"];
/// The further options of an ALERT.
const ALERT_OPTIONS: &[&str] = &["message", "severity", "to", "key", "victim", "source"];
/// The options of an ALERT that are valid only together with `key`.
const KEYED_ALERT_OPTIONS: &[&str] = &["after", "cap", "capture", "clear", "hold", "kind", "life", "remind", "unless"];

const DEFAULT_KEEP_NS: i64 = 30 * DAY;
const DEFAULT_MAX_FOLDED_ROWS: usize = 1_000_000;
/// The number of series that `gauges = true` selects.
const DEFAULT_GAUGE_SERIES: usize = 1000;
const MAX_GAUGE_SERIES: i64 = 100_000;
const DEFAULT_EXPIRE_NS: i64 = 3600 * SECOND;
/// The period that `early = true` selects.
const DEFAULT_EARLY_PERIOD_NS: i64 = SECOND;
/// The number of packets that `capture = true` selects.
pub const DEFAULT_CAPTURED_PACKETS: usize = 1000;
pub const MAX_CAPTURED_PACKETS: i64 = 100_000;
/// A shorter `remind` is raised to this interval.
const MIN_REMIND_NS: i64 = SECOND;

/// The options of one QUERY or ALERT.
pub struct QueryOptions {
    /// An index into [`SEVERITIES`] for an ALERT, and `None` for a QUERY.
    pub severity: Option<usize>,
    pub alert: AlertOptions,
    /// How long a key can be idle before its state is dropped.
    pub expire_ns: i64,
    pub has_expire_option: bool,
    pub priority: Option<Priority>,
    pub early: Option<EarlyOption>,
    /// How long a STORE keeps its rows.
    pub keep_ns: i64,
    pub fold: Option<FoldOption>,
    pub gauges: Option<GaugeOption>,
}

/// The options `fold` and `max_rows` of a STORE.
pub struct FoldOption {
    pub columns: Vec<Ident>,
    pub max_rows: usize,
    pub span: Span,
}

/// The options `gauges` and `labels` of a QUERY.
pub struct GaugeOption {
    pub max_series: usize,
    pub labels: Vec<Ident>,
    pub span: Span,
}

/// The `early` option, which makes a query test HAVING periodically before its window ends.
#[derive(Clone, Copy)]
pub struct EarlyOption {
    pub period_ns: i64,
    pub span: Span,
}

impl QueryOptions {
    /// Reads and checks the options of `query`, including the period in its CLEAR WHEN clause.
    pub fn from_query(query: &Query, globals: &Globals) -> Result<QueryOptions, Diagnostic> {
        let mut options = QueryOptions {
            severity: query.is_alert.then_some(SEVERITY_WARNING),
            alert: AlertOptions::default(),
            expire_ns: DEFAULT_EXPIRE_NS,
            has_expire_option: false,
            // Under overload, a store gives way to the alerts.
            priority: query.is_store.then_some(Priority::Low),
            early: None,
            keep_ns: DEFAULT_KEEP_NS,
            fold: None,
            gauges: None,
        };
        // These two options modify `fold` and `gauges`, so they are applied last.
        let mut assignments: Vec<_> = query.options.iter().collect();
        assignments.sort_by_key(|option| option.name.matches("max_rows") || option.name.matches("labels"));
        for option in assignments {
            check_option_name(query, &option.name)?;
            options.set(&option.name, &option.values, globals)?;
        }
        if options.alert.key.is_none() {
            check_nothing_needs_key(query)?;
        }

        if let Some(clear_when) = &query.clear_when {
            if options.early.is_some() {
                return Err(Diagnostic::new(clear_when.span, "CLEAR WHEN cannot be combined with `early`").with_help(
                    "an early alert emits only the rows that raise it, so CLEAR WHEN would have no rows to test",
                ));
            }
            if let Some(period) = &clear_when.period {
                options.alert.timing.clear_ns = duration_ns(period, "FOR", globals)?;
            }
        }
        Ok(options)
    }

    /// Applies one option, whose name has been checked. Only an option that takes names can have more than one value.
    fn set(&mut self, option: &Ident, values: &[Expr], globals: &Globals) -> Result<(), Diagnostic> {
        let name = option.text.to_ascii_lowercase();
        let alert = &mut self.alert;
        match name.as_str() {
            "early" => {
                let period_ns = early_period_ns(&values[0], globals)?;
                self.early = period_ns.map(|period_ns| EarlyOption { period_ns, span: option.span });
            }
            "expire" => (self.expire_ns, self.has_expire_option) = (duration_ns(&values[0], &name, globals)?, true),
            "keep" => self.keep_ns = duration_ns(&values[0], &name, globals)?,
            "fold" => {
                self.fold = Some(FoldOption {
                    columns: name_list(values)?,
                    max_rows: DEFAULT_MAX_FOLDED_ROWS,
                    span: option.span,
                })
            }
            "max_rows" => {
                let fold = self
                    .fold
                    .as_mut()
                    .ok_or_else(|| Diagnostic::new(option.span, "`max_rows` needs the option `fold`"))?;
                fold.max_rows = positive_count(&values[0], &name, globals)? as usize;
            }
            "gauges" => {
                self.gauges = gauge_series(&values[0], globals)?.map(|max_series| GaugeOption {
                    max_series,
                    labels: Vec::new(),
                    span: option.span,
                })
            }
            "labels" => {
                let gauges = self
                    .gauges
                    .as_mut()
                    .ok_or_else(|| Diagnostic::new(option.span, "`labels` needs the option `gauges`"))?;
                gauges.labels = name_list(values)?;
            }
            "priority" => self.priority = Some(priority(&values[0])?),
            "message" => alert.message = Some(template(&values[0], &name, globals)?),
            "kind" => alert.kind = Some(template(&values[0], &name, globals)?),
            "victim" | "source" => {
                let role = if name == "victim" { SubjectRole::Victim } else { SubjectRole::Source };
                if alert.subject.replace((role, name_list(values)?.remove(0))).is_some() {
                    return Err(Diagnostic::new(option.span, "an alert can have only one of `victim` and `source`"));
                }
            }
            "severity" => self.severity = Some(severity(&values[0])?),
            "to" => alert.to = Some(name_list(values)?),
            "key" => alert.key = Some(name_list(values)?),
            "after" => alert.timing.raise_after_windows = positive_count(&values[0], &name, globals)?,
            "cap" => alert.timing.max_raises_per_minute = positive_count(&values[0], &name, globals)?,
            "capture" => {
                alert.capture = captured_packets(&values[0], globals)?
                    .map(|max_packets| PcapOption { max_packets, span: option.span })
            }
            "clear" => alert.timing.clear_ns = duration_ns(&values[0], &name, globals)?,
            "hold" => alert.timing.hold_ns = duration_ns(&values[0], &name, globals)?,
            "life" => alert.timing.max_open_ns = duration_ns(&values[0], &name, globals)?,
            "remind" => alert.timing.remind_ns = remind_interval_ns(&values[0], globals)?,
            "unless" => alert.unless = name_list(values)?,
            _ => unreachable!("`{name}` is listed as an option but is not handled"),
        }
        Ok(())
    }
}

fn check_option_name(query: &Query, option: &Ident) -> Result<(), Diagnostic> {
    let (statement, allowed) = if query.is_alert {
        ("an ALERT", [QUERY_OPTIONS, ALERT_OPTIONS, KEYED_ALERT_OPTIONS].concat())
    } else if query.is_store {
        ("a STORE", STORE_OPTIONS.to_vec())
    } else {
        ("a QUERY", [QUERY_OPTIONS, GAUGE_OPTIONS].concat())
    };
    if allowed.iter().any(|name| option.matches(name)) {
        return Ok(());
    }
    Err(Diagnostic::new(option.span, format!("{statement} has no option `{}`", option.text))
        .with_help(format!("the options are {}", allowed.join(", ")))
        .with_suggestion(&option.text, allowed))
}

/// For a query without the `key` option, rejects the options and clauses that need a key.
fn check_nothing_needs_key(query: &Query) -> Result<(), Diagnostic> {
    let error = |span: Span, subject: &str| {
        Diagnostic::new(span, format!("{subject} can be used only in an ALERT with a key"))
            .with_help("add the `key` option, as in `ALERT name (key = (destIP)):`")
    };
    for option in &query.options {
        if KEYED_ALERT_OPTIONS.iter().any(|name| option.name.matches(name)) {
            return Err(error(option.name.span, &format!("`{}`", option.name.text)));
        }
    }
    match &query.clear_when {
        Some(clear_when) => Err(error(clear_when.span, "CLEAR WHEN")),
        None => Ok(()),
    }
}

/// Reads a positive duration. `option` is the name to use in the error message.
fn duration_ns(value: &Expr, option: &str, globals: &Globals) -> Result<i64, Diagnostic> {
    let constant = evaluate_constant(globals, value)?;
    match (constant.ty, constant.as_word()) {
        (Type::Duration, Some(ns @ 1..)) => Ok(ns),
        _ => Err(Diagnostic::new(value.span, format!("`{option}` takes a duration, such as 1h"))),
    }
}

fn positive_count(value: &Expr, option: &str, globals: &Globals) -> Result<u64, Diagnostic> {
    let constant = evaluate_constant(globals, value)?;
    match (constant.ty, constant.as_word()) {
        (Type::Integer, Some(count @ 1..)) => Ok(count as u64),
        _ => Err(Diagnostic::new(value.span, format!("`{option}` takes a whole number of at least 1"))),
    }
}

/// Reads `early`, which is a duration or a boolean. Returns `None` for `false`.
fn early_period_ns(value: &Expr, globals: &Globals) -> Result<Option<i64>, Diagnostic> {
    let constant = evaluate_constant(globals, value)?;
    match (constant.ty, constant.as_word()) {
        (Type::Duration, Some(ns @ 1..)) => Ok(Some(ns)),
        (Type::Boolean, Some(0)) => Ok(None),
        (Type::Boolean, Some(_)) => Ok(Some(DEFAULT_EARLY_PERIOD_NS)),
        _ => Err(Diagnostic::new(value.span, "`early` takes a duration, such as 1s")),
    }
}

/// Reads `capture`, which is a number of packets or a boolean. Returns `None` for `false`.
fn captured_packets(value: &Expr, globals: &Globals) -> Result<Option<usize>, Diagnostic> {
    let constant = evaluate_constant(globals, value)?;
    match (constant.ty, constant.as_word()) {
        (Type::Integer, Some(packets @ 1..=MAX_CAPTURED_PACKETS)) => Ok(Some(packets as usize)),
        (Type::Boolean, Some(0)) => Ok(None),
        (Type::Boolean, Some(_)) => Ok(Some(DEFAULT_CAPTURED_PACKETS)),
        _ => {
            let message = format!("`capture` takes true, or a number of packets up to {MAX_CAPTURED_PACKETS}");
            Err(Diagnostic::new(value.span, message))
        }
    }
}

/// Reads `gauges`, which is a number of series or a boolean. Returns `None` for `false`.
fn gauge_series(value: &Expr, globals: &Globals) -> Result<Option<usize>, Diagnostic> {
    let constant = evaluate_constant(globals, value)?;
    match (constant.ty, constant.as_word()) {
        (Type::Integer, Some(series @ 1..=MAX_GAUGE_SERIES)) => Ok(Some(series as usize)),
        (Type::Boolean, Some(is_on)) => Ok((is_on != 0).then_some(DEFAULT_GAUGE_SERIES)),
        _ => Err(Diagnostic::new(
            value.span,
            format!("`gauges` takes true, or a number of series up to {MAX_GAUGE_SERIES}"),
        )),
    }
}

/// Reads `remind`, which is a duration, or `false` for no reminders.
fn remind_interval_ns(value: &Expr, globals: &Globals) -> Result<i64, Diagnostic> {
    let constant = evaluate_constant(globals, value)?;
    if (constant.ty, constant.as_word()) == (Type::Boolean, Some(0)) {
        return Ok(END);
    }
    Ok(duration_ns(value, "remind", globals)?.max(MIN_REMIND_NS))
}

fn name_list(values: &[Expr]) -> Result<Vec<Ident>, Diagnostic> {
    let to_name = |value: &Expr| match &value.kind {
        ExprKind::Column { qualifier: None, name } => Ok(name.clone()),
        _ => Err(Diagnostic::new(value.span, "expected a plain name here, not a string or an expression")),
    };
    values.iter().map(to_name).collect()
}

/// Reads `message` or `kind`. The result keeps the span, for errors about the `{column}` references in the text.
fn template(value: &Expr, option: &str, globals: &Globals) -> Result<Ident, Diagnostic> {
    match evaluate_constant(globals, value)?.as_str() {
        Some(text) => Ok(Ident { text: text.into(), span: value.span }),
        None => Err(Diagnostic::new(value.span, format!("`{option}` takes a string, such as '{{destIP}} is flooded'"))),
    }
}

/// The text of a bare word or a string literal. Any other expression has the empty text, which matches no keyword.
fn keyword_text(value: &Expr) -> &str {
    match &value.kind {
        ExprKind::Column { qualifier: None, name } => &name.text,
        ExprKind::Literal(value) => value.as_str().unwrap_or_default(),
        _ => "",
    }
}

fn priority(value: &Expr) -> Result<Priority, Diagnostic> {
    let word = keyword_text(value);
    keyword::find(word, &Priority::NAMES).ok_or_else(|| {
        let names = Priority::NAMES.map(|(name, _)| name);
        Diagnostic::new(value.span, "this is not a priority")
            .with_help(format!("the priorities are {}", names.join(", ")))
            .with_suggestion(word, names)
    })
}

/// Reads `severity`, and returns an index into [`SEVERITIES`].
fn severity(value: &Expr) -> Result<usize, Diagnostic> {
    let word = keyword_text(value);
    let index = SEVERITIES.iter().position(|spellings| spellings.iter().any(|name| name.eq_ignore_ascii_case(word)));
    index.ok_or_else(|| {
        let names = SEVERITIES.map(|[name, _]| name);
        Diagnostic::new(value.span, "this is not a severity")
            .with_help(format!("the severities are {}", names.join(", ")))
            .with_suggestion(word, names)
    })
}
