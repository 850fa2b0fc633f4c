//! The file in `--state` that holds baselines and long windows, and the thread that writes it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use tracing::warn;

use super::state::RunContext;
use crate::exec::{Checkpoint, CheckpointError, SavedState};
use crate::storage::replace_file;
use crate::types::time::{Interval, SECOND, wall_clock};

const FILE: &str = "checkpoint";
/// Checkpoints are taken this long after a multiple of their period, when no usual window is closing.
const OFFSET_NS: i64 = 37 * SECOND + SECOND / 2;

pub struct Checkpoints {
    path: PathBuf,
    period_ns: i64,
    /// What the last process left, until it is taken up.
    pub found: Option<Checkpoint>,
}

impl Checkpoints {
    /// One that cannot serve is set aside, as detection must not wait for it. One of a later version is an error.
    pub fn open(folder: &Path, period_ns: i64, seed: Option<u64>) -> io::Result<Checkpoints> {
        let path = folder.join(FILE);
        let found = match std::fs::read(&path).map(|bytes| Checkpoint::read(&bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Checkpoints { path, period_ns, found: None });
            }
            Ok(Err(newer @ CheckpointError::Newer(_))) => {
                return Err(io::Error::other(format!("{}: {newer}", path.display())));
            }
            Ok(Ok(found)) if seed.is_some_and(|seed| seed != found.seed) => {
                Err("it was made with another --seed".into())
            }
            Ok(Ok(found)) if found.observed.to > wall_clock() => {
                Err("the clock has gone back since it was made".into())
            }
            read => read?.map_err(|damage| damage.to_string()),
        };
        if let Err(reason) = &found {
            let aside = path.with_extension("unused");
            std::fs::rename(&path, &aside)?;
            warn!("baselines start anew, and the checkpoint is now {}: {reason}", aside.display());
        }
        Ok(Checkpoints { path, period_ns, found: found.ok() })
    }

    pub(super) fn next_after(&self, time: i64) -> i64 {
        ((time - OFFSET_NS).div_euclid(self.period_ns) + 1).saturating_mul(self.period_ns).saturating_add(OFFSET_NS)
    }

    /// Writes what the shards send, once they all have.
    pub(super) fn write(&self, parts: Receiver<Vec<SavedState>>, seed: u64, observed: Interval, control: &RunContext) {
        let stages = parts.into_iter().flatten().collect();
        if control.handle.failure().is_some() {
            return;
        }
        match replace_file(&self.path, &Checkpoint { seed, observed, stages }.write()) {
            Ok(_) => control.metrics.edit(|stats| stats.checkpoints.written += 1),
            Err(error) => {
                control.metrics.edit(|stats| stats.checkpoints.failed += 1);
                warn!("cannot write {}, so a restart would find the last: {error}", self.path.display());
            }
        }
    }
}
