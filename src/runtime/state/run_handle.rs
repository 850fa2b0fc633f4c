//! What a run's threads share: where they report, and how they are started and told to stop.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle, Thread};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::overload_events::{Cause, Episodes};
use super::packet_tap::Relay;
use super::recent_results::Journal;
use crate::exec::Relief;
use crate::metrics::{Board, ClusterStats, Traffic};
use crate::runtime::cores;
use crate::runtime::settings::Settings;
use crate::threads::joined;
use crate::types::time::{END, Interval};

/// How often the supervising thread looks at the clock and for a reload.
const TICK: Duration = Duration::from_millis(100);

pub struct Control {
    pub episodes: Episodes,
    pub board: Board,
    pub journal: Arc<Journal>,
    /// Whether anything is written in that.
    pub has_journal: bool,
    pub traffic: Traffic,
    pub relay: Relay,
    /// The run that this one is a question to.
    asked_of: Option<Arc<Control>>,
    deadline: OnceLock<Instant>,
    pub interrupted: Arc<AtomicBool>,
    met_damage: AtomicBool,
    started: Instant,
    supervisor: Thread,
    stop_requested: AtomicBool,
    satisfied: AtomicBool,
    output_done: AtomicBool,
    failure: OnceLock<String>,
    reload_requested: AtomicBool,
    /// The time at which the input ended.
    end_of_input: AtomicI64,
}

impl Control {
    /// The calling thread is the one that supervises.
    pub fn new(settings: &Settings) -> Arc<Control> {
        Control::of(settings, None)
    }

    pub fn of_question(settings: &Settings, run: &Arc<Control>) -> Arc<Control> {
        crate::log::mute();
        Control::of(settings, Some(run.clone()))
    }

    fn of(settings: &Settings, asked_of: Option<Arc<Control>>) -> Arc<Control> {
        let board = Board::new(&settings.cores, &settings.account);
        let has_journal = settings.has_pulse || asked_of.is_some();
        if has_journal {
            board.watch();
        }
        Arc::new(Control {
            journal: Arc::new(Journal::new(asked_of.is_some())),
            traffic: Traffic::default(),
            relay: Relay::new(settings.workers()),
            asked_of,
            has_journal,
            deadline: OnceLock::new(),
            interrupted: Arc::default(),
            met_damage: AtomicBool::new(false),
            episodes: Episodes::default(),
            board,
            started: Instant::now(),
            supervisor: thread::current(),
            stop_requested: AtomicBool::new(false),
            satisfied: AtomicBool::new(false),
            output_done: AtomicBool::new(false),
            failure: OnceLock::new(),
            reload_requested: AtomicBool::new(false),
            end_of_input: AtomicI64::new(END),
        })
    }

    pub fn request_reload(&self) {
        self.reload_requested.store(true, SeqCst);
    }

    pub fn interrupt(&self) {
        self.interrupted.store(true, SeqCst);
        self.request_stop();
    }

