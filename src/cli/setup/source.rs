//! Checks and opens where the packets come from.

use std::sync::mpsc::Sender;

use crate::capture::file::inputs;
use crate::capture::{ANY, CaptureFile, ExportSocket, InputWarning, OpenError, SocketOpener};
use crate::cli::Failure;
use crate::cli::config::{FlowAddress, Options};
use crate::runtime::{ExtraSocket, Partitioning, RunContext, Settings, SocketKind};
use crate::sql::physical::{Plan, Role};

const DEFAULT_BUFFER_BYTES: usize = 32 << 20;

pub fn check(options: &Options) -> Result<(), Failure> {
    let names = &options.interface;
    let repeated = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name));
    let wrong: String = if !names.is_empty() && !options.read.is_empty() {
        "packets come from a file (-r) or from interfaces (-i), not both".into()
    } else if let Some((_, name)) = repeated {
        format!("-i {name} is given twice, which would count its packets twice")
    } else if names.len() > 1 && names.iter().any(|name| name == ANY) {
        format!("-i {ANY} has the packets of every interface, so another -i would count some twice")
    } else if options.read.iter().filter(|path| *path == "-").count() > 1 {
        "-r - is given twice, and standard input can be read only once".into()
    } else if options.write.is_some() && options.tier != Role::Whole {
        "-w is for one host".into()
    } else if options.prefilter && options.decap {
        "--prefilter cannot see into tunnels, so it does not go with --decap".into()
    } else if options.prefilter && (options.dedup || options.dedup_window.is_some()) {
        "--prefilter could turn away a packet and pass its copy, so it does not go with --dedup".into()
    } else {
        return Ok(());
    };
    Err(Failure::usage(wrong))
}

/// A pipe may be long in giving its header. If a signal comes first, the capture is an empty one.
pub fn open_files(
    options: &Options,
    settings: &Settings,
    control: &RunContext,
    remarks: &Sender<InputWarning>,
) -> Result<CaptureFile, Failure> {
    if options.read.is_empty() {
        return Err(Failure::usage("say where the packets come from: -r FILE, -i INTERFACE or --flows PORT"));
    }
    let (paths, intake, remarks) = (options.read.clone(), settings.intake.clone(), remarks.clone());
    let opened = control.handle.unless_stopped(move || inputs::open(&paths, intake.filter.as_ref(), &remarks));
    match opened.map_err(Failure::running)? {
        Some(Ok(file)) => Ok(file),
        // The signal may have ended the pipe's writer too.
        Some(Err(error)) if !control.handle.is_stop_requested() => Err(Failure::usage(error)),
        _ => Ok(CaptureFile::empty()),
    }
}

/// Where the packets come from, in words.
pub fn describe(options: &Options) -> String {
    let ports = options.flows.iter().filter(|_| options.receives_flows()).map(|address| format!("udp://{}", address.0));
    let files =
        options.read.iter().map(|path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned());
    let sensors = options.sensors.iter().filter(|_| options.tier == Role::Aggregator).map(|name| name.0.clone());
    options.interface.iter().cloned().chain(ports).chain(files).chain(sensors).collect::<Vec<_>>().join(", ")
}

fn buffer_bytes(options: &Options) -> usize {
    options.buffer.as_ref().map_or(DEFAULT_BUFFER_BYTES, |size| size.0)
}

pub fn bind_exports(options: &Options) -> Result<Vec<ExtraSocket>, Failure> {
    let bind = |&FlowAddress(address)| {
        ExportSocket::bind(address, buffer_bytes(options))
            .map(|socket| ExtraSocket { socket: Box::new(socket), kind: SocketKind::FlowExports })
            .map_err(|error| Failure::usage(format_args!("cannot receive --flows on {address}: {error}")))
    };
    options.flows.iter().filter(|_| options.receives_flows()).map(bind).collect()
}

/// With no plan, frames are captured whole.
pub fn opener(options: &Options, settings: &Settings, plan: Option<&Plan>) -> SocketOpener {
    SocketOpener {
        backend: options.capture.as_ref().map(|backend| backend.0).unwrap_or_default(),
        workers: settings.cores.len(),
        intake: settings.intake.clone(),
        is_promiscuous: options.promiscuous.unwrap_or(true),
        buffer_bytes: buffer_bytes(options),
        screen: plan.map(|plan| settings.screen(plan)).unwrap_or_default(),
        steering: plan.map(Settings::steering).unwrap_or_default(),
        is_round_robin: settings.partitioning == Partitioning::RoundRobin,
        seed: settings.seed,
        deputy: None,
    }
}

pub fn cannot_capture(name: &str, error: &OpenError) -> Failure {
    let message = format!("cannot capture on {name}: {error}");
    match error {
        OpenError::Unknown(_) | OpenError::Unsupported(_) | OpenError::Filter(_) => Failure::usage(message),
        OpenError::Permission | OpenError::Down | OpenError::Other(_) => Failure::running(message),
    }
}
