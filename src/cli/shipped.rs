//! The query sets that are built into the binary, and `wireql list` and `wireql show`.

use super::{Failure, print};
use crate::sql::parser::{SourceText, did_you_mean};

/// The name that stands for all of them.
pub const ALL: &str = "detectors";

macro_rules! sets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../queries/", $name, ".gsql")))),*] };
}

const SETS: [(&str, &str); 20] = sets![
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

/// Empty if no set has that name.
pub fn sources(name: &str) -> Vec<SourceText> {
    let source = |(name, text): &(&str, &str)| SourceText {
        origin: format!("{name}.gsql"),
        stem: (*name).into(),
        text: (*text).into(),
    };
    SETS.iter().filter(|(own, _)| name == ALL || *own == name).map(source).collect()
}

pub fn hint(name: &str) -> String {
    did_you_mean(name, SETS.iter().map(|(name, _)| *name).chain([ALL]))
        .unwrap_or_else(|| "`wireql list` names the shipped ones".into())
}

/// Each file's first line says what it is for.
pub fn list() -> Result<(), Failure> {
    let line = |(name, text): &(&str, &str)| {
        format!("{name:<19}{}\n", text.lines().next().unwrap_or("").trim_start_matches("-- "))
    };
    print(SETS.iter().map(line).collect::<String>() + &line(&(ALL, "All of these.")))
}

pub fn show(name: &str) -> Result<(), Failure> {
    let texts: Vec<String> = sources(name).into_iter().map(|source| source.text).collect();
    if texts.is_empty() {
        return Err(Failure::usage(format_args!("no shipped set is named `{name}`; {}", hint(name))));
    }
    print(texts.join("\n"))
}
