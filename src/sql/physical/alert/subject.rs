//! The address that an alert is about, by which the alert is routed and grouped into incidents.

use serde::{Deserialize, Serialize};

/// The part that the address has in an attack. The serialised names are stored in `incidents.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubjectRole {
    Victim,
    Source,
}

#[derive(Clone)]
pub struct AlertSubject {
    /// The name of a selected column of addresses or prefixes.
    pub column: String,
    pub role: SubjectRole,
    /// Whether the `victim` option names the column, which states that dropping the traffic to it is a remedy.
    pub is_declared_victim: bool,
}
