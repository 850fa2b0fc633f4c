//! What a run needs to be a service: its user, its listener and its checkpoints.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::{queries, sinks, source};
use crate::capture::{Identity, PrivsepHelper};
use crate::cli::Failure;
use crate::cli::config::Options;
use crate::console::{AccessControl, AdHocSettings, ConsoleState, Server};
use crate::runtime::{Checkpoints, RunContext, Settings};
use crate::sql::CompileOptions;
use crate::storage::text_file;
use crate::tls;
use crate::types::time::SECOND;

const DEFAULT_CHECKPOINT_NS: i64 = 300 * SECOND;
const DEFAULT_ASK_BYTES: usize = 256 << 20;
const DEFAULT_ASK_TIME: Duration = Duration::from_secs(600);
const MIN_TOKEN_BYTES: usize = 16;

fn cannot_become(options: &Options, error: io::Error) -> Failure {
    Failure::usage(format_args!("cannot run as --user {}: {error}", options.user.as_deref().unwrap_or_default()))
}

/// Starts the opener process, if a live run has a user. No thread may have been started.
pub fn appoint_deputy(options: &Options) -> Result<Option<(Identity, PrivsepHelper)>, Failure> {
    let Some(name) = options.user.as_deref().filter(|_| options.is_live()) else { return Ok(None) };
    let backend = options.capture.as_ref().map(|backend| backend.0).unwrap_or_default();
    let appoint =
        |identity| PrivsepHelper::start(&identity, &options.interface, backend).map(|deputy| Some((identity, deputy)));
    Identity::of(name).and_then(appoint).map_err(|error| cannot_become(options, error))
}

pub fn drop_privileges(identity: Option<Identity>, options: &Options) -> Result<(), Failure> {
    identity.map_or(Ok(()), |identity| identity.assume(&[])).map_err(|error| cannot_become(options, error))
}

pub fn check(options: &Options) -> Result<(), Failure> {
    let is_paired = options.tls_cert.is_some() == options.tls_key.is_some();
    if is_paired { Ok(()) } else { Err(Failure::usage("--tls-cert and --tls-key go together")) }
}

/// Reads what [`bind`] would.
pub fn check_secrets(options: &Options) -> Result<(), Failure> {
    if options.listen.is_some() {
        options.token_file.as_deref().map(read_token).transpose()?;
        let pair = options.tls_cert.as_deref().zip(options.tls_key.as_deref());
        pair.map(|(certificate, key)| tls::server(certificate, key)).transpose().map_err(Failure::usage)?;
    }
    Ok(())
}

pub fn read_token(path: &Path) -> Result<String, Failure> {
    let wrong = |reason: String| Failure::usage(format_args!("cannot use --token-file {}: {reason}", path.display()));
    let token = text_file::read(path, 1).map_err(|error| wrong(error.to_string()))?.trim().to_owned();
    let is_sound = token.len() >= MIN_TOKEN_BYTES && token.bytes().all(|byte| byte.is_ascii_graphic());
    if is_sound {
        Ok(token)
    } else {
        Err(wrong(format!("a token is one word of at least {MIN_TOKEN_BYTES} characters")))
    }
}

pub fn bind(options: &Options) -> Result<Option<(Server, AccessControl)>, Failure> {
    let Some(address) = options.listen.as_ref().map(|address| address.0) else { return Ok(None) };
    let token = options
        .token_file
        .as_deref()
        .map_or_else(|| AccessControl::new_token().map_err(Failure::running), read_token)?;
    let server = Server::bind(address, options.tls_cert.as_deref().zip(options.tls_key.as_deref()))
        .map_err(|error| Failure::usage(format_args!("cannot --listen on {address}: {error}")))?;
    Ok(Some((server, AccessControl { token, is_on_loopback: address.ip().is_loopback() })))
}

pub fn serve(
    (server, guard): (Server, AccessControl),
    options: &Options,
    settings: &Settings,
    control: &Arc<RunContext>,
) -> Result<(), Failure> {
    let is_live = options.is_live();
    let asking = AdHocSettings {
        request: CompileOptions {
            geoip: options.geoip.clone(),
            is_endless: is_live,
            is_live,
            is_question: true,
            tracking: queries::tracking(options),
            ..CompileOptions::default()
        },
        settings: settings.clone(),
        files: options.read.clone(),
        memory: options.ask_memory.as_ref().map_or(DEFAULT_ASK_BYTES, |size| size.0),
        time: options.ask_time.as_ref().map_or(DEFAULT_ASK_TIME, |period| Duration::from_nanos(period.0 as u64)),
    };
    if !guard.is_on_loopback && options.tls_cert.is_none() {
        warn!("without --tls-cert, the console's token and its data cross the network in the clear");
    }
    // A token that was made here can be learned in no other way.
    let made = options.token_file.is_none().then(|| format!("#token={}", guard.token));
    let site = ConsoleState {
        control: control.clone(),
        guard,
        source: source::describe(options),
        captures: options.captures_folder(),
        asking,
    };
    let url = server.start(site).map_err(Failure::running)?;
    if made.is_some() || !options.quiet {
        info!("the console is at {url}{}", made.unwrap_or_default());
    }
    Ok(())
}

pub fn checkpoints(options: &Options) -> Result<Option<Checkpoints>, Failure> {
    let period_ns = options.checkpoint.as_ref().map_or(DEFAULT_CHECKPOINT_NS, |period| period.0.max(SECOND));
    let open = |folder| {
        Checkpoints::open(folder, period_ns, options.seed.as_ref().map(|seed| seed.0))
            .map_err(|error| sinks::unusable_state(folder, error))
    };
    options.own_state().filter(|_| options.tier == crate::sql::physical::Role::Whole).map(open).transpose()
}
