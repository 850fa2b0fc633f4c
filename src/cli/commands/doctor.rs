//! `wireql doctor`: examines a source under the options of a run, or with none lists the interfaces.

use std::path::Path;
use std::sync::{Arc, mpsc};

use indicatif::HumanCount;

use crate::capture::{Device, SocketOpener};
use crate::cli::config::Options;
use crate::cli::setup::{settings, source};
use crate::cli::{Failure, print};
use crate::doctor::{Home, examine_file, examine_interface};
use crate::runtime::RunContext;
use crate::sink::append;

const OWN_OPTIONS: [&str; 16] = [
    "config",
    "read",
    "interface",
    "table",
    "filter",
    "decap",
    "dedup",
    "dedup_window",
    "duration",
    "count",
    "lateness",
    "capture",
    "promiscuous",
    "threads",
    "cores",
    "buffer",
];

/// The other options are still taken, so that `doctor` can stand in for `run` in a command.
pub fn hide_others(option: clap::Arg) -> clap::Arg {
    let is_own = OWN_OPTIONS.contains(&option.get_id().as_str());
    option.hide(!is_own)
}

pub fn doctor(options: &Options) -> Result<(), Failure> {
    source::check(options)?;
    if options.read.is_empty() && options.interface.is_empty() {
        return print(interface_list());
    }
    let settings = settings::settings(options)?;
    let home =
        options.table.iter().map(|assignment| &assignment.0).rfind(|(name, _)| name.eq_ignore_ascii_case(Home::TABLE));
    let home = home.map(|(_, path)| Home::read(Path::new(path))).transpose().map_err(Failure::usage)?;
    let (control, remarks) = (RunContext::new(&settings), mpsc::channel());
    let reports = if options.is_live() {
        control.handle.catch_signals(false).map_err(Failure::running)?;
        let opener = SocketOpener { intake: Arc::default(), ..source::opener(options, &settings, None) };
        let examine = |name: &String| {
            examine_interface(name, &opener, &settings, home.as_ref(), &control)
                .map_err(|error| source::cannot_capture(name, &error))
        };
        options.interface.iter().map(examine).collect::<Result<_, _>>()?
    } else {
        vec![examine_file(
            source::open_files(options, &settings, &control, &remarks.0)?,
            remarks,
            &settings,
            home.as_ref(),
        )]
    };
    print(reports.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))?;
    match reports.iter().any(|report| report.has_failed()) {
        true => Err(Failure::running("not all of the traffic could be examined")),
        false => Ok(()),
    }
}

fn interface_list() -> String {
    let mut text = format!("{:<16}{:<12}{:>6}{:>18}\n", "interface", "link", "MTU", "packets received");
    for device in Device::all() {
        let link = if !device.is_up {
            "down"
        } else if device.has_carrier {
            "up"
        } else {
            "no carrier"
        };
        append!(
            &mut text,
            "{:<16}{link:<12}{:>6}{:>18}\n",
            device.name,
            device.mtu,
            HumanCount(device.received).to_string()
        );
    }
    text + "\nExamine one with `wireql doctor -i NAME`, or a capture with `wireql doctor -r FILE`.\n"
}
