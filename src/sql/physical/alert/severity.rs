//! The severities of alerts. A severity is represented by its syslog code, which is an index into [`SEVERITIES`].

/// The severities of syslog, from most to least severe. Each entry is the name that wireql prints, followed by an
/// alternative spelling that a query may use.
pub const SEVERITIES: [[&str; 2]; 8] = [
    ["emergency", "emerg"],
    ["alert", "alert"],
    ["critical", "crit"],
    ["error", "err"],
    ["warning", "warn"],
    ["notice", "notice"],
    ["info", "informational"],
    ["debug", "debug"],
];

pub const SEVERITY_ERROR: usize = 3;
pub const SEVERITY_WARNING: usize = 4;
pub const SEVERITY_NOTICE: usize = 5;

/// Returns the name that wireql prints for a severity, such as `critical`.
pub fn severity_name(severity: usize) -> &'static str {
    let [name, _] = SEVERITIES[severity];
    name
}
