//! Validates and opens the packet source: capture files, interfaces, or UDP ports for flow exports.

use std::sync::mpsc::Sender;

use crate::capture::file::inputs;
use crate::capture::{ANY_INTERFACE, Backend, CaptureFile, ExportSocket, InputWarning, OpenError, SocketOpener};
use crate::cli::config::{FlowAddress, Options};
use crate::cli::failure::Failure;
use crate::runtime::{ExtraSocket, Partitioning, RunContext, Settings, SocketKind};
use crate::sql::physical::{Plan, Role};

const DEFAULT_BUFFER_BYTES: usize = 32 << 20;

/// Rejects combinations of source options that cannot work or would count packets twice.
pub fn validate(options: &Options) -> Result<(), Failure> {
    let interfaces = &options.interface;
    if !interfaces.is_empty() && !options.read.is_empty() {
        return Err(Failure::usage("packets come from a file (-r) or from interfaces (-i), not both"));
    }
    for (index, name) in interfaces.iter().enumerate() {
        if interfaces[..index].contains(name) {
            return Err(Failure::usage(format_args!("-i {name} is given twice, which would count its packets twice")));
        }
    }
    if interfaces.len() > 1 && interfaces.iter().any(|name| name == ANY_INTERFACE) {
        return Err(Failure::usage(format_args!(
            "-i {ANY_INTERFACE} captures on every interface, so another -i would count some packets twice"
        )));
    }
    if options.read.iter().filter(|path| *path == "-").count() > 1 {
        return Err(Failure::usage("-r - is given twice, and standard input can be read only once"));
    }
    if options.write.is_some() && options.role != Role::Standalone {
        return Err(Failure::usage("-w cannot be used in a cluster"));
    }
    if options.prefilter && options.decap {
        return Err(Failure::usage("--prefilter cannot be used with --decap, because it cannot see into tunnels"));
    }
    if options.prefilter && (options.dedup || options.dedup_window.is_some()) {
        return Err(Failure::usage(
            "--prefilter cannot be used with --dedup, because it could discard a packet and keep its duplicate",
        ));
    }
    Ok(())
}

/// Opens the inputs of `--read` as one capture.
///
/// Reading the header from a pipe can block indefinitely. If a signal stops the run during that wait, the result is an
/// empty capture.
pub fn open_files(
    options: &Options,
    settings: &Settings,
    run: &RunContext,
    warnings: &Sender<InputWarning>,
) -> Result<CaptureFile, Failure> {
    if options.read.is_empty() {
        let hint = options.history.as_ref().map(|history| {
            format!("; to fill a STORE from another store, read that store with -r {}/NAME", history.display())
        });
        return Err(Failure::usage(format_args!(
            "specify a packet source: -r FILE, -i INTERFACE or --flows PORT{}",
            hint.unwrap_or_default()
        )));
    }
    let paths = options.read.clone();
    let preprocessor = settings.preprocessor.clone();
    let warnings = warnings.clone();
    let open = move || inputs::open(&paths, preprocessor.filter.as_ref(), &warnings);
    match run.handle.run_unless_stopped(open).map_err(Failure::runtime)? {
        Some(Ok(file)) => Ok(file),
        Some(Err(error)) if !run.handle.is_stop_requested() => Err(Failure::usage(error)),
        // An error after a stop request is ignored, because the same signal may have ended the writer of the pipe.
        Some(Err(_)) | None => Ok(CaptureFile::empty()),
    }
}

/// Describes the source for the log and the console, as in `eth0, udp://[::]:2055`.
pub fn describe(options: &Options) -> String {
    let mut names = options.interface.clone();
    if options.receives_flows() {
        names.extend(flow_socket_names(options));
    }
    for path in &options.read {
        names.push(path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned());
    }
    if options.role == Role::Aggregator {
        names.extend(options.sensors.iter().map(|name| name.0.clone()));
    }
    names.extend(options.history_to_read().map(|directory| directory.display().to_string()));
    names.join(", ")
}

pub fn flow_socket_names(options: &Options) -> Vec<String> {
    options.flows.iter().map(|FlowAddress(address)| format!("udp://{address}")).collect()
}

/// Binds a UDP socket for each `--flows` address, if the run receives flow exports.
pub fn bind_flow_sockets(options: &Options) -> Result<Vec<ExtraSocket>, Failure> {
    let mut sockets = Vec::new();
    if !options.receives_flows() {
        return Ok(sockets);
    }
    for &FlowAddress(address) in &options.flows {
        let socket = ExportSocket::bind(address, buffer_bytes(options))
            .map_err(|error| Failure::usage(format_args!("cannot receive --flows on {address}: {error}")))?;
        sockets.push(ExtraSocket {
            socket: Box::new(socket),
            kind: SocketKind::FlowExports,
            port: Some(address.port()),
        });
    }
    Ok(sockets)
}

/// Returns the configuration for opening capture sockets. A plan lets the kernel truncate, filter and steer frames to
/// suit the queries. Without a plan, complete frames are captured.
pub fn socket_opener(options: &Options, settings: &Settings, plan: Option<&Plan>) -> SocketOpener {
    SocketOpener {
        backend: backend(options),
        workers: settings.cores.len(),
        preprocessor: settings.preprocessor.clone(),
        is_promiscuous: options.promiscuous.unwrap_or(true),
        buffer_bytes: buffer_bytes(options),
        kernel_filter: plan.map(|plan| settings.kernel_filter(plan)).unwrap_or_default(),
        steering: plan.map(Settings::steering).unwrap_or_default(),
        is_round_robin: settings.partitioning == Partitioning::RoundRobin,
        seed: settings.seed,
        privsep_helper: None,
    }
}

/// Returns the capture method that `--capture` selects.
pub fn backend(options: &Options) -> Backend {
    options.capture.map(|name| name.0).unwrap_or_default()
}

fn buffer_bytes(options: &Options) -> usize {
    options.buffer.map_or(DEFAULT_BUFFER_BYTES, |size| size.bytes)
}

/// Returns the error for an interface that cannot be opened. The exit code depends on whether the cause is in the
/// options or in the state of the host.
pub fn capture_failure(interface: &str, error: &OpenError) -> Failure {
    let message = format!("cannot capture on {interface}: {error}");
    match error {
        OpenError::NoSuchInterface(_) | OpenError::Unsupported(_) | OpenError::Filter(_) => Failure::usage(message),
        OpenError::PermissionDenied | OpenError::Down | OpenError::Other(_) => Failure::runtime(message),
    }
}
