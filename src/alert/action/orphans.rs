//! Waits for the programs that a killed wireql has left running.
//!
//! Such a program may still be applying a raise. If the next run delivered the key's clear meanwhile, the raise would
//! take effect last, and a blackhole route would stay. Every program therefore inherits a locked file, whose lock lasts
//! until wireql and all its programs have ended.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct ProgramLock {
    path: PathBuf,
    _inherited_by_programs: File,
    /// The file of the previous run, if that run did not end normally.
    previous: Option<File>,
}

impl ProgramLock {
    pub fn create(path: PathBuf) -> io::Result<ProgramLock> {
        let previous = File::open(&path).ok();
        if previous.is_some() {
            fs::remove_file(&path)?;
        }
        let file = File::create(&path)?;
        file.lock()?;
        fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(ProgramLock { path, _inherited_by_programs: file, previous })
    }

    /// Waits until the programs of the previous run have ended, but no longer than `timeout`.
    pub fn wait_for_orphans(&self, timeout: Duration) {
        let started = Instant::now();
        while self.previous.as_ref().is_some_and(|file| file.try_lock().is_err()) && started.elapsed() < timeout {
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Records that all the programs of this run have ended.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
