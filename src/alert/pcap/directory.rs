//! The `--captures` directory, which holds the alert pcaps and is kept within `--captures-size`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use tracing::warn;

use super::file::AlertPcap;
use crate::storage::replace_file;

/// The number of hexadecimal digits in the id of an alert instance.
const ID_DIGITS: usize = 16;

/// Returns whether a file name is that of an alert pcap, which is the instance's id followed by `.pcapng`.
///
/// wireql never deletes or serves any other file in the directory.
pub fn is_alert_pcap_name(file_name: &str) -> bool {
    let Some(id) = file_name.strip_suffix(".pcapng") else { return false };
    id.len() == ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Counts the pcaps of this run. The recorder's thread updates the counters, and other threads read them.
#[derive(Default)]
pub struct PcapCounters {
    pub written: AtomicU64,
    /// The pcaps that could not be written.
    pub failed: AtomicU64,
}

/// A pcap file in the directory.
struct SavedPcap {
    path: PathBuf,
    bytes: u64,
}

/// Saves alert pcaps, and deletes the oldest pcaps to make space.
pub struct PcapDirectory {
    path: PathBuf,
    max_bytes: u64,
    /// The pcaps in the directory, oldest first.
    pcaps: VecDeque<SavedPcap>,
    pub(super) counters: Arc<PcapCounters>,
}

impl PcapDirectory {
    /// Creates the directory if necessary, and lists the pcaps that earlier runs have left in it.
    pub fn open(path: &Path, max_bytes: u64) -> io::Result<PcapDirectory> {
        fs::create_dir_all(path)?;
        let mut found = Vec::new();
        for entry in fs::read_dir(path)?.flatten() {
            if entry.file_name().to_str().is_some_and(is_alert_pcap_name)
                && let Ok(metadata) = entry.metadata()
                && let Ok(modified) = metadata.modified()
            {
                found.push((modified, entry.path(), metadata.len()));
            }
        }
        found.sort();
        let pcaps = found.into_iter().map(|(_, path, bytes)| SavedPcap { path, bytes }).collect();
        Ok(PcapDirectory { path: path.into(), max_bytes, pcaps, counters: Arc::default() })
    }

    /// Writes a pcap, and replaces any file with the same name. A failure is logged and counted.
    pub(super) fn save(&mut self, pcap: AlertPcap) {
        let path = self.path.join(&pcap.file_name);
        let content = pcap.into_pcapng();
        let bytes = content.len() as u64;
        self.pcaps.retain(|saved| saved.path != path);
        self.make_space(bytes);

        match replace_file(&path, &content) {
            Ok(_) => {
                self.counters.written.fetch_add(1, SeqCst);
                self.pcaps.push_back(SavedPcap { path, bytes });
            }
            Err(error) => {
                self.counters.failed.fetch_add(1, SeqCst);
                warn!("cannot save the capture {}: {error}", path.display());
            }
        }
    }

    /// Deletes the oldest pcaps until a new file of `new_bytes` fits, or until no pcap is left.
    fn make_space(&mut self, new_bytes: u64) {
        let mut total_bytes = new_bytes + self.pcaps.iter().map(|saved| saved.bytes).sum::<u64>();
        while total_bytes > self.max_bytes
            && let Some(oldest) = self.pcaps.pop_front()
        {
            total_bytes -= oldest.bytes;
            let _ = fs::remove_file(oldest.path);
        }
    }
}
