//! The plan that the engine runs.

mod alert_spec;
mod columns;
mod expr;
mod operation;
mod output;
mod plan;
mod protected;
mod signature;
mod temporal;

pub use alert_spec::{AlertOptions, Cadence, LifeCycle, MessagePart, Receivers, SYSLOG};
pub use columns::{TRACKED, bits_of_type, column_name, connection_columns, field_bits, usual_bits};
pub use expr::{Expr, Kind, Op, position_or_push};
pub use operation::{
    Aggregate, AggregateKind, Band, ConnectionTracking, CountsOutput, Ewma, EwmaOutput, Grouping, HeavyHitters, Hop,
    JoinKind, JoinSpec, Margined, Moment, Operation, Trigger, WindowFrame, WindowFunction, WindowFunctionKind,
    WindowFunctions,
};
pub use output::{ERROR, NOTICE, Order, Output, SEVERITIES, UNLIMITED, WARNING};
pub use plan::{ColumnShape, Edge, KeyShape, Origin, Partition, Plan, SortKey, Stage, Target};
pub use protected::ProtectedAddresses;
pub use signature::Signature;
pub use temporal::Temporal;
