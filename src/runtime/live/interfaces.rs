//! The interfaces of a live run, as the supervisor sees them.
//!
//! The workers own the sockets. The supervisor keeps the handles with which it changes the kernel's filter and
//! steering, and detects links that go down, are deleted, or lose frames before the frames reach a socket.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use tracing::{info, warn};

use super::shared::{LiveShared, ReplacementSocket};
use crate::capture::{
    CaptureSocket, KernelConfigurator, KernelFilter, LinkError, LinkHealth, LinkMonitor, OpenError, OpenedInterface,
    SocketOpener, Steering,
};
use crate::metrics::InterfaceStats;
use crate::types::time::Interval;
use crate::types::{Loss, LossMeter};

/// The open interfaces, and the means to open them again.
pub struct Interfaces {
    /// The opener also holds the current filter and steering, so that a reopened interface gets them too.
    opener: SocketOpener,
    interfaces: Vec<MonitoredInterface>,
    /// The number of frames that the workers had read at the previous check of the links.
    frames_seen: u64,
}

/// The failure to open one of the interfaces.
pub struct InterfaceOpenError {
    pub interface: String,
    pub error: OpenError,
}

impl Interfaces {
    /// Returns an empty set, for an ad hoc query.
    pub(in crate::runtime) fn none() -> Interfaces {
        Interfaces { opener: SocketOpener::default(), interfaces: Vec::new(), frames_seen: 0 }
    }

    /// Opens the workers' sockets on each of the named interfaces.
    pub fn open(opener: SocketOpener, names: &[String]) -> Result<Interfaces, InterfaceOpenError> {
        let mut interfaces = Vec::new();
        for name in names {
            let opened = opener.open(name).map_err(|error| InterfaceOpenError { interface: name.clone(), error })?;
            let mut interface = MonitoredInterface::new(name);
            interface.attach(opened, &opener.kernel_filter);
            interfaces.push(interface);
        }
        Ok(Interfaces { opener, interfaces, frames_seen: 0 })
    }

    pub(super) fn len(&self) -> usize {
        self.interfaces.len()
    }

    /// Returns whether our steering program chooses the worker for the frames of every interface.
    pub(super) fn are_steered(&self) -> bool {
        self.interfaces.iter().all(|interface| interface.configurator.is_some())
    }

    pub(super) fn kernel_filter(&self) -> &KernelFilter {
        &self.opener.kernel_filter
    }

    /// Installs `filter` on every interface that supports a filter. Returns false if it is already the current filter.
    pub(super) fn set_kernel_filter(&mut self, filter: KernelFilter) -> bool {
        if filter == self.opener.kernel_filter {
            return false;
        }
        for interface in &self.interfaces {
            let Some(configurator) = &interface.configurator else { continue };
            match configurator.set_filter(&filter) {
                Ok(is_prefilter_installed) => interface.warn_if_prefilter_ignored(is_prefilter_installed, &filter),
                Err(error) => {
                    warn!("cannot change the kernel filter on {}, so the old one stays: {error}", interface.stats.name);
                }
            }
        }
        self.opener.kernel_filter = filter;
        true
    }

    pub(super) fn steering(&self) -> &Steering {
        &self.opener.steering
    }

    /// Installs `steering` on every interface that supports steering.
    pub(super) fn set_steering(&mut self, steering: Steering) {
        if steering == self.opener.steering {
            return;
        }
        for configurator in self.interfaces.iter().filter_map(|interface| interface.configurator.as_ref()) {
            // Steering affects only speed, so the old steering is good enough if the kernel refuses the new.
            let _ = configurator.set_steering(&steering);
        }
        self.opener.steering = steering;
    }

    /// Takes one socket from each interface. The item is `None` for an interface that has fewer sockets than there are
    /// workers, once its sockets are used up.
    pub(super) fn take_sockets_for_next_worker(&mut self) -> impl Iterator<Item = Option<Box<dyn CaptureSocket>>> {
        self.interfaces.iter_mut().map(|interface| {
            let sockets = &mut interface.unassigned_sockets;
            (!sockets.is_empty()).then(|| sockets.remove(0))
        })
    }

    /// Checks every link, and reopens the interfaces that have been recreated. If any link may have missed frames, the
    /// whole time since `last_check_time` is queued as an outage.
    pub(super) fn check_links(&mut self, shared: &LiveShared, last_check_time: i64) {
        let mut has_missed_frames = false;
        let mut is_minor_loss = true;
        let frames_seen = shared.frames_seen.iter().map(|total| total.load(SeqCst)).sum();
        let new_frames = frames_seen - std::mem::replace(&mut self.frames_seen, frames_seen);
        for (index, interface) in self.interfaces.iter_mut().enumerate() {
            let mut health = interface.monitor.as_mut().map(|monitor| monitor.check()).unwrap_or_default();
            if shared.is_interface_gone[index].load(SeqCst) {
                health.error = Some(LinkError::Gone);
            }
            // The input has ended, so the state of the links no longer affects the results.
            if shared.is_count_reached() {
                return;
            }
            if health.lost > 0 && shared.settings.keeps_traffic_stats {
                shared.run.traffic.record_dropped(health.lost, shared.wall_clock.now());
            }
            let has_been_down = interface.record_health(&health);
            let is_trickle = interface.loss_meter.record(last_check_time, health.lost, new_frames);
            has_missed_frames |= has_been_down || health.lost > 0;
            is_minor_loss &= !has_been_down && (is_trickle || health.lost == 0);

            if health.error == Some(LinkError::Gone) && interface.try_reopen(&self.opener) {
                shared.is_interface_gone[index].store(false, SeqCst);
                for (queue, socket) in shared.replacement_sockets.iter().zip(interface.unassigned_sockets.drain(..)) {
                    queue.push(ReplacementSocket { interface: index, socket });
                }
                info!("{} was recreated, and is being captured again", interface.stats.name);
            }
        }
        if has_missed_frames {
            let now = shared.wall_clock.now();
            shared
                .outages
                .push(Loss::measured(Interval { from: last_check_time.min(now), to: now + 1 }, is_minor_loss));
        }
    }

