//! Starts the threads of a run, and lets any thread stop the run, fail it or request a reload.
//!
//! A run can end early in two ways:
//!
//! - A *stop* ends the input. The run still closes its open windows and emits their rows.
//! - A *failure* abandons the run. No more windows close, because their rows would be wrong.
//!
//! Both only set a flag, which every thread polls in its main loop. The thread that created the handle is the
//! *supervisor*. It sleeps between ticks, and a stop or a failure wakes it early.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::runtime::cores;
use crate::threads::{FailureReason, contain_panics, propagate_panic};
use crate::types::time::END;

/// How often the supervisor checks the clock and the reload flag.
const TICK: Duration = Duration::from_millis(100);

/// The flags that control a run. Any thread may call the methods, except where noted.
pub struct RunHandle {
    /// Whether this run is an ad hoc query, whose threads neither log nor are pinned.
    pub is_ad_hoc: bool,
    started: Instant,
    supervisor: Thread,
    /// The time at which an ad hoc query is cancelled.
    deadline: OnceLock<Instant>,
    /// The signal handler shares this flag, and sets it directly.
    interrupted: Arc<AtomicBool>,
    input_corrupt: AtomicBool,
    stop_requested: AtomicBool,
    reload_requested: AtomicBool,
    limits_reached: AtomicBool,
    output_done: AtomicBool,
    /// The reason for the first failure.
    failure: FailureReason,
    /// The time at which the input ended, or [`END`] while it continues.
    end_of_input: AtomicI64,
}

impl RunHandle {
    /// Creates a handle. The calling thread becomes the supervisor. An ad hoc query passes the reason that a panic in
    /// any of its threads sets.
    pub fn new(ad_hoc_failure: Option<FailureReason>) -> RunHandle {
        RunHandle {
            is_ad_hoc: ad_hoc_failure.is_some(),
            started: Instant::now(),
            supervisor: thread::current(),
            deadline: OnceLock::new(),
            interrupted: Arc::default(),
            input_corrupt: AtomicBool::new(false),
            stop_requested: AtomicBool::new(false),
            reload_requested: AtomicBool::new(false),
            limits_reached: AtomicBool::new(false),
            output_done: AtomicBool::new(false),
            failure: ad_hoc_failure.unwrap_or_default(),
            end_of_input: AtomicI64::new(END),
        }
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

    /// Ends the input because of SIGINT or SIGTERM.
    pub fn interrupt(&self) {
        self.interrupted.store(true, SeqCst);
        self.request_stop();
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(SeqCst)
    }

    /// Returns the flag behind [`RunHandle::is_interrupted`], for a signal handler to set.
    pub fn interrupt_flag(&self) -> Arc<AtomicBool> {
        self.interrupted.clone()
    }

    /// Ends the input because every output has reached its `LIMIT`.
    pub fn mark_limits_reached(&self) {
        self.limits_reached.store(true, SeqCst);
        self.request_stop();
    }

    pub fn are_limits_reached(&self) -> bool {
        self.limits_reached.load(SeqCst)
    }

    /// Records that an error prevented the rest of the input from being read.
    pub fn mark_input_corrupt(&self) {
        self.input_corrupt.store(true, SeqCst);
    }

    /// Returns whether an interrupt or corruption ended the input before its true end.
    #[cfg(feature = "cluster")]
    pub fn is_input_incomplete(&self) -> bool {
        self.is_interrupted() || self.input_corrupt.load(SeqCst)
    }

    pub fn set_end_of_input(&self, time: i64) {
        self.end_of_input.store(time, SeqCst);
    }

    /// Returns the time at which the input ended, or [`END`] while it continues.
    pub fn end_of_input(&self) -> i64 {
        self.end_of_input.load(SeqCst)
    }

    /// Abandons the run without closing any more windows. Only the first reason is kept.
    pub fn fail(&self, reason: String) {
        let _ = self.failure.set(reason);
        self.wake_supervisor();
    }

    /// Returns the reason why the run failed, if it has.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    /// Ends an ad hoc query at once, without emitting its open windows.
    pub fn cancel(&self) {
        self.fail("the query was cancelled".into());
    }

    /// Cancels an ad hoc query at the first tick after `timeout`. Only the first call has an effect.
    pub fn cancel_after(&self, timeout: Duration) {
        let _ = self.deadline.set(Instant::now() + timeout);
    }

    pub fn request_reload(&self) {
        self.reload_requested.store(true, SeqCst);
    }

    /// Returns whether a reload has been requested, and clears the request.
    pub fn take_reload_request(&self) -> bool {
        self.reload_requested.swap(false, SeqCst)
    }

    /// Records that the output thread has passed on its last row, and is about to exit.
    pub fn mark_output_done(&self) {
        self.output_done.store(true, SeqCst);
        self.wake_supervisor();
    }

    /// Returns whether the run's threads can be joined, because the output thread is done or the run has failed.
    ///
    /// The call clears the output thread's flag, so that a live run can use the flag again in its next epoch.
    pub fn take_threads_done(&self) -> bool {
        self.output_done.swap(false, SeqCst) || self.has_failed()
    }

    /// Sleeps until the next tick or [`RunHandle::wake_supervisor`], then enforces the deadline of an ad hoc query.
    /// Only the supervisor may call this.
    pub(super) fn wait_for_tick(&self) {
        thread::park_timeout(TICK);
        if self.deadline.get().is_some_and(|deadline| Instant::now() >= *deadline) {
            self.cancel();
        }
    }

    pub fn wake_supervisor(&self) {
        self.supervisor.unpark();
    }

    /// Sleeps until SIGINT or SIGTERM arrives. Only the supervisor may call this.
    pub fn wait_for_interrupt(&self) {
        while !self.is_interrupted() {
            self.wait_for_tick();
        }
    }

    /// Runs `work` on a new thread and returns its result, or returns `None` if a stop is requested first.
    ///
    /// Use this for a call that may block for ever, such as opening a pipe that has no writer. After a stop, the thread
    /// is left running.
    pub fn run_unless_stopped<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<Option<T>> {
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(work()).is_ok())?;
        loop {
            if let Ok(result) = receiver.recv_timeout(TICK) {
                return Ok(Some(result));
            }
            if self.is_stop_requested() {
                return Ok(None);
            }
        }
    }

