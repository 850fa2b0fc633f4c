//! The plan that the engine runs.

mod alert_spec;
mod columns;
mod expr;
mod key_lineage;
mod operation;
mod output;
mod placement;
mod plan;
mod protected;
mod role;
mod sharing;
mod shedding;
mod signature;
mod temporal;

pub use alert_spec::{AlertOptions, Cadence, LifeCycle, MessagePart, Receivers, SYSLOG};
pub use columns::{TRACKED, bits_of_type, column_name, connection_columns, field_bits, usual_bits};
pub use expr::{Expr, Kind, Op, position_or_push};
pub use key_lineage::KeyLineage;
pub use operation::{
    Aggregate, AggregateKind, Band, ConnectionTracking, CountsOutput, Ewma, EwmaOutput, Grouping, HeavyHitters, Hop,
    JoinKind, JoinSpec, Margined, Moment, Operation, Trigger, WindowFrame, WindowFunction, WindowFunctionKind,
    WindowFunctions,
};
pub use output::{ERROR, NOTICE, Order, Output, SEVERITIES, UNLIMITED, WARNING};
pub use placement::WindowBoundaries;
pub use plan::{ColumnShape, Edge, KeyShape, Origin, Partition, Plan, SortKey, Stage, Target};
pub use protected::ProtectedAddresses;
pub use role::Role;
pub use sharing::{Member, SharedAggregationPlan, SharedTable};
pub use shedding::{EdgeSampling, MAX_WEIGHT, Priority, SamplingClass, Shedding};
pub use signature::Signature;
pub use temporal::Temporal;
