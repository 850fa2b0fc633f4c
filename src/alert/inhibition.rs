//! Inhibition: the `unless` option suppresses an instance while another rule has a matching instance open.
//!
//! An open key inhibits a candidate key if each of its values is a value of the candidate, or is a prefix that contains
//! a value of the candidate. For example, `(192.0.2.0/24)` inhibits `(192.0.2.7, 53)`, but `(192.0.2.0/24, 123)` does
//! not.
//!
//! To avoid comparing every pair of keys, the candidate's values are expanded with their enclosing prefixes, at each
//! prefix length that occurs in an open key. `(192.0.2.7, 53)` then becomes `192.0.2.7`, `53` and `192.0.2.0/24`. What
//! remains is to compare strings, which a hash table can speed up.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use super::instance::AlertKey;
use crate::types::{Type, address};

/// An index of the open keys of the rules that one rule names in `unless`.
#[derive(Default)]
pub struct Inhibitions<'a> {
    /// The open keys by their first value. `None` is for the empty key of `key = ()`, which inhibits every candidate.
    keys_by_first_value: HashMap<Option<&'a str>, Vec<&'a AlertKey>>,
    /// The lengths of all prefixes in the open keys.
    prefix_lengths: BTreeSet<u8>,
}

impl<'a> Inhibitions<'a> {
    pub fn new(open_keys: impl Iterator<Item = &'a AlertKey>) -> Inhibitions<'a> {
        let mut inhibitions = Inhibitions::default();
        for key in open_keys {
            let first_value = key.first().map(String::as_str);
            inhibitions.keys_by_first_value.entry(first_value).or_default().push(key);
            inhibitions.prefix_lengths.extend(key.iter().filter_map(|value| prefix_length(value)));
        }
        inhibitions
    }

    /// Returns whether any open key inhibits `candidate`.
    pub fn inhibits(&self, candidate: &AlertKey) -> bool {
        let values = self.expand(candidate);
        let first_values = values.iter().map(|value| Some(value.as_str())).chain([None]);
        first_values
            .filter_map(|first_value| self.keys_by_first_value.get(&first_value))
            .flatten()
            .any(|open_key| open_key.iter().all(|value| values.contains(value)))
    }

    /// Returns the values of `key`, followed by the prefixes that enclose them and have one of the indexed lengths.
    fn expand(&self, key: &AlertKey) -> Vec<String> {
        let mut values = key.clone();
        if self.prefix_lengths.is_empty() {
            return values;
        }
        for (first_address, max_length) in key.iter().filter_map(|value| parse_as_prefix(value)) {
            for &length in self.prefix_lengths.range(..=max_length) {
                let enclosing =
                    address::with_prefix(first_address, length, |prefix| prefix.display(Type::Prefix).to_string());
                values.extend(enclosing);
            }
        }
        values
    }
}

/// Returns 24 for `192.0.2.0/24`, and `None` for a value that does not end in a prefix length.
fn prefix_length(value: &str) -> Option<u8> {
    let (_, length) = value.rsplit_once('/')?;
    length.parse().ok()
}

/// Returns the first address and the length of a prefix. A single address has the length `u8::MAX`, because a prefix
/// of any length can enclose it.
fn parse_as_prefix(text: &str) -> Option<(IpAddr, u8)> {
    let value = address::parse(text)?;
    if value.ty == Type::Prefix {
        address::split_prefix(value.as_scalar())
    } else {
        Some((address::to_ip(value.as_scalar())?, u8::MAX))
    }
}
