//! The physical plan: the compiler's result, and the description from which the engine builds its operators.
//!
//! # The graph
//!
//! A [`Plan`] is a directed acyclic graph with three kinds of part:
//!
//! - A [`Stage`] holds state. Its [`Operation`] is an aggregation, a join, an OVER, connection tracking or a top-N.
//! - An [`Output`] is a query whose rows leave the engine, to be printed or to raise alerts.
//! - An [`Edge`] holds no state. It takes rows from a stream or a stage, filters and projects them with [`Expr`]s, and
//!   delivers them to a stage or an output. Selections, unions and table lookups exist only as edges.
//!
//! For example, `SELECT tb, count(*) AS n FROM TCP WHERE syn GROUP BY time/60 AS tb, destIP HAVING n > 100` becomes:
//!
//! ```text
//!              edge 0                             stage 0                      edge 1
//! TCP ──────────────────────────────▶ Aggregate: count(*) by destIP ─────────────────────────▶ output 0
//!      filter:  syn                   columns: tb, destIP, count(*)   filter:  #2 > 100
//!      columns: time / 60, destIP                                     columns: #0, #2
//! ```
//!
//! The edges that start at a stream are the *low level*, which the workers run on every packet. The stages and the
//! remaining edges are the *high level*, which the shards run.
//!
//! # Columns are positional
//!
//! Stages, edges and outputs are identified by their indexes in the [`Plan`], and columns by their positions. An
//! expression on an edge refers to the columns of the edge's origin: for a stage these are its [`Stage::columns`], and
//! for a stream they are the indexes of [`crate::packet::schema::field`]. Each operation documents the layout of its
//! input and of its results.
//!
//! # Time
//!
//! A [`Temporal`] describes a column as a function of event time. The engine inverts that function to find the
//! watermark at which a window is complete.
//!
//! # Annotations
//!
//! The passes in `sql::optimizer` add the rest of the plan: the [`PartitionKey`], the [`SheddingPlan`], the
//! [`SharedAggregationPlan`]s and the placement of stages in a cluster. This module defines those types, and does not
//! depend on the passes.
//!
//! # Stored formats
//!
//! Checkpoints and the cluster log identify a stage by the hash of its [`Signature`]. Read the warning in
//! `signature.rs` before you change a type that is part of an operation or an expression.

mod alert;
mod cadence;
mod columns;
mod edge;
mod expr;
mod memory_limit;
mod operation;
mod output;
mod placement;
mod plan;
mod role;
mod sharing;
mod shedding;
mod signature;
mod simplify;
mod stage;
mod store;
mod temporal;
mod unique_list;

pub use alert::{
    AlertOptions, AlertSubject, KeyLineage, KeyPart, LifeCycle, MessagePart, NotificationRoute, PcapOption,
    ProtectedAddresses, RankColumn, Receivers, RouteQuery, Routing, SEVERITIES, SEVERITY_ERROR, SEVERITY_NOTICE,
    SEVERITY_WARNING, SYSLOG_RECEIVER, SubjectRole, severity_name,
};
pub use cadence::Cadence;
pub use columns::{
    CONNECTION_INPUT_FIELDS, column_name, connection_hash, connection_output_fields, typical_bits, typical_field_bits,
};
pub use edge::{Edge, Origin, Target};
pub use expr::{Expr, ExprNode, Op};
pub use memory_limit::MemoryLimit;
pub use operation::{
    Aggregate, AggregateKind, Band, Cleaning, ConnectionTracking, CountsOutput, Ewma, EwmaOutput, FirstSeen, Fold,
    GroupSample, Grouping, HeavyHitters, Hop, JoinKind, JoinSpec, KeyShape, MarginOf, ModelOutput, Moment, NO_LIMIT,
    Operation, RowSample, SampledAggregate, SortKey, Trigger, WindowFrame, WindowFunction, WindowFunctionKind,
    WindowFunctions,
};
pub use output::{Output, OutputOrder};
#[cfg(feature = "cluster")]
pub use placement::WindowBoundaries;
pub use plan::{PartitionKey, Plan};
pub use role::Role;
pub use sharing::{MemberAggregate, SharedAggregate, SharedAggregationPlan, SharedKey, SharedTable, SharedTableMember};
pub use shedding::{
    ClassLoad, EdgeSampling, MAX_SAMPLING_WEIGHT, MissingRowTolerance, Priority, SamplingClass, SheddingPlan,
};
pub use signature::Signature;
pub use stage::{ColumnShape, Stage};
pub use store::{GaugeSpec, StoreSpec};
pub use temporal::Temporal;
pub use unique_list::position_or_push;
