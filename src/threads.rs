//! Helpers for handling a panic that happened in another thread.
//!
//! No input can cause a panic, so a panic is always a bug. The aim is to report the original panic, and not to bury it
//! under further panics in the other threads.

use std::sync::{LockResult, PoisonError};
use std::thread;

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
