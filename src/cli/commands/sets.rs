//! `wireql list` and `wireql show`, which print the built-in query sets.

use crate::cli::builtin_sets::{self, GROUPS, SETS};
use crate::cli::failure::Failure;
use crate::cli::stdout::print;

/// Prints the name and the description of each set.
pub fn list() -> Result<(), Failure> {
    let format_line = |name: &str, description: &str| format!("{name:<19}{description}\n");
    let mut text: String = SETS.iter().map(|set| format_line(set.name, set.description())).collect();
    for (name, members) in GROUPS {
        text += &format_line(name, &format!("The group of {}.", members.join(", ")));
    }
    text += &format_line("detectors", "The group of the sets from heavy_flows to blind_sensor.");
    print(text)
}

/// Prints the source of the named set, or of every set in the named group.
pub fn show(name: &str) -> Result<(), Failure> {
    let texts: Vec<String> = builtin_sets::sources(name).into_iter().map(|source| source.text).collect();
    if texts.is_empty() {
        let hint = builtin_sets::hint_for_unknown(name);
        return Err(Failure::usage(format_args!("no built-in set is named `{name}`; {hint}")));
    }
    print(texts.join("\n"))
}
