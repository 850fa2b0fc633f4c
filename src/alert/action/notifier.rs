//! Makes one attempt to deliver a message, by calling a webhook or by running a program.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{AccessFlags, Pid, access};
use ureq::http::{HeaderName, HeaderValue, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::tls;

/// How often to check whether a program has exited.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The destination of an action.
pub enum Notifier {
    /// A URL that receives each message as the body of a POST request.
    Webhook { agent: ureq::Agent, url: Uri, headers: Vec<(HeaderName, HeaderValue)> },
    /// A program that is run once for each message, and reads the message from its standard input.
    Program { path: PathBuf, arguments: Vec<String> },
}

/// Why an attempt failed.
pub struct DeliveryError {
    /// The `reason` field of the system event `wireql_action_failed`.
    pub reason: String,
    /// Whether another attempt could succeed.
    pub is_retryable: bool,
}

impl DeliveryError {
    fn retryable(reason: impl ToString) -> DeliveryError {
        DeliveryError { reason: reason.to_string(), is_retryable: true }
    }
}

/// Creates an HTTP client that trusts the certificate authorities in `ca_file`, or the system's if there is no file.
pub fn http_client(ca_file: Option<&Path>) -> Result<ureq::Agent, String> {
    let authorities = tls::root_certificates(ca_file).map_err(|error| error.to_string())?;
    let roots: Vec<_> = authorities.iter().map(|authority| Certificate::from_der(authority).to_owned()).collect();
    let tls_config = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls::crypto_provider())
        .root_certs(RootCerts::new_with_certs(&roots))
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls_config)
        // A redirect would send the alert and the headers to a server that the operator did not name.
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("wireql/", env!("CARGO_PKG_VERSION")))
        .build();
    Ok(config.into())
}

impl Notifier {
    /// Creates a webhook. Each header is a line such as `Authorization: Bearer x`.
    ///
    /// The URL and the headers may contain secrets, so the error messages do not quote them.
    pub fn webhook(url: &str, headers: &[&str], ca_file: Option<&Path>) -> Result<Notifier, String> {
        let url = parse_http_url(url).ok_or("write http://HOST/PATH or https://HOST/PATH")?;
        let headers: Option<Vec<_>> = headers.iter().map(|line| parse_header(line)).collect();
        let headers = headers.ok_or("write a header as `Name: value`")?;
        Ok(Notifier::Webhook { agent: http_client(ca_file)?, url, headers })
    }

    /// Creates a program from a command line. Spaces and quotes work as in a shell, but nothing is expanded.
    pub fn program(command: &str) -> Result<Notifier, String> {
        let words = shlex::split(command).ok_or("the command has an unclosed quote")?;
        let (path, arguments) = words.split_first().ok_or("the command is empty")?;
        Ok(Notifier::Program { path: path.into(), arguments: arguments.into() })
    }

    /// Checks that a program can be run, so that a wrong path is found at startup instead of during an attack.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Notifier::Program { path, .. } if !is_runnable(path) => {
                Err(format!("found no program that this user can execute at {}", path.display()))
            }
            _ => Ok(()),
        }
    }

    /// Makes one attempt to deliver a message.
    pub(super) fn notify(&self, json: &[u8], timeout: Duration) -> Result<(), DeliveryError> {
        match self {
            Notifier::Program { path, arguments } => run_program(path, arguments, json, timeout),
            Notifier::Webhook { agent, url, headers } => {
                let mut request = agent.post(url).config().timeout_global(Some(timeout)).build();
                for (name, value) in headers {
                    request = request.header(name, value);
                }
                let response = request.content_type("application/json").send(json).map_err(DeliveryError::retryable)?;
                check_status(response.status())
            }
        }
    }
}

fn parse_http_url(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let is_http = matches!(url.scheme_str(), Some("http" | "https"));
    (is_http && url.host().is_some()).then_some(url)
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

fn check_status(status: StatusCode) -> Result<(), DeliveryError> {
    if status.is_success() {
        return Ok(());
    }
    let is_retryable =
        status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    Err(DeliveryError { reason: format!("it answered {status}"), is_retryable })
}

/// Returns whether this user can execute `program`. A name without a directory is looked up in `PATH`.
fn is_runnable(program: &Path) -> bool {
    let is_executable = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.components().count() != 1 {
        return is_executable(program);
    }
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path).any(|directory| is_executable(&directory.join(program)))
}

/// Runs a program with `json` as one line of input, and kills the program if it is still running after `timeout`.
fn run_program(path: &Path, arguments: &[String], json: &[u8], timeout: Duration) -> Result<(), DeliveryError> {
    let mut child = Command::new(path)
        .args(arguments)
        .stdin(Stdio::piped())
        // wireql's standard output is reserved for rows.
        .stdout(io::stderr())
        // Only wireql itself may report its state to systemd.
        .env_remove("NOTIFY_SOCKET")
        // With a separate process group, a timeout also kills the program's children.
        .process_group(0)
        .spawn()
        .map_err(DeliveryError::retryable)?;
    let started = Instant::now();

    // The write blocks if the program does not read its input, so it must not be on the thread with the timeout.
    if let Some(mut stdin) = child.stdin.take() {
        let line = [json, b"\n"].concat();
        let _ = thread::Builder::new().spawn(move || stdin.write_all(&line));
    }

    loop {
        match child.try_wait().map_err(DeliveryError::retryable)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(DeliveryError::retryable(format!("it ended with {status}"))),
            None if started.elapsed() < timeout => thread::sleep(EXIT_POLL_INTERVAL),
            None => {
                kill_with_process_group(&mut child);
                return Err(DeliveryError::retryable(format!("it was killed after {timeout:?}")));
            }
        }
    }
}

fn kill_with_process_group(child: &mut Child) {
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    // The program may have moved to another process group.
    if child.kill().is_ok() {
        let _ = child.wait();
    }
}
