//! Turns `--webhook`, `--program` and their kin into actions.

use std::time::Duration;

use crate::alert::{Action, Notifier, RetryPolicy};
use crate::cli::Failure;
use crate::cli::config::{Assignment, Options};
use crate::runtime::ActionMode;
use crate::sql::physical::SYSLOG;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_RETRIES: u64 = 5;
const DEFAULT_AT_ONCE: u64 = 4;

/// Of those with one name, the last: a flag comes after the settings file's key.
fn last_of_each(all: &[Assignment]) -> impl Iterator<Item = &(String, String)> {
    let is_last = |at: usize| !all[at + 1..].iter().any(|later| later.0.0.eq_ignore_ascii_case(&all[at].0.0));
    (0..all.len()).filter(move |&at| is_last(at)).map(|at| &all[at].0)
}

pub fn errands(options: &Options) -> Result<Vec<(&str, Notifier)>, Failure> {
    let is_webhook = |name: &str| options.webhook.iter().any(|own| own.0.0.eq_ignore_ascii_case(name));
    if let Some(Assignment((name, _))) = options.webhook_header.iter().find(|header| !is_webhook(&header.0.0)) {
        return Err(Failure::usage(format_args!("--webhook-header {name}: no --webhook has that name")));
    }
    let webhooks = last_of_each(&options.webhook).map(|(name, url)| {
        let headers = options.webhook_header.iter().filter(|header| header.0.0.eq_ignore_ascii_case(name));
        let headers: Vec<&str> = headers.map(|header| header.0.1.as_str()).collect();
        ("--webhook", name, Notifier::webhook(url, &headers, options.webhook_ca.as_deref()))
    });
    let programs = last_of_each(&options.program).map(|(name, command)| {
        (
            "--program",
            name,
            if is_webhook(name) { Err("a --webhook has that name".into()) } else { Notifier::program(command) },
        )
    });
    let mut errands = Vec::new();
    for (flag, name, errand) in webhooks.chain(programs) {
        let checked = errand.and_then(|errand| match options.acts() {
            _ if name.eq_ignore_ascii_case(SYSLOG) => Err("in `to`, that name stands for --syslog".into()),
            true => errand.check().map(|()| errand),
            false => Ok(errand),
        });
        errands
            .push((name.as_str(), checked.map_err(|reason| Failure::usage(format_args!("{flag} {name}: {reason}")))?));
    }
    Ok(errands)
}

pub fn start(options: &Options, spool_bytes: usize) -> Result<ActionMode, Failure> {
    if !options.acts() {
        return Ok(if options.dry_run { ActionMode::Dry } else { ActionMode::Off });
    }
    let terms = RetryPolicy {
        timeout: options
            .action_timeout
            .as_ref()
            .map_or(DEFAULT_TIMEOUT, |period| Duration::from_nanos(period.0 as u64)),
        retries: options.action_retries.as_ref().map_or(DEFAULT_RETRIES, |retries| retries.0),
        at_once: options.action_limit.as_ref().map_or(DEFAULT_AT_ONCE, |limit| limit.0) as usize,
    };
    let start = |(name, errand)| {
        Action::start(name, errand, terms, options.own_state(), spool_bytes)
            .map_err(|error| Failure::usage(format_args!("cannot start the action {name}: {error}")))
    };
    errands(options)?.into_iter().map(start).collect::<Result<_, _>>().map(ActionMode::On)
}
