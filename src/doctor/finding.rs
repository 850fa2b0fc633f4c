//! What the doctor has to say of one source.

use std::fmt;

use crate::types::plural;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    /// Nothing can be read, or not to the end.
    Failure,
    /// Answers are wrong or incomplete.
    Problem,
    /// They may be, for some queries.
    Note,
}

struct Finding {
    gravity: Gravity,
    what: String,
    fix: String,
}

#[derive(Default)]
pub struct Report {
    pub(super) heading: String,
    findings: Vec<Finding>,
}

/// As in `12 packets (3.5%)`.
pub fn share(part: u64, whole: u64) -> String {
    format!("{} ({:.1}%)", plural(part, "packet"), 100.0 * part as f64 / whole.max(1) as f64)
}

impl Report {
    fn add(&mut self, gravity: Gravity, what: impl Into<String>, fix: impl Into<String>) {
        let at = self.findings.partition_point(|finding| finding.gravity <= gravity);
        self.findings.insert(at, Finding { gravity, what: what.into(), fix: fix.into() });
    }

    pub(super) fn failure(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.add(Gravity::Failure, what, fix);
    }

    pub(super) fn problem(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.add(Gravity::Problem, what, fix);
    }

    pub(super) fn note(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.add(Gravity::Note, what, fix);
    }

    pub fn has_failed(&self) -> bool {
        self.findings.iter().any(|finding| finding.gravity == Gravity::Failure)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.heading)?;
        if self.findings.is_empty() {
            return writeln!(f, "Nothing is amiss.");
        }
        self.findings.iter().try_for_each(|Finding { gravity, what, fix }| {
            let label = if *gravity == Gravity::Note { "note" } else { "problem" };
            writeln!(f, "\n{label:>7}: {what}\n    fix: {fix}")
        })
    }
}
