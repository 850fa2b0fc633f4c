//! The latest copy of what the flow exporters have announced, for the next run and for ad hoc queries.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use crate::packet::netflow::SavedExporter;
use crate::threads::Unpoisoned;

/// The exporters of each `--flows` port.
pub type ExportersByPort = BTreeMap<u16, Arc<Vec<SavedExporter>>>;

#[derive(Default)]
pub struct TemplateCache {
    by_port: Mutex<ExportersByPort>,
    updates: AtomicU64,
}

impl TemplateCache {
    pub fn update(&self, port: u16, exporters: Arc<Vec<SavedExporter>>) {
        self.by_port.lock().unpoisoned().insert(port, exporters);
        self.updates.fetch_add(1, SeqCst);
    }

    /// Returns a number that changes with each update.
    pub fn update_count(&self) -> u64 {
        self.updates.load(SeqCst)
    }

    pub fn exporters(&self) -> ExportersByPort {
        self.by_port.lock().unpoisoned().clone()
    }
}
