//! The role of a process in a cluster.

/// The part of a plan that a process runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Whole,
    Sensor,
    Aggregator,
}