    /// Returns the time since the run started.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Returns the nanoseconds since the run started, on the monotonic clock.
    pub fn elapsed_ns(&self) -> u64 {
        self.elapsed().as_nanos() as u64
    }

    /// Starts a named thread. If the system cannot create a thread, the run fails and the result is `None`.
    pub fn spawn<'scope, T: Send + 'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        name: String,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> Option<ScopedJoinHandle<'scope, T>> {
        let (is_ad_hoc, failure) = (self.is_ad_hoc, self.failure.clone());
        let spawned = thread::Builder::new().name(name).spawn_scoped(scope, move || {
            if is_ad_hoc {
                crate::log::mute_thread();
                contain_panics(&failure);
            }
            work()
        });
        match spawned {
            Ok(thread) => Some(thread),
            Err(error) => {
                self.fail(format!("cannot start a thread: {error}; try fewer --threads"));
                None
            }
        }
    }

    /// Pins the calling thread to `core`. The threads of an ad hoc query stay unpinned, so they can use any idle core.
    pub fn pin_to_core(&self, core: usize) {
        if !self.is_ad_hoc {
            cores::pin_current_thread(core);
        }
    }
}

/// Joins the threads that [`RunHandle::spawn`] was able to start, and returns their results. A thread's panic is
/// propagated to the caller.
pub fn join_all<'scope, T>(threads: impl IntoIterator<Item = Option<ScopedJoinHandle<'scope, T>>>) -> Vec<T> {
    threads.into_iter().flatten().map(|thread| propagate_panic(thread.join())).collect()
}
