//! The thread that watches the interfaces, the clock and the signals in a live run, and gives the orders.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use tracing::info;

use super::interfaces::Interfaces;
use super::rebalancer::Rebalancer;
use super::shared::{Command, LiveShared};
use crate::capture::{BLOCK_TIMEOUT, KernelFilter, Steering};
use crate::exec::Destination;
use crate::metrics::Readings;
use crate::packet::Source;
use crate::runtime::rings::Rings;
use crate::runtime::service::{HeapTrimmer, Systemd};
use crate::runtime::settings::{Partitioning, Settings};
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

/// The interfaces are checked at least this often, and more often if windows would have to wait for it.
const LONGEST_CHECK_NS: i64 = SECOND / 2;

/// An automatic run relieves no worker that has fewer frames a second than this.
const MIN_SPILLED_RATE: f64 = 50_000.0;

pub struct Supervisor<'a> {
    crew: &'a LiveShared<'a>,
    interfaces: Interfaces,
    deadline: Option<Duration>,
    /// When the interfaces were last checked, by either clock.
    checked: (i64, Instant),
    spreader: Rebalancer,
    refund: HeapTrimmer,
    /// With the second in which they were last taken.
    readings: (Readings, i64),
    systemd: Systemd,
    /// The kernel passes all of every frame, for a question's sake.
    is_widened: bool,
}

/// Why the workers must break off.
pub enum StopReason {
    Reload(Box<Plan>),
    Checkpoint,
    ClockSetBack,
    End,
}

impl StopReason {
    pub fn order(&self) -> Command {
        match self {
            StopReason::Reload(_) | StopReason::Checkpoint => Command::Pause,
            StopReason::ClockSetBack => Command::StartOver,
            StopReason::End => Command::Stop,
        }
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(crew: &'a LiveShared<'a>, interfaces: Interfaces) -> Supervisor<'a> {
        let LiveShared { settings, control, .. } = crew;
        let mut supervisor = Supervisor {
            crew,
            interfaces,
            deadline: settings.duration_ns.map(|ns| control.handle.elapsed() + Duration::from_nanos(ns as u64)),
            checked: (crew.wall.now(), Instant::now()),
            spreader: Rebalancer::new(settings.workers()),
            refund: HeapTrimmer::for_a_long_run(),
            readings: (Readings::default(), crew.wall.now() / SECOND),
            systemd: Systemd::new(!control.handle.is_ad_hoc),
            is_widened: false,
        };
        if control.handle.is_ad_hoc {
            supervisor.readings.0.take(&control.capture_metrics().stats());
        }
        supervisor.post();
        supervisor.systemd.ready("capturing");
        supervisor
    }

    /// Watches over the capture until the workers need a new order.
    pub fn watch(
        &mut self,
        plan: &Plan,
        rings: &Rings,
        checkpoint_at: i64,
        reload: impl Fn() -> Option<Plan>,
    ) -> StopReason {
        let (crew, control) = (self.crew, self.crew.control);
        let period = Duration::from_nanos((crew.settings.lateness_ns / 4).min(LONGEST_CHECK_NS) as u64);
        loop {
            let is_over = control.handle.is_stop_requested()
                || control.handle.failure().is_some()
                || self.deadline.is_some_and(|end| control.handle.elapsed() >= end);
            // Read before the steps are, so that none can lie between.
            let now = crew.wall.now();
            if let Some(step) = crew.note_steps() {
                crew.end_input(step.from);
                return StopReason::ClockSetBack;
            }
            if is_over || self.checked.1.elapsed() >= period {
                self.interfaces.check(crew, self.checked.0);
                crew.vouched.store(now, SeqCst);
                if !is_over {
                    self.spread(plan);
                }
                self.checked = (now, Instant::now());
                self.post();
            }
            if is_over {
                crew.end_input(now);
                self.systemd.stopping();
                return StopReason::End;
            }
            // Workers that paused now would wait for the disk.
            let may_pause = !crew.is_writing_checkpoint.load(SeqCst);
            if let Some(next) =
                (may_pause && control.handle.take_reload_request()).then(|| self.try_reload(&reload)).flatten()
            {
                if !plan.reads(Source::Monitor) {
                    // The first increases of a new plan are counted from here.
                    self.readings.0.take(&control.capture_metrics().stats());
                }
                self.widen_for(&next);
                return StopReason::Reload(next.into());
            }
            if may_pause && now >= checkpoint_at {
                return StopReason::Checkpoint;
            }
            if std::mem::replace(&mut self.readings.1, now / SECOND) != now / SECOND {
                // An idle shard would otherwise look stuck.
                rings.wake_shards();
                if plan.reads(Source::Monitor) && crew.readings.is_empty() {
                    let _ = crew.readings.push(self.readings.0.take(&control.capture_metrics().stats()));
                }
            }
            self.follow_questions(plan);
            control.overload.pass(now);
            rings.wake(Destination::Output);
            self.refund.consider(&crew.settings.account);
            self.systemd.reassure(&control.metrics);
            control.tick();
        }
    }

