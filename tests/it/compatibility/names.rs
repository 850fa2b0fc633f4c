//! Compares the public names of the binary under test with the lists in `tests/stored/0.1.0/names/`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fixtures::{released_lines, stored_text};

/// The JSON fields whose values come from a fixed set. Those values are public names too.
const ENUMERATED_FIELDS: [&str; 7] = ["cause", "partitioning", "quality", "reason", "severity", "state", "type"];

/// Names that a test has gathered from the binary under test.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    /// Adds a name. The version, which is a label of `wireql_build_info`, is replaced because every release changes it.
    pub fn add(&mut self, name: impl AsRef<str>) {
        self.0.insert(name.as_ref().replace(env!("CARGO_PKG_VERSION"), "VERSION"));
    }

    /// Adds the path of every field in `value`, such as `origin .workers[].core`.
    pub fn add_json(&mut self, origin: &str, value: &Value) {
        self.add_fields(&format!("{origin} "), value);
    }

    fn add_fields(&mut self, path: &str, value: &Value) {
        match value {
            Value::Array(elements) => {
                for element in elements {
                    self.add_fields(&format!("{path}[]"), element);
                    // A tuple is a list in JSON. This name goes missing if the tuple is turned into an object.
                    if element.is_number() || element.is_string() {
                        self.add(format!("{path}[]"));
                    }
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    let path = format!("{path}.{name}");
                    if field.is_string() && ENUMERATED_FIELDS.contains(&name.as_str()) {
                        self.add(format!("{path} = {field}"));
                    }
                    self.add_fields(&path, field);
                    self.add(path);
                }
            }
            _ => {}
        }
    }

    pub fn to_lines(&self) -> Vec<String> {
        self.0.iter().cloned().collect()
    }

    pub fn assert_contains_all(&self, expected: &[String], source: &str) {
        assert_none_missing(expected.iter().map(String::as_str).filter(|name| !self.0.contains(*name)), source);
    }

    /// Checks that every name in the released list is still present. New names are allowed.
    pub fn assert_contains_released(&self, list: &str) {
        let list = format!("names/{list}");
        self.assert_contains_all(&released_lines(&list, &self.to_lines()), &list);
    }
}

/// Checks that the binary under test accepts every line of a released list. The line `invalid` must be rejected, which
/// shows that `is_accepted` can fail.
pub fn assert_accepts_released(list: &str, invalid: &str, is_accepted: impl Fn(&str) -> bool) {
    assert!(!is_accepted(invalid), "`{invalid}` was accepted");
    let list = format!("names/{list}");
    assert_none_missing(stored_text(&list).lines().filter(|line| !is_accepted(line)), &list);
}

fn assert_none_missing<'a>(missing: impl Iterator<Item = &'a str>, source: &str) {
    let missing: Vec<&str> = missing.collect();
    assert!(missing.is_empty(), "these names in {source} are missing:\n{}", missing.join("\n"));
}
