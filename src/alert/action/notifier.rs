//! Makes one attempt to deliver a message, by calling a webhook or by running a program.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{AccessFlags, Pid, access};
use ureq::http::header::{CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Uri};
use ureq::unversioned::resolver::DefaultResolver;

use super::webhook_format::{RAISED_SEVERITY, WebhookFormat};
use crate::alert::event::AlertEvent;
use crate::alert::field_value::FieldValue;
use crate::sql::physical::severity_name;
use crate::{log, tls};

/// How often to check whether a program has exited.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A longer `Retry-After` is shortened to this, because no message goes to the webhook in the meantime.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// A longer line of a program's output is logged in several parts.
const MAX_OUTPUT_LINE_BYTES: u64 = 4096;
const MAX_QUOTED_REPLY_BYTES: u64 = 300;

/// The destination of an action.
pub enum Notifier {
    /// A URL that receives each message as the body of a POST request.
    Webhook { agent: ureq::Agent, url: Uri, headers: Vec<(HeaderName, HeaderValue)>, format: WebhookFormat },
    /// A program that is run once for each message, and reads the message from its standard input.
    Program { path: PathBuf, arguments: Vec<String> },
}

/// Why an attempt failed.
pub struct DeliveryError {
    /// The `reason` field of the system event `wireql_action_failed`.
    pub reason: String,
    /// Whether another attempt could succeed.
    pub is_retryable: bool,
    /// How long the webhook has asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl DeliveryError {
    fn retryable(reason: impl ToString) -> DeliveryError {
        DeliveryError { reason: reason.to_string(), is_retryable: true, retry_after: None }
    }
}

/// Returns the proxy for `url`, by the environment variables that curl reads. A loopback address never has a proxy.
///
/// ureq's own choice would apply `HTTPS_PROXY` to plain HTTP, and to this host.
fn proxy_for(url: &Uri) -> Result<Option<ureq::Proxy>, String> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if is_loopback || ureq::Proxy::try_from_env().is_none_or(|proxy| proxy.is_no_proxy(url)) {
        return Ok(None);
    }
    let scheme_variable = if url.scheme_str() == Some("https") { "https_proxy" } else { "http_proxy" };
    let names = [scheme_variable, "all_proxy"].into_iter().flat_map(|name| [name.into(), name.to_ascii_uppercase()]);
    let mut values = names.filter_map(|name: String| Some((std::env::var(&name).ok()?, name)));
    let Some((value, name)) = values.find(|(value, _)| !value.is_empty()) else { return Ok(None) };
    ureq::Proxy::new(&value).map(Some).map_err(|_| format!("{name} is not the URL of a proxy"))
}

/// Creates an HTTP client for `url`. The client trusts the certificate authorities in `ca_file`, or the system's if there
/// is no file.
pub fn http_client(url: &str, ca_file: Option<&Path>) -> Result<ureq::Agent, String> {
    let proxy = parse_http_url(url).map_or(Ok(None), |url| proxy_for(&url))?;
    let tls_config = tls::client_config(ca_file, None).map_err(|error| error.to_string())?;
    let config = ureq::Agent::config_builder()
        .proxy(proxy)
        // A redirect would send the alert and the headers to a server that the operator did not name.
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("wireql/", env!("CARGO_PKG_VERSION")))
        .build();
    Ok(ureq::Agent::with_parts(config, tls::https_connector(tls_config), DefaultResolver::default()))
}

impl Notifier {
    /// Creates a webhook. Each header is a line such as `Authorization: Bearer x`.
    ///
    /// The URL and the headers may contain secrets, so the error messages do not quote them.
    pub fn webhook(
        url: &str,
        headers: &[&str],
        format: WebhookFormat,
        ca_file: Option<&Path>,
    ) -> Result<Notifier, String> {
        let parsed_url = parse_http_url(url).ok_or("write http://HOST/PATH or https://HOST/PATH")?;
        let headers: Option<Vec<_>> = headers.iter().map(|line| parse_header(line)).collect();
        let mut headers = headers.ok_or("write a header as `Name: value`")?;
        if headers.iter().all(|(name, _)| name != CONTENT_TYPE) {
            headers.push((CONTENT_TYPE, HeaderValue::from_static("application/json")));
        }
        Ok(Notifier::Webhook { agent: http_client(url, ca_file)?, url: parsed_url, headers, format })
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

    /// Returns the event with the attributes that this destination needs beyond those of `--events`.
    pub fn complete(&self, event: &AlertEvent) -> AlertEvent {
        let has_format = matches!(self, Notifier::Webhook { format, .. } if !matches!(format, WebhookFormat::Json));
        let severity = event.raised_severity.filter(|_| has_format);
        let mut event = event.clone();
        event
            .attributes
            .extend(severity.map(|severity| (RAISED_SEVERITY, FieldValue::Token(severity_name(severity).into()))));
        event
    }

    /// Makes one attempt to deliver a message.
    pub fn notify(&self, json: &[u8], timeout: Duration) -> Result<(), DeliveryError> {
        match self {
            Notifier::Program { path, arguments } => run_program(path, arguments, json, timeout),
            Notifier::Webhook { agent, url, headers, format } => {
                let body = format.render(json).map_err(|reason| DeliveryError {
                    reason,
                    is_retryable: false,
                    retry_after: None,
                })?;
                let mut request = agent.post(url).config().timeout_global(Some(timeout)).build();
                for (name, value) in headers {
                    request = request.header(name, value);
                }
                check_response(request.send(&body).map_err(DeliveryError::retryable)?)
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

/// Reads a `Retry-After` header, which holds a number of seconds or a date.
fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

/// For a refusal, the error quotes the start of the reply, in which a service says what is wrong.
fn check_response(mut response: Response<ureq::Body>) -> Result<(), DeliveryError> {
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let is_retryable =
        status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let mut reply = Vec::new();
    let _ = response.body_mut().as_reader().take(MAX_QUOTED_REPLY_BYTES).read_to_end(&mut reply);
    let reply = Vec::from_iter(String::from_utf8_lossy(&reply).split_whitespace()).join(" ");
    Err(DeliveryError {
        reason: if reply.is_empty() {
            format!("it answered {status}")
        } else {
            format!("it answered {status}: {reply:?}")
        },
        is_retryable,
        retry_after: parse_retry_after(response.headers()).filter(|_| is_retryable),
    })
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
    // The output goes through the log's queue, so that a blocked standard error cannot block the program.
    let (output, output_writer) = io::pipe().map_err(DeliveryError::retryable)?;
    thread::Builder::new().spawn(move || log_output(output)).map_err(DeliveryError::retryable)?;
    let mut child = Command::new(path)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(output_writer.try_clone().map_err(DeliveryError::retryable)?)
        .stderr(output_writer)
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

/// Copies a program's output to the log, until the program and its children have closed the pipe.
fn log_output(output: PipeReader) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while output.by_ref().take(MAX_OUTPUT_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        log::write_verbatim(String::from_utf8_lossy(&line).trim_end_matches('\n'));
        line.clear();
    }
}

fn kill_with_process_group(child: &mut Child) {
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    // The program may have moved to another process group.
    if child.kill().is_ok() {
        let _ = child.wait();
    }
}
