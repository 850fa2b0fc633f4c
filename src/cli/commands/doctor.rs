//! `wireql doctor`: examines a packet source with the options of a run. Without a source, lists the interfaces.

use std::path::Path;
use std::sync::{Arc, mpsc};

use indicatif::HumanCount;
use tracing::info;

use crate::capture::{NetDevice, SocketOpener};
use crate::cli::config::Options;
use crate::cli::failure::Failure;
use crate::cli::setup::{settings, source};
use crate::cli::stdout::print;
use crate::doctor::{HomeTable, examine_file, examine_flow_sockets, examine_interface};
use crate::runtime::RunContext;
use crate::sink::append;

pub fn doctor(options: &Options) -> Result<(), Failure> {
    source::validate(options)?;
    if options.read.is_empty() && !options.is_live() {
        return print(format_interface_list());
    }
    let settings = settings::from_options(options)?;
    let home = read_home_table(options)?;
    let run = RunContext::new(&settings);

    let mut reports = Vec::new();
    if options.is_live() {
        run.handle.catch_signals(false).map_err(Failure::runtime)?;
        // The sockets get no filter, so that the doctor also sees the packets that `--filter` rejects.
        let opener = SocketOpener { preprocessor: Arc::default(), ..source::socket_opener(options, &settings, None) };
        for name in &options.interface {
            let report = examine_interface(name, &opener, &settings, home.as_ref(), &run)
                .map_err(|error| source::capture_failure(name, &error))?;
            reports.push(report);
        }
        if options.receives_flows() {
            let (name, sockets) = (source::flow_socket_names(options).join(", "), source::bind_flow_sockets(options)?);
            info!("listening on {name}");
            reports.extend(examine_flow_sockets(&name, sockets, &settings, &run));
        }
    } else {
        let (warning_sender, warning_receiver) = mpsc::channel();
        let file = source::open_files(options, &settings, &run, &warning_sender)?;
        reports.extend(examine_file(file, &warning_sender, &warning_receiver, &settings, home.as_ref()));
    }

    let texts: Vec<String> = reports.iter().map(ToString::to_string).collect();
    let verdict = if reports.iter().any(|report| report.has_findings()) { "" } else { "No problems were found.\n" };
    print(texts.join("\n") + verdict)?;
    if reports.iter().any(|report| report.has_failed()) {
        return Err(Failure::runtime("not all of the traffic could be examined"));
    }
    Ok(())
}

/// Reads the user's own prefixes from `--table home=FILE`. If the table is given more than once, the last file is used.
fn read_home_table(options: &Options) -> Result<Option<HomeTable>, Failure> {
    let Some(table) = options.table.iter().rfind(|table| table.has_name(HomeTable::NAME)) else { return Ok(None) };
    HomeTable::read(Path::new(&table.value)).map(Some).map_err(Failure::usage)
}

fn format_interface_list() -> String {
    let mut text = format!("{:<16}{:<12}{:>6}{:>18}\n", "interface", "link", "MTU", "packets received");
    for device in NetDevice::list_all() {
        let link = if !device.is_up {
            "down"
        } else if device.has_carrier {
            "up"
        } else {
            "no carrier"
        };
        let received = HumanCount(device.received).to_string();
        append!(&mut text, "{:<16}{link:<12}{:>6}{received:>18}\n", device.name, device.mtu);
    }
    text + "\nExamine one with `wireql doctor -i NAME`, or a capture with `wireql doctor -r FILE`.\n"
}
