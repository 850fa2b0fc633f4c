//! The role of a process, which determines the part of the plan that the process runs.

/// The part of a plan that a process runs. Every process of a cluster compiles the complete plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The process is not part of a cluster, and runs the complete plan.
    #[default]
    Standalone,
    /// The process reads packets. It runs the low level and any stages that are placed on the sensors, and writes the
    /// resulting rows to the cluster log.
    Sensor,
    /// The process reads the sensors' rows from the cluster log, and runs the remaining stages and the outputs.
    Aggregator,
}
