//! Takes the sample, from a file or from an interface, and gathers the findings.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use tracing::info;

use super::finding::{Report, share};
use super::home::Home;
use super::survey::{Kind, Survey, Surveyor};
use super::time_checks::Times;
use super::{interface_checks, traffic_checks};
use crate::capture::{
    BLOCK_TIMEOUT, CaptureFile, CaptureSocket, Chunk, Device, InputWarning, OpenError, OpenedInterface, PcapFilter,
    Preprocessor, SocketOpener, wait_readable,
};
use crate::packet::Frames;
use crate::runtime::{Extent, Limits, RunContext, Settings};
use crate::storage::uninterrupted;
use crate::types::plural;
use crate::types::time::SECOND;

const READ_BYTES: usize = 256 << 10;
const DEFAULT_LISTEN: Duration = Duration::from_secs(3);
/// A live worker only counts the frames after these, so that looking does not itself cause drops.
const MAX_SURVEYED: u64 = 100_000;

/// One worker's view of an interface.
#[derive(Default)]
struct Heard {
    survey: Survey,
    /// Before the filter, and after it.
    offered: u64,
    passed: u64,
    dropped: u64,
}

pub fn examine_file(
    file: CaptureFile,
    (remarks, remarked): (Sender<InputWarning>, Receiver<InputWarning>),
    settings: &Settings,
    home: Option<&Home>,
) -> Report {
    let CaptureFile { name, input, mut cursor, .. } = file;
    let (mut bytes, mut chunk, mut offered) = (input.into_bytes(), Chunk::default(), 0);
    let (mut surveyor, mut times) = (Surveyor::new(settings, home, None), Times::new(settings.lateness_ns));
    let mut limits = Limits::new(settings);
    let error = loop {
        let mut length = 0;
        chunk.load(READ_BYTES, |buffer| match uninterrupted(|| bytes.read(buffer)) {
            Ok(read) => {
                length = read;
                (read, None)
            }
            Err(error) => (0, Some(error)),
        });
        let (_, error) = chunk.resolve(&mut cursor, &Preprocessor::default());
        let (list, buffer) = chunk.frames_and_buffer();
        offered += list.len() as u64;
        settings.intake.apply(list, 0, buffer);
        let extent = Extent::of(list);
        let is_stopped = limits.cut(list, buffer, &extent, None);
        surveyor.observe(Frames { list, buffer, interfaces: cursor.format.interfaces() });
        times.observe(list);
        if is_stopped || error.is_some() || length == 0 {
            break error.or_else(|| cursor.at_end()).filter(|_| !is_stopped);
        }
    };

    let (survey, mut report) = (surveyor.survey, Report::default());
    let passed = survey.count(Kind::Any);
    report.heading = heading(&name, passed, times.span_ns() as f64 / SECOND as f64, &survey);
    if let Err(error) = InputWarning::at_end(&name, &cursor, error, &remarks) {
        report.failure(format!("Reading stopped early: {error}."), "Copy the file again, or mend it with `pcapfix`.");
    } else if offered == 0 {
        report
            .problem("The capture holds no packet.", "Check the interface and the filter of the program that made it.");
    }
    for remark in remarked.try_iter() {
        match remark {
            InputWarning::Skipped { .. } => {
                report.note(format!("{remark}."), "Nothing, unless that was meant to be read.")
            }
            InputWarning::Cut { .. } => {
                report.note(format!("{remark}."), "Nothing, if its writer was stopped or is still at work.")
            }
            InputWarning::Drops { .. } => {
                report.problem(format!("{remark}."), "Capture again with a larger buffer, as by `dumpcap -B 256`.")
            }
        }
    }
    if let merged @ 1.. = survey.count(Kind::Merged) {
        report.problem(
            format!("An offload merged {} from several each, so packet counts read low.", share(merged, passed)),
            "Before capturing, run `sudo ethtool -K INTERFACE gro off lro off tso off gso off`.",
        );
    }
    report_filter(settings.intake.filter.as_ref(), offered, passed, &mut report);
    traffic_checks::report(&survey, settings.intake.filter.is_some(), &mut report);
    times.report(&mut report);
    report
}

