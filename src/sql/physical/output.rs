//! The queries whose rows leave the engine, their order and their severity.

use super::alert_spec::{LifeCycle, MessagePart, Receivers};
use super::plan::SortKey;
use super::shedding::Priority;
use crate::types::Type;

/// Its edge carries `columns`, then what its order needs.
#[derive(Clone)]
pub struct Output {
    pub name: String,
    /// Its statement, as it was written.
    pub text: String,
    pub columns: Vec<(String, Type)>,
    /// For each of those, whether it grows with time.
    pub temporal: Vec<bool>,
    pub order: Order,
    pub is_printed: bool,
    /// Its packets go to a file, so after `columns` its edge carries their bytes, length, link type and interface.
    pub is_saved: bool,
    /// For an alert, an index into [`SEVERITIES`].
    pub severity: Option<usize>,
    pub priority: Priority,
    /// An alert's own sentence, if it has one.
    pub sentence: Vec<MessagePart>,
    pub audience: Receivers,
    pub life_cycle: Option<LifeCycle>,
    /// Its rows are only those that fail the CLEAR WHEN of the alert with this number.
    pub sustains: Option<usize>,
}

#[derive(Clone)]
pub enum Order {
    /// By window, and within one by these keys.
    Windows(Vec<SortKey>),
    /// As the packets came. The edge's last three columns are their horizon, ordinal and time.
    Packets { limit: u64 },
}

/// Syslog's severities in its own order, each with its other spelling.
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

pub const ERROR: usize = 3;
pub const WARNING: usize = 4;
pub const NOTICE: usize = 5;

/// The limit of a query that has none.
pub const UNLIMITED: u64 = u64::MAX;
