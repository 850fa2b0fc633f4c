//! Reports the state of a live run to systemd, through the `sd_notify` protocol.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use crate::metrics::MetricsRegistry;

/// The number of keep-alive messages that are sent in each watchdog timeout.
const PINGS_PER_TIMEOUT: u32 = 4;

/// Sends notifications to systemd. The methods do nothing if systemd did not start the process.
pub struct SystemdNotifier {
    is_enabled: bool,
    /// `None` unless the unit sets `WatchdogSec`.
    watchdog: Option<WatchdogTimer>,
}

struct WatchdogTimer {
    ping_period: Duration,
    last_ping: Instant,
}

impl SystemdNotifier {
    /// Creates a notifier. An ad hoc query passes false, because its state is not the state of the service.
    pub fn new(is_enabled: bool) -> SystemdNotifier {
        let timeout = sd_notify::watchdog_enabled().filter(|_| is_enabled);
        let watchdog = timeout
            .map(|timeout| WatchdogTimer { ping_period: timeout / PINGS_PER_TIMEOUT, last_ping: Instant::now() });
        SystemdNotifier { is_enabled, watchdog }
    }

    /// Reports that the start or a reload has finished. `systemctl status` shows the `status` text.
    pub fn notify_ready(&self, status: &str) {
        self.notify(&[NotifyState::Ready, NotifyState::Status(status)]);
    }

    pub fn notify_reloading(&self) {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            self.notify(&[NotifyState::Reloading, now]);
        }
    }

    pub fn notify_stopping(&self) {
        self.notify(&[NotifyState::Stopping]);
    }

    /// Sends a keep-alive message if one is due. No message is sent while any thread is stuck, so that systemd restarts
    /// the service.
    pub fn ping_watchdog(&mut self, metrics: &MetricsRegistry) {
        if let Some(watchdog) = &mut self.watchdog
            && watchdog.last_ping.elapsed() >= watchdog.ping_period
            && metrics.stuck_threads().is_empty()
        {
            watchdog.last_ping = Instant::now();
            self.notify(&[NotifyState::Watchdog]);
        }
    }

    fn notify(&self, states: &[NotifyState]) {
        if self.is_enabled {
            let _ = sd_notify::notify(states);
        }
    }
}