    /// Does what may wait for ever, as on a pipe that nobody writes to. `None` if a signal comes first.
    pub fn unless_stopped<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Option<T>> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(work()).is_ok())?;
        let mut outcomes = std::iter::repeat_with(|| receiver.recv_timeout(TICK).ok());
        Ok(outcomes.find(|outcome| outcome.is_some() || self.is_stop_requested()).flatten())
    }

    /// Sleeps the supervising thread until its next tick, or until it is woken.
    pub fn tick(&self) {
        thread::park_timeout(TICK);
        let is_overdue = self.deadline.get().is_some_and(|deadline| Instant::now() >= *deadline);
        if is_overdue || (self.is_question() && self.journal.pages().is_full) {
            self.abandon();
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }

    pub fn note_damage(&self) {
        self.met_damage.store(true, SeqCst);
    }

    /// Whether the input has ended before its end.
    pub fn is_cut_short(&self) -> bool {
        self.is_interrupted() || self.met_damage.load(SeqCst)
    }

    pub fn await_interrupt(&self) {
        while !self.is_interrupted() {
            self.tick();
        }
    }

    pub fn is_question(&self) -> bool {
        self.asked_of.is_some()
    }

    /// The board of the run that captures.
    pub fn monitored(&self) -> &Board {
        &self.asked_of.as_deref().unwrap_or(self).board
    }

    /// Ends a question at once, without the windows that are open.
    pub fn abandon(&self) {
        self.fail("it was ended".into());
    }

    pub fn abandon_after(&self, time: Duration) {
        let _ = self.deadline.set(Instant::now() + time);
    }

    /// A question's threads run wherever there is room.
    pub fn pin(&self, core: usize) {
        if !self.is_question() {
            cores::pin(core);
        }
    }

    pub fn wake_supervisor(&self) {
        self.supervisor.unpark();
    }

    pub fn take_reload_request(&self) -> bool {
        self.reload_requested.swap(false, SeqCst)
    }

    /// Ends the input. The open windows are still flushed.
    pub fn request_stop(&self) {
        if !self.stop_requested.swap(true, SeqCst) {
            self.wake_supervisor();
        }
    }

    pub fn is_stop_requested(&self) -> bool {
        self.stop_requested.load(SeqCst)
    }

    /// Ends the input because no output wants another row.
    pub fn note_satisfied(&self) {
        self.satisfied.store(true, SeqCst);
        self.request_stop();
    }

    pub fn is_satisfied(&self) -> bool {
        self.satisfied.load(SeqCst)
    }

    /// Notes that the last row of a plan has left.
    pub fn note_output_done(&self) {
        self.output_done.store(true, SeqCst);
        self.wake_supervisor();
    }

    /// Whether the present plan's threads are ending. A finished output is reported only once.
    pub fn take_ending(&self) -> bool {
        self.output_done.swap(false, SeqCst) || self.failure().is_some()
    }

    /// Abandons the run: no more windows close, since their rows would be wrong.
    pub fn fail(&self, reason: String) {
        let _ = self.failure.set(reason);
        self.wake_supervisor();
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Counts what a shard has had to give up. `now` is read if it has summarised.
    pub fn note_relief(&self, relief: Relief, now: impl FnOnce() -> i64) {
        if relief.has_summarised {
            self.episodes.note(Cause::Memory, Interval::closing(now()));
        }
        if relief != Relief::default() {
            self.board.edit(|stats| {
                stats.rows.given_up += relief.given_up;
                stats.rows.withheld += relief.withheld;
            });
        }
    }

    pub fn count_cluster(&self, count: impl FnOnce(&mut ClusterStats)) {
        self.board.edit(|stats| count(stats.cluster.get_or_insert_default()));
    }

    /// Notes why a cluster's log cannot be used, or that it can. Only a change from the one to the other is told.
    pub fn note_log(&self, trouble: Option<String>) {
        let mut had_trouble = false;
        self.count_cluster(|stats| had_trouble = std::mem::replace(&mut stats.trouble, trouble.clone()).is_some());
        match (had_trouble, trouble) {
            (false, Some(trouble)) => warn!("{trouble}; trying on"),
            (true, None) => info!("the log can be used again"),
            _ => {}
        }
    }

    pub fn set_end_of_input(&self, time: i64) {
        self.end_of_input.store(time, SeqCst);
    }

    pub fn end_of_input(&self) -> i64 {
        self.end_of_input.load(SeqCst)
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Nanoseconds since the start, on a clock that never steps.
    pub fn stamp(&self) -> u64 {
        self.elapsed().as_nanos() as u64
    }

    /// Starts a thread. If the system has none to give, the run fails.
    pub fn spawn<'scope, T: Send + 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        name: String,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> Option<ScopedJoinHandle<'scope, T>> {
        let is_mute = self.is_question();
        let spawned = thread::Builder::new().name(name).spawn_scoped(scope, move || {
            if is_mute {
                crate::log::mute();
            }
            work()
        });
        spawned.map_err(|error| self.fail(format!("cannot start a thread: {error}; try fewer --threads"))).ok()
    }
}

/// The results of the threads that were started.
pub fn join_all<'scope, T>(threads: impl IntoIterator<Item = Option<ScopedJoinHandle<'scope, T>>>) -> Vec<T> {
    threads.into_iter().flatten().map(|thread| joined(thread.join())).collect()
}
