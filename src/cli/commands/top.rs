//! `wireql top`: shows live traffic in the terminal, either from its own capture or from the console of a service.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::run;
use crate::cli::arguments::TopArguments;
use crate::cli::config::{self, Options, SocketAddress};
use crate::cli::failure::Failure;
use crate::cli::setup::service;
use crate::cli::top;
use crate::console::StatusSnapshot;
use crate::runtime::RunContext;
use crate::{alert, log};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// A run needs a query, although the screen shows only the traffic statistics. The rows of this query are not printed.
const PLACEHOLDER_QUERY: &str = "SELECT count(*) FROM PKT GROUP BY time";

pub fn top(arguments: TopArguments) -> Result<(), Failure> {
    if !io::stdout().is_terminal() {
        return Err(Failure::usage("top needs a terminal; to print rows instead, use `wireql run top_talkers`"));
    }
    if arguments.interface.is_empty() { watch_service(arguments) } else { watch_interfaces(arguments) }
}

/// Captures on this thread, and draws the screen on a second thread.
fn watch_interfaces(TopArguments { interface, filter, decap, .. }: TopArguments) -> Result<(), Failure> {
    let source = interface.join(", ");
    let options = Options {
        interface,
        filter,
        decap,
        query_text: Some(PLACEHOLDER_QUERY.into()),
        quiet: true,
        suppresses_rows: true,
        collects_traffic_stats: true,
        ..Options::default()
    };
    let mut screen_thread = None;
    let run_result = run::run_with_hook(&options, |run| screen_thread = Some(spawn_screen(run.clone(), source)));
    // The screen thread is joined even if the run failed, so that it restores the terminal before an error is printed.
    let screen_result = match screen_thread {
        Some(Ok(thread)) => thread.join().unwrap_or(Ok(())),
        Some(Err(spawn_error)) => Err(spawn_error),
        None => Ok(()),
    };
    run_result?;
    screen_result.map_err(Failure::runtime)
}

/// Starts the thread that draws the screen. The thread ends when the run stops, and stops the run when the user quits.
fn spawn_screen(run: Arc<RunContext>, source: String) -> io::Result<JoinHandle<io::Result<()>>> {
    thread::Builder::new().name("screen".into()).spawn(move || {
        let snapshot = || StatusSnapshot::new(&run, &run.metrics.stats(), &source);
        // Log messages would overwrite the screen.
        let result = log::suppressed(|| top::show(snapshot(), || Ok(snapshot()), || run.handle.is_stop_requested()));
        run.handle.request_stop();
        result
    })
}

/// Polls the console of a running service.
fn watch_service(TopArguments { url, config, token_file, ca, .. }: TopArguments) -> Result<(), Failure> {
    let options = config::load(Options { config, token_file, ..Options::default() })?;
    let url = service_url(url, &options)?;
    let agent = alert::http_client(&url, ca.as_deref()).map_err(Failure::usage)?;
    let token = match &options.token_file {
        Some(path) => service::read_token(path)?,
        None => String::new(),
    };
    let fetch = || fetch_snapshot(&agent, &url, &token);
    let initial = fetch().map_err(|reason| Failure::runtime(format_args!("cannot watch {url}: {reason}")))?;
    top::show(initial, fetch, || false).map_err(Failure::runtime)
}

/// Returns the URL of the service's console. `argument` is a URL, an address or a port. Without an argument, the
/// address comes from the `listen` key of the config file.
fn service_url(argument: Option<String>, options: &Options) -> Result<String, Failure> {
    let SocketAddress(address) = match argument {
        Some(url) if url.contains("://") => return Ok(url),
        Some(address) => address.parse().map_err(Failure::usage)?,
        None => options.listen.ok_or_else(|| {
            Failure::usage("name an interface with -i, or a service by its --listen address or by -c FILE")
        })?,
    };
    let scheme = if options.tls_cert.is_some() { "https" } else { "http" };
    Ok(format!("{scheme}://{address}"))
}

fn fetch_snapshot(agent: &ureq::Agent, url: &str, token: &str) -> Result<StatusSnapshot, String> {
    let request = agent
        .get(format!("{}/api/state", url.trim_end_matches('/')))
        .header("authorization", format!("Bearer {token}"))
        .config()
        .timeout_global(Some(REQUEST_TIMEOUT))
        .proxy(None)
        .build();
    let mut response = request.call().map_err(|error| error.to_string())?;
    match response.status().as_u16() {
        200 => {
            let body = io::BufReader::new(response.body_mut().as_reader());
            serde_json::from_reader(body).map_err(|error| error.to_string())
        }
        401 => Err("the service needs a valid token; pass it with --token-file".into()),
        status => Err(format!("the service returned HTTP status {status}")),
    }
}
