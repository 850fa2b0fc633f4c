//! Examines a live interface, by capturing on it for a few seconds with as many workers as a run would use.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::info;

use super::home_table::HomeTable;
use super::report::DoctorReport;
use super::survey::{Survey, Surveyor};
use super::{interface_checks, traffic_checks};
use crate::capture::{
    BLOCK_TIMEOUT, CaptureSocket, NetDevice, OpenError, OpenedInterface, Preprocessor, SocketOpener, wait_readable,
};
use crate::packet::Frames;
use crate::runtime::{RunContext, Settings};

/// How long to capture without `--duration`.
const DEFAULT_DURATION: Duration = Duration::from_secs(3);

/// The number of frames that each worker inspects. Later frames are only counted, so that the cost of inspecting them
/// does not itself cause drops.
const MAX_SURVEYED_FRAMES: u64 = 100_000;

/// The result of capturing, for one worker or for all workers together.
#[derive(Default)]
struct CaptureSample {
    survey: Survey,
    /// The number of packets before `--filter` was applied.
    unfiltered_packets: u64,
    /// The number of packets that passed `--filter`.
    accepted_packets: u64,
    kernel_drops: u64,
}

impl CaptureSample {
    /// Adds up the samples of all workers.
    fn combine(worker_samples: Vec<CaptureSample>) -> CaptureSample {
        let mut combined = CaptureSample::default();
        for sample in worker_samples {
            combined.unfiltered_packets += sample.unfiltered_packets;
            combined.accepted_packets += sample.accepted_packets;
            combined.kernel_drops += sample.kernel_drops;
            // The kernel has distributed the packets, so each worker's real load is known and need not be predicted.
            combined.survey.packets_by_worker.push(sample.accepted_packets);
            combined.survey.merge(sample.survey);
        }
        combined
    }
}

/// Captures on an interface, and reports on the interface and its traffic.
///
/// `opener` should have no filter. The filter in `settings` is applied here, so that the packets that it rejects can be
/// counted. An error is returned only for a mistake on the command line. Any other failure to capture is a finding.
pub fn examine_interface(
    name: &str,
    opener: &SocketOpener,
    settings: &Settings,
    home: Option<&HomeTable>,
    run: &RunContext,
) -> Result<DoctorReport, OpenError> {
    let mut report = DoctorReport::default();
    let device = NetDevice::list_all().into_iter().find(|device| device.name == name);
    let OpenedInterface { sockets, mut monitor, .. } = match opener.open(name) {
        Ok(opened) => opened,
        Err(error) => {
            report.heading = format!("{name}: nothing can be captured");
            interface_checks::report_open_error(name, error, &mut report)?;
            return Ok(report);
        }
    };
    info!("listening on {name}");

    let started = Instant::now();
    let max_duration = settings.duration_ns.map_or(DEFAULT_DURATION, |ns| Duration::from_nanos(ns as u64));
    let packets_of_all_workers = AtomicU64::new(0);
    let should_stop = |new_packets: u64| {
        let has_reached_count = settings
            .max_packets
            .is_some_and(|count| packets_of_all_workers.fetch_add(new_packets, Relaxed) + new_packets >= count);
        has_reached_count || started.elapsed() >= max_duration || run.handle.is_stop_requested()
    };
    // The loopback interface has the MAC address zero, and has no other hosts whose traffic could be missing.
    let interface_mac = device.as_ref().and_then(|device| device.mac_address).filter(|address| *address != [0; 6]);
    let worker_samples = std::thread::scope(|scope| {
        let spawn_worker = |socket| {
            scope.spawn(|| {
                capture(socket, Surveyor::new(settings, home, interface_mac), &settings.preprocessor, should_stop)
            })
        };
        let workers: Vec<_> = sockets.into_iter().map(spawn_worker).collect();
        workers.into_iter().filter_map(|worker| worker.join().ok()).collect()
    });

    let link_health = match &mut monitor {
        Ok(monitor) => monitor.check(),
        Err(error) => {
            report.add_note(
                format!("wireql cannot monitor the link state and the drop counters of {name}: {error}."),
                "Allow wireql to open netlink sockets.",
            );
            Default::default()
        }
    };
    let CaptureSample { survey, unfiltered_packets, accepted_packets, kernel_drops } =
        CaptureSample::combine(worker_samples);
    let interface_drops = link_health.lost;

    report.heading = survey.heading(name, accepted_packets, started.elapsed().min(max_duration).as_secs_f64());
    interface_checks::check_link(name, link_health.error, link_health.has_flapped, &mut report);
    if unfiltered_packets + kernel_drops + interface_drops == 0 && link_health.error.is_none() {
        interface_checks::report_no_traffic(name, &mut report);
    }
    interface_checks::check_drops(name, unfiltered_packets, kernel_drops, interface_drops, &mut report);
    if let Some(device) = &device {
        interface_checks::check_offloads(device, &survey, &mut report);
        interface_checks::check_for_mirrored_traffic(&survey, opener.is_promiscuous, &mut report);
    }
    let filter = settings.preprocessor.filter.as_ref();
    traffic_checks::check_filter(filter, unfiltered_packets, accepted_packets, &mut report);
    traffic_checks::check_survey(&survey, filter.is_some(), &mut report);
    Ok(report)
}

/// Captures on one worker's socket until `should_stop` returns true. The argument of `should_stop` is the number of
/// packets that have passed the filter since the previous call.
fn capture(
    mut socket: Box<dyn CaptureSocket>,
    mut surveyor: Surveyor,
    preprocessor: &Preprocessor,
    should_stop: impl Fn(u64) -> bool,
) -> CaptureSample {
    let mut unfiltered_packets = 0;
    let mut accepted_packets = 0;
    let mut stopped_at: Option<Instant> = None;
    // Reading continues briefly after the stop, because the kernel delivers the last frames only when their block times
    // out.
    while stopped_at.is_none_or(|stopped_at| stopped_at.elapsed() < 2 * BLOCK_TIMEOUT) {
        let accepted_before_read = accepted_packets;
        let has_read = socket.read(&mut |frames, buffer, interfaces| {
            unfiltered_packets += frames.len() as u64;
            preprocessor.apply(frames, 0, buffer);
            if accepted_packets < MAX_SURVEYED_FRAMES {
                surveyor.observe(Frames { list: frames, buffer, interfaces });
            }
            accepted_packets += frames.len() as u64;
        });
        if stopped_at.is_none() && should_stop(accepted_packets - accepted_before_read) {
            socket.stop_receiving();
            stopped_at = Some(Instant::now());
        } else if !has_read {
            wait_readable(socket.descriptors().into_iter(), BLOCK_TIMEOUT);
        }
    }
    let kernel_drops = socket.take_counters().dropped;
    CaptureSample { survey: surveyor.survey, unfiltered_packets, accepted_packets, kernel_drops }
}
