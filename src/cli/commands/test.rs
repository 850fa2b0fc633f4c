//! `wireql test`: replays a user's cases, each a settings file that says which alerts to `expect`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::run;
use crate::cli::config::{self, Options};
use crate::cli::setup::queries;
use crate::cli::{Failure, print};
use crate::log::suppressed;
use crate::sql::parser::did_you_mean;
use crate::types::plural;

pub type Fields = Map<String, Value>;

pub fn test(paths: &[PathBuf]) -> Result<(), Failure> {
    let cases_of =
        |path: &PathBuf| if path.is_dir() { queries::files_in(path, "toml") } else { Ok(vec![path.clone()]) };
    let (cases, mut failed) = (paths.iter().map(cases_of).collect::<Result<Vec<_>, _>>()?.concat(), 0);
    for case in &cases {
        let faults = faults_of(case).unwrap_or_else(|failure| vec![failure.message]);
        failed += u64::from(!faults.is_empty());
        let details: String =
            faults.iter().flat_map(|fault| fault.lines()).map(|line| format!("    {line}\n")).collect();
        print(format_args!("{} {}\n{details}", if faults.is_empty() { "ok    " } else { "FAILED" }, case.display()))?;
    }
    if failed == 0 {
        Ok(())
    } else {
        Err(Failure::running(format_args!("{} of {} failed", plural(failed, "case"), cases.len())))
    }
}

/// Every expected message must come, and every one that raises something must be expected.
fn faults_of(case: &Path) -> Result<Vec<String>, Failure> {
    if case.extension().is_some_and(|ending| ending == "gsql") {
        return Err(Failure::usage(
            "that is a query file; a case names it in `queries`, as `wireql test --help` shows",
        ));
    }
    let options = config::complete(Options { config: Some(case.into()), ..Options::default() })?;
    let Some(expected) = options.expect.clone().filter(|_| !options.is_live()) else {
        return Err(Failure::usage("a case has a capture to `read`, and a list of what to `expect`, which may be []"));
    };
    if suppressed(|| queries::compile(&options))?.outputs.iter().all(|output| output.severity.is_none()) {
        return Err(Failure::usage("the queries have no ALERT, so the case could not fail"));
    }
    let log = tempfile::NamedTempFile::new().map_err(Failure::running)?;
    let (syslog, write, stats, output, listen, captures, rotate_size, rotate_every) = Default::default();
    run::run(&Options {
        events: Some(log.path().into()),
        syslog,
        write,
        stats,
        output,
        listen,
        captures,
        rotate_size,
        rotate_every,
        quiet: true,
        prints_nothing: true,
        ..options
    })?;
    let lines = std::fs::read_to_string(log.path()).map_err(Failure::running)?;
    let mut events: Vec<(&str, Fields)> =
        lines.lines().filter_map(|line| Some((line, serde_json::from_str(line).ok()?))).collect();
    let mut faults = Vec::new();
    for wanted in expected {
        let nearest =
            events.iter().map(|(_, event)| differences(&wanted, event)).enumerate().min_by_key(|(_, all)| all.len());
        match nearest {
            Some((at, differences)) if differences.is_empty() => drop(events.remove(at)),
            _ => {
                let how =
                    nearest.map_or(String::new(), |(_, all)| format!("\n  in the nearest message, {}", all.join("; ")));
                faults.push(format!("missing: {}{how}", Value::Object(wanted)));
            }
        }
    }
    let raises = |event: &Fields| !event.contains_key("raised_at") || event["state"] == "raised";
    let is_own_news = |event: &Fields| event["alert"].as_str().is_some_and(|name| name.starts_with("wireql_"));
    faults.extend(
        events
            .iter()
            .filter(|(_, event)| raises(event) && !is_own_news(event))
            .map(|(line, _)| format!("unexpected: {line}")),
    );
    Ok(faults)
}

fn differences(wanted: &Fields, event: &Fields) -> Vec<String> {
    let difference = |(name, value): (&String, &Value)| match event.get(name) {
        Some(own) if own == value || own.as_f64().is_some_and(|number| value.as_f64() == Some(number)) => None,
        Some(own) => Some(format!("`{name}` is {own}")),
        None => {
            let hint =
                did_you_mean(name, event.keys().map(String::as_str)).map_or(String::new(), |hint| format!(" ({hint})"));
            Some(format!("there is no `{name}`{hint}"))
        }
    };
    wanted.iter().filter_map(difference).collect()
}
