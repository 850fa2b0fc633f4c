//! `wireql top`, on an interface of its own or on a service's `--listen`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::run;
use crate::alert;
use crate::cli::config::{self, Address, Options};
use crate::cli::setup::service;
use crate::cli::{Failure, top};
use crate::console::StatusSnapshot;
use crate::runtime::RunContext;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// Capture on this interface; may be repeated
    #[arg(short, long, value_name = "NAME", conflicts_with_all = ["url", "config"])]
    interface: Vec<String>,
    /// Keep only the packets that match this tcpdump filter
    #[arg(long, value_name = "EXPR", requires = "interface")]
    filter: Option<String>,
    /// Take addresses from inside tunnels
    #[arg(long, requires = "interface")]
    decap: bool,
    /// Or watch the service whose --listen is this port, address or URL
    url: Option<String>,
    /// Or take that from the service's settings file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The service's token, unless it is on loopback
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust these authorities for https, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

pub fn top(arguments: Arguments) -> Result<(), Failure> {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage("top needs a terminal; `wireql run top_talkers` gives rows"));
    }
    if arguments.interface.is_empty() { watch(arguments) } else { capture(arguments) }
}

fn capture(Arguments { interface, filter, decap, .. }: Arguments) -> Result<(), Failure> {
    let (source, text) = (interface.join(", "), Some("SELECT count(*) FROM PKT GROUP BY time".into()));
    let options = Options {
        interface,
        filter,
        decap,
        text,
        quiet: true,
        prints_nothing: true,
        has_pulse: true,
        ..Options::default()
    };
    let mut screen = None;
    let start = |control: &Arc<RunContext>| {
        let control = control.clone();
        screen = Some(std::thread::Builder::new().name("screen".into()).spawn(move || {
            let look = || Ok(StatusSnapshot::of(&control, &control.metrics.stats(), &source));
            let shown = crate::log::suppressed(|| {
                top::show(look().unwrap_or_default(), look, || control.handle.is_stop_requested())
            });
            control.handle.request_stop();
            shown
        }));
    };
    let ran = run::run_and(&options, start);
    let shown =
        screen.map_or(Ok(()), |started| started.and_then(|screen: JoinHandle<_>| screen.join().unwrap_or(Ok(()))));
    ran.and(shown.map_err(Failure::running))
}

fn watch(Arguments { url, config, token_file, ca, .. }: Arguments) -> Result<(), Failure> {
    let options = config::complete(Options { config, token_file, ..Options::default() })?;
    let of_address =
        |Address(address)| format!("http{}://{address}", if options.tls_cert.is_some() { "s" } else { "" });
    let url = match url {
        Some(url) if url.contains("://") => url,
        Some(address) => of_address(address.parse().map_err(Failure::usage)?),
        None => options.listen.clone().map(of_address).ok_or_else(|| {
            Failure::usage("name an interface with -i, or a service by its --listen address or by -c FILE")
        })?,
    };
    let agent = alert::web_agent(ca.as_deref()).map_err(Failure::usage)?;
    let token = options.token_file.as_deref().map(service::read_token).transpose()?.unwrap_or_default();
    let look = || {
        let request = agent
            .get(format!("{}/api/state", url.trim_end_matches('/')))
            .header("authorization", format!("Bearer {token}"));
        let mut answer = request
            .config()
            .timeout_global(Some(TIMEOUT))
            .proxy(None)
            .build()
            .call()
            .map_err(|error| error.to_string())?;
        match answer.status().as_u16() {
            200 => serde_json::from_reader(io::BufReader::new(answer.body_mut().as_reader()))
                .map_err(|error| error.to_string()),
            401 => Err("it needs its --token-file".into()),
            status => Err(format!("it answered {status}")),
        }
    };
    let first = look().map_err(|reason| Failure::running(format_args!("cannot watch {url}: {reason}")))?;
    top::show(first, look, || false).map_err(Failure::running)
}