/// The opener should have no filter, so that what the settings' own turns away can be counted.
pub fn examine_interface(
    name: &str,
    opener: &SocketOpener,
    settings: &Settings,
    home: Option<&Home>,
    control: &RunContext,
) -> Result<Report, OpenError> {
    let (mut report, device) = (Report::default(), Device::all().into_iter().find(|device| device.name == name));
    let OpenedInterface { sockets, mut monitor, .. } = match opener.open(name) {
        Ok(opened) => opened,
        Err(error) => {
            report.heading = format!("{name}: nothing can be captured");
            return interface_checks::unopened(name, error, &mut report).map(|()| report);
        }
    };
    info!("listening on {name}");
    let (began, total) = (Instant::now(), AtomicU64::new(0));
    let longest = settings.duration_ns.map_or(DEFAULT_LISTEN, |ns| Duration::from_nanos(ns as u64));
    let is_over = |passed: u64| {
        let is_full = settings.count.is_some_and(|count| total.fetch_add(passed, Relaxed) + passed >= count);
        is_full || began.elapsed() >= longest || control.handle.is_stop_requested()
    };
    // Loopback has no hardware address, and no other hosts to watch.
    let address = device.as_ref().and_then(|device| device.address).filter(|address| *address != [0; 6]);
    let heard: Vec<Heard> = std::thread::scope(|scope| {
        let start =
            |socket| scope.spawn(|| listen(socket, Surveyor::new(settings, home, address), &settings.intake, is_over));
        let threads: Vec<_> = sockets.into_iter().map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    let health = monitor.as_mut().map(|monitor| monitor.check()).unwrap_or_else(|error| {
        report.note(
            format!("Its link and its own losses cannot be watched: {error}."),
            "Let wireql open netlink sockets.",
        );
        Default::default()
    });

    let sum = |count: fn(&Heard) -> u64| heard.iter().map(count).sum();
    let (offered, passed, dropped) = (sum(|h| h.offered), sum(|h| h.passed), sum(|h| h.dropped));
    let loads = heard.iter().map(|heard| heard.passed).collect();
    let survey = heard.into_iter().fold(Survey { loads, ..Survey::default() }, |all, heard| all.and(heard.survey));
    report.heading = heading(name, passed, began.elapsed().min(longest).as_secs_f64(), &survey);
    interface_checks::link(name, health.trouble, health.has_flapped, &mut report);
    if offered + dropped + health.lost == 0 && health.trouble.is_none() {
        interface_checks::silence(name, &mut report);
    }
    interface_checks::drops(name, offered, dropped, health.lost, &mut report);
    device.iter().for_each(|device| interface_checks::traffic(device, opener.is_promiscuous, &survey, &mut report));
    report_filter(settings.intake.filter.as_ref(), offered, passed, &mut report);
    traffic_checks::report(&survey, settings.intake.filter.is_some(), &mut report);
    Ok(report)
}

/// `is_over` is told of the frames that have passed since it was last asked.
fn listen(
    mut socket: Box<dyn CaptureSocket>,
    mut surveyor: Surveyor,
    intake: &Preprocessor,
    is_over: impl Fn(u64) -> bool,
) -> Heard {
    let (mut heard, mut told, mut closed) = (Heard::default(), 0, None);
    // The last frames are handed over when their block's time is up.
    while closed.is_none_or(|closed: Instant| closed.elapsed() < 2 * BLOCK_TIMEOUT) {
        let has_read = socket.read(&mut |list, buffer, interfaces| {
            heard.offered += list.len() as u64;
            intake.apply(list, 0, buffer);
            if heard.passed < MAX_SURVEYED {
                surveyor.observe(Frames { list, buffer, interfaces });
            }
            heard.passed += list.len() as u64;
        });
        if closed.is_none() && is_over(heard.passed - std::mem::replace(&mut told, heard.passed)) {
            socket.close_intake();
            closed = Some(Instant::now());
        } else if !has_read {
            wait_readable(socket.descriptors().into_iter(), BLOCK_TIMEOUT);
        }
    }
    Heard { survey: surveyor.survey, dropped: socket.take_counts().dropped, ..heard }
}

fn heading(name: &str, packets: u64, seconds: f64, survey: &Survey) -> String {
    let of_ip = (survey.count(Kind::Ip) * 100).checked_div(survey.count(Kind::Any));
    let of_ip = of_ip.map_or(String::new(), |percent| format!(", {percent}% IP"));
    format!("{name}: {} in {seconds:.1} s{of_ip}", plural(packets, "packet"))
}

fn report_filter(filter: Option<&PcapFilter>, offered: u64, passed: u64, report: &mut Report) {
    if let Some(reason) = filter.and_then(PcapFilter::misfit) {
        report.problem(
            format!("--filter does not apply to some of the links: {reason}."),
            "Use a filter on IP's own headers.",
        );
    } else if offered > 0 && passed == 0 {
        report.problem(
            format!("--filter turned away all {}.", plural(offered, "packet")),
            "Try without it. It sees the outermost IP header, even with --decap.",
        );
    }
}
