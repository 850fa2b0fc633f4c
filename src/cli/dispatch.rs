//! The entry point, which parses the command line and calls the subcommand.

use std::panic;
use std::process::{self, ExitCode};

use clap::Parser;

use super::arguments::{Arguments, CliCommand, RunArguments};
use super::commands::{
    alerts, check, cluster, doctor, explain, fields, history, manual, mitigate, model, query, run, sensor, sets, test,
    top, tune,
};
use super::config::{self, Options};
use super::failure::Failure;
use crate::registry::Extensions;
use crate::sql::physical::Role;
use crate::{log, threads};

/// Runs the `wireql` command with this process's arguments.
pub fn main() -> ExitCode {
    main_with(Extensions::new())
}

/// Runs the `wireql` command with this process's arguments, and with a program's own registrations.
///
/// Call this once, from the program's `main`, before any thread is started. The command takes over the process: it handles
/// signals, logs to standard error, may fork, and aborts on a panic.
pub fn main_with(extensions: Extensions) -> ExitCode {
    super::extensions::install(extensions);
    abort_on_panic();
    log::init();
    let exit_code = match execute(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.log();
            ExitCode::from(failure.exit_code)
        }
    };
    log::flush();
    exit_code
}

/// Makes a panic in any thread end the process. Otherwise the remaining threads would wait for that thread for ever.
/// The exception is an ad hoc query, which fails alone.
fn abort_on_panic() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if threads::is_catching_panics() {
            return;
        }
        if threads::record_contained_panic(panic) {
            return log::write_verbatim(&format!("wireql: warning: an ad hoc query failed, as it {panic}"));
        }
        log::flush_briefly();
        default_hook(panic);
        process::abort();
    }));
}

fn execute(command: CliCommand) -> Result<(), Failure> {
    match command {
        CliCommand::Run(arguments) => run::run(&load_options(arguments)?),
        CliCommand::Query { text, options } => query::query(text, options),
        CliCommand::Sensor(arguments) => sensor::sensor(&load_options(arguments)?.with_cluster_role(Role::Sensor)),
        CliCommand::Aggregate(arguments) => {
            cluster::aggregate(&load_options(arguments)?.with_cluster_role(Role::Aggregator))
        }
        CliCommand::Top(arguments) => top::top(arguments),
        CliCommand::Check(arguments) => check::check(&load_options(arguments)?),
        CliCommand::Explain(arguments) => explain::explain(&load_options(arguments)?),
        CliCommand::Doctor(flags) => doctor::doctor(&config::load(flags)?),
        CliCommand::Test { cases } => test::test(&cases),
        CliCommand::List => sets::list(),
        CliCommand::Show { name } => sets::show(&name),
        CliCommand::Alerts(arguments) => alerts::alerts(arguments),
        CliCommand::History { history, config } => history::describe_stores(history, config),
        CliCommand::Mitigate(arguments) => mitigate::mitigate(arguments),
        CliCommand::Tune { margin, options } => tune::tune(margin, options),
        CliCommand::Model(command) => model::model(command),
        CliCommand::Fields => fields::fields(),
        CliCommand::Completions { shell } => manual::completions(shell),
        CliCommand::Man { directory } => manual::write_man_pages(&directory),
    }
}

/// Merges the positional queries and the flags with the config file.
fn load_options(arguments: RunArguments) -> Result<Options, Failure> {
    config::load(Options { queries: arguments.queries, ..arguments.options })
}
