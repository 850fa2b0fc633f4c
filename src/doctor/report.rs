//! The doctor's report on one file or interface.

use std::fmt;

use crate::types::plural;

/// How serious a finding is. The report lists findings in the order of these variants.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FindingSeverity {
    /// The source cannot be read at all, or not to its end. The doctor exits with an error.
    Failure,
    /// Query results are wrong or incomplete.
    Problem,
    /// The results of some queries may be wrong or incomplete.
    Note,
}

struct Finding {
    severity: FindingSeverity,
    /// The observation, and its effect on query results.
    description: String,
    /// The action that the operator should take.
    fix: String,
}

/// The findings about one source of traffic. Its `Display` implementation is the command's output.
#[derive(Default)]
pub struct DoctorReport {
    /// The first line, which names the source and summarises its traffic.
    pub(super) heading: String,
    /// The findings, ordered by severity and then by when they were added.
    findings: Vec<Finding>,
}

impl DoctorReport {
    pub(super) fn add_failure(&mut self, description: impl Into<String>, fix: impl Into<String>) {
        self.add(FindingSeverity::Failure, description.into(), fix.into());
    }

    pub(super) fn add_problem(&mut self, description: impl Into<String>, fix: impl Into<String>) {
        self.add(FindingSeverity::Problem, description.into(), fix.into());
    }

    pub(super) fn add_note(&mut self, description: impl Into<String>, fix: impl Into<String>) {
        self.add(FindingSeverity::Note, description.into(), fix.into());
    }

    fn add(&mut self, severity: FindingSeverity, description: String, fix: String) {
        let position = self.findings.partition_point(|finding| finding.severity <= severity);
        self.findings.insert(position, Finding { severity, description, fix });
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    /// Returns whether the source could not be read, or not to its end.
    pub fn has_failed(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == FindingSeverity::Failure)
    }
}

impl fmt::Display for DoctorReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.heading)?;
        for Finding { severity, description, fix } in &self.findings {
            let label = match severity {
                FindingSeverity::Failure | FindingSeverity::Problem => "problem",
                FindingSeverity::Note => "note",
            };
            writeln!(f, "\n{label:>7}: {description}\n    fix: {fix}")?;
        }
        Ok(())
    }
}

/// Formats a number of packets with its percentage of `total`, such as `12 packets (3.5%)`.
pub fn format_share(packets: u64, total: u64) -> String {
    format!("{} ({:.1}%)", plural(packets, "packet"), 100.0 * packets as f64 / total.max(1) as f64)
}