    pub(super) fn stats(&self) -> Vec<InterfaceStats> {
        self.interfaces
            .iter()
            .map(|interface| InterfaceStats {
                error: interface.outage.map(|outage| outage.error.description()),
                ..interface.stats.clone()
            })
            .collect()
    }
}

/// A period in which a link cannot capture.
#[derive(Clone, Copy)]
struct LinkOutage {
    /// The latest error. The error can change during an outage, as when a link goes down and is then deleted.
    error: LinkError,
    started: Instant,
}

/// The supervisor's state for one interface.
#[derive(Default)]
struct MonitoredInterface {
    stats: InterfaceStats,
    /// The newly opened sockets that no worker has taken yet.
    unassigned_sockets: Vec<Box<dyn CaptureSocket>>,
    /// `None` if the state of the link cannot be read.
    monitor: Option<Box<dyn LinkMonitor>>,
    /// `None` if the capture backend supports neither our kernel filter nor our steering.
    configurator: Option<Box<dyn KernelConfigurator>>,
    outage: Option<LinkOutage>,
    loss_meter: LossMeter,
    has_logged_reopen_error: bool,
}

impl MonitoredInterface {
    fn new(name: &str) -> MonitoredInterface {
        MonitoredInterface { stats: InterfaceStats { name: name.into(), ..Default::default() }, ..Default::default() }
    }

    /// Takes over the sockets and handles of a newly opened interface. `filter` is the filter that it was opened with.
    fn attach(&mut self, opened: OpenedInterface, filter: &KernelFilter) {
        self.configurator = opened.configurator;
        self.warn_if_prefilter_ignored(opened.is_filter_applied, filter);
        if let Err(error) = &opened.monitor {
            warn!(
                "cannot monitor {}, so its outages and its own packet losses will go unnoticed: {error}",
                self.stats.name
            );
        }
        self.unassigned_sockets = opened.sockets;
        self.monitor = opened.monitor.ok();
        self.outage = None;
        self.has_logged_reopen_error = false;
    }

    fn warn_if_prefilter_ignored(&self, is_prefilter_installed: bool, filter: &KernelFilter) {
        if filter.predicate.is_some() && !is_prefilter_installed {
            let reason =
                if self.configurator.is_some() { "it is too long for the kernel" } else { "it needs AF_PACKET" };
            warn!("--prefilter has no effect on {}: {reason}", self.stats.name);
        }
    }

    /// Tries to open a deleted interface again, and returns whether that succeeded. The next check retries a failure.
    fn try_reopen(&mut self, opener: &SocketOpener) -> bool {
        match opener.open(&self.stats.name) {
            Ok(opened) => {
                self.attach(opened, &opener.kernel_filter);
                true
            }
            // These errors are expected until the interface exists and is up.
            Err(OpenError::NoSuchInterface(_) | OpenError::Down) => false,
            Err(error) => {
                if !self.has_logged_reopen_error {
                    self.has_logged_reopen_error = true;
                    warn!("cannot capture on {} yet: {error}", self.stats.name);
                }
                false
            }
        }
    }

    /// Logs and counts the result of one check. Returns whether the link has been down since the previous check.
    fn record_health(&mut self, health: &LinkHealth) -> bool {
        let name = &self.stats.name;
        let previous_outage = self.outage;
        match (previous_outage, health.error) {
            (_, Some(error)) if previous_outage.is_none_or(|outage| outage.error != error) => {
                warn!("{name} {}; capture resumes when it is back", error.description());
                let started = previous_outage.map_or_else(Instant::now, |outage| outage.started);
                self.outage = Some(LinkOutage { error, started });
            }
            (Some(outage), None) => {
                info!("{name} is up again, after {:.1} s", outage.started.elapsed().as_secs_f64());
                self.outage = None;
            }
            (None, None) if health.has_flapped => warn!("{name} was down for a moment, and is up again"),
            _ => {}
        }
        if health.lost > 0 && self.stats.lost == 0 {
            warn!("{name} is losing packets before they can be captured");
        }
        self.stats.lost += health.lost;

        let has_been_down = health.error.is_some() || health.has_flapped;
        if has_been_down && previous_outage.is_none() {
            self.stats.outages += 1;
        }
        has_been_down || previous_outage.is_some()
    }
}
