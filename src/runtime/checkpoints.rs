//! Reads and writes the checkpoint: the file in `--state` that carries baselines and long windows across a restart.
//!
//! The documentation of [`crate::runtime::live`] explains how a run takes a consistent copy of its state.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::{fs, io};

use tracing::warn;

use super::state::RunHandle;
use crate::exec::{Checkpoint, CheckpointEncoder, CheckpointError, MemoryReservation, SavedState};
use crate::metrics::MetricsRegistry;
use crate::storage::replace_file_with;
use crate::types::time::{Interval, SECOND, wall_clock};

const FILE_NAME: &str = "checkpoint";
/// Checkpoints are taken this long after a multiple of their period. No common window length ends at 37.5 s past the
/// minute, so the pause does not coincide with the work of closing a window.
const SCHEDULE_OFFSET_NS: i64 = 37 * SECOND + SECOND / 2;

/// A message from a shard to the `checkpoint` thread.
pub enum SnapshotMessage {
    /// A part of the shard's state, with the reservation that limits the length of the queue.
    Part(SavedState, MemoryReservation),
    /// The shard will not send the rest of its state.
    Abandoned,
}

/// Reads the checkpoint of another process, and leaves the file as it is.
pub fn read_checkpoint(directory: &Path) -> io::Result<Checkpoint> {
    Checkpoint::from_bytes(&fs::read(directory.join(FILE_NAME))?).map_err(io::Error::other)
}

/// The checkpoint file of a run, and the schedule on which it is written.
pub struct CheckpointStore {
    path: PathBuf,
    period_ns: i64,
    /// The checkpoint that the previous process left, until the run restores it.
    pub previous: Option<Checkpoint>,
}

impl CheckpointStore {
    /// Loads the checkpoint in `directory`, if there is one. `seed` is the value of `--seed`, if that was given.
    ///
    /// An unusable checkpoint is renamed and the run starts with empty state, because detection must not wait for an
    /// operator. A checkpoint from a later version of wireql is an error.
    pub fn open(directory: &Path, period_ns: i64, seed: Option<u64>) -> io::Result<CheckpointStore> {
        let path = directory.join(FILE_NAME);
        let previous = load(&path, seed)?;
        Ok(CheckpointStore { path, period_ns, previous })
    }

    /// Returns the time of the first scheduled checkpoint after `time`.
    pub(super) fn next_due_after(&self, time: i64) -> i64 {
        let next_period = (time - SCHEDULE_OFFSET_NS).div_euclid(self.period_ns) + 1;
        next_period.saturating_mul(self.period_ns).saturating_add(SCHEDULE_OFFSET_NS)
    }

    /// Writes the parts of every shard's snapshot as they arrive, and then replaces the file. This is the body of the
    /// `checkpoint` thread.
    ///
    /// The call blocks on the disk, and until every sender of `snapshots` has been dropped.
    pub(super) fn write(
        &self,
        snapshots: Receiver<SnapshotMessage>,
        seed: u64,
        observed: Interval,
        handle: &RunHandle,
        metrics: &MetricsRegistry,
    ) {
        let result = replace_file_with(&self.path, |file| {
            let mut encoder = CheckpointEncoder::new(seed, observed);
            file.write_all(&encoder.header())?;
            for message in snapshots {
                let SnapshotMessage::Part(part, _reservation) = message else {
                    return Err(io::Error::other("the disk is too slow to take the state without delaying alerts"));
                };
                file.write_all(encoder.encode(&part))?;
            }
            // After a failure a shard's snapshot may be incomplete, and the previous checkpoint is then better.
            if handle.has_failed() {
                return Err(io::Error::other("the run has failed"));
            }
            file.rewind()?;
            file.write_all(&encoder.header())
        });
        match result {
            Err(_) if handle.has_failed() => {}
            Ok(_) => metrics.update(|stats| stats.checkpoints.written += 1),
            Err(error) => {
                metrics.update(|stats| stats.checkpoints.failed += 1);
                warn!("cannot write {}: {error}; a restart would load the previous checkpoint", self.path.display());
            }
        }
    }
}

/// Returns the checkpoint at `path`, or `None` if the file is missing or unusable. An unusable file is renamed.
fn load(path: &Path, seed: Option<u64>) -> io::Result<Option<Checkpoint>> {
    let decoded = match fs::read(path) {
        Ok(bytes) => Checkpoint::from_bytes(&bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
    };
    let reason = match decoded {
        Err(error @ CheckpointError::UnsupportedVersion(_)) => {
            return Err(io::Error::other(format!("{}: {error}", path.display())));
        }
        Err(error) => error.to_string(),
        Ok(checkpoint) if seed.is_some_and(|seed| seed != checkpoint.seed) => {
            "it was written with a different --seed".into()
        }
        Ok(checkpoint) if checkpoint.observed.to > wall_clock() => {
            "the clock has been set back since it was written".into()
        }
        Ok(checkpoint) => return Ok(Some(checkpoint)),
    };
    let renamed = path.with_extension("unused");
    fs::rename(path, &renamed)?;
    warn!(
        "cannot use the checkpoint: {reason}; it was renamed to {}, and baselines and long windows start empty",
        renamed.display()
    );
    Ok(None)
}
