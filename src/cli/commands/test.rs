//! `wireql test`: runs a user's test cases.
//!
//! A case is a config file with an `expect` key, which lists the alert messages that its capture file must produce.
//! The case passes if every expected message is produced, and every message that raises an alert is expected.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::run;
use crate::cli::config::{self, MessageFields, Options};
use crate::cli::failure::Failure;
use crate::cli::setup::queries;
use crate::cli::stdout::print;
use crate::log;
use crate::sink::append;
use crate::sql::parser::did_you_mean;
use crate::types::plural;

/// The prefix of the names of wireql's own system events.
const SYSTEM_EVENT_PREFIX: &str = "wireql_";

/// An alert message that the replay of a case produced.
struct ActualMessage<'a> {
    /// The line of JSON in the events file.
    line: &'a str,
    fields: MessageFields,
}

impl ActualMessage<'_> {
    /// Returns whether the message raises an alert. A message without `raised_at` comes from an alert that has no life
    /// cycle, and every such message counts as a raise.
    fn is_raise(&self) -> bool {
        !self.fields.contains_key("raised_at") || self.fields["state"] == "raised"
    }

    fn is_system_event(&self) -> bool {
        self.fields["alert"].as_str().is_some_and(|name| name.starts_with(SYSTEM_EVENT_PREFIX))
    }
}

/// Runs the cases in `paths`, each of which is a case or a directory of cases, and prints the result of each case.
pub fn test(paths: &[PathBuf]) -> Result<(), Failure> {
    let mut cases = Vec::new();
    for path in paths {
        if path.is_dir() {
            cases.extend(queries::files_with_extension(path, "toml")?);
        } else {
            cases.push(path.clone());
        }
    }

    let mut failed_cases = 0;
    for case in &cases {
        // A case that cannot run counts as failed, and the remaining cases still run.
        let problems = run_case(case).unwrap_or_else(|failure| vec![failure.message]);
        if !problems.is_empty() {
            failed_cases += 1;
        }
        print(format_result(case, &problems))?;
    }
    if failed_cases > 0 {
        return Err(Failure::runtime(format_args!("{} of {} failed", plural(failed_cases, "case"), cases.len())));
    }
    Ok(())
}

fn format_result(case: &Path, problems: &[String]) -> String {
    let verdict = if problems.is_empty() { "ok" } else { "FAILED" };
    let mut text = format!("{verdict:<6} {}\n", case.display());
    for line in problems.iter().flat_map(|problem| problem.lines()) {
        append!(&mut text, "    {line}\n");
    }
    text
}

/// Runs one case, and returns a description of each missing or unexpected message.
fn run_case(case: &Path) -> Result<Vec<String>, Failure> {
    if case.extension().is_some_and(|extension| extension == "gsql") {
        return Err(Failure::usage(
            "this is a query file, not a test case; `wireql test --help` shows a case that names one in `queries`",
        ));
    }
    let options = config::load(Options { config: Some(case.into()), ..Options::default() })?;
    let Some(expected) = options.expect.clone().filter(|_| !options.is_live()) else {
        return Err(Failure::usage(
            "a case needs a capture file to `read` and a list of what to `expect`; write [] to expect no alert",
        ));
    };
    // The replay compiles the queries again, and logs the warnings then.
    let has_alerts =
        log::suppressed(|| queries::compile(&options))?.outputs.iter().any(|output| output.severity.is_some());
    if !has_alerts {
        return Err(Failure::usage("the queries have no ALERT, so the case could not fail"));
    }

    let events = replay(options)?;
    let actual = events
        .lines()
        .filter_map(|line| Some(ActualMessage { line, fields: serde_json::from_str(line).ok()? }))
        .collect();
    Ok(compare(expected, actual))
}

/// Replays the case's capture file, and returns the alert messages as lines of JSON.
///
/// A case may be a copy of a service's config file, so the outputs that the file configures are turned off.
fn replay(options: Options) -> Result<String, Failure> {
    let events_file = NamedTempFile::new().map_err(Failure::runtime)?;
    run::run(&Options {
        events: Some(events_file.path().into()),
        syslog: Vec::new(),
        write: None,
        stats: None,
        output: None,
        listen: None,
        captures: None,
        rotate_size: None,
        rotate_every: None,
        quiet: true,
        suppresses_rows: true,
        ..options
    })?;
    fs::read_to_string(events_file.path()).map_err(Failure::runtime)
}

/// Pairs each expected message with a different actual message, and describes the messages that are left over.
fn compare(expected: Vec<MessageFields>, mut unmatched: Vec<ActualMessage>) -> Vec<String> {
    let mut problems = Vec::new();
    for expected_fields in expected {
        let nearest = unmatched
            .iter()
            .map(|actual| differences(&expected_fields, &actual.fields))
            .enumerate()
            .min_by_key(|(_, differences)| differences.len());
        let detail = match nearest {
            Some((index, differences)) if differences.is_empty() => {
                unmatched.remove(index);
                continue;
            }
            Some((_, differences)) => format!("\n  in the nearest message, {}", differences.join("; ")),
            None => String::new(),
        };
        problems.push(format!("missing: {}{detail}", Value::Object(expected_fields)));
    }
    for actual in &unmatched {
        if actual.is_raise() && !actual.is_system_event() {
            problems.push(format!("unexpected: {}", actual.line));
        }
    }
    problems
}

/// Describes each expected field that is absent from `actual` or has another value. Other fields are ignored.
fn differences(expected: &MessageFields, actual: &MessageFields) -> Vec<String> {
    let mut differences = Vec::new();
    for (name, expected_value) in expected {
        match actual.get(name) {
            Some(actual_value) if values_match(expected_value, actual_value) => {}
            Some(actual_value) => differences.push(format!("`{name}` is {actual_value}")),
            None => {
                let suggestion = did_you_mean(name, actual.keys().map(String::as_str));
                let hint = suggestion.map_or(String::new(), |suggestion| format!(" ({suggestion})"));
                differences.push(format!("there is no `{name}`{hint}"));
            }
        }
    }
    differences
}

/// Compares two JSON values. Numbers are compared by value, so `2` matches `2.0`.
fn values_match(expected: &Value, actual: &Value) -> bool {
    actual == expected || actual.as_f64().is_some_and(|number| expected.as_f64() == Some(number))
}
