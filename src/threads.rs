//! Helpers for handling a panic that happened in another thread.
//!
//! No input can cause a panic, so a panic is always a bug. The aim is to report the original panic, and not to bury it
//! under further panics in the other threads. A panic ends the process, unless its thread belongs to an ad hoc query.

use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind};
use std::sync::{Arc, LockResult, OnceLock, PoisonError};
use std::thread;

/// The reason why a run has failed, if it has.
pub type FailureReason = Arc<OnceLock<String>>;

thread_local! {
    static PANIC_REASON: OnceCell<FailureReason> = const { OnceCell::new() };
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Calls a library that may panic on damaged input. Returns `None` if it does.
pub fn catch_panic<T>(call: impl FnOnce() -> T) -> Option<T> {
    let was_catching = IS_CATCHING.replace(true);
    let result = catch_unwind(AssertUnwindSafe(call));
    IS_CATCHING.set(was_catching);
    result.ok()
}

/// Returns whether the calling thread is inside [`catch_panic`]. The panic hook then does nothing.
pub fn is_catching_panics() -> bool {
    IS_CATCHING.try_with(Cell::get).unwrap_or(false)
}

/// From now on, a panic in the calling thread only sets `reason`, and unwinds the thread.
pub fn contain_panics(reason: &FailureReason) {
    PANIC_REASON.with(|cell| drop(cell.set(reason.clone())));
}

/// Records a panic, and returns true, if the calling thread has called [`contain_panics`]. The panic hook calls this.
pub fn record_contained_panic(panic: &PanicHookInfo) -> bool {
    let record = |reason: &FailureReason| drop(reason.set(format!("the query hit a bug in wireql, which {panic}")));
    PANIC_REASON.try_with(|cell| cell.get().map(record).is_some()).unwrap_or(false)
}

/// An extension of [`LockResult`] that ignores lock poisoning.
pub trait Unpoisoned<T> {
    /// Returns the guard even if another thread panicked while it held the lock.
    fn unpoisoned(self) -> T;
}

impl<T> Unpoisoned<T> for LockResult<T> {
    fn unpoisoned(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns the value of a thread that has been joined. If that thread panicked, its panic resumes in the caller.
pub fn propagate_panic<T>(join_result: thread::Result<T>) -> T {
    join_result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
