//! The command line and the settings file, resolved and handed to the runtime.

mod commands;
mod config;
mod setup;
mod shipped;
mod summary;
mod text_file;
mod top;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{alerts, check, cluster, doctor, explain, fields, manual, query, run, test};
use config::Options;

use crate::log;
use crate::sql::parser::{Diagnostic, SourceText};
use crate::sql::physical::Role;

const EXAMPLES: &str = "\
Examples:
  wireql run heavy_flows -r trace.pcap
  wireql run detectors -i eth0 --listen 9477 --syslog udp://127.0.0.1:514
  wireql query -r trace.pcap 'SELECT srcIP, sum(len) AS bytes FROM IP GROUP BY srcIP ORDER BY bytes DESC LIMIT 10'";

const CASE: &str = "\
Examples:
  queries = [\"mine.gsql\"]
  read = \"attack.pcap\"
  expect = [{ alert = \"mine\", destIP = \"192.0.2.7\" }]";

/// Standing SQL queries over packets, from an interface or a capture file.
#[derive(Parser)]
#[command(name = "wireql", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run query files, or a shipped set by name
    Run(QueryFiles),
    /// Run a query given on the command line
    Query {
        /// The query's text
        text: String,
        #[command(flatten)]
        options: Options,
    },
    /// Run the low level on one of many hosts, and append its partial rows to the cluster's log
    Sensor(QueryFiles),
    /// Run the high level on the rows in that log
    Aggregate(QueryFiles),
    /// Show live rates, drops and top talkers in the terminal
    Top(commands::top::Arguments),
    /// Check queries and settings, and capture nothing
    Check(QueryFiles),
    /// Show how queries are split and partitioned and what they share, and with -r what each costs
    Explain(QueryFiles),
    /// Say why an interface or a capture gives no traffic, or odd traffic, and how to mend it
    #[command(mut_args = doctor::hide_others)]
    Doctor(Options),
    /// Replay cases, each a settings file with the alerts to expect
    #[command(after_help = CASE)]
    Test {
        /// Cases, or folders of .toml files
        #[arg(required = true)]
        cases: Vec<PathBuf>,
    },
    /// List the shipped query sets
    List,
    /// Print a shipped query set
    Show { name: String },
    /// List, clear and silence the alerts of a running service
    Alerts(alerts::Arguments),
    /// List the streams, fields and functions
    Fields,
    /// Print the script with which a shell completes wireql's commands
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
}

#[derive(clap::Args)]
struct QueryFiles {
    /// Query files, folders of .gsql files, or shipped sets by name (see `wireql list`)
    #[arg(value_name = "QUERIES")]
    queries: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl QueryFiles {
    fn into_options(self) -> Result<Options, Failure> {
        config::complete(Options { queries: self.queries, ..self.options })
    }
}

/// Why a command ends badly: a finished message, and the exit code.
struct Failure {
    message: String,
    code: u8,
}

impl Failure {
    /// Something was wrong with what was asked, and no packet has been read.
    fn usage(message: impl std::fmt::Display) -> Failure {
        Failure { message: format!("error: {message}"), code: 2 }
    }

    fn running(message: impl std::fmt::Display) -> Failure {
        Failure { code: 1, ..Failure::usage(message) }
    }

    fn in_text(diagnostic: &Diagnostic, sources: &[SourceText]) -> Failure {
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        Failure { message: diagnostic.render(sources, colour), code: 2 }
    }

    fn show(&self) {
        log::write_verbatim(&self.message);
    }
}

/// Writes a command's whole answer. A reader that leaves early is no error.
fn print(text: impl std::fmt::Display) -> Result<(), Failure> {
    match io::stdout().write_all(text.to_string().as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::running(format_args!("cannot write: {error}")))
        }
        _ => Ok(()),
    }
}

/// Runs the `wireql` command with this process's arguments.
pub fn main() -> ExitCode {
    // The other threads would wait for ever on one that had panicked, so a bug ends them all.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log::flush_briefly();
        report(panic);
        std::process::abort();
    }));
    log::init();
    let done = match Arguments::parse().command {
        Command::Run(files) => files.into_options().and_then(|options| run::run(&options)),
        Command::Query { text, options } => query::query(text, options),
        Command::Sensor(files) => {
            files.into_options().and_then(|options| cluster::sensor(&options.of_tier(Role::Sensor)))
        }
        Command::Aggregate(files) => {
            files.into_options().and_then(|options| cluster::aggregate(&options.of_tier(Role::Aggregator)))
        }
        Command::Check(files) => files.into_options().and_then(|options| check::check(&options)),
        Command::Explain(files) => files.into_options().and_then(|options| explain::explain(&options)),
        Command::Doctor(flags) => config::complete(flags).and_then(|options| doctor::doctor(&options)),
        Command::Test { cases } => test::test(&cases),
        Command::Top(arguments) => commands::top::top(arguments),
        Command::List => shipped::list(),
        Command::Show { name } => shipped::show(&name),
        Command::Alerts(arguments) => alerts::alerts(arguments),
        Command::Fields => fields::fields(),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { folder } => manual::write_pages(&folder),
    };
    let code = done.map_or_else(
        |failure| {
            failure.show();
            ExitCode::from(failure.code)
        },
        |()| ExitCode::SUCCESS,
    );
    log::flush();
    code
}
