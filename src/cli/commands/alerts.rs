//! `wireql alerts`: lists, clears and silences the alerts of a service, through its `--state` folder.

use std::path::PathBuf;

use crate::alert::{AlertStore, OperatorRequest, Silence};
use crate::cli::config::{self, Options, Period};
use crate::cli::setup::queries;
use crate::cli::{Failure, print};
use crate::log::suppressed;
use crate::sink::append;
use crate::sql::parser::did_you_mean;
use crate::types::address;
use crate::types::time::{LATEST, timestamp, wall_clock};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// The service's --state folder
    #[arg(long, value_name = "FOLDER", global = true)]
    state: Option<PathBuf>,
    /// Take that from the service's settings file
    #[arg(short, long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the open alerts and the silences (the default)
    List,
    /// Clear an open alert; it is raised anew if its key is still in the results
    Clear { id: String },
    /// Raise and recall nothing of an alert for a while, or only of its keys with these values
    Silence {
        alert: String,
        values: Vec<String>,
        /// How long, as in 2h
        #[arg(long = "for", value_name = "TIME", default_value = "1h")]
        period: Period,
    },
    /// End a silence, given as it was made
    Unsilence { alert: String, values: Vec<String> },
}

pub fn alerts(Arguments { action, state, config }: Arguments) -> Result<(), Failure> {
    let options = config::complete(Options { state, config, ..Options::default() })?;
    let folder = options
        .state
        .clone()
        .ok_or_else(|| Failure::usage("name the service's state with --state FOLDER or -c FILE"))?;
    let unusable = |error| Failure::running(format_args!("cannot use the state in {}: {error}", folder.display()));
    let (store, now) = (AlertStore::at(&folder).map_err(unusable)?, wall_clock());
    let stored = store.load().map_err(unusable)?;
    // An address is compared as it is printed.
    let as_printed = |value: String| address::parse(&value).map_or(value, |own| own.cell().display(own.ty).to_string());
    let silence = |alert: String, values: Vec<String>, until| {
        OperatorRequest::Silence(Silence {
            alert: alert.to_ascii_lowercase(),
            values: values.into_iter().map(as_printed).collect(),
            until,
        })
    };
    let request = match action.unwrap_or(Action::List) {
        Action::List => {
            let mut text = String::new();
            for open in &stored.open {
                let (id, raised) = (open.case.id(&open.alert, &open.key), timestamp(open.case.raised.unwrap_or(0)));
                let values: String = open
                    .case
                    .evidence
                    .columns
                    .iter()
                    .map(|(name, value)| format!(" {name}={}", value.in_words()))
                    .collect();
                append!(&mut text, "{id}  {}  since {raised:.0} {values}\n", open.alert);
            }
            for Silence { alert, values, until } in stored.silences.iter().filter(|silence| silence.until > now) {
                append!(&mut text, "silenced          {alert}  until {:.0}  {}\n", timestamp(*until), values.join(" "));
            }
            return print(if text.is_empty() { "no alert is open\n".into() } else { text });
        }
        Action::Clear { id } if stored.open.iter().any(|open| open.case.id(&open.alert, &open.key) == id) => {
            OperatorRequest::Clear { id }
        }
        Action::Clear { id } => {
            return Err(Failure::usage(format_args!("no open alert has the id {id}; `wireql alerts` lists them")));
        }
        Action::Silence { alert, values, period } => {
            check_name(&alert, &options)?;
            let until = now.saturating_add(period.0).min(LATEST);
            let told = format!("{alert} is silenced until {:.0}\n", timestamp(until));
            return store.leave(&silence(alert, values, until), now).map_err(unusable).and_then(|()| print(told));
        }
        Action::Unsilence { alert, values } => silence(alert, values, 0),
    };
    store.leave(&request, now).map_err(unusable)
}

/// Only a settings file says which alerts there are. Queries that are wrong just now must not stand in the way of a silence.
fn check_name(name: &str, options: &Options) -> Result<(), Failure> {
    // A plan keeps its life cycles only where alerts would go somewhere.
    let options = &Options { dry_run: true, ..options.clone() };
    let Ok(plan) = suppressed(|| queries::compile(options)) else { return Ok(()) };
    let names = Vec::from_iter(plan.outputs.iter().filter(|own| own.life_cycle.is_some()).map(|own| own.name.as_str()));
    if options.queries.is_empty() || names.iter().any(|own| own.eq_ignore_ascii_case(name)) {
        return Ok(());
    }
    let hint = did_you_mean(name, names).unwrap_or_else(|| "`wireql check` names the queries".into());
    Err(Failure::usage(format_args!("no alert with a key is named `{name}`; {hint}")))
}
