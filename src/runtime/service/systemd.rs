//! What systemd is told of a live run. Without it, these do nothing.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use crate::metrics::MetricsRegistry;

pub struct Systemd {
    is_told: bool,
    /// How often it wants to hear that all is well, and when it last did.
    watchdog: Option<(Duration, Instant)>,
}

impl Systemd {
    pub fn new(is_told: bool) -> Systemd {
        Systemd {
            is_told,
            watchdog: sd_notify::watchdog_enabled().filter(|_| is_told).map(|limit| (limit / 4, Instant::now())),
        }
    }

    fn tell(&self, states: &[NotifyState]) {
        if self.is_told {
            let _ = sd_notify::notify(states);
        }
    }

    pub fn ready(&self, status: &str) {
        self.tell(&[NotifyState::Ready, NotifyState::Status(status)]);
    }

    pub fn reloading(&self) {
        NotifyState::monotonic_usec_now().into_iter().for_each(|now| self.tell(&[NotifyState::Reloading, now]));
    }

    pub fn stopping(&self) {
        self.tell(&[NotifyState::Stopping]);
    }

    /// A thread that is stuck gets the service restarted.
    pub fn reassure(&mut self, board: &MetricsRegistry) {
        if let Some((_, last)) = self.watchdog.as_mut().filter(|(period, last)| last.elapsed() >= *period)
            && board.stuck().is_empty()
        {
            *last = Instant::now();
            self.tell(&[NotifyState::Watchdog]);
        }
    }
}
