//! The query sets that are compiled into the binary from `queries/`.

use std::fs::DirEntry;
use std::path::Path;

use crate::sql::parser::{SourceKind, SourceText, did_you_mean};

/// The group of the sets in release 0.1.0, which are the first in [`SETS`].
const DETECTORS: &str = "detectors";
const DETECTORS_COUNT: usize = 20;

/// The name and the members of each other group.
pub const GROUPS: [(&str, &[&str]); 4] = [
    (
        "ddos",
        &[
            "host_flood",
            "carpet_bombing",
            "syn_flood",
            "reflection",
            "icmp_flood",
            "fragment_flood",
            "outbound_flood",
            "spoofing",
        ],
    ),
    ("scans", &["address_scan", "port_scan", "ssh_guessing", "outbound_spam", "blocklist_contact", "lateral_spread"]),
    ("dns", &["dns_tunnel", "nxdomain_burst", "open_resolver", "random_subdomains"]),
    ("reports", &["top_talkers", "top_destinations", "top_server_names", "sudden_change", "blind_sensor"]),
];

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
            kind: SourceKind::BuiltinSet,
            ..SourceText::new(&format!("{}.gsql", self.name), self.name, self.text)
        }
    }
}

macro_rules! include_sets {
    ($directory:literal: $($name:literal),*) => {
        &[$(BuiltinSet { name: $name, text: include_str!(concat!("../../", $directory, "/", $name, ".gsql")) }),*]
    };
}

/// The sets as the cluster logs of release 0.1.0 hold them: the flood detectors with windows of 5 seconds, and
/// `top_server_names` without QUIC.
const CLUSTER_SETS: &[BuiltinSet] = include_sets![
    "queries/cluster": "host_flood", "carpet_bombing", "syn_flood", "reflection", "icmp_flood", "fragment_flood", "top_server_names"
];

pub const SETS: &[BuiltinSet] = include_sets![
    "queries":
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
    "blind_sensor",
    "outbound_flood",
    "random_subdomains",
    "outbound_spam",
    "archive",
    "billing",
    "host_contacts",
    "attack_sources", "gauges",
    "lateral_spread", "tcp_health", "flow_sample", "unusual_traffic", "host_groups"
];

/// Returns the source of the named set, or of every set in the named group. The result is empty if the name is unknown.
pub fn sources(name: &str) -> Vec<SourceText> {
    let members = GROUPS.iter().find(|(group, _)| *group == name).map_or(&[][..], |(_, members)| members);
    let is_named = |&(index, set): &(usize, &BuiltinSet)| {
        set.name == name || members.contains(&set.name) || (name == DETECTORS && index < DETECTORS_COUNT)
    };
    SETS.iter().enumerate().filter(is_named).map(|(_, set)| set.to_source()).collect()
}

/// Like [`sources`], for a cluster. A log can be read only with the queries that wrote it, so a name of release 0.1.0 keeps the
/// text that it had then.
pub fn cluster_sources(name: &str) -> Vec<SourceText> {
    let is_kept = |source: &SourceText, set: &BuiltinSet| {
        source.default_query_name == set.name && (name == DETECTORS || name == set.name)
    };
    let replace = |source| CLUSTER_SETS.iter().find(|set| is_kept(&source, set)).map_or(source, BuiltinSet::to_source);
    sources(name).into_iter().map(replace).collect()
}

pub fn is_group(name: &str) -> bool {
    name == DETECTORS || GROUPS.iter().any(|(group, _)| *group == name)
}

/// Returns whether `name` stands for built-in queries, and not for a path in `directory`.
///
/// The names of release 0.1.0 always do. Any other name yields to queries of the user's own, which it meant in that release.
pub fn is_meant(name: &str, directory: &Path) -> bool {
    let path = directory.join(name);
    let is_query_file =
        |entry: DirEntry| entry.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gsql"));
    let has_own_queries =
        || path.is_file() || path.read_dir().is_ok_and(|entries| entries.flatten().any(is_query_file));
    let is_released = name == DETECTORS || SETS[..DETECTORS_COUNT].iter().any(|set| set.name == name);
    is_released || (!sources(name).is_empty() && !has_own_queries())
}

/// Returns advice for a user who gave an unknown name: a similar name if there is one, or else how to list the names.
pub fn hint_for_unknown(name: &str) -> String {
    let known_names = SETS.iter().map(|set| set.name).chain(GROUPS.map(|(name, _)| name)).chain([DETECTORS]);
    did_you_mean(name, known_names).unwrap_or_else(|| "`wireql list` shows the built-in sets".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_released_names_keep_their_windows_in_a_cluster() {
        let is_kept = |source: &SourceText| CLUSTER_SETS.iter().any(|set| set.text == source.text);
        let count_kept = |name| cluster_sources(name).into_iter().filter(is_kept).count();
        assert_eq!(["detectors", "syn_flood", "ddos"].map(count_kept), [7, 1, 0]);
    }
}
