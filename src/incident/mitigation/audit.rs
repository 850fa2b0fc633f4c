//! The audit log, which has one line of JSON for each change of a mitigation and for each action in the console.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tracing::{info, warn};

use crate::alert::{AlertEvent, FieldValue};
use crate::incident::mitigation_state::Mitigation;
use crate::sql::physical::{SEVERITY_NOTICE, SEVERITY_WARNING};

/// The `alert` field of the records of mitigations.
pub const MITIGATION_EVENT: &str = "wireql_mitigation";
pub const AUDIT_FORMAT_VERSION: u64 = 1;

/// Each record is also a system event.
#[derive(Default)]
pub struct AuditLog {
    path: Option<PathBuf>,
    /// The records that have not been written yet.
    events: Vec<AlertEvent>,
}

impl AuditLog {
    /// Checks that the file can be written. It is opened again for each write, so that it can be rotated.
    pub fn open(path: &Path) -> io::Result<AuditLog> {
        open_for_appending(path)?;
        Ok(AuditLog::new(Some(path.into())))
    }

    /// The file is created by the first record. Without a `path`, the records are only events.
    pub fn new(path: Option<PathBuf>) -> AuditLog {
        AuditLog { path, events: Vec::new() }
    }

    /// `change` is a word such as `announced`. `user` is the operator who asked for the change, if any.
    pub(super) fn record(&mut self, change: &str, mitigation: &Mitigation, user: Option<&str>, now: i64) {
        let optional =
            |value: Option<String>, variant: fn(String) -> FieldValue| value.map_or(FieldValue::Null, variant);
        let share = |share: Option<f64>| optional(share.map(|share| format!("{share:.4}")), FieldValue::Number);
        let columns = vec![
            ("version", FieldValue::Number(AUDIT_FORMAT_VERSION.to_string())),
            ("change", FieldValue::Token(change.into())),
            ("mitigation", FieldValue::Token(mitigation.id.clone())),
            ("incident", optional(mitigation.incident.clone(), FieldValue::Token)),
            ("user", optional(user.map(String::from), FieldValue::Text)),
            ("target", FieldValue::Token(mitigation.target.to_string())),
            ("method", optional(mitigation.method().map(|method| method.to_string()), FieldValue::Token)),
            ("routes", FieldValue::Token(mitigation.describe_routes())),
            ("coverage", share(mitigation.coverage)),
            ("collateral", share(mitigation.collateral)),
            ("dry_run", FieldValue::Number(mitigation.is_dry_run.to_string())),
        ];
        let text = if change == "ended" {
            format!("the mitigation of {} has ended", mitigation.target)
        } else {
            mitigation.to_string()
        };
        info!("{text}");
        let severity =
            if matches!(change, "announced" | "refused" | "proposed") { SEVERITY_WARNING } else { SEVERITY_NOTICE };
        self.events.push(AlertEvent::system_event(MITIGATION_EVENT, severity, now, columns, Some(text)));
    }

    pub(super) fn has_unwritten_records(&self) -> bool {
        !self.events.is_empty()
    }

    /// Writes the new records to the disk, and returns them.
    pub(super) fn flush(&mut self) -> Vec<AlertEvent> {
        self.write(&self.events);
        std::mem::take(&mut self.events)
    }

    /// Appends records to the file, and waits until they are on the disk.
    pub fn write(&self, records: &[AlertEvent]) {
        if let Some(path) = self.path.as_ref().filter(|_| !records.is_empty()) {
            let lines: String = records.iter().map(|event| event.to_json() + "\n").collect();
            let write = |mut file: File| file.write_all(lines.as_bytes()).and_then(|()| file.sync_data());
            if let Err(error) = open_for_appending(path).and_then(write) {
                warn!("cannot write the audit log {}: {error}", path.display());
            }
        }
    }
}

fn open_for_appending(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}
