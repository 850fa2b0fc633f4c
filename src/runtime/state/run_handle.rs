//! Starts the threads of a run, and lets any of them stop it, fail it or request a reload.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::runtime::cores;
use crate::threads::joined;
use crate::types::time::END;

/// How often the supervising thread looks at the clock and for a reload.
const TICK: Duration = Duration::from_millis(100);

pub struct RunHandle {
    /// Whether this run is an ad hoc query, whose threads neither log nor are pinned.
    pub is_ad_hoc: bool,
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

impl RunHandle {
    /// The calling thread becomes the supervisor.
    pub fn new(is_ad_hoc: bool) -> RunHandle {
        RunHandle {
            is_ad_hoc,
            deadline: OnceLock::new(),
            interrupted: Arc::default(),
            met_damage: AtomicBool::new(false),
            started: Instant::now(),
            supervisor: thread::current(),
            stop_requested: AtomicBool::new(false),
            satisfied: AtomicBool::new(false),
            output_done: AtomicBool::new(false),
            failure: OnceLock::new(),
            reload_requested: AtomicBool::new(false),
            end_of_input: AtomicI64::new(END),
        }
    }

    /// Sleeps the supervising thread until its next tick, or until it is woken.
    pub fn tick(&self) {
        thread::park_timeout(TICK);
        if self.deadline.get().is_some_and(|deadline| Instant::now() >= *deadline) {
            self.abandon();
        }
    }

    pub fn await_interrupt(&self) {
        while !self.is_interrupted() {
            self.tick();
        }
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

    /// Ends a question at once, without the windows that are open.
    pub fn abandon(&self) {
        self.fail("it was ended".into());
    }

    pub fn abandon_after(&self, time: Duration) {
        let _ = self.deadline.set(Instant::now() + time);
    }

    /// A question's threads run wherever there is room.
    pub fn pin(&self, core: usize) {
        if !self.is_ad_hoc {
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
        let is_mute = self.is_ad_hoc;
        let spawned = thread::Builder::new().name(name).spawn_scoped(scope, move || {
            if is_mute {
                crate::log::mute_thread();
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
