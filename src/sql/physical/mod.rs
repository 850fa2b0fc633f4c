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

pub use alert_spec::{Asked, Audience, Cadence, LifeCycle, Piece, SYSLOG};
pub use columns::{TRACKED, bits_of_type, column_name, connection_columns, field_bits, usual_bits};
pub use expr::{Expr, Kind, Op, position_or_push};
pub use operation::{
    Aggregate, AggregateKind, Analysis, Analytic, AnalyticKind, Band, Frame, Grouping, Hitters, Hop, JoinKind, Joining,
    Learning, Lesson, Life, Margined, Moment, Operation, Reading, Tracking,
};
pub use output::{ERROR, NOTICE, Order, Output, SEVERITIES, UNLIMITED, WARNING};
pub use plan::{ColumnShape, Edge, KeyShape, Origin, Partition, Plan, SortKey, Stage, Target};
pub use protected::Protected;
pub use signature::Signature;
pub use temporal::Temporal;
