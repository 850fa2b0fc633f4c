//! `wireql alerts test`: sends a sample alert and its clear to one receiver.

use crate::alert::{AlertEvent, CLEARED, FieldValue, RAISED};
use crate::cli::config::{Options, Period};
use crate::cli::failure::Failure;
use crate::cli::setup::{actions, sinks};
use crate::cli::stdout::print;
use crate::sql::physical::{SEVERITY_NOTICE, SEVERITY_WARNING, SYSLOG_RECEIVER};
use crate::types::hash;
use crate::types::time::wall_clock;

/// An address for documentation (RFC 5737), so that a program that acts on the sample harms nobody.
const SAMPLE_ADDRESS: &str = "192.0.2.1";

pub fn send_sample(receiver: &str, options: &Options) -> Result<(), Failure> {
    let events = sample_events();
    if receiver.eq_ignore_ascii_case(SYSLOG_RECEIVER) && !options.syslog.is_empty() {
        // Without a source, the options describe no live run, so the service's spools are left alone.
        let options = Options { interface: Vec::new(), flows: Vec::new(), ..options.clone() };
        let mut syslog = sinks::connect_syslog(&options, sinks::DEFAULT_SPOOL_BYTES)?;
        events.iter().for_each(|event| syslog.send(event));
        return syslog.finish().iter().try_for_each(|delivery| match delivery.sent {
            2.. => print(format_args!("the sample alert and its clear were sent to {}\n", delivery.receiver)),
            _ => Err(Failure::runtime(format_args!("the sample alert did not reach {}", delivery.receiver))),
        });
    }
    let notifiers = actions::notifiers(options)?;
    let Some(found) = notifiers.iter().find(|action| action.name.eq_ignore_ascii_case(receiver)) else {
        let names = notifiers.iter().map(|action| action.name).chain(options.syslog.first().map(|_| SYSLOG_RECEIVER));
        let names = Vec::from_iter(names).join(", ");
        let hint = if names.is_empty() {
            "name a config file that defines it with -c".into()
        } else {
            format!("the receivers are {names}")
        };
        return Err(Failure::usage(format_args!("no receiver is named `{receiver}`; {hint}")));
    };
    let timeout = options.action_timeout.map_or(actions::DEFAULT_TIMEOUT, Period::to_duration);
    for (event, noun) in events.iter().zip(["the sample alert", "its clear"]) {
        let result = found.notifier.notify(found.notifier.complete(event).to_json().as_bytes(), timeout);
        result
            .map_err(|error| Failure::runtime(format_args!("{receiver} did not accept {noun}, as {}", error.reason)))?;
        print(format_args!("{receiver} accepted {noun}\n"))?;
    }
    Ok(())
}

/// The sample has the main fields of both a flood alert and an incident, so that it suits a template for either.
fn sample_events() -> [AlertEvent; 2] {
    let (now, id) = (wall_clock(), format!("{:016x}", hash::random_seed()));
    [(RAISED, SEVERITY_WARNING), (CLEARED, SEVERITY_NOTICE)].map(|(state, severity)| {
        let columns = vec![
            ("kind", FieldValue::Text("test".into())),
            ("target", FieldValue::Token(SAMPLE_ADDRESS.into())),
            ("destIP", FieldValue::Token(SAMPLE_ADDRESS.into())),
            ("customer", FieldValue::Text("Example \"customer\"".into())),
            ("pps", FieldValue::Number("250000".into())),
            ("mbps", FieldValue::Number("2400.0".into())),
        ];
        let message = format!("this is a test from `wireql alerts test`, and {SAMPLE_ADDRESS} is not under attack");
        let mut event = AlertEvent::system_event("wireql_test", severity, now, columns, Some(message));
        event.raised_severity = (state == CLEARED).then_some(SEVERITY_WARNING);
        event.attributes = vec![
            ("state", FieldValue::Token(state.into())),
            ("id", FieldValue::Token(id.clone())),
            ("raised_at", FieldValue::from_time(now)),
        ];
        event
    })
}
