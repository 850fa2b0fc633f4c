//! The query sets that are compiled into the binary from `queries/`.

use crate::sql::parser::{SourceText, did_you_mean};

/// The name that selects every built-in set.
pub const ALL: &str = "detectors";

/// One file of `queries/`.
pub struct BuiltinSet {
    pub name: &'static str,
    pub text: &'static str,
}

impl BuiltinSet {
    /// Returns the one-line description, which is the comment on the first line of the file.
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or("").trim_start_matches("-- ")
    }

    fn to_source(&self) -> SourceText {
        SourceText {
            origin: format!("{}.gsql", self.name),
            default_query_name: self.name.into(),
            text: self.text.into(),
        }
    }
}

macro_rules! include_sets {
    ($($name:literal),*) => {
        &[$(BuiltinSet { name: $name, text: include_str!(concat!("../../queries/", $name, ".gsql")) }),*]
    };
}

pub const SETS: &[BuiltinSet] = include_sets![
    "heavy_flows",
    "top_talkers",
    "top_destinations",
    "top_server_names",
    "host_flood",
    "carpet_bombing",
    "syn_flood",
    "reflection",
    "icmp_flood",
    "fragment_flood",
    "spoofing",
    "address_scan",
    "port_scan",
    "ssh_guessing",
    "dns_tunnel",
    "nxdomain_burst",
    "open_resolver",
    "blocklist_contact",
    "sudden_change",
    "blind_sensor"
];

/// Returns the source of the named set, or of every set for [`ALL`]. The result is empty if the name is unknown.
pub fn sources(name: &str) -> Vec<SourceText> {
    SETS.iter().filter(|set| name == ALL || set.name == name).map(BuiltinSet::to_source).collect()
}

/// Returns advice for a user who gave an unknown name: a similar name if there is one, or else how to list the names.
pub fn hint_for_unknown(name: &str) -> String {
    let known_names = SETS.iter().map(|set| set.name).chain([ALL]);
    did_you_mean(name, known_names).unwrap_or_else(|| "`wireql list` shows the built-in sets".into())
}