    fn follow_questions(&mut self, plan: &Plan) {
        let needs_all = self.crew.control.packet_tap.needs_all();
        if std::mem::replace(&mut self.is_widened, needs_all) != needs_all {
            self.screen_for(plan);
        }
    }

    fn screen_for(&mut self, plan: &Plan) {
        self.interfaces.screen(if self.is_widened { KernelFilter::default() } else { self.crew.settings.screen(plan) });
    }

    fn post(&self) {
        let own = (self.interfaces.stats(), self.partitioning());
        self.crew.control.metrics.edit(|stats| (stats.interfaces, stats.partitioning) = own);
    }

    fn try_reload(&self, reload: impl Fn() -> Option<Plan>) -> Option<Plan> {
        self.systemd.reloading();
        reload().or_else(|| {
            self.crew.control.metrics.edit(|stats| stats.refused_reloads += 1);
            self.systemd.ready("capturing with the old queries, as the new ones were refused");
            None
        })
    }

    /// Tunes the kernel to a plan that has been reloaded.
    pub fn adopt(&mut self, plan: &Plan) {
        self.screen_for(plan);
        let spills = self.interfaces.steering().spills.clone();
        self.interfaces.steer(Steering { spills, ..Settings::steering(plan) });
        let mut version = 0;
        self.crew.control.metrics.edit(|stats| {
            stats.plan_version += 1;
            version = stats.plan_version;
        });
        info!("reloaded the queries, as version {version}");
        self.systemd.ready("capturing");
    }

    /// The next plan must not be left with frames that were cut or turned away for this one, so all come whole for a moment.
    fn widen_for(&mut self, next: &Plan) {
        if *self.interfaces.present_screen() != self.crew.settings.screen(next)
            && self.interfaces.screen(KernelFilter::default())
        {
            thread::sleep(3 * BLOCK_TIMEOUT);
        }
    }

    /// Evens out the workers' loads since the last check.
    fn spread(&mut self, plan: &Plan) {
        let least_frames = match self.crew.settings.live_partitioning() {
            _ if plan.reassembles() => f64::INFINITY,
            Partitioning::Auto => MIN_SPILLED_RATE * self.checked.1.elapsed().as_secs_f64(),
            Partitioning::PartialKey => 0.0,
            Partitioning::Key | Partitioning::RoundRobin => return,
        };
        let counts = self.crew.loads.iter().map(|load| load.load(SeqCst)).collect();
        let spills = self.spreader.judge(counts, least_frames).to_vec();
        self.interfaces.steer(Steering { spills, ..*self.interfaces.steering() });
    }

    fn partitioning(&self) -> &'static str {
        match self.crew.settings.live_partitioning() {
            _ if !self.interfaces.are_steered() => "source",
            Partitioning::Auto if self.interfaces.steering().spills.is_empty() => Partitioning::Key.name(),
            Partitioning::Auto => Partitioning::PartialKey.name(),
            asked => asked.name(),
        }
    }
}
