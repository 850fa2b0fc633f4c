//! One attempt at an action: a call of a webhook, or a run of a program.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{AccessFlags, Pid, access};
use ureq::http::{HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::tls;

const POLL: Duration = Duration::from_millis(5);

pub enum Notifier {
    Webhook { agent: ureq::Agent, url: Uri, headers: Vec<(HeaderName, HeaderValue)> },
    Program { path: PathBuf, arguments: Vec<String> },
}

pub struct DeliveryError {
    pub reason: String,
    /// Another attempt would meet the same answer.
    pub is_final: bool,
}

impl DeliveryError {
    fn passing(reason: impl ToString) -> DeliveryError {
        DeliveryError { reason: reason.to_string(), is_final: false }
    }
}

/// It trusts these authorities, or else the system's.
pub fn web_agent(ca: Option<&Path>) -> Result<ureq::Agent, String> {
    let authorities = tls::authorities(ca).map_err(|error| error.to_string())?;
    let roots: Vec<_> = authorities.iter().map(|authority| Certificate::from_der(authority).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls::provider())
        .root_certs(RootCerts::new_with_certs(&roots));
    // A redirect would take the alert and the headers to a place that the operator never named.
    let agent = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("wireql/", env!("CARGO_PKG_VERSION")));
    Ok(agent.build().into())
}

impl Notifier {
    /// Each header is a line such as `Authorization: Bearer x`. No error repeats one or the URL, as they may be secrets.
    pub fn webhook(url: &str, headers: &[&str], ca: Option<&Path>) -> Result<Notifier, String> {
        let is_web = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
        let url: Uri = url.parse().ok().filter(is_web).ok_or("write http://HOST/PATH or https://HOST/PATH")?;
        let header = |line: &&str| {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
        };
        let headers = headers.iter().map(header).collect::<Option<_>>().ok_or("write a header as `Name: value`")?;
        Ok(Notifier::Webhook { agent: web_agent(ca)?, url, headers })
    }

    /// The words are parted by spaces, and may be in quotes. Nothing in them is expanded.
    pub fn program(command: &str) -> Result<Notifier, String> {
        let words = shlex::split(command).ok_or("a quote is not closed")?;
        let (path, arguments) = words.split_first().ok_or("it names no program")?;
        Ok(Notifier::Program { path: path.into(), arguments: arguments.into() })
    }

    /// Finds at the start what would otherwise fail only in an attack.
    pub fn check(&self) -> Result<(), String> {
        let Notifier::Program { path, .. } = self else { return Ok(()) };
        let folders = std::env::var_os("PATH").filter(|_| path.components().count() == 1).unwrap_or_default();
        let can_run = |path: PathBuf| path.is_file() && access(&path, AccessFlags::X_OK).is_ok();
        let is_found = std::env::split_paths(&folders).any(|folder| can_run(folder.join(path)));
        if is_found { Ok(()) } else { Err(format!("{} is no program that this user can run", path.display())) }
    }

    pub fn attempt(&self, json: &[u8], timeout: Duration) -> Result<(), DeliveryError> {
        match self {
            Notifier::Program { path, arguments } => run(Command::new(path).args(arguments), json, timeout),
            Notifier::Webhook { agent, url, headers } => {
                let request = agent.post(url).config().timeout_global(Some(timeout)).build();
                let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
                let status =
                    request.content_type("application/json").send(json).map_err(DeliveryError::passing)?.status();
                let is_final = !status.is_server_error() && !matches!(status.as_u16(), 408 | 429);
                if status.is_success() {
                    Ok(())
                } else {
                    Err(DeliveryError { reason: format!("it answered {status}"), is_final })
                }
            }
        }
    }
}

fn run(command: &mut Command, json: &[u8], timeout: Duration) -> Result<(), DeliveryError> {
    // Standard output has the rows, and the service manager must hear only from this process.
    command.stdin(Stdio::piped()).stdout(io::stderr()).env_remove("NOTIFY_SOCKET").process_group(0);
    let (mut child, started) = (command.spawn().map_err(DeliveryError::passing)?, Instant::now());
    let (input, line) = (child.stdin.take(), [json, b"\n"].concat());
    // A program that reads nothing would otherwise hold up the wait that is to end it.
    let _ = thread::Builder::new().spawn(move || input.map(|mut input| input.write_all(&line)));
    loop {
        match child.try_wait().map_err(DeliveryError::passing)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(DeliveryError::passing(format!("it ended with {status}"))),
            None if started.elapsed() < timeout => thread::sleep(POLL),
            None => {
                let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
                let _ = child.kill().and_then(|()| child.wait());
                return Err(DeliveryError::passing(format!("it was killed after {timeout:?}")));
            }
        }
    }
}
