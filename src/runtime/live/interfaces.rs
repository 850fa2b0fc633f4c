//! The interfaces of a live run, watched for links that go down, go away, or lose frames themselves.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use tracing::{info, warn};

use super::shared::LiveShared;
use crate::capture::{
    CaptureSocket, KernelConfigurator, KernelFilter, LinkError, LinkHealth, LinkMonitor, OpenError, OpenedInterface,
    SocketOpener, Steering,
};
use crate::metrics::InterfaceStats;
use crate::types::time::Interval;

#[derive(Default)]
struct Watched {
    stats: InterfaceStats,
    /// Until the workers take them.
    sockets: Vec<Box<dyn CaptureSocket>>,
    monitor: Option<Box<dyn LinkMonitor>>,
    tuner: Option<Box<dyn KernelConfigurator>>,
    /// What is wrong, and since when something has been.
    trouble: Option<(LinkError, Instant)>,
    has_told_of_refusal: bool,
}

/// The open interfaces, and the means to open them again.
pub struct Interfaces {
    opener: SocketOpener,
    watched: Vec<Watched>,
}

impl Interfaces {
    pub fn none() -> Interfaces {
        Interfaces { opener: SocketOpener::default(), watched: Vec::new() }
    }

    /// The error comes with the name of its interface.
    pub fn open(opener: SocketOpener, names: &[String]) -> Result<Interfaces, (String, OpenError)> {
        let open = |name: &String| {
            let mut watched =
                Watched { stats: InterfaceStats { name: name.clone(), ..Default::default() }, ..Default::default() };
            watched.adopt(opener.open(name).map_err(|error| (name.clone(), error))?, &opener.screen);
            Ok(watched)
        };
        let watched = names.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Interfaces { opener, watched })
    }

    pub fn len(&self) -> usize {
        self.watched.len()
    }

    /// Whether the kernel chooses each frame's worker as it is told to.
    pub fn are_steered(&self) -> bool {
        self.watched.iter().all(|watched| watched.tuner.is_some())
    }

    pub fn present_screen(&self) -> &KernelFilter {
        &self.opener.screen
    }

    /// False if that is the screen already.
    pub fn screen(&mut self, screen: KernelFilter) -> bool {
        if screen == self.opener.screen {
            return false;
        }
        for watched in &self.watched {
            match watched.tuner.as_ref().map(|tuner| tuner.screen(&screen)) {
                Some(Ok(is_screened)) => watched.note_screen(is_screened, &screen),
                Some(Err(error)) => warn!("{} keeps its old filter: {error}", watched.stats.name),
                None => {}
            }
        }
        self.opener.screen = screen;
        true
    }

    pub fn steering(&self) -> &Steering {
        &self.opener.steering
    }

    pub fn steer(&mut self, steering: Steering) {
        if steering != self.opener.steering {
            // Steering is for speed only, so the old way will do if the new is refused.
            self.watched
                .iter()
                .filter_map(|watched| watched.tuner.as_ref())
                .for_each(|tuner| _ = tuner.steer(&steering));
            self.opener.steering = steering;
        }
    }

    /// The next worker's socket on each interface, where one is left.
    pub fn deal(&mut self) -> impl Iterator<Item = Option<Box<dyn CaptureSocket>>> {
        self.watched.iter_mut().map(|watched| (!watched.sockets.is_empty()).then(|| watched.sockets.remove(0)))
    }

    /// Reports what has happened since the last check, which was at `since`.
    pub fn check(&mut self, crew: &LiveShared, since: i64) {
        let mut has_missed = false;
        for (number, watched) in self.watched.iter_mut().enumerate() {
            let mut health = watched.monitor.as_mut().map(|monitor| monitor.check()).unwrap_or_default();
            if crew.orphaned[number].load(SeqCst) {
                health.trouble = Some(LinkError::Gone);
            }
            if crew.is_count_reached() {
                return;
            }
            if health.lost > 0 && crew.settings.has_pulse {
                crew.control.traffic.note_dropped(health.lost, crew.wall.now());
            }
            has_missed |= watched.note(&health);
            if health.trouble == Some(LinkError::Gone) && watched.reopen(&self.opener) {
                crew.orphaned[number].store(false, SeqCst);
                let sockets = crew.replacements.iter().zip(watched.sockets.drain(..));
                sockets.for_each(|(queue, socket)| queue.push((number, socket)));
                info!("{} was made anew, and is being captured again", watched.stats.name);
            }
        }
        if has_missed {
            let now = crew.wall.now();
            crew.outages.push(Interval { from: since.min(now), to: now + 1 });
        }
    }

    pub fn stats(&self) -> Vec<InterfaceStats> {
        let trouble = |watched: &Watched| watched.trouble.map(|(trouble, _)| trouble.words());
        self.watched
            .iter()
            .map(|watched| InterfaceStats { trouble: trouble(watched), ..watched.stats.clone() })
            .collect()
    }
}

impl Watched {
    fn adopt(
        &mut self,
        OpenedInterface { sockets, tuner, is_screened, monitor }: OpenedInterface,
        screen: &KernelFilter,
    ) {
        self.tuner = tuner;
        self.note_screen(is_screened, screen);
        let name = &self.stats.name;
        let warn = |error| warn!("outages of {name} and its own losses cannot be noticed: {error}");
        (self.sockets, self.monitor, self.trouble) = (sockets, monitor.map_err(warn).ok(), None);
        self.has_told_of_refusal = false;
    }

    fn note_screen(&self, is_screened: bool, screen: &KernelFilter) {
        if screen.wanted.is_some() && !is_screened {
            let reason = if self.tuner.is_some() { "it is too long for the kernel" } else { "it needs AF_PACKET" };
            warn!("--prefilter has no effect on {}: {reason}", self.stats.name);
        }
    }

    /// One that cannot be opened yet is tried again at the next check.
    fn reopen(&mut self, opener: &SocketOpener) -> bool {
        match opener.open(&self.stats.name).map(|opened| self.adopt(opened, &opener.screen)) {
            Ok(()) => return true,
            Err(OpenError::Unknown(_) | OpenError::Down) => {}
            Err(_) if std::mem::replace(&mut self.has_told_of_refusal, true) => {}
            Err(error) => warn!("cannot capture on {} yet: {error}", self.stats.name),
        }
        false
    }

    /// True if frames may have been missed.
    fn note(&mut self, health: &LinkHealth) -> bool {
        let (name, before) = (&self.stats.name, self.trouble);
        match (before, health.trouble) {
            (_, Some(trouble)) if before.is_none_or(|(known, _)| known != trouble) => {
                warn!("{name} {}; capture resumes when it is back", trouble.words());
                self.trouble = Some((trouble, before.map_or_else(Instant::now, |(_, since)| since)));
            }
            (Some((_, since)), None) => {
                info!("{name} is up again, after {:.1} s", since.elapsed().as_secs_f64());
                self.trouble = None;
            }
            (None, None) if health.has_flapped => {
                warn!("{name} was down for a moment, and is up again")
            }
            _ => {}
        }
        if health.lost > 0 && self.stats.lost == 0 {
            warn!("{name} is losing packets before they can be captured");
        }
        let was_down = health.trouble.is_some() || health.has_flapped;
        self.stats.lost += health.lost;
        self.stats.outages += u64::from(was_down && before.is_none());
        was_down || before.is_some() || health.lost > 0
    }
}
