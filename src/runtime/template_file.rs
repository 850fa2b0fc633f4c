//! Reads and writes `templates.json`, the file in `--state` that carries the flow exporters' templates and sampling
//! rates across a restart. A router may repeat them only every half hour, and its records are unreadable until then.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::state::{ExportersByPort, RunContext};
use crate::storage::{read_versioned_json, replace_file_with};
use crate::threads::propagate_panic;

const FILE_NAME: &str = "templates.json";
const FORMAT_VERSION: u64 = 1;
const POLL_PERIOD: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct StoredTemplates {
    version: u64,
    ports: ExportersByPort,
}

/// The thread that keeps the file up to date, so that neither capture nor alerts wait for the disk.
pub struct TemplateFile {
    /// Dropping the sender stops the thread.
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl TemplateFile {
    /// Loads the exporters of `ports` into the run's template cache, and starts to save the cache's changes.
    ///
    /// An unreadable file is only a warning, because the exporters will repeat everything that it holds.
    pub fn open(directory: &Path, ports: &[u16], run: &Arc<RunContext>) -> io::Result<TemplateFile> {
        let path = directory.join(FILE_NAME);
        match read_versioned_json(&path, FORMAT_VERSION) {
            Ok(StoredTemplates { ports: stored, .. }) => {
                for (port, exporters) in stored.into_iter().filter(|(port, _)| ports.contains(port)) {
                    run.templates.update(port, exporters);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => warn!("{error}; flow records are skipped until their exporters repeat their templates"),
        }

        let (stop, stopped) = mpsc::channel();
        let run = run.clone();
        let mut saved_updates = run.templates.update_count();
        let thread = thread::Builder::new().name("templates".into()).spawn(move || {
            let mut is_running = true;
            while is_running {
                is_running = stopped.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout);
                if std::mem::replace(&mut saved_updates, run.templates.update_count()) != saved_updates
                    && let Err(error) = write(&path, run.templates.exporters())
                {
                    warn!("cannot write {}: {error}", path.display());
                }
            }
        })?;
        Ok(TemplateFile { stop, thread })
    }

    /// Saves the last changes.
    pub fn finish(self) {
        drop(self.stop);
        propagate_panic(self.thread.join());
    }
}

fn write(path: &Path, ports: ExportersByPort) -> io::Result<()> {
    let stored = StoredTemplates { version: FORMAT_VERSION, ports };
    replace_file_with(path, |file| {
        let mut writer = BufWriter::new(file);
        serde_json::to_writer(&mut writer, &stored)?;
        writer.flush()
    })?;
    Ok(())
}
