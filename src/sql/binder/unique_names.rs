//! Renames duplicates in a list of column or query names.

use std::collections::HashSet;

/// Appends a number to each repeated name, so that `srcIP, srcIP` becomes `srcIP, srcIP_2`.
///
/// Names are compared without regard to case. The first occurrence keeps its name, and a generated name never
/// collides with a name elsewhere in the list.
pub fn make_names_unique(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    let mut seen = HashSet::new();
    let mut unique = Vec::with_capacity(names.len());
    for name in names {
        if seen.insert(name.to_ascii_lowercase()) {
            unique.push(name);
            continue;
        }
        let mut number = 2;
        while !taken.insert(format!("{name}_{number}").to_ascii_lowercase()) {
            number += 1;
        }
        unique.push(format!("{name}_{number}"));
    }
    unique
}
