//! Builds and starts the actions that `--webhook` and `--program` define.

use std::path::Path;
use std::time::Duration;

use crate::alert::{ActionQueue, Notifier, RetryPolicy, WebhookFormat};
use crate::cli::config::{Assignment, Options, Period};
use crate::cli::failure::Failure;
use crate::runtime::ActionMode;
use crate::sql::physical::SYSLOG_RECEIVER;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_RETRIES: u64 = 5;
const DEFAULT_CONCURRENCY: u64 = 4;

/// A webhook or a program, with the name by which an alert's `to` option refers to it.
pub struct NamedNotifier<'a> {
    pub name: &'a str,
    pub notifier: Notifier,
}

/// Starts every action, if this run takes actions. `spool_bytes` limits the unsent messages of each action.
pub fn start(options: &Options, spool_bytes: usize) -> Result<ActionMode, Failure> {
    if !options.takes_actions() {
        return Ok(if options.dry_run { ActionMode::DryRun } else { ActionMode::Off });
    }
    let policy = RetryPolicy {
        timeout: options.action_timeout.map_or(DEFAULT_TIMEOUT, Period::to_duration),
        retries: options.action_retries.map_or(DEFAULT_RETRIES, |retries| retries.value),
        concurrency: options.action_limit.map_or(DEFAULT_CONCURRENCY, |limit| limit.value) as usize,
    };
    let mut actions = Vec::new();
    for NamedNotifier { name, notifier } in notifiers(options)? {
        let action = ActionQueue::start(name, notifier, policy, options.state_directory(), spool_bytes)
            .map_err(|error| Failure::usage(format_args!("cannot start the action {name}: {error}")))?;
        actions.push(action);
    }
    Ok(ActionMode::On(actions))
}

/// Builds and validates the notifier of every webhook and program, without starting any.
pub fn notifiers(options: &Options) -> Result<Vec<NamedNotifier<'_>>, Failure> {
    let is_webhook = |name: &str| options.webhook.iter().any(|webhook| webhook.has_name(name));
    let settings = [
        ("header", &options.webhook_header),
        ("format", &options.webhook_format),
        ("template", &options.webhook_template),
        ("key", &options.webhook_key),
    ];
    for (flag, assignments) in settings {
        if let Some(assignment) = assignments.iter().find(|assignment| !is_webhook(&assignment.name)) {
            return Err(Failure::usage(format_args!(
                "--webhook-{flag} {}: no --webhook has that name",
                assignment.name
            )));
        }
    }

    let mut notifiers = Vec::new();
    for Assignment { name, value: url } in last_of_each_name(&options.webhook) {
        let headers: Vec<&str> = options
            .webhook_header
            .iter()
            .filter(|header| header.has_name(name))
            .map(|header| header.value.as_str())
            .collect();
        let notifier = webhook_format(name, options)
            .and_then(|format| Notifier::webhook(url, &headers, format, options.webhook_ca.as_deref()))
            .and_then(|notifier| validate(name, notifier, options))
            .map_err(|reason| Failure::usage(format_args!("--webhook {name}: {reason}")))?;
        notifiers.push(notifier);
    }
    for Assignment { name, value: command } in last_of_each_name(&options.program) {
        if is_webhook(name) {
            return Err(Failure::usage(format_args!("--program {name}: a --webhook has that name")));
        }
        let notifier = Notifier::program(command)
            .and_then(|notifier| validate(name, notifier, options))
            .map_err(|reason| Failure::usage(format_args!("--program {name}: {reason}")))?;
        notifiers.push(notifier);
    }
    Ok(notifiers)
}

fn webhook_format(name: &str, options: &Options) -> Result<WebhookFormat, String> {
    let [format, template, key] =
        [&options.webhook_format, &options.webhook_template, &options.webhook_key].map(|assignments| {
            assignments.iter().rfind(|assignment| assignment.has_name(name)).map(|found| found.value.as_str())
        });
    match (format, template) {
        (Some(_), Some(_)) => Err("give either a format or a template, and not both".into()),
        (_, Some(path)) => WebhookFormat::from_template(Path::new(path)),
        (_, None) => WebhookFormat::from_name(format.unwrap_or("json"), key),
    }
}

/// Rejects a reserved name. If this run takes actions, also checks that the notifier is usable on this host.
fn validate<'a>(name: &'a str, notifier: Notifier, options: &Options) -> Result<NamedNotifier<'a>, String> {
    if name.eq_ignore_ascii_case(SYSLOG_RECEIVER) {
        return Err("that name is reserved, because in an alert's `to` option it means the --syslog receivers".into());
    }
    if options.takes_actions() {
        notifier.check()?;
    }
    Ok(NamedNotifier { name, notifier })
}

/// Skips each assignment whose name appears again later. Flags come after the config file's entries, so flags win.
fn last_of_each_name(assignments: &[Assignment]) -> impl Iterator<Item = &Assignment> {
    assignments.iter().enumerate().filter_map(|(index, assignment)| {
        let is_overridden = assignments[index + 1..].iter().any(|later| later.has_name(&assignment.name));
        (!is_overridden).then_some(assignment)
    })
}
